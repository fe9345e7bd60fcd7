//! Our factorizations and the vendor's, behind one face.

use std::rc::Rc;

use shakedown_backend::{Blas, Diagonal, Result, Scalar, Side, Stream, Uplo};
use shakedown_dense::vendor::{Factorization, Method, VendorSolvers, order_after_swaps};
use shakedown_dense::{Cholesky, Context, DenseKernels, Lu, Matrix, Outcome, Part, Qr, Unsolved};

pub enum Factors<T> {
    Cholesky(Cholesky<T>),
    Lu(Lu<T>),
    Qr(Qr<T>),
    Vendors(Vendor<T>),
}

/// The vendor's library, set up for the matrix `a`. A rank that has none of it has no library.
#[derive(Clone)]
pub struct Vendor<T> {
    library: Option<Rc<dyn Factorization<T>>>,
    a: Matrix<T>,
}

impl<T: Scalar> Vendor<T> {
    pub fn new<B: VendorSolvers>(context: &Context<B>, method: Method, a: &Matrix<T>) -> Result<Self> {
        let library = (!a.local.is_empty()).then(|| B::factorization(context.stream(), method, &a.local).map(Rc::from));
        Ok(Self { library: context.comm().agree(library.transpose())?, a: a.clone() })
    }

    /// `a` is the matrix that it was set up for, or an adjoint that must be copied there.
    pub fn factor<B: VendorSolvers>(&self, context: &Context<B>, method: Method, a: &Matrix<T>) -> Outcome<Factors<T>> {
        if a.local.is_adjoint() {
            context.copy(a, &self.a)?;
        }
        let info = self.library.as_ref().map_or(Ok(0), |library| library.factor())?;
        Ok(match (context.comm().all_reduce(info, usize::max)?, method) {
            (0, _) => Ok(Factors::Vendors(self.clone())),
            (info, Method::Cholesky(_)) => Err(Unsolved::NotPositiveDefinite(info)),
            (info, _) => Err(Unsolved::Singular(info)),
        })
    }

    fn with_library(&self, call: impl FnOnce(&dyn Factorization<T>) -> Result<()>) -> Result<()> {
        self.library.as_deref().map_or(Ok(()), call)
    }

    /// As [`Context::solve_with_qr`].
    fn solve_with_qr<B: VendorSolvers>(&self, context: &Context<B>, is_adjoint: bool, b: &Matrix<T>) -> Result<()> {
        let (stream, n) = (context.stream(), self.a.cols.len);
        let (r, top) = (self.a.leading(n, n).local, b.leading(n, b.cols.len).local);
        if is_adjoint {
            stream.trsm(Side::Left, Uplo::Lower, Diagonal::Stored, &r.adjoint(), &top)?;
            let rest = b.part(b.rows.from(n), b.cols.all());
            stream.set(&rest, Part::All, [T::zero(); 2])?;
            self.with_library(|library| library.times_q(false, &b.local))?;
        } else {
            self.with_library(|library| library.times_q(true, &b.local))?;
            stream.trsm(Side::Left, Uplo::Upper, Diagonal::Stored, &r, &top)?;
        }
        stream.sync()
    }
}

impl<T: Scalar> Factors<T> {
    /// `qr_form` is for QR alone: whether the system is that of the adjoint of what was factored.
    pub fn solve<B: VendorSolvers>(&self, context: &Context<B>, qr_form: Option<bool>, b: &Matrix<T>) -> Result<()> {
        match (self, qr_form) {
            (Self::Cholesky(factor), _) => context.potrs(factor, b),
            (Self::Lu(factors), _) => context.getrs(factors, b),
            (Self::Qr(factors), _) => context.solve_with_qr(factors, qr_form == Some(true), b),
            (Self::Vendors(vendor), Some(is_adjoint)) => vendor.solve_with_qr(context, is_adjoint, b),
            (Self::Vendors(vendor), None) => vendor.with_library(|library| library.solve(&b.local)),
        }
    }

    pub fn times_q<B: VendorSolvers>(&self, context: &Context<B>, is_adjoint: bool, c: &Matrix<T>) -> Result<()> {
        match self {
            Self::Qr(factors) => context.unmqr(factors, is_adjoint, c),
            Self::Vendors(vendor) => vendor.with_library(|library| library.times_q(is_adjoint, &c.local)),
            _ => unreachable!("only QR has a Q"),
        }
    }

    /// The row of A that became each of the `rows` of PA.
    pub fn row_order<B: VendorSolvers>(&self, context: &Context<B>, rows: usize) -> Result<Vec<usize>> {
        match self {
            Self::Lu(factors) => Ok(order_after_swaps(rows, factors.pivots().iter().copied())),
            Self::Vendors(Vendor { library, .. }) => {
                let order = library.as_ref().map_or(Ok((0..rows).collect()), |library| library.row_order())?;
                context.comm().broadcast(Some(order))
            }
            _ => unreachable!("only LU moves rows"),
        }
    }
}
