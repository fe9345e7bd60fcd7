//! A matrix that is dealt over a grid in square tiles.

use std::ops::Range;

use shakedown_backend::{Backend, Buffer, MatrixView, Result, Scalar, Stream};

use crate::{Axis, Grid};

/// A rank's tiles form one column-major local matrix, so that an update is a few large BLAS calls. Clones and adjoints
/// share the memory.
#[derive(Clone)]
pub struct Matrix<T> {
    pub grid: Grid,
    pub rows: Axis,
    pub cols: Axis,
    pub local: MatrixView<T>,
}

/// A column stride that is aligned for wide loads, and is no large power of two, which would crowd a CPU's cache sets.
pub(crate) fn padded(rows: usize) -> usize {
    let aligned = rows.next_multiple_of(if rows < 256 { 4 } else { 16 });
    if aligned > 1024 && aligned.is_multiple_of(512) { aligned + 16 } else { aligned }
}

impl Grid {
    /// The rows and columns of an m × n matrix in tiles of `nb`.
    pub fn axes(self, (m, n): (usize, usize), nb: usize) -> (Axis, Axis) {
        assert!(nb > 0);
        let (row, column) = self.position().unzip();
        (Axis { len: m, nb, procs: self.p, me: row }, Axis { len: n, nb, procs: self.q, me: column })
    }
}

impl<T: Scalar> Matrix<T> {
    /// Its contents are unspecified.
    pub fn new(backend: &impl Backend, grid: Grid, size: (usize, usize), nb: usize) -> Result<Self> {
        let (rows, cols) = grid.axes(size, nb);
        let stride = padded(rows.local_len());
        let buffer = backend.alloc(stride.saturating_mul(cols.local_len()))?;
        Ok(Self { grid, rows, cols, local: MatrixView::new(&buffer, rows.local_len(), cols.local_len(), stride) })
    }

    /// The conjugate transpose, without moving data.
    pub fn adjoint(&self) -> Self {
        Self { grid: self.grid.transposed(), rows: self.cols, cols: self.rows, local: self.local.adjoint() }
    }

    /// This rank's part of the given tile rows and tile columns.
    pub fn part(&self, rows: Range<usize>, cols: Range<usize>) -> MatrixView<T> {
        self.local.block(self.rows.local(rows), self.cols.local(cols))
    }

    /// One tile, if this rank owns it.
    pub fn tile(&self, i: usize, j: usize) -> Option<MatrixView<T>> {
        (self.rows.owns(i) && self.cols.owns(j)).then(|| self.part(i..i + 1, j..j + 1))
    }

    pub fn owner(&self, i: usize, j: usize) -> usize {
        self.grid.rank_at(self.rows.owner(i), self.cols.owner(j))
    }

    /// Sets each of this rank's elements from its global row and column.
    pub fn fill(&self, stream: &impl Stream, element: impl Fn(usize, usize) -> T) -> Result<()> {
        assert!(!self.local.is_adjoint());
        let (rows, cols) = (self.local.rows(), self.local.cols());
        let values =
            (0..rows * cols).map(|k| element(self.rows.global_index(k % rows), self.cols.global_index(k / rows)));
        stream.copy_matrix(&MatrixView::packed(&Buffer::from(values.collect::<Vec<_>>()), rows, cols), &self.local)?;
        stream.sync()
    }

    /// This rank's elements in some of its local columns, each with its global row and column.
    pub fn elements(&self, stream: &impl Stream, columns: Range<usize>) -> Result<Vec<(usize, usize, T)>> {
        let (rows, landing) = (self.local.rows(), Buffer::on_host(self.local.rows() * columns.len())?);
        stream
            .copy_matrix(&self.local.block(.., columns.clone()), &MatrixView::packed(&landing, rows, columns.len()))?;
        stream.sync()?;
        let placed =
            |(k, &value)| (self.rows.global_index(k % rows), self.cols.global_index(columns.start + k / rows), value);
        Ok(landing.read().iter().enumerate().map(placed).collect())
    }
}
