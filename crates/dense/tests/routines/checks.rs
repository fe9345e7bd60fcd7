//! Each check passes a right result, and fails one with a single element spoilt.

use faer::Mat;
use faer::linalg::solvers::{Solve, SolveLstsq};
use shakedown_backend::{Random, Uplo, c64};
use shakedown_dense::check::{Checker, Operand};
use shakedown_dense::{Matrix, Part};

use crate::{dominant, layout, random};

const M: usize = 150;
const N: usize = 100;

fn spoilt(right: &Mat<c64>, place: (usize, usize), factor: f64) -> Mat<c64> {
    let mut spoilt = right.clone();
    spoilt[place] *= factor;
    spoilt
}

#[test]
fn each_check_fails_a_spoilt_result() {
    let (square, tall, b, wide_b) =
        (dominant::<f64>(M, 1), random::<f64>((M, N), 2), random::<f64>((M, 5), 3), random::<f64>((M, 40), 4));
    let (lu, qr) = (tall.partial_piv_lu(), tall.qr());
    let packed_lu = Mat::from_fn(M, N, |i, j| if i > j { lu.L()[(i, j)] } else { lu.U()[(i, j)] });
    let (q, r) = (qr.compute_Q(), Mat::from_fn(M, N, |i, j| if i <= j { qr.R()[(i, j)] } else { f64::NAN.into() }));
    let gram = &tall * tall.transpose() + &square;
    let lower_gram = Mat::from_fn(M, M, |i, j| if Part::Lower.has(i, j) { gram[(i, j)] } else { f64::NAN.into() });
    on_ranks!(layout(2, 3, 8), rank => for factor in [1.0, 1.0 + 1e-6, f64::NAN, f64::INFINITY] {
        let (checker, of) = (Checker { context: &rank.context, random: Random::new(5) }, |whole: &Mat<c64>| Operand::of(&rank.spread::<f64>(whole)));
        let bad = |right: &Mat<c64>, place| of(&spoilt(right, place, factor));
        let check_qr = |q: &Mat<c64>, r: &Mat<c64>| {
            let times_q = |is_adjoint, c: &Matrix<f64>| {
                let product = if is_adjoint { q.adjoint() * rank.whole(c) } else { q * rank.whole(c) };
                c.fill(rank.context.stream(), |i, j| product[(i, j)].re)
            };
            checker.qr(&of(&tall), &rank.spread(r), times_q).unwrap()
        };
        let (a, inverse) = (of(&square), square.partial_piv_lu());
        let herk = [&of(&tall), &of(&tall.transpose().to_owned()), &a, &bad(&lower_gram, (141, 19)).hermitian(Uplo::Lower)];
        let errors = [
            ("solve", checker.solution(&a, &bad(&inverse.solve(&b), (141, 4)), 1.0, &of(&b)).unwrap()[0]),
            ("wide solve", checker.solution(&a, &bad(&inverse.solve(&wide_b), (141, 39)), 1.0, &of(&wide_b)).unwrap()[0]),
            ("gemm", checker.product([1.0, 0.0], [&a, &of(&tall), &of(&tall), &bad(&(&square * &tall), (141, 19))]).unwrap()[1]),
            ("herk", checker.product([1.0, 1.0], herk).unwrap()[1]),
            ("least squares", checker.least_squares(&of(&tall), &bad(&qr.solve_lstsq(&b), (91, 4)), &of(&b)).unwrap()[1]),
            ("lu", checker.lu(&of(&tall), &rank.spread(&spoilt(&packed_lu, (141, 19), factor)), lu.P().arrays().0).unwrap()),
            ("r", check_qr(&q, &spoilt(&r, (19, 91), factor))[0]),
            // This column of Q meets only zeros of R.
            ("orthogonality", check_qr(&spoilt(&q, (19, 141), factor), &r)[1]),
            ("symmetry", checker.asymmetry(&bad(&square, (141, 19))).unwrap()),
        ];
        for (name, error) in errors {
            assert_eq!(error <= 25.0 * f64::EPSILON, factor == 1.0, "{name} has an error of {error} with a factor of {factor}");
        }
    });
}
