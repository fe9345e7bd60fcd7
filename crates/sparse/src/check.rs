//! Checking a rank's part of y against sprs.
//!
//! The check works from the rows as they were generated or read, and gets every element of x from its global number,
//! so it shares nothing with the splitting, the halo exchange or the kernels.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use shakedown_backend::cpu::GRAIN;
use shakedown_backend::{Result, Scalar, host, max_or_nan};
use sprs::CsMatViewI;

use crate::Csr;
use crate::csr::ROWS_A_TASK;

/// The check keeps only the pages of x that this rank's rows touch.
const PAGE: usize = 1 << 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    /// The largest error of a row, relative to that row of |A||x|.
    pub error: f64,
    /// What is wrong with the first row that is past its bound.
    pub first_bad: Option<String>,
}

impl Findings {
    pub fn and(self, later: Self) -> Self {
        Self { error: max_or_nan(self.error, later.error), first_bad: self.first_bad.or(later.first_bad) }
    }
}

pub struct Checker<T> {
    /// With columns numbered within the kept pages.
    rows: Csr<T, usize>,
    first_row: usize,
    pages: Vec<usize>,
    global_width: usize,
}

/// A bound on the modulus that needs no square root.
fn size<T: Scalar>(value: T) -> f64 {
    value.re().abs() + value.im().abs()
}

impl<T: Scalar> Checker<T> {
    /// `rows` has global column numbers, and starts at row `first_row` of the matrix.
    pub fn new(mut rows: Csr<T, usize>, first_row: usize) -> Result<Self> {
        use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
        let touched: Vec<_> = (0..rows.width.div_ceil(PAGE)).map(|_| AtomicBool::new(false)).collect();
        let untouched =
            rows.columns.par_iter().map(|column| &touched[column / PAGE]).filter(|page| !page.load(Relaxed));
        untouched.for_each(|page| page.store(true, Relaxed));
        let pages: Vec<_> = (0..touched.len()).filter(|&page| touched[page].load(Relaxed)).collect();
        let mut position = host::zeroed::<usize>(touched.len())?;
        pages.iter().enumerate().for_each(|(kept, &page)| position[page] = kept);
        rows.columns.par_iter_mut().for_each(|column| *column = position[*column / PAGE] * PAGE + *column % PAGE);
        let global_width = std::mem::replace(&mut rows.width, pages.len() * PAGE);
        Ok(Self { rows, first_row, pages, global_width })
    }

    /// What y should be for this x.
    pub fn expected(&self, x_at: impl Fn(usize) -> T + Sync) -> Result<Expected<'_, T>> {
        let mut x = host::zeroed::<T>(self.rows.width)?;
        x.par_chunks_mut(PAGE).zip(&self.pages).with_min_len(16).for_each(|(x, page)| {
            x.iter_mut().zip(page * PAGE..self.global_width).for_each(|(x, column)| *x = x_at(column));
        });
        let underflow = if T::TYPE.is_double() { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
        let (mut y, mut scales) = (host::zeroed::<T>(self.rows.rows())?, host::zeroed::<f64>(self.rows.rows())?);
        y.par_chunks_mut(ROWS_A_TASK).zip(scales.par_chunks_mut(ROWS_A_TASK)).enumerate().for_each(
            |(task, (y, scales))| {
                let first = task * ROWS_A_TASK;
                let (span, starts) =
                    (self.rows.span(first..first + y.len()), &self.rows.starts[first..=first + y.len()]);
                let (columns, values) = (&self.rows.columns[span.clone()], &self.rows.values[span]);
                sprs::prod::mul_acc_mat_vec_csr(
                    CsMatViewI::new((y.len(), x.len()), starts, columns, values),
                    &x[..],
                    y,
                );
                for (scale, (columns, values)) in scales.iter_mut().zip((first..).map(|row| self.rows.row(row))) {
                    *scale = underflow + columns.iter().zip(values).map(|(&j, &a)| size(a) * size(x[j])).sum::<f64>();
                }
            },
        );
        Ok(Expected { checker: self, y, scales })
    }
}

/// A rank's part of y, and of |A||x|.
pub struct Expected<'a, T> {
    checker: &'a Checker<T>,
    y: Vec<T>,
    scales: Vec<f64>,
}

impl<T: Scalar> Expected<'_, T> {
    /// Each row may be off by what rounding can do to two sums of its length, and no more.
    pub fn check(&self, y: &[T]) -> Findings {
        assert_eq!(y.len(), self.y.len());
        let rounding = T::TYPE.epsilon() * if T::TYPE.is_complex() { 2.0 } else { 1.0 };
        let of_task = |(task, y): (usize, &[T])| {
            let mut findings = Findings::default();
            for (row, &found) in (task * GRAIN..).zip(y) {
                let (expected, entries) = (self.y[row], self.checker.rows.span(row..row + 1).len());
                let error = size(found.widen() - expected.widen()) / self.scales[row];
                findings.error = max_or_nan(findings.error, error);
                let is_within_bound = error <= (entries + 2) as f64 * rounding;
                if !is_within_bound && findings.first_bad.is_none() {
                    let what = if size(expected).is_finite() {
                        format!("is {found}, not {expected}")
                    } else {
                        format!("overflows type {}", T::TYPE)
                    };
                    findings.first_bad = Some(format!("row {} {what}", self.checker.first_row + row + 1));
                }
            }
            findings
        };
        y.par_chunks(GRAIN).enumerate().map(of_task).reduce(Findings::default, Findings::and)
    }

    /// Tells this product from those of other matrices. The ranks' numbers can be added, with wrapping.
    pub fn checksum(&self) -> u64 {
        self.y.iter().fold(0, |sum, value| sum.wrapping_add(value.re().to_bits()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_row_cannot_hide_behind_a_large_one_and_nan_fails() {
        let rows =
            Csr { width: 9000, starts: vec![0, 1, 3, 3], columns: vec![0, 1, 8999], values: vec![1e20, 1e-20, 1e-20] };
        let checker = Checker::new(rows, 10).unwrap();
        let first_bad = |y: [f64; 3]| {
            checker.expected(|j| (j + 1) as f64).unwrap().check(&y).first_bad.map(|what| what[..6].to_owned())
        };
        assert_eq!(first_bad([1e20, 9002e-20, 0.0]), None);
        assert_eq!(first_bad([1e20, 9002.0000001e-20, 0.0]).unwrap(), "row 12");
        assert_eq!(first_bad([1e20, 9002e-20, 1e-300]).unwrap(), "row 13");
        assert_eq!(first_bad([f64::NAN, 9002e-20, 0.0]).unwrap(), "row 11");
    }
}
