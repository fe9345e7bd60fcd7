//! What the `ipc` route needs from a device.

use std::time::Duration;

use shakedown_backend::gpu::{Gpu, GpuStream, Launch, MemoryHandle, Source};
use shakedown_backend::{Backend, Buffer, Result, ScalarType, Stream, kernel_source};

/// A counter in device memory, and a value that it will reach.
pub(super) type Goal = (Buffer<u64>, u64);

/// Up to three steps, in this order.
#[derive(Default)]
pub(super) struct Handoff {
    pub wait: Option<Goal>,
    /// From, to.
    pub copy: Option<(Buffer<u8>, Buffer<u8>)>,
    pub signal: Option<Goal>,
}

/// The bound on a device's waits.
pub(super) struct Fuse {
    pub limit: Duration,
    /// In pinned memory. A wait that gives up sets it.
    pub blown: Buffer<u64>,
}

/// A trait only so that the protocol can be tested without a GPU.
pub(super) trait PeerMemory: Backend {
    fn export(&self, allocation: &Buffer<u8>) -> Result<MemoryHandle>;

    /// # Safety
    /// The allocation must have at least `bytes`, and outlive the returned buffer.
    unsafe fn import(&self, handle: &MemoryHandle, bytes: usize) -> Result<Buffer<u8>>;

    fn hand_off(stream: &Self::Stream, handoff: Handoff, fuse: &Fuse) -> Result<()>;
}

static HANDOFF: Source = kernel_source!("handoff.cu");

/// Up to here, one block copies sooner than two more launches and a device copy would.
const FUSED_BYTES: usize = 256 << 10;

impl PeerMemory for Gpu {
    fn export(&self, allocation: &Buffer<u8>) -> Result<MemoryHandle> {
        Gpu::export(self, allocation)
    }

    unsafe fn import(&self, handle: &MemoryHandle, bytes: usize) -> Result<Buffer<u8>> {
        // SAFETY: the caller makes the same promise.
        unsafe { Gpu::import(self, handle, bytes) }
    }

    fn hand_off(stream: &GpuStream, Handoff { wait, copy, signal }: Handoff, fuse: &Fuse) -> Result<()> {
        const FASTEST_CLOCK_HZ: f64 = 4e9;
        if let Some((from, to)) = copy.as_ref().filter(|(from, _)| from.len() > FUSED_BYTES) {
            if wait.is_some() {
                Self::hand_off(stream, Handoff { wait, ..Handoff::default() }, fuse)?;
            }
            stream.copy(from, to)?;
            return Self::hand_off(stream, Handoff { signal, ..Handoff::default() }, fuse);
        }
        fn parts(goal: &Option<Goal>) -> (Option<&Buffer<u64>>, usize) {
            goal.as_ref().map_or((None, 0), |(counter, value)| (Some(counter), *value as usize))
        }
        let ((awaited, awaited_value), (signal, signal_value)) = (parts(&wait), parts(&signal));
        let (from, to) = copy.as_ref().map(|(from, to)| (from, to)).unzip();
        let (bytes, cycles) = (from.map_or(0, Buffer::len), (fuse.limit.as_secs_f64() * FASTEST_CLOCK_HZ) as usize);
        let kernel = stream.gpu().kernel(&HANDOFF, c"handoff", ScalarType::S)?;
        let launch = Launch::blocks(1, (bytes / 16).clamp(32, 1024));
        assert_eq!(bytes, to.map_or(0, Buffer::len));
        // SAFETY: the arguments are `handoff`'s. It touches `bytes` of each buffer, and one element of each counter.
        unsafe {
            stream.launch(
                kernel,
                launch,
                [&awaited, &awaited_value, &from, &to, &bytes, &signal, &signal_value, &cycles, &fuse.blown],
            )
        }
    }
}
