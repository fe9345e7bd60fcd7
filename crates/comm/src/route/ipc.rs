//! Direct copies between the GPUs of one node.
//!
//! The sender offers its buffer, the receiver maps it (once) and copies from it, and a receipt goes back. The offer
//! and the receipt are small host messages, and are ordered with the device in one of two ways:
//!
//! - By the host, which sends each when the device work before it has finished.
//! - By counters, where running kernels of two processes can see each other. Each is sent at once, with a [`Mark`] that
//!   the sender's stream will reach, and the peer's stream waits for that. Neither host waits for its device. A stream
//!   only ever waits for work that was queued earlier, so there is no cycle to deadlock on.

use std::cell::RefCell;
use std::collections::{BTreeMap, btree_map};
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use shakedown_backend::gpu::MemoryHandle;
use shakedown_backend::{Buffer, Error, Priority, Result, Stream};

use super::carrier::{Carrier, Lane, Shipment, completion, drained, happening};
use super::peer_memory::{Fuse, Goal, Handoff, PeerMemory};
use crate::Comm;
use crate::comm::Direction;
use crate::transport::wrong_length;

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
        let counters = backend.upload([vec![0; COUNTERS], vec![signature(comm.rank())]].concat())?;
        let own_stream = backend.stream(Priority::High)?;
        let peers = || node_ranks.iter().copied().filter(|&peer| peer != comm.rank());

        let handle = backend.export(&counters.cast());
        let handles = swap_results(comm, peers().map(|peer| (peer, handle.clone().map(Vec::from))))?;
        let open = |peer: usize| -> Result<Buffer<u64>> {
            let handle = handles[&peer].clone()?.try_into().map_err(|_| Error::runtime("a malformed handle"))?;
            // SAFETY: every rank's counters have this size, and are never freed.
            let theirs = unsafe { backend.import(&handle, counters.bytes()) }?.cast();
            let is_theirs = own_stream.download(&theirs.slice(COUNTERS..))? == [signature(peer)];
            is_theirs.then_some(theirs).ok_or_else(|| Error::runtime("the mapped memory has the wrong contents"))
        };
        let opened: BTreeMap<_, _> = peers().map(|peer| (peer, open(peer))).collect();
        let ours = |peer: usize| opened[&peer].as_ref().map(drop).map_err(Error::clone);
        let theirs = swap_results(comm, peers().map(|peer| (peer, ours(peer))))?;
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
            timelines: RefCell::new(vec![(None, 0); COUNTERS]),
            exported: RefCell::default(),
            imported: RefCell::default(),
        };
        Ok((Rc::new(ipc), verdicts))
    }

    /// Promises a mark on the shipment's stream, if it can have one. The caller must queue the signal next.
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

    async fn send(&self, shipment: Shipment<B::Stream>) -> Result<()> {
        let (peer, tag, promised) = (shipment.peer, shipment.tag, self.promise(&shipment));
        if promised.is_none() {
            happening(shipment.ready()?).await?;
        }
        let ready = promised.map(|(_, mark)| mark).unwrap_or_default();
        // Each message leaves before the launch that it announces, so that its flight is hidden.
        let offer = Buffer::from(vec![self.offer(&shipment.bytes, ready)?]);
        let offered = self.comm.post(Direction::Send, &offer.cast(), peer, tag)?;
        if let Some((stream, _)) = promised {
            B::hand_off(
                stream,
                Handoff { signal: Self::goal(&self.counters, ready), ..Handoff::default() },
                &self.fuse,
            )?;
        }
        let receipt = Buffer::from(vec![Mark::default()]);
        completion(self.comm.post(Direction::Receive, &receipt.cast(), peer, tag + 1)?).await?;
        let copied = receipt.read()[0];
        if let Some(goal) = Self::goal(&self.peer_counters[&peer], copied) {
            let stream = promised.map_or(&self.own_stream, |(stream, _)| stream);
            B::hand_off(stream, Handoff { wait: Some(goal), ..Handoff::default() }, &self.fuse)?;
            if promised.is_none() {
                drained(stream).await?;
            }
        }
        completion(offered).await
    }

    async fn receive(&self, shipment: Shipment<B::Stream>) -> Result<()> {
        let (peer, tag) = (shipment.peer, shipment.tag);
        let ready = if self.use_counters { None } else { shipment.ready()? };
        let offer = Buffer::from(vec![Offer::zeroed()]);
        completion(self.comm.post(Direction::Receive, &offer.cast(), peer, tag)?).await?;
        let offer = offer.read()[0];
        if offer.bytes != shipment.bytes.len() {
            return Err(wrong_length(peer, shipment.bytes.len(), offer.bytes));
        }
        let (source, wait) = (self.mapped(peer, &offer)?, Self::goal(&self.peer_counters[&peer], offer.ready));
        let post_receipt =
            |mark: Mark| self.comm.post(Direction::Send, &Buffer::from(vec![mark]).cast(), peer, tag + 1);
        if let Some((stream, copied)) = self.promise(&shipment) {
            let receipt = post_receipt(copied)?;
            let (copy, signal) = (Some((source, shipment.bytes.clone())), Self::goal(&self.counters, copied));
            B::hand_off(stream, Handoff { wait, copy, signal }, &self.fuse)?;
            return completion(receipt).await;
        }
        happening(if self.use_counters { shipment.ready()? } else { ready }).await?;
        if wait.is_some() {
            B::hand_off(&self.own_stream, Handoff { wait, ..Handoff::default() }, &self.fuse)?;
        }
        self.own_stream.copy(&source, &shipment.bytes)?;
        drained(&self.own_stream).await?;
        completion(post_receipt(Mark::default())?).await
    }

    fn check_fuse(&self) -> Result<()> {
        // SAFETY: the pinned element is alive. The device may write it at any time, hence the volatile read.
        if unsafe { self.fuse.blown.as_ptr().read_volatile() } == 0 {
            return Ok(());
        }
        Err(Error::runtime("the GPU gave up (--timeout) waiting for a peer's stream on the ipc route"))
    }
}

/// Tells each peer a result, and returns those that the peers told this rank.
fn swap_results<T: crate::Shareable>(
    comm: &Comm,
    results: impl Iterator<Item = (usize, Result<T>)>,
) -> Result<BTreeMap<usize, Result<T>>> {
    let encode = |(peer, result)| Ok((peer, postcard::to_stdvec(&result).map_err(Error::runtime)?));
    let decode =
        |(peer, bytes): (usize, Buffer<u8>)| Ok((peer, postcard::from_bytes(&bytes.read()).map_err(Error::runtime)?));
    comm.deliver(results.map(encode).collect::<Result<_>>()?)?.into_iter().map(decode).collect()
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
