//! Where the generated matrices have their entries.

use std::ops::Range;

use shakedown_backend::Random;
use smallvec::SmallVec;

pub(super) const BAND_MEAN: usize = 10;
pub(super) const RMAT_DRAWS: usize = 16;

/// One row's columns.
pub(super) type Columns = SmallVec<[usize; 96]>;

/// Scattering entries over the band gives each row a Poisson number of them.
pub(super) fn band_row(random: Random, window: Range<usize>, columns: &mut Columns) {
    /// A row would be longer once in 10^31 rows.
    const LONGEST_ROW: u64 = 64;
    let (mut draws, mut chance, mut left) = (0, (-(BAND_MEAN as f64)).exp(), random.unit(0));
    while left > chance && draws < LONGEST_ROW {
        left -= chance;
        draws += 1;
        chance *= BAND_MEAN as f64 / draws as f64;
    }
    columns.extend((0..draws).map(|i| window.start + random.below(1 + i, window.len() as u64) as usize));
    columns.sort_unstable();
    columns.dedup();
}

pub(super) fn stencil_row(points: usize, side: usize, row: usize, columns: &mut Columns) {
    let (x, y, z) = (row % side, row / side % side, row / side / side);
    let around = |centre: usize, reach: usize| centre.saturating_sub(reach)..side.min(centre + reach + 1);
    // With 7 points, a step along one axis rules out steps along the others.
    let reach = |has_stepped: bool| usize::from(points == 27 || !has_stepped);
    for k in around(z, 1) {
        for j in around(y, reach(k != z)) {
            columns.extend(around(x, reach(k != z || j != y)).map(|i| (k * side + j) * side + i));
        }
    }
}

pub(super) fn rmat_entry(random: Random, scale: usize) -> (usize, usize) {
    // The quadrants' probabilities are .57, .19, .19 and .05, in units of 2^-16.
    const CUTS: [u16; 3] = [37_356, 49_807, 62_259];
    let (mut row, mut column) = (0, 0);
    for level in 0..scale {
        let chance = (random.bits(level as u64 / 4) >> (level % 4 * 16)) as u16;
        let quadrant: usize = CUTS.iter().map(|&cut| usize::from(chance >= cut)).sum();
        (row, column) = (2 * row + quadrant / 2, 2 * column + quadrant % 2);
    }
    // The heavy rows would otherwise come first.
    (scramble(row, scale), scramble(column, scale))
}

/// A bijection of the numbers of this many bits, since each of its steps is one.
fn scramble(label: usize, bits: usize) -> usize {
    let mix = |label: usize, odd: usize| {
        let product = label.wrapping_mul(odd) & ((1 << bits) - 1);
        product ^ (product >> (bits / 2 + 1))
    };
    mix(mix(label, 0x9e37_79b9_7f4a_7c15), 0xbf58_476d_1ce4_e5b9)
}

/// A bijection of `0..count`: it scrambles until it is back in range.
pub(super) fn permute(mut label: usize, count: usize) -> usize {
    loop {
        label = scramble(label, count.next_power_of_two().ilog2() as usize);
        if label < count {
            return label;
        }
    }
}
