//! Level-3 BLAS on views. Adjoints are resolved here, so that backends see only what plain BLAS accepts.

use std::ffi::c_int;

use crate::{Error, MatrixView, Result, Scalar, Stream};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uplo {
    Lower,
    Upper,
}

impl Uplo {
    pub fn flipped_if(self, flip: bool) -> Self {
        if (self == Self::Lower) != flip { Self::Lower } else { Self::Upper }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Left,
    Right,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Diagonal {
    Stored,
    Unit,
}

/// A call whose sizes agree, and whose output is neither empty nor an adjoint. `uplo` is a stored triangle.
#[derive(Clone)]
pub enum BlasCall<T> {
    Gemm { alpha: T, a: MatrixView<T>, b: MatrixView<T>, beta: T, c: MatrixView<T> },
    Herk { uplo: Uplo, alpha: f64, a: MatrixView<T>, beta: f64, c: MatrixView<T> },
    Trsm { side: Side, uplo: Uplo, diagonal: Diagonal, a: MatrixView<T>, b: MatrixView<T> },
}

pub(crate) fn int(size: usize) -> Result<c_int> {
    c_int::try_from(size).map_err(|_| Error::input(format!("a dimension of {size} is past the 32-bit limit of BLAS")))
}

/// Any operand may be an adjoint view, the output too. A `beta` of zero overwrites the output, NaN included.
pub trait Blas: Stream {
    /// C = αAB + βC.
    fn gemm<T: Scalar>(
        &self,
        alpha: T,
        a: &MatrixView<T>,
        b: &MatrixView<T>,
        beta: T,
        c: &MatrixView<T>,
    ) -> Result<()> {
        assert_eq!((a.rows(), a.cols(), b.cols()), (c.rows(), b.rows(), c.cols()), "gemm sizes");
        if c.is_empty() {
            Ok(())
        } else if c.is_adjoint() {
            self.gemm(alpha.conjugate(), &b.adjoint(), &a.adjoint(), beta.conjugate(), &c.adjoint())
        } else {
            // cuBLAS reads C if a part of β is -0, which conjugating 0 gives.
            let beta = beta + T::zero();
            self.run_blas(BlasCall::Gemm { alpha, a: a.clone(), b: b.clone(), beta, c: c.clone() })
        }
    }

    /// C = αAAᴴ + βC, in the `uplo` triangle of C only.
    fn herk<T: Scalar>(&self, uplo: Uplo, alpha: f64, a: &MatrixView<T>, beta: f64, c: &MatrixView<T>) -> Result<()> {
        assert_eq!((a.rows(), a.rows()), (c.rows(), c.cols()), "herk sizes");
        if c.is_empty() {
            return Ok(());
        }
        self.run_blas(BlasCall::Herk {
            uplo: uplo.flipped_if(c.is_adjoint()),
            alpha,
            a: a.clone(),
            beta,
            c: c.stored(),
        })
    }

    /// B = A⁻¹B from the left, or BA⁻¹ from the right, with the `uplo` triangle of A.
    fn trsm<T: Scalar>(
        &self,
        side: Side,
        uplo: Uplo,
        diagonal: Diagonal,
        a: &MatrixView<T>,
        b: &MatrixView<T>,
    ) -> Result<()> {
        let order = if side == Side::Left { b.rows() } else { b.cols() };
        assert_eq!((a.rows(), a.cols()), (order, order), "trsm sizes");
        if b.is_empty() {
            return Ok(());
        }
        let side = if (side == Side::Left) != b.is_adjoint() { Side::Left } else { Side::Right };
        let uplo = uplo.flipped_if(a.is_adjoint());
        self.run_blas(BlasCall::Trsm { side, uplo, diagonal, a: a.adjoint_if(b.is_adjoint()), b: b.stored() })
    }
}

impl<S: Stream> Blas for S {}
