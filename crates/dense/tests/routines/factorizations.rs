use faer::Mat;
use faer::linalg::solvers::{Solve, SolveLstsq};
use proptest::prelude::*;
use shakedown_backend::cpu::Cpu;
use shakedown_backend::{Backend, Priority, Scalar, ScalarType, Stream, Uplo, c64, with_scalar};
use shakedown_dense::vendor::order_after_swaps;
use shakedown_dense::{DenseKernels, Grid, GridOrder, Part, Pivoting, Unsolved};

use crate::{Rank, any_layout, any_type, assert_close, cases, condition, dominant, layout, random};

fn part(a: &Mat<c64>, part: Part, (m, n): (usize, usize)) -> Mat<c64> {
    Mat::from_fn(m, n, |i, j| if part.has(i, j) { a[(i, j)] } else { c64::ZERO })
}

impl<B: Backend<Stream: DenseKernels>> Rank<'_, B> {
    fn posv<T: Scalar>(&self, uplo: Uplo, n: usize, nrhs: usize) {
        let (a0, b0) = (dominant::<T>(n, 1), random::<T>((n, nrhs), 2));
        let (a, b, theirs) = (self.spread::<T>(&a0), self.spread::<T>(&b0), a0.llt(faer::Side::Lower).unwrap());
        assert_eq!(self.context.posv(uplo, &a, &b).unwrap(), Ok(()));
        let stored = |i: usize, j: usize| match uplo {
            Uplo::Lower if i >= j => theirs.L()[(i, j)],
            Uplo::Upper if i <= j => theirs.L()[(j, i)].conj(),
            _ => a0[(i, j)],
        };
        assert_close::<T>(self.whole(&a).as_ref(), Mat::from_fn(n, n, stored).as_ref(), 30.0);
        assert_close::<T>(self.whole(&b).as_ref(), theirs.solve(b0).as_ref(), 30.0);
    }

    fn getrf<T: Scalar>(&self, a0: &Mat<c64>, pivoting: Pivoting, nrhs: usize, is_adjoint: bool) {
        let ((m, n), a) = (a0.shape(), self.spread_as::<T>(a0, is_adjoint));
        let factors = self.context.getrf(pivoting, &a).unwrap().unwrap();
        let (stored, order, k) = (self.whole(&a), order_after_swaps(m, factors.pivots().iter().copied()), m.min(n));
        let lower = part(&stored, Part::StrictlyLower, (m, k)) + Mat::<c64>::identity(m, k);
        let product = &lower * part(&stored, Part::Upper, (k, n));
        assert_close::<T>(
            product.as_ref(),
            Mat::from_fn(m, n, |i, j| a0[(order[i], j)]).as_ref(),
            10.0 + 2.0 * k as f64,
        );
        assert!(lower.norm_max() <= if T::TYPE.is_complex() { 1.42 } else { 1.0 }, "a pivot was not the largest");
        if T::TYPE == ScalarType::D && pivoting == Pivoting::Partial {
            assert_eq!(order[..k], a0.partial_piv_lu().P().arrays().0[..k]);
        }
        if m == n && !is_adjoint {
            let (b0, theirs) = (random::<T>((n, nrhs), 2), a0.partial_piv_lu());
            let b = self.spread::<T>(&b0);
            self.context.getrs(&factors, &b).unwrap();
            assert_close::<T>(self.whole(&b).as_ref(), theirs.solve(b0).as_ref(), 30.0 * condition(a0));
        }
    }

    /// Q is formed in full.
    fn geqrf<T: Scalar>(&self, a0: &Mat<c64>) -> Mat<c64> {
        let ((m, n), a) = (a0.shape(), self.spread::<T>(a0));
        let (factors, identity) = (self.context.geqrf(&a).unwrap(), Mat::<c64>::identity(m, m));
        let q = self.spread::<T>(&identity);
        self.context.unmqr(&factors, false, &q).unwrap();
        let (q, r, roundings) = (self.whole(&q), part(&self.whole(&a), Part::Upper, (m, n)), 30.0 + m as f64);
        assert_close::<T>((q.adjoint() * &q).as_ref(), identity.as_ref(), roundings);
        assert_close::<T>((q * &r).as_ref(), a0.as_ref(), roundings);
        r
    }

    fn gels<T: Scalar>(&self, (m, n): (usize, usize), nrhs: usize, is_adjoint: bool) {
        let (a0, b0) = (random::<T>((m, n), 1), random::<T>((m, nrhs), 2));
        let b =
            self.spread::<T>(&Mat::from_fn(m.max(n), nrhs, |i, j| if i < m { b0[(i, j)] } else { f64::NAN.into() }));
        assert_eq!(self.context.gels(&self.spread_as(&a0, is_adjoint), &b).unwrap(), Ok(()));
        let theirs = if m >= n { a0.qr().solve_lstsq(&b0) } else { a0.thin_svd().unwrap().pseudoinverse() * &b0 };
        assert_close::<T>(self.whole(&b).get(..n, ..), theirs.as_ref(), 100.0 * condition(&a0));
    }
}

proptest! {
    #![proptest_config(cases())]

    #[test]
    fn posv_agrees_with_faer_and_leaves_the_other_triangle(layout in any_layout(), scalar in any_type(), upper: bool, n in 0..160usize, nrhs in 1..25usize) {
        on_ranks!(layout, rank => with_scalar!(scalar, T => rank.posv::<T>(Uplo::Lower.flipped_if(upper), n, nrhs)));
    }

    #[test]
    fn lu_agrees_with_faer(layout in any_layout(), scalar in any_type(), size in (0..160usize, 0..160usize), nrhs in 1..25usize, form in 0..5) {
        on_ranks!(layout, rank => with_scalar!(scalar, T => match form {
            0 => rank.getrf::<T>(&dominant::<T>(size.0, 1), Pivoting::None, nrhs, false),
            1 | 2 => rank.getrf::<T>(&random::<T>(size, 1), Pivoting::Partial, nrhs, form == 2),
            _ => rank.getrf::<T>(&random::<T>((size.0, size.0), 1), Pivoting::Partial, nrhs, false),
        }));
    }

    #[test]
    fn r_agrees_with_faers_but_for_signs(layout in any_layout(), scalar in any_type(), size in (1..130usize, 1..130usize)) {
        on_ranks!(layout, rank => with_scalar!(scalar, T => {
            let (a, k) = (random::<T>(size, 1), size.0.min(size.1));
            let [ours, theirs] = [rank.geqrf::<T>(&a), a.qr().R().to_owned()].map(|r| Mat::from_fn(k, size.1, |i, j| r[(i, j)].norm().into()));
            assert_close::<T>(ours.as_ref(), theirs.as_ref(), 30.0 * condition(&a.get(.., ..k).to_owned()));
        }));
    }

    #[test]
    fn gels_agrees_with_faer(layout in any_layout(), scalar in any_type(), size in (1..110usize, 1..110usize), nrhs in 1..25usize, is_adjoint: bool) {
        on_ranks!(layout, rank => with_scalar!(scalar, T => rank.gels::<T>(size, nrhs, is_adjoint)));
    }
}

/// These are the panels on which Cholesky QR alone breaks down.
#[test]
fn qr_is_orthogonal_whatever_the_rank_and_the_scale() {
    fn all<T: Scalar>(rank: &Rank<impl Backend<Stream: DenseKernels>>) {
        let (values, reach) =
            (random::<T>((45, 30), 1), if T::TYPE.is_double() { 2f64.powi(900) } else { 2f64.powi(100) });
        let elements: [&dyn Fn(usize, usize) -> c64; 7] = [
            &|_, _| c64::ZERO,
            &|_, _| c64::ONE,
            &|i, j| T::from_real(((i + j + 1) as f64).recip()).cast(),
            &|i, j| values[(i, j % 4)],
            &|i, j| values[(i, j)] * reach,
            &|i, j| values[(i, j)] / reach,
            &|i, j| values[(i, j)] * [1.0, 0.0, reach.recip(), reach.sqrt()][j % 4],
        ];
        elements.into_iter().for_each(|element| drop(rank.geqrf::<T>(&Mat::from_fn(45, 30, element))));
    }
    on_ranks!(layout(2, 1, 13), rank => (all::<f32>(&rank), all::<c64>(&rank)));
}

/// Tiles this wide are split into two panels.
#[test]
fn lu_takes_very_wide_tiles() {
    let a = random::<f64>((1300, 1200), 1);
    for (nb, is_adjoint) in [(800, true), (2100, false)] {
        on_ranks!(layout(2, 1, nb), rank => rank.getrf::<f64>(&a, Pivoting::Partial, 1, is_adjoint));
    }
}

#[test]
fn qr_keeps_the_digits_of_small_columns_beside_large_ones() {
    let (plain, scale) = (random::<f32>((30, 6), 1), |j: usize| 2f64.powi(if j.is_multiple_of(2) { 83 } else { -83 }));
    on_ranks!(layout(2, 1, 8), rank => {
        let r = rank.geqrf::<f32>(&Mat::from_fn(30, 6, |i, j| plain[(i, j)] * scale(j)));
        let unscaled = Mat::from_fn(30, 6, |i, j| r[(i, j)] / scale(j));
        assert_close::<f32>((unscaled.adjoint() * &unscaled).as_ref(), (plain.adjoint() * &plain).as_ref(), 30.0);
    });
}

#[test]
fn a_subnormal_pivot_divides_its_column() {
    let a = Mat::from_fn(2, 2, |i, j| c64::from([[2f64.powi(-140), 0.0], [2f64.powi(-141), 1.0]][i][j]));
    on_ranks!(layout(1, 1, 8), rank => {
        let factors = rank.spread::<f32>(&a);
        rank.context.getrf(Pivoting::Partial, &factors).unwrap().unwrap();
        assert_eq!(rank.whole(&factors)[(1, 0)].re, 0.5);
    });
}

#[test]
fn a_rank_outside_the_grid_gets_the_pivots_too() {
    on_ranks!(layout(3, 1, 8), rank => {
        let grid = Grid::new(2, 1, GridOrder::Column, rank.context.comm().rank());
        Rank { grid, ..rank }.getrf::<f64>(&random::<f64>((30, 30), 1), Pivoting::Partial, 2, false);
    });
}

#[test]
fn ties_go_to_the_first_row_as_in_lapack() {
    let a = Mat::from_fn(70, 70, |i, j| if i == j || j == 69 { 1.0 } else { -f64::from(i > j) }.into());
    on_ranks!(layout(2, 2, 40), rank => {
        let factors = rank.context.getrf(Pivoting::Partial, &rank.spread::<f64>(&a)).unwrap().unwrap();
        assert!(factors.pivots().iter().copied().eq(0..70));
    });
}

#[test]
fn every_rank_learns_of_the_first_bad_pivot() {
    on_ranks!(layout(2, 3, 8), rank => for (uplo, bad, value) in [(Uplo::Lower, 0, 0.0), (Uplo::Lower, 13, -1.0), (Uplo::Upper, 39, f64::NAN)] {
        let matrix = |element: &dyn Fn(usize, usize) -> f64| rank.spread::<f64>(&Mat::from_fn(40, 40, |i, j| element(i, j).into()));
        let indefinite = matrix(&|i, j| if i != j { 0.01 } else if i >= bad { value } else { 1.0 });
        assert_eq!(rank.context.potrf(uplo, &indefinite).unwrap().err(), Some(Unsolved::NotPositiveDefinite(bad + 1)));
        let singular = || matrix(&|i, j| if j == bad || j == 39 { 0.0 } else if i == j { 1.0 } else { 0.01 });
        let (b, expected) = (matrix(&|_, _| 1.0), Err(Unsolved::Singular(bad + 1)));
        assert_eq!(rank.context.gesv(Pivoting::Partial, &singular(), &b).unwrap(), expected);
        assert_eq!(rank.context.gesv(Pivoting::None, &singular(), &b).unwrap(), expected);
        assert_eq!(rank.context.gels(&singular(), &b).unwrap(), expected);
    });
}

#[test]
fn a_panel_stream_has_the_threads_that_were_asked_for() {
    let (stream, (sender, counts)) =
        (Cpu::new(1).stream(Priority::High).unwrap().with_threads(3).unwrap(), std::sync::mpsc::channel());
    stream.launch(move || sender.send(rayon::current_num_threads()).unwrap()).and_then(|()| stream.sync()).unwrap();
    assert_eq!((stream.threads(), counts.recv()), (3, Ok(3)));
}
