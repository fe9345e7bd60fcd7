//! The sparse kernels on the CPU.

use rayon::prelude::*;
use shakedown_backend::cpu::{CpuStream, GRAIN, vectorized};
use shakedown_backend::{Buffer, Error, Result, Scalar};

use super::diagonals::{self, Diagonals};
use super::{Block, Rows, SparseKernels, Storage, Tuning};
use crate::csr::ROWS_A_TASK;

impl SparseKernels for CpuStream {
    fn tuning(&self) -> Tuning {
        Tuning { interleave: false, panels: None }
    }

    fn multiply<T: Scalar>(&self, a: &Block<T>, x: &Buffer<T>, y: &Buffer<T>) -> Result<()> {
        let (x, y) = (x.clone(), y.clone());
        match a.storage_for(&x, &y).clone() {
            Storage::Diagonals(a) => self.launch(move || by_diagonals(&a, &x.read(), &mut y.write())),
            Storage::Rows(a) => self.launch(move || by_rows(&a, &x.read(), &mut y.write())),
            Storage::Panels(_) => Err(Error::runtime("this block was stored for a GPU")),
        }
    }

    fn gather<T: Scalar>(&self, from: &Buffer<T>, indices: &Buffer<u32>, to: &Buffer<T>) -> Result<()> {
        let (from, indices, to) = (from.clone(), indices.clone(), to.clone());
        self.launch(move || {
            let (from, indices, mut to) = (from.read(), indices.read(), to.write());
            to.par_iter_mut().zip(&*indices).with_min_len(GRAIN).for_each(|(to, &index)| *to = from[index as usize]);
        })
    }

    fn scatter_add<T: Scalar>(&self, from: &Buffer<T>, indices: &Buffer<u32>, to: &Buffer<T>) -> Result<()> {
        let (from, indices, to) = (from.clone(), indices.clone(), to.clone());
        self.launch(move || {
            let to = &mut *to.write();
            indices.read().iter().zip(from.read().iter()).for_each(|(&index, &value)| to[index as usize] += value);
        })
    }
}

fn by_rows<T: Scalar>(a: &Rows<T>, x: &[T], y: &mut [T]) {
    let (starts, columns, values) = (&*a.starts.read(), &*a.columns.read(), &*a.values.read());
    y.par_chunks_mut(ROWS_A_TASK).enumerate().for_each(|(task, y)| {
        for (y, row) in y.iter_mut().zip(starts[task * ROWS_A_TASK..].windows(2)) {
            let entries = columns[row[0]..row[1]].iter().zip(&values[row[0]..row[1]]);
            *y = entries.fold(T::zero(), |sum, (&column, &value)| sum + value * x[column as usize]);
        }
    });
}

fn by_diagonals<T: Scalar>(a: &Diagonals<T>, x: &[T], y: &mut [T]) {
    let (offsets, values, height) = (&*a.offsets.read(), &*a.values.read(), diagonals::strip_rows::<T>());
    let strips = y.par_chunks_mut(height).zip(values.par_chunks(height * offsets.len())).enumerate();
    strips.for_each(|(strip, (y, values))| {
        vectorized(
            #[inline(always)]
            move || {
                y.fill(T::zero());
                for (&offset, values) in offsets.iter().zip(values.chunks(height)) {
                    let first_column = (strip * height) as isize + offset as isize;
                    let skipped = (-first_column).clamp(0, y.len() as isize) as usize;
                    let x = &x[first_column.clamp(0, x.len() as isize) as usize..];
                    for ((y, value), &x) in y[skipped..].iter_mut().zip(&values[skipped..]).zip(x) {
                        let is_padding = bytemuck::bytes_of(value) == bytemuck::bytes_of(&diagonals::padding::<T>());
                        *y += *value * if is_padding { T::zero() } else { x };
                    }
                }
            },
        )
    });
}
