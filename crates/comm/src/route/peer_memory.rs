//! What the `ipc` route needs from a device.

use std::time::Duration;

use bytemuck::Pod;
use shakedown_backend::gpu::{Gpu, GpuStream, Launch, MemoryHandle, Source, Value};
use shakedown_backend::{Backend, Buffer, Result, ScalarType, Stream, kernel_source};

/// A counter in device memory, and a value that it will reach.
pub(super) type Goal = (Buffer<u64>, u64);

/// One step for a stream, of up to three parts in this order.
#[derive(Default)]
pub(super) struct Handoff {
    pub wait: Option<Goal>,
    /// From, to.
    pub copy: Option<(Buffer<u8>, Buffer<u8>)>,
    pub signal: Option<Goal>,
}

impl Handoff {
    pub fn wait(goal: Goal) -> Self {
        Self { wait: Some(goal), ..Self::default() }
    }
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

    fn hand_off(stream: &Self::Stream, steps: Vec<Handoff>, fuse: &Fuse) -> Result<()>;
}

pub(super) const FASTEST_CLOCK_HZ: f64 = 4e9;

static HANDOFF: Source = kernel_source!("handoff.cu");

/// Up to here, one block copies sooner than another launch and a device copy would.
const FUSED_BYTES: usize = 512 << 10;

impl PeerMemory for Gpu {
    fn export(&self, allocation: &Buffer<u8>) -> Result<MemoryHandle> {
        Gpu::export(self, allocation)
    }

    unsafe fn import(&self, handle: &MemoryHandle, bytes: usize) -> Result<Buffer<u8>> {
        // SAFETY: the caller makes the same promise.
        unsafe { Gpu::import(self, handle, bytes) }
    }

    fn hand_off(stream: &GpuStream, steps: Vec<Handoff>, fuse: &Fuse) -> Result<()> {
        let mut fused = Vec::new();
        for step in steps {
            match step.copy {
                Some((from, to)) if from.len() > FUSED_BYTES => {
                    fused.extend(step.wait.map(Handoff::wait));
                    launch(stream, &std::mem::take(&mut fused), fuse)?;
                    stream.copy(&from, &to)?;
                    fused.push(Handoff { signal: step.signal, ..Handoff::default() });
                }
                _ => fused.push(step),
            }
        }
        launch(stream, &fused, fuse)
    }
}

fn launch(stream: &GpuStream, steps: &[Handoff], fuse: &Fuse) -> Result<()> {
    const STEPS_A_LAUNCH: usize = 6;
    fn address<T: Pod>(stream: &GpuStream, buffer: &Buffer<T>) -> usize {
        stream.hold(buffer);
        buffer.as_ptr().addr()
    }
    let goal = |goal: &Option<Goal>| {
        goal.as_ref().map_or([0; 2], |(counter, value)| [address(stream, counter), *value as usize])
    };
    let (kernel, cycles) =
        (stream.gpu().kernel(&HANDOFF, c"handoff", ScalarType::S)?, fuse.limit.as_secs_f64() * FASTEST_CLOCK_HZ);
    steps.chunks(STEPS_A_LAUNCH).try_for_each(|steps| {
        let (mut raw, mut threads) = (Value([[0; 7]; STEPS_A_LAUNCH]), 32);
        for (raw, step) in raw.0.iter_mut().zip(steps) {
            let copy = |(from, to): &(Buffer<u8>, Buffer<u8>)| {
                [address(stream, from), address(stream, to), from.len().min(to.len())]
            };
            let (wait, copy, signal) = (goal(&step.wait), step.copy.as_ref().map_or([0; 3], copy), goal(&step.signal));
            (*raw, threads) = (
                [wait[0], wait[1], copy[0], copy[1], copy[2], signal[0], signal[1]],
                (copy[2] / 16).clamp(threads, 1024),
            );
        }
        // SAFETY: the arguments are `handoff`'s. The stream holds every buffer, and each copy fits both of its ends.
        unsafe {
            stream.launch(kernel, Launch::blocks(1, threads), [&raw, &steps.len(), &(cycles as usize), &fuse.blown])
        }
    })
}
