//! Matrices with given singular values, by Stewart's method: a product of random reflectors, each one row shorter than
//! the last, is a random unitary matrix. Each reflector comes from its own column of random numbers, whatever the tile size.

use std::ops::Range;

use shakedown_backend::{Backend, Diagonal, MatrixView, Random, Result, Scalar, Side, Uplo};

use super::Generator;
use crate::kernels::Combination;
use crate::lane::Scratch;
use crate::{Axis, Context, DenseKernels, Matrix, Part};

impl<B: Backend<Stream: DenseKernels>> Context<'_, B> {
    /// A = UΣVᴴ, where each seed gives one of U and V.
    pub(super) fn with_spectrum<T: Scalar>(&self, a: &Matrix<T>, spectrum: &[f64], seeds: [Random; 2]) -> Result<()> {
        let lane = &self.urgent;
        self.set(a, Part::All, [T::zero(); 2])?;
        // Last panel first, so that the rows and columns before it are still zero.
        for k in a.panels().rev() {
            if a.owner(k.start, k.start) == lane.rank() {
                let values =
                    self.upload_column(Axis::undivided(k.len()), &spectrum[k.clone()].to_vec(), Scratch::Vector(0))?;
                lane.assign(&values.adjoint(), &a.part(k.clone(), k.clone()).diagonal())?;
            }
            for (side, seed) in [a.clone(), a.adjoint()].iter().zip(seeds) {
                let (v, column) = (self.random_reflectors(side, &k, seed)?, side.column_group(k.start));
                // T⁻¹ is the upper triangle of VᴴV, with half of its diagonal.
                let [gram, t] = [0, 1].map(|room| lane.matrix::<T>(Scratch::Square(room), (k.len(), k.len())));
                let (gram, t) = (gram?, t?);
                lane.gram(&v, &gram)?;
                lane.sum_for_all(&gram, &column)?;
                lane.combine(&gram.diagonal(), &gram.diagonal(), Combination::times(T::from_real(0.5)))?;
                lane.set(&t, Part::All, [T::zero(), T::one()])?;
                lane.solve(Side::Left, (Uplo::Upper, Diagonal::Stored), &gram.adjoint(), &t)?;
                lane.reflect([&v, &t], &side.part(side.rows.from(k.start), side.cols.from(k.start)), &column)?;
            }
        }
        self.sync()
    }

    /// The vectors of the columns `k`, in this rank's rows of A from there down. Each is 1 on the diagonal, and has a length
    /// of about 1 below it.
    fn random_reflectors<T: Scalar>(&self, a: &Matrix<T>, k: &Range<usize>, seed: Random) -> Result<MatrixView<T>> {
        let (lane, rows, tile) = (&self.urgent, a.rows, k.start / a.cols.nb);
        // Dealt like this, the columns `k` are the only local ones, and keep their global numbers.
        let only_k = Axis { len: k.end, nb: a.cols.nb, procs: tile + 1, me: Some(tile) };
        let local = lane.matrix(Scratch::ColumnPanel(0), (rows.local_len(), k.len()))?;
        let panel = Matrix { grid: a.grid, rows, cols: only_k, local };
        lane.generate(Generator::new(seed.uniform(-1.0, 1.0), rows.len, false, None, [0.0, 1.0]), &panel)?;
        let variance = if T::TYPE.is_complex() { 2.0 } else { 1.0 } / 3.0;
        let scales = k.clone().map(|j| (variance * (rows.len - j - 1).max(1) as f64).sqrt().recip()).collect();
        let scales = self.upload_column(Axis::undivided(k.len()), &scales, Scratch::Vector(0))?;
        let v = panel.part(rows.from(k.start), k.clone());
        lane.combine(&v, &v, Combination { column_scales: Some(scales.buffer().clone()), ..Combination::copy() })?;
        lane.set(&panel.part(k.clone(), k.clone()), Part::Upper, [T::zero(), T::one()]).map(|()| v)
    }
}
