//! Host loops that touch each element of a matrix once.

use faer::MatMut;
use itertools::Either;
use rayon::prelude::*;
use shakedown_backend::cpu::{GRAIN, vectorized};
use shakedown_backend::{Buffer, MatrixView, Scalar};

use crate::kernels::{Combination, Part, Rows};
use crate::{Generator, Matrix};

/// Visits the stored columns in parallel.
fn for_each_column<T: Scalar>(a: &MatrixView<T>, visit: impl Fn(usize, &mut [T]) + Sync) {
    let (mut stored, height) = (a.write(), a.stored().rows().max(1));
    let columns = stored.columns_mut().into_par_iter().with_min_len(GRAIN.div_ceil(height));
    columns.enumerate().for_each(|(j, column)| visit(j, column));
}

fn is_same<F: Scalar, T: Scalar>(a: &MatrixView<F>, b: &MatrixView<T>) -> bool {
    a.buffer().as_ptr().addr() == b.buffer().as_ptr().addr()
}

pub fn generate<T: Scalar>(generator: Generator, &Matrix { rows, cols, ref local, .. }: &Matrix<T>) {
    for_each_column(local, |j, column| {
        for (tile, values) in rows.mine(rows.all()).zip(column.chunks_mut(rows.nb)) {
            generator.fill::<T, T>((tile.start, cols.global_index(j)), false, values);
        }
    });
}

pub fn set<T: Scalar>(a: &MatrixView<T>, part: Part, [off_diagonal, diagonal]: [T; 2]) {
    for_each_column(a, |j, column| {
        let rows = part.rows(0..column.len(), j);
        column[rows.clone()].fill(off_diagonal);
        if rows.contains(&j) {
            column[j] = diagonal;
        }
    });
}

pub fn combine<F: Scalar, T: Scalar>(from: &MatrixView<F>, to: &MatrixView<T>, how: &Combination<T>, transposes: bool) {
    /// Columns go in bunches, and rows in runs, so that a transposed read stays in the cache.
    const BUNCH: usize = 32;
    let (source, mut target, height) = ((!is_same(from, to)).then(|| from.read()), to.write(), to.rows());
    let [row_scales, column_scales] =
        [&how.row_scales, &how.column_scales].map(|scales| scales.as_ref().map(Buffer::read));
    let (source, run) = (source.as_ref().map(|source| source.as_ref()), if transposes { 256 } else { 2048 });
    let (row_scales, column_scales) = (row_scales.as_deref(), column_scales.as_deref());
    let (mut columns, &Combination { alpha, adds, is_conjugated, part, .. }) = (target.columns_mut(), how);
    let bunches = columns.par_chunks_mut(BUNCH).with_min_len(GRAIN.div_ceil(BUNCH * height));
    bunches.enumerate().for_each(|(bunch, columns)| {
        let mut read = Vec::<F>::new();
        for top in (0..height).step_by(run) {
            for (j, column) in (bunch * BUNCH..).zip(columns.iter_mut()) {
                let rows = part.rows(top..height.min(top + run), j);
                let (column, scale) = (&mut column[rows.clone()], column_scales.map(|scales| scales[j]));
                read.clear();
                match source {
                    None => read.extend(column.iter().map(|value| value.cast::<F>())),
                    Some(source) if transposes => read.extend(source.get(j, rows.clone()).iter().copied()),
                    Some(source) => read.extend(source.get(rows.clone(), j).try_as_col_major().unwrap().as_slice()),
                }
                vectorized(
                    #[inline(always)]
                    || {
                        let scaled = |value: &mut F, by: f64| *value = F::from_parts(value.re() * by, value.im() * by);
                        if let Some(scales) = row_scales {
                            read.iter_mut().zip(&scales[rows]).for_each(|(value, &by)| scaled(value, by));
                        }
                        if let Some(by) = scale {
                            read.iter_mut().for_each(|value| scaled(value, by));
                        }
                        for (old, &value) in column.iter_mut().zip(&read) {
                            let new = alpha * if is_conjugated { value.conjugate() } else { value }.cast::<T>();
                            *old = if adds { *old + new } else { new };
                        }
                    },
                );
            }
        }
    });
}

pub fn take_adjoint<T: Scalar>(mut a: MatMut<T>) {
    if a.nrows() <= 1 {
        return a.as_mut().col_iter_mut().for_each(|mut column| column[0] = column[0].conjugate());
    }
    let (half, is_large) = (a.nrows() / 2, a.nrows() * a.nrows() > GRAIN);
    let (first, above, below, last) = a.split_at_mut(half, half);
    swap_conjugates(below, above.transpose_mut());
    both(is_large, || take_adjoint(first), || take_adjoint(last));
}

/// By halves, until both fit the cache whichever way they lie.
fn swap_conjugates<'a, T: Scalar>(a: MatMut<'a, T>, b: MatMut<'a, T>) {
    let (rows, cols) = a.shape();
    if rows * cols <= 1024 {
        return faer::zip!(a, b).for_each(|faer::unzip!(a, b)| (*a, *b) = (b.conjugate(), a.conjugate()));
    }
    let halves = |matrix| {
        if rows > cols {
            MatMut::split_at_row_mut(matrix, rows / 2)
        } else {
            MatMut::split_at_col_mut(matrix, cols / 2)
        }
    };
    let (a, b) = (halves(a), halves(b));
    both(rows * cols > GRAIN, || swap_conjugates(a.0, b.0), || swap_conjugates(a.1, b.1));
}

fn both(in_parallel: bool, first: impl FnOnce() + Send, second: impl FnOnce() + Send) {
    if in_parallel {
        rayon::join(first, second);
    } else {
        first();
        second();
    }
}

pub fn move_rows<T: Scalar>(from: &Rows<T>, to: &Rows<T>) {
    let indices = |rows: &Rows<T>| match &rows.list {
        Some(list) => list.read().iter().map(|&row| row as usize).collect(),
        None => (0..rows.len()).collect::<Vec<_>>(),
    };
    let (sources, targets, width) = (indices(from), indices(to), to.matrix.cols());
    if sources.is_empty() || width == 0 {
        return;
    }
    let (source, mut target) = ((!is_same(&from.matrix, &to.matrix)).then(|| from.matrix.read()), to.matrix.write());
    let strip = if to.matrix.is_adjoint() { 128 } else { 16 };
    let strips = match to.matrix.is_adjoint() {
        true => Either::Left(target.as_mut().par_row_chunks_mut(strip)),
        false => Either::Right(target.as_mut().par_col_chunks_mut(strip)),
    };
    strips.enumerate().for_each(|(number, mut strip_of_target)| {
        let (first, mut held) = (number * strip, Vec::new());
        if to.matrix.is_adjoint() {
            let len = strip_of_target.nrows();
            for &row in &sources {
                held.extend(match &source {
                    Some(source) => &source.column(row)[first..first + len],
                    None => strip_of_target.as_ref().col(row).try_as_col_major().unwrap().as_slice(),
                });
            }
            for (&row, values) in targets.iter().zip(held.chunks(len)) {
                strip_of_target
                    .as_mut()
                    .col_mut(row)
                    .try_as_col_major_mut()
                    .unwrap()
                    .as_slice_mut()
                    .copy_from_slice(values);
            }
        } else {
            for (j, column) in (first..).zip(strip_of_target.col_iter_mut()) {
                let column = column.try_as_col_major_mut().unwrap().as_slice_mut();
                let read = source.as_ref().map_or(&*column, |source| source.column(j));
                held.clear();
                held.extend(sources.iter().map(|&row| read[row]));
                targets.iter().zip(&held).for_each(|(&row, &value)| column[row] = value);
            }
        }
    });
}
