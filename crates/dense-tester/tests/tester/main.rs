//! The tester through its command line.

mod faults;
mod files;
mod flags;

use serde_json::Value;
use shakedown_testing::{Program, Ranks, has_references, on_gpu};

const TESTER: Program = Program(env!("CARGO_BIN_EXE_dense-tester"));
const WITH_MPI: bool = cfg!(feature = "mpi");
const ROUTINES: usize = 15;

/// MPI ranks, if the build has them.
fn ranks(count: usize) -> Ranks {
    if WITH_MPI { Ranks::Mpi(count) } else { Ranks::Threads(count) }
}

fn field<'a>(results: &'a [Value], name: &str) -> Vec<&'a Value> {
    results.iter().map(|result| &result[name]).collect()
}

#[test]
fn slates_line_gives_slates_table() {
    let flags =
        if on_gpu() { format!("--target d --backend {}", shakedown_testing::backend()) } else { "--target t".into() };
    let outcome =
        TESTER.run(Ranks::Default, &format!("--origin h --type d {flags} --nb=512 --ib 32 --method-lu PPLU gesv"));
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
    assert_eq!(lines[10..], ["", "% Matrix kinds:", "%  1: rand", "", "All tests passed."]);
}

#[test]
fn the_quick_preset_runs_every_routine() {
    let results = TESTER.passes(ranks(2), "quick");
    assert_eq!(field(&results, "routine").chunk_by(|a, b| a == b).count(), ROUTINES);
}

#[test]
fn every_routine_passes_in_every_type_beside_its_reference() {
    for ranks in [ranks(4), Ranks::Threads(1)] {
        for result in
            TESTER.passes(ranks, "--type s,d,c,z --uplo u --dim 0,131x90x50,90x131x50 --nb 80 --nrhs 3 --ref y")
        {
            let is_blas = ["gemm", "herk", "trsm"].map(Value::from).contains(&result["routine"]);
            assert_eq!(result["ref_seconds"].is_f64(), has_references() || is_blas, "{result}");
        }
    }
}

#[test]
fn every_transposition_passes_beside_its_reference() {
    let forms = [
        ("--transA n,t,c --transB n,t,c --alpha -1.5+2i --beta 0,1 --matrix rands gemm", 36),
        ("--trans n,t,c --uplo l,u herk", 12),
        ("--transA n,t,c --uplo l,u --side l,r --diag n,u trsm", 48),
        ("--trans n,t,c --origin h,d gels", 12),
    ];
    for (flags, count) in forms {
        let results =
            TESTER.passes(Ranks::Threads(2), &format!("--type z --dim 45x30x20,30x45x20 --nb 16 --ref y {flags}"));
        assert_eq!(results.len(), count);
    }
}

#[test]
#[cfg(feature = "mpi")]
fn lookahead_works_on_every_route_and_an_uneven_grid() {
    for route in shakedown_testing::routes() {
        let results = TESTER.passes(
            Ranks::Mpi(6),
            &format!("--grid 3x2 --dim 170x150x130 --nb 40 --nrhs 2 --lookahead 2 --route {route}"),
        );
        assert_eq!(field(&results, "route"), [if route == "auto" { "host" } else { route }; ROUTINES]);
    }
}

#[test]
#[ignore = "needs a GPU"]
#[cfg(feature = "mpi")]
fn the_quick_preset_passes_on_one_gpu_by_every_route() {
    TESTER.passes(Ranks::Mpi(1), "quick");
    for (route, count) in itertools::iproduct!(shakedown_testing::routes(), [4, 6]) {
        let results = TESTER.passes(Ranks::Mpi(count), &format!("--route {route} quick"));
        assert!(results.iter().all(|result| result["route"] == route));
    }
}

#[test]
#[ignore = "needs a GPU"]
#[cfg(feature = "mpi")]
fn slates_variable_chooses_the_route_on_one_gpu() {
    let run = |value, flags| {
        let mut command = TESTER.command(Ranks::Mpi(2), &format!("--dim 600 --nb 64 --output - {flags} geqrf"));
        shakedown_testing::Outcome::of(command.env("SLATE_GPU_AWARE_MPI", value))
    };
    if shakedown_testing::routes().contains(&"gpu-aware") {
        assert_eq!(run("1", "").records("result")[0]["route"], "gpu-aware");
    }
    assert_eq!(run("0", "").records("result")[0]["route"], "ipc");
    assert_eq!(run("1", "--route staged").records("result")[0]["route"], "staged");
    run("maybe", "").expect(2, "SLATE_GPU_AWARE_MPI must be 0 or 1");
}

/// A matrix this large is turned over, to be factored by rows.
#[test]
fn a_large_lu_passes() {
    TESTER
        .passes(Ranks::Threads(1), &format!("--type {} --dim 10001 --nrhs 1 gesv", if on_gpu() { "s,z" } else { "s" }));
}

#[test]
fn every_kind_of_matrix_is_solved_and_factored() {
    let kinds = "rands,randn,identity,diag_arith,svd_geo,poev_cluster0,hilb,rand_small,randn_large,ones_dominant";
    for routine in ["gesv", "gels", "gesv_mixed"] {
        TESTER.passes(Ranks::Threads(2), &format!("--type d,z --dim 12 --nb 5 --cond 1e6 --matrix {kinds} {routine}"));
    }
    TESTER.passes(
        Ranks::Threads(2),
        "--type s,z --dim 50x40 --nb 16 --matrix zeros,ones,hilb,gfpp,svd_large,rand_small geqrf",
    );
    TESTER.passes(Ranks::Threads(2), "--type s,z --dim 50 --nb 16 --cond 1e3 --matrix poev,rands_dominant_large posv");
    // Partial pivoting lets this one's elements grow by half at every step.
    TESTER.run(Ranks::Default, "--dim 100 --matrix gfpp gesv").expect(1, "");
}

#[test]
fn a_mixed_solver_says_what_it_used() {
    for (routine, kind) in [("gesv_mixed", "svd_geo"), ("posv_mixed_gmres", "poev_geo")] {
        let flags = format!("--dim 150 --nb 32 --matrix {kind} {routine} --cond");
        let results = TESTER.passes(Ranks::Threads(2), &format!("{flags} 1e2,1e14"));
        assert!(results[0]["precision"] != "fp64" && results[0]["iters"].as_u64() > Some(0));
        assert_eq!([&results[1]["precision"], &results[1]["refinement"]], ["fp64", "none"]);
        TESTER
            .run(Ranks::Threads(2), &format!("{flags} 1e14 --fallback n"))
            .expect(1, "had not reached double precision");
    }
    let single = TESTER.run(Ranks::Default, "--type s --dim 10 gesv_mixed --output -");
    single.expect(0, "starts from type d or z");
    assert_eq!(single.records("result")[0]["status"], "skipped");
}

#[test]
fn a_failed_check_and_an_unchecked_run_say_so() {
    let failed = TESTER.run(Ranks::Threads(2), "--dim 100x60 --tol 0");
    failed.expect(1, "");
    assert!(failed.stdout.contains(&format!("{ROUTINES} of {ROUTINES} tests FAILED")));
    assert_eq!(
        TESTER.run(Ranks::Default, "--dim 100 --check n gemm --output -").records("result")[0]["status"],
        "unchecked"
    );
}

#[test]
fn a_case_that_is_too_large_is_skipped_with_a_size_that_fits() {
    for ranks in Ranks::every_way(2, WITH_MPI) {
        let outcome = TESTER.run(ranks, "--dim 10M,50 potrf --output -");
        outcome.expect(3, "not enough memory: dpotrf of order 10000000");
        assert_eq!(field(&outcome.records("result"), "status"), ["skipped", "pass"]);
        let advice = outcome.stderr.split_once("; --dim ").and_then(|(_, rest)| rest.split_once(" would fit"));
        assert!((5_000..1_000_000).contains(&advice.unwrap().0.parse::<usize>().unwrap()), "{outcome:?}");
    }
}
