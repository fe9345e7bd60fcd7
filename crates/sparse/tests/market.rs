//! Reading Matrix Market files as people write them.

use proptest::prelude::*;
use shakedown_backend::{Cause, Result, Scalar, c64};
use shakedown_comm::{CommOptions, threads};
use shakedown_sparse::Partition;
use shakedown_sparse::market::{self, MarketFile};

/// The matrix as dense rows, read by `ranks` ranks.
fn read<T: Scalar>(text: impl AsRef<[u8]>, ranks: usize) -> Result<Vec<Vec<T>>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let market = MarketFile::open(file.path())?;
    let partition = Partition::even(market.shape().rows, ranks);
    let mut dense = Vec::new();
    for part in threads::run(ranks, CommOptions::default(), |comm| market.read_rows::<T>(&comm, &partition)) {
        let part = part?;
        for (columns, values) in (0..part.rows()).map(|row| part.row(row)) {
            dense.push((0..part.width).map(|j| columns.binary_search(&j).map_or(T::zero(), |k| values[k])).collect());
        }
    }
    Ok(dense)
}

#[track_caller]
fn assert_reads<T: Scalar, const N: usize>(text: impl AsRef<[u8]>, expected: &[[T; N]]) {
    for ranks in [1, 2, 7] {
        assert_eq!(read::<T>(&text, ranks).unwrap(), expected, "on {ranks} ranks");
    }
}

const BANNER: &str = "%%MatrixMarket matrix";

#[test]
fn untidy_files_read_like_tidy_ones() {
    let tidy = format!("{BANNER} coordinate real general\n3 2 3\n1 1 0.5\n1 2 -2\n3 2 0.001\n");
    let utf16: Vec<u8> = format!("\u{feff}{tidy}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants = [
        tidy.clone().into(),
        tidy.to_uppercase().into(),
        tidy.replace('\n', "\r\n").into(),
        tidy.replace('\n', "\r").into(),
        tidy.replace(' ', " \t ").replace('\n', " \n\n  ").into(),
        format!("\u{feff}{}", &tidy.trim_end()[1..]).into(),
        utf16,
        [
            b"\n%%MatrixMarket matrix coordinate real general\n% caf\xe9\n3 2 5\n".as_slice(),
            b"3 2 1.0D-3\n%\n1 2 -3\n2 1 0\n1.0 1 +.5 % half\n1 2 1.",
        ]
        .concat(),
        format!("{BANNER} array real general\n3 2\n.5\n0\n0\n-2\n0\n1e-3").into(),
    ];
    variants.iter().for_each(|text: &Vec<u8>| assert_reads(text, &[[0.5, -2.0], [0.0, 0.0], [0.0, 0.001]]));
}

#[test]
fn the_other_triangle_is_filled_in() {
    let symmetric = [[1.0, 2.0, 3.0], [2.0, 0.0, 4.0], [3.0, 4.0, 5.0]];
    assert_reads(
        format!("{BANNER} coordinate integer symmetric\n3 3 5\n1 1 1\n2 1 2\n3 1 3\n3 2 4\n3 3 5"),
        &symmetric,
    );
    assert_reads(format!("{BANNER} coordinate real symmetric\n3 3 5\n1 1 1\n1 2 2\n1 3 3\n3 2 4\n3 3 5"), &symmetric);
    assert_reads(format!("{BANNER} array real symmetric\n3 3\n1\n2\n3\n0\n4\n5"), &symmetric);
    assert_reads(
        format!("{BANNER} array real skew-symmetric\n3 3\n1\n2\n3"),
        &[[0.0, -1.0, -2.0], [1.0, 0.0, -3.0], [2.0, 3.0, 0.0]],
    );
    assert_reads(format!("{BANNER} coordinate pattern symmetric\n2 2 1\n2 1"), &[[0f32, 1.0], [1.0, 0.0]]);
    let hermitian = [[c64::new(0.0, 0.0), c64::new(1.0, -2.0)], [c64::new(1.0, 2.0), c64::new(3.0, 0.0)]];
    assert_reads(format!("{BANNER} coordinate complex hermitian\n2 2 2\n2 1 1 2\n2 2 3 0"), &hermitian);
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_cause() {
    let general = |rest: &str| format!("{BANNER} coordinate real general\n{rest}");
    let cases = [
        (String::new(), ":1: the file is empty"),
        ("1 1 1\n1 1 1\n".into(), ":1: this is not a Matrix Market file"),
        ("title\n 4 1 1 2\nRSA    3 3 5 0\n".into(), ":1: this is a Harwell-Boeing"),
        (format!("{BANNER} coordinate reel general\n"), ":1: the banner's field is `reel`"),
        (general("% sizes?\n"), ":2: the file is truncated"),
        (general("2 2\n"), ":2: expected the numbers of rows, columns and entries"),
        (general("2 2 99999999999999\n1 1 1\n"), ":2: the file is truncated"),
        (general("99999999999999999999999 2 0\n"), ":2: the matrix is past the limit"),
        (general("2 2 3\n1 1 1.000000\n2 2 1.000000\n"), ":4: the file is truncated: it ends after 2 of 3"),
        (general("2 2 2\n1 1 1.000000\n2 2"), ":4: the banner calls for 3 numbers"),
        (general("2 2 1\n1 1 1\n2 2 1\n"), ":2: this line promises 1 entries, but the file has 2"),
        (general("2 2 2\n1 1 1\r\n0 1 1\n"), ":4: the row is 0, but Matrix Market counts from 1"),
        (general("2 2 2\n1 3 1\n9 9 9\n"), ":3: the column `3` is out of range"),
        (general("2 2 1\n1 1 1e39\n"), ":3: the value `1e39` overflows type s"),
        (general("2 2 2\n1 1 3e38\n1 1 3e38\n"), "add up to more than type s can hold"),
        (general("2 2 1\n1 1 nan\n"), ":3: the value `nan` is not finite"),
        (general("2 2 1\n1 1 1,5\n"), ":3: the value `1,5` has a comma"),
        (format!("{BANNER} coordinate real symmetric\n2 2 2\n2 1 1\n1 2 1\n"), "has both (1, 2) and (2, 1)"),
        (format!("{BANNER} coordinate real symmetric\n2 3 0\n"), ":2: the banner says that one triangle is stored"),
        (format!("{BANNER} coordinate complex general\n1 1 0\n"), "is complex, so it needs --type c or z"),
    ];
    for ((text, message), ranks) in cases.iter().flat_map(|case| [(case, 1), (case, 3)]) {
        let error = read::<f32>(text, ranks).unwrap_err();
        assert!(error.cause == Cause::Input && error.message.contains(message), "{text:?} gave {error}");
    }
}

fn round_trip<T: Scalar>(values: Vec<T>) -> bool {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (path, partition) = (file.path(), Partition::even(values.len(), 3));
    threads::run(3, CommOptions::default(), |comm| {
        market::write_vector(&comm, path, &values[partition.of(comm.rank())]).unwrap()
    });
    MarketFile::open(path).unwrap().read_vector::<T>(values.len()).unwrap() == values
}

proptest! {
    #![proptest_config(shakedown_testing::seeded(300))]

    #[test]
    fn written_vectors_read_back_exactly(single: Vec<f32>, parts: Vec<(f64, f64)>) {
        prop_assert!(round_trip(single) && round_trip(parts.into_iter().map(|(re, im)| c64::new(re, im)).collect()));
    }

    #[test]
    fn a_damaged_file_reads_the_same_on_any_ranks_or_is_refused(edits in proptest::collection::vec((30..78usize, "[0-9 \n%.e+-]|\\PC"), 1..3)) {
        let mut text = format!("{BANNER} coordinate real symmetric\n4 4 3\n1 1 1.5\n3 2 -2e1\n4 4 7\n% end\n").into_bytes();
        edits.iter().for_each(|(at, new)| text[*at] = new.as_bytes()[0]);
        let outcome = |ranks| read::<f64>(&text, ranks).map_err(|error| error.cause);
        prop_assert_eq!(outcome(1), outcome(3));
        prop_assert_ne!(outcome(1), Err(Cause::Runtime));
    }
}
