//! Host memory that the ranks of a node share.
//!
//! Each rank has an anonymous file that peers open through `/proc`, so nothing is left behind, however the job ends.
//! Where that is not possible, as between containers, the routes use MPI instead.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use shakedown_backend::{Buffer, Result};

use crate::Comm;

/// A file's path, and a mark that it holds after its contents.
type Address = (String, u64);

/// Called by every rank, with some other ranks of its node. Returns `bytes` of zeros for this rank, and for each peer
/// with which sharing works both ways. Pages take up memory only once they are used.
pub(super) fn share(comm: &Comm, peers: &[usize], bytes: usize) -> Result<BTreeMap<usize, Buffer<u8>>> {
    let own =
        peers.first().and_then(|_| create(bytes)).and_then(|(file, address)| Some((map(&file, bytes)?, file, address)));
    let addresses =
        comm.deliver_values(peers.iter().map(|&peer| (peer, own.as_ref().map(|(.., address)| address.clone()))))?;
    let mapped = |(peer, address): (usize, Option<Address>)| Some((peer, map(&open(&address?, bytes)?, bytes)?));
    let mut by_owner: BTreeMap<_, _> = addresses.into_iter().filter_map(mapped).collect();
    let has_opened_ours = comm.deliver_values(peers.iter().map(|&peer| (peer, by_owner.contains_key(&peer))))?;
    by_owner.retain(|peer, _| has_opened_ours[peer]);
    by_owner.extend(own.map(|(memory, ..)| (comm.rank(), memory)));
    Ok(by_owner)
}

fn create(bytes: usize) -> Option<(File, Address)> {
    let file = File::from(rustix::fs::memfd_create("shakedown", rustix::fs::MemfdFlags::CLOEXEC).ok()?);
    let (path, mark) =
        (format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()), RandomState::new().hash_one(0));
    file.write_all_at(&mark.to_le_bytes(), bytes as u64).ok()?;
    Some((file, (path, mark)))
}

/// In another namespace the path may lead to some other file, which will not have the name and the mark.
fn open((path, mark): &Address, bytes: usize) -> Option<File> {
    std::fs::read_link(path).ok().filter(|target| target.to_string_lossy().starts_with("/memfd:shakedown"))?;
    let (file, mut found) = (File::options().read(true).write(true).open(path).ok()?, [0; 8]);
    file.read_exact_at(&mut found, bytes as u64).ok().filter(|()| found == mark.to_le_bytes()).map(|()| file)
}

fn map(file: &File, bytes: usize) -> Option<Buffer<u8>> {
    // SAFETY: the file never shrinks, and each route's protocol orders the processes' accesses.
    unsafe { memmap2::MmapOptions::new().len(bytes).map_mut(file) }.ok().map(Buffer::from_owner)
}
