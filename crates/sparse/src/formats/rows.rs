//! Compressed rows, for any matrix. Rows are grouped into tiles of about equal work.

use shakedown_backend::{Backend, Buffer, Result, Scalar};

use crate::Csr;

/// The most entries, and the most rows, of a tile. A longer row is a tile of its own. `kernels/products.cu` has the same.
const TILE: usize = 1024;

#[derive(Clone)]
pub(super) struct Rows<T> {
    /// The first row of each tile, and the end of the last.
    pub tiles: Buffer<u32>,
    pub starts: Buffer<usize>,
    pub columns: Buffer<u32>,
    pub values: Buffer<T>,
}

impl<T: Scalar> Rows<T> {
    pub fn new(backend: &impl Backend, matrix: &Csr<T, u32>) -> Result<Self> {
        let next_tile = |&first: &usize| {
            let ends =
                matrix.starts.get(first + 1..=matrix.rows().min(first + TILE)).filter(|ends| !ends.is_empty())?;
            Some(first + ends.partition_point(|end| end - matrix.starts[first] <= TILE).max(1))
        };
        Ok(Self {
            tiles: backend.upload(std::iter::successors(Some(0), next_tile).map(|row| row as u32).collect())?,
            starts: backend.upload(matrix.starts.clone())?,
            columns: backend.upload(matrix.columns.clone())?,
            values: backend.upload(matrix.values.clone())?,
        })
    }
}
