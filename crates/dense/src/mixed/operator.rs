//! A matrix in double precision, as refinement uses it: times vectors that every rank has, and narrowed.

use std::ops::Range;

use shakedown_backend::{Backend, Blas, Buffer, MatrixView, Result, Scalar, Stream};

use super::Scaling;
use crate::kernels::Combination;
use crate::lane::Scratch;
use crate::{Axis, Context, DenseKernels, Matrix, Part};

/// Some local rows and columns. One that is mirrored also stands for its adjoint across the diagonal.
struct Block<T> {
    values: MatrixView<T>,
    rows: Range<usize>,
    cols: Range<usize>,
    is_mirrored: bool,
}

pub(super) struct Operator<'a, B: Backend, T> {
    pub context: &'a Context<'a, B>,
    pub a: Matrix<T>,
    is_hermitian: bool,
    blocks: Vec<Block<T>>,
}

impl<'a, B: Backend<Stream: DenseKernels>, T: Scalar> Operator<'a, B, T> {
    pub fn general(context: &'a Context<'a, B>, a: &Matrix<T>) -> Self {
        let whole = Block { values: a.local.clone(), rows: 0..a.local.rows(), cols: 0..a.local.cols(), is_mirrored: false };
        Self { context, a: a.clone(), is_hermitian: false, blocks: vec![whole] }
    }

    /// From the lower triangle. The diagonal tiles are copied, to fill their other halves.
    pub fn hermitian(context: &'a Context<'a, B>, a: &Matrix<T>) -> Result<Self> {
        let (lane, mut blocks) = (&context.urgent, Vec::new());
        let copies = lane.matrix::<T>(Scratch::DiagonalTiles, (a.cols.nb.min(a.cols.len), a.local.cols()))?;
        for k in a.cols.mine(a.cols.all()) {
            let (below, cols) = (a.rows.from(k.end), a.cols.local(k.clone()));
            if a.rows.owns(k.start) {
                let (tile, values) = (a.part(k.clone(), k.clone()), copies.block(..k.len(), cols.clone()));
                lane.combine(&tile, &values, Combination { part: Part::Lower, ..Combination::copy() })?;
                lane.combine(&tile.adjoint(), &values, Combination { part: Part::StrictlyUpper, ..Combination::copy() })?;
                blocks.push(Block { values, rows: a.rows.local(k.clone()), cols: cols.clone(), is_mirrored: false });
            }
            blocks.push(Block { values: a.part(below.clone(), k), rows: a.rows.local(below), cols, is_mirrored: true });
        }
        Ok(Self { context, a: a.clone(), is_hermitian: true, blocks })
    }

    pub fn times(&self, x: &[Vec<T>]) -> Result<Vec<Vec<T>>> {
        let lane = &self.context.urgent;
        lane.span("residual", || self.apply(x, false, |a, x, y| lane.gemm(T::one(), a, x, T::one(), y)))
    }

    /// |A| x, or |A|ᵀ x.
    pub fn magnitudes_times(&self, x: Vec<f64>, is_adjoint: bool) -> Result<Vec<f64>> {
        let lane = &self.context.urgent;
        let add = |a: &MatrixView<T>, x: &MatrixView<f64>, y: &MatrixView<f64>| lane.add_magnitudes(a, x.buffer(), y.buffer());
        lane.span("norms", || Ok(self.apply(&[x], is_adjoint, add)?.remove(0)))
    }

    /// `add` queues y += f(block) x.
    fn apply<V: Scalar>(
        &self,
        x: &[Vec<V>],
        is_adjoint: bool,
        add: impl Fn(&MatrixView<T>, &MatrixView<V>, &MatrixView<V>) -> Result<()>,
    ) -> Result<Vec<Vec<V>>> {
        let (Self { context, a, .. }, lane) = (self, &self.context.urgent);
        // Each way through the blocks has its own input and output.
        let way = |from: Axis, to: Axis, room: usize| -> Result<_> {
            let [input, output] =
                [(from, room), (to, room + 1)].map(|(axis, room)| lane.matrix(Scratch::Vector(room), (axis.local_len(), x.len())));
            let (input, output) = (input?, output?);
            context.upload_rows(from, x, &input)?;
            lane.fill_bytes(output.buffer(), 0).map(|()| (input, output, to))
        };
        let forward = (self.is_hermitian || !is_adjoint).then(|| way(a.cols, a.rows, 0)).transpose()?;
        let backward = (self.is_hermitian || is_adjoint).then(|| way(a.rows, a.cols, 2)).transpose()?;
        for Block { values, rows, cols, is_mirrored } in self.blocks.iter().filter(|block| !block.values.is_empty()) {
            if let Some((input, output, _)) = &forward {
                add(values, &input.block(cols.clone(), ..), &output.block(rows.clone(), ..))?;
            }
            if let Some((input, output, _)) = backward.as_ref().filter(|_| *is_mirrored || !self.is_hermitian) {
                add(&values.adjoint(), &input.block(rows.clone(), ..), &output.block(cols.clone(), ..))?;
            }
        }
        let mut y = vec![vec![V::zero(); a.rows.len]; x.len()];
        forward.iter().chain(&backward).try_for_each(|(_, output, axis)| context.add_rows(*axis, output, &mut y))?;
        context.sum_vectors(y)
    }

    /// The scaled matrix in single precision. A general one is stored by rows, which makes its swaps cheap.
    pub fn narrowed(&self, scaling: &Scaling) -> Result<Matrix<T::Narrow>> {
        let (Self { a, .. }, lane) = (self, &self.context.urgent);
        let upload = |axis: Axis, scales: &[f64], room| -> Result<Buffer<f64>> {
            let room = lane.scratch(Scratch::Vector(room), axis.local_len())?;
            lane.copy(&Buffer::from(axis.select(scales)), &room).map(|()| room)
        };
        let (row_scales, column_scales) = (upload(a.rows, &scaling.rows, 0)?, upload(a.cols, &scaling.columns, 1)?);
        let by_rows = !self.is_hermitian && crate::knob("K_BYROWS", 1) == 1;
        let local = lane.oriented(Scratch::Narrowed, (a.local.rows(), a.local.cols()), by_rows)?;
        for Block { values, rows, cols, .. } in &self.blocks {
            let (row_scales, column_scales) = (Some(row_scales.slice(rows.clone())), Some(column_scales.slice(cols.clone())));
            let how = Combination { row_scales, column_scales, ..Combination::copy() };
            lane.combine(values, &local.block(rows.clone(), cols.clone()), how)?;
        }
        Ok(Matrix { grid: a.grid, rows: a.rows, cols: a.cols, local })
    }
}
