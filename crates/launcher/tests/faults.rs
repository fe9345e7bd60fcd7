//! A job in which something goes wrong ends within seconds, with one message.
//!
//! The tests start this very executable as the ranks of a small mini-app that fails on request.

use std::process::Command;
use std::time::{Duration, Instant};

use shakedown_backend::{Error, Result};
use shakedown_launcher::{AnyJob, Common, MiniApp, Plan};
use shakedown_testing::{Outcome, Ranks};
use signal_hook::consts::{SIGINT, SIGKILL, SIGSTOP};
use signal_hook::low_level::raise;

#[derive(clap::Args)]
struct Faulty {
    fault: String,
}

impl MiniApp for Faulty {
    const NAME: &str = "faulty";

    fn plan(&self, _: &Common) -> Result<Plan> {
        Ok(Plan::new(String::new(), 1))
    }

    fn run(&self, job: AnyJob) -> Result<()> {
        let comm = job.rank().comm();
        comm.barrier()?;
        match (self.fault.as_str(), comm.rank()) {
            ("error", 2) | ("error-everywhere", _) => return Err(Error::runtime("the planted fault")),
            ("panic", 2) => panic!("the planted fault"),
            ("hang", 5) => std::thread::sleep(Duration::from_secs(600)),
            ("blocked", 0) => comm.plain_mpi_exchange(&vec![0].into(), &vec![0].into(), 1)?,
            ("blocked", _) => std::thread::sleep(Duration::from_secs(600)),
            ("killed", 2) => raise(SIGKILL)?,
            ("stopped", 2) => raise(SIGSTOP)?,
            ("interrupted", 2) => raise(SIGINT)?,
            _ => {}
        }
        comm.broadcast(Some(())).and_then(|()| comm.gather(())).and_then(|_| comm.barrier())
    }
}

#[test]
fn a_rank_of_the_other_tests_or_a_healthy_job() {
    let Ok(flags) = std::env::var("FAULTY_FLAGS") else { return run(Ranks::Threads(3), "none").expect(0, "") };
    let arguments = format!("faulty --backend cpu {flags}").split_whitespace().map(Into::into).collect();
    std::process::exit(shakedown_launcher::main_with::<Faulty>(arguments).into());
}

fn command(ranks: Ranks, flags: &str) -> Command {
    let this = std::env::current_exe().unwrap();
    let (mut command, flags) = match ranks {
        Ranks::Mpi(count) => (shakedown_testing::mpirun(count, this), flags.into()),
        Ranks::Threads(count) => (Command::new(this), format!("{flags} --ranks {count}")),
        Ranks::Default => (Command::new(this), flags.into()),
    };
    command.args(["a_rank_of_the_other_tests", "--nocapture"]).env("FAULTY_FLAGS", flags);
    command
}

/// A job that was left hanging would take the default 300 s to give up.
fn run(ranks: Ranks, flags: &str) -> Outcome {
    let (start, outcome) = (Instant::now(), Outcome::of(&mut command(ranks, flags)));
    assert!(start.elapsed() < Duration::from_secs(100), "{outcome:?}");
    outcome
}

fn every_way() -> Vec<Ranks> {
    Ranks::every_way(3, cfg!(feature = "mpi"))
}

#[test]
fn an_error_or_panic_on_one_rank_names_the_rank_and_the_cause() {
    for (ranks, fault) in every_way().into_iter().flat_map(|ranks| [(ranks, "error"), (ranks, "panic")]) {
        let outcome = run(ranks, fault);
        ["faulty: error", "error: rank 2 on", "the planted fault"].into_iter().for_each(|part| outcome.expect(3, part));
    }
}

#[test]
fn an_error_on_every_rank_is_told_once() {
    every_way().into_iter().for_each(|ranks| run(ranks, "error-everywhere").expect(3, "the planted fault"));
}

#[test]
fn waiting_for_a_stuck_rank_ends_and_says_what_was_awaited() {
    // Only rank 4 waits for rank 5 itself. The rest wait for ranks that are held up in turn.
    for ranks in Ranks::every_way(6, cfg!(feature = "mpi")) {
        let outcome = run(ranks, "hang --timeout 3");
        ["faulty: error", "gave up after 3 s (--timeout) waiting for rank 5 to"]
            .into_iter()
            .for_each(|part| outcome.expect(3, part));
    }
}

#[test]
fn an_interruption_has_the_status_of_a_failure() {
    run(Ranks::Threads(3), "interrupted").expect(3, "");
}

#[test]
fn a_full_disk_is_an_error() {
    every_way()
        .into_iter()
        .for_each(|ranks| run(ranks, "none --output /dev/full").expect(3, "cannot write results to /dev/full"));
}

#[cfg(feature = "mpi")]
mod under_mpi {
    use super::*;

    #[test]
    fn a_killed_or_stopped_rank_ends_the_job() {
        assert_ne!(run(Ranks::Mpi(3), "killed").status, Some(0));
        run(Ranks::Mpi(3), "stopped --timeout 3").expect(3, "waiting for rank 2 to");
    }

    #[test]
    fn a_rank_that_stops_as_mpi_ends_holds_nobody() {
        let outcome = Outcome::of(command(Ranks::Mpi(2), "none --timeout 3").env("SHAKEDOWN_FAULT", "stop:1:end"));
        assert_ne!(outcome.status, Some(0));
        assert!(outcome.stderr.contains("rank 0, at the end: gave up after 3 s"), "{outcome:#?}");
    }

    #[test]
    fn a_blocking_mpi_call_has_the_time_limit_too() {
        run(Ranks::Mpi(2), "blocked --timeout 3").expect(3, "rank 0: gave up after 3 s (--timeout) waiting for rank 1");
    }

    #[test]
    fn a_launcher_that_mpi_does_not_know_is_noticed() {
        let task = [("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "4")];
        let mut command = command(Ranks::Default, "none");
        command.envs(shakedown_testing::mpirun(1, "").get_envs().filter_map(|(name, value)| Some((name, value?))));
        Outcome::of(command.envs(task))
            .expect(2, "this is one of 4 tasks (SLURM_STEP_NUM_TASKS), but MPI sees it alone");
    }

    #[test]
    #[ignore = "needs a C compiler"]
    fn crays_gpu_switch_without_the_gtl_is_explained_before_mpi_starts() {
        let folder = tempfile::tempdir().unwrap();
        let (source, library) = (folder.path().join("cray.c"), folder.path().join("cray.so"));
        let pretend_cray = r#"#include <stdio.h>
            #include <stdlib.h>
            int MPI_Get_library_version(char *text, int *length) { return *length = sprintf(text, "MPI VERSION : CRAY MPICH version 8.1"), 0; }
            int MPI_Init_thread() { abort(); }"#;
        std::fs::write(&source, pretend_cray).unwrap();
        assert!(
            Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status().unwrap().success()
        );
        let mut command = command(Ranks::Mpi(2), "none");
        Outcome::of(command.env("LD_PRELOAD", library).env("MPICH_GPU_SUPPORT_ENABLED", "1"))
            .expect(2, "without Cray's GPU transport layer");
    }
}
