//! BLAS calls on cuBLAS or hipBLAS, which differ only in names and constants.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use super::driver::Raw;
use crate::blas::int;
use crate::library::{Library, call_by_name};
use crate::{BlasCall, Buffer, MatrixView, Result, Scalar, Uplo};

/// Each pair of constants is in the order of our own enum.
pub(super) struct Dialect {
    pub name: &'static str,
    pub prefix: &'static str,
    pub suffix: &'static str,
    /// Not transposed, and conjugate-transposed.
    pub operation: [c_int; 2],
    pub uplo: [c_int; 2],
    pub side: [c_int; 2],
    pub diagonal: [c_int; 2],
}

/// From `cublas_api.h`.
pub(super) const CUBLAS: Dialect = Dialect {
    name: "cuBLAS",
    prefix: "cublas",
    suffix: "_v2",
    operation: [0, 2],
    uplo: [0, 1],
    side: [0, 1],
    diagonal: [0, 1],
};

#[derive(Clone, Copy)]
pub(super) struct BlasLibrary {
    pub library: Library,
    pub dialect: &'static Dialect,
}

/// A library handle bound to one stream.
pub(super) struct BlasHandle {
    library: Library,
    dialect: &'static Dialect,
    handle: Raw,
    stream: Raw,
}

impl BlasHandle {
    pub fn new(BlasLibrary { library, dialect }: BlasLibrary, stream: Raw) -> Result<Self> {
        let (Dialect { prefix, suffix, .. }, mut handle) = (dialect, null_mut());
        // SAFETY: the signatures are the headers', and the stream outlives the handle.
        unsafe {
            call_by_name!(library, format!("{prefix}Create{suffix}"), &mut handle => *mut *mut c_void)
                .map_err(|error| error.within(format!("cannot start {} (is the GPU's memory full?)", dialect.name)))?;
            call_by_name!(library, format!("{prefix}SetStream{suffix}"), handle => *mut c_void, stream => Raw)?;
        }
        Ok(Self { library, dialect, handle: handle as Raw, stream })
    }

    fn name<T: Scalar>(&self, real: &str, complex: &str) -> String {
        let routine = if T::TYPE.is_complex() { complex } else { real };
        format!("{}{}{routine}{}", self.dialect.prefix, T::TYPE.letter().to_ascii_uppercase(), self.dialect.suffix)
    }

    fn operation<T: Scalar>(&self, matrix: &MatrixView<T>) -> c_int {
        // Real routines may refuse a conjugate transpose. The plain transpose is the constant before it.
        self.dialect.operation[usize::from(matrix.is_adjoint())]
            - c_int::from(matrix.is_adjoint() && !T::TYPE.is_complex())
    }

    pub fn run<T: Scalar>(&self, call: &BlasCall<T>) -> Result<()> {
        let Self { library, dialect, handle, .. } = *self;
        let uplo_of = |uplo: &Uplo| dialect.uplo[*uplo as usize];
        match call {
            BlasCall::Gemm { alpha, a, b, beta, c } => {
                let [m, n, k] = [int(c.rows())?, int(c.cols())?, int(a.cols())?];
                let [lda, ldb, ldc] = [int(a.stride())?, int(b.stride())?, int(c.stride())?];
                // SAFETY: the signature is the headers', and the views lie within device buffers that the stream holds.
                unsafe {
                    call_by_name!(library, self.name::<T>("gemm", "gemm"), handle => Raw,
                        self.operation(a) => c_int, self.operation(b) => c_int, m => c_int, n => c_int, k => c_int,
                        &Aligned(*alpha).0 => *const T, a.buffer().as_ptr() => *const T, lda => c_int,
                        b.buffer().as_ptr() => *const T, ldb => c_int,
                        &Aligned(*beta).0 => *const T, c.buffer().as_ptr() => *mut T, ldc => c_int)
                }
            }
            BlasCall::Herk { uplo, alpha, a, beta, c } => {
                let [n, k, lda, ldc] = [int(c.rows())?, int(a.cols())?, int(a.stride())?, int(c.stride())?];
                // The factors are real, and a complex number starts with its real part.
                let (alpha, beta) = (T::from_real(*alpha), T::from_real(*beta));
                // SAFETY: as for gemm.
                unsafe {
                    call_by_name!(library, self.name::<T>("syrk", "herk"), handle => Raw,
                        uplo_of(uplo) => c_int, self.operation(a) => c_int, n => c_int, k => c_int,
                        &alpha => *const T, a.buffer().as_ptr() => *const T, lda => c_int,
                        &beta => *const T, c.buffer().as_ptr() => *mut T, ldc => c_int)
                }
            }
            BlasCall::Trsm { side, uplo, diagonal, a, b } => {
                let [m, n, lda, ldb] = [int(b.rows())?, int(b.cols())?, int(a.stride())?, int(b.stride())?];
                // SAFETY: as for gemm.
                unsafe {
                    call_by_name!(library, self.name::<T>("trsm", "trsm"), handle => Raw,
                        dialect.side[*side as usize] => c_int, uplo_of(uplo) => c_int, self.operation(a) => c_int,
                        dialect.diagonal[*diagonal as usize] => c_int, m => c_int, n => c_int, &Aligned(T::one()).0 => *const T,
                        a.buffer().as_ptr() => *const T, lda => c_int, b.buffer().as_ptr() => *mut T, ldb => c_int)
                }
            }
        }
    }

    /// C = αAᵀB + βC, where A and B hold IEEE half-precision numbers. Only cuBLAS has these constants.
    pub fn half_gemm(&self, [alpha, beta]: [f32; 2], [a, b]: [&MatrixView<u16>; 2], c: &MatrixView<f32>) -> Result<()> {
        const SINGLE: c_int = 0;
        const HALF: c_int = 2;
        const SUM_IN_SINGLE: c_int = 68;
        const ANY_ALGORITHM: c_int = -1;
        let [m, n, k] = [int(c.rows())?, int(c.cols())?, int(a.rows())?];
        let [lda, ldb, ldc] = [int(a.stride())?, int(b.stride())?, int(c.stride())?];
        // SAFETY: the signature is the header's, and the views lie within device buffers that the stream holds.
        unsafe {
            call_by_name!(self.library, "cublasGemmEx", self.handle => Raw, 1 => c_int, 0 => c_int,
                m => c_int, n => c_int, k => c_int, &alpha => *const f32,
                a.buffer().as_ptr() => *const u16, HALF => c_int, lda => c_int,
                b.buffer().as_ptr() => *const u16, HALF => c_int, ldb => c_int, &beta => *const f32,
                c.buffer().as_ptr() => *mut f32, SINGLE => c_int, ldc => c_int,
                SUM_IN_SINGLE => c_int, ANY_ALGORITHM => c_int)
        }
    }

    pub fn gemm_in_wide_tiles<T: Scalar>(&self, factors: [T; 2], matrices: [&MatrixView<T>; 3]) -> Result<bool> {
        super::wide_tiles::gemm(self.library, [self.handle, self.stream], factors.map(T::re), matrices)
    }

    /// Has cuBLAS plan later calls for this many multiprocessors, or with 0 for all.
    pub fn plan_for(&self, multiprocessors: usize) -> Result<()> {
        let count = int(multiprocessors)?;
        // SAFETY: the signature is the header's.
        unsafe { call_by_name!(self.library, "cublasSetSmCountTarget", self.handle => Raw, count => c_int) }
    }

    /// C = αA + βB, on packed matrices of one size.
    pub fn geam<T: Scalar>(&self, factors: [T; 2], [a, b, c]: [&MatrixView<T>; 3]) -> Result<()> {
        let name = format!("{}{}geam", self.dialect.prefix, T::TYPE.letter().to_ascii_uppercase());
        let (plain, m, n) = (self.dialect.operation[0], int(c.rows())?, int(c.cols())?);
        let [alpha, beta] = factors.map(Aligned);
        // SAFETY: the signature is the headers', and the views lie within device buffers that the stream holds.
        unsafe {
            call_by_name!(self.library, name, self.handle => Raw, plain => c_int, plain => c_int, m => c_int, n => c_int,
                &alpha.0 => *const T, a.buffer().as_ptr() => *const T, m => c_int,
                &beta.0 => *const T, b.buffer().as_ptr() => *const T, m => c_int, c.buffer().as_ptr() => *mut T, m => c_int)
        }
    }

    /// Writes aᴴb to device memory, without waiting for it.
    pub fn dot<T: Scalar>(&self, a: &Buffer<T>, b: &Buffer<T>, result: &Buffer<T>) -> Result<()> {
        const ON_HOST: c_int = 0;
        const ON_DEVICE: c_int = 1;
        let (&Self { library, dialect, handle, .. }, n) = (self, int(a.len())?);
        let set_mode = format!("{}SetPointerMode{}", dialect.prefix, dialect.suffix);
        // SAFETY: the signatures are the headers', and the stream holds the device buffers.
        unsafe {
            call_by_name!(library, set_mode, handle => Raw, ON_DEVICE => c_int)?;
            let queued = call_by_name!(library, self.name::<T>("dot", "dotc"), handle => Raw, n => c_int,
                a.as_ptr() => *const T, 1 => c_int, b.as_ptr() => *const T, 1 => c_int, result.as_ptr() => *mut T);
            call_by_name!(library, set_mode, handle => Raw, ON_HOST => c_int).and(queued)
        }
    }
}

impl Drop for BlasHandle {
    fn drop(&mut self) {
        let name = format!("{}Destroy{}", self.dialect.prefix, self.dialect.suffix);
        // SAFETY: the signature is the headers', and the handle is not used again.
        let _ = unsafe { call_by_name!(self.library, name, self.handle => Raw) };
    }
}

/// A scalar argument of a vendor's library, whose complex types are more strictly aligned than Rust's.
#[repr(C, align(16))]
pub struct Aligned<T>(pub T);
