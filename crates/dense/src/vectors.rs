//! A few whole columns on the host, the same on every rank.

use std::ops::Range;

use shakedown_backend::cpu::vectorized;
use shakedown_backend::{Backend, MatrixView, Result, Scalar, Stream};

use crate::lane::Scratch;
use crate::{Axis, Context, DenseKernels, Matrix};

/// f(a)ᴴb, in an order that every processor keeps, so that all ranks get the same bits.
pub(crate) fn dot_mapped<T: Copy, V: Scalar>(a: &[T], f: impl Fn(T) -> V, b: &[V]) -> V {
    const LANES: usize = 16;
    let ((b, b_rest), (a, a_rest)) = (b[..a.len()].as_chunks::<LANES>(), a.as_chunks::<LANES>());
    let lanes = vectorized(
        #[inline(always)]
        || {
            let mut lanes = [V::zero(); LANES];
            for (a, b) in a.iter().zip(b) {
                for lane in 0..LANES {
                    lanes[lane] += f(a[lane]).conjugate() * b[lane];
                }
            }
            lanes
        },
    );
    let rest = a_rest.iter().zip(b_rest).map(|(&a, &b)| f(a).conjugate() * b);
    lanes.into_iter().chain(rest).fold(V::zero(), |sum, term| sum + term)
}

/// y += α f(x), as far as both go.
pub(crate) fn add_mapped<T: Copy, V: Scalar>(alpha: V, x: &[T], f: impl Fn(T) -> V, y: &mut [V]) {
    vectorized(
        #[inline(always)]
        move || {
            for (y, &x) in y.iter_mut().zip(x) {
                *y += alpha * f(x);
            }
        },
    );
}

pub(crate) fn add_multiple<V: Scalar>(alpha: V, x: &[V], y: &mut [V]) {
    add_mapped(alpha, x, |value| value, y);
}

impl<B: Backend<Stream: DenseKernels>> Context<'_, B> {
    /// Called by every rank: some columns of a matrix, in the double-precision type `W`.
    pub fn gather<T: Scalar, W: Scalar>(&self, a: &Matrix<T>, columns: Range<usize>) -> Result<Vec<Vec<W>>> {
        let mut whole = vec![vec![W::zero(); a.rows.len]; columns.len()];
        for tile in a.cols.mine(columns.clone()) {
            let targets = &mut whole[tile.start - columns.start..tile.end - columns.start];
            self.add_rows(a.rows, &a.part(a.rows.all(), tile), targets)?;
        }
        self.sum_vectors(whole)
    }

    /// Overwrites some columns of a matrix.
    pub(crate) fn scatter<W: Scalar, T: Scalar>(
        &self,
        whole: &[Vec<W>],
        a: &Matrix<T>,
        columns: Range<usize>,
    ) -> Result<()> {
        for tile in a.cols.mine(columns.clone()) {
            let sources = &whole[tile.start - columns.start..tile.end - columns.start];
            self.upload_rows(a.rows, sources, &a.part(a.rows.all(), tile))?;
        }
        Ok(())
    }

    /// Copies this rank's rows of some vectors to the device.
    pub(crate) fn upload_rows<W: Scalar, T: Scalar>(
        &self,
        axis: Axis,
        whole: &[Vec<W>],
        rows: &MatrixView<T>,
    ) -> Result<()> {
        let staging = self.urgent.pinned::<T>((rows.rows(), rows.cols()))?;
        for (vector, column) in whole.iter().zip(staging.write().columns_mut()) {
            for (tile, values) in axis.mine(axis.all()).zip(column.chunks_mut(axis.nb)) {
                values.iter_mut().zip(&vector[tile]).for_each(|(to, from)| *to = from.cast());
            }
        }
        self.urgent.copy_matrix(&staging, rows).and_then(|()| self.urgent.sync())
    }

    /// The same for one real vector, into workspace.
    pub(crate) fn upload_column<T: Scalar>(
        &self,
        axis: Axis,
        whole: &Vec<f64>,
        room: Scratch,
    ) -> Result<MatrixView<T>> {
        let column = self.urgent.matrix(room, (axis.local_len(), 1))?;
        self.upload_rows(axis, std::slice::from_ref(whole), &column).map(|()| column)
    }

    /// Called by every rank: the diagonal of a matrix as it is stored.
    pub(crate) fn diagonal<T: Scalar>(&self, a: &Matrix<T>) -> Result<Vec<T::Wide>> {
        let order = a.rows.len.min(a.cols.len);
        let landing = self.urgent.pinned::<T>((1, order))?;
        landing.buffer().write().fill(T::zero());
        // One rank alone has it in one piece.
        let pieces = Axis { nb: if a.grid.ranks() == 1 { order.max(1) } else { a.cols.nb }, ..a.cols }.mine(0..order);
        for k in pieces.filter(|k| a.rows.owns(k.start)) {
            self.urgent.copy_matrix(&a.part(k.clone(), k.clone()).diagonal(), &landing.block(.., k))?;
        }
        self.urgent.sync()?;
        let mine = landing.buffer().read().iter().map(|value| value.widen()).collect();
        Ok(self.sum_vectors(vec![mine])?.remove(0))
    }

    /// Adds this rank's rows of some vectors, which are on the device, to the whole vectors.
    pub(crate) fn add_rows<T: Scalar, W: Scalar>(
        &self,
        axis: Axis,
        rows: &MatrixView<T>,
        whole: &mut [Vec<W>],
    ) -> Result<()> {
        let landing = self.urgent.pinned::<T>((rows.rows(), rows.cols()))?;
        self.urgent.copy_matrix(rows, &landing).and_then(|()| self.urgent.sync())?;
        for (vector, column) in whole.iter_mut().zip(landing.buffer().read().chunks(rows.rows().max(1))) {
            for (tile, values) in axis.mine(axis.all()).zip(column.chunks(axis.nb)) {
                vector[tile].iter_mut().zip(values).for_each(|(sum, value)| *sum += value.cast::<W>());
            }
        }
        Ok(())
    }

    pub(crate) fn sum_vectors<W: Scalar>(&self, mut vectors: Vec<Vec<W>>) -> Result<Vec<Vec<W>>> {
        assert!(W::TYPE.is_double());
        vectors.iter_mut().try_for_each(|vector| self.comm().sum(bytemuck::cast_slice_mut(vector)))?;
        Ok(vectors)
    }
}
