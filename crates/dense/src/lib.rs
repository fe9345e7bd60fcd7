//! Block-cyclic dense matrices, with products, factorizations and solvers.
//!
//! Every rank makes a [`Context`] and calls the same routines on its part of each [`Matrix`]. A routine's results are
//! complete when it returns.

pub mod check;
mod cholesky;
mod context;
mod gemm;
mod generate;
mod grid;
mod kernels;
mod lookahead;
mod matrix;
mod panel;
mod triangular;
mod vendor;

pub use cholesky::NotPositiveDefinite;
pub use context::Context;
pub use generate::Generator;
pub use grid::{Axis, Grid, GridOrder};
pub use kernels::DenseKernels;
pub use matrix::Matrix;
pub use vendor::{VendorCholesky, VendorSolvers};
