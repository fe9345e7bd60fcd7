//! Each storage format against sprs, on the backend under test.

use proptest::prelude::*;
use shakedown_backend::{Backend, Priority, Random, Scalar, ScalarType, Stream, with_scalar};
use shakedown_comm::{CommOptions, threads};
use shakedown_sparse::formats::{Block, SparseKernels, Tuning};
use shakedown_sparse::{Checker, Csr, Generator, Partition, Split};
use shakedown_testing::{on_gpu, with_backend};

fn matrix<T: Scalar>(size: (usize, usize), columns_of: impl Fn(usize) -> Vec<usize> + Sync) -> Csr<T, usize> {
    let columns_of =
        |row| columns_of(row).into_iter().filter(|&column| column < size.1).collect::<std::collections::BTreeSet<_>>();
    let fill = |row: usize, columns: &mut [usize], values: &mut [T]| {
        for (k, column) in columns_of(row).into_iter().enumerate() {
            (columns[k], values[k]) = (column, Random::new(row as u64).uniform(-1.0, 1.0).at(column as u64));
        }
    };
    Csr::build(size, |row| columns_of(row).len(), fill).unwrap()
}

/// The chosen format, and Ax. Few panels are asked for, so that small matrices get them too.
fn product<T: Scalar>(
    device: &impl Backend<Stream: SparseKernels>,
    a: &Csr<T, usize>,
    x: Vec<T>,
) -> (&'static str, Vec<T>) {
    let stream = device.stream(Priority::Normal).unwrap();
    let tuning = Tuning { panels: stream.tuning().panels.map(|(_, bytes)| (3, bytes)), ..stream.tuning() };
    let block = Block::choose(device, &Split::new(a, 0..a.width).unwrap().local, tuning).unwrap();
    let y = device.alloc(a.rows()).unwrap();
    stream.poison(&y).unwrap();
    stream.multiply(&block, &device.upload(x).unwrap(), &y).unwrap();
    (block.name(), stream.download(&y).unwrap())
}

fn checked_format<T: Scalar>(a: Csr<T, usize>) -> &'static str {
    let x_at = |column: usize| Random::new(9).uniform(-1.0, 1.0).at::<T>(column as u64);
    let (format, y) = with_backend!(device => product(&device, &a, (0..a.width).map(x_at).collect()));
    assert_eq!(Checker::new(a, 0).unwrap().check(x_at, &y).unwrap().first_bad, None, "{format}, type {}", T::TYPE);
    format
}

fn any_type() -> impl Strategy<Value = ScalarType> {
    proptest::sample::select(&ScalarType::ALL[..])
}

proptest! {
    #![proptest_config(shakedown_testing::seeded(24))]

    #[test]
    fn diagonals(scalar in any_type(), rows in 400..3000usize, extra in 0..50usize, offsets in proptest::collection::vec(-30..30isize, 1..9)) {
        let columns_of = |row: usize| offsets.iter().filter(|_| row % 37 != 5).map(|&offset| row.wrapping_add_signed(offset)).collect();
        prop_assert_eq!(with_scalar!(scalar, T => checked_format(matrix::<T>((rows, rows + extra - 25), columns_of))), "diagonals");
    }

    #[test]
    fn rows_of_any_length(scalar in any_type(), rows in 0..2500usize, width in 0..5000usize, longest in 0..13u64, seed: u64) {
        let columns_of = |row: usize| {
            let random = Random::new(seed).fork(row as u64);
            (0..(1 << random.below(0, longest + 1)) - 1).map(|k| random.below(k + 1, width as u64) as usize).collect()
        };
        with_scalar!(scalar, T => checked_format(matrix::<T>((rows, width), columns_of)));
    }

    #[test]
    fn scattered_rows(scalar in any_type(), rows in 5000..20_000usize, width in 50_000..200_000u64, seed: u64) {
        let columns_of = |row: usize| {
            let random = Random::new(seed).fork(row as u64);
            (0..random.below(0, 20)).map(|k| random.below(k + 1, width) as usize).collect()
        };
        let format = with_scalar!(scalar, T => checked_format(matrix::<T>((rows, width as usize), columns_of)));
        prop_assert_eq!(format, if on_gpu() { "panels" } else { "rows" });
    }
}

#[test]
fn only_stored_entries_meet_an_infinite_x() {
    let mut a = matrix::<f64>((100, 100), |row| if row == 50 { vec![50] } else { vec![row, row + 1] });
    let stored_zero = a.starts[51];
    a.values[stored_zero] = -0.0;
    let x = (0..100).map(|column| if column == 51 { f64::INFINITY } else { 1.0 }).collect();
    let (format, y) = with_backend!(device => product(&device, &a, x));
    assert_eq!(format, "diagonals");
    assert_eq!((0..100).filter(|&row| !y[row].is_finite()).collect::<Vec<_>>(), [51]);
}

fn generated(generator: Generator, ranks: usize) -> Vec<(Vec<usize>, Vec<f64>)> {
    let partition = Partition::even(generator.rows(), ranks);
    let parts = threads::run(ranks, CommOptions::default(), |comm| {
        generator.generate::<f64>(&comm, &partition, Random::new(3)).unwrap()
    });
    parts
        .iter()
        .flat_map(|part| (0..part.rows()).map(|row| (part.row(row).0.to_vec(), part.row(row).1.to_vec())))
        .collect()
}

#[test]
fn generated_matrices_have_their_shape_on_any_number_of_ranks() {
    let cases = [
        (Generator::Band { rows: 20_000, half_width: 3000 }, 198_000..202_000),
        (Generator::Stencil { points: 7, side: 5 }, 725..726),
        (Generator::Stencil { points: 27, side: 5 }, 2197..2198),
        (Generator::Rmat { scale: 10 }, 11_000..13_000),
    ];
    for (generator, nonzeros) in cases {
        let rows = generated(generator, 1);
        assert_eq!(rows, generated(generator, 7), "{generator}");
        assert!(nonzeros.contains(&rows.iter().map(|(columns, _)| columns.len()).sum::<usize>()), "{generator}");
        assert!(rows.iter().all(|(columns, _)| columns.is_sorted_by(|a, b| a < b)), "{generator}");
    }
}
