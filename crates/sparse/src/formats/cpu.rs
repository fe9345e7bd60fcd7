//! The sparse kernels on the CPU.

use rayon::prelude::*;
use shakedown_backend::cpu::{CpuStream, GRAIN, vectorized};
use shakedown_backend::{Buffer, Result, Scalar};

use super::diagonals::{self, Diagonals};
use super::panels::{GROUP, Offsets, Panels, SHARE, index_place, value_place};
use super::slices::{self, Slices};
use super::{Operands, PADDING, Rows, SparseKernels, Storage, TEAM, Tuning};
use crate::csr::pieces;

impl SparseKernels for CpuStream {
    fn tuning(&self) -> Tuning {
        // Half of the smallest second-level cache of today's servers.
        Tuning { interleave: false, processors: self.threads(), sum_bytes: 256 << 10 }
    }

    fn product<T: Scalar>(&self, Operands { block, x, y, targets }: Operands<T>) -> Result<()> {
        let (storage, x, y, targets) = (block.storage.clone(), x.clone(), y.clone(), targets.cloned());
        self.launch(move || {
            let multiply = |y: &mut [T]| match &storage {
                Storage::Diagonals(a) => by_diagonals(a, &x.read(), y),
                Storage::Slices(a) => by_slices(a, &x.read(), y),
                Storage::Panels(a @ Panels { offsets: Offsets::Near(offsets), .. }) => {
                    by_panels(a, &offsets.read(), &x.read(), y)
                }
                Storage::Panels(a @ Panels { offsets: Offsets::Far(offsets), .. }) => {
                    by_panels(a, &offsets.read(), &x.read(), y)
                }
                Storage::Rows(a) => by_rows(a, &x.read(), y),
            };
            let Some(targets) = targets else { return multiply(&mut y.write()) };
            let mut sums = vec![T::zero(); targets.len()];
            multiply(&mut sums);
            scatter_add(&sums, &targets.read(), &mut y.write());
        })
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
        self.launch(move || scatter_add(&from.read(), &indices.read(), &mut to.write()))
    }
}

fn scatter_add<T: Scalar>(from: &[T], indices: &[u32], to: &mut [T]) {
    indices.iter().zip(from).for_each(|(&index, &value)| to[index as usize] += value);
}

fn by_rows<T: Scalar>(a: &Rows<T>, x: &[T], y: &mut [T]) {
    let (tiles, ends, columns, values) = (&*a.tiles.read(), &*a.ends.read(), &*a.columns.read(), &*a.values.read());
    let dot = |entries: std::ops::Range<usize>| {
        let entries = columns[entries.clone()].iter().zip(&values[entries]);
        entries.fold(T::zero(), |sum, (&column, &value)| sum + value * x[column as usize])
    };
    let parts = pieces(y, tiles.iter().map(|tile| tile.rows as usize));
    parts.into_par_iter().enumerate().with_min_len(16).for_each(|(number, y)| {
        let (tile, mut start) = (tiles[number], 0);
        if let ([y], 2..) = (&mut *y, tile.pieces) {
            let last = tiles[number + tile.pieces as usize - 1];
            return *y = dot(tile.first_entry..last.first_entry + last.entries as usize);
        }
        for (y, &end) in y.iter_mut().zip(&ends[tile.first_row as usize..]) {
            *y = dot(tile.first_entry + std::mem::replace(&mut start, end.into())..tile.first_entry + usize::from(end));
        }
    });
}

fn by_slices<T: Scalar>(a: &Slices<T>, x: &[T], y: &mut [T]) {
    const TALLEST: usize = slices::slice_rows::<f32>();
    let (starts, bases, offsets, values) = (&*a.starts.read(), &*a.bases.read(), &*a.offsets.read(), &*a.values.read());
    let height = slices::slice_rows::<T>();
    y.par_chunks_mut(height).zip(starts.par_windows(2)).with_min_len(16).for_each(|(y, steps)| {
        let mut sums = [T::zero(); TALLEST];
        for step in steps[0]..steps[1] {
            let (x, places) = (&x[bases[step] as usize..], step * height..(step + 1) * height);
            for ((sum, &offset), &value) in sums.iter_mut().zip(&offsets[places.clone()]).zip(&values[places]) {
                // Without a branch, since padding comes at random.
                let is_entry = offset != PADDING;
                let element = x[usize::from(offset) * usize::from(is_entry)];
                *sum += value * [T::zero(), element][usize::from(is_entry)];
            }
        }
        y.iter_mut().enumerate().for_each(|(row, y)| *y = sums[slices::place_of::<T>(row)]);
    });
}

fn by_panels<T: Scalar, O: Copy + Into<usize> + Sync>(a: &Panels<T>, offsets: &[O], x: &[T], y: &mut [T]) {
    let (panels, bases, slots) = (&*a.panels.read(), &*a.bases.read(), &*a.slots.read());
    let (values, slot_ends) = (&*a.values.read(), &*a.slot_ends.read());
    // With room for every 16-bit slot, padding needs no test.
    let new_sums = || bytemuck::zeroed_vec::<T>(1 << 16);
    let parts = pieces(y, panels.iter().map(|panel| panel.rows as usize));
    parts.into_par_iter().zip(panels).for_each_init(new_sums, |sums, (y, panel)| {
        let sums = &mut sums[..1 << 16];
        sums[..panel.slots as usize].fill(T::zero());
        for group in panel.first_group as usize..panel.end_group as usize {
            let (offsets, slots) = (&offsets[group * GROUP..][..GROUP], &slots[group * GROUP..][..GROUP]);
            let values = &values[group * GROUP..][..GROUP];
            let windows: [_; SHARE] = std::array::from_fn(|run| &x[bases[group * SHARE + run] as usize..]);
            for member in 0..TEAM {
                for (run, window) in windows.iter().enumerate() {
                    let place = index_place(run, member);
                    sums[usize::from(slots[place])] +=
                        values[value_place::<T>(run, member)] * window[offsets[place].into()];
                }
            }
        }
        let mut start = 0;
        for (y, &end) in y.iter_mut().zip(&slot_ends[panel.first_row as usize..]) {
            *y = sums[std::mem::replace(&mut start, end.into())..end.into()]
                .iter()
                .fold(T::zero(), |sum, &part| sum + part);
        }
    });
}

fn by_diagonals<T: Scalar>(a: &Diagonals<T>, x: &[T], y: &mut [T]) {
    let (offsets, values, height) = (&*a.offsets.read(), &*a.values.read(), diagonals::strip_rows::<T>());
    let strips = y.par_chunks_mut(height).zip(values.par_chunks(height * offsets.len())).enumerate();
    strips.with_min_len(8).for_each(|(strip, (y, values))| {
        let window = |offset: i32| x.get((strip * height).checked_add_signed(offset as isize)?..)?.get(..height);
        let is_inside = y.len() == height && window(offsets[0]).and(window(offsets[offsets.len() - 1])).is_some();
        // Padding is a zero, so it needs no test unless it has met an x that is not finite.
        if !is_inside
            || !vectorized(
                #[inline(always)]
                || inner_strip(offsets, values, |offset| window(offset).unwrap_or_default(), y),
            )
        {
            careful_strip(offsets, values, strip * height, x, y);
        }
    });
}

/// A few diagonals at a time, since a core fetches several streams faster than one. Returns whether y has no NaN.
#[inline(always)]
fn inner_strip<'x, T: Scalar>(offsets: &[i32], values: &[T], window: impl Fn(i32) -> &'x [T], y: &mut [T]) -> bool {
    #[inline(always)]
    fn add<T: Scalar, const N: usize>(values: &[T], windows: [&[T]; N], y: &mut [T]) {
        let height = diagonals::strip_rows::<T>();
        let (values, windows) = (&values[..N * height], windows.map(|window| &window[..height]));
        for (i, y) in y[..height].iter_mut().enumerate() {
            *y = (0..N).fold(*y, |sum, d| sum + values[d * height + i] * windows[d][i]);
        }
    }
    y.fill(T::zero());
    for (offsets, values) in offsets.chunks(4).zip(values.chunks(4 * y.len())) {
        match *offsets {
            [a, b, c, d] => add(values, [window(a), window(b), window(c), window(d)], y),
            [a, b, c] => add(values, [window(a), window(b), window(c)], y),
            [a, b] => add(values, [window(a), window(b)], y),
            _ => add(values, [window(offsets[0])], y),
        }
    }
    y.iter().fold(true, |is_clean, &sum| is_clean & sum.eq(&sum))
}

fn careful_strip<T: Scalar>(offsets: &[i32], values: &[T], first_row: usize, x: &[T], y: &mut [T]) {
    y.fill(T::zero());
    for (&offset, values) in offsets.iter().zip(values.chunks(diagonals::strip_rows::<T>())) {
        let first_column = first_row as isize + offset as isize;
        let skipped = (-first_column).clamp(0, y.len() as isize) as usize;
        let x = &x[first_column.clamp(0, x.len() as isize) as usize..];
        for ((y, value), &x) in y[skipped..].iter_mut().zip(&values[skipped..]).zip(x) {
            let is_padding = bytemuck::bytes_of(value) == bytemuck::bytes_of(&diagonals::padding::<T>());
            *y += *value * if is_padding { T::zero() } else { x };
        }
    }
}
