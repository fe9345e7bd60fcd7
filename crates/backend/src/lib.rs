//! Devices, buffers, streams, events and BLAS, on the CPU and on CUDA and HIP GPUs.
//!
//! Algorithms are written once over [`Backend`] and [`Stream`]. A crate with kernels of its own declares a small
//! trait for them, and implements it for [`cpu::CpuStream`] and [`gpu::GpuStream`].

mod blas;
mod buffer;
mod claims;
pub mod cpu;
mod device;
mod error;
pub mod gpu;
pub mod host;
mod interface;
mod jitter;
mod library;
mod matrix;
mod patience;
mod random;
mod scalar;

pub use blas::{Blas, BlasCall, Diagonal, Side, Uplo};
pub use buffer::{Buffer, ReadGuard, WriteGuard};
pub use device::{BackendKind, DeviceInfo};
pub use error::{Cause, Error, Result};
pub use interface::{Backend, Event, Priority, Replay, Stream};
pub use jitter::jitter;
pub use matrix::{MatrixGuard, MatrixView};
pub use patience::Patience;
pub use random::{Random, Uniform};
pub use scalar::{Scalar, ScalarType, c32, c64, max_or_nan};
