//! Generated matrices. Each is the same on any number of ranks, and no rank makes more than its share.

use std::fmt::{self, Display};
use std::ops::Range;

use rayon::prelude::*;
use shakedown_backend::{Random, Result, Scalar};
use shakedown_comm::{Comm, even_share};

use crate::entries::{self, Entry};
use crate::{Csr, Partition};

const BAND_MEAN: usize = 10;
const RMAT_DRAWS: usize = 16;
const MOST_ROWS: usize = 1 << 40;
/// Room for the longest generated row. A band's row would be longer once in 10^31 rows.
const LONGEST_ROW: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Generator {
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

impl Display for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Band { rows, half_width } => write!(f, "band:{rows}:{half_width}"),
            Self::Stencil { points, side } => write!(f, "stencil{points}:{side}"),
            Self::Rmat { scale } => write!(f, "rmat:{scale}"),
        }
    }
}

impl Generator {
    pub const FORMS: &str = "band:ROWS[:HALF_WIDTH], stencil7:SIDE, stencil27:SIDE or rmat:SCALE";

    /// `None` if the text does not start with a generator's name.
    pub fn parse(text: &str, number: impl Fn(&str) -> Result<usize, String>) -> Option<Result<Self, String>> {
        let (name, numbers) = text.trim().split_once(':')?;
        let name =
            ["band", "stencil7", "stencil27", "rmat"].into_iter().find(|known| known.eq_ignore_ascii_case(name))?;
        let build = |numbers: Vec<usize>| match (name, &numbers[..]) {
            ("band", &[rows]) => Ok(Self::Band { rows, half_width: rows / 4 }),
            ("band", &[rows, half_width]) => Ok(Self::Band { rows, half_width }),
            ("stencil7", &[side]) => Ok(Self::Stencil { points: 7, side }),
            ("stencil27", &[side]) => Ok(Self::Stencil { points: 27, side }),
            ("rmat", &[scale]) => Ok(Self::Rmat { scale }),
            _ => Err(format!("expected {}", Self::FORMS)),
        };
        let within_limit = |generator: Self| match generator.rows() {
            1..=MOST_ROWS => Ok(generator),
            _ => Err("a generated matrix has from 1 to 2^40 rows".into()),
        };
        Some(numbers.split(':').map(number).collect::<Result<_, _>>().and_then(build).and_then(within_limit))
    }

    /// Generated matrices are square.
    pub fn rows(self) -> usize {
        match self {
            Self::Band { rows, .. } => rows,
            Self::Stencil { side, .. } => side.saturating_pow(3),
            Self::Rmat { scale } => 1 << scale.min(63),
        }
    }

    /// About how many entries it has, at most.
    pub fn nonzeros(self) -> usize {
        self.rows()
            * match self {
                Self::Band { .. } => BAND_MEAN,
                Self::Stencil { points, .. } => points,
                Self::Rmat { .. } => RMAT_DRAWS,
            }
    }

    /// Called by every rank. Values are uniform on (-1, 1).
    pub fn generate<T: Scalar>(self, comm: &Comm, partition: &Partition, random: Random) -> Result<Csr<T, usize>> {
        let (rows, width, pattern) = (partition.of(comm.rank()), self.rows(), random.fork(0));
        let values_of = |row: usize| random.fork(1).fork(row as u64).uniform(-1.0, 1.0);
        let by_rows = |columns_of: &(dyn Fn(usize, &mut [usize; LONGEST_ROW]) -> usize + Sync)| {
            let fill = |row: usize, columns: &mut [usize], values: &mut [T]| {
                let (mut room, random) = ([0; LONGEST_ROW], values_of(rows.start + row));
                columns_of(rows.start + row, &mut room);
                columns.copy_from_slice(&room[..columns.len()]);
                values.iter_mut().zip(columns).for_each(|(value, column)| *value = random.at(*column as u64));
            };
            Csr::build((rows.len(), width), |row| columns_of(rows.start + row, &mut [0; LONGEST_ROW]), fill)
        };
        match self {
            Self::Band { half_width, .. } => by_rows(&|row, room| {
                band_row(
                    pattern.fork(row as u64),
                    row.saturating_sub(half_width)..width.min(row + half_width + 1),
                    room,
                )
            }),
            Self::Stencil { points, side } => by_rows(&|row, room| stencil_row(points, side, row, room)),
            Self::Rmat { scale } => {
                let draws = even_share(self.nonzeros(), comm.rank(), comm.size()).into_par_iter();
                let drawn = draws.map(|draw| rmat_entry(pattern.fork(draw as u64), scale)).collect();
                let mut entries = entries::to_owners(comm, partition, drawn)?;
                entries.dedup_by_key(|entry| (entry.row, entry.column));
                entries::compress(&entries, rows, width, |entry| values_of(entry.row).at(entry.column as u64))
            }
        }
    }
}

/// Scattering entries over the band gives each row a Poisson number of them.
fn band_row(random: Random, window: Range<usize>, room: &mut [usize; LONGEST_ROW]) -> usize {
    let (mut draws, mut chance, mut left) = (0, (-(BAND_MEAN as f64)).exp(), random.unit(0));
    while left > chance && draws < LONGEST_ROW {
        left -= chance;
        draws += 1;
        chance *= BAND_MEAN as f64 / draws as f64;
    }
    (0..draws).for_each(|i| room[i] = window.start + random.below(1 + i as u64, window.len() as u64) as usize);
    room[..draws].sort_unstable();
    let mut distinct = 0;
    for i in 0..draws {
        room[distinct] = room[i];
        distinct += usize::from(distinct == 0 || room[distinct - 1] != room[i]);
    }
    distinct
}

fn stencil_row(points: usize, side: usize, row: usize, room: &mut [usize; LONGEST_ROW]) -> usize {
    let (x, y, z, mut count) = (row % side, row / side % side, row / side / side, 0);
    let around = |centre: usize| centre.saturating_sub(1)..side.min(centre + 2);
    for k in around(z) {
        for j in around(y) {
            for i in around(x) {
                room[count] = (k * side + j) * side + i;
                count += usize::from(points == 27 || i.abs_diff(x) + j.abs_diff(y) + k.abs_diff(z) <= 1);
            }
        }
    }
    count
}

fn rmat_entry(random: Random, scale: usize) -> Entry<()> {
    // The quadrants' probabilities are .57, .19, .19 and .05, in units of 2^-16.
    const CUTS: [u16; 3] = [37_356, 49_807, 62_259];
    let (mut row, mut column) = (0, 0);
    for level in 0..scale {
        let chance = (random.bits(level as u64 / 4) >> (level % 4 * 16)) as u16;
        let quadrant: usize = CUTS.iter().map(|&cut| usize::from(chance >= cut)).sum();
        (row, column) = (2 * row + quadrant / 2, 2 * column + quadrant % 2);
    }
    // Each step is a bijection of the labels. Together they spread the heavy rows, which would otherwise come first.
    let mix = |label: usize, odd: usize| {
        let product = label.wrapping_mul(odd) & ((1 << scale) - 1);
        product ^ (product >> (scale / 2 + 1))
    };
    let scramble = |label| mix(mix(label, 0x9e37_79b9_7f4a_7c15), 0xbf58_476d_1ce4_e5b9);
    Entry { row: scramble(row), column: scramble(column), value: () }
}
