//! Ranks, their placement on GPUs, and moving host or device buffers between them.
//!
//! A [`Comm`] carries host values, over MPI or between threads. A [`Router`] on top of it carries device buffers.

mod collectives;
mod comm;
mod failure;
pub mod gpu_aware;
pub mod launch;
#[cfg(feature = "mpi")]
pub mod mpi;
pub mod placement;
mod planted;
mod route;
pub mod threads;
mod timing;
mod traffic;
mod transport;
#[cfg(feature = "mpi")]
mod watchdog;

pub use collectives::Shareable;
pub use comm::{Comm, CommOptions};
pub use route::{Exchange, Push, Route, RouteOptions, RouteSurvey, Router, Transfer, alloc_for_peers};
pub use traffic::{Sent, Traffic};

/// The part of `0..total` that falls to `rank`, when the parts differ by at most one.
pub fn even_share(total: usize, rank: usize, ranks: usize) -> std::ops::Range<usize> {
    let start = |rank: usize| rank * (total / ranks) + rank.min(total % ranks);
    start(rank)..start(rank + 1)
}
