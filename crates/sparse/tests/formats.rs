//! Each storage format against sprs, on the backend under test.

use std::collections::BTreeSet;

use proptest::prelude::*;
use shakedown_backend::{Backend, Priority, Random, Scalar, ScalarType, Stream, with_scalar};
use shakedown_sparse::formats::{Block, Format, Role, SparseKernels, Targets, Tuning};
use shakedown_sparse::{Checker, Csr, Split};
use shakedown_testing::with_backend;

fn matrix<T: Scalar>(size: (usize, usize), columns_of: impl Fn(usize) -> Vec<usize> + Sync) -> Csr<T, usize> {
    let entries_of = |row: usize| {
        let columns: BTreeSet<_> = columns_of(row).into_iter().filter(|&column| column < size.1).collect();
        columns.into_iter().map(move |column| (column, Random::new(row as u64).uniform(-1.0, 1.0).at(column as u64)))
    };
    Csr::from_rows(size, entries_of).unwrap()
}

/// The storage's name, and Ax. The product is run twice, and in its adding form where it has one, to the same bits.
fn product<T: Scalar>(
    device: &impl Backend<Stream: SparseKernels>,
    a: &Csr<T, usize>,
    x: Vec<T>,
    format: Format,
) -> (String, Vec<T>) {
    let stream = device.stream(Priority::Normal).unwrap();
    // A small device, so that small matrices have several panels, of several rounds.
    let tuning = Tuning { processors: 3, sum_bytes: 32 << 10, ..stream.tuning() };
    let block =
        Block::new(device, &Split::new(a, 0..a.width, None).unwrap().local, tuning, Role::Sets, Some(format)).unwrap();
    let (x, y) = (device.upload(x).unwrap(), device.alloc(a.rows()).unwrap());
    let [first, second] = [(); 2].map(|()| {
        stream.poison(&y).unwrap();
        block.multiply(&stream, &x, &y).unwrap();
        stream.download(&y).unwrap()
    });
    assert_eq!(bytemuck::cast_slice::<T, u8>(&first), bytemuck::cast_slice::<T, u8>(&second));
    if !block.to_string().contains(['/', '-']) && first.iter().all(|sum| sum.re().is_finite()) {
        let targets = Targets::new(device, (0..a.rows() as u32).map(|row| 2 * row + 1).collect()).unwrap();
        let spread = device.upload(vec![T::one(); 2 * a.rows()]).unwrap();
        block.multiply_add(&stream, &x, &spread, &targets).unwrap();
        assert!(
            stream.download(&spread).unwrap().into_iter().eq(first.iter().flat_map(|&sum| [T::one(), T::one() + sum]))
        );
    }
    (block.to_string(), first)
}

fn checked_storage<T: Scalar>(a: Csr<T, usize>, format: Format) -> String {
    let x_at = |column: usize| Random::new(9).uniform(-1.0, 1.0).at::<T>(column as u64);
    let (storage, y) = with_backend!(device => product(&device, &a, (0..a.width).map(x_at).collect(), format));
    assert_eq!(
        Checker::new(a, 0).unwrap().expected(x_at).unwrap().check(&y).first_bad,
        None,
        "{storage}, type {}",
        T::TYPE
    );
    storage
}

fn any_type() -> impl Strategy<Value = ScalarType> {
    proptest::sample::select(&ScalarType::ALL[..])
}

/// Up to `longest` columns from `window`.
fn scattered(seed: u64, row: usize, longest: u64, window: std::ops::Range<usize>) -> Vec<usize> {
    let random = Random::new(seed).fork(row as u64);
    (0..random.below(0, longest + 1))
        .map(|k| window.start + random.below(k + 1, window.len() as u64) as usize)
        .collect()
}

proptest! {
    #![proptest_config(shakedown_testing::seeded(24))]

    #[test]
    fn diagonals_with_and_without_strays(scalar in any_type(), rows in 400..3000usize, extra in 0..50usize, has_strays: bool,
        offsets in proptest::collection::vec(-30..30isize, 1..9)) {
        let columns_of = |row: usize| {
            let regular = offsets.iter().filter(|_| row % 37 != 5).map(|&offset| row.wrapping_add_signed(offset));
            regular.chain((has_strays && row % 50 == 7).then_some((row * 131 + 99) % (rows - 25))).collect()
        };
        let storage = with_scalar!(scalar, T => checked_storage(matrix::<T>((rows, rows + extra - 25), columns_of), Format::Diagonals));
        prop_assert!(storage.starts_with("diagonals") && storage.contains('/') == has_strays, "{storage}");
    }

    #[test]
    fn slices_with_columns_near_and_far(scalar in any_type(), rows in 1..3000usize, gap in 0..140_000usize, seed: u64) {
        let columns_of = |row: usize| [vec![row], scattered(seed, row, 9, row..row + 200), scattered(!seed, row, 3, row + gap..row + gap + 99)].concat();
        let storage = with_scalar!(scalar, T => checked_storage(matrix::<T>((rows, rows + gap + 50), columns_of), Format::Slices));
        prop_assert_eq!(storage, "slices");
    }

    #[test]
    fn panels_of_bands_and_of_graphs(scalar in any_type(), rows in 2000..20_000usize, reach in 1..17u32, hubs in 0..4usize, seed: u64) {
        let width = rows + (2 << reach);
        let columns_of = |row: usize| match row % 500 < hubs {
            true => scattered(seed, row, 9000, 0..width),
            false => scattered(seed, row, 20, row..row + (2 << reach)),
        };
        let storage = with_scalar!(scalar, T => checked_storage(matrix::<T>((rows, width), columns_of), Format::Panels));
        prop_assert_eq!(storage, "panels");
    }

    #[test]
    fn every_format_takes_or_passes_on_rows_of_any_length(scalar in any_type(), rows in 0..1500usize, width in 0..9000usize, longest in 0..14u64, seed: u64) {
        let columns_of = |row: usize| scattered(seed, row, (1 << Random::new(!seed).below(row as u64, longest + 1)) - 1, 0..width);
        with_scalar!(scalar, T => {
            let a = matrix::<T>((rows, width), columns_of);
            prop_assert_eq!(&Format::ALL.map(|format| checked_storage(a.clone(), format))[3], "rows");
        });
    }
}

#[test]
fn shuffled_rows_are_sorted_in_every_format() {
    let size = 300_007;
    let columns_of = |row: usize| {
        let own = row * 104_729 % size;
        [own.wrapping_sub(9), own.wrapping_sub(1), own, own + 1, own + 9]
            .into_iter()
            .chain(row.is_multiple_of(99).then_some(row / 7))
            .collect()
    };
    let a = matrix::<f64>((size, size), columns_of);
    for format in Format::ALL {
        assert!(checked_storage(a.clone(), format).starts_with(&format!("sorted-{}", format.name())));
    }
}

#[test]
fn only_stored_entries_meet_an_infinite_x() {
    let mut a = matrix::<f64>((2000, 2000), |row| if row == 50 { vec![50] } else { vec![row, row + 1] });
    let stored_zero = a.starts[51];
    a.values[stored_zero] = -0.0;
    for (format, infinite, spoilt) in
        Format::ALL.into_iter().flat_map(|format| [(format, 51, vec![51]), (format, 0, vec![0])])
    {
        let x = (0..2000).map(|column| if column == infinite { f64::INFINITY } else { 1.0 }).collect();
        let (storage, y) = with_backend!(device => product(&device, &a, x, format));
        assert_eq!(storage, format.name());
        assert_eq!((0..2000).filter(|&row| !y[row].is_finite()).collect::<Vec<_>>(), spoilt, "{storage}");
    }
}
