//! Adding a panel times its adjoint to the lower triangle of a matrix.

use std::ops::Range;

use shakedown_backend::{Backend, Blas, Result, Scalar, Uplo};

use crate::lane::Lane;
use crate::panel::Panel;
use crate::{DenseKernels, Matrix};

/// The upper triangle of A is the lower one of Aᴴ, so one algorithm serves both.
pub(crate) fn as_lower<T: Scalar>(uplo: Uplo, a: &Matrix<T>) -> Matrix<T> {
    assert_eq!(a.rows.len, a.cols.len, "a Hermitian matrix is square");
    if uplo == Uplo::Lower { a.clone() } else { a.adjoint() }
}

/// C = αPPᴴ + βC.
pub(crate) struct HermitianUpdate<'a, T> {
    pub c: &'a Matrix<T>,
    pub factors: [f64; 2],
    /// P, dealt like the rows of C, and like its columns.
    pub by_rows: Panel<T>,
    pub by_columns: Panel<T>,
}

impl<T: Scalar> HermitianUpdate<'_, T> {
    pub fn apply<B: Backend<Stream: DenseKernels>>(&self, lane: &Lane<B>, columns: Range<usize>) -> Result<()> {
        self.triangle(lane, columns.clone())?;
        self.rectangle(lane, self.c.rows.from(columns.end), columns)
    }

    fn rectangle<B: Backend<Stream: DenseKernels>>(
        &self,
        lane: &Lane<B>,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> Result<()> {
        let part = self.c.part(rows.clone(), columns.clone());
        lane.multiply(self.factors, (&self.by_rows, rows), (&self.by_columns, columns), &part)
    }

    /// A rank's part of a triangle is a staircase, which is halved until its pieces are rectangles or small triangles.
    fn triangle<B: Backend<Stream: DenseKernels>>(&self, lane: &Lane<B>, range: Range<usize>) -> Result<()> {
        // A larger triangle is slower by cuBLAS's herk, or wastes too much as a square.
        let largest = if self.by_rows.has_halves() { 2048 } else { 4096 };
        let (Self { c, factors: [alpha, beta], .. }, part) = (self, self.c.part(range.clone(), range.clone()));
        let tiles = c.rows.tiles(range.clone());
        let is_small = part.rows() <= largest || tiles.len() == 1;
        if part.is_empty() {
            Ok(())
        } else if is_small && self.by_rows.has_halves() {
            // There is no herk in half precision, and nothing reads the other triangle of a narrowed copy.
            self.rectangle(lane, range.clone(), range)
        } else if is_small && c.rows.mine(range.clone()).eq(c.cols.mine(range.clone())) {
            lane.herk(Uplo::Lower, *alpha, &self.by_rows.part(range), *beta, &part)
        } else {
            let middle = tiles.clone().nth(tiles.len() / 2).map_or(range.end, |tile| tile.start);
            self.rectangle(lane, middle..range.end, range.start..middle)?;
            self.triangle(lane, range.start..middle)?;
            self.triangle(lane, middle..range.end)
        }
    }
}
