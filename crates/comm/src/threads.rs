//! In-process ranks. A message is one plain copy, made by whichever end comes second.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::Mutex;
use shakedown_backend::{Buffer, Error, Result, host};

use crate::comm::Direction;
use crate::transport::{Request, Tag, Transport, wrong_length};
use crate::{Comm, CommOptions};

/// Runs `work` on `ranks` threads, and returns their results in rank order.
pub fn run<R: Send>(ranks: usize, mut options: CommOptions, work: impl Fn(Comm) -> R + Sync) -> Vec<R> {
    // A rank is woken when its message completes, so it need not keep a core busy.
    options.patience.eager = Duration::from_micros(50);
    options.patience.crowd = (ranks / host::cores().len()).max(1) as u32;
    let desks: Arc<[Desk]> = (0..ranks).map(|_| Desk::default()).collect();
    thread::scope(|scope| {
        let start = |rank| {
            let (transport, work) = (ThreadTransport { rank, desks: desks.clone() }, &work);
            scope.spawn(move || work(Comm::new(transport, options, true)))
        };
        let threads: Vec<_> = (0..ranks).map(start).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// The unmatched ends of the messages that go to one rank.
#[derive(Default)]
struct Desk {
    unmatched: Mutex<VecDeque<End>>,
    owner_has_left: AtomicBool,
}

struct End {
    direction: Direction,
    sender: usize,
    tag: Tag,
    bytes: Buffer<u8>,
    outcome: Arc<OnceLock<Result<()>>>,
    thread: Thread,
}

struct ThreadTransport {
    rank: usize,
    desks: Arc<[Desk]>,
}

impl ThreadTransport {
    fn post(&self, direction: Direction, bytes: Buffer<u8>, peer: usize, tag: Tag) -> Result<Box<dyn Request>> {
        let (sender, receiver) = if direction == Direction::Send { (self.rank, peer) } else { (peer, self.rank) };
        let mut unmatched = self.desks[receiver].unmatched.lock();
        let position =
            unmatched.iter().position(|end| (end.sender, end.tag) == (sender, tag) && end.direction != direction);
        let Some(other) = position.and_then(|position| unmatched.remove(position)) else {
            let outcome = Arc::default();
            unmatched.push_back(End {
                direction,
                sender,
                tag,
                bytes,
                outcome: Arc::clone(&outcome),
                thread: thread::current(),
            });
            return Ok(Box::new(Pending { outcome, peer, desks: self.desks.clone() }));
        };
        drop(unmatched);
        let (from, to) = if direction == Direction::Send { (&bytes, &other.bytes) } else { (&other.bytes, &bytes) };
        let copied =
            if from.len() == to.len() { from.copy_now(to) } else { Err(wrong_length(sender, to.len(), from.len())) };
        other.outcome.get_or_init(|| copied);
        other.thread.unpark();
        Ok(Box::new(Pending { outcome: other.outcome, peer, desks: self.desks.clone() }))
    }
}

impl Drop for ThreadTransport {
    fn drop(&mut self) {
        self.desks[self.rank].owner_has_left.store(true, Ordering::SeqCst);
    }
}

impl Transport for ThreadTransport {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.desks.len()
    }

    fn send(&self, bytes: Buffer<u8>, to: usize, tag: Tag) -> Result<Box<dyn Request>> {
        self.post(Direction::Send, bytes, to, tag)
    }

    fn receive(&self, bytes: Buffer<u8>, from: usize, tag: Tag) -> Result<Box<dyn Request>> {
        self.post(Direction::Receive, bytes, from, tag)
    }

    fn exchange(&self, _: &Buffer<u8>, _: &Buffer<u8>, _: usize) -> Option<Result<()>> {
        None
    }

    fn probe(&self, tag: Tag) -> Result<Option<usize>> {
        let unmatched = self.desks[self.rank].unmatched.lock();
        Ok(unmatched.iter().find(|end| (end.direction, end.tag) == (Direction::Send, tag)).map(|end| end.sender))
    }
}

struct Pending {
    outcome: Arc<OnceLock<Result<()>>>,
    peer: usize,
    desks: Arc<[Desk]>,
}

impl Request for Pending {
    fn is_complete(&mut self) -> Result<bool> {
        // Read first: a peer may complete the message and then leave.
        let peer_has_left = self.desks[self.peer].owner_has_left.load(Ordering::SeqCst);
        match self.outcome.get() {
            Some(outcome) => outcome.clone().map(|()| true),
            None if peer_has_left => Err(Error::runtime(format!("rank {} has stopped", self.peer))),
            None => Ok(false),
        }
    }
}
