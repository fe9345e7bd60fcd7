//! The CPU backend: a thread for each stream, rayon within a task, and faer for BLAS.

pub(crate) mod blas;
mod loops;
mod stream;

use bytemuck::Pod;
pub(crate) use loops::copy;
pub use loops::{GRAIN, fill_with, vectorized};
pub use stream::{CpuEvent, CpuStream};

use crate::{Backend, BackendKind, Buffer, Priority, Result, host};

#[derive(Clone, Debug)]
pub struct Cpu {
    threads: usize,
}

impl Cpu {
    /// With more than one thread, tasks spread over rayon's global pool. With one, they stay on their stream's thread.
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.max(1) }
    }
}

impl Backend for Cpu {
    type Stream = CpuStream;

    fn kind(&self) -> BackendKind {
        BackendKind::Cpu
    }

    fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::on_host(len)
    }

    fn alloc_pinned<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::on_host(len)
    }

    fn pin(&self, memory: &Buffer<u8>) -> Result<Buffer<u8>> {
        Ok(memory.clone())
    }

    fn upload<T: Pod + Send + Sync>(&self, values: Vec<T>) -> Result<Buffer<T>> {
        Ok(values.into())
    }

    fn free_bytes(&self) -> Result<u64> {
        host::free_bytes()
    }

    fn stream(&self, _: Priority) -> Result<CpuStream> {
        CpuStream::start(self.threads)
    }
}
