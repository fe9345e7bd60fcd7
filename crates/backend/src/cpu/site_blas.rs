//! BLAS calls on a site's own library, through the Fortran interface with 32-bit integers.

use std::ffi::c_int;

use crate::blas::int;
use crate::library::Library;
use crate::{BlasCall, Error, MatrixView, Result, Scalar};

#[derive(Clone, Copy)]
pub(super) struct SiteBlas {
    library: Library,
    pub name: &'static str,
}

/// Fortran takes every argument by address, and then the length of each letter. It must be used in an `unsafe` block.
macro_rules! fortran {
    ($library:expr, $name:expr, [$($letter:expr),*], $($argument:expr),*) => {
        $library
            .function::<unsafe extern "C" fn($(fortran!(@as $letter, *const u8),)*
                $(fortran!(@as $argument, *const ()),)* $(fortran!(@as $letter, usize)),*)>(&$name)
            .map(|function| function($(&$letter,)* $($argument as *const _ as *const (),)* $(fortran!(@one $letter)),*))
    };
    (@as $ignored:expr, $Type:ty) => { $Type };
    (@one $ignored:expr) => { 1 };
}

impl SiteBlas {
    pub fn load(name: &str, threads: usize) -> Result<Self> {
        let remedy = "give --blas a full path, or add the library's folder to LD_LIBRARY_PATH";
        let library = Library::open([name.to_owned()], remedy).map_err(Error::input)?;
        // SAFETY: the first is only looked for. The second has this signature in OpenBLAS.
        unsafe {
            library.function::<unsafe extern "C" fn()>("dgemm_").map_err(|_| {
                Error::input(format!("{name} is not a BLAS library with the usual names: it has no dgemm_"))
            })?;
            if let Ok(set_threads) = library.function::<unsafe extern "C" fn(c_int)>("openblas_set_num_threads") {
                set_threads(int(threads)?);
            }
        }
        Ok(Self { library, name: name.to_owned().leak() })
    }

    pub fn run<T: Scalar>(self, call: &BlasCall<T>) -> Result<()> {
        let name = |routine: &str| format!("{}{routine}_", T::TYPE);
        let adjoint = if T::TYPE.is_complex() { b'C' } else { b'T' };
        let operation = |matrix: &MatrixView<T>| if matrix.is_adjoint() { adjoint } else { b'N' };
        let data = |matrix: &MatrixView<T>| matrix.buffer().as_ptr();
        match call {
            // For one vector, gemm would first pack the whole matrix.
            BlasCall::Gemm { alpha, a, b, beta, c } if b.cols() == 1 && !b.is_adjoint() && !a.is_empty() => {
                let [m, n, lda] = [int(a.stored().rows())?, int(a.stored().cols())?, int(a.stride())?];
                let _borrowed = (a.read(), b.read(), c.write());
                // SAFETY: the signature is the reference BLAS's, and the views are borrowed.
                unsafe {
                    fortran!(
                        self.library,
                        name("gemv"),
                        [operation(a)],
                        &m,
                        &n,
                        alpha,
                        data(a),
                        &lda,
                        data(b),
                        &1,
                        beta,
                        data(c),
                        &1
                    )
                }
            }
            BlasCall::Gemm { alpha, a, b, beta, c } => {
                let [m, n, k] = [int(c.rows())?, int(c.cols())?, int(a.cols())?];
                let [lda, ldb, ldc] = [int(a.stride())?, int(b.stride())?, int(c.stride())?];
                let _borrowed = (a.read(), b.read(), c.write());
                // SAFETY: as above.
                unsafe {
                    fortran!(
                        self.library,
                        name("gemm"),
                        [operation(a), operation(b)],
                        &m,
                        &n,
                        &k,
                        alpha,
                        data(a),
                        &lda,
                        data(b),
                        &ldb,
                        beta,
                        data(c),
                        &ldc
                    )
                }
            }
            BlasCall::Herk { uplo, alpha, a, beta, c } => {
                let [n, k, lda, ldc] = [int(c.rows())?, int(a.cols())?, int(a.stride())?, int(c.stride())?];
                // The factors are real, and a complex number starts with its real part.
                let (alpha, beta, _borrowed) = (T::from_real(*alpha), T::from_real(*beta), (a.read(), c.write()));
                let name = name(if T::TYPE.is_complex() { "herk" } else { "syrk" });
                // SAFETY: as for gemm.
                unsafe {
                    fortran!(
                        self.library,
                        name,
                        [b"LU"[*uplo as usize], operation(a)],
                        &n,
                        &k,
                        &alpha,
                        data(a),
                        &lda,
                        &beta,
                        data(c),
                        &ldc
                    )
                }
            }
            BlasCall::Trsm { side, uplo, diagonal, a, b } => {
                let [m, n, lda, ldb] = [int(b.rows())?, int(b.cols())?, int(a.stride())?, int(b.stride())?];
                let _borrowed = (a.read(), b.write());
                // SAFETY: as for gemm.
                unsafe {
                    fortran!(
                        self.library,
                        name("trsm"),
                        [b"LR"[*side as usize], b"LU"[*uplo as usize], operation(a), b"NU"[*diagonal as usize]],
                        &m,
                        &n,
                        &T::one(),
                        data(a),
                        &lda,
                        data(b),
                        &ldb
                    )
                }
            }
        }
    }
}
