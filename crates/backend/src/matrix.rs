//! Column-major matrices within a buffer.

use std::ops::RangeBounds;

use bytemuck::Pod;
use faer::{MatMut, MatRef};

use crate::Buffer;
use crate::buffer::{Claimed, resolve};
use crate::claims::Region;

/// A column-major matrix, or the conjugate transpose of one. Sizes and blocks refer to the matrix as viewed.
#[derive(Clone)]
pub struct MatrixView<T> {
    buffer: Buffer<T>,
    stored_rows: usize,
    stored_cols: usize,
    stride: usize,
    adjoint: bool,
}

impl<T: Pod> MatrixView<T> {
    /// A matrix at the start of `buffer`, whose columns are `stride` elements apart.
    pub fn new(buffer: &Buffer<T>, rows: usize, cols: usize, stride: usize) -> Self {
        assert!(stride >= rows);
        let extent = if rows == 0 || cols == 0 { 0 } else { (cols - 1) * stride + rows };
        let buffer = buffer.slice(..extent);
        Self { buffer, stored_rows: rows, stored_cols: cols, stride: stride.max(1), adjoint: false }
    }

    /// A matrix with no gaps between its columns.
    pub fn packed(buffer: &Buffer<T>, rows: usize, cols: usize) -> Self {
        Self::new(buffer, rows, cols, rows)
    }

    pub fn rows(&self) -> usize {
        if self.adjoint { self.stored_cols } else { self.stored_rows }
    }

    pub fn cols(&self) -> usize {
        if self.adjoint { self.stored_rows } else { self.stored_cols }
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// The distance between stored columns, in elements.
    pub fn stride(&self) -> usize {
        self.stride
    }

    pub fn is_adjoint(&self) -> bool {
        self.adjoint
    }

    /// The memory from the first element to the last.
    pub fn buffer(&self) -> &Buffer<T> {
        &self.buffer
    }

    pub(crate) fn is_packed(&self) -> bool {
        self.buffer.len() == self.stored_rows * self.stored_cols
    }

    /// The conjugate transpose, without moving data.
    pub fn adjoint(&self) -> Self {
        self.adjoint_if(true)
    }

    pub fn adjoint_if(&self, flip: bool) -> Self {
        Self { adjoint: self.adjoint != flip, ..self.clone() }
    }

    /// The matrix as it lies in memory.
    pub fn stored(&self) -> Self {
        self.adjoint_if(self.adjoint)
    }

    pub fn block(&self, rows: impl RangeBounds<usize>, cols: impl RangeBounds<usize>) -> Self {
        let (rows, cols) = (resolve(rows, self.rows()), resolve(cols, self.cols()));
        let ((top, bottom), (left, right)) = if self.adjoint { (cols, rows) } else { (rows, cols) };
        let corner = self.buffer.slice((top + left * self.stride).min(self.buffer.len())..);
        Self::new(&corner, bottom - top, right - left, self.stride).adjoint_if(self.adjoint)
    }

    /// The stored diagonal, as one row.
    pub fn diagonal(&self) -> Self {
        Self::new(&self.buffer, 1, self.stored_rows.min(self.stored_cols), self.stride + 1)
    }

    /// Borrows the stored matrix from host memory, like [`Buffer::read`].
    pub fn read(&self) -> MatrixGuard<T> {
        self.guard(false)
    }

    /// Borrows the stored matrix from host memory, like [`Buffer::write`].
    pub fn write(&self) -> MatrixGuard<T> {
        self.guard(true)
    }

    fn guard(&self, exclusive: bool) -> MatrixGuard<T> {
        let (rows, cols, stride) = (self.stored_rows, self.stored_cols, self.stride);
        let start = self.buffer.as_ptr() as usize;
        let region = Region { start, run: rows * size_of::<T>(), stride: stride * size_of::<T>(), count: cols };
        MatrixGuard { claimed: self.buffer.claim(region, exclusive), rows, cols, stride: stride as isize }
    }
}

/// A borrow of a matrix in host memory.
pub struct MatrixGuard<T> {
    claimed: Claimed<T>,
    rows: usize,
    cols: usize,
    stride: isize,
}

impl<T: Pod> MatrixGuard<T> {
    pub fn as_ref(&self) -> MatRef<'_, T> {
        // SAFETY: the view lies within its buffer, and the claim keeps other writers out of its elements.
        unsafe { MatRef::from_raw_parts(self.claimed.buffer.as_ptr(), self.rows, self.cols, 1, self.stride) }
    }

    pub fn as_mut(&mut self) -> MatMut<'_, T> {
        assert!(self.claimed.claim.exclusive, "the matrix was borrowed for reading");
        // SAFETY: the view lies within its buffer, and the claim on its elements is exclusive.
        unsafe { MatMut::from_raw_parts_mut(self.claimed.buffer.as_ptr(), self.rows, self.cols, 1, self.stride) }
    }

    pub fn column(&self, j: usize) -> &[T] {
        self.as_ref().col(j).try_as_col_major().expect("columns are contiguous").as_slice()
    }

    /// Every column, each of which can go to its own thread.
    pub fn columns_mut(&mut self) -> Vec<&mut [T]> {
        let columns = self.as_mut().col_iter_mut();
        columns.map(|column| column.try_as_col_major_mut().expect("columns are contiguous").as_slice_mut()).collect()
    }
}
