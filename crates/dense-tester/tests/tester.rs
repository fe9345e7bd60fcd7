use shakedown_testing::{EXAMPLE_RUN_FILE, Program, Ranks, has_references, on_gpu};

const TESTER: Program = Program(env!("CARGO_BIN_EXE_dense-tester"));
const WITH_MPI: bool = cfg!(feature = "mpi");

#[test]
fn slates_line_gives_slates_table() {
    let flags =
        if on_gpu() { format!("--target d --backend {}", shakedown_testing::backend()) } else { "--target t".into() };
    let outcome = TESTER.run(Ranks::Default, &format!("--type d {flags} --nb 512 posv"));
    outcome.expect(0, "");
    let lines: Vec<_> = outcome.stdout.lines().collect();
    assert!(
        lines[..3].iter().all(|line| line.starts_with("% ")) && lines[4].ends_with("ref time (s)  ref gflop/s  status")
    );
    assert!(
        lines[5..10].iter().all(|line| line.ends_with(" pass") && line.len() == lines[4].len()),
        "{}",
        outcome.stdout
    );
    assert_eq!(lines[10..], ["", "All tests passed."]);
}

#[test]
fn every_routine_passes_in_every_type_beside_its_reference() {
    for ranks in Ranks::every_way(4, WITH_MPI).into_iter().chain([Ranks::Threads(1)]) {
        let results = TESTER.passes(ranks, "--type s,d,c,z --uplo l,u --dim 0,201 --nb 80 --nrhs 18 --ref y");
        assert_eq!(results.len(), 4 * 2 * (1 + 2 + 2));
        assert!(
            results
                .iter()
                .all(|result| result["ref_seconds"].is_f64() == (has_references() || result["routine"] == "gemm"))
        );
    }
}

#[test]
#[cfg(feature = "mpi")]
fn lookahead_works_on_every_route_and_an_uneven_grid() {
    for route in shakedown_testing::routes() {
        let results = TESTER
            .passes(Ranks::Mpi(6), &format!("--grid 3x2 --dim 300x250x130 --nb 48 --lookahead 0,2 --route {route}"));
        assert!(
            results.len() == 6
                && results.iter().all(|result| result["route"] == if route == "auto" { "host" } else { route })
        );
    }
}

#[test]
fn grids_are_swept_and_set_the_ranks() {
    let results = TESTER.passes(Ranks::Default, "--dim 40 --nb 8 --grid 1x2 --grid 2x1 posv");
    assert_eq!(results.iter().map(|result| &result["grid"]).collect::<Vec<_>>(), ["1x2", "2x1"]);
}

#[test]
fn a_failed_check_and_an_unchecked_run_say_so() {
    let failed = TESTER.run(Ranks::Threads(2), "--dim 100 --tol 0 posv");
    failed.expect(1, "");
    assert!(failed.stdout.contains("1 of 1 tests FAILED"));
    assert_eq!(
        TESTER.run(Ranks::Default, "--dim 100 --check n gemm --output -").records("result")[0]["status"],
        "unchecked"
    );
}

#[test]
fn a_case_that_is_too_large_is_skipped_and_the_sweep_goes_on() {
    for ranks in Ranks::every_way(2, WITH_MPI) {
        let outcome = TESTER.run(ranks, "--dim 10M,50 potrf --output -");
        outcome.expect(3, "not enough memory: dpotrf of order 10000000");
        assert_eq!(
            outcome.records("result").iter().map(|result| &result["status"]).collect::<Vec<_>>(),
            ["skipped", "pass"]
        );
    }
}

#[test]
fn bad_flags_are_refused_by_name() {
    TESTER.run(Ranks::Default, "--target d --backend cpu posv").expect(2, "--target and --backend cpu conflict");
    TESTER.run(Ranks::Default, "--dim 10,000 posv").expect(2, "write 10000 or 10k");
    TESTER.run(Ranks::Default, "--grid 1x2,2x2 posv").expect(2, "the same number of ranks");
    TESTER.run(Ranks::Default, "heev").expect(2, "invalid value 'heev'");
    TESTER.run(Ranks::Default, "--nb 0 posv").expect(2, "must be at least 1");
    TESTER.run(Ranks::Default, "--dim 1:9999:1 --nb 1:9999:1 posv").expect(2, "at most 100000 cases");
    Ranks::every_way(3, WITH_MPI)
        .into_iter()
        .for_each(|ranks| TESTER.run(ranks, "--grid 2x2 posv").expect(2, "needs 4 ranks, but has 3"));
}

#[test]
fn the_example_run_file_is_valid() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, EXAMPLE_RUN_FILE).unwrap();
    let outcome = TESTER.run(Ranks::Default, &format!("--config {} --dry-run", file.path().display()));
    assert!(outcome.stdout.contains("4 cases of posv on a 2x2 grid"), "{outcome:?}");
}
