//! `spmv-brute search`: the product as an operation graph, and all of its schedules.

use std::cell::Cell;

use shakedown_backend::{Backend, Result, Scalar};
use shakedown_comm::Transfer;
use shakedown_report::{Record, aligned, duration};
use shakedown_schedule::{Executor, Graph, Ranked, classic_space, rank_by_time};
use shakedown_sparse::Findings;
use shakedown_sparse::formats::SparseKernels;

use crate::problem::{Problem, status};

const SHOWN_FASTEST: usize = 5;
const SHOWN_SLOWEST: usize = 2;

/// The transfers between their post and their wait.
#[derive(Default)]
struct InFlight {
    sends: Cell<Vec<Transfer>>,
    receives: Cell<Vec<Transfer>>,
}

/// Tenzing's graph, with its names.
fn graph<'a, B: Backend<Stream: SparseKernels>, T: Scalar>(
    problem: &'a Problem<B, T>,
    in_flight: &'a InFlight,
) -> Graph<'a, B::Stream> {
    let (Problem { product, ours, .. }, InFlight { sends, receives }, router) =
        (problem, in_flight, &problem.job.router);
    let mut graph = Graph::default();
    let pack = graph.device("Pack", &[], |stream| product.pack(stream));
    let post_send = graph.host("PostSend", &[pack], || product.post_sends().map(|posted| sends.set(posted)));
    let post_receive = graph.host("PostRecv", &[], || product.post_receives().map(|posted| receives.set(posted)));
    graph.host("WaitSend", &[post_send, post_receive], || router.finish(sends.take()));
    let wait_receive = graph.host("WaitRecv", &[post_send, post_receive], || router.finish(receives.take()));
    let local = graph.device("yl", &[], &ours.local);
    let remote = graph.device("yr", &[wait_receive], &ours.remote);
    graph.device("y", &[local, remote], |stream| product.sum(stream));
    graph
}

pub fn search<B: Backend<Stream: SparseKernels>, T: Scalar>(problem: &Problem<B, T>, streams: usize) -> Result<()> {
    let (job, in_flight) = (problem.job, InFlight::default());
    let graph = graph(problem, &in_flight);
    let (space, executor) = (classic_space(&graph, streams), Executor::new(&graph, &job.backend, streams)?);

    let progress = job.progress("checking schedules", space.len());
    let check = |(round, schedule)| {
        let x = problem.random_x(round);
        problem
            .check(move |column| x.at(column as u64), || executor.run(schedule), problem.deterministic)
            .inspect(|_| progress.advance())
    };
    let findings = space.iter().enumerate().map(check).collect::<Result<Vec<_>>>()?;
    drop(progress);
    let ranking =
        rank_by_time(job.comm(), &executor, &space, &job.progress("timing schedules", Ranked::ROUNDS * space.len()))?;

    let mut rows = Vec::new();
    for (place, Ranked { index, timing }) in (1..).zip(&ranking) {
        let (schedule, findings) = (space[*index].describe(&graph), &findings[*index]);
        let record =
            Record::new("measurement").with("type", T::TYPE.letter()).with("place", place).with("schedule", &schedule);
        job.write(&record.with("status", status(findings)).with("error", findings.error).with_fields(timing))?;
        if place <= SHOWN_FASTEST || place + SHOWN_SLOWEST > ranking.len() {
            rows.push([place.to_string(), duration(timing.seconds), status(findings).to_string(), schedule]);
        }
    }
    job.say(format!("\n{}", aligned(["place", "time", "status", "schedule (operation@stream)"], rows)))?;

    // The fastest of many samples is partly luck, so the winner is timed again.
    let (best, worst) = (&ranking[0], &ranking[ranking.len() - 1]);
    let timing = job.comm().time_batches(&[&|| executor.run(&space[best.index])], || Ok(()))?.remove(0);
    let right = findings.iter().filter(|findings| findings.first_bad.is_none()).count();
    let blame = |(findings, schedule): (Findings, &shakedown_schedule::Schedule)| Findings {
        first_bad: findings.first_bad.map(|what| format!("{what}, with {}", schedule.describe(&graph))),
        ..findings
    };
    let overall = findings.into_iter().zip(&space).map(blame).fold(Findings::default(), Findings::and);
    let (verdict, count, spread) = (status(&overall), space.len(), worst.timing.seconds / best.timing.seconds);
    job.say(format!(
        "\n{verdict}: {right} of {count} schedules are right; the slowest took {spread:.2} times as long as the fastest"
    ))?;
    job.say(format!("the winner, timed again: {}, {:.1} GFLOP/s", duration(timing.seconds), problem.gflops(&timing)))?;
    let more = Record::default().with("space", "classic").with("streams", streams).with("schedules", count);
    problem.report("search", &overall, &timing, more.with("schedule", space[best.index].describe(&graph)))
}
