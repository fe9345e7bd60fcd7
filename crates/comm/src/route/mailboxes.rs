//! The `ipc` route's offers and receipts, through shared memory. An MPI that has to ask where each buffer lives takes
//! microseconds for a message, which is as long as the copy itself.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use shakedown_backend::{Buffer, Result, Stream};

use super::carrier::{Shipment, TAGS, until};
use super::node_memory;
use crate::Comm;
use crate::transport::{Tag, tags};

/// A flag that says that the cell is full, and then a note.
type Cell = [AtomicU64; 16];

/// Each transfer that can be in flight has its own cells. They are empty again before its tags are used again.
const NOTES_A_TRANSFER: usize = 2;
const CELLS_A_SENDER: usize = (tags::TRANSFERS.end - tags::TRANSFERS.start) as usize / TAGS * NOTES_A_TRANSFER;

/// For each peer that shares memory with this rank: the cells that lead to it, and those that come from it.
pub(super) struct Mailboxes(BTreeMap<usize, [Buffer<u8>; 2]>);

impl Mailboxes {
    /// Called by every rank.
    pub fn connect(comm: &Comm, node_ranks: &[usize]) -> Result<Self> {
        let (rank, bytes) = (comm.rank(), CELLS_A_SENDER * size_of::<Cell>());
        let peers: Vec<_> = node_ranks.iter().copied().filter(|&peer| peer != rank).collect();
        let inboxes = node_memory::share(comm, &peers, node_ranks.len() * bytes)?;
        let cells = |from: usize, to: usize| {
            let start = node_ranks.iter().position(|&sender| sender == from)? * bytes;
            Some(inboxes.get(&to)?.slice(start..start + bytes))
        };
        Ok(Self(peers.into_iter().filter_map(|peer| Some((peer, [cells(rank, peer)?, cells(peer, rank)?]))).collect()))
    }

    fn cell<S>(&self, shipment: &Shipment<S>, note: Tag, is_incoming: bool) -> Option<&Cell> {
        let cells = &self.0.get(&shipment.peer)?[usize::from(is_incoming)];
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and is only ever accessed through these atomics.
        let cells = unsafe { std::slice::from_raw_parts(cells.as_ptr().cast::<Cell>(), CELLS_A_SENDER) };
        Some(&cells[usize::from(shipment.tag - tags::TRANSFERS.start) / TAGS * NOTES_A_TRANSFER + usize::from(note)])
    }

    /// Like [`Shipment::tell`].
    pub async fn tell<T: Pod + Send + Sync>(
        &self,
        shipment: &Shipment<impl Stream>,
        value: T,
        note: Tag,
    ) -> Result<()> {
        const { assert!(size_of::<T>() < size_of::<Cell>()) };
        let Some([full, words @ ..]) = self.cell(shipment, note, false) else {
            return shipment.tell(value, note).await;
        };
        words
            .iter()
            .zip(bytemuck::cast_slice(&[value]))
            .for_each(|(word, &value)| word.store(value, Ordering::Relaxed));
        full.store(1, Ordering::Release);
        Ok(())
    }

    /// Like [`Shipment::hear`].
    pub async fn hear<T: Pod + Send + Sync>(&self, shipment: &Shipment<impl Stream>, note: Tag) -> Result<T> {
        let Some([full, words @ ..]) = self.cell(shipment, note, true) else { return shipment.hear(note).await };
        until(|| Ok(full.load(Ordering::Acquire) == 1)).await?;
        let mut value = [T::zeroed()];
        bytemuck::cast_slice_mut(&mut value)
            .iter_mut()
            .zip(words)
            .for_each(|(value, word)| *value = word.load(Ordering::Relaxed));
        full.store(0, Ordering::Release);
        Ok(value[0])
    }
}
