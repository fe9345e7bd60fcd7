//! Device and pinned allocations, and sharing them between processes.
//!
//! Allocations are plain ones: managed memory and stream-ordered pools cannot be shared, and slow GPU-aware MPI.

use bytemuck::Pod;
use bytesize::ByteSize;

use super::Gpu;
use super::driver::{MemoryHandle, Raw, Space};
use crate::{Buffer, Result};

/// Gives memory back to the driver when dropped.
struct Block {
    gpu: Gpu,
    address: Raw,
    origin: Origin,
}

enum Origin {
    Allocated(Space),
    /// Another process's.
    Imported,
    /// Host memory that was pinned where it lay.
    Registered {
        _memory: Buffer<u8>,
    },
}

impl Drop for Block {
    fn drop(&mut self) {
        if crate::patience::has_run_out() {
            return;
        }
        // This fails only on a broken context, which the next wait reports.
        let _ = self.gpu.driver().and_then(|driver| match self.origin {
            Origin::Allocated(space) => driver.free(space, self.address),
            Origin::Imported => driver.close_import(self.address),
            Origin::Registered { .. } => driver.unregister(self.address),
        });
    }
}

impl Gpu {
    pub(super) fn alloc_in<T: Pod>(&self, space: Space, len: usize) -> Result<Buffer<T>> {
        let (device, memory) = match space {
            Space::Device => (Some(self.clone()), "GPU memory"),
            Space::Pinned => (None, "pinned host memory"),
        };
        let bytes = len.saturating_mul(size_of::<T>());
        let address = (self.driver()?.alloc(space, bytes.max(1)))
            .map_err(|error| error.within(format!("cannot allocate {} of {memory}", ByteSize(bytes as u64))))?;
        Ok(Buffer::adopt(address, len, device, Block { gpu: self.clone(), address, origin: Origin::Allocated(space) }))
    }

    pub(super) fn register(&self, memory: &Buffer<u8>) -> Result<Buffer<u8>> {
        let (address, origin) = (memory.address, Origin::Registered { _memory: memory.clone() });
        self.driver()?.register(address, memory.len())?;
        Ok(Buffer::adopt(address, memory.len(), None, Block { gpu: self.clone(), address, origin }))
    }

    /// A handle to the whole allocation that `buffer` is part of.
    pub fn export(&self, buffer: &Buffer<u8>) -> Result<MemoryHandle> {
        self.driver()?.export(buffer.allocation.address)
    }

    /// Maps an allocation of another process on this host.
    ///
    /// # Safety
    /// The allocation must have at least `bytes`, and outlive the returned buffer.
    pub unsafe fn import(&self, handle: &MemoryHandle, bytes: usize) -> Result<Buffer<u8>> {
        let address = self.driver()?.import(handle)?;
        Ok(Buffer::adopt(
            address,
            bytes,
            Some(self.clone()),
            Block { gpu: self.clone(), address, origin: Origin::Imported },
        ))
    }

    pub(crate) fn copy_now(&self, from: &Buffer<u8>, to: &Buffer<u8>) -> Result<()> {
        // Our streams are non-blocking, so the default stream neither waits for them nor holds them up.
        const DEFAULT_STREAM: Raw = 0;
        if from.is_empty() {
            return Ok(());
        }
        let driver = self.driver()?;
        driver.copy(DEFAULT_STREAM, from.as_ptr() as Raw, to.as_ptr() as Raw, from.len())?;
        self.wait_until(|| driver.stream_is_idle(DEFAULT_STREAM))
    }
}
