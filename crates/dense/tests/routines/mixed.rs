use faer::Mat;
use faer::linalg::solvers::Solve;
use itertools::iproduct;
use proptest::prelude::*;
use shakedown_backend::{Backend, Scalar, Uplo, c64};
use shakedown_dense::{DenseKernels, MixedOptions, Part, Precision, Refinement, Unsolved};

use crate::{Rank, any_layout, assert_close, cases, condition, dominant, layout, random};

impl<B: Backend<Stream: DenseKernels>> Rank<'_, B> {
    /// With a triangle, it is Cholesky.
    fn mixed<T: Scalar>(
        &self,
        uplo: Option<Uplo>,
        a0: &Mat<c64>,
        b0: &Mat<c64>,
        options: MixedOptions,
    ) -> Result<(Mat<c64>, Refinement), Unsolved> {
        let is_stored = |i, j| uplo.is_none_or(|uplo| Part::triangle(uplo).has(i, j));
        let stored =
            Mat::from_fn(a0.nrows(), a0.nrows(), |i, j| if is_stored(i, j) { a0[(i, j)] } else { f64::NAN.into() });
        let (a, b, x) = (self.spread::<T>(&stored), self.spread::<T>(b0), self.spread::<T>(b0));
        let outcome = match uplo {
            Some(uplo) => self.context.posv_mixed(uplo, [&a, &b, &x], options),
            None => self.context.gesv_mixed([&a, &b, &x], options),
        };
        assert_eq!(self.whole(&b), *b0);
        outcome.unwrap().map(|refinement| (self.whole(&x), refinement))
    }

    fn agrees<T: Scalar>(&self, uplo: Option<Uplo>, (n, nrhs): (usize, usize), gmres: bool) {
        let (a, b) =
            (if uplo.is_some() { dominant::<T>(n, 1) } else { random::<T>((n, n), 1) }, random::<T>((n, nrhs), 2));
        let (x, how) = self.mixed::<T>(uplo, &a, &b, MixedOptions { gmres, ..MixedOptions::default() }).unwrap();
        assert!(how.precision != Precision::Double && how.steps <= 10 && (how.used_gmres || !gmres), "{how:?}");
        assert_close::<T>(x.as_ref(), a.partial_piv_lu().solve(b).as_ref(), (10 + n) as f64 * condition(&a));
    }
}

/// A Hermitian matrix whose eigenvalues fall evenly in magnitude from 1 to 1 / `cond`.
fn with_condition(n: usize, cond: f64) -> Mat<c64> {
    let q = random::<f64>((n, n), 3).qr().compute_Q();
    let a = Mat::from_fn(n, n, |i, j| q[(i, j)] * cond.powf(-(j as f64) / (n - 1) as f64)) * q.adjoint();
    Mat::from_fn(n, n, |i, j| a[(i.max(j), i.min(j))].re.into())
}

proptest! {
    #![proptest_config(cases())]

    #[test]
    fn refinement_agrees_with_faer(layout in any_layout(), size in (0..120usize, 1..40usize), form in 0..3usize, complex: bool, gmres: bool) {
        let uplo = [None, Some(Uplo::Lower), Some(Uplo::Upper)][form];
        on_ranks!(layout, rank => if complex { rank.agrees::<c64>(uplo, size, gmres) } else { rank.agrees::<f64>(uplo, size, gmres) });
    }
}

#[test]
fn the_answer_has_full_precision_or_is_refused_up_to_a_condition_of_1e14() {
    const N: usize = 100;
    on_ranks!(layout(2, 2, 32), rank => for (exponent, uplo, gmres) in iproduct!([2, 6, 8, 10, 14], [None, Some(Uplo::Lower)], [false, true]) {
        let (a, b) = (with_condition(N, 10f64.powi(exponent)), random::<f64>((N, 2), 2));
        let solve = |fallback| rank.mixed::<f64>(uplo, &a, &b, MixedOptions { gmres, fallback, itermax: 30 });
        let (x, how) = solve(true).unwrap();
        let a_norm = a.row_iter().map(|row| row.norm_l1()).fold(0.0, f64::max);
        // The rule, and as much again for the rounding of this residual.
        assert!((&b - &a * &x).norm_max() <= 2.0 * (N as f64).sqrt() * f64::EPSILON * a_norm * x.norm_max());
        assert!((exponent > 6 || how.precision != Precision::Double) && (exponent < 14 || how.precision == Precision::Double), "{how:?}");
        assert_eq!(matches!(solve(false), Err(Unsolved::NotConverged(_))), how.precision == Precision::Double);
    });
}

/// The scales are far outside single precision's range. The rule on the matrix as given would accept the first rough answer.
#[test]
fn bad_scaling_costs_no_digits_and_no_fallback() {
    const N: usize = 90;
    let scale = |i: usize, step: usize| 2f64.powi((i * step % 401) as i32 - 200);
    on_ranks!(layout(2, 2, 16), rank => for (uplo, rows, columns) in [(None, 37, 0), (None, 0, 53), (Some(Uplo::Upper), 37, 37)] {
        let (plain, answer) = (dominant::<f64>(N, 1), random::<f64>((N, 1), 2));
        let (a, b) = (Mat::from_fn(N, N, |i, j| plain[(i, j)] * scale(i, rows) * scale(j, columns)), &plain * &answer);
        let b = Mat::from_fn(N, 1, |i, _| b[(i, 0)] * scale(i, rows));
        let (x, how) = rank.mixed::<f64>(uplo, &a, &b, MixedOptions::default()).unwrap();
        assert_ne!(how.precision, Precision::Double);
        assert_close::<f64>(Mat::from_fn(N, 1, |i, _| x[(i, 0)] * scale(i, columns)).as_ref(), answer.as_ref(), 3000.0);
    });
}

#[test]
fn the_imaginary_part_of_a_hermitian_diagonal_is_not_read() {
    let (a, b) = (dominant::<c64>(20, 1), random::<c64>((20, 1), 2));
    let dirty = &a + Mat::from_fn(20, 20, |i, j| c64::new(0.0, f64::from(i == j)));
    on_ranks!(layout(2, 1, 8), rank => {
        let (x, _) = rank.mixed::<c64>(Some(Uplo::Lower), &dirty, &b, MixedOptions::default()).unwrap();
        assert_close::<c64>(x.as_ref(), a.partial_piv_lu().solve(&b).as_ref(), 30.0);
    });
}

#[test]
fn nan_is_not_taken_for_convergence_and_zero_needs_no_step() {
    on_ranks!(layout(2, 1, 8), rank => for uplo in [None, Some(Uplo::Lower)] {
        let (mut a, options) = (dominant::<f64>(20, 1), MixedOptions { fallback: false, ..MixedOptions::default() });
        let (x, how) = rank.mixed::<f64>(uplo, &a, &Mat::zeros(20, 1), options).unwrap();
        assert_eq!((x.norm_max(), how.steps), (0.0, 0));
        a[(15, 3)] = f64::NAN.into();
        assert!(matches!(rank.mixed::<f64>(uplo, &a, &random::<f64>((20, 1), 2), options), Err(Unsolved::NotConverged(_))));
    });
}
