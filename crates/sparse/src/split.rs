//! Separating a rank's rows into the columns that it owns and those that it must fetch.

use std::ops::Range;

use rayon::prelude::*;
use shakedown_backend::{Error, Result, Scalar};

use crate::csr::ROWS_A_TASK;
use crate::{Csr, Partition};

/// A rank's rows, with 32-bit column numbers of its own.
pub struct Split<T> {
    /// Every row, on this rank's part of x.
    pub local: Csr<T, u32>,
    /// The `boundary` rows, on the `halo`.
    pub remote: Csr<T, u32>,
    /// The rows that have a remote entry.
    pub boundary: Vec<u32>,
    /// The global numbers of the remote columns, ascending, so that each owner's message lands in place.
    pub halo: Vec<usize>,
}

/// Refuses a rank's rows, columns or halo where they would not fit the kernels' 32-bit numbers.
pub(crate) fn check_local_size(what: &str, count: usize) -> Result<()> {
    const LIMIT: usize = 2_000_000_000;
    if count > LIMIT {
        return Err(Error::input(format!(
            "a rank would have {count} {what}, past the limit of {LIMIT}: use more ranks"
        )));
    }
    Ok(())
}

/// A range needs no packing, which is worth a somewhat longer message.
fn without_small_gaps(columns: &[usize]) -> Vec<usize> {
    let range = columns[0]..columns[columns.len() - 1] + 1;
    if 4 * range.len() <= 5 * columns.len() { range.collect() } else { columns.to_vec() }
}

impl<T: Scalar> Split<T> {
    /// With `owners`, the halo takes a whole range from any of them where it needs most of that range anyway.
    pub fn new(rows: &Csr<T, usize>, owned: Range<usize>, owners: Option<&Partition>) -> Result<Self> {
        check_local_size("rows", rows.rows())?;
        check_local_size("columns", owned.len())?;
        let own_part = |row: usize| match rows.row(row).0 {
            all @ [first, .., last] if owned.contains(first) && owned.contains(last) => 0..all.len(),
            all => {
                all.partition_point(|&column| column < owned.start)..all.partition_point(|&column| column < owned.end)
            }
        };
        let local = Csr::build(
            (rows.rows(), owned.len()),
            |row| own_part(row).len(),
            |row, columns, values| {
                let (global, part) = (rows.row(row), own_part(row));
                columns
                    .iter_mut()
                    .zip(&global.0[part.clone()])
                    .for_each(|(own, global)| *own = (global - owned.start) as u32);
                values.copy_from_slice(&global.1[part]);
            },
        )?;

        let remote_count = |row: u32| rows.row(row as usize).0.len() - local.row(row as usize).0.len();
        let every_row = (0..rows.rows() as u32).into_par_iter().with_min_len(ROWS_A_TASK);
        let boundary: Vec<_> = every_row.filter(|&row| remote_count(row) > 0).collect();
        let remote_entries = |row: u32| {
            let (columns, values) = rows.row(row as usize);
            columns.iter().zip(values).filter(|(column, _)| !owned.contains(column))
        };
        let mut halo: Vec<_> =
            boundary.par_iter().flat_map_iter(|&row| remote_entries(row).map(|(column, _)| *column)).collect();
        halo.par_sort_unstable();
        halo.dedup();
        if let Some(owners) = owners {
            halo = halo.chunk_by(|a, b| owners.owner(*a) == owners.owner(*b)).flat_map(without_small_gaps).collect();
        }
        halo.shrink_to_fit();
        check_local_size("remote columns", halo.len())?;
        let remote = Csr::build(
            (boundary.len(), halo.len()),
            |i| remote_count(boundary[i]),
            |i, columns, values| {
                for (k, (column, value)) in remote_entries(boundary[i]).enumerate() {
                    (columns[k], values[k]) = (halo.partition_point(|known| known < column) as u32, *value);
                }
            },
        )?;
        Ok(Self { local, remote, boundary, halo })
    }
}
