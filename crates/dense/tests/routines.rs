//! The routines against faer, on the backend under test, between in-process ranks.

use faer::Mat;
use faer::linalg::solvers::Solve;
use itertools::iproduct;
use proptest::prelude::*;
use shakedown_backend::{
    Backend, Blas, Diagonal, MatrixView, Priority, Random, Scalar, ScalarType, Side, Stream, Uplo, c64, with_scalar,
};
use shakedown_comm::{CommOptions, RouteOptions, Router, threads};
use shakedown_dense::check::{self, GemmInputs};
use shakedown_dense::{Context, DenseKernels, Generator, Grid, GridOrder, Matrix, NotPositiveDefinite};
use shakedown_testing::with_backend;

#[derive(Clone, Copy, Debug)]
struct Layout {
    p: usize,
    q: usize,
    order: GridOrder,
    nb: usize,
    lookahead: usize,
}

const TWO_BY_THREE: Layout = Layout { p: 2, q: 3, order: GridOrder::Column, nb: 8, lookahead: 1 };

/// Runs `$body` on every rank of a layout, with a `Rank` bound to `$rank`.
macro_rules! on_ranks {
    ($layout:expr, $rank:ident => $body:expr) => {
        with_backend!(device => threads::run($layout.p * $layout.q, CommOptions::default(), |comm| {
            let router = Router::between_threads(&comm, RouteOptions::default()).unwrap();
            let grid = Grid::new($layout.p, $layout.q, $layout.order, comm.rank());
            let $rank = Rank { context: Context::new(&device, &router, $layout.lookahead).unwrap(), grid, nb: $layout.nb };
            $body
        }))
    };
}

struct Rank<'a, B: Backend> {
    context: Context<'a, B>,
    grid: Grid,
    nb: usize,
}

impl<B: Backend<Stream: DenseKernels>> Rank<'_, B> {
    fn matrix<T: Scalar>(&self, size: (usize, usize), element: impl Fn(usize, usize) -> T) -> Matrix<T> {
        let matrix = Matrix::new(self.context.backend(), self.grid, size, self.nb).unwrap();
        matrix.fill(self.context.stream(), element).map(|()| matrix).unwrap()
    }

    fn generated<T: Scalar>(&self, size: (usize, usize), generator: Generator) -> Matrix<T> {
        let matrix = Matrix::new(self.context.backend(), self.grid, size, self.nb).unwrap();
        self.context.stream().generate(generator, &matrix).map(|()| matrix).unwrap()
    }

    fn assert_close<T: Scalar>(&self, matrix: &Matrix<T>, expected: impl Fn(usize, usize) -> c64, scale: f64) {
        for (i, j, found) in matrix.elements(self.context.stream(), 0..matrix.local.cols()).unwrap() {
            let error = (found.cast::<c64>() - expected(i, j)).norm();
            assert!(error <= 30.0 * T::TYPE.epsilon() * scale, "({i}, {j}) is {found}, not {}", expected(i, j));
        }
    }

    fn gemm<T: Scalar>(&self, (m, n, k): (usize, usize, usize)) {
        let (alpha, beta, sizes) = (T::from_parts(1.5, 0.5), T::from_parts(-2.0, 1.0), [(m, k), (k, n), (m, n)]);
        let inputs = [0, 1, 2].map(|i| Generator::rand(Random::new(i as u64), sizes[i].0));
        let [a, b, c] = [0, 1, 2].map(|i| self.generated::<T>(sizes[i], inputs[i]));
        self.context.gemm(alpha, &a, &b, beta, &c).unwrap();
        let [a0, b0, c0] = [0, 1, 2].map(|i| whole::<T>(sizes[i], inputs[i]));
        let product = a0 * b0;
        self.assert_close(
            &c,
            |i, j| alpha.cast::<c64>() * product[(i, j)] + beta.cast::<c64>() * c0[(i, j)],
            1.0 + k as f64,
        );
    }

    fn posv<T: Scalar>(&self, uplo: Uplo, n: usize, nrhs: usize) {
        let inputs = (Generator::positive_definite(Random::new(1), n, uplo), Generator::rand(Random::new(2), n));
        let (a, b) = (self.matrix::<T>((n, n), |i, j| inputs.0.at(i, j)), self.generated::<T>((n, nrhs), inputs.1));
        assert_eq!(self.context.posv(uplo, &a, &b).unwrap(), Ok(()));
        let a0 = whole::<T>((n, n), inputs.0);
        let factor = a0.llt(faer::Side::Lower).unwrap();
        let stored = |i: usize, j: usize| match uplo {
            Uplo::Lower if i >= j => factor.L()[(i, j)],
            Uplo::Upper if i <= j => factor.L()[(j, i)].conj(),
            _ => a0[(i, j)],
        };
        self.assert_close(&a, stored, (n as f64).sqrt());
        let x = factor.solve(whole::<T>((n, nrhs), inputs.1));
        self.assert_close(&b, |i, j| x[(i, j)], 1.0 / n as f64);
    }
}

fn whole<T: Scalar>((m, n): (usize, usize), generator: Generator) -> Mat<c64> {
    Mat::from_fn(m, n, |i, j| generator.at::<T>(i, j).cast())
}

fn any_layout() -> impl Strategy<Value = Layout> {
    let order = proptest::sample::select(&[GridOrder::Column, GridOrder::Row][..]);
    let nb = prop_oneof![3 => 3..20usize, 1 => 60..150usize];
    (1..=3usize, 1..=3usize, order, nb, 0..4usize).prop_map(|(p, q, order, nb, lookahead)| Layout {
        p,
        q,
        order,
        nb,
        lookahead,
    })
}

fn any_type() -> impl Strategy<Value = ScalarType> {
    proptest::sample::select(&ScalarType::ALL[..])
}

proptest! {
    #![proptest_config(shakedown_testing::seeded(if shakedown_testing::on_gpu() { 24 } else { 150 }))]

    #[test]
    fn gemm_agrees_with_faer(layout in any_layout(), scalar in any_type(), size in (0..70usize, 0..70usize, 0..70usize)) {
        on_ranks!(layout, rank => with_scalar!(scalar, T => rank.gemm::<T>(size)));
    }

    #[test]
    fn posv_agrees_with_faer_and_leaves_the_other_triangle(layout in any_layout(), scalar in any_type(), upper: bool, n in 0..160usize, nrhs in 1..25usize) {
        on_ranks!(layout, rank => with_scalar!(scalar, T => rank.posv::<T>(Uplo::Lower.flipped_if(upper), n, nrhs)));
    }
}

#[test]
fn the_triangular_kernel_agrees_with_blas_in_every_form() {
    fn compare<T: Scalar>(device: &impl Backend<Stream: DenseKernels>) {
        let (stream, both) = (device.stream(Priority::Normal).unwrap(), [false, true]);
        let matrix = |rows: usize, cols: usize, adjoint: bool| {
            let values = (0..rows * cols).map(|i| Random::new(1).uniform(-0.05, 0.05).at::<T>(i as u64));
            let heavy_diagonal = values
                .enumerate()
                .map(|(i, value)| if i % (rows + 1) == 0 { value + T::from_parts(2.0, 1.0) } else { value });
            let (rows, cols) = if adjoint { (cols, rows) } else { (rows, cols) };
            MatrixView::packed(&device.upload(heavy_diagonal.collect()).unwrap(), rows, cols).adjoint_if(adjoint)
        };
        let forms = iproduct!(
            [Side::Left, Side::Right],
            [Uplo::Lower, Uplo::Upper],
            [Diagonal::Stored, Diagonal::Unit],
            both,
            both
        );
        for (side, uplo, diagonal, flip_a, flip_b) in forms {
            let order = if side == Side::Left { 150 } else { 131 };
            let (a, ours, theirs) = (matrix(order, order, flip_a), matrix(150, 131, flip_b), matrix(150, 131, flip_b));
            stream.solve(side, uplo, diagonal, &a, &ours).unwrap();
            stream.trsm(side, uplo, diagonal, &a, &theirs).unwrap();
            let [ours, theirs] = [ours, theirs].map(|x| stream.download(x.buffer()).unwrap());
            assert!(
                ours.into_iter().zip(theirs).all(|(x, y)| (x - y).modulus() < 50.0 * T::TYPE.epsilon()),
                "{side:?} {uplo:?} {diagonal:?}"
            );
        }
    }
    with_backend!(device => for scalar in ScalarType::ALL { with_scalar!(scalar, T => compare::<T>(&device)) });
}

#[test]
fn sizes_around_a_tile_and_ranks_that_own_nothing() {
    on_ranks!(TWO_BY_THREE, rank => [0, 1, 5, 7, 8, 9, 17].map(|n| rank.posv::<f64>(Uplo::Lower, n, 3)));
}

#[test]
fn every_rank_learns_of_the_first_bad_pivot() {
    on_ranks!(TWO_BY_THREE, rank => for (uplo, bad, value) in [(Uplo::Lower, 0, 0.0), (Uplo::Lower, 13, -1.0), (Uplo::Upper, 39, f64::NAN)] {
        let a = rank.matrix((40, 40), |i, j| if i != j { 0.01 } else if i >= bad { value } else { 1.0 });
        assert_eq!(rank.context.potrf(uplo, &a).unwrap(), Err(NotPositiveDefinite(bad + 1)));
    });
}

#[test]
fn the_checks_pass_right_results_and_fail_corrupted_ones() {
    const N: usize = 150;
    let (a, b) = (Generator::positive_definite(Random::new(1), N, Uplo::Lower), Generator::rand(Random::new(2), N));
    let (x, product) = (
        whole::<f64>((N, N), a).llt(faer::Side::Lower).unwrap().solve(whole::<f64>((N, 20), b)),
        whole::<f64>((N, N), b) * whole::<f64>((N, N), b),
    );
    let inputs = GemmInputs { alpha: 1.0, a: b, b, beta: 0.0, c: b, k: N };
    on_ranks!(TWO_BY_THREE, rank => for factor in [1.0, 1.0 + 1e-8, f64::NAN, f64::INFINITY] {
        let spoilt = |m: &Mat<c64>| rank.matrix((N, m.ncols()), |i, j| m[(i, j)].re * if (i, j) == (141, 19) { factor } else { 1.0 });
        let errors = [
            check::solve_error(&rank.context, a, b, &spoilt(&x)).unwrap(),
            check::gemm_error(&rank.context, inputs, &spoilt(&product), Random::new(3)).unwrap(),
        ];
        assert_eq!(errors.map(|error| error <= 25.0 * f64::EPSILON), [factor == 1.0; 2], "{errors:?}");
    });
}
