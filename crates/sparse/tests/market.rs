//! Reading Matrix Market files as people write them.

use std::io::Write;

use proptest::prelude::*;
use shakedown_backend::{Cause, Result, Scalar, c64};
use shakedown_comm::{CommOptions, threads};
use shakedown_sparse::market::{self, MarketFile};
use shakedown_sparse::{Csr, Partition};

/// Each rank's rows.
fn parts<T: Scalar>(text: impl AsRef<[u8]>, ranks: usize) -> Result<Vec<Csr<T, usize>>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let market = MarketFile::open(file.path())?;
    threads::run(ranks, CommOptions::default(), |comm| market.read_rows(&comm).map(|own| own.rows))
        .into_iter()
        .collect()
}

/// The matrix as dense rows, read by `ranks` ranks.
fn read<T: Scalar>(text: impl AsRef<[u8]>, ranks: usize) -> Result<Vec<Vec<T>>> {
    let mut dense = Vec::new();
    for part in parts::<T>(text, ranks)? {
        for (columns, values) in (0..part.rows()).map(|row| part.row(row)) {
            dense.push((0..part.width).map(|j| columns.binary_search(&j).map_or(T::zero(), |k| values[k])).collect());
        }
    }
    Ok(dense)
}

fn gzipped(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes.as_ref()).and_then(|()| packer.finish()).unwrap()
}

fn archive(files: &[(&str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        builder.append_data(&mut header, name, text.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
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
        gzipped(&utf16),
        utf16,
        gzipped(&tidy),
        [gzipped(&tidy[..55]), gzipped(&tidy[55..])].concat(),
        gzipped(archive(&[("A/A_b.mtx", "other"), ("A/A.mtx", &tidy), ("A/A_coord.mtx", "other")])),
        archive(&[("./._m.mtx", "other"), ("README", "other"), ("./m.mtx", &tidy)]),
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
    for (text, message) in cases {
        assert_refused(&text, message);
        assert_refused(gzipped(archive(&[("m/m.mtx", &text)])), message);
    }
}

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, message: &str) {
    for ranks in [1, 3] {
        let error = parts::<f32>(&bytes, ranks).unwrap_err();
        assert!(error.cause == Cause::Input && error.message.contains(message), "wanted {message:?}, got {error}");
    }
}

/// Several pieces long, with most of its entries in its first rows.
fn long_file() -> String {
    let entry = |k: usize| format!("{} {} {k}.25\n", 1 + (k % 997).pow(3) / 30_000, 1 + k * 7 % 40_009);
    format!("{BANNER} coordinate real general\n40009 40009 200000\n{}", (0..200_000).map(entry).collect::<String>())
}

#[test]
fn a_long_file_is_balanced_by_entries_and_reads_the_same_packed() {
    let (text, joined) = (long_file(), |parts: &[Csr<f64, usize>]| {
        parts.iter().flat_map(|part| part.values.clone()).collect::<Vec<_>>()
    });
    let whole = parts::<f64>(&text, 1).unwrap();
    assert_eq!(whole[0].values.iter().sum::<f64>(), 199_999.5 * 100_000.0);
    for bytes in [text.clone().into(), gzipped(&text)] {
        let parts = parts::<f64>(bytes, 5).unwrap();
        assert!(joined(&parts) == joined(&whole));
        assert!(parts.iter().all(|part| (part.nonzeros() + part.rows()).abs_diff(48_000) < 2000));
    }
    let array = format!(
        "{BANNER} array real general\n3 100000\n{}",
        (1..=300_000).map(|k| format!("{k}.000\n")).collect::<String>()
    );
    let rows = read::<f64>(gzipped(array), 2).unwrap();
    assert!((0..300_000).all(|k| rows[k % 3][k / 3] == (k + 1) as f64));
}

#[test]
fn a_bad_packed_file_is_refused_with_its_cause() {
    let (text, packed) = (long_file(), gzipped(long_file()));
    assert_refused(gzipped(text.replace("150000.25", "x")), ":150003: the value `x` is not a number");
    assert_refused(&packed[..packed.len() * 3 / 4], "the file is truncated");
    assert_refused(&packed[..12], "the file is truncated");
    let mut wrong_checksum = gzipped(archive(&[("m/m.mtx", &text)]));
    *wrong_checksum.iter_mut().nth_back(5).unwrap() ^= 1;
    assert_refused(wrong_checksum, "the packed data is damaged");
    assert_refused(
        gzipped(format!("{BANNER} coordinate pattern general\n1 1 1\n{}", "1 1\n".repeat(4 << 20))),
        ":2: this line promises 1",
    );
    assert_refused(gzipped(archive(&[("m/m.rb", "")])), "it holds a Harwell-Boeing");
    assert_refused(archive(&[("a.mtx", ""), ("b.mtx", "")]), "several matrices (a.mtx, b.mtx)");
    assert_refused(b"BZh91AY&SY", "not by gzip");
}

fn round_trip<T: Scalar>(values: Vec<T>) -> bool {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (path, partition) = (file.path(), Partition::even(values.len(), 3));
    threads::run(3, CommOptions::default(), |comm| {
        market::write_array(&comm, path, (values.len(), 1), &values[partition.of(comm.rank())]).unwrap()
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
    fn no_bytes_make_the_reader_panic(edits in proptest::collection::vec((any::<proptest::sample::Index>(), any::<u8>()), 1..6), form in 0..4) {
        let text = format!("{BANNER} array complex hermitian\n% c\n2 2\n1 0\n2e1 -.5\n3 0\n");
        let mut bytes = match form {
            0 => text.into(),
            1 => gzipped(text),
            2 => archive(&[("m/m.mtx", &text)])[..600].to_vec(),
            _ => gzipped(archive(&[("m/m.mtx", &text)])),
        };
        edits.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
        prop_assert_ne!(read::<c64>(&bytes, 2).map_err(|error| error.cause).err(), Some(Cause::Runtime));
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
