//! Diagonal storage, for stencils: only values are read, with no index for each entry.
//!
//! Rows are cut into strips, and each strip holds its part of every diagonal, so that a product reads one stream.

use rayon::prelude::*;
use shakedown_backend::{Backend, Buffer, Result, Scalar, host};

use super::Tuning;
use crate::Csr;
use crate::csr::{ROWS_A_TASK, ranges};

const MOST_DIAGONALS: usize = 128;
/// The threads of a GPU block, each of which loads 16 bytes of a diagonal. `kernels/products.cu` has the same.
pub(super) const THREADS: usize = 256;

#[derive(Clone)]
pub(super) struct Diagonals<T> {
    /// Column minus row, ascending.
    pub offsets: Buffer<i32>,
    pub values: Buffer<T>,
}

/// The rows of a strip.
pub(super) const fn strip_rows<T>() -> usize {
    THREADS * 16 / size_of::<T>()
}

/// Fills the places that hold no entry. Kernels skip it, so that it cannot turn an infinite x into NaN. Stored zeros
/// are all made positive.
pub(super) fn padding<T: Scalar>() -> T {
    T::from_real(-0.0)
}

/// The matrix's diagonals, if they are few, and so full that they take less room than compressed rows.
pub(super) fn offsets_if_suited<T: Scalar>(matrix: &Csr<T, u32>) -> Option<Vec<i32>> {
    let most = MOST_DIAGONALS.min(matrix.nonzeros() * (size_of::<T>() + 4) / (matrix.rows() * size_of::<T>()).max(1));
    let merge = |mut known: Vec<i32>, more: &mut dyn Iterator<Item = i32>| {
        for offset in more {
            if let Err(position) = known.binary_search(&offset) {
                known.insert(position, offset);
                (known.len() <= most).then_some(())?;
            }
        }
        Some(known)
    };
    let of_task = |rows: std::ops::Range<usize>| {
        rows.into_iter().try_fold(Vec::new(), |known, row| {
            let offsets = || matrix.row(row).0.iter().map(|&column| column as i32 - row as i32);
            if offsets().eq(known.iter().copied()) { Some(known) } else { merge(known, &mut offsets()) }
        })
    };
    let tasks: Vec<_> = ranges(matrix.rows(), 16 * ROWS_A_TASK).collect();
    let offsets =
        tasks.into_par_iter().map(of_task).try_reduce(Vec::new, |left, right| merge(left, &mut right.into_iter()));
    offsets.filter(|offsets| !offsets.is_empty())
}

impl<T: Scalar> Diagonals<T> {
    pub fn new(backend: &impl Backend, matrix: &Csr<T, u32>, offsets: Vec<i32>, tuning: Tuning) -> Result<Self> {
        let (height, lanes) = (strip_rows::<T>(), strip_rows::<T>() / THREADS);
        let mut values = host::zeroed::<T>(matrix.rows().next_multiple_of(height) * offsets.len())?;
        values.par_chunks_mut(height * offsets.len()).enumerate().for_each(|(strip, values)| {
            values.fill(padding());
            for (i, row) in (strip * height..matrix.rows()).take(height).enumerate() {
                // A thread's 16 bytes are for rows THREADS apart, so that its loads of x coalesce too.
                let (place, mut diagonal) = (if tuning.interleave { i % THREADS * lanes + i / THREADS } else { i }, 0);
                let (columns, entries) = matrix.row(row);
                for (&column, &value) in columns.iter().zip(entries) {
                    while offsets[diagonal] != column as i32 - row as i32 {
                        diagonal += 1;
                    }
                    values[diagonal * height + place] = value + T::zero();
                }
            }
        });
        Ok(Self { offsets: backend.upload(offsets)?, values: backend.upload(values)? })
    }
}
