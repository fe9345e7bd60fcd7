//! Direct copies between the GPUs of one node.
//!
//! The sender offers its buffer, the receiver maps it (once) and copies from it, and a receipt goes back. The offer
//! and the receipt are small host messages, and are ordered with the device in one of two ways:
//!
//! - By the host, which sends each when the device work before it has finished.
//! - By counters, where running kernels of two processes can see each other. Each is sent at once, with a [`Mark`] that
//!   the sender's stream will reach, and the peer's stream waits for that. Neither host waits for its device. A stream
//!   only ever waits for marks that were promised earlier, so there is no cycle to deadlock on.

use std::cell::RefCell;
use std::collections::{BTreeMap, btree_map};
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use shakedown_backend::gpu::MemoryHandle;
use shakedown_backend::{Buffer, Error, Priority, Result, Stream};

use super::carrier::{Carrier, Lane, Shipment, drained, happening};
use super::mailboxes::Mailboxes;
use super::peer_memory::{Fuse, Goal, Handoff, PeerMemory};
use crate::Comm;
use crate::comm::Direction;
use crate::transport::{Tag, wrong_length};

const OFFER: Tag = 0;
const RECEIPT: Tag = 1;

/// Streams that can have a counter between two releases. Any more are ordered by the host.
const COUNTERS: usize = 256;

/// For each other rank of the node: whether the route works in both directions, or why not.
pub(super) type Reach = BTreeMap<usize, Result<()>>;

/// A point in a stream: its counter reaching a value. The default has been reached already.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Mark {
    counter: usize,
    value: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offer {
    handle: MemoryHandle,
    /// The allocation's address on the sender, which identifies it until the next release.
    address: usize,
    allocation_bytes: usize,
    offset: usize,
    bytes: usize,
    ready: Mark,
}

pub(super) struct Ipc<B: PeerMemory> {
    comm: Comm,
    backend: B,
    /// For transfers that the host orders, or that have no stream.
    own_stream: B::Stream,
    use_counters: bool,
    counters: Buffer<u64>,
    peer_counters: BTreeMap<usize, Buffer<u64>>,
    fuse: Fuse,
    mailboxes: Mailboxes,
    /// Steps for one stream that are held back, since one launch for all of them is far cheaper than one each.
    held_back: RefCell<Option<(B::Stream, Vec<Handoff>)>>,
    /// The stream that has each counter, and the last value that was promised for it.
    timelines: RefCell<Vec<(Option<B::Stream>, u64)>>,
    /// Kept allocated while a peer may have them mapped.
    exported: RefCell<BTreeMap<usize, (Buffer<u8>, MemoryHandle)>>,
    imported: RefCell<BTreeMap<(usize, usize), Buffer<u8>>>,
}

impl<B: PeerMemory> Ipc<B> {
    /// Called by every rank.
    pub fn connect(comm: &Comm, backend: &B, node_ranks: &[usize], use_counters: bool) -> Result<(Rc<Self>, Reach)> {
        // The element after the counters shows a peer that it has mapped the right memory.
        let signature = |rank: usize| !(rank as u64);
        let counters = super::alloc_for_peers::<u64>(backend, COUNTERS + 1)?;
        Buffer::from([vec![0; COUNTERS], vec![signature(comm.rank())]].concat()).copy_now(&counters)?;
        let own_stream = backend.stream(Priority::High)?;
        let peers = || node_ranks.iter().copied().filter(|&peer| peer != comm.rank());

        let handle = backend.export(&counters.cast());
        let handles = comm.deliver_values(peers().map(|peer| (peer, handle.clone().map(Vec::from))))?;
        let open = |peer: usize| -> Result<Buffer<u64>> {
            let handle = handles[&peer].clone()?.try_into().map_err(|_| Error::runtime("a malformed handle"))?;
            // SAFETY: every rank's counters have this size, and are never freed.
            let theirs = unsafe { backend.import(&handle, counters.bytes()) }?.cast();
            let is_theirs = own_stream.download(&theirs.slice(COUNTERS..))? == [signature(peer)];
            is_theirs.then_some(theirs).ok_or_else(|| Error::runtime("the mapped memory has the wrong contents"))
        };
        let opened: BTreeMap<_, _> = peers().map(|peer| (peer, open(peer))).collect();
        let ours = |peer: usize| opened[&peer].as_ref().map(drop).map_err(Error::clone);
        let theirs = comm.deliver_values(peers().map(|peer| (peer, ours(peer))))?;
        let verdicts = theirs.into_iter().map(|(peer, theirs)| (peer, ours(peer).and(theirs))).collect();

        let fuse = Fuse { limit: comm.patience().limit, blown: backend.alloc_pinned(1)? };
        fuse.blown.write()[0] = 0;
        // Peers keep the counters mapped until they exit.
        std::mem::forget(counters.clone());
        let ipc = Self {
            comm: comm.clone(),
            backend: backend.clone(),
            own_stream,
            use_counters,
            counters,
            peer_counters: opened.into_iter().filter_map(|(peer, theirs)| Some((peer, theirs.ok()?))).collect(),
            fuse,
            mailboxes: Mailboxes::connect(comm, node_ranks)?,
            held_back: RefCell::default(),
            timelines: RefCell::new(vec![(None, 0); COUNTERS]),
            exported: RefCell::default(),
            imported: RefCell::default(),
        };
        Ok((Rc::new(ipc), verdicts))
    }

    /// Promises a mark on the shipment's stream, if it can have one. The caller must hand off its signal next.
    fn promise<'a>(&self, shipment: &'a Shipment<B::Stream>) -> Option<(&'a B::Stream, Mark)> {
        let stream = shipment.stream.as_ref().filter(|_| self.use_counters)?;
        let mut timelines = self.timelines.borrow_mut();
        let counter =
            timelines.iter().position(|(owner, _)| owner.as_ref().is_none_or(|owner| owner.id() == stream.id()))?;
        let (owner, value) = &mut timelines[counter];
        owner.get_or_insert_with(|| stream.clone());
        *value += 1;
        Some((stream, Mark { counter, value: *value }))
    }

    fn goal(counters: &Buffer<u64>, mark: Mark) -> Option<Goal> {
        (mark.value > 0).then(|| (counters.slice(mark.counter..=mark.counter), mark.value))
    }

    fn offer(&self, bytes: &Buffer<u8>, ready: Mark) -> Result<Offer> {
        let (allocation, offset) = bytes.allocation();
        let (address, allocation_bytes) = (allocation.as_ptr() as usize, allocation.len());
        let handle = match self.exported.borrow_mut().entry(address) {
            btree_map::Entry::Occupied(known) => known.get().1,
            btree_map::Entry::Vacant(new) => new.insert((allocation.clone(), self.backend.export(&allocation)?)).1,
        };
        Ok(Offer { handle, address, allocation_bytes, offset, bytes: bytes.len(), ready })
    }

    fn mapped(&self, peer: usize, offer: &Offer) -> Result<Buffer<u8>> {
        let mut imported = self.imported.borrow_mut();
        let allocation = match imported.entry((peer, offer.address)) {
            btree_map::Entry::Occupied(known) => known.into_mut(),
            btree_map::Entry::Vacant(new) => {
                // SAFETY: the sender gave the size, and keeps the allocation until `release` has unmapped it.
                new.insert(unsafe { self.backend.import(&offer.handle, offer.allocation_bytes) }?)
            }
        };
        Ok(allocation.slice(offer.offset..offer.offset + offer.bytes))
    }

    fn hand_off(&self, stream: &B::Stream, step: Handoff) -> Result<()> {
        if self.held_back.borrow().as_ref().is_some_and(|(other, _)| other.id() != stream.id()) {
            self.launch_held_back()?;
        }
        self.held_back.borrow_mut().get_or_insert_with(|| (stream.clone(), Vec::new())).1.push(step);
        Ok(())
    }

    fn launch_held_back(&self) -> Result<()> {
        self.held_back.take().map_or(Ok(()), |(stream, steps)| B::hand_off(&stream, steps, &self.fuse))
    }

    /// Makes the route's own stream wait for a peer's mark.
    fn wait_on_own_stream(&self, wait: Option<Goal>) -> Result<()> {
        // A wait must not be queued while an earlier promise is still held back.
        self.launch_held_back()?;
        wait.map_or(Ok(()), |goal| B::hand_off(&self.own_stream, vec![Handoff::wait(goal)], &self.fuse))
    }

    async fn send(&self, shipment: Shipment<B::Stream>) -> Result<()> {
        let promised = self.promise(&shipment);
        let ready = promised.map(|(_, mark)| mark).unwrap_or_default();
        match promised {
            Some((stream, _)) => {
                self.hand_off(stream, Handoff { signal: Self::goal(&self.counters, ready), ..Handoff::default() })?
            }
            None => happening(shipment.ready()?).await?,
        }
        self.mailboxes.tell(&shipment, self.offer(&shipment.bytes, ready)?, OFFER).await?;
        match (
            Self::goal(&self.peer_counters[&shipment.peer], self.mailboxes.hear(&shipment, RECEIPT).await?),
            promised,
        ) {
            (None, _) => {}
            (Some(copied), Some((stream, _))) => self.hand_off(stream, Handoff::wait(copied))?,
            (copied, None) => {
                self.wait_on_own_stream(copied)?;
                drained(&self.own_stream).await?;
            }
        }
        Ok(())
    }

    async fn receive(&self, shipment: Shipment<B::Stream>) -> Result<()> {
        let ready = if self.use_counters { None } else { shipment.ready()? };
        let (offer, peer) = (self.mailboxes.hear::<Offer>(&shipment, OFFER).await?, shipment.peer);
        if offer.bytes != shipment.bytes.len() {
            return Err(wrong_length(peer, shipment.bytes.len(), offer.bytes));
        }
        let (source, wait) = (self.mapped(peer, &offer)?, Self::goal(&self.peer_counters[&peer], offer.ready));
        if let Some((stream, copied)) = self.promise(&shipment) {
            let (copy, signal) = (Some((source, shipment.bytes.clone())), Self::goal(&self.counters, copied));
            self.hand_off(stream, Handoff { wait, copy, signal })?;
            return self.mailboxes.tell(&shipment, copied, RECEIPT).await;
        }
        happening(if self.use_counters { shipment.ready()? } else { ready }).await?;
        self.wait_on_own_stream(wait)?;
        self.own_stream.copy(&source, &shipment.bytes)?;
        drained(&self.own_stream).await?;
        self.mailboxes.tell(&shipment, Mark::default(), RECEIPT).await
    }

    fn check_fuse(&self) -> Result<()> {
        // SAFETY: the pinned element is alive. The device may write it at any time, hence the volatile read.
        if unsafe { self.fuse.blown.as_ptr().read_volatile() } == 0 {
            return Ok(());
        }
        Err(Error::runtime("the GPU gave up (--timeout) waiting for a peer's stream on the ipc route"))
    }
}

impl<B: PeerMemory> Carrier<B::Stream> for Rc<Ipc<B>> {
    fn carry(&self, shipment: Shipment<B::Stream>) -> Result<Vec<Lane>> {
        self.check_fuse()?;
        let ipc = self.clone();
        Ok(vec![match shipment.direction {
            Direction::Send => Box::pin(async move { ipc.send(shipment).await }),
            Direction::Receive => Box::pin(async move { ipc.receive(shipment).await }),
        }])
    }

    /// A rank's signal must come before its wait, or the two copies of an exchange would take turns.
    fn sends_first(&self) -> bool {
        true
    }

    fn flush(&self) -> Result<()> {
        self.launch_held_back()
    }

    fn release(&self) -> Result<()> {
        let mut timelines = self.timelines.borrow_mut();
        timelines.iter_mut().filter_map(|(stream, _)| stream.take()).try_for_each(|stream| stream.sync())?;
        self.own_stream.sync()?;
        self.check_fuse()?;
        self.imported.take();
        self.comm.barrier()?;
        self.exported.take();
        Ok(())
    }
}

impl<B: PeerMemory> Drop for Ipc<B> {
    fn drop(&mut self) {
        // Without a release, peers may still be reading these, and would fail too and hide the first error.
        std::mem::forget(self.exported.take());
    }
}
