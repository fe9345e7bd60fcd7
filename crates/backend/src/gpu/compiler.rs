//! Run-time compilation. NVRTC and hiprtc have the same interface under two prefixes.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use super::driver::c_text;
use crate::library::{Library, call_by_name};
use crate::{Error, Result, ScalarType};

const PRELUDE: &str = include_str!("../../kernels/prelude.cu");

/// The text of a `.cu` file in a crate's `kernels` folder. Make one with [`crate::kernel_source`].
#[derive(Debug)]
pub struct Source {
    pub name: &'static str,
    pub text: &'static str,
}

/// Embeds `kernels/NAME` of the calling crate as a [`Source`]. A `.cuh` file there, with what several share, may come first.
#[macro_export]
macro_rules! kernel_source {
    (@text $name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $name))
    };
    ($name:literal $(after $shared:literal)?) => {
        $crate::gpu::Source {
            name: $name,
            text: concat!($($crate::kernel_source!(@text $shared), "#line 1\n",)? $crate::kernel_source!(@text $name)),
        }
    };
}

/// A compiler set up for one architecture. It needs no GPU.
pub struct Compiler {
    library: Library,
    prefix: &'static str,
    /// The word in the name of the function that fetches the result.
    product: &'static str,
    options: Vec<String>,
}

impl Compiler {
    /// For a compute capability such as 90.
    pub fn nvrtc(library: Library, capability: usize) -> Result<Self> {
        let mut count = 0;
        // SAFETY: the signatures are nvrtc.h's, and the list has the length that NVRTC asked for.
        let known = unsafe {
            call_by_name!(library, "nvrtcGetNumSupportedArchs", &mut count => *mut c_int)?;
            let mut known = vec![0; count as usize];
            call_by_name!(library, "nvrtcGetSupportedArchs", known.as_mut_ptr() => *mut c_int)?;
            known
        };
        let newest = known.into_iter().map(|known| known as usize).filter(|&known| known <= capability).max();
        let newest = newest.ok_or_else(|| Error::runtime(format!("sm_{capability} needs an older CUDA toolkit")))?;
        // For a card that is newer than the toolkit, the driver finishes the job from PTX.
        let (product, family) = if newest == capability { ("CUBIN", "sm") } else { ("PTX", "compute") };
        let options = vec![format!("--gpu-architecture={family}_{newest}"), "--std=c++17".into()];
        Ok(Self { library, prefix: "nvrtc", product, options })
    }

    /// For an architecture such as `gfx90a`, or with none for the active device.
    pub fn hiprtc(library: Library, architecture: Option<&str>) -> Self {
        let target = architecture.map(|architecture| format!("--offload-arch={architecture}"));
        let options = ["-O3".into(), "-std=c++17".into()].into_iter().chain(target).collect();
        Self { library, prefix: "hiprtc", product: "Code", options }
    }

    /// Everything about this compiler that its output depends on.
    pub(super) fn identity(&self) -> Result<String> {
        let (mut major, mut minor) = (0, 0);
        let name = format!("{}Version", self.prefix);
        // SAFETY: the signature is nvrtc.h's and hiprtc.h's.
        unsafe { call_by_name!(self.library, name, &mut major => *mut c_int, &mut minor => *mut c_int)? };
        Ok(format!("{} {major}.{minor} {}", self.prefix, self.options.join(" ")))
    }

    /// The whole text that is compiled for one scalar type.
    pub(super) fn program(source: &Source, scalar: ScalarType) -> String {
        let (real, complex) = (if scalar.is_double() { "double" } else { "float" }, u8::from(scalar.is_complex()));
        format!("#define REAL {real}\n#define COMPLEX {complex}\n{PRELUDE}\n#line 1\n{}", source.text)
    }

    /// Returns an image that the driver can load.
    pub fn compile(&self, source: &Source, scalar: ScalarType) -> Result<Vec<u8>> {
        let c_string = |text: &str| CString::new(text).map_err(Error::runtime);
        let (text, name) = (c_string(&Self::program(source, scalar))?, c_string(source.name)?);
        let options = self.options.iter().map(|option| c_string(option)).collect::<Result<Vec<_>>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (library, prefix, mut program) = (self.library, self.prefix, null_mut());
        // SAFETY: the signatures are nvrtc.h's and hiprtc.h's. The strings outlive the program, and each output has
        // the size that the library asked for.
        unsafe {
            call_by_name!(library, format!("{prefix}CreateProgram"), &mut program => *mut *mut c_void,
                text.as_ptr() => *const c_char, name.as_ptr() => *const c_char,
                0 => c_int, null() => *const *const c_char, null() => *const *const c_char)?;
            let compiled = call_by_name!(library, format!("{prefix}CompileProgram"), program => *mut c_void,
                options.len() as c_int => c_int, options.as_ptr() => *const *const c_char);
            let fetch = |what: &str| -> Result<Vec<u8>> {
                let mut size = 0;
                call_by_name!(library, format!("{prefix}Get{what}Size"), program => *mut c_void, &mut size => *mut usize)?;
                let mut bytes = vec![0; size + 1];
                call_by_name!(library, format!("{prefix}Get{what}"), program => *mut c_void, bytes.as_mut_ptr() => *mut u8)?;
                Ok(bytes)
            };
            let image = compiled.and_then(|()| fetch(self.product)).map_err(|error| {
                let log = c_text(&fetch("ProgramLog").unwrap_or_default());
                Error::runtime(format!("cannot compile {} for type {scalar}: {error}\n{}", source.name, log.trim_end()))
            });
            call_by_name!(library, format!("{prefix}DestroyProgram"), &mut program => *mut *mut c_void)?;
            image
        }
    }
}
