//! Moving device buffers between ranks, each by the route that was chosen for its peer.

mod carrier;
mod choice;
mod direct;
mod ipc;
mod mailboxes;
mod node_memory;
mod peer_memory;
mod persistent;
mod push;
mod shelves;
mod staged;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use bytemuck::Pod;
use carrier::{Carrier, Lane, Shipment};
pub use choice::{Route, RouteOptions, RouteSurvey};
use itertools::Itertools;
pub use persistent::Exchange;
pub use push::Push;
use shakedown_backend::{Backend, Buffer, Patience, Result, Stream};
use smallvec::SmallVec;

use crate::Comm;
use crate::collectives::{tree_children, tree_parent};
use crate::comm::Direction;
use crate::transport::{Tag, tags};

/// Memory that peers may keep mapped. Small allocations share a block, which is mapped as a whole, and would then keep
/// an MPI from mapping their neighbours afresh.
pub fn alloc_for_peers<T: Pod>(backend: &impl Backend, len: usize) -> Result<Buffer<T>> {
    const OWN_BLOCK_BYTES: usize = 2 << 20;
    Ok(backend.alloc(if len == 0 { 0 } else { len.max(OWN_BLOCK_BYTES / size_of::<T>()) })?.slice(..len))
}

/// Sends and receives device buffers.
///
/// There are no tags: a rank's n-th send to a peer meets that peer's n-th receive from it. A transfer that is given a
/// stream starts after the work queued there so far, and once it is finished, work queued there comes after it. With no
/// stream, the buffer must be ready now, and finishing means that the data has moved.
///
/// Transfers advance only inside these methods, so finish them before waiting for a peer in any other way.
pub struct Router<S> {
    comm: Comm,
    patience: Patience,
    carriers: BTreeMap<Route, Box<dyn Carrier<S>>>,
    /// The routes to the peers on this node. `distant` leads to the rest.
    nearby: BTreeMap<usize, Route>,
    distant: Route,
    used: RefCell<BTreeSet<Route>>,
    /// How many transfers have gone each way, for each peer.
    counts: RefCell<BTreeMap<usize, [usize; 2]>>,
    active: RefCell<Vec<Active>>,
    next_id: Cell<u64>,
}

/// A send or receive that has been started.
#[must_use = "a transfer must be finished"]
pub struct Transfer(u64);

struct Active {
    id: u64,
    direction: Direction,
    peer: usize,
    tag: Tag,
    bytes: usize,
    lanes: Vec<Lane>,
}

impl Active {
    fn advance(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        self.lanes.retain_mut(|lane| {
            let polled = lane.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            polled.map(|result| result.unwrap_or_else(|error| outcome = Err(error))).is_pending()
        });
        outcome
    }
}

impl<S: Stream> Router<S> {
    fn new(
        comm: &Comm,
        carriers: BTreeMap<Route, Box<dyn Carrier<S>>>,
        nearby: BTreeMap<usize, Route>,
        distant: Route,
    ) -> Self {
        let (used, counts, active, next_id) = Default::default();
        Self { comm: comm.clone(), patience: comm.patience(), carriers, nearby, distant, used, counts, active, next_id }
    }

    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    pub fn route_to(&self, peer: usize) -> Route {
        self.nearby.get(&peer).copied().unwrap_or(self.distant)
    }

    /// Whether buffers go to the transport as they are.
    fn is_direct(&self, peer: usize) -> bool {
        !matches!(self.route_to(peer), Route::Ipc | Route::Staged)
    }

    pub fn send<T: Pod>(&self, buffer: &Buffer<T>, to: usize, stream: Option<&S>) -> Result<Transfer> {
        self.flushed(self.start(Direction::Send, buffer.cast(), to, stream))
    }

    pub fn receive<T: Pod>(&self, buffer: &Buffer<T>, from: usize, stream: Option<&S>) -> Result<Transfer> {
        self.flushed(self.start(Direction::Receive, buffer.cast(), from, stream))
    }

    /// Blocks until the buffers can be used as the type's description says.
    pub fn finish(&self, transfers: impl IntoIterator<Item = Transfer>) -> Result<()> {
        let ids: Vec<_> = transfers.into_iter().map(|transfer| transfer.0).sorted_unstable().collect();
        self.flushed(self.drive(|active| ids.binary_search(&active.id).is_ok()))
    }

    /// Starts and finishes transfers that do not depend on each other, each a peer and a buffer. This is faster than
    /// starting them one by one, since their device work is launched together.
    pub fn exchange<T: Pod>(
        &self,
        sends: &[(usize, Buffer<T>)],
        receives: &[(usize, Buffer<T>)],
        stream: Option<&S>,
    ) -> Result<()> {
        if self.active.borrow().is_empty() && sends.iter().chain(receives).all(|(peer, _)| self.is_direct(*peer)) {
            return self.exchange_directly(sends, receives, stream);
        }
        let first_id = self.next_id.get();
        let sends_where =
            |first| sends.iter().filter(move |(peer, _)| self.carriers[&self.route_to(*peer)].sends_first() == first);
        let start = |direction, (peer, buffer): &(usize, Buffer<T>)| {
            self.start(direction, buffer.cast(), *peer, stream).map(drop)
        };
        sends_where(true).try_for_each(|send| start(Direction::Send, send))?;
        receives.iter().try_for_each(|receive| start(Direction::Receive, receive))?;
        sends_where(false).try_for_each(|send| start(Direction::Send, send))?;
        self.flushed(self.drive(|active| active.id >= first_id))
    }

    /// Moves every transfer along without blocking. Calling it between long pieces of host work keeps peers busy.
    pub fn advance(&self) -> Result<()> {
        self.flushed(self.poll())
    }

    /// Copies the buffer of `group[root]` to the rest of `group`, all of whom call this.
    pub fn broadcast<T: Pod>(&self, buffer: &Buffer<T>, group: &[usize], root: usize, stream: &S) -> Result<()> {
        let (parent, children) = self.relatives(group, root);
        self.finish(parent.map(|parent| self.receive(buffer, parent, Some(stream))).transpose()?)?;
        let sends = children.into_iter().rev().map(|child| self.send(buffer, child, Some(stream)));
        self.finish(sends.collect::<Result<Vec<_>>>()?)
    }

    /// Combines the buffers of `group` in that of `group[root]`. `merge` queues the folding of `landing` into `buffer`.
    pub fn reduce<T: Pod>(
        &self,
        [buffer, landing]: [&Buffer<T>; 2],
        group: &[usize],
        root: usize,
        stream: &S,
        merge: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let (parent, children) = self.relatives(group, root);
        for child in children {
            self.finish([self.receive(landing, child, Some(stream))?])?;
            merge()?;
        }
        self.finish(parent.map(|parent| self.send(buffer, parent, Some(stream))).transpose()?)
    }

    /// This rank's parent and children in a tree over `group`.
    fn relatives(&self, group: &[usize], root: usize) -> (Option<usize>, Vec<usize>) {
        let position = group.iter().position(|&rank| rank == self.comm.rank()).expect("the caller is in the group");
        let (member, rank_of) =
            ((position + group.len() - root) % group.len(), |member| group[(member + root) % group.len()]);
        (tree_parent(member).map(rank_of), tree_children(member, group.len()).into_iter().map(rank_of).collect())
    }

    /// Called by every rank: the routes that any has used since the last call, joined with `+`, or `none`.
    pub fn take_routes_used(&self) -> Result<String> {
        let used = self.comm.all_reduce(self.used.take(), |left, right| &left | &right)?;
        Ok(if used.is_empty() { "none".into() } else { used.iter().join("+") })
    }

    /// Called by every rank, between jobs: lets go of the buffers that peers have mapped. Until then they stay allocated.
    pub fn release(&self) -> Result<()> {
        self.carriers.values().try_for_each(|carrier| carrier.release())
    }

    /// With nothing else to keep moving, this is what a hand-written MPI program does, and costs no more.
    fn exchange_directly<T: Pod>(
        &self,
        sends: &[(usize, Buffer<T>)],
        receives: &[(usize, Buffer<T>)],
        stream: Option<&S>,
    ) -> Result<()> {
        stream.map_or(Ok(()), S::sync)?;
        let mut messages = SmallVec::<[_; 4]>::new();
        for (peer, buffer) in receives.iter().filter(|(_, buffer)| !buffer.is_empty()) {
            messages.push(self.comm.post(
                Direction::Receive,
                &buffer.cast(),
                *peer,
                self.next_tag(Direction::Receive, *peer)?,
            )?);
        }
        let mut sends = sends.iter().filter(|(_, buffer)| !buffer.is_empty()).peekable();
        while let Some((peer, buffer)) = sends.next() {
            let (bytes, tag) = (buffer.cast(), self.next_tag(Direction::Send, *peer)?);
            messages.push(match sends.peek() {
                Some(_) => self.comm.post(Direction::Send, &bytes, *peer, tag)?,
                None => self.comm.post_last(bytes, *peer, tag)?,
            });
        }
        self.comm.complete_with(self.patience, messages, "its part of an exchange")
    }

    fn start(&self, direction: Direction, bytes: Buffer<u8>, peer: usize, stream: Option<&S>) -> Result<Transfer> {
        let id = self.next_id.replace(self.next_id.get() + 1);
        if bytes.is_empty() {
            return Ok(Transfer(id));
        }
        let tag = self.next_tag(direction, peer)?;
        let (route, length) = (self.route_to(peer), bytes.len());
        let shipment = Shipment { comm: self.comm.clone(), direction, bytes, peer, tag, stream: stream.cloned() };
        let mut active =
            Active { id, direction, peer, tag, bytes: length, lanes: self.carriers[&route].carry(shipment)? };
        active.advance()?;
        self.active.borrow_mut().push(active);
        Ok(Transfer(id))
    }

    /// Transfers wait for their streams, and so may reach MPI out of order. Tags of their own keep them apart.
    fn next_tag(&self, direction: Direction, peer: usize) -> Result<Tag> {
        self.used.borrow_mut().insert(self.route_to(peer));
        let number = {
            let mut counts = self.counts.borrow_mut();
            let count = &mut counts.entry(peer).or_default()[direction as usize];
            std::mem::replace(count, *count + 1)
        };
        let tag = tags::TRANSFERS.start + (number * carrier::TAGS % tags::TRANSFERS.len()) as Tag;
        // Tags come round again, so the transfer that last had this one may still be active, if any is that old.
        let tags_in_all = (tags::TRANSFERS.len() / carrier::TAGS) as u64;
        if self.active.borrow().first().is_some_and(|oldest| self.next_id.get() - oldest.id >= tags_in_all) {
            self.drive(|active| (active.direction, active.peer, active.tag) == (direction, peer, tag))?;
        }
        Ok(tag)
    }

    /// Advances every transfer until none that is `wanted` is left.
    fn drive(&self, wanted: impl Fn(&Active) -> bool) -> Result<()> {
        let none_left = || !self.active.borrow().iter().any(|active| wanted(active) && !active.lanes.is_empty());
        // Peers may be waiting for work that is held back, so a slow message must not hold it for long.
        const LONGEST_HOLD: Duration = Duration::from_micros(50);
        let mut start = None;
        let done = || {
            if !none_left() {
                let polled = self.poll();
                if start.get_or_insert_with(Instant::now).elapsed() > LONGEST_HOLD {
                    self.flushed(polled)
                } else {
                    polled
                }?;
            }
            Ok(none_left())
        };
        self.patience.wait(done, || {
            let active = self.active.borrow();
            let stuck = active.iter().filter(|active| wanted(active) && !active.lanes.is_empty());
            // A peer that sends nothing is likelier to be the cause than one that is slow to receive.
            let Some(&Active { direction, peer, bytes, .. }) =
                stuck.min_by_key(|active| active.direction == Direction::Send)
            else {
                return String::new();
            };
            self.comm.give_up_on(direction, peer, &format!("{bytes} bytes by the {} route", self.route_to(peer)))
        })?;
        self.active.borrow_mut().retain(|active| !active.lanes.is_empty());
        Ok(())
    }

    fn flushed<R>(&self, outcome: Result<R>) -> Result<R> {
        outcome.and_then(|value| self.carriers.values().try_for_each(|carrier| carrier.flush()).map(|()| value))
    }

    fn poll(&self) -> Result<()> {
        // Receives go first, so that in an exchange both ranks queue their copies before either queues a wait.
        for direction in [Direction::Receive, Direction::Send] {
            let mut active = self.active.borrow_mut();
            active.iter_mut().filter(|active| active.direction == direction).try_for_each(Active::advance)?;
        }
        Ok(())
    }
}
