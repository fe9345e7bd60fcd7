use faer::{Mat, Scale};
use itertools::iproduct;
use proptest::prelude::*;
use shakedown_backend::{Backend, Diagonal, Scalar, ScalarType, Side, Uplo, c64, with_scalar};
use shakedown_dense::{DenseKernels, Part};

use crate::{Rank, any_layout, any_type, assert_close, cases, dominant, layout, random};

impl<B: Backend<Stream: DenseKernels>> Rank<'_, B> {
    fn gemm<T: Scalar>(&self, (m, n, k): (usize, usize, usize), adjoints: [bool; 3]) {
        let (alpha, beta) = (T::from_parts(1.5, 0.5), T::from_parts(-2.0, 1.0));
        let given = [random::<T>((m, k), 1), random::<T>((k, n), 2), random::<T>((m, n), 3)];
        let [a, b, c] = [0, 1, 2].map(|i| self.spread_as::<T>(&given[i], adjoints[i]));
        self.context.gemm(alpha, &a, &b, beta, &c).unwrap();
        let expected = Scale(alpha.cast::<c64>()) * (&given[0] * &given[1]) + Scale(beta.cast::<c64>()) * &given[2];
        assert_close::<T>(self.whole(&c).as_ref(), expected.as_ref(), 30.0);
    }

    fn herk<T: Scalar>(&self, uplo: Uplo, (n, k): (usize, usize), is_adjoint: bool) {
        let (a, c0) = (random::<T>((n, k), 1), dominant::<T>(n, 2));
        let (c, product) = (self.spread::<T>(&c0), &a * a.adjoint());
        self.context.herk(uplo, 1.5, &self.spread_as(&a, is_adjoint), -2.0, &c).unwrap();
        let updated =
            |i, j| if Part::triangle(uplo).has(i, j) { 1.5 * product[(i, j)] - 2.0 * c0[(i, j)] } else { c0[(i, j)] };
        assert_close::<T>(self.whole(&c).as_ref(), Mat::from_fn(n, n, updated).as_ref(), 30.0);
    }

    fn trsm<T: Scalar>(&self, [right, upper, unit, flip_a, flip_b]: [bool; 5], (n, count): (usize, usize)) {
        let (uplo, alpha, values) = (Uplo::Lower.flipped_if(upper), T::from_parts(1.5, 0.5), random::<T>((n, n), 1));
        let triangle = |unread: f64| {
            Mat::from_fn(n, n, |i, j| match Part::triangle(uplo).has(i, j) {
                true if i == j && unit => c64::from(1.0 + unread),
                true if i == j => T::from_parts(2.0, 1.0).cast(),
                true => values[(i, j)] / n.next_power_of_two() as f64,
                false => c64::from(unread),
            })
        };
        let b = random::<T>(if right { (count, n) } else { (n, count) }, 2);
        let (a, x) = (self.spread_as::<T>(&triangle(f64::NAN), flip_a), self.spread_as::<T>(&b, flip_b));
        let (side, diagonal) =
            ([Side::Left, Side::Right][usize::from(right)], [Diagonal::Stored, Diagonal::Unit][usize::from(unit)]);
        self.context.trsm(side, (uplo, diagonal), alpha, &a, &x).unwrap();
        let product = if right { self.whole(&x) * triangle(0.0) } else { triangle(0.0) * self.whole(&x) };
        assert_close::<T>(product.as_ref(), (Scale(alpha.cast::<c64>()) * b).as_ref(), 30.0);
    }
}

proptest! {
    #![proptest_config(cases())]

    #[test]
    fn gemm_agrees_with_faer(layout in any_layout(), scalar in any_type(), size in (0..70usize, 0..70usize, 0..70usize), adjoints: [bool; 3]) {
        on_ranks!(layout, rank => with_scalar!(scalar, T => rank.gemm::<T>(size, adjoints)));
    }

    #[test]
    fn herk_agrees_with_faer_and_leaves_the_other_triangle(layout in any_layout(), scalar in any_type(), size in (0..90usize, 0..50usize), flips: [bool; 2]) {
        on_ranks!(layout, rank => with_scalar!(scalar, T => rank.herk::<T>(Uplo::Lower.flipped_if(flips[0]), size, flips[1])));
    }

    #[test]
    fn faer_undoes_trsm(layout in any_layout(), scalar in any_type(), size in (0..90usize, 0..50usize), form: [bool; 5]) {
        on_ranks!(layout, rank => with_scalar!(scalar, T => rank.trsm::<T>(form, size)));
    }
}

/// A GPU cuts the edges off a product this large, and picks its tiles in type d. The values are small integers, so every sum is
/// exact.
#[test]
fn a_large_ragged_product_is_exact() {
    let whole = |size, seed| random::<f32>(size, seed).map(|value| c64::from((4.0 * value.re).round()));
    let given = [whole((2951, 515), 1), whole((515, 2949), 2), whole((2951, 2949), 3)];
    let expected = &given[0] * &given[1] + Scale(c64::from(2.0)) * &given[2];
    let forms =
        [(ScalarType::S, [false; 3]), (ScalarType::S, [true, true, false]), (ScalarType::D, [true, false, true])];
    on_ranks!(layout(1, 1, 64), rank => for (scalar, adjoints) in forms {
        with_scalar!(scalar, T => {
            let [a, b, c] = [0, 1, 2].map(|i| rank.spread_as::<T>(&given[i], adjoints[i]));
            rank.context.gemm(T::from_real(1.0), &a, &b, T::from_real(2.0), &c).unwrap();
            assert!(rank.whole(&c) == expected);
        })
    });
}

/// A GPU multiplies by the inverse of a diagonal square where that is safe. These squares' inverses grow as 1.5ⁿ, and would
/// leave a residual as large.
#[test]
fn one_vector_has_a_small_residual_whatever_the_diagonal_squares() {
    const N: usize = 256;
    on_ranks!(layout(1, 1, 64), rank => for below in [-0.01, -0.51] {
        let lower = Mat::from_fn(N, N, |i, j| c64::from(if i == j { 1.0 } else { below * f64::from(i > j && i / 64 == j / 64) }));
        let b = &lower * random::<f64>((N, 1), 1);
        let (a, x) = (rank.spread::<f64>(&lower), rank.spread::<f64>(&b));
        rank.context.trsm(Side::Left, (Uplo::Lower, Diagonal::Unit), 1.0, &a, &x).unwrap();
        assert_close::<f64>((&lower * rank.whole(&x)).as_ref(), b.as_ref(), 30.0);
    });
}

/// A GPU has a kernel for one vector, for a few, and for very many.
#[test]
fn each_triangular_kernel_takes_every_form() {
    on_ranks!(layout(1, 1, 64), rank => {
        for (scalar, form, size) in iproduct!(ScalarType::ALL, 0..32, [(150, 1), (150, 37), (135, 4100)]) {
            // The last size is slow, and a solve from the right only flips both matrices.
            if size.1 < 100 || (shakedown_testing::on_gpu() && form % 2 == 0 && form & 4 == 0) {
                with_scalar!(scalar, T => rank.trsm::<T>([0, 1, 2, 3, 4].map(|bit| form >> bit & 1 == 1), size));
            }
        }
    });
}
