//! Faults that users of other libraries have hit, by the report of each.

use shakedown_testing::Ranks;

use crate::{ROUTINES, TESTER, field, ranks};

/// icl-utk-edu/slate#49
#[test]
fn qr_takes_ragged_tiles_across_ranks() {
    for routine in ["geqrf", "gels"] {
        TESTER.passes(ranks(4), &format!("--dim 50x100,100x50,60x50 --nb 8 --grid 2x2 {routine}"));
    }
}

/// icl-utk-edu/slate#217
#[test]
fn lu_does_not_deadlock_on_a_grid_that_is_not_square() {
    let results = TESTER.passes(ranks(2), "--dim 1000 --nb 200 --nrhs 500 --grid 1x2,2x1 --timeout 60 gesv");
    assert_eq!(field(&results, "grid"), ["1x2", "2x1"]);
}

/// icl-utk-edu/slate#111
#[test]
fn a_zero_column_gives_its_info() {
    for (routine, kind) in [
        ("gesv", "rand"),
        ("getrf_nopiv", "rand_dominant"),
        ("gesv_mixed", "randn"),
        ("posv", "rand_dominant"),
        ("gels", "rand"),
    ] {
        let matrices = format!("{kind}_zerocol0,{kind}_zerocol13,{kind}_zerocol136,{kind}_zerocol0.5");
        let results = TESTER.passes(ranks(4), &format!("--dim 137 --nb 32 --matrix {matrices} {routine}"));
        assert_eq!(field(&results, "info"), [1, 14, 137, 69]);
    }
}

/// eth-cscs/DLA-Future#118
#[test]
fn a_negative_diagonal_entry_on_another_rank_fails_cholesky() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let entries: String = (1..=16).map(|i| format!("{i} {i} {}\n", if i == 14 { -1 } else { 1 })).collect();
    std::fs::write(&file, format!("%%MatrixMarket matrix coordinate real symmetric\n16 16 16\n{entries}")).unwrap();
    for routine in ["potrf", "posv_mixed"] {
        let outcome = TESTER.run(ranks(4), &format!("--nb 4 --matrix {} --output - {routine}", file.path().display()));
        outcome.expect(1, "not positive definite (info = 14)");
        assert_eq!(field(&outcome.records("result"), "info"), [14]);
    }
}

/// ICLDisco/dplasma#34
#[test]
fn the_tile_size_need_not_divide_the_order() {
    for count in [1, 2] {
        assert_eq!(TESTER.passes(Ranks::Threads(count), "--dim 1,63,65,129 --nb 64 --nrhs 1").len(), 4 * ROUTINES);
    }
}

/// marekandreas/elpa#13
#[test]
fn ranks_may_own_nothing() {
    assert_eq!(TESTER.passes(ranks(6), "--dim 5,0 --nb 8 --grid 2x3 --nrhs 2").len(), 2 * ROUTINES);
}

/// Reference-ScaLAPACK/scalapack#16 and #85
#[test]
#[ignore = "needs a GPU with 32 GB"]
fn offsets_pass_32_bits_on_one_gpu() {
    // The HIP stand-in would run the same kernels again.
    if shakedown_testing::backend() == "cuda" {
        for routine in ["--type s posv", "--type s gesv", "--type s --ref y geqrf", "posv_mixed", "gesv_mixed"] {
            TESTER.passes(Ranks::Threads(1), &format!("--dim 46341 --nrhs 1 {routine}"));
        }
    }
}

/// flame/blis#279
#[test]
fn a_residual_that_is_nan_fails() {
    // The products overflow, and infinities of both signs meet.
    let outcome =
        TESTER.run(Ranks::Threads(2), "--dim 90 --nb 16 --matrix rands_large --matrixB rands_large --alpha 1e9 gemm");
    outcome.expect(1, "");
    assert!(outcome.stdout.lines().any(|line| line.contains("NaN") && line.ends_with("FAILED")), "{}", outcome.stdout);
}

/// pytorch/pytorch#13276. The tallest cases also take the GPU's other kernels for pivoting.
#[test]
fn more_than_65535_columns_or_tiles() {
    for flags in [
        "--dim 3x70000x2 gemm",
        "--dim 3x70000 trsm",
        "--dim 40x70000,70000x40,300000x3 getrf",
        "--dim 3x70000,70000x3 --nrhs 1 gels",
        "--dim 66000x2 --nb 1 geqrf",
    ] {
        TESTER.passes(Ranks::Threads(1), flags);
    }
}
