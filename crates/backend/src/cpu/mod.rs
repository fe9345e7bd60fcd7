//! The CPU backend: a thread for each stream, rayon within a task, and faer or the site's library for BLAS.

pub(crate) mod blas;
mod loops;
mod site_blas;
mod stream;

use bytemuck::Pod;
pub(crate) use loops::copy;
pub use loops::{GRAIN, fill_with, vectorized};
use site_blas::SiteBlas;
pub use stream::{CpuEvent, CpuStream};

use crate::{Backend, BackendKind, Buffer, Priority, Result, host};

#[derive(Clone)]
pub struct Cpu {
    threads: usize,
    blas: Option<SiteBlas>,
}

impl Cpu {
    /// With more than one thread, tasks spread over rayon's global pool. With one, they stay on their stream's thread.
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.max(1), blas: None }
    }

    /// Sends BLAS calls to a shared library, such as `libopenblas.so.0`, in place of faer.
    pub fn with_blas(self, library: &str) -> Result<Self> {
        Ok(Self { blas: Some(SiteBlas::load(library, self.threads)?), ..self })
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
        CpuStream::start(self.threads, self.threads == 1, self.blas)
    }
}
