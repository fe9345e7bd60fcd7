//! One rank's end of a job, and messages between two ranks.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use shakedown_backend::{Buffer, Error, Patience, Result};
use smallvec::SmallVec;

use crate::Traffic;
use crate::transport::{Request, Tag, Transport};

#[derive(Clone, Copy, Debug)]
pub struct CommOptions {
    /// Bounds every wait for another rank.
    pub patience: Patience,
    /// Longer messages travel in pieces of this many bytes. It must fit MPI's 32-bit counts.
    pub split_bytes: usize,
}

impl CommOptions {
    pub const LARGEST_SPLIT: usize = 1 << 30;
}

impl Default for CommOptions {
    fn default() -> Self {
        Self { patience: Patience::default(), split_bytes: Self::LARGEST_SPLIT }
    }
}

/// A rank's connection to the others. Clones are the same connection.
#[derive(Clone)]
pub struct Comm(pub(crate) Rc<Endpoint>);

pub(crate) struct Endpoint {
    pub transport: Box<dyn Transport>,
    pub options: CommOptions,
    pub in_process: bool,
    /// The last error that all ranks know of.
    pub agreed: RefCell<Option<Error>>,
    /// The rank that this one gave up waiting for.
    pub given_up_on: Cell<Option<usize>>,
    pub traffic: Cell<Traffic>,
    extra_time: Cell<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Send,
    Receive,
}

/// A message on its way.
pub(crate) struct Message {
    pieces: SmallVec<[Box<dyn Request>; 1]>,
    direction: Direction,
    peer: usize,
}

impl Message {
    pub fn is_complete(&mut self) -> Result<bool> {
        while let Some(piece) = self.pieces.last_mut() {
            if !piece.is_complete()? {
                return Ok(false);
            }
            self.pieces.pop();
        }
        Ok(true)
    }
}

impl Comm {
    pub(crate) fn new(transport: impl Transport + 'static, options: CommOptions, in_process: bool) -> Self {
        assert!((1..=CommOptions::LARGEST_SPLIT).contains(&options.split_bytes));
        let (transport, (agreed, given_up_on, traffic, extra_time)) = (Box::new(transport), Default::default());
        Self(Rc::new(Endpoint { transport, options, in_process, agreed, given_up_on, traffic, extra_time }))
    }

    pub fn rank(&self) -> usize {
        self.0.transport.rank()
    }

    pub fn size(&self) -> usize {
        self.0.transport.size()
    }

    /// Whether this is rank 0, which reports for the job.
    pub fn is_lead(&self) -> bool {
        self.rank() == 0
    }

    /// Whether the ranks are threads of this process.
    pub fn is_in_process(&self) -> bool {
        self.0.in_process
    }

    pub fn patience(&self) -> Patience {
        let patience = self.0.options.patience;
        Patience { limit: patience.limit + self.0.extra_time.get(), ..patience }
    }

    /// Runs `work` with more time for each wait in a collective, for a phase in which one rank is known to keep the others waiting.
    pub fn allowing<R>(&self, extra_time: Duration, work: impl FnOnce() -> R) -> R {
        let before = self.0.extra_time.replace(extra_time);
        let outcome = work();
        self.0.extra_time.set(before);
        outcome
    }

    /// Notes whom this rank is giving up on, and says what it waited for.
    pub(crate) fn give_up_on(&self, direction: Direction, peer: usize, what: &str) -> String {
        self.0.given_up_on.set(Some(peer));
        format!("rank {peer} to {} {what}", if direction == Direction::Send { "receive" } else { "send" })
    }

    /// One plain `MPI_Sendrecv`, as the reference that the routes are measured against.
    pub fn plain_mpi_exchange(&self, outgoing: &Buffer<u8>, incoming: &Buffer<u8>, peer: usize) -> Result<()> {
        assert!(outgoing.len() == incoming.len() && outgoing.len() <= CommOptions::LARGEST_SPLIT);
        self.0
            .transport
            .exchange(outgoing, incoming, peer)
            .unwrap_or_else(|| Err(Error::runtime("these ranks have no MPI")))
    }

    pub(crate) fn post(&self, direction: Direction, bytes: &Buffer<u8>, peer: usize, tag: Tag) -> Result<Message> {
        let transport = &self.0.transport;
        assert!(peer < self.size() && peer != self.rank(), "rank {} cannot talk to rank {peer}", self.rank());
        if direction == Direction::Send {
            self.note_send(bytes.len());
        }
        let post_piece = |piece| match direction {
            Direction::Send => transport.send(piece, peer, tag),
            Direction::Receive => transport.receive(piece, peer, tag),
        };
        Ok(Message { pieces: self.split(bytes).map(post_piece).collect::<Result<_>>()?, direction, peer })
    }

    /// This is the one place where long messages are split.
    pub(crate) fn split(&self, bytes: &Buffer<u8>) -> impl Iterator<Item = Buffer<u8>> {
        let most = self.0.options.split_bytes;
        (0..bytes.len().max(1)).step_by(most).map(move |start| bytes.slice(start..bytes.len().min(start + most)))
    }

    /// Starts the last send of an exchange, after which this rank has nothing to do but wait.
    pub(crate) fn post_last(&self, bytes: Buffer<u8>, peer: usize, tag: Tag) -> Result<Message> {
        if bytes.len() > self.0.options.split_bytes {
            return self.post(Direction::Send, &bytes, peer, tag);
        }
        self.note_send(bytes.len());
        Ok(Message {
            pieces: self.0.transport.send_last(bytes, peer, tag)?.into_iter().collect(),
            direction: Direction::Send,
            peer,
        })
    }

    /// Waits for messages, whose contents are `what`.
    pub(crate) fn complete(&self, messages: impl IntoIterator<Item = Message>, what: &str) -> Result<()> {
        self.complete_with(self.patience(), messages, what)
    }

    pub(crate) fn complete_with(
        &self,
        patience: Patience,
        messages: impl IntoIterator<Item = Message>,
        what: &str,
    ) -> Result<()> {
        messages.into_iter().try_for_each(|mut message| {
            let (direction, peer) = (message.direction, message.peer);
            patience.wait(|| message.is_complete(), || self.give_up_on(direction, peer, what))
        })
    }
}
