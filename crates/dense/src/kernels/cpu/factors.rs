//! Host factorizations of a few columns.

use std::ops::Range;

use rayon::prelude::*;
use shakedown_backend::cpu::vectorized;
use shakedown_backend::{MatrixView, Scalar};

use crate::kernels::{Factoring, Pivots};

/// 1 / z, without overflow on the way.
fn reciprocal<T: Scalar>(z: T) -> T {
    let modulus = z.modulus();
    T::from_parts(z.re() / modulus / modulus, -z.im() / modulus / modulus)
}

fn note(info: &mut usize, column: usize) {
    if *info == 0 {
        *info = column + 1;
    }
}

pub fn factor<T: Scalar>(view: &MatrixView<T>, how: &Factoring) {
    let (mut stored, info, mut signs) =
        (view.write(), &mut how.info.write()[0], how.signs().map(|signs| signs.write()));
    // The transpose of an adjoint's storage is its conjugate, whose factors are the conjugates too.
    let mut a = if view.is_adjoint() { stored.as_mut().transpose_mut() } else { stored.as_mut() };
    for k in 0..a.ncols() {
        if let Some(signs) = &mut signs {
            signs[k] = if a[(k, k)].re() < 0.0 { 1.0 } else { -1.0 };
            a[(k, k)] -= T::from_real(signs[k]);
        }
        let pivot = a[(k, k)];
        if if how.is_cholesky() { pivot.re() <= 0.0 || pivot.re().is_nan() } else { pivot.is_zero() } {
            note(info, how.offset + k);
        }
        a[(k, k)] = if how.is_cholesky() { T::from_real(pivot.re().sqrt()) } else { pivot };
        let inverse = reciprocal(a[(k, k)]);
        (k + 1..a.nrows()).for_each(|i| a[(i, k)] *= inverse);
        for j in k + 1..a.ncols() {
            let (above, top) = if how.is_cholesky() { (a[(j, k)].conjugate(), j) } else { (a[(k, j)], k + 1) };
            for i in top..a.nrows() {
                let product = a[(i, k)] * above;
                a[(i, j)] -= product;
            }
        }
    }
}

/// LAPACK's measure of a pivot, as a number that sorts like it and puts NaN on top.
#[inline(always)]
fn magnitude<T: Scalar>(value: T) -> i64 {
    (value.re().abs() + value.im().abs()).abs().to_bits() as i64
}

/// Column by column. Each takes in the earlier ones, with its rows shared among the threads, and then finds its pivot.
pub fn pivot<T: Scalar>(panel: &MatrixView<T>, columns: Range<usize>, pivots: &Pivots) {
    const RUN: usize = 1024;
    let (mut stored, mut chosen, info) = (panel.write(), pivots.rows.write(), &mut pivots.info.write()[0]);
    let mut all = stored.columns_mut();
    let (left, rest) = all.split_at_mut(columns.start);
    let (active, right) = rest.split_at_mut(columns.len());
    for (step, j) in columns.clone().enumerate() {
        let (earlier, [column, ..]) = active.split_at_mut(step) else { unreachable!() };
        for (k, factors) in (columns.start..).zip(earlier.iter()) {
            let above = column[k];
            (k + 1..j).for_each(|i| column[i] -= factors[i] * above);
        }
        let (above, below) = column[columns.start..].split_at_mut(step);
        let runs = below.par_chunks_mut(RUN).enumerate().with_min_len(2);
        let best_of_run = |(run, values): (usize, &mut [T])| {
            vectorized(
                #[inline(always)]
                || {
                    let top = j + run * RUN;
                    for (factors, &above) in earlier.iter().zip(above.iter()) {
                        values.iter_mut().zip(&factors[top..]).for_each(|(value, &factor)| *value -= factor * above);
                    }
                    (values.iter().map(|&value| magnitude(value)).fold(0, i64::max), std::cmp::Reverse(top))
                },
            )
        };
        let (largest, std::cmp::Reverse(top)) = runs.map(best_of_run).max().unwrap_or_default();
        let row = top + column[top..].iter().position(|&value| magnitude(value) == largest).unwrap_or(0);
        chosen[j] = row as u32;
        active.iter_mut().for_each(|column| column.swap(j, row));
        if largest == 0 {
            note(info, pivots.offset + j);
        } else {
            // The reciprocal of a subnormal pivot would overflow, so both sides are scaled first.
            let boost =
                T::from_real(if reciprocal(active[step][j]).modulus().is_finite() { 1.0 } else { 2f64.powi(60) });
            let (inverse, below) = (reciprocal(active[step][j] * boost), &mut active[step][j + 1..]);
            vectorized(
                #[inline(always)]
                || below.iter_mut().for_each(|value| *value = *value * boost * inverse),
            );
        }
    }
    for column in left.iter_mut().chain(right) {
        columns.clone().for_each(|j| column.swap(j, chosen[j] as usize));
    }
}
