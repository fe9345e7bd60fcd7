//! Triangular solves. The triangle stays where it is and the right-hand sides move, which suits few of them.

use shakedown_backend::{Backend, Blas, Diagonal, MatrixView, Result, Scalar, Side, Stream, Uplo};

use crate::context::Scratch;
use crate::{Context, DenseKernels, Matrix};

impl<B: Backend<Stream: DenseKernels>> Context<'_, B> {
    /// Overwrites B with A⁻¹B, using the `uplo` triangle of A, which may be an adjoint.
    pub fn solve_triangular<T: Scalar>(
        &self,
        uplo: Uplo,
        diagonal: Diagonal,
        a: &Matrix<T>,
        b: &Matrix<T>,
    ) -> Result<()> {
        assert!((a.rows.len, a.cols.len, a.rows.nb) == (b.rows.len, b.rows.len, b.rows.nb) && !b.local.is_adjoint());
        let (stream, rank, tiles) = (&self.urgent, self.comm().rank(), a.rows.tiles());
        for j in 0..b.cols.tiles() {
            // This rank's share of -A X, for the part of X that is known so far.
            let width = b.cols.global(j).len();
            let sums = self.scratch_matrix(Scratch::PartialSums, (a.rows.local_len(), width), false)?;
            stream.fill_bytes(sums.buffer(), 0)?;
            for step in 0..tiles {
                let (k, rest) =
                    if uplo == Uplo::Lower { (step, step + 1..tiles) } else { (tiles - 1 - step, 0..tiles - 1 - step) };
                let (solver, size) = (a.owner(k, k), (a.rows.global(k).len(), width));
                let (x, arrived) = (
                    self.scratch_matrix(Scratch::Solution, size, false)?,
                    self.scratch_matrix(Scratch::InTransit, size, false)?,
                );

                // X(k) = A(k, k)⁻¹ (B(k) - Σ A(k, l) X(l))
                self.pass(b.tile(k, j).as_ref(), b.owner(k, j), solver, &x)?;
                for holder in (0..a.grid.q).map(|column| a.grid.rank_at(a.rows.owner(k), column)) {
                    self.pass(Some(&sums.block(a.rows.local(k..k + 1), ..)), holder, solver, &arrived)?;
                    if rank == solver {
                        stream.add(&arrived, &x)?;
                    }
                }
                if let Some(triangle) = a.tile(k, k) {
                    stream.solve(Side::Left, uplo, diagonal, &triangle, &x)?;
                }
                if a.cols.owns(k) {
                    self.router.broadcast(x.buffer(), &a.grid.my_column(), a.rows.owner(k), stream)?;
                    stream.gemm(
                        -T::one(),
                        &a.part(rest.clone(), k..k + 1),
                        &x,
                        T::one(),
                        &sums.block(a.rows.local(rest), ..),
                    )?;
                }
                self.pass(None, solver, b.owner(k, j), &x)?;
                b.tile(k, j).map_or(Ok(()), |tile| stream.copy_matrix(&x, &tile))?;
            }
            stream.sync()?;
        }
        Ok(())
    }

    /// Gets rank `from`'s `source`, or with `None` its `room`, into rank `to`'s `room`. Other ranks do nothing.
    fn pass<T: Scalar>(
        &self,
        source: Option<&MatrixView<T>>,
        from: usize,
        to: usize,
        room: &MatrixView<T>,
    ) -> Result<()> {
        let rank = self.comm().rank();
        if let Some(source) = source.filter(|_| rank == from) {
            self.urgent.copy_matrix(source, room)?;
        }
        if from != to && (rank == from || rank == to) {
            self.router.broadcast(room.buffer(), &[from, to], 0, &self.urgent)
        } else {
            Ok(())
        }
    }
}
