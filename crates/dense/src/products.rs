//! Matrix products, by SUMMA: a panel of each factor is shared, and every rank adds their product to its part.

use std::ops::Range;

use shakedown_backend::{Backend, Result, Scalar, Uplo};

use crate::hermitian::{HermitianUpdate, as_lower};
use crate::lane::Scratch;
use crate::{Context, DenseKernels, Matrix};

/// The columns of A for each step. With nothing to send, or nothing to multiply, there is one step.
fn steps<T>(a: &Matrix<T>) -> Vec<Range<usize>> {
    match a.grid.position() {
        None => Vec::new(),
        Some(_) if a.grid.ranks() == 1 || a.cols.len == 0 => vec![a.cols.all()],
        Some(_) => a.cols.tiles(a.cols.all()).collect(),
    }
}

impl<B: Backend<Stream: DenseKernels>> Context<'_, B> {
    /// C = αAB + βC.
    pub fn gemm<T: Scalar>(&self, alpha: T, a: &Matrix<T>, b: &Matrix<T>, beta: T, c: &Matrix<T>) -> Result<()> {
        assert_eq!((a.rows.len, a.cols.len, b.cols.len), (c.rows.len, b.rows.len, c.cols.len), "gemm sizes");
        assert!(a.rows.nb == c.rows.nb && b.rows.nb == c.rows.nb, "the matrices need one tile size");
        let (mut pipeline, lane, b) = (self.pipeline(a.cols), &self.urgent, &b.adjoint());
        for k in steps(a) {
            let slot = pipeline.begin_step()?;
            let share = |factor: &Matrix<T>, onto, room: fn(usize) -> Scratch| {
                let panel = lane.share_column(factor, factor.rows.all(), &k, room(2 * slot))?;
                lane.deal_onto(panel, [factor.grid, onto], room(2 * slot + 1)).map(|panel| panel.whole)
            };
            let column = share(a, c.grid, Scratch::ColumnPanel)?;
            let row = share(b, c.grid.transposed(), Scratch::RowPanel)?.adjoint();
            // C += α A(:, k) B(k, :)
            let beta = if k.start == 0 { beta } else { T::one() };
            pipeline.update(|lane| lane.gemm(alpha, &column, &row, beta, &c.local))?;
        }
        self.sync()
    }

    /// C = αAAᴴ + βC, in the `uplo` triangle of C only.
    pub fn herk<T: Scalar>(&self, uplo: Uplo, alpha: f64, a: &Matrix<T>, beta: f64, c: &Matrix<T>) -> Result<()> {
        assert_eq!((a.rows.len, a.rows.nb), (c.rows.len, c.rows.nb), "herk sizes");
        let (mut pipeline, lane, c) = (self.pipeline(a.cols), &self.urgent, &as_lower(uplo, c));
        assert!(a.grid.is_like(c.grid) || a.grid.is_like(c.grid.transposed()), "the matrices need one grid");
        for k in steps(a) {
            let slot = pipeline.begin_step()?;
            let shared = lane.share_column(a, a.rows.all(), &k, Scratch::ColumnPanel(slot))?;
            let redealt = lane.redeal(a.grid, &shared, Scratch::RowPanel(slot))?;
            let (by_rows, by_columns) = if a.grid.is_like(c.grid) { (shared, redealt) } else { (redealt, shared) };
            // C += α A(:, k) A(:, k)ᴴ
            let factors = [alpha, if k.start == 0 { beta } else { 1.0 }];
            pipeline.update(|lane| HermitianUpdate { c, factors, by_rows, by_columns }.apply(lane, c.cols.all()))?;
        }
        self.sync()
    }
}
