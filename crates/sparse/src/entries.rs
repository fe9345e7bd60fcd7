//! From entries in any order, on any rank, to each rank's rows.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use shakedown_backend::{Result, Scalar};
use shakedown_comm::Comm;

use crate::{Csr, Partition};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct Entry<T> {
    pub row: usize,
    pub column: usize,
    pub value: T,
}

/// Called by every rank. Returns this rank's entries by row and column. Repeats stay in the order of their senders.
pub(crate) fn to_owners<T: Pod + Send + Sync>(
    comm: &Comm,
    rows: &Partition,
    mut entries: Vec<Entry<T>>,
) -> Result<Vec<Entry<T>>> {
    if comm.size() > 1 {
        let mut parcels = BTreeMap::<usize, Vec<_>>::new();
        entries.into_iter().for_each(|entry| parcels.entry(rows.owner(entry.row)).or_default().push(entry));
        let arrived = comm.deliver(parcels)?;
        entries = Vec::with_capacity(arrived.values().map(|parcel| parcel.len()).sum());
        arrived.into_values().for_each(|parcel| entries.extend_from_slice(&parcel.read()));
    }
    entries.par_sort_by_key(|entry| (entry.row, entry.column));
    Ok(entries)
}

/// `rows` of a matrix from its sorted entries, among which there are no repeats.
pub(crate) fn compress<V: Pod + Sync, T: Scalar>(
    entries: &[Entry<V>],
    rows: std::ops::Range<usize>,
    width: usize,
    value_of: impl Fn(&Entry<V>) -> T + Sync + Send,
) -> Result<Csr<T, usize>> {
    let mut starts = shakedown_backend::host::zeroed::<usize>(rows.len() + 1)?;
    entries.iter().for_each(|entry| starts[entry.row - rows.start + 1] += 1);
    (0..rows.len()).for_each(|row| starts[row + 1] += starts[row]);
    let (columns, values) =
        (entries.par_iter().map(|entry| entry.column).collect(), entries.par_iter().map(value_of).collect());
    Ok(Csr { width, starts, columns, values })
}
