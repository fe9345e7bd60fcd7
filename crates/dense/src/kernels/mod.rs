//! The kernels that BLAS does not have.

mod combine;
mod cpu;
mod gpu;
mod halves;

use std::ops::Range;

pub use combine::{Combination, Part};
pub use gpu::Signals;
pub use halves::{Halves, Halving};
use shakedown_backend::{Blas, Buffer, Diagonal, MatrixView, Result, Scalar, Stream, Uplo};

use crate::{Generator, Matrix};

/// The most rows in one call of [`DenseKernels::move_rows`].
pub const MOST_MOVES: usize = 2048;

#[derive(Clone)]
pub enum Method {
    Cholesky,
    Lu,
    /// LU of A - S, where each diagonal element of S is ±1, against the sign of its pivot. They are written here.
    ShiftedLu(Buffer<f64>),
}

/// A factorization without pivoting. The first bad pivot, k from 0, sets `info` to `offset` + k + 1, unless it is set.
#[derive(Clone)]
pub struct Factoring {
    pub method: Method,
    pub offset: usize,
    pub info: Buffer<usize>,
}

impl Factoring {
    pub fn new(method: Method, offset: usize, info: &Buffer<usize>) -> Self {
        Self { method, offset, info: info.clone() }
    }

    pub fn is_cholesky(&self) -> bool {
        matches!(self.method, Method::Cholesky)
    }

    pub fn signs(&self) -> Option<&Buffer<f64>> {
        if let Method::ShiftedLu(signs) = &self.method { Some(signs) } else { None }
    }

    /// The same, for what is left after some columns.
    pub fn after(&self, columns: usize) -> Self {
        let method = self.signs().map_or(self.method.clone(), |signs| Method::ShiftedLu(signs.slice(columns..)));
        Self::new(method, self.offset + columns, &self.info)
    }

    /// The view of a factored square whose upper triangle is the right-hand factor.
    pub fn upper_factor<T: Scalar>(&self, square: &MatrixView<T>) -> MatrixView<T> {
        square.adjoint_if(self.is_cholesky())
    }
}

/// Where a panel's pivoting is noted: for each column the row that it chose, and as in [`Factoring`] the first zero.
#[derive(Clone)]
pub struct Pivots {
    pub rows: Buffer<u32>,
    pub offset: usize,
    pub info: Buffer<usize>,
}

/// Some rows of a matrix.
#[derive(Clone)]
pub struct Rows<T> {
    matrix: MatrixView<T>,
    list: Option<Buffer<u32>>,
}

impl<T: Scalar> Rows<T> {
    pub fn all(matrix: &MatrixView<T>) -> Self {
        Self { matrix: matrix.clone(), list: None }
    }

    /// Every index must be that of a row.
    pub(crate) fn listed(matrix: &MatrixView<T>, list: &Buffer<u32>) -> Self {
        Self { matrix: matrix.clone(), list: Some(list.clone()) }
    }

    fn len(&self) -> usize {
        self.list.as_ref().map_or(self.matrix.rows(), Buffer::len)
    }
}

/// Any matrix may be an adjoint, unless it says otherwise.
pub trait DenseKernels: Stream {
    /// A stream for panels that computes with this many threads, where that means anything.
    fn with_threads(&self, _threads: usize) -> Result<Self> {
        Ok(self.clone())
    }

    /// Writes this rank's part of a matrix, which is no adjoint.
    fn generate<T: Scalar>(&self, generator: Generator, matrix: &Matrix<T>) -> Result<()>;
    /// Sets a part of a matrix to the first value, and its diagonal, if that is included, to the second.
    fn set<T: Scalar>(&self, a: &MatrixView<T>, part: Part, values: [T; 2]) -> Result<()>;
    /// `F` is `T` or its wide type. The two matrices may be one.
    fn combine<F: Scalar, T: Scalar>(
        &self,
        from: &MatrixView<F>,
        to: &MatrixView<T>,
        how: Combination<T>,
    ) -> Result<()>;
    /// y += |A| x.
    fn add_magnitudes<T: Scalar>(&self, a: &MatrixView<T>, x: &Buffer<f64>, y: &Buffer<f64>) -> Result<()>;
    /// y += Ax, or |A| x, for the Hermitian matrix of which `a`, which is no adjoint, stores one triangle. Each of x and y is
    /// some vectors that are dealt like its rows, and then as many that are dealt like its columns.
    fn add_hermitian<T: Scalar, V: Scalar>(
        &self,
        a: &Matrix<T>,
        uplo: Uplo,
        of_magnitudes: bool,
        xy: [&Buffer<V>; 2],
    ) -> Result<()>;
    /// Copies rows between matrices of one orientation, which may be one matrix. A move that fills a row must then come
    /// straight after the one that empties it, unless it opens a cycle.
    fn move_rows<T: Scalar>(&self, from: Rows<T>, to: Rows<T>) -> Result<()>;
    /// Overwrites a square matrix with its adjoint.
    fn take_adjoint<T: Scalar>(&self, a: &MatrixView<T>) -> Result<()>;

    /// [`Blas::gemm`], in as many calls as is fastest.
    fn product<T: Scalar>(&self, [alpha, beta]: [T; 2], [a, b, c]: [&MatrixView<T>; 3]) -> Result<()> {
        self.gemm(alpha, a, b, beta, c)
    }

    /// At least the lower triangle of AᴴA.
    fn gram<T: Scalar>(&self, a: &MatrixView<T>, gram: &MatrixView<T>) -> Result<()> {
        self.herk(Uplo::Lower, 1.0, &a.adjoint(), 0.0, gram)
    }

    /// B = A⁻¹B, by substitution.
    fn solve_left<T: Scalar>(
        &self,
        signals: &Signals,
        form: (Uplo, Diagonal),
        a: &MatrixView<T>,
        b: &MatrixView<T>,
    ) -> Result<()>;

    /// The most rows that [`Self::factor_small`] should get with this many columns, and the most columns.
    fn largest_factor(&self, width: usize) -> (usize, usize);
    fn factor_small<T: Scalar>(&self, signals: &Signals, a: &MatrixView<T>, how: &Factoring) -> Result<()>;

    /// The most columns for [`Self::pivot`], where they have this many rows.
    fn widest_pivoting<T: Scalar>(&self, height: usize) -> usize;
    /// LU with partial pivoting of some columns of a panel, from their diagonal down. Whole rows of the panel are swapped.
    /// It is no adjoint.
    fn pivot<T: Scalar>(
        &self,
        signals: &Signals,
        panel: &MatrixView<T>,
        columns: Range<usize>,
        pivots: &Pivots,
    ) -> Result<()>;

    /// Whether the next two exist.
    fn has_halves(&self) -> bool {
        false
    }

    fn halve<T: Scalar>(&self, _a: &MatrixView<T>, _halves: &Halves) -> Result<()> {
        Err(halves::missing())
    }

    /// C = α left rightᴴ + βC, in a single-precision type.
    fn multiply_halves<T: Scalar>(&self, _factors: [f64; 2], _panels: [Halves; 2], _c: &MatrixView<T>) -> Result<()> {
        Err(halves::missing())
    }
}

/// One step of a recursion that leaves nearly all of a solve to products. The first half is a multiple of `unit`.
fn solve_by_halves<T: Scalar>(
    stream: &impl DenseKernels,
    signals: &Signals,
    form: (Uplo, Diagonal),
    [a, b]: [&MatrixView<T>; 2],
    unit: usize,
) -> Result<()> {
    let (n, half) = (b.rows(), (b.rows() / 2).next_multiple_of(unit));
    let (first, second) = if form.0 == Uplo::Lower { (0..half, half..n) } else { (half..n, 0..half) };
    let (known, rest) = (b.block(first.clone(), ..), b.block(second.clone(), ..));
    stream.solve_left(signals, form, &a.block(first.clone(), first.clone()), &known)?;
    stream.product([-T::one(), T::one()], [&a.block(second.clone(), first), &known, &rest])?;
    stream.solve_left(signals, form, &a.block(second.clone(), second), &rest)
}
