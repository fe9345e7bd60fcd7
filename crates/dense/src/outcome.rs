//! Why a problem has no answer.

use std::fmt::{self, Display};

use shakedown_backend::Result;

/// The outer error is the machine's, and the inner one the matrix's.
pub type Outcome<T> = Result<Result<T, Unsolved>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsolved {
    /// The leading minor of this order is not positive definite.
    NotPositiveDefinite(usize),
    /// This diagonal element of U or R, counted from 1, is exactly zero.
    Singular(usize),
    /// Refinement took this many steps without reaching double precision, and falling back was not allowed.
    NotConverged(usize),
}

impl Unsolved {
    /// As in LAPACK.
    pub fn info(self) -> usize {
        match self {
            Self::NotPositiveDefinite(info) | Self::Singular(info) => info,
            Self::NotConverged(_) => 0,
        }
    }
}

impl Display for Unsolved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotPositiveDefinite(info) => write!(f, "the matrix is not positive definite (info = {info})"),
            Self::Singular(info) => write!(f, "a pivot is exactly zero (info = {info})"),
            Self::NotConverged(steps) => write!(f, "refinement had not reached double precision after {steps} steps"),
        }
    }
}

impl std::error::Error for Unsolved {}

/// Goes on with the factors, if there are any.
pub(crate) fn then<F, T>(factored: Outcome<F>, solve: impl FnOnce(F) -> Result<T>) -> Outcome<T> {
    match factored? {
        Ok(factors) => solve(factors).map(Ok),
        Err(why) => Ok(Err(why)),
    }
}
