//! Compressed rows, for any matrix. Rows are grouped into tiles of about equal work, and a long one is cut into several.

use bytemuck::{Pod, Zeroable};
use shakedown_backend::{Backend, Buffer, Result, Scalar, host};

use crate::Csr;
use crate::csr::{joined, ranges};

/// The most entries, and the most rows, of a tile. `kernels/products.cu` has the same.
const TILE: usize = 1024;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Tile {
    pub first_entry: usize,
    pub entries: u32,
    pub first_row: u32,
    /// Of the pieces of a long row, only the first counts it.
    pub rows: u32,
    pub piece: u32,
    pub pieces: u32,
    longest_row: u32,
}

#[derive(Clone)]
pub(super) struct Rows<T> {
    pub tiles: Buffer<Tile>,
    /// Where each row ends, within its tile.
    pub ends: Buffer<u16>,
    pub columns: Buffer<u32>,
    pub values: Buffer<T>,
    /// Room for each tile's sum, and for counting the finished pieces of each long row.
    pub partials: Buffer<T>,
    pub arrivals: Buffer<u32>,
}

impl<T: Scalar> Rows<T> {
    pub fn new(backend: &impl Backend, matrix: &Csr<T, u32>) -> Result<Self> {
        let (mut tiles, mut ends, mut first) = (Vec::new(), host::zeroed::<u16>(matrix.rows())?, 0);
        while first < matrix.rows() {
            let (start, candidates) =
                (matrix.starts[first], &matrix.starts[first + 1..=matrix.rows().min(first + TILE)]);
            let rows = candidates.partition_point(|end| end - start <= TILE).max(1);
            ends[first..]
                .iter_mut()
                .zip(&candidates[..rows])
                .for_each(|(own, end)| *own = (end - start).min(TILE) as u16);
            let longest_row = (first..first + rows).map(|row| matrix.row(row).0.len()).max().unwrap_or(0);
            let entries = candidates[rows - 1] - start;
            tiles.extend(ranges(entries.max(1), TILE).enumerate().map(|(piece, within)| Tile {
                first_entry: start + within.start,
                entries: within.len().min(entries) as u32,
                first_row: first as u32,
                rows: if piece == 0 { rows as u32 } else { 0 },
                piece: piece as u32,
                pieces: entries.div_ceil(TILE).max(1) as u32,
                longest_row: longest_row.min(TILE) as u32,
            }));
            first += rows;
        }
        Ok(Self {
            partials: backend.alloc(tiles.len())?,
            arrivals: backend.upload(vec![0; tiles.len()])?,
            tiles: backend.upload(tiles)?,
            ends: backend.upload(ends)?,
            columns: backend.upload(joined(&[&matrix.columns])?)?,
            values: backend.upload(joined(&[&matrix.values])?)?,
        })
    }

    pub fn bytes(&self) -> usize {
        self.tiles.bytes() + self.ends.bytes() + self.columns.bytes() + self.values.bytes()
    }
}
