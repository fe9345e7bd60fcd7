//! The matrix product, by SUMMA.

use shakedown_backend::{Backend, Blas, Result, Scalar};

use crate::context::Scratch;
use crate::{Context, Matrix};

impl<B: Backend> Context<'_, B> {
    /// C = αAB + βC, for matrices on one grid with one tile size.
    pub fn gemm<T: Scalar>(&self, alpha: T, a: &Matrix<T>, b: &Matrix<T>, beta: T, c: &Matrix<T>) -> Result<()> {
        assert!((a.grid, b.grid) == (c.grid, c.grid), "gemm needs one grid");
        assert!((a.rows, b.cols, a.cols.len, a.cols.nb) == (c.rows, c.cols, b.rows.len, b.rows.nb), "gemm sizes");
        if c.grid.position().is_none() {
            return Ok(());
        }
        // With nothing to send, or nothing to multiply, the local product is the whole of it.
        if c.grid.p * c.grid.q == 1 || a.cols.len == 0 {
            self.urgent.gemm(alpha, &a.local, &b.local, beta, &c.local)?;
            return self.sync();
        }
        let mut pipeline = self.pipeline(a.cols.tiles());
        for k in 0..a.cols.tiles() {
            let slot = pipeline.begin_step()?;
            let column = self.share_column(a, 0, k, Scratch::ColumnPanel(slot))?.whole;
            let row = self.share_column(&b.adjoint(), 0, k, Scratch::RowPanel(slot))?.whole.adjoint();
            // C += α A(:, k) B(k, :)
            pipeline
                .update(|stream| stream.gemm(alpha, &column, &row, if k == 0 { beta } else { T::one() }, &c.local))?;
        }
        self.sync()
    }
}
