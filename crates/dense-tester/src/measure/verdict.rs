//! When a run passes.

use shakedown_backend::{Result, Scalar};
use shakedown_dense::Unsolved;
use shakedown_dense::vendor::VendorSolvers;
use shakedown_report::{Status, Timing};

use super::{Bench, Errors, Run, Whose};
use crate::routine::Routine;

impl<B: VendorSolvers, T: Scalar> Bench<'_, B, T> {
    /// Runs the check, unless that is off, and judges it.
    ///
    /// SLATE divides most errors by the size, and then a lost tile update would pass in single precision. So ours are judged
    /// undivided, with room for the growth of rounding where there is any. A reference is held to SLATE's rule too.
    pub fn judge(&self, timing: Timing, check: impl FnOnce() -> Result<Errors>) -> Result<Run> {
        let (errors, tolerance) = (self.flags.check.then(check).transpose()?, self.flags.tol * T::TYPE.epsilon() / 2.0);
        let size = self.case.sizes[0].max(self.case.sizes[1]).max(1) as f64;
        let room = match self.case.routine {
            Routine::Gemm | Routine::Herk => 1.0,
            _ if self.whose == Whose::Vendors => size,
            Routine::Potrf | Routine::Posv => 1.0,
            _ => size.sqrt(),
        };
        let passes = |errors: Errors| {
            [errors.backward].into_iter().chain(errors.orthogonality).all(|error| error <= tolerance * room)
        };
        let status = errors.map_or(Status::Unchecked, |errors| Status::of(passes(errors)));
        Ok(Run { timing, errors, unsolved: None, refinement: None, status })
    }

    /// Having no answer passes only for a matrix that was made singular.
    pub fn judge_unsolved(&self, timing: Timing, why: Unsolved) -> Run {
        let is_singular =
            self.case.sources[0].kind().is_some_and(|kind| kind.has_dependent_column(self.slots[0].matrix.cols.len));
        let status = match is_singular && why.info() > 0 {
            true if !self.flags.check => Status::Unchecked,
            is_expected => Status::of(is_expected),
        };
        Run { timing, errors: None, unsolved: Some(why), refinement: None, status }
    }
}

impl Errors {
    /// SLATE's measure is the backward error over `size`.
    pub(super) fn new(backward: f64, size: usize) -> Self {
        Self { slate: backward / size.max(1) as f64, backward, orthogonality: None, growth: None }
    }
}
