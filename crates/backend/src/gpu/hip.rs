//! The driver layer on HIP.
//!
//! `hip-runtime-sys` dates from HIP 5.4. The functions, types and constants that are used here are the same in AMD's
//! headers for HIP 6.1 and 7.1, except as noted. Its `hipDeviceProp_t` and `hipMemoryType` are not, and are avoided.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use hip_runtime_sys::{self as sys, hipDeviceAttribute_t as Attribute, hipError_t, hipMemcpyKind::hipMemcpyDefault};

use super::blas::{BlasLibrary, Dialect};
use super::compiler::Compiler;
use super::driver::{Copy2d, Driver, Launch, Limits, MemoryHandle, Raw, RawIdentity, Space, c_text, call, get};
use crate::library::Library;
use crate::{BackendKind, DeviceInfo, Error, Priority, Result};

/// From `hip_runtime_api.h` 6.1 and 7.1. The crate still has the old value, 0, which the runtime now refuses.
const IPC_LAZY_ENABLE_PEER_ACCESS: u32 = 1;

/// From `hipblas.h` of ROCm 5.5, and `hipblas-common.h` of ROCm 7.1. They are CBLAS's values.
const HIPBLAS: Dialect = Dialect {
    name: "hipBLAS",
    prefix: "hipblas",
    suffix: "",
    operation: [111, 113],
    uplo: [122, 121],
    side: [141, 142],
    diagonal: [131, 132],
};

/// Calls a function with its result read as an integer. Newer runtimes return codes that the crate's enum lacks, and
/// receiving one as that enum would be undefined behaviour.
trait RawStatus<Arguments> {
    unsafe fn raw_status(self, arguments: Arguments) -> c_int;
}

macro_rules! raw_status {
    () => {};
    ($first:ident $First:ident $($rest:ident $Rest:ident)*) => {
        impl<$First, $($Rest),*> RawStatus<($First, $($Rest),*)> for unsafe extern "C" fn($First, $($Rest),*) -> hipError_t {
            unsafe fn raw_status(self, ($first, $($rest),*): ($First, $($Rest),*)) -> c_int {
                // SAFETY: a C enum is returned as an int. The caller vouches for the arguments.
                unsafe { std::mem::transmute::<Self, unsafe extern "C" fn($First, $($Rest),*) -> c_int>(self)($first, $($rest),*) }
            }
        }
        raw_status!($($rest $Rest)*);
    };
}
raw_status!(a A b B c C d D e E f F g G h H i I j J k K);

macro_rules! status {
    (@type $argument:expr) => { _ };
    ($function:ident($($argument:expr),*)) => {{
        let function: unsafe extern "C" fn($(status!(@type $argument)),*) -> hipError_t = sys::$function;
        // SAFETY: handles and addresses are live, by the contract of `Driver`, and outputs point to locals.
        unsafe { RawStatus::raw_status(function, ($($argument,)*)) }
    }};
}

fn check(function: &str, status: c_int) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    // SAFETY: a C enum is passed as an int, and the runtime gives a static string for any code.
    let text = unsafe {
        type Describe<Code> = unsafe extern "C" fn(Code) -> *const c_char;
        CStr::from_ptr(std::mem::transmute::<Describe<hipError_t>, Describe<c_int>>(sys::hipGetErrorString)(status))
    };
    Err(Error::runtime(format!("{function}: {} (HIP error {status})", text.to_string_lossy())))
}

fn readiness(status: c_int) -> Result<bool> {
    if status == hipError_t::hipErrorNotReady as c_int {
        Ok(false)
    } else {
        check("work on the GPU failed", status).map(|()| true)
    }
}

pub(super) struct Hip {
    devices: usize,
    /// Major and minor.
    version: (c_int, c_int),
}

impl Hip {
    pub fn load() -> Result<Self> {
        let devices = get!(hipGetDeviceCount(_))? as usize;
        let version = get!(hipRuntimeGetVersion(_))?;
        Ok(Self { devices, version: (version / 10_000_000, version / 100_000 % 100) })
    }

    /// The library of the same ROCm release as the runtime.
    fn rocm_library(stem: &str, major: c_int) -> Result<Library> {
        let names = [format!("{stem}.so.{major}"), format!("{stem}.so")];
        Library::open(names, "load the rocm module, or add its lib folder to LD_LIBRARY_PATH")
    }
}

impl Driver for Hip {
    fn kind(&self) -> BackendKind {
        BackendKind::Hip
    }

    fn version(&self) -> Result<String> {
        Ok(format!("HIP {}.{}", self.version.0, self.version.1))
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>> {
        let describe = |ordinal: usize| {
            let (mut raw, device) = (RawIdentity::default(), ordinal as c_int);
            call!(hipDeviceGetName(raw.name.as_mut_ptr().cast(), 255, device))?;
            call!(hipDeviceGetUuid(raw.uuid.as_mut_ptr().cast(), device))?;
            call!(hipDeviceGetPCIBusId(raw.pci_address.as_mut_ptr().cast(), 31, device))?;
            call!(hipDeviceTotalMem(&raw mut raw.memory_bytes, device))?;
            // AMD's UUID is text. Not every card has one, so the PCI address helps to tell them apart.
            let uuid = format!("{}-{}", c_text(&[&raw.uuid[..], &[0]].concat()), c_text(&raw.pci_address));
            Ok(DeviceInfo { uuid, ..raw.describe(ordinal, Some(true)) })
        };
        (0..self.devices).map(describe).collect()
    }

    fn activate(&self, ordinal: usize) -> Result<()> {
        call!(hipSetDevice(ordinal as c_int))
    }

    fn limits(&self, ordinal: usize) -> Result<Limits> {
        let attribute =
            |attribute| get!(hipDeviceGetAttribute(_, attribute, ordinal as c_int)).map(|value| value as usize);
        Ok(Limits {
            multiprocessors: attribute(Attribute::hipDeviceAttributeMultiprocessorCount)?,
            shared_bytes: attribute(Attribute::hipDeviceAttributeMaxSharedMemoryPerBlock)?,
            // Plain allocations are coarse-grained: others' writes are sure to show only between kernels.
            coherent_peers: false,
        })
    }

    fn compiler(&self, _: usize) -> Result<Compiler> {
        Ok(Compiler::hiprtc(Self::rocm_library("libhiprtc", self.version.0)?, None))
    }

    fn blas(&self, _: usize) -> Result<BlasLibrary> {
        // ROCm 6 has hipBLAS 2, and ROCm 7 has hipBLAS 3.
        Ok(BlasLibrary { library: Self::rocm_library("libhipblas", self.version.0 - 4)?, dialect: &HIPBLAS })
    }

    fn free_bytes(&self) -> Result<usize> {
        get!(hipMemGetInfo(_, &mut 0))
    }

    fn alloc(&self, space: Space, bytes: usize) -> Result<Raw> {
        match space {
            Space::Device => Ok(get!(hipMalloc(_, bytes))? as Raw),
            Space::Pinned => Ok(get!(hipHostMalloc(_, bytes, sys::hipHostMallocPortable))? as Raw),
        }
    }

    fn free(&self, space: Space, address: Raw) -> Result<()> {
        match space {
            Space::Device => call!(hipFree(address as _)),
            Space::Pinned => call!(hipHostFree(address as _)),
        }
    }

    fn register(&self, address: Raw, bytes: usize) -> Result<()> {
        call!(hipHostRegister(address as _, bytes, sys::hipHostRegisterPortable))
    }

    fn unregister(&self, address: Raw) -> Result<()> {
        call!(hipHostUnregister(address as _))
    }

    fn export(&self, address: Raw) -> Result<MemoryHandle> {
        let mut handle: MemoryHandle = [0; 64];
        call!(hipIpcGetMemHandle(handle.as_mut_ptr().cast(), address as _)).map(|()| handle)
    }

    fn import(&self, handle: &MemoryHandle) -> Result<Raw> {
        let handle = sys::hipIpcMemHandle_t { reserved: bytemuck::cast(*handle) };
        Ok(get!(hipIpcOpenMemHandle(_, handle, IPC_LAZY_ENABLE_PEER_ACCESS))? as Raw)
    }

    fn close_import(&self, address: Raw) -> Result<()> {
        call!(hipIpcCloseMemHandle(address as _))
    }

    fn create_stream(&self, priority: Priority) -> Result<Raw> {
        // HIP has a level below the default, 0, so its lowest is not the normal one.
        let mut highest = 0;
        call!(hipDeviceGetStreamPriorityRange(&mut 0, &mut highest))?;
        let priority = if priority == Priority::High { highest } else { 0 };
        Ok(get!(hipStreamCreateWithPriority(_, sys::hipStreamNonBlocking, priority))? as Raw)
    }

    fn destroy_stream(&self, stream: Raw) -> Result<()> {
        call!(hipStreamDestroy(stream as _))
    }

    fn stream_is_idle(&self, stream: Raw) -> Result<bool> {
        readiness(status!(hipStreamQuery(stream as _)))
    }

    fn copy(&self, stream: Raw, from: Raw, to: Raw, bytes: usize) -> Result<()> {
        call!(hipMemcpyAsync(to as _, from as _, bytes, hipMemcpyDefault, stream as _))
    }

    fn copy_2d(&self, stream: Raw, &Copy2d { from, to, width, height }: &Copy2d) -> Result<()> {
        call!(hipMemcpy2DAsync(to.0 as _, to.1, from.0 as _, from.1, width, height, hipMemcpyDefault, stream as _))
    }

    fn fill(&self, stream: Raw, address: Raw, byte: u8, bytes: usize) -> Result<()> {
        call!(hipMemsetAsync(address as _, byte.into(), bytes, stream as _))
    }

    fn create_event(&self, timed: bool) -> Result<Raw> {
        Ok(get!(hipEventCreateWithFlags(_, if timed { 0 } else { sys::hipEventDisableTiming }))? as Raw)
    }

    fn destroy_event(&self, event: Raw) -> Result<()> {
        call!(hipEventDestroy(event as _))
    }

    fn record(&self, stream: Raw, event: Raw) -> Result<()> {
        call!(hipEventRecord(event as _, stream as _))
    }

    fn wait(&self, stream: Raw, event: Raw) -> Result<()> {
        call!(hipStreamWaitEvent(stream as _, event as _, 0))
    }

    fn event_has_happened(&self, event: Raw) -> Result<bool> {
        readiness(status!(hipEventQuery(event as _)))
    }

    fn elapsed_milliseconds(&self, start: Raw, end: Raw) -> Result<f32> {
        get!(hipEventElapsedTime(_, start as _, end as _))
    }

    fn load_module(&self, image: &[u8]) -> Result<Raw> {
        Ok(get!(hipModuleLoadData(_, image.as_ptr().cast()))? as Raw)
    }

    /// A kernel may use all shared memory without asking.
    fn function(&self, module: Raw, name: &CStr, _: usize) -> Result<Raw> {
        Ok(get!(hipModuleGetFunction(_, module as _, name.as_ptr()))? as Raw)
    }

    fn launch(&self, stream: Raw, function: Raw, launch: Launch, arguments: &mut [*mut c_void]) -> Result<()> {
        let (blocks, threads, shared) = (launch.blocks as u32, launch.threads as u32, launch.shared_bytes as u32);
        let arguments = arguments.as_mut_ptr();
        call!(hipModuleLaunchKernel(
            function as _,
            blocks,
            1,
            1,
            threads,
            1,
            1,
            shared,
            stream as _,
            arguments,
            null_mut()
        ))
    }
}
