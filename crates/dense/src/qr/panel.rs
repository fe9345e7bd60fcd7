//! The QR factorization of a panel, by the grid column that holds it.
//!
//! Two rounds of Cholesky QR give an explicit Q, in products and two sums over the ranks. Householder reflectors are then
//! rebuilt from it, by an LU factorization (Ballard and others, 2015). The second round shows whether the first was good
//! enough. If not, the panel is done by halves, down to single columns, where the method cannot fail.

use std::ops::Range;

use shakedown_backend::{Backend, Buffer, Diagonal, Error, MatrixView, Result, Scalar, Side, Stream, Uplo, max_or_nan};

use crate::kernels::{Combination, Factoring, Method};
use crate::lane::Scratch;
use crate::messages::Group;
use crate::{Context, DenseKernels, Matrix, Part};

const UPPER: (Uplo, Diagonal) = (Uplo::Upper, Diagonal::Stored);
/// Columns whose sums are within this power of two of 1 can be squared, even in single precision.
const SAFE_EXPONENT: f64 = 20.0;

/// One rank's part of a panel, and of what it becomes.
struct Piece<'a, T> {
    a: MatrixView<T>,
    v: &'a MatrixView<T>,
    t: &'a MatrixView<T>,
    column: Group,
    /// The rows that are those of the diagonal tile: all of its rows on the group's root, and none elsewhere.
    top: usize,
}

impl<B: Backend<Stream: DenseKernels>> Context<'_, B> {
    /// Overwrites the columns `k` of A with R and V, from their diagonal down. Also writes all of V, and T.
    pub(super) fn triangularize<T: Scalar>(
        &self,
        a: &Matrix<T>,
        k: Range<usize>,
        v: &MatrixView<T>,
        t: &MatrixView<T>,
    ) -> Result<()> {
        let (lane, width, column) = (&self.urgent, k.len(), a.column_group(k.start));
        let piece =
            Piece { a: a.part(a.rows.from(k.start), k.clone()), v, t, column, top: a.rows.local(k.clone()).len() };
        if width > self.options.inner_width.unwrap_or(width) {
            return self.triangularize_halves(a, k, &piece);
        }
        let (r, is_orthogonal) = self.try_cholesky_qr(&piece)?;
        let norms = if is_orthogonal { vec![1.0] } else { self.column_norms(&piece)? };
        let norm = norms.iter().copied().fold(0.0, max_or_nan);
        // One scale would wipe out a column that is far smaller than the others. Halving parts them.
        let is_even = norms.iter().all(|&other| other == 0.0 || (norm / other).log2() <= SAFE_EXPONENT);
        if norm == 0.0 {
            lane.set(t, Part::All, [T::zero(); 2])?;
            lane.set(v, Part::All, [T::zero(); 2])
        } else if is_even && norm.is_finite() && norm.log2().abs() > SAFE_EXPONENT {
            let scale = norm.log2().round().clamp(-100.0, 100.0).exp2();
            lane.combine(&piece.a, &piece.a, Combination::times(T::from_real(scale.recip())))?;
            self.triangularize(a, k, v, t)?;
            let r = piece.a.block(..piece.top, ..);
            lane.combine(&r, &r, Combination { part: Part::Upper, ..Combination::times(T::from_real(scale)) })
        } else if is_orthogonal || width == 1 || !norm.is_finite() {
            lane.assign(v, &piece.a)?;
            let upper = Combination { part: Part::Upper, ..Combination::copy() };
            lane.combine(&r.block(..piece.top, ..), &piece.a.block(..piece.top, ..), upper)
        } else {
            self.triangularize_halves(a, k, &piece)
        }
    }

    fn triangularize_halves<T: Scalar>(&self, a: &Matrix<T>, k: Range<usize>, piece: &Piece<T>) -> Result<()> {
        let (lane, Piece { v, t, column, .. }, half) = (&self.urgent, piece, k.len() / 2);
        let above = piece.top.min(half);
        let (v1, v2) = (v.block(.., ..half), v.block(above.., half..));
        let (t1, t2) = (t.block(..half, ..half), t.block(half.., half..));
        self.triangularize(a, k.start..k.start + half, &v1, &t1)?;
        lane.reflect([&v1, &t1.adjoint()], &piece.a.block(.., half..), column)?;
        self.triangularize(a, k.start + half..k.end, &v2, &t2)?;
        // T = [T₁, -T₁V₁ᴴV₂T₂; 0, T₂]
        let size = (half, k.len() - half);
        let (overlap, product) = (lane.matrix(Scratch::Square(0), size)?, lane.matrix(Scratch::Square(1), size)?);
        lane.gemm(T::one(), &v1.block(above.., ..).adjoint(), &v2, T::zero(), &overlap)?;
        lane.sum_for_all(&overlap, column)?;
        lane.gemm(T::one(), &t1, &overlap, T::zero(), &product)?;
        lane.gemm(-T::one(), &product, &t2, T::zero(), &t.block(..half, half..))?;
        lane.set(&t.block(half.., ..half), Part::All, [T::zero(); 2])?;
        lane.set(&v.block(..above, half..), Part::All, [T::zero(); 2])
    }

    /// Writes V and T, and leaves A as it is. Returns R, which only the root has, and whether all three can be trusted.
    fn try_cholesky_qr<T: Scalar>(&self, Piece { a, v, t, column, top }: &Piece<T>) -> Result<(MatrixView<T>, bool)> {
        let (lane, width, is_root) = (&self.urgent, a.cols(), *top > 0);
        let square = |room| lane.matrix::<T>(Scratch::Square(room), (width, width));
        let (l1, l2, u, ur, r) = (square(0)?, square(1)?, square(2)?, square(3)?, square(4)?);
        // A failure shows as NaN in the drift.
        let (ignored, drift) = (lane.scratch(Scratch::Status, 1)?, lane.matrix::<f64>(Scratch::Vector(0), (width, 1))?);
        let factor_gram = |of: &MatrixView<T>, l: &MatrixView<T>| {
            lane.gram(of, l).and_then(|()| lane.sum(l, column))?;
            if is_root {
                lane.factor(l, &Factoring::new(Method::Cholesky, 0, &ignored))?;
                lane.set(l, Part::StrictlyUpper, [T::zero(); 2])?;
            }
            Ok::<_, Error>(())
        };
        // A = Q₁L₁ᴴ, and Q₁ = QL₂ᴴ
        lane.assign(a, v)?;
        factor_gram(v, &l1)?;
        lane.broadcast(&l1, column)?;
        lane.solve(Side::Right, UPPER, &l1.adjoint(), v)?;
        factor_gram(v, &l2)?;
        if is_root {
            self.distance_from_identity(&l2, &drift)?;
            // Q - [S; 0] = VU, for signs S that keep the pivots large
            let (v_top, signs) = (v.block(..width, ..), lane.scratch::<f64>(Scratch::Vector(1), width)?);
            lane.solve(Side::Right, UPPER, &l2.adjoint(), &v_top)?;
            lane.factor(&v_top, &Factoring::new(Method::ShiftedLu(signs.clone()), 0, &ignored))?;
            lane.assign(&v_top, &u)?;
            lane.set(&u, Part::StrictlyLower, [T::zero(); 2])?;
            lane.set(&v_top, Part::Upper, [T::zero(), T::one()])?;
            lane.gemm(T::one(), &u, &l2.adjoint(), T::zero(), &ur)?;
            // T = -USV⁻ᴴ, and R = SL₂ᴴL₁ᴴ
            lane.combine(&u, t, Combination { column_scales: Some(signs.clone()), ..Combination::times(-T::one()) })?;
            lane.solve(Side::Right, (Uplo::Upper, Diagonal::Unit), &v_top.adjoint(), t)?;
            lane.gemm(T::one(), &l2.adjoint(), &l1.adjoint(), T::zero(), &r)?;
            lane.combine(&r, &r, Combination { row_scales: Some(signs), ..Combination::copy() })?;
        }
        lane.broadcast(&ur, column)?;
        lane.solve(Side::Right, UPPER, &ur, &v.block(*top.., ..))?;
        let shared = lane.share(t, (width, width), column, Scratch::Square(2))?;
        if !is_root {
            lane.assign(&shared, t)?;
        }
        lane.broadcast(&drift, column)?;
        // Then Q₁ has a condition number of 3 at most, and Q is orthogonal to working precision.
        Ok((r, lane.download(drift.buffer())?.into_iter().all(|drift| drift <= 0.5)))
    }

    /// The sums of each row and column of |L - I| together. The largest bounds its 2-norm.
    fn distance_from_identity<T: Scalar>(&self, l: &MatrixView<T>, sums: &MatrixView<f64>) -> Result<()> {
        let lane = &self.urgent;
        let (difference, ones) = (lane.matrix(Scratch::Square(2), (l.rows(), l.rows()))?, self.ones(l.rows())?);
        lane.set(&difference, Part::All, [T::zero(), -T::one()])?;
        lane.combine(l, &difference, Combination::add())?;
        lane.fill_bytes(sums.buffer(), 0)?;
        lane.add_magnitudes(&difference, &ones, sums.buffer())?;
        lane.add_magnitudes(&difference.adjoint(), &ones, sums.buffer())
    }

    fn column_norms<T: Scalar>(&self, Piece { a, column, .. }: &Piece<T>) -> Result<Vec<f64>> {
        let (lane, sums) = (&self.urgent, self.urgent.matrix::<f64>(Scratch::Vector(0), (a.cols(), 1))?);
        lane.fill_bytes(sums.buffer(), 0)?;
        lane.add_magnitudes(&a.adjoint(), &self.ones(a.rows())?, sums.buffer())?;
        lane.sum_for_all(&sums, column)?;
        lane.download(sums.buffer())
    }

    fn ones(&self, len: usize) -> Result<Buffer<f64>> {
        let ones = self.urgent.matrix(Scratch::Vector(2), (len, 1))?;
        self.urgent.set(&ones, Part::All, [1.0; 2]).map(|()| ones.buffer().clone())
    }
}
