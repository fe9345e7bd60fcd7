//! Every real program under faults and delays. Each run ends soon, in the right result or a clear error, and leaves nothing.

mod common;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use common::{Folder, SHAKEDOWN, assert_has};
use itertools::{Itertools, iproduct};
use rayon::prelude::*;
use shakedown_backend::Random;
use shakedown_testing::{Outcome, Program, Ranks, on_gpu, routes};

const WITH_MPI: bool = cfg!(feature = "mpi");
/// Each gives at least two results.
const JOBS: [&str; 5] = [
    "vecadd --size 1MiB --type s,d",
    "spmv-brute run --matrix stencil27:12 --type s,d",
    "spmv-brute search --matrix band:2000 --space classic --strategy mcts-random -i 4 --type s,d",
    "dense-tester --dim 90,100 --nb 16 gesv",
    "shakedown doctor --sizes 8,4096 --accept overlapping-cores,shared-gpu,no-mps",
];

fn command(folder: &Folder, ranks: Ranks, job: &str) -> Command {
    let (name, flags) = job.split_once(' ').unwrap();
    let program = Program(SHAKEDOWN.path().with_file_name(name).display().to_string().leak());
    let mut command = program.command(ranks, flags);
    // What MPI or a program leaves behind would be here.
    let scratch = folder.path().join("scratch");
    std::fs::create_dir_all(&scratch).unwrap();
    command.current_dir(folder.path()).env("TMPDIR", &scratch).env("OMPI_MCA_btl_vader_backing_directory", scratch);
    command
}

fn processes_in(folder: &Path) -> usize {
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    processes.filter(|process| process.path().join("cwd").read_link().is_ok_and(|cwd| cwd == folder)).count()
}

/// A job that hung would take the default 300 s to give up.
fn finish(folder: &Folder, command: &mut Command) -> Outcome {
    let (start, outcome) = (Instant::now(), Outcome::of(command));
    while processes_in(folder.path()) > 0 && start.elapsed() < Duration::from_secs(100) {
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(start.elapsed() < Duration::from_secs(100), "{outcome:#?}");
    let left = folder.path().join("scratch").read_dir().unwrap().flatten().filter(|file| file.path().is_file());
    assert_eq!(left.map(|file| file.path()).collect_vec(), [""; 0].map(Path::new), "{outcome:#?}");
    outcome
}

fn statuses(folder: &Folder) -> Vec<String> {
    let has_results = folder.path().join("results.jsonl").exists();
    let results = if has_results { folder.records(Path::new(""), "result") } else { Vec::new() };
    results.iter().map(|result| result["status"].as_str().unwrap().into()).collect()
}

fn side_by_side<T: Send>(cases: impl Iterator<Item = T>, test: impl Fn(T) + Send + Sync) {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(if on_gpu() { 8 } else { 3 }).build().unwrap();
    let cases = cases.collect_vec();
    pool.install(|| cases.into_par_iter().with_max_len(1).for_each(test));
}

/// The moment is a count of messages. It triples until it is past the job's end, and so meets each phase.
#[test]
fn a_rank_that_is_killed_stopped_or_panics_at_any_time_ends_the_job() {
    let ways =
        [(Ranks::Threads(3), "panic"), (Ranks::Mpi(3), "panic"), (Ranks::Mpi(3), "kill"), (Ranks::Mpi(3), "stop")];
    // Ranks that take turns on a card keep each other waiting while they start.
    let patience = if on_gpu() { 10 } else { 2 };
    side_by_side(
        iproduct!(JOBS, &ways[..if WITH_MPI { 4 } else { 1 }]).enumerate(),
        |(number, (job, &(ranks, fault)))| {
            let (victim, mut sent, mut kept) = (number % 3, 1 + number as u64 % 4, Vec::new());
            loop {
                let (folder, limit) = (Folder::new(), if fault == "stop" { patience } else { 300 });
                let mut command = command(&folder, ranks, &format!("{job} --timeout {limit} --output results.jsonl"));
                let outcome = finish(&folder, command.env("SHAKEDOWN_FAULT", format!("{fault}:{victim}:{sent}")));
                let statuses = statuses(&folder);
                assert!(statuses.iter().all(|status| status == "pass"));
                match (outcome.status, fault) {
                    (Some(0), _) => break assert!(statuses.len() >= 2 && !kept.is_empty()),
                    (_, "panic") => outcome.expect(3, &format!("error: rank {victim} on")),
                    (status, "stop") => {
                        assert!(status == Some(3) && outcome.stderr.contains("gave up after"), "{outcome:#?}")
                    }
                    _ => assert!((outcome.stderr.clone() + &outcome.stdout).contains("Killed"), "{outcome:#?}"),
                }
                kept.push(statuses.len());
                sent *= if fault == "stop" { 8 } else { 3 };
            }
        },
    );
}

#[test]
fn results_from_before_a_fault_are_kept() {
    let (folder, job) = (Folder::new(), "dense-tester --dim 50:2000:50 --nb 16 gesv --output results.jsonl");
    let outcome = finish(&folder, command(&folder, Ranks::Threads(2), job).env("SHAKEDOWN_FAULT", "kill:1:2000"));
    assert!(outcome.status.is_none() && !statuses(&folder).is_empty(), "{outcome:#?}");
    assert_has(&folder.text("report results.jsonl"), &[" passed."]);
}

#[test]
fn a_full_disk_or_a_closed_pipe_is_a_clear_error() {
    side_by_side(JOBS.into_iter(), |job| {
        let (folder, (reader, writer)) = (Folder::new(), std::io::pipe().unwrap());
        finish(&folder, &mut command(&folder, Ranks::Threads(2), &format!("{job} --output /dev/full")))
            .expect(3, "No space left");
        drop(reader);
        finish(&folder, command(&folder, Ranks::Threads(2), job).stdout(writer))
            .expect(3, "cannot write to standard output");
    });
}

#[test]
fn too_little_memory_is_a_clear_error() {
    let too_large =
        ["vecadd --mode local --size 100TiB", "spmv-brute run --matrix stencil27:9000", "dense-tester --dim 3e6 posv"];
    for (job, ranks) in iproduct!(too_large, Ranks::every_way(2, WITH_MPI)) {
        let folder = Folder::new();
        finish(&folder, &mut command(&folder, ranks, job)).expect(3, "not enough memory");
    }
    // Some sites cap the address space, which a GPU's driver needs far more of.
    let capped =
        ["vecadd --mode local --size 1GiB", "spmv-brute run --matrix stencil27:250", "dense-tester --dim 20k posv"];
    let run_capped = |ranks, job| {
        let (folder, cap) = (Folder::new(), rustix::process::Rlimit { current: Some(2 << 30), maximum: Some(2 << 30) });
        let mut command = command(&folder, ranks, job);
        // SAFETY: this makes one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(move || Ok(rustix::process::setrlimit(rustix::process::Resource::As, cap)?)) };
        finish(&folder, &mut command)
    };
    for job in capped.into_iter().filter(|_| !on_gpu()) {
        run_capped(Ranks::Threads(2), job).expect(3, "not enough memory");
    }
    if WITH_MPI && !on_gpu() {
        run_capped(Ranks::Mpi(4), "vecadd --mode local --size 700MiB --threads 1").expect(0, "");
    }
}

/// The CPU has no kernels to cache, so only a run on a GPU tries that.
#[test]
fn jobs_share_a_result_file_and_a_cache_that_may_be_damaged_or_unwritable() {
    let (folder, job) = (Folder::new(), "vecadd --mode local --size 1MiB --kernel copy,add --output results.jsonl");
    let start = |cache: &str| {
        let mut command = command(&folder, Ranks::Threads(2), job);
        command
            .env("HOME", cache)
            .env_remove("XDG_CACHE_HOME")
            .env_remove("SHAKEDOWN_CACHE")
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    };
    let together =
        |home: &str| assert!([(); 4].map(|()| start(home)).iter_mut().all(|job| job.wait().unwrap().success()));
    together(folder.path().to_str().unwrap());
    let cached = folder.path().join(".cache/shakedown").read_dir().into_iter().flatten().flatten().collect_vec();
    assert_eq!(!cached.is_empty(), on_gpu());
    cached.iter().for_each(|file| std::fs::write(file.path(), [7; 100]).unwrap());
    together(folder.path().to_str().unwrap());
    // Even root cannot write here.
    together("/proc");
    assert_eq!(statuses(&folder), ["pass"; 24]);
}

fn random_job(random: Random) -> (Ranks, String) {
    let pick = |label: u64, words: &str| {
        let words = words.split_whitespace().collect_vec();
        words[random.below(label, words.len() as u64) as usize].to_owned()
    };
    let (count, size) = (2 + random.below(0, 5) as usize, 1 + random.below(1, 150));
    let matrix = pick(2, "band:3000:900 stencil7:11+permuted stencil27:7+blocks rmat:9+stray");
    let job = match random.below(3, 8) {
        0 => format!("vecadd --elements {} --type {}", 997 * size, pick(4, "s d c z")),
        1 => format!("spmv-brute run --matrix {matrix} --type {}", pick(4, "s d c z")),
        2 => format!("spmv-brute search --matrix {matrix} --strategy mcts-random -i 5 -b 1"),
        _ => format!(
            "dense-tester --dim {size} --nb {} --lookahead {} --nrhs {} --type {} {}",
            pick(5, "16 23 40"),
            pick(6, "0 1 2"),
            pick(7, "1 3 50"),
            pick(4, "d z"),
            pick(8, "gemm herk trsm posv gesv gesv_nopiv geqrf gels posv_mixed gesv_mixed")
        ),
    };
    match WITH_MPI && random.below(9, 3) == 0 {
        true => (Ranks::Mpi(count), format!("{job} --route {} --chunk-size 512", pick(10, &routes().join(" ")))),
        false => (Ranks::Threads(count), job),
    }
}

#[test]
fn random_delays_in_streams_and_messages_change_no_result() {
    side_by_side(0..200, |seed| {
        let (folder, (ranks, job)) = (Folder::new(), random_job(Random::new(seed)));
        let mut command = command(&folder, ranks, &format!("{job} --seed {seed} --timeout 60 --output results.jsonl"));
        finish(&folder, command.env("SHAKEDOWN_JITTER", seed.to_string())).expect(0, "");
        assert_eq!(statuses(&folder), ["pass"], "{job}");
    });
}
