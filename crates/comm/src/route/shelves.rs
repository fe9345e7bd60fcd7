//! Each rank's shelf of slots in shared host memory, so that a staged chunk needs no copy by a CPU.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;

use shakedown_backend::{Backend, Buffer, Result};

use super::node_memory;
use crate::Comm;

const SLOTS: usize = 16;

struct Shelf {
    mapped: Buffer<u8>,
    /// Pinning takes time, so it waits for the first use.
    pinned: OnceCell<Buffer<u8>>,
}

pub(super) struct Shelves {
    slot_bytes: usize,
    /// This rank's, and those of the peers that have opened it in turn.
    by_owner: BTreeMap<usize, Shelf>,
    free_slots: RefCell<Vec<usize>>,
}

impl Shelves {
    /// Called by every rank, with the other ranks of its node that it will stage to.
    pub fn connect(comm: &Comm, peers: &[usize], slot_bytes: usize) -> Result<Self> {
        let shared = node_memory::share(comm, peers, SLOTS * slot_bytes)?;
        let by_owner =
            shared.into_iter().map(|(owner, mapped)| (owner, Shelf { mapped, pinned: OnceCell::new() })).collect();
        Ok(Self { slot_bytes, by_owner, free_slots: RefCell::new((0..SLOTS).collect()) })
    }

    pub fn reach(&self, peer: usize) -> bool {
        self.by_owner.contains_key(&peer)
    }

    pub fn take_slot(&self) -> Option<usize> {
        self.free_slots.borrow_mut().pop()
    }

    pub fn return_slot(&self, slot: usize) {
        self.free_slots.borrow_mut().push(slot);
    }

    pub fn slot(&self, backend: &impl Backend, owner: usize, slot: usize) -> Buffer<u8> {
        let shelf = &self.by_owner[&owner];
        // Memory that cannot be pinned is only slower.
        let memory = shelf.pinned.get_or_init(|| backend.pin(&shelf.mapped).unwrap_or_else(|_| shelf.mapped.clone()));
        memory.slice(slot * self.slot_bytes..(slot + 1) * self.slot_bytes)
    }
}
