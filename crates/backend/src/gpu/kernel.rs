//! Finding kernels, and passing arguments to them.

use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::sync::OnceLock;

use bytemuck::Pod;
use parking_lot::Mutex;

use super::driver::{Launch, Raw};
use super::{Compiler, Gpu, GpuStream, Source, cache};
use crate::{Buffer, Result, ScalarType};

/// A device's loaded code. Modules stay loaded for the life of the process.
#[derive(Default)]
pub(super) struct Kernels {
    compiler: OnceLock<Result<Compiler>>,
    /// Sources are told apart by address.
    modules: Mutex<HashMap<(usize, ScalarType), Raw>>,
    functions: Mutex<HashMap<(usize, ScalarType, &'static CStr), Kernel>>,
}

/// A kernel that is ready to launch.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    pub(super) function: Raw,
    pub(super) can_overlap: bool,
}

impl Gpu {
    /// The kernel `name` of `source` with `T` set to `scalar`, compiled on first use.
    pub fn kernel(&self, source: &'static Source, name: &'static CStr, scalar: ScalarType) -> Result<Kernel> {
        let key = (source.text.as_ptr() as usize, scalar, name);
        let mut functions = self.0.kernels.functions.lock();
        if let Some(kernel) = functions.get(&key) {
            return Ok(*kernel);
        }
        let function = self.driver()?.function(self.module(source, scalar)?, name, self.limits().shared_bytes)?;
        let can_overlap = !self.0.portable && self.driver()?.can_overlap(function)?;
        Ok(*functions.entry(key).or_insert(Kernel { function, can_overlap }))
    }

    fn module(&self, source: &'static Source, scalar: ScalarType) -> Result<Raw> {
        let key = (source.text.as_ptr() as usize, scalar);
        let mut modules = self.0.kernels.modules.lock();
        if let Some(module) = modules.get(&key) {
            return Ok(*module);
        }
        let (driver, info) = (self.driver()?, self.info());
        let compiler = self.0.kernels.compiler.get_or_init(|| driver.compiler(info.ordinal));
        let compiler = compiler.as_ref().map_err(Clone::clone)?;
        let program = Compiler::program(source, scalar);
        let inputs = format!("{}\n{}\n{}\n{program}", driver.version()?, info.name, compiler.identity()?);
        let image = cache::fetch(cache::folder().as_deref(), &inputs, || compiler.compile(source, scalar))?;
        // A name does not always tell two architectures apart, so a cached image may not suit this card.
        let module = driver.load_module(&image).or_else(|_| driver.load_module(&compiler.compile(source, scalar)?));
        let module = module.map_err(|error| error.within(source.name))?;
        Ok(*modules.entry(key).or_insert(module))
    }
}

/// An argument of a kernel: a [`Buffer`] for a pointer, an `Option` of one for a pointer that may be null, `usize` for
/// `u64`, or a [`Value`].
pub trait Argument {
    /// The address of the argument's bytes. `stream` keeps any memory that they point to alive.
    #[doc(hidden)]
    fn pass(&self, stream: &GpuStream) -> *mut c_void;
}

/// Plain data, passed as it is.
pub struct Value<T>(pub T);

impl<T: Pod> Argument for Value<T> {
    fn pass(&self, _: &GpuStream) -> *mut c_void {
        (&raw const self.0).cast_mut().cast()
    }
}

impl Argument for usize {
    fn pass(&self, _: &GpuStream) -> *mut c_void {
        std::ptr::from_ref(self).cast_mut().cast()
    }
}

impl<T: Pod> Argument for Buffer<T> {
    fn pass(&self, stream: &GpuStream) -> *mut c_void {
        stream.hold(self);
        self.address.pass(stream)
    }
}

impl<T: Pod> Argument for Option<&Buffer<T>> {
    fn pass(&self, stream: &GpuStream) -> *mut c_void {
        static NULL: usize = 0;
        self.map_or_else(|| NULL.pass(stream), |buffer| buffer.pass(stream))
    }
}

impl Launch {
    /// Threads in a block of [`Launch::for_each`].
    pub const THREADS: usize = 256;

    pub fn blocks(blocks: usize, threads: usize) -> Self {
        Self { blocks, threads, shared_bytes: 0, overlaps: false }
    }

    /// A thread for each turn of a `FOR_EACH` loop, up to the largest grid that every GPU takes.
    pub fn for_each(count: usize) -> Self {
        Self::blocks(count.div_ceil(Self::THREADS).min(i32::MAX as usize / Self::THREADS), Self::THREADS)
    }
}
