//! The driver layer on CUDA. Every entry point used here exists in CUDA 11.4, but for one that only newer cards need.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUfunction_attribute, CUresult};

use super::blas::{BlasLibrary, CUBLAS};
use super::compiler::Compiler;
use super::driver::{Copy2d, Driver, Graphs, Launch, Limits, MemoryHandle, Raw, RawIdentity, Space, call, get};
use crate::library::Library;
use crate::{BackendKind, DeviceInfo, Error, Priority, Result};

const OLDEST_DRIVER: i32 = 11040;

macro_rules! status {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: handles and addresses are live, by the contract of `Driver`, and outputs point to locals.
        unsafe { sys::$function($($argument),*) }
    };
}

fn check(function: &str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text = c"unknown error".as_ptr();
    status!(cuGetErrorString(status, &mut text));
    // SAFETY: the driver gives a static string, or null for a code that it does not know.
    let text = if text.is_null() { c"unknown error" } else { unsafe { CStr::from_ptr(text) } };
    Err(Error::runtime(format!("{function}: {} (CUDA error {})", text.to_string_lossy(), status as u32)))
}

fn readiness(status: CUresult) -> Result<bool> {
    if status == CUresult::CUDA_ERROR_NOT_READY {
        Ok(false)
    } else {
        check("work on the GPU failed", status).map(|()| true)
    }
}

pub(super) struct Cuda {
    version: i32,
    /// Each device's primary context, which MPI and the vendor's libraries share. Retained on first use.
    contexts: Vec<OnceLock<Result<Raw>>>,
}

impl Cuda {
    pub fn load() -> Result<Self> {
        // SAFETY: loading the driver runs only its initialisers. cudarc would panic on a missing one.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::runtime("the NVIDIA driver (libcuda.so.1) is not installed"));
        }
        call!(cuInit(0))?;
        let version = get!(cuDriverGetVersion(_))?;
        if version < OLDEST_DRIVER {
            return Err(Error::runtime("the NVIDIA driver is older than CUDA 11.4"));
        }
        Ok(Self { version, contexts: (0..get!(cuDeviceGetCount(_))?).map(|_| OnceLock::new()).collect() })
    }

    fn attribute(ordinal: usize, attribute: Attribute) -> Result<usize> {
        Ok(get!(cuDeviceGetAttribute(_, attribute, ordinal as i32))? as usize)
    }

    /// Such as 90 for sm_90.
    fn capability(ordinal: usize) -> Result<usize> {
        Ok(10 * Self::attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + Self::attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
    }

    /// Loads a toolkit library from the newest CUDA that both the driver and the card support.
    fn toolkit_library(&self, ordinal: usize, stem: &str) -> Result<Library> {
        let capability = Self::capability(ordinal)?;
        let usable =
            |&(major, oldest_card, _): &(i32, usize, &str)| major <= self.version / 1000 && oldest_card <= capability;
        let releases = [(13, 75, ".13"), (12, 50, ".12"), (11, 35, ".11"), (11, 35, ".11.2"), (0, 0, "")];
        let names = releases.into_iter().filter(usable).map(|(_, _, suffix)| format!("{stem}.so{suffix}"));
        Library::open(names, "load the CUDA toolkit's module, or add its lib folder to LD_LIBRARY_PATH")
    }
}

impl Driver for Cuda {
    fn kind(&self) -> BackendKind {
        BackendKind::Cuda
    }

    fn version(&self) -> Result<String> {
        Ok(format!("CUDA driver {}.{}", self.version / 1000, self.version % 1000 / 10))
    }

    fn devices(&self) -> Result<Vec<DeviceInfo>> {
        let describe = |ordinal: usize| {
            let (mut raw, device) = (RawIdentity::default(), ordinal as i32);
            call!(cuDeviceGetName(raw.name.as_mut_ptr().cast(), 255, device))?;
            call!(cuDeviceGetUuid_v2(raw.uuid.as_mut_ptr().cast(), device))?;
            call!(cuDeviceGetPCIBusId(raw.pci_address.as_mut_ptr().cast(), 31, device))?;
            call!(cuDeviceTotalMem_v2(&mut raw.memory_bytes, device))?;
            // Drivers before 12.3 refuse this attribute.
            let mps = Self::attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_MPS_ENABLED);
            Ok(raw.describe(ordinal, mps.ok().map(|enabled| enabled != 0)))
        };
        (0..self.contexts.len()).map(describe).collect()
    }

    fn activate(&self, ordinal: usize) -> Result<()> {
        let retain = || Ok(get!(cuDevicePrimaryCtxRetain(_, ordinal as i32))? as Raw);
        let context = self.contexts[ordinal].get_or_init(retain).clone()?;
        call!(cuCtxSetCurrent(context as _))
    }

    fn limits(&self, ordinal: usize) -> Result<Limits> {
        let shared = |attribute| Self::attribute(ordinal, attribute);
        Ok(Limits {
            multiprocessors: Self::attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes: shared(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                .max(shared(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?),
            coherent_peers: true,
        })
    }

    fn compiler(&self, ordinal: usize) -> Result<Compiler> {
        Compiler::nvrtc(self.toolkit_library(ordinal, "libnvrtc")?, Self::capability(ordinal)?)
    }

    fn blas(&self, ordinal: usize) -> Result<BlasLibrary> {
        Ok(BlasLibrary { library: self.toolkit_library(ordinal, "libcublas")?, dialect: &CUBLAS })
    }

    fn free_bytes(&self) -> Result<usize> {
        get!(cuMemGetInfo_v2(_, &mut 0))
    }

    fn alloc(&self, space: Space, bytes: usize) -> Result<Raw> {
        match space {
            Space::Device => Ok(get!(cuMemAlloc_v2(_, bytes))? as Raw),
            Space::Pinned => Ok(get!(cuMemHostAlloc(_, bytes, sys::CU_MEMHOSTALLOC_PORTABLE))? as Raw),
        }
    }

    fn free(&self, space: Space, address: Raw) -> Result<()> {
        match space {
            Space::Device => call!(cuMemFree_v2(address as _)),
            Space::Pinned => call!(cuMemFreeHost(address as _)),
        }
    }

    fn register(&self, address: Raw, bytes: usize) -> Result<()> {
        call!(cuMemHostRegister_v2(address as _, bytes, sys::CU_MEMHOSTREGISTER_PORTABLE))
    }

    fn unregister(&self, address: Raw) -> Result<()> {
        call!(cuMemHostUnregister(address as _))
    }

    fn export(&self, address: Raw) -> Result<MemoryHandle> {
        let mut handle: MemoryHandle = [0; 64];
        call!(cuIpcGetMemHandle(handle.as_mut_ptr().cast(), address as _)).map(|()| handle)
    }

    fn import(&self, handle: &MemoryHandle) -> Result<Raw> {
        let handle = sys::CUipcMemHandle { reserved: bytemuck::cast(*handle) };
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        Ok(get!(cuIpcOpenMemHandle_v2(_, handle, flags))? as Raw)
    }

    fn close_import(&self, address: Raw) -> Result<()> {
        call!(cuIpcCloseMemHandle(address as _))
    }

    fn create_stream(&self, priority: Priority) -> Result<Raw> {
        let (mut lowest, mut highest) = (0, 0);
        call!(cuCtxGetStreamPriorityRange(&mut lowest, &mut highest))?;
        let priority = if priority == Priority::High { highest } else { lowest };
        Ok(get!(cuStreamCreateWithPriority(_, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32, priority))? as Raw)
    }

    fn destroy_stream(&self, stream: Raw) -> Result<()> {
        call!(cuStreamDestroy_v2(stream as _))
    }

    fn stream_is_idle(&self, stream: Raw) -> Result<bool> {
        readiness(status!(cuStreamQuery(stream as _)))
    }

    fn copy(&self, stream: Raw, from: Raw, to: Raw, bytes: usize) -> Result<()> {
        call!(cuMemcpyAsync(to as _, from as _, bytes, stream as _))
    }

    fn copy_2d(&self, stream: Raw, copy: &Copy2d) -> Result<()> {
        let copy = sys::CUDA_MEMCPY2D {
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            srcDevice: copy.from.0 as _,
            srcPitch: copy.from.1,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            dstDevice: copy.to.0 as _,
            dstPitch: copy.to.1,
            WidthInBytes: copy.width,
            Height: copy.height,
            srcXInBytes: 0,
            srcY: 0,
            srcHost: null_mut(),
            srcArray: null_mut(),
            dstXInBytes: 0,
            dstY: 0,
            dstHost: null_mut(),
            dstArray: null_mut(),
        };
        call!(cuMemcpy2DAsync_v2(&copy, stream as _))
    }

    fn fill(&self, stream: Raw, address: Raw, byte: u8, bytes: usize) -> Result<()> {
        call!(cuMemsetD8Async(address as _, byte, bytes, stream as _))
    }

    fn create_event(&self, timed: bool) -> Result<Raw> {
        let flags = if timed { 0 } else { sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 };
        Ok(get!(cuEventCreate(_, flags))? as Raw)
    }

    fn destroy_event(&self, event: Raw) -> Result<()> {
        call!(cuEventDestroy_v2(event as _))
    }

    fn record(&self, stream: Raw, event: Raw) -> Result<()> {
        call!(cuEventRecord(event as _, stream as _))
    }

    fn wait(&self, stream: Raw, event: Raw) -> Result<()> {
        call!(cuStreamWaitEvent(stream as _, event as _, 0))
    }

    fn event_has_happened(&self, event: Raw) -> Result<bool> {
        readiness(status!(cuEventQuery(event as _)))
    }

    fn elapsed_milliseconds(&self, start: Raw, end: Raw) -> Result<f32> {
        get!(cuEventElapsedTime(_, start as _, end as _))
    }

    fn load_module(&self, image: &[u8]) -> Result<Raw> {
        Ok(get!(cuModuleLoadData(_, image.as_ptr().cast()))? as Raw)
    }

    fn function(&self, module: Raw, name: &CStr, shared_bytes: usize) -> Result<Raw> {
        const WITHOUT_OPTING_IN: usize = 48 << 10;
        let function = get!(cuModuleGetFunction(_, module as _, name.as_ptr()))?;
        if shared_bytes > WITHOUT_OPTING_IN {
            let fixed =
                get!(cuFuncGetAttribute(_, CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))?;
            let dynamic = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            call!(cuFuncSetAttribute(function, dynamic, shared_bytes as i32 - fixed))?;
        }
        Ok(function as Raw)
    }

    fn graphs(&'static self) -> Result<&'static dyn Graphs> {
        Ok(self)
    }

    fn can_overlap(&self, function: Raw) -> Result<bool> {
        Ok(get!(cuFuncGetAttribute(_, CUfunction_attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION, function as _))? >= 90)
    }

    fn launch(&self, stream: Raw, function: Raw, launch: Launch, arguments: &mut [*mut c_void]) -> Result<()> {
        let (blocks, threads, shared) = (launch.blocks as u32, launch.threads as u32, launch.shared_bytes as u32);
        let arguments = arguments.as_mut_ptr();
        if launch.overlaps {
            let mut overlap = sys::CUlaunchAttribute {
                id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                pad: [0; 4],
                value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
            };
            let config = sys::CUlaunchConfig {
                gridDimX: blocks,
                gridDimY: 1,
                gridDimZ: 1,
                blockDimX: threads,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: shared,
                hStream: stream as _,
                attrs: &mut overlap,
                numAttrs: 1,
            };
            return call!(cuLaunchKernelEx(&config, function as _, arguments, null_mut()));
        }
        call!(cuLaunchKernel(function as _, blocks, 1, 1, threads, 1, 1, shared, stream as _, arguments, null_mut()))
    }
}

impl Graphs for Cuda {
    fn begin(&self, stream: Raw) -> Result<()> {
        // Relaxed, since a kernel may be loaded on its first use.
        call!(cuStreamBeginCapture_v2(stream as _, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED))
    }

    fn end(&self, stream: Raw) -> Result<Raw> {
        let mut graph = null_mut();
        call!(cuStreamEndCapture(stream as _, &mut graph))?;
        let executable = get!(cuGraphInstantiateWithFlags(_, graph, 0));
        call!(cuGraphDestroy(graph)).and(executable).map(|executable| executable as Raw)
    }

    fn launch(&self, graph: Raw, stream: Raw) -> Result<()> {
        call!(cuGraphLaunch(graph as _, stream as _))
    }

    fn destroy(&self, graph: Raw) -> Result<()> {
        call!(cuGraphExecDestroy(graph as _))
    }
}
