//! Solvers that factor in low precision, and refine the answer to double precision.

mod gmres;
mod operator;
mod refine;
mod scaling;

use operator::Operator;
use refine::Refiner;
use scaling::Scaling;
use shakedown_backend::{Backend, Result, Scalar, Uplo};

use crate::lane::Scratch;
use crate::{Axis, Context, DenseKernels, Matrix, Outcome, Pivoting, Precision, Unsolved};

#[derive(Clone, Copy, Debug)]
pub struct MixedOptions {
    /// Start with GMRES. Otherwise it takes over only from plain refinement that is slow.
    pub gmres: bool,
    /// The most steps with one factorization.
    pub itermax: usize,
    /// Whether to solve in double precision, overwriting A, if nothing less will do.
    pub fallback: bool,
}

impl MixedOptions {
    /// Right-hand sides that are refined together. Every rank holds them whole, with their Krylov vectors.
    pub const AT_ONCE: usize = 32;
}

impl Default for MixedOptions {
    fn default() -> Self {
        Self { gmres: false, itermax: 30, fallback: true }
    }
}

/// How an answer was reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refinement {
    /// That of the last factorization.
    pub precision: Precision,
    /// Whether GMRES ran with it.
    pub used_gmres: bool,
    /// The steps with all factorizations.
    pub steps: usize,
}

impl<B: Backend<Stream: DenseKernels>> Context<'_, B> {
    /// Solves AX = B for a positive definite A of type `f64` or `c64`. See [`Self::gesv_mixed`].
    pub fn posv_mixed<T: Scalar>(
        &self,
        uplo: Uplo,
        [a, b, x]: [&Matrix<T>; 3],
        options: MixedOptions,
    ) -> Outcome<Refinement> {
        let operator = Operator::new(self, a, Some(uplo));
        let ladder =
            if self.urgent.has_halves() { &[Precision::Half, Precision::SplitHalf][..] } else { &[Precision::Single] };
        let factor = |low: &Matrix<T::Narrow>, precision| self.cholesky(low, precision);
        let scaling = Scaling::symmetric(&operator)?;
        let refined = self.climb((&operator, scaling), ladder, factor, Self::potrs, [b, x], options)?;
        self.fall_back(refined, [b, x], options, || self.posv(uplo, a, x))
    }

    /// Solves AX = B for a square A of type `f64` or `c64`.
    ///
    /// Each column of X has ‖r‖∞ ≤ √n ε ‖A‖∞ ‖x‖∞ for its residual r, both as given and with A equilibrated, or else X
    /// comes from a plain solve in double precision. Only that overwrites A.
    pub fn gesv_mixed<T: Scalar>(&self, [a, b, x]: [&Matrix<T>; 3], options: MixedOptions) -> Outcome<Refinement> {
        let operator = Operator::new(self, a, None);
        // Elimination makes elements grow, and then half precision is too coarse for all but the easiest matrices.
        let ladder = [if self.urgent.has_halves() { Precision::SplitHalf } else { Precision::Single }];
        let factor = |low: &Matrix<T::Narrow>, precision| self.lu(Pivoting::Partial, low, precision);
        let scaling = Scaling::general(&operator)?;
        let refined = self.climb((&operator, scaling), &ladder, factor, Self::getrs, [b, x], options)?;
        self.fall_back(refined, [b, x], options, || self.gesv(Pivoting::Partial, a, x))
    }

    /// Tries each precision in turn, until one gives an answer. Otherwise returns the steps that were wasted.
    fn climb<T: Scalar, F>(
        &self,
        (operator, scaling): (&Operator<B, T>, Option<Scaling>),
        ladder: &[Precision],
        factor: impl Fn(&Matrix<T::Narrow>, Precision) -> Outcome<F>,
        solve: impl Fn(&Self, &F, &Matrix<T::Narrow>) -> Result<()>,
        [b, x]: [&Matrix<T>; 2],
        options: MixedOptions,
    ) -> Result<Result<Refinement, usize>> {
        assert!(T::TYPE.is_double(), "a mixed solver starts from double precision");
        assert!(b.size() == x.size() && b.rows.len == operator.a.rows.len, "sizes of a mixed solve");
        let (Some(scaling), mut steps) = (scaling, 0) else { return Ok(Err(0)) };
        for &precision in ladder {
            let low = self.urgent.span("narrow", || operator.narrowed(&scaling))?;
            let Ok(factors) = factor(&low, precision)? else { continue };
            let correct = |residuals: &[Vec<T>]| {
                let (rows, cols) = b.grid.axes((b.rows.len, residuals.len()), b.rows.nb);
                let local = self.urgent.matrix(Scratch::Vector(4), (rows.local_len(), cols.local_len()))?;
                let low = Matrix::<T::Narrow> { grid: b.grid, rows, cols, local };
                self.scatter(residuals, &low, cols.all())?;
                solve(self, &factors, &low).and_then(|()| self.gather(&low, cols.all()))
            };
            let multiply = |vectors: &[Vec<T>]| operator.times(vectors);
            let mut refiner = Refiner::new(&scaling, options, &multiply, &correct);
            let mut has_converged = true;
            for columns in (Axis { nb: MixedOptions::AT_ONCE, ..b.cols }).tiles(b.cols.all()) {
                let Some(solutions) = refiner.solve(self.gather(b, columns.clone())?)? else {
                    has_converged = false;
                    break;
                };
                self.scatter(&solutions, x, columns)?;
            }
            steps += refiner.most_steps;
            if has_converged {
                return Ok(Ok(Refinement { precision, used_gmres: refiner.used_gmres, steps }));
            }
        }
        Ok(Err(steps))
    }

    fn fall_back<T: Scalar>(
        &self,
        refined: Result<Refinement, usize>,
        [b, x]: [&Matrix<T>; 2],
        options: MixedOptions,
        solve: impl FnOnce() -> Outcome<()>,
    ) -> Outcome<Refinement> {
        match refined {
            Ok(refinement) => Ok(Ok(refinement)),
            Err(steps) if !options.fallback => Ok(Err(Unsolved::NotConverged(steps))),
            Err(steps) => {
                self.copy(b, x)?;
                Ok(solve()?.map(|()| Refinement { precision: Precision::Double, used_gmres: false, steps }))
            }
        }
    }
}
