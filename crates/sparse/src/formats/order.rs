//! Putting shuffled rows back beside those that use the same part of x.
//!
//! A product then has one scattered read for each row, to put y back in order, and not one for nearly every entry.

use itertools::Itertools;
use rayon::prelude::*;
use shakedown_backend::{Result, Scalar, host};

use super::choice::sample;
use crate::Csr;

/// The middle column, which a few stray entries do not move.
fn centre<T>(matrix: &Csr<T, u32>, row: usize) -> u32 {
    let columns = matrix.row(row).0;
    columns.get(columns.len() / 2).copied().unwrap_or(0)
}

/// Whether most rows keep to a narrow part of x, which is far from that of the next row.
fn is_shuffled<T: Scalar>(matrix: &Csr<T, u32>) -> bool {
    /// An x that fits a first-level cache can be read in any order.
    const NEAR_BYTES: usize = 256 << 10;
    let is_apart = |row: usize| {
        let columns = matrix.row(row).0;
        let gap = centre(matrix, row).abs_diff(centre(matrix, row + 1));
        let spread = columns.get(columns.len() / 4).zip(columns.iter().nth_back(columns.len() / 4));
        columns.len() > 2
            && gap as usize * size_of::<T>() > NEAR_BYTES
            && spread.is_some_and(|(low, high)| gap / 2 > high - low)
    };
    let verdicts = sample(matrix.rows().saturating_sub(1), 1, 256).map(|rows| is_apart(rows.start)).collect_vec();
    2 * verdicts.iter().filter(|&&is_apart| is_apart).count() > verdicts.len()
}

/// A matrix with its rows sorted, and the place in it of each row of the original.
pub(super) type Reordered<T> = (Csr<T, u32>, Vec<u32>);

pub(super) fn restored<T: Scalar>(matrix: &Csr<T, u32>) -> Result<Option<Reordered<T>>> {
    if !is_shuffled(matrix) {
        return Ok(None);
    }
    let mut keyed: Vec<_> =
        (0..matrix.rows()).into_par_iter().map(|row| u64::from(centre(matrix, row)) << 32 | row as u64).collect();
    keyed.par_sort_unstable();
    let order: Vec<_> = keyed.into_par_iter().map(|key| key as u32).collect();
    let old_row = |row: usize| matrix.row(order[row] as usize);
    let copy = |row, columns: &mut [u32], values: &mut [T]| {
        columns.copy_from_slice(old_row(row).0);
        values.copy_from_slice(old_row(row).1);
    };
    let mut places = host::zeroed(order.len())?;
    order.iter().zip(0..).for_each(|(&row, place)| places[row as usize] = place);
    Ok(Some((Csr::build((matrix.rows(), matrix.width), |row| old_row(row).0.len(), copy)?, places)))
}
