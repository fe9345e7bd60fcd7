//! Matrix Market files, in and out, and traces.

use std::collections::BTreeSet;

use serde_json::Value;
use shakedown_testing::{Outcome, Ranks};
use tempfile::TempDir;

use crate::{TESTER, ranks};

const FILES: [(&str, &str); 6] = [
    ("spd.mtx", "coordinate real symmetric\n3 3 5\n1 1 4\n2 1 1\n2 2 3\n3 2 1\n3 3 2\n"),
    ("lower.mtx", "coordinate real general\n3 3 5\n1 1 4\n2 1 1\n2 2 3\n3 2 1\n3 3 2\n"),
    ("b.mtx", "array real general\n3 2\n6\n10\n8\n4\n1\n0\n"),
    ("tall.mtx", "array integer general\n3 2\n1\n1\n1\n0\n1\n2\n"),
    ("wide.mtx", "array real general\n1 2\n3\n4\n"),
    ("complex.mtx", "array complex general\n1 1\n0 25\n"),
];

fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    FILES.iter().for_each(|(name, text)| {
        std::fs::write(folder.path().join(name), format!("%%MatrixMarket matrix {text}")).unwrap()
    });
    folder
}

fn run(folder: &TempDir, ranks: Ranks, flags: &str) -> Outcome {
    Outcome::of(TESTER.command(ranks, flags).current_dir(folder))
}

#[test]
fn a_system_from_files_has_its_known_solution_written() {
    let systems: [(&str, &[f64]); 6] = [
        ("--matrix spd.mtx --matrixB b.mtx posv", &[3.0, 2.0, 1.0, 2.0, 3.0, 1.0, 0.0, 0.0]),
        ("--matrix spd.mtx --matrixB b.mtx --uplo u posv_mixed", &[3.0, 2.0, 1.0, 2.0, 3.0, 1.0, 0.0, 0.0]),
        ("--matrix spd.mtx --matrixB b.mtx --ref y gesv", &[3.0, 2.0, 1.0, 2.0, 3.0, 1.0, 0.0, 0.0]),
        ("--matrix tall.mtx --matrixB b.mtx gels", &[2.0, 2.0, 7.0, 1.0, 11.0 / 3.0, -2.0]),
        ("--matrix wide.mtx --matrixB complex.mtx --type z gels", &[2.0, 1.0, 0.0, 3.0, 0.0, 4.0]),
        ("--matrix lower.mtx --matrixB ones --dim 1 --alpha 4 trsm", &[3.0, 1.0, 1.0, 1.0, 1.5]),
    ];
    let folder = folder();
    for (flags, expected) in systems {
        run(&folder, ranks(4), &format!("--nb 1 --write-x x.mtx {flags}")).expect(0, "");
        let text = std::fs::read_to_string(folder.path().join("x.mtx")).unwrap();
        let numbers: Vec<f64> =
            text.split_once('\n').unwrap().1.split_whitespace().map(|word| word.parse().unwrap()).collect();
        assert!(
            numbers.len() == expected.len() && numbers.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-14),
            "{flags}: {text}"
        );
    }
}

#[test]
fn files_that_do_not_suit_the_routine_are_refused() {
    let folder = folder();
    for (flags, message) in [
        ("--matrix tall.mtx gesv", "tall.mtx is 3 x 2, but gesv needs a square matrix"),
        ("--matrix spd.mtx --matrixB wide.mtx gesv", "spd.mtx is 3 x 3 and wide.mtx is 1 x 2, which do not fit"),
        ("--matrix lower.mtx posv", "lower.mtx is not symmetric"),
        ("--matrix complex.mtx gesv", "needs --type c or z"),
        ("--matrix missing.mtx gesv", "missing.mtx is not a file"),
        ("--matrix spd.mtx --write-x spd.mtx posv", "which this run already uses"),
        ("--write-x x.mtx gesv", "needs one case of a solver, but this run has 5 cases"),
        ("--matrix spd.mtx --write-x x.mtx potrf", "needs one case of a solver"),
    ] {
        run(&folder, Ranks::Threads(2), flags).expect(2, message);
    }
    run(&folder, Ranks::Default, "--matrix spd.mtx --dim 7 posv").expect(0, "--dim has no effect");
    assert!(!folder.path().join("x.mtx").exists());
}

#[test]
fn a_solution_that_means_nothing_is_not_saved() {
    let (folder, twins) =
        (folder(), "%%MatrixMarket matrix array real general\n3 2\n.1\n.2\n.7\n.1\n.2\n.70000000000000007\n");
    std::fs::write(folder.path().join("twins.mtx"), twins).unwrap();
    run(&folder, Ranks::Default, "--matrix twins.mtx --matrixB b.mtx --write-x x.mtx gels")
        .expect(1, "x.mtx is left as it was");
    run(&folder, Ranks::Default, "--matrix gfpp --dim 100 --write-x x.mtx gesv").expect(1, "x.mtx is left as it was");
    run(&folder, Ranks::Default, "--matrix ones --dim 37 --write-x x.mtx gesv").expect(0, "x.mtx is left as it was");
    run(&folder, Ranks::Default, "--matrix hilb --dim 30 gesv").expect(0, "A is nearly singular");
    assert!(!folder.path().join("x.mtx").exists());
}

#[test]
fn outputs_keep_small_factors_and_empty_shapes() {
    let folder = TempDir::new().unwrap();
    let results = TESTER.passes(Ranks::Default, "--alpha 0.001,0.002 --dim 10 gemm");
    assert!(results[0]["alpha"] == "0.001" && results[1]["alpha"] == "0.002");
    run(&folder, Ranks::Default, "--dim 5x0 --write-x x.mtx trsm").expect(0, "");
    assert!(std::fs::read_to_string(folder.path().join("x.mtx")).unwrap().ends_with("\n5 0\n"));
}

#[test]
fn a_trace_has_each_ranks_panels_updates_and_messages() {
    let folder = TempDir::new().unwrap();
    run(&folder, Ranks::Threads(4), "--dim 400 --nb 50 --trace y gesv").expect(0, "");
    let file = folder.path().read_dir().unwrap().next().unwrap().unwrap();
    let trace: Value = serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap();
    let spans = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["dur"].as_f64() > Some(0.0));
    let seen: BTreeSet<_> =
        spans.map(|span| (span["pid"].as_u64(), span["tid"].as_u64(), span["name"].as_str())).collect();
    for (rank, (lane, name)) in
        itertools::iproduct!(1..=4, [(2, "panel"), (2, "broadcast"), (2, "lookahead"), (3, "update"), (3, "exchange")])
    {
        assert!(seen.contains(&(Some(rank), Some(lane), Some(name))), "rank {rank} has no {name}");
    }
}
