//! Through pinned host memory, in chunks. Several lanes run at once, so the stages of different chunks overlap.
//!
//! Between nodes, MPI carries each chunk. Within a node, the sender puts it on its shelf and only says where.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use shakedown_backend::{Backend, Buffer, Priority, Result, Stream};

use super::carrier::{Carrier, Lane, Shipment, TAGS, completion, drained, happening};
use super::shelves::Shelves;
use crate::Comm;
use crate::comm::Direction;
use crate::transport::Tag;

/// Each has a tag for its chunks, and one for its receipts.
const LANES: usize = TAGS / 2;
/// Below this, MPI copies a message sooner than a notice and a receipt take.
const SHELF_BYTES: usize = 8 << 10;
/// The notice of a chunk that follows by MPI, because the shelf is full.
const NO_SLOT: usize = usize::MAX;

pub(super) struct Staged<B: Backend> {
    backend: B,
    chunk_bytes: usize,
    /// A stream for each direction, which a GPU can serve at once.
    to_host: B::Stream,
    to_device: B::Stream,
    /// Pinned memory by size, each a power of two.
    spare_chunks: RefCell<BTreeMap<usize, Vec<Buffer<u8>>>>,
    shelves: Shelves,
}

impl<B: Backend> Staged<B> {
    /// Called by every rank, with the other ranks of its node that it will stage to.
    pub fn connect(comm: &Comm, backend: &B, node_peers: &[usize], chunk_bytes: usize) -> Result<Rc<Self>> {
        let (to_host, to_device) = (backend.stream(Priority::High)?, backend.stream(Priority::High)?);
        let (shelves, spare_chunks) = (Shelves::connect(comm, node_peers, chunk_bytes)?, RefCell::default());
        Ok(Rc::new(Self { backend: backend.clone(), chunk_bytes, to_host, to_device, spare_chunks, shelves }))
    }

    /// Carries chunk number `lane`, and every `LANES`-th after it.
    async fn run_lane(&self, whole: Shipment<B::Stream>, lane: usize) -> Result<()> {
        for start in (lane * self.chunk_bytes..whole.bytes.len()).step_by(LANES * self.chunk_bytes) {
            let bytes = whole.bytes.slice(start..whole.bytes.len().min(start + self.chunk_bytes));
            let chunk = Shipment { bytes, tag: whole.tag + lane as Tag, ..whole.clone() };
            match chunk.direction {
                _ if chunk.bytes.len() < SHELF_BYTES || !self.shelves.reach(chunk.peer) => {
                    self.through_mpi(&chunk).await?
                }
                Direction::Send => self.put_on_shelf(&chunk).await?,
                Direction::Receive => self.take_from_shelf(&chunk).await?,
            }
        }
        Ok(())
    }

    /// Copies a chunk to or from host memory, as its direction calls for.
    async fn copy(&self, chunk: &Shipment<B::Stream>, on_host: &Buffer<u8>) -> Result<()> {
        let on_host = on_host.slice(..chunk.bytes.len());
        let (stream, from, to) = match chunk.direction {
            Direction::Send => (&self.to_host, &chunk.bytes, &on_host),
            Direction::Receive => (&self.to_device, &on_host, &chunk.bytes),
        };
        stream.copy(from, to)?;
        drained(stream).await
    }

    async fn through_mpi(&self, chunk: &Shipment<B::Stream>) -> Result<()> {
        let size = chunk.bytes.len().next_power_of_two();
        let spare = self.spare_chunks.borrow_mut().entry(size).or_default().pop();
        let pinned = spare.map_or_else(|| self.backend.alloc_pinned(size), Ok)?;
        if chunk.direction == Direction::Send {
            self.copy(chunk, &pinned).await?;
        }
        completion(chunk.comm.post(chunk.direction, &pinned.slice(..chunk.bytes.len()), chunk.peer, chunk.tag)?)
            .await?;
        if chunk.direction == Direction::Receive {
            self.copy(chunk, &pinned).await?;
        }
        self.spare_chunks.borrow_mut().entry(size).or_default().push(pinned);
        Ok(())
    }

    /// Never waits for a slot: they may all be held for receives that the peer will post only after this one.
    async fn put_on_shelf(&self, chunk: &Shipment<B::Stream>) -> Result<()> {
        let Some(slot) = self.shelves.take_slot() else {
            chunk.tell(NO_SLOT, 0).await?;
            return self.through_mpi(chunk).await;
        };
        self.copy(chunk, &self.shelves.slot(&self.backend, chunk.comm.rank(), slot)).await?;
        chunk.tell(slot, 0).await?;
        self.shelves.return_slot(chunk.hear(LANES as Tag).await?);
        Ok(())
    }

    async fn take_from_shelf(&self, chunk: &Shipment<B::Stream>) -> Result<()> {
        let slot = chunk.hear(0).await?;
        if slot == NO_SLOT {
            return self.through_mpi(chunk).await;
        }
        self.copy(chunk, &self.shelves.slot(&self.backend, chunk.peer, slot)).await?;
        chunk.tell(slot, LANES as Tag).await
    }
}

impl<B: Backend> Carrier<B::Stream> for Rc<Staged<B>> {
    fn carry(&self, shipment: Shipment<B::Stream>) -> Result<Vec<Lane>> {
        let ready = shipment.ready()?;
        let lane = |lane| -> Lane {
            let (staged, shipment, ready) = (self.clone(), shipment.clone(), ready.clone());
            Box::pin(async move {
                happening(ready).await?;
                staged.run_lane(shipment, lane).await
            })
        };
        Ok((0..shipment.bytes.len().div_ceil(self.chunk_bytes).min(LANES)).map(lane).collect())
    }

    fn release(&self) -> Result<()> {
        self.to_host.sync().and_then(|()| self.to_device.sync())
    }
}
