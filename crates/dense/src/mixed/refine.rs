//! Iterative refinement of a few right-hand sides. It works on the equilibrated system, with residuals in double precision.

use rayon::prelude::*;
use shakedown_backend::cpu::vectorized;
use shakedown_backend::{Result, Scalar, max_or_nan};

use super::gmres::Krylov;
use super::scaling::{largest, reciprocal_power};
use super::{MixedOptions, Scaling};
use crate::vectors::add_multiple;

/// Called by every rank, with the same vectors.
type Apply<'a, T> = &'a dyn Fn(&[Vec<T>]) -> Result<Vec<Vec<T>>>;

/// A plain step that leaves more of the residual than this is worth less than a step of GMRES.
const SLOW: f64 = 0.1;

/// One column of the equilibrated system.
struct Unknown<T> {
    b: Vec<T>,
    x: Vec<T>,
    /// The residual is `scale` times this, whose largest element is near 1.
    residual: Vec<T>,
    scale: f64,
    /// How many times larger the residual is than the stopping rule allows.
    excess: f64,
}

pub(super) struct Refiner<'a, T> {
    scaling: &'a Scaling,
    options: MixedOptions,
    /// By A as it was given.
    multiply: Apply<'a, T>,
    /// By the inverse of the equilibrated A, roughly.
    precondition: Apply<'a, T>,
    pub most_steps: usize,
    pub used_gmres: bool,
}

fn scaled<T: Scalar>(vector: &[T], scales: &[f64]) -> Vec<T> {
    vectorized(
        #[inline(always)]
        || vector.iter().zip(scales).map(|(value, by)| T::from_parts(value.re() * by, value.im() * by)).collect(),
    )
}

impl<T: Scalar> Unknown<T> {
    fn set_residual(&mut self, mut residual: Vec<T>) {
        let inverse = reciprocal_power(largest(residual.iter().map(|value| value.modulus()))).clamp(1e-300, 1e300);
        residual.iter_mut().for_each(|value| *value *= T::from_real(inverse));
        (self.residual, self.scale) = (residual, inverse.recip());
    }

    /// Takes the equilibrated matrix times x.
    fn measure(&mut self, mut product: Vec<T>, Scaling { rows, columns, norms }: &Scaling) {
        product.iter_mut().zip(&self.b).for_each(|(value, &b)| *value = b - *value);
        let (r, x) = (product.iter().map(|value| value.modulus()), self.x.iter().map(|value| value.modulus()));
        let as_given =
            (largest(r.clone().zip(rows).map(|(r, by)| r / by)), largest(x.clone().zip(columns).map(|(x, by)| x * by)));
        let allowed = (self.x.len() as f64).sqrt() * f64::EPSILON;
        let excess = |(r, x): (f64, f64), norm: f64| if r == 0.0 { 0.0 } else { r / x / norm / allowed };
        self.excess = max_or_nan(excess(as_given, norms[0]), excess((largest(r), largest(x)), norms[1]));
        self.set_residual(product);
    }
}

/// The worst excess after each step, and whether going on is of use.
struct History {
    excesses: Vec<f64>,
    itermax: usize,
}

impl History {
    fn steps(&self) -> usize {
        self.excesses.len() - 1
    }

    /// Replaces what GMRES expected of its last step. The truth is lower where x has grown, which says nothing of the pace.
    fn correct(&mut self, measured: f64) {
        let fall = self.excesses.pop().map_or(1.0, |expected| (measured / expected).min(1.0));
        self.excesses.iter_mut().for_each(|excess| *excess *= fall);
        self.excesses.push(measured);
    }

    /// Judges by the pace of the latest steps. GMRES often starts slowly and then speeds up, so it gets some slack.
    fn has_stalled(&self) -> bool {
        const WINDOW: usize = 4;
        const SLACK: f64 = 3.0;
        let (steps, now) = (self.steps(), self.excesses[self.steps()]);
        let is_hopeless = || {
            let pace = (self.excesses[steps - WINDOW] / now).log2() / WINDOW as f64;
            pace * SLACK * ((self.itermax - steps) as f64) < now.log2()
        };
        !now.is_finite() || steps >= self.itermax || (steps > WINDOW && is_hopeless())
    }
}

impl<'a, T: Scalar> Refiner<'a, T> {
    pub fn new(
        scaling: &'a Scaling,
        options: MixedOptions,
        multiply: Apply<'a, T>,
        precondition: Apply<'a, T>,
    ) -> Self {
        Self { scaling, options, multiply, precondition, most_steps: 0, used_gmres: options.gmres }
    }

    /// The solutions, unless refinement stalls for any.
    pub fn solve(&mut self, b: Vec<Vec<T>>) -> Result<Option<Vec<Vec<T>>>> {
        let start = |b: Vec<T>| {
            let (b, x) = (scaled(&b, &self.scaling.rows), vec![T::zero(); b.len()]);
            let mut unknown = Unknown { b: b.clone(), x, residual: Vec::new(), scale: 1.0, excess: f64::INFINITY };
            unknown.set_residual(b);
            unknown
        };
        let mut unknowns: Vec<_> = b.into_par_iter().map(start).collect();
        let (mut open, mut history) =
            (unknowns.iter_mut().collect::<Vec<_>>(), History { excesses: Vec::new(), itermax: self.options.itermax });
        let mut has_cycled = false;
        self.plain_step(&mut open)?;
        loop {
            let products = self.times(open.iter().map(|unknown| &unknown.x))?;
            let scaling = self.scaling;
            open.par_iter_mut().zip(products).for_each(|(unknown, product)| unknown.measure(product, scaling));
            open.retain(|unknown| unknown.excess > 1.0 || unknown.excess.is_nan());
            let worst = open.iter().map(|unknown| unknown.excess).fold(0.0, max_or_nan);
            if has_cycled {
                history.correct(worst)
            } else {
                history.excesses.push(worst)
            }
            self.most_steps = self.most_steps.max(history.steps());
            if open.is_empty() {
                return Ok(Some(unknowns.par_iter().map(|unknown| scaled(&unknown.x, &scaling.columns)).collect()));
            } else if history.has_stalled() {
                return Ok(None);
            }
            self.used_gmres |= matches!(history.excesses[..], [.., before, now] if now > SLOW * before);
            has_cycled = self.used_gmres;
            if has_cycled { self.gmres_cycle(&mut open, &mut history)? } else { self.plain_step(&mut open)? }
        }
    }

    fn times<'v>(&self, vectors: impl Iterator<Item = &'v Vec<T>>) -> Result<Vec<Vec<T>>> {
        let (Scaling { rows, columns, .. }, vectors) = (self.scaling, vectors.collect::<Vec<_>>());
        let products = (self.multiply)(&vectors.par_iter().map(|vector| scaled(vector, columns)).collect::<Vec<_>>())?;
        Ok(products.par_iter().map(|product| scaled(product, rows)).collect())
    }

    fn plain_step(&self, open: &mut [&mut Unknown<T>]) -> Result<()> {
        let residuals: Vec<_> = open.iter_mut().map(|unknown| std::mem::take(&mut unknown.residual)).collect();
        let corrections = open.par_iter_mut().zip((self.precondition)(&residuals)?);
        corrections
            .for_each(|(unknown, correction)| add_multiple(T::from_real(unknown.scale), &correction, &mut unknown.x));
        Ok(())
    }

    /// Runs until each residual is expected to meet the rule.
    fn gmres_cycle(&self, open: &mut [&mut Unknown<T>], history: &mut History) -> Result<()> {
        /// The expectation is in the 2-norm and the rule is not, so a cycle aims lower.
        const AIM: f64 = 0.5;
        /// It bounds the memory of the bases.
        const LONGEST: usize = 30;
        let mut spaces: Vec<_> = open
            .iter_mut()
            .map(|unknown| (Krylov::new(std::mem::take(&mut unknown.residual)), unknown.excess))
            .collect();
        for step in 1.. {
            let mut going: Vec<_> = spaces.iter_mut().filter(|(_, excess)| *excess > AIM).collect();
            let directions =
                (self.precondition)(&going.iter().map(|(space, _)| space.newest().to_vec()).collect::<Vec<_>>())?;
            let images = self.times(directions.iter())?;
            let extensions = going.par_iter_mut().zip(directions).zip(images);
            extensions.for_each(|(((space, excess), direction), image)| *excess *= space.extend(direction, image));
            let worst = spaces.iter().map(|(_, excess)| *excess).fold(0.0, max_or_nan);
            history.excesses.push(worst);
            if worst <= AIM || step == LONGEST || history.has_stalled() {
                break;
            }
        }
        open.par_iter_mut().zip(spaces).for_each(|(unknown, (space, _))| space.correct(unknown.scale, &mut unknown.x));
        Ok(())
    }
}
