//! Flags that shape a sweep, and those that are refused.

use shakedown_testing::{EXAMPLE_RUN_FILE, Ranks};

use crate::{TESTER, WITH_MPI, field};

#[test]
fn lists_are_swept_and_grids_set_the_ranks() {
    let results = TESTER.passes(Ranks::Default, "--dim 40 --nb 8 --grid 1x2 --grid 2x1 --method-lu PPLU,NoPiv gesv");
    assert_eq!(field(&results, "grid"), ["1x2", "2x1", "1x2", "2x1"]);
    assert_eq!(field(&results, "matrix"), ["rand", "rand", "rand_dominant", "rand_dominant"]);
    let results =
        TESTER.passes(Ranks::Default, "--dim 40 --panel-threads 1:2 --repeat 2 --matrix rand,svd --cond 10,20 getrf");
    assert_eq!(field(&results, "panel_threads"), [1, 1, 2, 2].repeat(3));
}

#[test]
fn flop_counts_are_lapacks() {
    let (m, n, r) = (30.0, 20.0, 10.0);
    for (routine, flops) in [
        ("posv", n * n * n / 3.0 + n * n / 2.0 + n / 6.0 + 2.0 * n * n * r),
        ("getrf", m * n * n - n * n * n / 3.0 - n * n / 2.0 + 5.0 * n / 6.0),
        ("gesv_mixed", 2.0 * n * n * n / 3.0 - n * n / 2.0 + 5.0 * n / 6.0 + r * (2.0 * n * n - n)),
        ("geqrf", 2.0 * m * n * n - 2.0 * n * n * n / 3.0 + m * n + n * n + 14.0 * n / 3.0),
    ] {
        let result = TESTER.passes(Ranks::Default, &format!("--dim 30x20 {routine}")).remove(0);
        let counted = result["gflops"].as_f64().unwrap() * result["seconds"].as_f64().unwrap() * 1e9;
        assert!((counted - flops).abs() < 1e-6, "{routine} counts {counted}, not {flops}");
    }
}

#[test]
fn verbose_prints_the_matrices_that_were_asked_for() {
    let outcome = TESTER
        .run(Ranks::Threads(2), "--dim 3 --nb 1 --matrix diag_geo --cond 100 --matrixB ones --nrhs 1 --verbose 2 gesv");
    let words = outcome.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("% 1.0000 0.0000 0.0000 % 0.0000 0.1000 0.0000 % 0.0000 0.0000 0.0100"), "{words}");
    assert!(words.contains("1-norm of 1.11e+02 % 1.0000 % 10.0000 % 100.0000"), "{words}");
}

#[test]
fn what_we_lack_is_refused_by_name() {
    for (flags, message) in [
        ("--target d --backend cpu posv", "--target and --backend cpu conflict"),
        ("--dim 10,000 posv", "write 10000 or 10k"),
        ("--grid 1x2,2x2 posv", "the same number of ranks"),
        ("heev", "invalid value 'heev'"),
        ("--pivot-threshold 0.5 gesv", "unexpected argument '--pivot-threshold'"),
        ("--method-lu CALU gesv", "invalid value 'CALU'"),
        ("--method-lu NoPiv gesv_mixed", "conflicts with gesv_mixed"),
        ("--matrix fiedler gesv", "fiedler is not a file, nor a kind that we have"),
        ("--matrix rand_geo gesv", "_geo is not _dominant"),
        ("--matrix rand_zerocol100 gesv", "has only 100"),
        ("--matrix poev --dim 3x2 geqrf", "poev is square"),
        ("--nb 0 posv", "must be at least 1"),
        ("--dim 1:9999:1 --nb 1:9999:1 posv", "at most 100000 cases"),
        ("--backend cpu --blas libmissing.so gemm", "cannot load libmissing.so"),
        ("--backend cpu --blas libm.so.6 gemm", "it has no dgemm_"),
    ] {
        TESTER.run(Ranks::Default, flags).expect(2, message);
    }
    TESTER.run(Ranks::Default, "--dim 9 --uplo u gesv").expect(0, "--uplo has no effect");
    for ranks in Ranks::every_way(3, WITH_MPI) {
        TESTER.run(ranks, "--grid 2x2 posv").expect(2, "needs 4 ranks, but has 3");
    }
}

#[test]
#[ignore = "needs OpenBLAS, which ci/test installs"]
fn every_routine_passes_on_the_sites_blas() {
    if !shakedown_testing::on_gpu() {
        let results = TESTER.passes(
            Ranks::Threads(2),
            "--blas libopenblas.so.0 --type s,d,c,z --uplo l,u --dim 90x70x50,1 --nb 40 --ref y",
        );
        assert_eq!(results[0]["ref_name"], "libopenblas.so.0");
    }
}

#[test]
fn the_example_run_file_is_valid() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, EXAMPLE_RUN_FILE).unwrap();
    let outcome = TESTER.run(Ranks::Default, &format!("--config {} --dry-run", file.path().display()));
    assert!(outcome.stdout.contains("4 cases of posv on a 2x2 grid"), "{outcome:?}");
}
