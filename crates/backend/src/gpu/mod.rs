//! The GPU backend, written once over a thin driver layer for each vendor.

mod blas;
mod cache;
mod capture;
mod compiler;
mod cuda;
mod driver;
#[cfg(feature = "hip")]
mod hip;
mod kernel;
mod memory;
mod products;
mod stream;
mod wide_tiles;

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

pub use blas::Aligned;
use bytemuck::Pod;
pub use compiler::{Compiler, Source};
use driver::{Driver, Space};
pub use driver::{Launch, Limits, MemoryHandle};
pub use kernel::{Argument, Kernel, Value};
pub use stream::{GpuEvent, GpuStream};

pub use crate::library::Library;
use crate::{Backend, BackendKind, Buffer, DeviceInfo, Error, Patience, Priority, Result};

/// A vendor's driver, loaded and initialised.
#[derive(Clone, Copy)]
pub struct Runtime(&'static dyn Driver);

impl Runtime {
    pub fn load(kind: BackendKind) -> Result<Self> {
        fn once<D: Driver>(cell: &'static OnceLock<Result<D>>, load: fn() -> Result<D>) -> Result<Runtime> {
            Ok(Runtime(cell.get_or_init(load).as_ref().map_err(Error::clone)?))
        }
        match kind {
            BackendKind::Cpu => Err(Error::runtime("the CPU is not a GPU")),
            BackendKind::Cuda => {
                static CUDA: OnceLock<Result<cuda::Cuda>> = OnceLock::new();
                once(&CUDA, cuda::Cuda::load)
            }
            #[cfg(feature = "hip")]
            BackendKind::Hip => {
                static HIP: OnceLock<Result<hip::Hip>> = OnceLock::new();
                once(&HIP, hip::Hip::load)
            }
            #[cfg(not(feature = "hip"))]
            BackendKind::Hip => Err(Error::runtime("this build has no HIP (rebuild with `--features hip`)")),
        }
    }

    pub fn version(self) -> Result<String> {
        self.0.version()
    }

    /// The GPUs that this process sees.
    pub fn devices(self) -> Result<Vec<DeviceInfo>> {
        self.0.devices()
    }

    /// Creates the device's context, if this process has none yet.
    pub fn open(self, info: DeviceInfo, options: GpuOptions) -> Result<Gpu> {
        const PORTABLE_SHARED_BYTES: usize = 64 << 10;
        let mut limits = self.0.limits(info.ordinal)?;
        if options.portable {
            limits.shared_bytes = limits.shared_bytes.min(PORTABLE_SHARED_BYTES);
            limits.coherent_peers = false;
        }
        let (patience, kernels, blas) = (options.patience.for_gpu(), kernel::Kernels::default(), OnceLock::new());
        let gpu =
            Gpu(Arc::new(Device { driver: self.0, info, limits, portable: options.portable, patience, kernels, blas }));
        gpu.driver().map_err(|error| error.within(format!("cannot use GPU {}", gpu.info().ordinal)))?;
        Ok(gpu)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct GpuOptions {
    /// Bounds every wait for the device.
    pub patience: Patience,
    /// Use only the paths that AMD cards take, within their [`Limits`].
    pub portable: bool,
}

/// One GPU. Clones share its kernels and libraries.
#[derive(Clone)]
pub struct Gpu(Arc<Device>);

struct Device {
    driver: &'static dyn Driver,
    info: DeviceInfo,
    limits: Limits,
    portable: bool,
    patience: Patience,
    kernels: kernel::Kernels,
    /// Slow to load, and many programs never need it.
    blas: OnceLock<Result<blas::BlasLibrary>>,
}

impl Gpu {
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    pub fn limits(&self) -> &Limits {
        &self.0.limits
    }

    /// The driver, with this device active on the calling thread.
    fn driver(&self) -> Result<&'static dyn Driver> {
        thread_local!(static ACTIVE: Cell<Option<(BackendKind, usize)>> = const { Cell::new(None) });
        let wanted = Some((self.kind(), self.info().ordinal));
        if ACTIVE.get() != wanted {
            self.0.driver.activate(self.info().ordinal)?;
            ACTIVE.set(wanted);
        }
        Ok(self.0.driver)
    }

    /// The host's watchdog: the drivers' own waits have no time limit.
    fn wait_until(&self, done: impl FnMut() -> Result<bool>) -> Result<()> {
        self.0.patience.wait(done, || format!("work queued on GPU {}", self.info().ordinal))
    }
}

impl Backend for Gpu {
    type Stream = GpuStream;

    fn kind(&self) -> BackendKind {
        self.0.driver.kind()
    }

    fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.alloc_in(Space::Device, len)
    }

    fn alloc_pinned<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.alloc_in(Space::Pinned, len)
    }

    fn pin(&self, memory: &Buffer<u8>) -> Result<Buffer<u8>> {
        self.register(memory)
    }

    fn upload<T: Pod + Send + Sync>(&self, values: Vec<T>) -> Result<Buffer<T>> {
        let buffer = self.alloc(values.len())?;
        Buffer::from(values).copy_now(&buffer)?;
        Ok(buffer)
    }

    fn free_bytes(&self) -> Result<u64> {
        Ok(self.driver()?.free_bytes()? as u64)
    }

    fn stream(&self, priority: Priority) -> Result<GpuStream> {
        GpuStream::new(self, priority)
    }
}
