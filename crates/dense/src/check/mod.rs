//! SLATE's checks, in double precision on the host. Each is called by every rank, and norms are 1-norms.
//!
//! Matrices are multiplied by a few vectors in plain loops, so a check shares no code with the routines or their BLAS. Each
//! rank works on its own tiles. A NaN or an infinity on any rank makes the error NaN.

mod columns;
mod operand;
mod product;

use columns::Columns;
pub use operand::{Op, Operand};
use shakedown_backend::{Backend, Diagonal, Random, Result, Scalar, Uplo, max_or_nan};

use crate::{Context, DenseKernels, Matrix, Part};

/// Random vectors that stand in for the columns of a wide matrix.
const PROBES: usize = 4;
/// Up to this many right-hand sides are each checked in full.
const FEW: usize = 16;

pub struct Checker<'a, B: Backend> {
    pub context: &'a Context<'a, B>,
    pub random: Random,
}

fn relative(difference: f64, scales: &[f64]) -> f64 {
    match scales.iter().all(|scale| scale.is_finite()) {
        true if difference == 0.0 => 0.0,
        true => scales.iter().fold(difference, |error, scale| error / scale),
        false => f64::NAN,
    }
}

fn growth<W: Scalar>(a_norm: f64, x: &Columns<W>, b: &Columns<W>) -> f64 {
    relative(x.norm(), &[b.norm()]) * a_norm
}

impl<B: Backend<Stream: DenseKernels>> Checker<'_, B> {
    /// Positive, as SLATE's are, so that a product of positive matrices has no cancellation.
    fn probes<W: Scalar>(&self, height: usize) -> Columns<W> {
        Columns::from_fn(height, PROBES, |i, j| self.random.uniform(0.0, 1.0).at((i + j * height) as u64))
    }

    /// The columns of each matrix, or the same few mixtures of them if there are many.
    fn sample<T: Scalar, const N: usize>(&self, matrices: [&Operand<T>; N]) -> Result<[Columns<T::Wide>; N]> {
        let width = matrices[0].size().1;
        let identity = || Columns::from_fn(width, width, |i, j| Scalar::from_real(f64::from(i == j)));
        let mixture = if width <= FEW { identity() } else { self.probes(width) };
        let samples =
            matrices.into_iter().map(|matrix| Ok(self.times(matrix, &mixture)?.0)).collect::<Result<Vec<_>>>()?;
        Ok(samples.try_into().unwrap_or_else(|_| unreachable!()))
    }

    /// ‖αB − AX‖ / (‖A‖ ‖X‖), and the growth ‖A‖ ‖X‖ / ‖B‖, which the condition number is at least.
    pub fn solution<T: Scalar>(&self, a: &Operand<T>, x: &Operand<T>, alpha: T, b: &Operand<T>) -> Result<[f64; 2]> {
        let [x, b] = self.sample([x, b])?;
        let (ax, a_norm) = self.times(a, &x)?;
        Ok([relative(b.scaled(alpha.widen()).distance(&ax), &[a_norm, x.norm()]), growth(a_norm, &x, &b)])
    }

    /// ‖AᴴR‖ for R = B − AX: over ‖A‖ ‖B‖ as SLATE has it, and over ‖A‖ (‖A‖ ‖X‖ + ‖B‖), which is small for any
    /// condition number. Then the growth.
    pub fn least_squares<T: Scalar>(&self, a: &Operand<T>, x: &Operand<T>, b: &Operand<T>) -> Result<[f64; 3]> {
        let [x, b] = self.sample([x, b])?;
        let (ax, a_norm) = self.times(a, &x)?;
        let slope = self.times(&a.under(Op::Adjoint), &b.plus(&ax.scaled(-Self::real::<T>(1.0))))?.0.norm();
        Ok([
            relative(slope, &[a_norm, b.norm()]),
            relative(slope, &[a_norm, a_norm * x.norm() + b.norm()]),
            growth(a_norm, &x, &b),
        ])
    }

    /// For C = αAB + βC₀: ‖CX − Y‖ / ‖Y‖ for a random X, where Y = αA(BX) + βC₀X. Also that over the sum of the terms' norms,
    /// which cancellation cannot inflate.
    pub fn product<T: Scalar>(&self, [alpha, beta]: [T; 2], [a, b, c0, c]: [&Operand<T>; 4]) -> Result<[f64; 2]> {
        let x = self.probes(c.size().1);
        let ((bx, b_norm), (c0x, c0_norm)) = (self.times(b, &x)?, self.times(c0, &x)?);
        let (abx, a_norm) = self.times(a, &bx)?;
        let y = abx.scaled(alpha.widen()).plus(&c0x.scaled(beta.widen()));
        let (difference, size) =
            (self.times(c, &x)?.0.distance(&y), alpha.modulus() * a_norm * b_norm + beta.modulus() * c0_norm);
        Ok([relative(difference, &[y.norm()]), relative(difference, &[size, x.norm()])])
    }

    /// ‖(PA − LU) X‖ / (‖A‖ ‖X‖) for a random X. Row i of PA is row `order[i]` of A.
    pub fn lu<T: Scalar>(&self, a: &Operand<T>, factors: &Matrix<T>, order: &[usize]) -> Result<f64> {
        let ((m, n), x) = (a.size(), self.probes(a.size().1));
        let lower = Operand::of(&factors.leading(m, m.min(n))).triangle(Uplo::Lower, Diagonal::Unit);
        let upper = Operand::of(&factors.leading(m.min(n), n)).triangle(Uplo::Upper, Diagonal::Stored);
        let ((ax, a_norm), lux) = (self.times(a, &x)?, self.times(&lower, &self.times(&upper, &x)?.0)?.0);
        Ok(relative(Columns::from_fn(m, PROBES, |i, j| ax.at(order[i], j)).distance(&lux), &[a_norm, x.norm()]))
    }

    /// ‖(A − QR) X‖ / (‖A‖ ‖X‖), and how far Q is from unitary, for random vectors. `times_q` overwrites a matrix C with QC,
    /// or with QᴴC if its flag is set.
    pub fn qr<T: Scalar>(
        &self,
        a: &Operand<T>,
        factors: &Matrix<T>,
        times_q: impl Fn(bool, &Matrix<T>) -> Result<()>,
    ) -> Result<[f64; 2]> {
        let ((m, n), context) = (a.size(), self.context);
        let room = context.matrix::<T>(factors.grid, (m, PROBES), factors.rows.nb)?;
        let by_q = |is_adjoint, vectors: &Columns<T::Wide>| {
            room.fill(context.stream(), |i, j| vectors.at(i, j).cast())?;
            times_q(is_adjoint, &room)?;
            self.sample([&Operand::of(&room)]).map(|[result]| result)
        };
        let x = self.probes(n).scaled(Self::real::<T>((n.max(1) as f64).recip()));
        let ((ax, a_norm), rx) = (self.times(a, &x)?, self.times(&Operand::of(factors).masked(Part::Upper), &x)?.0);
        let residual = relative(by_q(false, &rx)?.distance(&ax), &[a_norm, x.norm()]);
        // A unitary Q keeps lengths and angles, and its adjoint undoes it.
        let y = Columns::from_fn(m, PROBES, |i, j| {
            self.random.fork(1).uniform(-1.0, 1.0).at::<T>((i + j * m) as u64).widen()
        });
        let qy = by_q(false, &y)?;
        let (angles, undone) = (qy.gram().distance(&y.gram()), by_q(true, &qy)?.distance(&y));
        Ok([residual, max_or_nan(relative(angles, &[y.gram().norm()]), relative(undone, &[y.norm()]))])
    }

    /// ‖(A − Aᴴ) X‖ / (‖A‖ ‖X‖) for a random X.
    pub fn asymmetry<T: Scalar>(&self, a: &Operand<T>) -> Result<f64> {
        let x = self.probes(a.size().1);
        let (ax, a_norm) = self.times(a, &x)?;
        Ok(relative(ax.distance(&self.times(&a.under(Op::Adjoint), &x)?.0), &[a_norm, x.norm()]))
    }

    pub fn norm<T: Scalar>(&self, a: &Operand<T>) -> Result<f64> {
        Ok(self.times(a, &Columns::from_fn(a.size().1, 0, |_, _| Self::real::<T>(0.0)))?.1)
    }

    fn real<T: Scalar>(value: f64) -> T::Wide {
        Scalar::from_real(value)
    }
}
