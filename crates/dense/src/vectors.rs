//! A few whole columns on the host, the same on every rank.

use std::ops::Range;

use itertools::Itertools;
use shakedown_backend::{Backend, Buffer, MatrixView, Result, Scalar, Stream};

use crate::{Axis, Context, DenseKernels, Matrix};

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
    pub(crate) fn scatter<T: Scalar>(&self, whole: &[Vec<T>], a: &Matrix<T>, columns: Range<usize>) -> Result<()> {
        for tile in a.cols.mine(columns.clone()) {
            let sources = &whole[tile.start - columns.start..tile.end - columns.start];
            self.upload_rows(a.rows, sources, &a.part(a.rows.all(), tile))?;
        }
        self.urgent.sync()
    }

    /// Queues a copy of this rank's rows of some vectors to the device.
    pub(crate) fn upload_rows<T: Scalar>(&self, axis: Axis, whole: &[Vec<T>], rows: &MatrixView<T>) -> Result<()> {
        let mine = Buffer::from(whole.iter().map(|vector| axis.select(vector)).concat());
        self.urgent.copy_matrix(&MatrixView::packed(&mine, rows.rows(), rows.cols()), rows)
    }

    /// Called by every rank: the diagonal of a matrix as it is stored.
    pub(crate) fn diagonal<T: Scalar>(&self, a: &Matrix<T>) -> Result<Vec<T::Wide>> {
        let order = a.rows.len.min(a.cols.len);
        let landing = MatrixView::packed(&Buffer::on_host(order)?, 1, order);
        for k in a.cols.mine(0..order).filter(|k| a.rows.owns(k.start)) {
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
        let landing = MatrixView::packed(&Buffer::on_host(rows.rows() * rows.cols())?, rows.rows(), rows.cols());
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
