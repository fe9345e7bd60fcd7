//! SLATE's test matrices. Each is the same on any grid and backend, up to rounding for those that are made by products.

mod kind;
mod rotation;
mod uniform;

use std::f64::consts::TAU;

pub use kind::Kind;
use kind::{Family, Spectrum};
use shakedown_backend::{Backend, Random, Result, Scalar};
pub use uniform::Generator;

use crate::kernels::Combination;
use crate::lane::Scratch;
use crate::{Context, DenseKernels, Grid, Matrix, Part};

/// An input that can be had again after a routine has overwritten it.
#[derive(Clone)]
pub enum Input<T> {
    /// It takes no memory.
    Formula(Generator),
    Stored(Matrix<T>),
}

/// What a routine needs of a test matrix.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub grid: Grid,
    pub size: (usize, usize),
    pub nb: usize,
    pub is_hermitian: bool,
    pub random: Random,
    /// For the kinds that have a spectrum.
    pub cond: f64,
}

/// A standard normal number in each part, by Box and Muller's method.
fn normal<T: Scalar>(random: Random, index: u64) -> T {
    let (radius, angle) = ((-2.0 * random.unit(2 * index).ln()).sqrt(), TAU * random.unit(2 * index + 1));
    T::from_parts(radius * angle.cos(), if T::TYPE.is_complex() { radius * angle.sin() } else { 0.0 })
}

impl<B: Backend<Stream: DenseKernels>> Context<'_, B> {
    /// Called by every rank.
    pub fn test_matrix<T: Scalar>(&self, kind: Kind, wanted: Wanted) -> Result<Input<T>> {
        let (Wanted { size: (m, n), random, is_hermitian, .. }, order) = (wanted, wanted.size.0.min(wanted.size.1));
        let zero_column = kind.zero_column(n);
        let (shift, scale) = (if kind.is_dominant { m.max(n) as f64 } else { 0.0 }, kind.scale(T::TYPE));
        if !kind.is_stored() {
            let random = random.uniform(if kind.family == Family::Rand { 0.0 } else { -1.0 }, 1.0);
            return Ok(Input::Formula(Generator::new(random, m, is_hermitian, zero_column, [shift, scale])));
        }
        let spectrum: Vec<_> =
            (0..order).map(|i| kind.spectrum.unwrap_or(Spectrum::Logrand).at(i, order, wanted.cond, random)).collect();
        let a = self.matrix(wanted.grid, (m, n), wanted.nb)?;
        let general = |i: usize, j: usize| match kind.family {
            Family::Randn => normal(random, (i + j * m) as u64),
            Family::Ones => T::one(),
            Family::Identity if i == j => T::one(),
            Family::Diag if i == j => T::from_real(spectrum[i]),
            Family::Hilb => T::from_real(((i + j + 1) as f64).recip()),
            Family::Gfpp if j + 1 == n => T::one(),
            Family::Gfpp if i >= j => T::from_real(if i == j { 1.0 } else { -0.5 }),
            _ => T::zero(),
        };
        match kind.family {
            Family::Svd if !is_hermitian => self.with_spectrum(&a, &spectrum, [random.fork(1), random.fork(2)])?,
            Family::Svd | Family::Poev => {
                self.with_spectrum(&a, &spectrum, [random.fork(1); 2])?;
                // Rounding has left it not quite Hermitian, which a check would count against the solver.
                self.mirror_lower(&a)?
            }
            _ if is_hermitian => a.fill(self.stream(), |i, j| match i.cmp(&j) {
                std::cmp::Ordering::Less => general(j, i).conjugate(),
                std::cmp::Ordering::Equal => T::from_real(general(i, j).re()),
                std::cmp::Ordering::Greater => general(i, j),
            })?,
            _ => a.fill(self.stream(), general)?,
        }
        let lane = &self.urgent;
        for k in a.cols.mine(0..order).filter(|k| kind.is_dominant && a.rows.owns(k.start)) {
            let shifts = lane.matrix(Scratch::Vector(0), (1, k.len()))?;
            lane.set(&shifts, Part::All, [T::from_real(shift); 2])?;
            lane.combine(&shifts, &a.part(k.clone(), k).diagonal(), Combination::add())?;
        }
        if let Some(j) = zero_column {
            let row = if is_hermitian { j..j + 1 } else { 0..0 };
            lane.set(&a.part(a.rows.all(), j..j + 1), Part::All, [T::zero(); 2])?;
            lane.set(&a.part(row, a.cols.all()), Part::All, [T::zero(); 2])?;
        }
        self.scale(T::from_real(scale), &a).map(|()| Input::Stored(a))
    }

    /// Writes an input into a matrix of its size.
    pub fn load<T: Scalar>(&self, input: &Input<T>, into: &Matrix<T>) -> Result<()> {
        match input {
            Input::Formula(generator) => self.urgent.generate(*generator, into).and_then(|()| self.sync()),
            Input::Stored(matrix) => self.copy(matrix, into),
        }
    }

    /// Makes a square matrix exactly Hermitian, from its lower tiles.
    fn mirror_lower<T: Scalar>(&self, a: &Matrix<T>) -> Result<()> {
        let lane = &self.urgent;
        for k in a.panels() {
            let by_rows = lane.share_column(a, a.rows.from(k.end), &k, Scratch::ColumnPanel(0))?;
            let by_columns = lane.redeal(a.grid, &by_rows, Scratch::RowPanel(0))?;
            if a.rows.owns(k.start) {
                lane.assign(&by_columns.whole.adjoint(), &a.part(k.clone(), a.cols.from(k.end)))?;
            }
            if a.owner(k.start, k.start) == lane.rank() {
                let (tile, half) =
                    (a.part(k.clone(), k.clone()), lane.matrix::<T>(Scratch::Square(0), (k.len(), k.len()))?);
                lane.combine(&tile, &half, Combination::times(T::from_real(0.5)))?;
                lane.assign(&half, &tile)?;
                lane.combine(&half.adjoint(), &tile, Combination::add())?;
            }
        }
        self.sync()
    }
}
