//! A distributed matrix times a few vectors that every rank has.

use std::ops::Range;

use itertools::Itertools;
use rayon::prelude::*;
use shakedown_backend::cpu::vectorized;
use shakedown_backend::{Backend, MatrixView, Result, Scalar, Stream, max_or_nan};
use shakedown_comm::Comm;

use crate::{Axis, Context, Generator, Matrix};

/// The most vectors at a time, and the rows that one thread takes. Their sums stay in its first-level cache.
pub(super) const WIDTH: usize = 16;
const HEIGHT: usize = 128;
/// Columns are summed in groups, which keeps the check's own rounding far below its tolerance.
const GROUP: usize = 128;

/// A few whole columns on the host.
pub(super) struct Columns<W> {
    height: usize,
    width: usize,
    values: Vec<W>,
}

impl<W: Scalar> Columns<W> {
    pub fn from_fn(height: usize, width: usize, element: impl Fn(usize, usize) -> W) -> Self {
        Self { height, width, values: (0..width).cartesian_product(0..height).map(|(j, i)| element(i, j)).collect() }
    }

    /// Called by every rank: some columns of a distributed matrix.
    pub fn gather<B: Backend, T: Scalar<Wide = W>>(
        context: &Context<B>,
        matrix: &Matrix<T>,
        columns: Range<usize>,
    ) -> Result<Self> {
        let mut whole = Self::from_fn(matrix.rows.len, columns.len(), |_, _| W::zero());
        let before = |end: usize| (0..matrix.local.cols()).take_while(|&j| matrix.cols.global_index(j) < end).count();
        for (i, j, value) in matrix.elements(context.stream(), before(columns.start)..before(columns.end))? {
            whole.values[i + (j - columns.start) * whole.height] = value.widen();
        }
        context.comm().sum(bytemuck::cast_slice_mut(&mut whole.values)).map(|()| whole)
    }

    pub fn at(&self, i: usize, j: usize) -> W {
        self.values[i + j * self.height]
    }

    /// The 1-norm.
    pub fn norm(&self) -> f64 {
        self.values
            .chunks(self.height.max(1))
            .map(|column| column.iter().map(|value| value.modulus()).sum())
            .fold(0.0, max_or_nan)
    }
}

pub(super) struct Product<W> {
    pub result: Columns<W>,
    /// The matrix's 1-norm.
    pub norm: f64,
}

/// One rank's share of a product, while it is summed.
struct Partial<'a, W> {
    cols: Axis,
    x: &'a Columns<W>,
    /// Runs of at most `HEIGHT` rows: where each is stored, where it is in the matrix, and its sums for each vector.
    runs: Vec<(usize, Range<usize>, Vec<[W; HEIGHT]>)>,
    column_norms: Vec<f64>,
    height: usize,
}

impl<'a, W: Scalar> Partial<'a, W> {
    fn new((rows, cols): (Axis, Axis), x: &'a Columns<W>) -> Self {
        let runs_of = |tile| {
            let (stored, global) = (rows.local(tile..tile + 1), rows.global(tile));
            let run = move |(stored, first): (usize, usize)| {
                (stored, first..global.end.min(first + HEIGHT), vec![[W::zero(); HEIGHT]; x.width])
            };
            stored.zip(rows.global(tile)).step_by(HEIGHT).map(run)
        };
        Self {
            cols,
            x,
            runs: rows.mine(0..rows.tiles()).flat_map(runs_of).collect(),
            column_norms: vec![0.0; cols.len],
            height: rows.len,
        }
    }

    /// Adds some stored columns. `element` gets a position, as stored and in the matrix.
    fn add(&mut self, columns: Range<usize>, element: impl Fn((usize, usize), (usize, usize)) -> W + Copy + Sync) {
        let (cols, x, zeros) = (self.cols, self.x, || vec![0.0; columns.len()]);
        let add_run = |mut norms: Vec<f64>, (stored, rows, totals): &mut (usize, Range<usize>, Vec<[W; HEIGHT]>)| {
            let (stored, rows) = (*stored, rows.clone());
            for (group, norms) in columns.clone().step_by(GROUP).zip(norms.chunks_mut(GROUP)) {
                let (mut sums, mut column) = (vec![[W::zero(); HEIGHT]; x.width], [W::zero(); HEIGHT]);
                for (j, norm) in (group..).zip(norms) {
                    let (global_j, first, values) = (cols.global_index(j), rows.start, &mut column[..rows.len()]);
                    vectorized(
                        #[inline(always)]
                        move || {
                            for (i, value) in values.iter_mut().enumerate() {
                                *value = element((stored + i, j), (first + i, global_j));
                            }
                        },
                    );
                    *norm += add_multiples(&column, |vector| x.at(global_j, vector), &mut sums);
                }
                totals.as_flattened_mut().iter_mut().zip(sums.as_flattened()).for_each(|(total, &sum)| *total += sum);
            }
            norms
        };
        let norms = self
            .runs
            .par_iter_mut()
            .fold(zeros, add_run)
            .reduce(zeros, |a, b| a.into_iter().zip(b).map(|(a, b)| a + b).collect());
        columns.zip(norms).for_each(|(j, norm)| self.column_norms[cols.global_index(j)] = norm);
    }

    fn finish(mut self, comm: &Comm) -> Result<Product<W>> {
        let mut result = Columns::from_fn(self.height, self.x.width, |_, _| W::zero());
        for (_, rows, totals) in &self.runs {
            for (column, totals) in result.values.chunks_mut(self.height).zip(totals) {
                column[rows.clone()].copy_from_slice(&totals[..rows.len()]);
            }
        }
        comm.sum(bytemuck::cast_slice_mut(&mut result.values))?;
        comm.sum(&mut self.column_norms)?;
        Ok(Product { result, norm: self.column_norms.into_iter().fold(0.0, max_or_nan) })
    }
}

/// Adds a multiple of `column` to each of `sums`, and returns the column's 1-norm.
fn add_multiples<W: Scalar>(column: &[W; HEIGHT], factor_of: impl Fn(usize) -> W, sums: &mut [[W; HEIGHT]]) -> f64 {
    vectorized(
        #[inline(always)]
        || {
            let (column, mut norms) = (*column, [0.0; 8]);
            for (vector, sums) in sums.iter_mut().enumerate() {
                let factor = factor_of(vector);
                for i in 0..HEIGHT {
                    sums[i] += column[i] * factor;
                }
            }
            for values in column.as_chunks::<8>().0 {
                for lane in 0..8 {
                    norms[lane] += values[lane].modulus();
                }
            }
            norms.iter().sum()
        },
    )
}

/// Called by every rank: a generated matrix of type `T`, dealt as `axes` say, times `x`.
pub(super) fn of_generated<T: Scalar>(
    comm: &Comm,
    matrix: Generator,
    axes: (Axis, Axis),
    x: &Columns<T::Wide>,
) -> Result<Product<T::Wide>> {
    let mut partial = Partial::new(axes, x);
    partial.add(0..axes.1.local_len(), move |_, (i, j)| matrix.at::<T>(i, j).widen());
    partial.finish(comm)
}

/// Called by every rank: a matrix on the devices times `x`. It comes to the host a strip at a time.
pub(super) fn of_stored<B: Backend, T: Scalar>(
    context: &Context<B>,
    matrix: &Matrix<T>,
    x: &Columns<T::Wide>,
) -> Result<Product<T::Wide>> {
    let (height, width) = (matrix.local.rows(), matrix.local.cols());
    let (mut partial, landing) =
        (Partial::new((matrix.rows, matrix.cols), x), context.backend().alloc_pinned::<T>(height * width.min(GROUP))?);
    for first in (0..width).step_by(GROUP) {
        let strip = first..width.min(first + GROUP);
        context
            .stream()
            .copy_matrix(&matrix.local.block(.., strip.clone()), &MatrixView::packed(&landing, height, strip.len()))?;
        context.stream().sync()?;
        let values = &*landing.read();
        partial.add(strip, move |(i, j), _| values[i + (j - first) * height].widen());
    }
    partial.finish(context.comm())
}
