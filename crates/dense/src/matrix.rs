//! A matrix that is dealt over a grid in square tiles.

use std::ops::Range;

use rayon::prelude::*;
use shakedown_backend::cpu::GRAIN;
use shakedown_backend::{Backend, Buffer, MatrixView, Result, Scalar, Stream, host};

use crate::kernels::Combination;
use crate::{Axis, Context, DenseKernels, Grid, Part};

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
    pub(crate) fn new(backend: &impl Backend, grid: Grid, size: (usize, usize), nb: usize) -> Result<Self> {
        let (rows, cols) = grid.axes(size, nb);
        let stride = padded(rows.local_len());
        let buffer = backend.alloc(stride.saturating_mul(cols.local_len()))?;
        Ok(Self { grid, rows, cols, local: MatrixView::new(&buffer, rows.local_len(), cols.local_len(), stride) })
    }

    /// The conjugate transpose, without moving data.
    pub fn adjoint(&self) -> Self {
        Self { grid: self.grid.transposed(), rows: self.cols, cols: self.rows, local: self.local.adjoint() }
    }

    /// The first rows and columns, without moving data.
    pub fn leading(&self, rows: usize, cols: usize) -> Self {
        let (rows, cols) = (Axis { len: rows, ..self.rows }, Axis { len: cols, ..self.cols });
        Self { grid: self.grid, rows, cols, local: self.part(rows.all(), cols.all()) }
    }

    pub fn size(&self) -> (usize, usize) {
        (self.rows.len, self.cols.len)
    }

    pub(crate) fn is_square_on_every_rank(&self) -> bool {
        let (Self { rows, cols, grid, .. }, is_even) =
            (self, self.rows.len.is_multiple_of(self.rows.nb.saturating_mul(self.grid.p)));
        rows.len == cols.len && grid.p == grid.q && (grid.p == 1 || is_even)
    }

    /// This rank's part of some rows and columns.
    pub fn part(&self, rows: Range<usize>, cols: Range<usize>) -> MatrixView<T> {
        self.local.block(self.rows.local(rows), self.cols.local(cols))
    }

    /// The rank that holds an element.
    pub fn owner(&self, i: usize, j: usize) -> usize {
        self.grid.rank_at(self.rows.owner(i), self.cols.owner(j))
    }

    /// Sets each of this rank's elements from its row and column in the whole matrix.
    pub fn fill(&self, stream: &impl Stream, element: impl Fn(usize, usize) -> T + Sync) -> Result<()> {
        assert!(!self.local.is_adjoint());
        let (rows, cols, height) = (self.rows, self.cols, self.local.rows().max(1));
        for strip in self.strips() {
            let mut values = host::zeroed::<T>(self.local.rows() * strip.len())?;
            let columns = values.par_chunks_mut(height).zip(strip.clone()).with_min_len(GRAIN.div_ceil(height));
            columns.for_each(|(column, j)| {
                for (tile, values) in rows.mine(rows.all()).zip(column.chunks_mut(rows.nb)) {
                    let j = cols.global_index(j);
                    tile.zip(values).for_each(|(i, value)| *value = element(i, j));
                }
            });
            let values = MatrixView::packed(&Buffer::from(values), self.local.rows(), strip.len());
            stream.copy_matrix(&values, &self.local.block(.., strip)).and_then(|()| stream.sync())?;
        }
        Ok(())
    }

    /// The local columns, in runs that are 32 MiB each.
    pub(crate) fn strips(&self) -> impl Iterator<Item = Range<usize>> + use<T> {
        let nb = ((32 << 20) / (self.local.rows().max(1) * size_of::<T>())).max(1);
        Axis { nb, ..self.cols }.tiles(0..self.local.cols())
    }
}

impl<B: Backend<Stream: DenseKernels>> Context<'_, B> {
    /// A matrix whose contents are unspecified. Every rank fails if any is short of memory.
    pub fn matrix<T: Scalar>(&self, grid: Grid, size: (usize, usize), nb: usize) -> Result<Matrix<T>> {
        self.comm().agree(Matrix::new(self.backend(), grid, size, nb))
    }

    /// Sets a part of a matrix to one value, and its diagonal, if that is included, to another.
    pub fn set<T: Scalar>(&self, a: &Matrix<T>, part: Part, values: [T; 2]) -> Result<()> {
        for k in a.cols.mine(a.cols.all()) {
            let (top, bottom) = (k.start.min(a.rows.len), k.end.min(a.rows.len));
            self.urgent.set(&a.part(top..bottom, k.clone()), part, values)?;
            for (rows, is_inside) in [(0..top, part.has(0, 1)), (a.rows.from(bottom), part.has(1, 0))] {
                if is_inside {
                    self.urgent.set(&a.part(rows, k.clone()), Part::All, [values[0]; 2])?;
                }
            }
        }
        self.sync()
    }

    /// A = αA.
    pub fn scale<T: Scalar>(&self, alpha: T, a: &Matrix<T>) -> Result<()> {
        self.urgent.combine(&a.local, &a.local, Combination::times(alpha)).and_then(|()| self.sync())
    }

    /// Conjugates each element, so that the adjoint is the transpose of what the matrix was.
    pub fn conjugate<T: Scalar>(&self, a: &Matrix<T>) -> Result<()> {
        let how = Combination { is_conjugated: true, ..Combination::copy() };
        self.urgent.combine(&a.local, &a.local, how).and_then(|()| self.sync())
    }

    /// Copies between matrices that are dealt alike.
    pub fn copy<T: Scalar>(&self, from: &Matrix<T>, to: &Matrix<T>) -> Result<()> {
        assert!((from.rows, from.cols) == (to.rows, to.cols), "a copy needs one size and one layout");
        self.urgent.assign(&from.local, &to.local).and_then(|()| self.sync())
    }
}
