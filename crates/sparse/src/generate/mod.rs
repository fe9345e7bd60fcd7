//! Generated matrices. Each is the same on any number of ranks, and no rank makes more than its share.

mod patterns;

use std::ops::Range;

use itertools::{Itertools, iproduct};
use patterns::{BAND_MEAN, Columns, RMAT_DRAWS};
use rayon::prelude::*;
use shakedown_backend::{Random, Result, Scalar};
use shakedown_comm::{Comm, even_share};

use crate::csr::ranges;
use crate::entries::{self, BATCH, Entry};
use crate::{Csr, OwnRows, Partition};

const MOST_ROWS: usize = 1 << 40;
const STRAY_SHARE: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Pattern {
    Band {
        rows: usize,
        half_width: usize,
    },
    /// On a cube of `side`³ points, with 7 or 27 points.
    Stencil {
        points: usize,
        side: usize,
    },
    Rmat {
        scale: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Generator {
    pattern: Pattern,
    /// Each entry of the pattern becomes a square block of this size.
    block: usize,
    /// Whether each entry has a small chance of bringing another, anywhere in its row.
    has_strays: bool,
    has_permuted_rows: bool,
}

impl Generator {
    pub(crate) const FORMS: &str = "band:ROWS[:HALF_WIDTH], stencil7:SIDE, stencil27:SIDE or rmat:SCALE";
    const CHANGES: [&str; 3] = ["blocks", "stray", "permuted"];

    /// `None` if the text does not start with a generator's name.
    pub fn parse(text: &str, number: impl Fn(&str) -> Result<usize, String>) -> Option<Result<Self, String>> {
        let (name, rest) = text.trim().split_once(':')?;
        let name =
            ["band", "stencil7", "stencil27", "rmat"].into_iter().find(|known| known.eq_ignore_ascii_case(name))?;
        // A plus before a digit belongs to a number such as 1e+6.
        let words = rest
            .match_indices('+')
            .map(|(at, _)| at)
            .find(|at| !rest[at + 1..].starts_with(|next: char| next.is_ascii_digit()));
        let (numbers, changes) = rest.split_at(words.unwrap_or(rest.len()));
        let changes = changes.split('+').skip(1).map(|change| change.trim().to_lowercase()).collect_vec();
        if let Some(unknown) = changes.iter().find(|change| !Self::CHANGES.contains(&change.as_str())) {
            return Some(Err(format!("`+{unknown}` is not one of +{}", Self::CHANGES.join(", +"))));
        }
        let [has_blocks, has_strays, has_permuted_rows] =
            Self::CHANGES.map(|known| changes.iter().any(|change| change == known));
        let build = |numbers: Vec<usize>| {
            let pattern = match (name, &numbers[..]) {
                ("band", &[rows]) => Pattern::Band { rows, half_width: rows / 4 },
                ("band", &[rows, half_width]) => Pattern::Band { rows, half_width },
                ("stencil7", &[side]) => Pattern::Stencil { points: 7, side },
                ("stencil27", &[side]) => Pattern::Stencil { points: 27, side },
                ("rmat", &[scale]) => Pattern::Rmat { scale },
                _ => return Err(format!("expected {}", Self::FORMS)),
            };
            let generator = Self { pattern, block: if has_blocks { 3 } else { 1 }, has_strays, has_permuted_rows };
            let is_within_limit = (1..=MOST_ROWS).contains(&generator.rows());
            is_within_limit.then_some(generator).ok_or("a generated matrix has from 1 to 2^40 rows".into())
        };
        Some(numbers.split(':').map(number).collect::<Result<_, _>>().and_then(build))
    }

    /// Generated matrices are square.
    pub fn rows(self) -> usize {
        self.block.saturating_mul(match self.pattern {
            Pattern::Band { rows, .. } => rows,
            Pattern::Stencil { side, .. } => side.saturating_pow(3),
            Pattern::Rmat { scale } => 1 << scale.min(63),
        })
    }

    /// About how many entries it has.
    pub fn nonzeros(self) -> usize {
        let in_row = match self.pattern {
            Pattern::Band { .. } => BAND_MEAN,
            Pattern::Stencil { points, .. } => points,
            Pattern::Rmat { .. } => RMAT_DRAWS,
        };
        self.rows() * self.block * in_row
    }

    pub(crate) fn is_made_by_rows(self) -> bool {
        !matches!(self.pattern, Pattern::Rmat { .. })
    }

    /// Called by every rank. Values are uniform on (-1, 1).
    pub fn generate<T: Scalar>(self, comm: &Comm, random: Random) -> Result<OwnRows<T>> {
        let (size, places, strays) = (self.rows(), random.fork(0), random.fork(2));
        let values_of = |row: usize| random.fork(1).fork(row as u64).uniform(-1.0, 1.0);
        let permuted = |row| if self.has_permuted_rows { patterns::permute(row, size) } else { row };
        let widened = |index: usize| index * self.block..(index + 1) * self.block;
        let stray_of = |row: usize, column: usize| {
            let random = self.has_strays.then(|| strays.fork(row as u64).fork(column as u64))?;
            (random.unit(0) < STRAY_SHARE).then(|| random.below(1, size as u64) as usize)
        };
        let by_rows = |pattern_row: &(dyn Fn(usize, &mut Columns) + Sync)| {
            let columns_of = |row: usize, columns: &mut Columns| {
                pattern_row(permuted(row) / self.block, columns);
                if self.block > 1 {
                    *columns = columns.iter().copied().flat_map(widened).collect();
                }
                if self.has_strays {
                    columns.extend(columns.iter().filter_map(|&column| stray_of(row, column)).collect_vec());
                    columns.sort_unstable();
                    columns.dedup();
                }
            };
            // The rows are all alike, so equal numbers of them are balanced.
            let partition = Partition::even(size, comm.size());
            own_rows(partition.of(comm.rank()), size, columns_of, |row| {
                let random = values_of(row);
                move |column| random.at(column as u64)
            })
            .map(|rows| OwnRows { partition, rows })
        };
        match self.pattern {
            Pattern::Band { rows, half_width } => by_rows(&|row, columns| {
                let window = row.saturating_sub(half_width)..rows.min(row + half_width + 1);
                patterns::band_row(places.fork(row as u64), window, columns)
            }),
            Pattern::Stencil { points, side } => {
                by_rows(&|row, columns| patterns::stencil_row(points, side, row, columns))
            }
            Pattern::Rmat { scale } => {
                let draws = even_share(RMAT_DRAWS << scale, comm.rank(), comm.size());
                let draw_batch = |batch: Range<usize>| {
                    let mut entries = Vec::with_capacity(batch.len() * self.block.pow(2));
                    for draw in batch {
                        let (row, column) = patterns::rmat_entry(places.fork((draws.start + draw) as u64), scale);
                        for (row, column) in iproduct!(widened(row).map(permuted), widened(column)) {
                            let entry = |column: usize| Entry::new(row, column, values_of(row).at(column as u64));
                            entries.push(entry(column));
                            entries.extend(stray_of(row, column).map(entry));
                        }
                    }
                    entries
                };
                let batches = ranges(draws.len(), BATCH).collect_vec().into_par_iter().map(draw_batch).collect();
                // A repeated draw has the same value, and is dropped.
                entries::assemble(comm, (size, size), batches, |_, _| Ok(())).map(|(rows, _)| rows)
            }
        }
    }
}

fn own_rows<T: Scalar, V: Fn(usize) -> T>(
    rows: Range<usize>,
    width: usize,
    columns_of: impl Fn(usize, &mut Columns) + Sync,
    values_of: impl Fn(usize) -> V + Sync,
) -> Result<Csr<T, usize>> {
    let length_of = |row: usize| {
        let mut made = Columns::new();
        columns_of(rows.start + row, &mut made);
        made.len()
    };
    let fill = |row: usize, columns: &mut [usize], values: &mut [T]| {
        let (mut made, value_at) = (Columns::new(), values_of(rows.start + row));
        columns_of(rows.start + row, &mut made);
        columns.copy_from_slice(&made);
        values.iter_mut().zip(columns).for_each(|(value, column)| *value = value_at(*column));
    };
    Csr::build((rows.len(), width), length_of, fill)
}
