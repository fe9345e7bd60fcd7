//! The kernels on the CPU. Each borrows its matrices when its turn on the stream comes.

mod elements;
mod factors;
mod sums;

use std::ops::Range;

use shakedown_backend::cpu::CpuStream;
use shakedown_backend::{Blas, Buffer, Diagonal, MatrixView, Result, Scalar, Side, Uplo};

use super::{Combination, DenseKernels, Factoring, Part, Pivots, Rows, Signals};
use crate::{Generator, Matrix};

impl DenseKernels for CpuStream {
    fn with_threads(&self, threads: usize) -> Result<Self> {
        self.with_own_threads(threads)
    }

    fn generate<T: Scalar>(&self, generator: Generator, matrix: &Matrix<T>) -> Result<()> {
        assert!(!matrix.local.is_adjoint());
        let matrix = matrix.clone();
        self.launch(move || elements::generate(generator, &matrix))
    }

    fn set<T: Scalar>(&self, a: &MatrixView<T>, part: Part, values: [T; 2]) -> Result<()> {
        let (stored, part) = (a.stored(), part.transposed_if(a.is_adjoint()));
        let values = values.map(|value| if a.is_adjoint() { value.conjugate() } else { value });
        self.launch(move || elements::set(&stored, part, values))
    }

    fn combine<F: Scalar, T: Scalar>(
        &self,
        from: &MatrixView<F>,
        to: &MatrixView<T>,
        how: Combination<T>,
    ) -> Result<()> {
        let ((how, transposes), from, to) = (how.on_storage(from, to), from.stored(), to.stored());
        if to.is_empty() { Ok(()) } else { self.launch(move || elements::combine(&from, &to, &how, transposes)) }
    }

    fn add_magnitudes<T: Scalar>(&self, a: &MatrixView<T>, x: &Buffer<f64>, y: &Buffer<f64>) -> Result<()> {
        assert_eq!((a.rows(), a.cols()), (y.len(), x.len()));
        let (a, x, y) = (a.clone(), x.clone(), y.clone());
        self.launch(move || sums::add_magnitudes(&a, &x.read(), &mut y.write()))
    }

    fn add_hermitian<T: Scalar, V: Scalar>(
        &self,
        a: &Matrix<T>,
        uplo: Uplo,
        of_magnitudes: bool,
        xy: [&Buffer<V>; 2],
    ) -> Result<()> {
        let (a, [x, y], threads) = (a.clone(), xy.map(Buffer::clone), self.threads());
        self.launch(move || match of_magnitudes {
            true => sums::add_hermitian(&a, uplo, (&x.read(), &mut y.write()), threads, |value| {
                V::from_real(value.modulus())
            }),
            false => sums::add_hermitian(&a, uplo, (&x.read(), &mut y.write()), threads, |value| value.cast()),
        })
    }

    fn move_rows<T: Scalar>(&self, from: Rows<T>, to: Rows<T>) -> Result<()> {
        self.launch(move || elements::move_rows(&from, &to))
    }

    fn take_adjoint<T: Scalar>(&self, a: &MatrixView<T>) -> Result<()> {
        let a = a.clone();
        self.launch(move || elements::take_adjoint(a.write().as_mut()))
    }

    /// By halves, since libraries are much better at products.
    fn solve_left<T: Scalar>(
        &self,
        signals: &Signals,
        form: (Uplo, Diagonal),
        a: &MatrixView<T>,
        b: &MatrixView<T>,
    ) -> Result<()> {
        let smallest = if b.cols() < 32 { 256 } else { 32 };
        if b.rows() <= smallest {
            return self.trsm(Side::Left, form.0, form.1, a, b);
        }
        super::solve_by_halves(self, signals, form, [a, b], smallest)
    }

    fn largest_factor(&self, _: usize) -> (usize, usize) {
        (0, 32)
    }

    fn factor_small<T: Scalar>(&self, _: &Signals, a: &MatrixView<T>, how: &Factoring) -> Result<()> {
        let (a, how) = (a.clone(), how.clone());
        self.launch(move || factors::factor(&a, &how))
    }

    fn widest_pivoting<T: Scalar>(&self, _: usize) -> usize {
        8
    }

    fn pivot<T: Scalar>(
        &self,
        _: &Signals,
        panel: &MatrixView<T>,
        columns: Range<usize>,
        pivots: &Pivots,
    ) -> Result<()> {
        assert!(!panel.is_adjoint());
        let (panel, pivots) = (panel.clone(), pivots.clone());
        self.launch(move || factors::pivot(&panel, columns, &pivots))
    }
}
