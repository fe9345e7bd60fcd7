//! Packing fused with an exchange on the `ipc` route. It is one kernel, in which the hosts have no part.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shakedown_backend::gpu::{Gpu, GpuStream, Launch, Source};
use shakedown_backend::{Backend, Buffer, Error, Result, Scalar, kernel_source};

use super::peer_memory::FASTEST_CLOCK_HZ;
use super::{RouteSurvey, alloc_for_peers};
use crate::Comm;

static PUSH: Source = kernel_source!("push.cu");
/// Few enough to be resident at once beside those of the other ranks of a card.
const BLOCKS: usize = 16;
const THREADS: usize = 512;

/// A buffer, as a peer can map it.
#[derive(Clone, Serialize, Deserialize)]
struct Shared {
    handle: Vec<u8>,
    allocation_bytes: usize,
    bytes: std::ops::Range<usize>,
}

/// What one rank tells a peer: the flag for each direction, and where the peer's message goes.
#[derive(Default, Serialize, Deserialize)]
struct Terms {
    as_sender: Option<Shared>,
    as_receiver: Option<(Shared, Shared)>,
}

pub struct Push<T> {
    comm: Comm,
    source: Buffer<T>,
    /// `Link` in the kernel.
    links: Buffer<[usize; 5]>,
    counts: [usize; 2],
    /// The count of exchanges, and then a flag for each link.
    flags: Buffer<u64>,
    /// What the links point to: here, and on peers.
    own: Vec<Buffer<u8>>,
    mapped: Vec<Buffer<u8>>,
}

impl RouteSurvey {
    /// Called by every rank. Each send is a peer and the indices in `source` that it gets, and each receive a peer and
    /// memory from [`alloc_for_peers`]. `None` unless every message can take `ipc`, ordered on the devices.
    ///
    /// # Safety
    /// Every index must be within `source`.
    pub unsafe fn push<T: Scalar>(
        &self,
        comm: &Comm,
        gpu: &Gpu,
        source: &Buffer<T>,
        sends: &[(usize, Buffer<u32>)],
        receives: &[(usize, Buffer<T>)],
    ) -> Result<Option<Push<T>>> {
        let peers = sends.iter().map(|(peer, _)| peer).chain(receives.iter().map(|(peer, _)| peer));
        let reaches =
            self.ipc_on_streams && peers.into_iter().all(|peer| self.ipc.get(peer).is_some_and(Result::is_ok));
        if !comm.all_reduce(reaches, |a, b| a && b)? {
            return Ok(None);
        }
        let flags = alloc_for_peers::<u64>(gpu, BLOCKS * (1 + sends.len() + receives.len()))?;
        Buffer::from(vec![0; flags.len()]).copy_now(&flags)?;
        let flag = |link: usize| flags.slice(BLOCKS * (1 + link)..BLOCKS * (2 + link));
        let share = |buffer: Buffer<u8>| {
            let (allocation, offset) = buffer.allocation();
            let handle = gpu.export(&allocation)?.into();
            Ok::<_, Error>(Shared { handle, allocation_bytes: allocation.len(), bytes: offset..offset + buffer.len() })
        };
        let mut offered = BTreeMap::<usize, Terms>::new();
        for (link, (peer, _)) in sends.iter().enumerate() {
            offered.entry(*peer).or_default().as_sender = Some(share(flag(link).cast())?);
        }
        for (link, (peer, room)) in (sends.len()..).zip(receives) {
            offered.entry(*peer).or_default().as_receiver = Some((share(flag(link).cast())?, share(room.cast())?));
        }
        let offers = comm.deliver_values(offered.into_iter())?;

        let (mut mapped, mismatch) = (BTreeMap::new(), || Error::runtime("two ranks disagree on a message"));
        let mut address = |shared: &Shared| -> Result<usize> {
            if !mapped.contains_key(&shared.handle) {
                let handle = shared.handle.clone().try_into().map_err(|_| mismatch())?;
                // SAFETY: the peer gave the size, and keeps the allocation until `close`.
                mapped.insert(shared.handle.clone(), unsafe { gpu.import(&handle, shared.allocation_bytes) }?);
            }
            Ok(mapped[&shared.handle].slice(shared.bytes.clone()).as_ptr().addr())
        };
        let mut links = Vec::new();
        for (peer, indices) in sends {
            let terms = offers.get(peer).and_then(|terms| terms.as_receiver.as_ref());
            let (its_flag, room) =
                terms.filter(|(_, room)| room.bytes.len() == indices.len() * size_of::<T>()).ok_or_else(mismatch)?;
            links.push([
                address(its_flag)?,
                flag(links.len()).as_ptr().addr(),
                indices.as_ptr().addr(),
                address(room)?,
                indices.len(),
            ]);
        }
        for (peer, _) in receives {
            let its_flag = offers.get(peer).and_then(|terms| terms.as_sender.as_ref()).ok_or_else(mismatch)?;
            links.push([address(its_flag)?, flag(links.len()).as_ptr().addr(), 0, 0, 0]);
        }
        gpu.kernel(&PUSH, c"push", T::TYPE)?;
        Ok(Some(Push {
            comm: comm.clone(),
            source: source.clone(),
            links: gpu.upload(links)?,
            counts: [sends.len(), receives.len()],
            own: sends
                .iter()
                .map(|(_, indices)| indices.cast())
                .chain(receives.iter().map(|(_, room)| room.cast()))
                .collect(),
            mapped: mapped.into_values().collect(),
            flags,
        }))
    }
}

impl<T: Scalar> Push<T> {
    /// Called by every rank. Earlier users of the receiving memory must be done, or be ahead of this in `stream`.
    pub fn queue(&self, stream: &GpuStream) -> Result<()> {
        let Self { links, counts: [sends, receives], flags, source, .. } = self;
        let patience = (2.0 * self.comm.patience().limit.as_secs_f64() * FASTEST_CLOCK_HZ) as usize;
        self.own.iter().chain(&self.mapped).for_each(|buffer| stream.hold(buffer));
        let kernel = stream.gpu().kernel(&PUSH, c"push", T::TYPE)?;
        // SAFETY: the arguments are the kernel's. The links point into held buffers of the lengths that they give.
        unsafe {
            stream.launch(kernel, Launch::blocks(BLOCKS, THREADS), [links, sends, receives, flags, source, &patience])
        }
    }

    /// Called by every rank, once its exchanges are done: peers unmap this rank's memory before it is freed.
    pub fn close(mut self) -> Result<()> {
        self.mapped.clear();
        self.comm.barrier()
    }
}
