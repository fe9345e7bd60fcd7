//! A case as a row of SLATE's table, and as a result record.

use shakedown_backend::{Backend, Result};
use shakedown_launcher::Job;
use shakedown_report::{Record, Status, Table, scientific};

use crate::case::{Case, Routine, Setup};
use crate::dims::Dim;
use crate::measure::{Outcome, Run};

pub fn table() -> Table {
    let parameters = [
        ("routine", 0),
        ("type", 0),
        ("uplo", 0),
        ("m", 6),
        ("n", 6),
        ("k/nrhs", 0),
        ("nb", 4),
        ("p", 2),
        ("q", 2),
        ("la", 0),
    ];
    let results =
        [("error", 8), ("time (s)", 9), ("gflop/s", 10), ("ref time (s)", 0), ("ref gflop/s", 0), ("status", 0)];
    Table::new(parameters.into_iter().chain(results))
}

/// Called by every rank. There is no outcome for a case that was skipped.
pub fn report<B: Backend>(
    job: &Job<B>,
    table: &Table,
    case: &Case,
    setup: &Setup,
    outcome: Option<&Outcome>,
) -> Result<Status> {
    let (ours, reference) =
        (outcome.map(|outcome| &outcome.ours), outcome.and_then(|outcome| outcome.reference.as_ref()));
    let mut status = ours.map_or(Status::Skipped, |run| run.status);
    if let Some((name, _)) = reference.filter(|(_, run)| run.status == Status::Fail) {
        job.warn(format!("{name}'s result for {case} fails the check"));
        status = Status::Fail;
    }
    if let Some(run) = ours.filter(|run| run.info != 0) {
        job.warn(format!("{case} stopped with info = {}", run.info));
    }

    let (Dim { m, n, k }, grid, is_gemm) = (case.dim, setup.grid, case.routine == Routine::Gemm);
    let (uplo, errors) = ((!is_gemm).then_some(["l", "u"][case.uplo as usize]), ours.and_then(|run| run.errors));
    let missing = || "NA".to_owned();
    let speed = |run: Option<&Run>| {
        run.map_or([missing(), missing()], |Run { timing, .. }| {
            [format!("{:.5}", timing.seconds), format!("{:.3}", timing.giga_rate(case.flops()))]
        })
    };
    let names = [case.routine.to_string(), case.scalar.to_string(), uplo.unwrap_or("-").into()];
    let numbers = [m, n, k, setup.nb, grid.p, grid.q, case.lookahead].map(|number| number.to_string());
    let error = [errors.map_or_else(missing, |(error, _)| scientific(error))];
    job.say(
        table.row(
            [&names[..], &numbers, &error, &speed(ours), &speed(reference.map(|(_, run)| run)), &[status.to_string()]]
                .concat(),
        ),
    )?;

    let mut record = Record::default().with("routine", case.routine.to_string()).with("m", m).with("n", n);
    record = if is_gemm { record.with("k", k) } else { record.with("nrhs", k).with("uplo", uplo) };
    record =
        record.with("nb", setup.nb).with("grid", format!("{}x{}", grid.p, grid.q)).with("lookahead", case.lookahead);
    record = record
        .with("error", errors.map(|(error, _)| error))
        .with("backward_error", errors.map(|(_, backward)| backward));
    if let Some(Run { timing, info, .. }) = ours {
        record = record
            .with("info", info)
            .with("iters", 0)
            .with_fields(timing)
            .with("gflops", timing.giga_rate(case.flops()));
    }
    let reference = reference.map(|(name, run)| (name.to_string(), run.timing.clone()));
    job.report(case.scalar, status, record.with_reference(reference.as_ref())).map(|()| status)
}
