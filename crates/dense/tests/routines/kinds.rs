//! The test matrices that are made by products.

use faer::Mat;
use proptest::prelude::*;
use shakedown_backend::{Random, Scalar, c64, with_scalar};
use shakedown_dense::Wanted;

use crate::{Layout, any_layout, any_type, assert_close, cases, layout};

const COND: f64 = 100.0;

fn made<T: Scalar>(layout: Layout, kind: &str, size: (usize, usize), seed: u64) -> Mat<c64> {
    let mut wholes = on_ranks!(layout, rank => {
        let wanted = Wanted { grid: rank.grid, size, nb: rank.nb, is_hermitian: false, random: Random::new(seed), cond: COND };
        let a = rank.context.matrix::<T>(rank.grid, size, rank.nb).unwrap();
        rank.context.load(&rank.context.test_matrix(kind.parse().unwrap(), wanted).unwrap(), &a).unwrap();
        rank.whole(&a)
    });
    wholes.remove(0)
}

fn has_its_spectrum_in_any_layout<T: Scalar>(dealt: Layout, is_poev: bool, (m, n): (usize, usize), seed: u64) {
    let (kind, size) = if is_poev { ("poev_geo", (n, n)) } else { ("svd_geo", (m, n)) };
    let (a, order) = (made::<T>(dealt, kind, size, seed), size.0.min(size.1));
    assert_close::<T>(a.as_ref(), made::<T>(layout(1, 1, 200), kind, size, seed).as_ref(), 200.0);
    let found = match is_poev {
        true => a.self_adjoint_eigenvalues(faer::Side::Lower).unwrap().into_iter().rev().collect(),
        false => a.singular_values().unwrap(),
    };
    let expected = Mat::from_fn(order, 1, |i, _| COND.powf(-(i as f64) / (order - 1).max(1) as f64).into());
    assert_close::<T>(Mat::from_fn(order, 1, |i, _| found[i].into()).as_ref(), expected.as_ref(), 100.0);
    if is_poev {
        assert_eq!(a, a.adjoint().to_owned());
    }
}

proptest! {
    #![proptest_config(cases())]

    #[test]
    fn svd_and_poev_have_their_spectra_in_any_layout(
        layout in any_layout(), scalar in any_type(), is_poev: bool, size in (1..90usize, 1..90usize), seed: u64,
    ) {
        with_scalar!(scalar, T => has_its_spectrum_in_any_layout::<T>(layout, is_poev, size, seed));
    }
}

/// A matrix that is nearly diagonal, or made of blocks, would be too easy to solve.
#[test]
fn svd_spreads_its_weight_evenly() {
    let a = made::<f64>(layout(2, 2, 32), "svd_geo", (400, 400), 1);
    for (i, j) in itertools::iproduct!(0..4, 0..4) {
        let share = a.submatrix(100 * i, 100 * j, 100, 100).squared_norm_l2() / a.squared_norm_l2();
        assert!((0.8..1.25).contains(&(16.0 * share)), "block ({i}, {j}) has {share}");
    }
    assert!(a.norm_max() < 7.0 * a.norm_l2() / 400.0);
}
