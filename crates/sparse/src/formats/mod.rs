//! Storage formats, the choice between them, and their kernels.

mod cpu;
mod diagonals;
mod gpu;
mod panels;
mod rows;

use diagonals::Diagonals;
use panels::Panels;
use rows::Rows;
use shakedown_backend::{Backend, Buffer, Result, Scalar, Stream};

use crate::Csr;

/// What a device's kernels want of the formats.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Whether neighbouring threads should read neighbouring memory, as on a GPU.
    pub interleave: bool,
    /// How many panels run at once, and the bytes of sums that each can hold. `None` if there is no such kernel.
    pub panels: Option<(usize, usize)>,
}

/// A matrix on a device.
#[derive(Clone)]
pub struct Block<T> {
    rows: usize,
    width: usize,
    storage: Storage<T>,
}

#[derive(Clone)]
enum Storage<T> {
    Diagonals(Diagonals<T>),
    Panels(Panels<T>),
    Rows(Rows<T>),
}

impl<T: Scalar> Block<T> {
    /// Stores the matrix in the first format that suits its structure.
    pub fn choose(backend: &impl Backend, matrix: &Csr<T, u32>, tuning: Tuning) -> Result<Self> {
        let storage = if let Some(offsets) = diagonals::offsets_if_suited(matrix) {
            Storage::Diagonals(Diagonals::new(backend, matrix, offsets, tuning)?)
        } else if let Some(height) = panels::height_if_suited(matrix, tuning) {
            Storage::Panels(Panels::new(backend, matrix, height)?)
        } else {
            Storage::Rows(Rows::new(backend, matrix)?)
        };
        Ok(Self { rows: matrix.rows(), width: matrix.width, storage })
    }

    pub fn name(&self) -> &'static str {
        match self.storage {
            Storage::Diagonals(_) => "diagonals",
            Storage::Panels(_) => "panels",
            Storage::Rows(_) => "rows",
        }
    }

    fn storage_for(&self, x: &Buffer<T>, y: &Buffer<T>) -> &Storage<T> {
        assert_eq!((y.len(), x.len()), (self.rows, self.width), "the vectors do not fit the matrix");
        &self.storage
    }
}

pub trait SparseKernels: Stream {
    fn tuning(&self) -> Tuning;
    /// y = Ax.
    fn multiply<T: Scalar>(&self, a: &Block<T>, x: &Buffer<T>, y: &Buffer<T>) -> Result<()>;
    /// `to[i] = from[indices[i]]`.
    fn gather<T: Scalar>(&self, from: &Buffer<T>, indices: &Buffer<u32>, to: &Buffer<T>) -> Result<()>;
    /// `to[indices[i]] += from[i]`, for distinct indices.
    fn scatter_add<T: Scalar>(&self, from: &Buffer<T>, indices: &Buffer<u32>, to: &Buffer<T>) -> Result<()>;
}
