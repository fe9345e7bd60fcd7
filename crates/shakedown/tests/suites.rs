//! Suites, through `shakedown run` and `submit`.

mod common;

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use common::{Folder, SHAKEDOWN, assert_has, assert_lacks};
use itertools::Itertools;
use serde_json::{Value, json};
use shakedown_testing::{Outcome, backend, mpirun_program};

const WITH_MPI: bool = cfg!(feature = "mpi");
const VECADD: &str = "[[case]]\nprogram = 'vecadd'\nmode = 'local'\n";

fn flags() -> String {
    format!("--launcher-command {} --program-flags=--backend={}", mpirun_program(), backend())
}

fn results(folder: &Folder) -> Vec<Value> {
    folder.records(Path::new(""), "result")
}

fn column(results: &[Value], field: &str) -> Value {
    results.iter().map(|result| result[field].clone()).collect()
}

/// Its vecadd crashes with seed 2, and hangs with seed 3.
fn with_faulty_vecadd(suite: &str) -> Folder {
    let real = SHAKEDOWN.path().with_file_name("vecadd");
    let vecadd = format!(
        "case \"$*\" in *--describe*) ;; *seed=2*) kill -SEGV $$ ;; *seed=3*) echo $$ >hung; exec sleep 600 ;; esac
        exec '{}' \"$@\"",
        real.display()
    );
    let passing = |folder: Folder, name| {
        folder.with_program(name, &format!("exec '{}' \"$@\"", real.with_file_name(name).display()))
    };
    ["shakedown", "dense-tester", "spmv-brute"]
        .into_iter()
        .fold(Folder::new().with("suite.toml", suite).with_program("vecadd", &vecadd), passing)
}

fn eventually(is_so: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn has_hung_rank(folder: &Folder) -> bool {
    let pid = std::fs::read_to_string(folder.path().join("hung")).unwrap_or_default();
    // One that has ended, but has not been reaped, has no command line.
    !pid.is_empty() && std::fs::read(format!("/proc/{}/cmdline", pid.trim())).is_ok_and(|line| !line.is_empty())
}

#[test]
fn a_case_that_crashes_hangs_fails_or_is_refused_does_not_lose_the_others() {
    let suite = format!(
        "[suite]\nrounds = 2\n{VECADD}elements = 1000\nseed = [1, 2]\n{VECADD}seed = 3\ntime-limit = '2s'\n\
         [[case]]\nprogram = 'dense-tester'\nroutine = 'gemm'\ndim = 50\ntol = 0\n\
         [[case]]\nprogram = 'spmv-brute'\nmatrix = 'nowhere.mtx'\n{VECADD}elements = 7"
    );
    let folder = with_faulty_vecadd(&suite).with("results.jsonl", "");
    let outcome = folder.run(&format!("run {} --bin bin --config suite.toml --output results.jsonl", flags()));
    outcome.expect(3, "");
    let results = results(&folder);
    let (passed, failed): (Vec<_>, Vec<_>) = results.into_iter().partition(|result| result["status"] == "pass");
    assert_eq!(column(&passed, "elements"), json!([1000, 7, 1000, 7]));
    // Only what ran to its end is run again.
    assert_eq!(column(&failed, "app"), json!(["spmv-brute", "vecadd", "vecadd", "dense-tester", "dense-tester"]));
    assert_has(&outcome.stdout, &["nowhere.mtx", "seed=2 ranks=1: it ", "time limit of 2s", "2 passed, 4 failed"]);
    eventually(|| !has_hung_rank(&folder));
}

#[test]
fn a_suite_that_is_stopped_or_killed_keeps_its_results_and_leaves_no_rank() {
    for signal in ["-TERM", "-KILL"] {
        let folder = with_faulty_vecadd(&format!("{VECADD}elements = 10\nseed = [1, 3, 4]"));
        let mut command =
            folder.command(&format!("run {} --bin bin --config suite.toml --output results.jsonl", flags()));
        let mut suite = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        eventually(|| has_hung_rank(&folder));
        Outcome::of(std::process::Command::new("sh").args(["-c", &format!("kill {signal} {}", suite.id())]))
            .expect(0, "");
        assert_eq!(suite.wait().unwrap().code(), (signal == "-TERM").then_some(3));
        eventually(|| !has_hung_rank(&folder));
        assert_has(&folder.text("report results.jsonl"), &["1 passed; 1 unfinished suite"]);
    }
}

#[test]
fn a_list_is_swept_unless_the_program_takes_it_whole() {
    let suite = format!("{VECADD}ranks = [2, 1]\nsize = ['1KiB', '2KiB']\nkernel = ['add', 'dot']\nportable = true");
    let folder = Folder::new().with("suite.toml", &suite);
    let outcome = folder.run(&format!("run {} --config suite.toml --output -", flags()));
    outcome.expect(0, "");
    let results = outcome.records("result");
    assert_eq!(column(&results, "ranks"), json!([1, 1, 1, 1, 2, 2, 2, 2]));
    assert_eq!(column(&results, "elements"), json!([256, 256, 512, 512, 256, 256, 512, 512]));
    assert_eq!(outcome.records("run").iter().filter(|run| run["config"]["portable"] == "true").count(), 4);
}

#[test]
fn weak_scaling_grows_the_problem_and_strong_scaling_does_not() {
    let case = |kind| {
        format!(
            "[[case]]\nprogram = 'spmv-brute'\ncommand = 'run'\nmatrix = 'band:1000'\nscaling = '{kind}'\n\
             ranks = 'doubling'\nroute = ['auto', 'staged']\n"
        )
    };
    let folder = Folder::new().with("suite.toml", &(case("weak") + &case("strong")));
    let summary = folder.text(&format!("run -n 3 {} --config suite.toml --output results.jsonl", flags()));
    let (passed, skipped): (Vec<_>, Vec<_>) = results(&folder).into_iter().partition(|it| it["status"] == "pass");
    let rows = passed.iter().map(|result| result["rows"].clone()).dedup().collect_vec();
    assert_eq!(rows, [1000, 2000, 3000, 1000]);
    // Threads have no choice of route.
    assert_eq!((passed.len(), skipped.len()), if WITH_MPI { (10, 0) } else { (6, 4) });
    assert_has(&summary, &["weak scaling: matrix band:1000", "strong scaling", "work for each rank", "route auto"]);
}

#[test]
fn submit_runs_a_copy_of_the_suite_and_leaves_a_page() {
    let folder = Folder::new()
        .with("mine.toml", &format!("[run]\nseed = 5\n{VECADD}elements = [10, 20]\n{VECADD}size = '0.01%'"));
    assert_has(&folder.text(&format!("submit -n 2 {} --config mine.toml", flags())), &["All 3 cases passed."]);
    let run = &folder.runs()[0];
    assert_eq!(column(&folder.records(run, "result"), "ranks"), json!([2, 2, 2]));
    assert_eq!(folder.records(run, "run")[1]["config"]["seed"], "5");
    assert_has(&folder.read(run.join("report.html")), &["Suite mine."]);
    assert_lacks(&folder.read(run.join("job.sh")), &["mine.toml"]);
    assert_eq!(run.read_dir().unwrap().count(), 5);
}

#[test]
fn a_mistake_in_a_suite_is_named_with_its_line() {
    let mistakes = [
        ("[[case]]\nsize = 1", "suite.toml:2: this case needs a `program`"),
        ("[[case]]\nprogram = 'vecad'", "suite.toml:2: `program`: unknown program `vecad`; did you mean `vecadd`?"),
        ("[case]\nprogram = 'vecadd'", "suite.toml:1: each case starts with [[case]]"),
        ("[[cases]]\nprogram = 'vecadd'", "unknown section `cases`; did you mean `case`?"),
        ("[suite]\nround = 2\n%", "suite.toml:2: unknown key `round`"),
        ("%kernal = 'add'", "suite.toml:4: unknown key `kernal`; did you mean `kernel`?"),
        ("%ranks = 0", "suite.toml:4: `ranks` takes numbers"),
        ("%size = []", "suite.toml:4: `size` is an empty list"),
        ("%time-limit = 5", "suite.toml:4: `time-limit`: expected a time with its unit"),
        ("%output = 'x'", "suite.toml:4: a suite has one result file"),
        ("%scaling = 'weak'", "a scaling study needs its size"),
        ("%kernel = 'sub'", "suite.toml:2: vecadd refuses its settings"),
        ("[suite]\nrounds = 2", "suite.toml:2: this suite has no [[case]]"),
        ("%size = '101%'", "is not a share of the memory"),
        ("[suite]\nrounds = 1e9\n%", "at most 10000 launches"),
    ];
    for (suite, message) in mistakes {
        let folder = Folder::new().with("suite.toml", &suite.replacen('%', VECADD, 1));
        folder.run("submit --config suite.toml").expect(2, message);
        assert!(folder.runs().is_empty());
    }
    let folder = Folder::new().with("suite.toml", VECADD);
    folder.run(&format!("run {} --config suite.toml --output suite.toml", flags())).expect(2, "already uses");
    assert_eq!(folder.read("suite.toml"), VECADD);
    folder.run(&format!("run {} --config suite.toml --html no/page.html", flags())).expect(2, "no such folder");
    folder.run("run --config smok").expect(2, "did you mean the built-in `smoke`?");
    let folder = folder.with("idle.toml", &format!("{VECADD}when = 'gpu'"));
    folder.run(&format!("run {} -G 0 --config idle.toml", flags())).expect(2, "no case of the suite idle can run here");
}

#[test]
fn the_built_in_suites_suit_a_cluster_and_smoke_passes_here() {
    let folder = Folder::new();
    for suite in ["smoke", "acceptance", "scaling"] {
        let script = folder.text(&format!("script --machine perlmutter -A p -N 4 --config {suite}"));
        assert_has(
            &script,
            &[
                "--signal=B:USR1",
                "/shakedown run --machine perlmutter",
                &format!("--html=\"{suite}-$SLURM_JOB_ID.html\""),
            ],
        );
        assert_lacks(&script, &["srun"]);
    }
    let folder = folder.with("once.toml", "[machine]\nextends = 'smoke'\n[suite]\nrounds = 1");
    assert_has(&folder.text("script --machine lumi -A p --config once.toml"), &["#SBATCH", "--machine lumi"]);
    assert_has(&folder.text(&format!("run {} --config once.toml", flags())), &[" cases passed.", "dense-tester gesv"]);
    assert!(folder.runs()[0].join("report.html").is_file());
}
