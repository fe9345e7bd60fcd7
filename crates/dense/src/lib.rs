//! Block-cyclic dense matrices, with products, factorizations and solvers.
//!
//! Every rank makes a [`Context`] and calls the same routines on its part of each [`Matrix`]. A routine's results are
//! complete when it returns, and every rank gets the same [`Outcome`]. Matrices of one call have one grid and one tile
//! size, and may be adjoints.
//!
//! This distributes a matrix over four ranks, factors it once, and solves twice:
//!
//! ```
#![doc = include_str!("../examples/solve.rs")]
//! ```

pub mod check;
mod cholesky;
mod context;
mod generate;
mod grid;
mod hermitian;
mod kernels;
mod lane;
mod lookahead;
mod lu;
mod matrix;
mod messages;
mod mixed;
mod outcome;
mod panel;
mod precision;
mod products;
mod qr;
mod triangular;
mod vectors;
pub mod vendor;

pub use cholesky::Cholesky;
pub use context::{Context, Options};
pub use generate::{Generator, Input, Kind, Wanted};
pub use grid::{Axis, Grid, GridOrder};
pub use kernels::{DenseKernels, Part};
pub use lu::{Lu, Pivoting};
pub use matrix::Matrix;
pub use mixed::{MixedOptions, Refinement};
pub use outcome::{Outcome, Unsolved};
pub use precision::Precision;
pub use qr::Qr;
