//! Host memory that the ranks of a node share, so that a staged chunk needs no copy by a CPU.
//!
//! Each rank has a shelf of slots, in an anonymous file that peers open through `/proc`. Nothing is left behind,
//! however the job ends. Where a shelf cannot be opened, as between containers, chunks go through MPI.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use shakedown_backend::{Backend, Buffer, Result};

use crate::Comm;

const SLOTS: usize = 16;

struct Shelf {
    mapped: Buffer<u8>,
    /// Pinning takes time, so it waits for the first use.
    pinned: OnceCell<Buffer<u8>>,
    _file: File,
}

impl Shelf {
    fn map(file: File, bytes: usize) -> Option<Self> {
        // SAFETY: the file never shrinks, and the staged route's messages order the processes' accesses to each slot.
        let mapping = unsafe { memmap2::MmapOptions::new().len(bytes).map_mut(&file) }.ok()?;
        Some(Self { mapped: Buffer::from_owner(mapping), pinned: OnceCell::new(), _file: file })
    }

    /// Also returns its path, and a mark that it holds after its slots.
    fn create(bytes: usize) -> Option<(Self, (String, u64))> {
        let file = File::from(rustix::fs::memfd_create("shakedown", rustix::fs::MemfdFlags::CLOEXEC).ok()?);
        let (path, mark) =
            (format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()), RandomState::new().hash_one(0));
        file.write_all_at(&mark.to_le_bytes(), bytes as u64).ok()?;
        Some((Self::map(file, bytes)?, (path, mark)))
    }

    /// In another namespace the path may lead to some other file, which will not have the mark.
    fn open((path, mark): &(String, u64), bytes: usize) -> Option<Self> {
        std::fs::read_link(path).ok().filter(|target| target.to_string_lossy().starts_with("/memfd:shakedown"))?;
        let (file, mut found) = (File::options().read(true).write(true).open(path).ok()?, [0; 8]);
        file.read_exact_at(&mut found, bytes as u64).ok().filter(|()| found == mark.to_le_bytes())?;
        Self::map(file, bytes)
    }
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
        let bytes = SLOTS * slot_bytes;
        let (own, address) = peers.first().and_then(|_| Shelf::create(bytes)).unzip();
        let addresses = comm.deliver_values(peers.iter().map(|&peer| (peer, address.clone())))?;
        let open = |(peer, address): (usize, Option<_>)| Some((peer, Shelf::open(&address?, bytes)?));
        let mut by_owner: BTreeMap<_, _> = addresses.into_iter().filter_map(open).collect();
        let has_opened_ours = comm.deliver_values(peers.iter().map(|&peer| (peer, by_owner.contains_key(&peer))))?;
        by_owner.retain(|peer, _| has_opened_ours[peer]);
        by_owner.extend(own.map(|own| (comm.rank(), own)));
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
