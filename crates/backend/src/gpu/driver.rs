//! The thin layer that differs between CUDA and HIP.

use std::ffi::{CStr, c_void};

use super::blas::BlasLibrary;
use super::compiler::Compiler;
use crate::{BackendKind, DeviceInfo, Priority, Result, host};

/// A driver's stream, event, module or function, or an address.
pub(super) type Raw = usize;

/// Lets another process of the same host map a device allocation.
pub type MemoryHandle = [u8; 64];

/// What kernels may rely on.
#[derive(Clone, Debug)]
pub struct Limits {
    pub multiprocessors: usize,
    /// The shared memory that one block can have.
    pub shared_bytes: usize,
    /// Whether a running kernel sees what another process writes to plain device memory.
    pub coherent_peers: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Space {
    Device,
    Pinned,
}

/// `height` runs of `width` bytes. Each end is an address and the pitch of its runs.
pub(super) struct Copy2d {
    pub from: (Raw, usize),
    pub to: (Raw, usize),
    pub width: usize,
    pub height: usize,
}

/// A one-dimensional kernel launch.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub blocks: usize,
    pub threads: usize,
    /// Dynamic shared memory for each block.
    pub shared_bytes: usize,
    /// Whether it may start before the stream's previous kernel ends. It must then call `await_previous_kernel`.
    pub overlaps: bool,
}

/// Apart from the first three, methods act on the device that the calling thread last activated. Callers, all in this
/// module's parent, pass only live handles and addresses that this driver gave them.
pub(super) trait Driver: Send + Sync {
    fn kind(&self) -> BackendKind;
    fn version(&self) -> Result<String>;
    fn devices(&self) -> Result<Vec<DeviceInfo>>;

    fn activate(&self, ordinal: usize) -> Result<()>;
    fn limits(&self, ordinal: usize) -> Result<Limits>;
    fn compiler(&self, ordinal: usize) -> Result<Compiler>;
    fn blas(&self, ordinal: usize) -> Result<BlasLibrary>;

    fn free_bytes(&self) -> Result<usize>;
    fn alloc(&self, space: Space, bytes: usize) -> Result<Raw>;
    fn free(&self, space: Space, address: Raw) -> Result<()>;
    fn register(&self, address: Raw, bytes: usize) -> Result<()>;
    fn unregister(&self, address: Raw) -> Result<()>;
    fn export(&self, address: Raw) -> Result<MemoryHandle>;
    fn import(&self, handle: &MemoryHandle) -> Result<Raw>;
    fn close_import(&self, address: Raw) -> Result<()>;

    fn create_stream(&self, priority: Priority) -> Result<Raw>;
    fn destroy_stream(&self, stream: Raw) -> Result<()>;
    fn stream_is_idle(&self, stream: Raw) -> Result<bool>;
    fn copy(&self, stream: Raw, from: Raw, to: Raw, bytes: usize) -> Result<()>;
    fn copy_2d(&self, stream: Raw, copy: &Copy2d) -> Result<()>;
    fn fill(&self, stream: Raw, address: Raw, byte: u8, bytes: usize) -> Result<()>;

    fn create_event(&self, timed: bool) -> Result<Raw>;
    fn destroy_event(&self, event: Raw) -> Result<()>;
    fn record(&self, stream: Raw, event: Raw) -> Result<()>;
    fn wait(&self, stream: Raw, event: Raw) -> Result<()>;
    fn event_has_happened(&self, event: Raw) -> Result<bool>;
    fn elapsed_milliseconds(&self, start: Raw, end: Raw) -> Result<f32>;

    fn load_module(&self, image: &[u8]) -> Result<Raw>;
    /// Finds a kernel, and lets it have `shared_bytes` of shared memory, static and dynamic together.
    fn function(&self, module: Raw, name: &CStr, shared_bytes: usize) -> Result<Raw>;
    /// Whether a kernel was compiled for a card that honours [`Launch::overlaps`].
    fn can_overlap(&self, _function: Raw) -> Result<bool> {
        Ok(false)
    }
    fn launch(&self, stream: Raw, function: Raw, launch: Launch, arguments: &mut [*mut c_void]) -> Result<()>;

    fn graphs(&'static self) -> Result<&'static dyn Graphs> {
        Err(crate::Error::runtime(format!("{} cannot capture a graph", self.kind())))
    }
}

/// Capturing a stream's work, and launching it again.
pub(super) trait Graphs {
    fn begin(&self, stream: Raw) -> Result<()>;
    /// Returns the graph, ready to launch.
    fn end(&self, stream: Raw) -> Result<Raw>;
    fn launch(&self, graph: Raw, stream: Raw) -> Result<()>;
    fn destroy(&self, graph: Raw) -> Result<()>;
}

/// The identity of a device, as both drivers give it.
pub(super) struct RawIdentity {
    pub name: [u8; 256],
    pub uuid: [u8; 16],
    pub pci_address: [u8; 32],
    pub memory_bytes: usize,
}

impl Default for RawIdentity {
    fn default() -> Self {
        Self { name: [0; 256], uuid: [0; 16], pci_address: [0; 32], memory_bytes: 0 }
    }
}

impl RawIdentity {
    pub fn describe(&self, ordinal: usize, concurrent_processes: Option<bool>) -> DeviceInfo {
        let pci_address = c_text(&self.pci_address);
        let (numa_node, near_cores) = host::pci_locality(&pci_address);
        let hex = format!("{:032x}", u128::from_be_bytes(self.uuid));
        let uuid = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
        let (name, memory_bytes) = (c_text(&self.name), self.memory_bytes as u64);
        DeviceInfo { ordinal, name, uuid, pci_address, memory_bytes, numa_node, near_cores, concurrent_processes }
    }
}

pub(super) fn c_text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
}

/// Calls a driver's function, through the `status!` and `check` of the module that uses this.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        check(stringify!($function), status!($function($($argument),*)))
    };
}

/// Like [`call`], for a function that returns a value through its first argument.
macro_rules! get {
    ($function:ident(_ $(, $argument:expr)*)) => {{
        let mut value = Default::default();
        call!($function(&mut value $(, $argument)*)).map(|()| value)
    }};
}
pub(super) use {call, get};
