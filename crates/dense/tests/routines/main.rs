//! The routines against faer, on the backend under test, between in-process ranks.

/// Runs `$body` on every rank of a layout, with a `Rank` bound to `$rank`.
macro_rules! on_ranks {
    ($layout:expr, $rank:ident => $body:expr) => {{
        use shakedown_comm::{CommOptions, RouteOptions, Router, threads};
        let layout: $crate::Layout = $layout;
        shakedown_testing::with_backend!(device => threads::run(layout.p * layout.q, CommOptions::default(), |comm| {
            let router = Router::between_threads(&comm, RouteOptions::default()).unwrap();
            let context = shakedown_dense::Context::new(&device, &router, layout.options).unwrap();
            let grid = shakedown_dense::Grid::new(layout.p, layout.q, layout.order, comm.rank());
            let $rank = $crate::Rank { context, grid, nb: layout.nb };
            $body
        }))
    }};
}

mod checks;
mod factorizations;
mod kinds;
mod mixed;
mod products;

use faer::{Mat, MatRef};
use proptest::prelude::*;
use shakedown_backend::{Backend, Random, Scalar, ScalarType, c64};
use shakedown_dense::{Context, DenseKernels, Grid, GridOrder, Matrix, Options};

#[derive(Clone, Copy, Debug)]
struct Layout {
    p: usize,
    q: usize,
    order: GridOrder,
    nb: usize,
    options: Options,
}

fn layout(p: usize, q: usize, nb: usize) -> Layout {
    Layout { p, q, order: GridOrder::Column, nb, options: Options::default() }
}

struct Rank<'a, B: Backend> {
    context: Context<'a, B>,
    grid: Grid,
    nb: usize,
}

impl<B: Backend<Stream: DenseKernels>> Rank<'_, B> {
    fn spread<T: Scalar>(&self, whole: &Mat<c64>) -> Matrix<T> {
        let matrix = self.context.matrix(self.grid, whole.shape(), self.nb).unwrap();
        matrix.fill(self.context.stream(), |i, j| whole[(i, j)].cast()).map(|()| matrix).unwrap()
    }

    /// A view of `whole`, which may be the adjoint of what is stored.
    fn spread_as<T: Scalar>(&self, whole: &Mat<c64>, is_adjoint: bool) -> Matrix<T> {
        if is_adjoint { self.spread(&whole.adjoint().to_owned()).adjoint() } else { self.spread(whole) }
    }

    fn whole<T: Scalar>(&self, matrix: &Matrix<T>) -> Mat<c64> {
        if matrix.local.is_adjoint() {
            return self.whole(&matrix.adjoint()).adjoint().to_owned();
        }
        let columns: Vec<Vec<c64>> = self.context.gather(matrix, matrix.cols.all()).unwrap();
        Mat::from_fn(matrix.rows.len, matrix.cols.len, |i, j| columns[j][i])
    }
}

/// Uniform on (-1, 1), and exact in type `T`.
fn random<T: Scalar>((m, n): (usize, usize), seed: u64) -> Mat<c64> {
    Mat::from_fn(m, n, |i, j| Random::new(seed).uniform(-1.0, 1.0).at::<T>((i + j * m) as u64).cast())
}

/// Hermitian, with a heavy diagonal.
fn dominant<T: Scalar>(n: usize, seed: u64) -> Mat<c64> {
    let a = random::<T>((n, n), seed);
    Mat::from_fn(n, n, |i, j| [a[(j, i)].conj(), c64::from(2.0 * n as f64), a[(i, j)]][(i.cmp(&j) as i8 + 1) as usize])
}

/// The largest difference is within `roundings` of the largest expected element. NaN fails.
#[track_caller]
fn assert_close<T: Scalar>(found: MatRef<c64>, expected: MatRef<c64>, roundings: f64) {
    let allowed = roundings * T::TYPE.epsilon() * expected.norm_max();
    assert_eq!(found.shape(), expected.shape());
    for (i, j) in itertools::iproduct!(0..found.nrows(), 0..found.ncols()) {
        let (found, expected) = (found[(i, j)], expected[(i, j)]);
        assert!((found - expected).norm() <= allowed, "({i}, {j}) is {found}, not {expected} within {allowed:e}");
    }
}

fn condition(a: &Mat<c64>) -> f64 {
    let values = if a.nrows().min(a.ncols()) == 0 { vec![1.0] } else { a.singular_values().unwrap() };
    values[0] / values[values.len() - 1]
}

fn any_layout() -> impl Strategy<Value = Layout> {
    let order = proptest::sample::select(&[GridOrder::Column, GridOrder::Row][..]);
    let (nb, inner_width) =
        (prop_oneof![3 => 3..20usize, 1 => 60..150usize], proptest::option::weighted(0.2, 1..20usize));
    let options = (0..4usize, inner_width, proptest::option::weighted(0.2, 1..4usize))
        .prop_map(|(lookahead, inner_width, panel_threads)| Options { lookahead, inner_width, panel_threads });
    (1..=3usize, 1..=3usize, order, nb, options).prop_map(|(p, q, order, nb, options)| Layout {
        p,
        q,
        order,
        nb,
        options,
    })
}

fn any_type() -> impl Strategy<Value = ScalarType> {
    proptest::sample::select(&ScalarType::ALL[..])
}

fn cases() -> ProptestConfig {
    shakedown_testing::seeded(if shakedown_testing::on_gpu() { 12 } else { 80 })
}
