//! The precisions in which a factorization can work.

use std::fmt::{self, Display};

use shakedown_backend::Scalar;

use crate::kernels::Halving;

/// The arithmetic of a factorization's updates. The first two keep the matrix and the sums in single precision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// Factors are rounded to IEEE half precision.
    Half,
    /// Each factor is the sum of two halves, which gives nearly single precision in three products.
    SplitHalf,
    Single,
    Double,
}

impl Precision {
    pub(crate) fn of<T: Scalar>() -> Self {
        if T::TYPE.is_double() { Self::Double } else { Self::Single }
    }

    /// The factors of an equilibrated matrix are seldom above 1. If they outgrow this, refinement stalls and steps up.
    pub(crate) fn halving(self, is_first: bool) -> Halving {
        Halving { is_split: self == Self::SplitHalf, is_first, largest: 16.0 }
    }

    pub(crate) fn has_halves(self) -> bool {
        matches!(self, Self::Half | Self::SplitHalf)
    }
}

impl Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["fp16", "fp16x3", "fp32", "fp64"][*self as usize])
    }
}
