//! `spmv-brute run`: one product, checked and timed, beside the vendor's if asked.

use std::path::Path;

use shakedown_backend::{Error, Result, Scalar, Stream};
use shakedown_report::{Record, Table, duration, scientific};
use shakedown_schedule::{Executor, Schedule};
use shakedown_sparse::formats::SparseKernels;
use shakedown_sparse::market::{self, MarketFile};
use shakedown_sparse::{Findings, VendorProducts};

use crate::ceiling::Ceiling;
use crate::graph::{Parts, Wanted};
use crate::links::Links;
use crate::problem::{NO_REFERENCE, Problem, status};

#[derive(Clone, Copy)]
pub struct Files<'a> {
    pub x: Option<&'a MarketFile>,
    pub write_y: Option<&'a Path>,
}

/// With the schedule that is built in.
pub fn run<B: VendorProducts<Stream: SparseKernels>, T: Scalar>(problem: &Problem<B, T>, files: Files) -> Result<()> {
    let Problem { job, stream, product, ours, .. } = problem;
    let multiply = || product.multiply(ours, stream);
    // Products are timed back to back, so the checked one follows another, of NaN, with no wait between them.
    let after_another = || {
        let kept = job.backend.alloc(product.x.len())?;
        stream.copy(&product.x, &kept)?;
        stream.poison(&product.x)?;
        multiply()?;
        stream.copy(&kept, &product.x)?;
        multiply()
    };
    measure(problem, files, &after_another, &multiply, None)
}

/// With a saved schedule: its file, and its words.
pub fn replay<B: VendorProducts<Stream: SparseKernels>, T: Scalar>(
    problem: &Problem<B, T>,
    links: &impl Links<B>,
    files: Files,
    (path, text): (&Path, &str),
    trace: Option<&Path>,
) -> Result<()> {
    let (job, parts) = (problem.job, Parts::new(problem, links, Wanted::NamedIn(text))?);
    {
        let (graph, refuse) =
            (parts.graph()?, |why: &str| job.comm().common_error(Error::input(why).within(path.display())));
        let schedule = Schedule::parse(&graph, text).map_err(|why| refuse(&why))?;
        let executor = Executor::new(&graph, &job.backend, schedule.streams())?;
        if schedule.is_replayed && !executor.can_replay() {
            return Err(refuse("replay=graph needs the cuda backend"));
        }
        let multiply = executor.prepare(&schedule)?;
        measure(
            problem,
            files,
            &multiply,
            &multiply,
            Some((schedule.choices(&graph)[0].1, schedule.describe(&graph))),
        )?;
        trace.map_or(Ok(()), |path| problem.write_trace(&executor, &schedule, path))?;
    }
    parts.close()
}

/// Checks `checked`, and times `timed`. A saved `schedule` is given by its route and its description.
fn measure<B: VendorProducts<Stream: SparseKernels>, T: Scalar>(
    problem: &Problem<B, T>,
    files: Files,
    checked: &dyn Fn() -> Result<()>,
    timed: &dyn Fn() -> Result<()>,
    schedule: Option<(&str, String)>,
) -> Result<()> {
    let Problem { job, stream, product, ours, .. } = problem;
    let (comm, random) = (job.comm(), problem.random_x());
    let given = comm.agree(files.x.map(|file| file.read_vector::<T>(problem.columns)).transpose())?;
    let expected =
        problem.set_x(|column: usize| given.as_ref().map_or_else(|| random.at(column as u64), |x| x[column]))?;
    let vendors = if job.flags().reference { problem.vendor_products(|_| true)? } else { Vec::new() };
    if job.flags().reference && vendors.is_empty() {
        job.warn(NO_REFERENCE);
    }

    let mut findings = vec![problem.check(&expected, checked, problem.setup.deterministic)?];
    match (files.write_y, &findings[0].first_bad) {
        (Some(path), None) => market::write_array(comm, path, (problem.rows, 1), &stream.download(&product.y)?)?,
        (Some(path), Some(_)) => job.warn(format!("y fails its check, so {} is left as it was", path.display())),
        (None, _) => {}
    }
    // A saved schedule finishes each product before the next, so its rivals do too.
    let finish = || if schedule.is_some() { stream.sync() } else { Ok(()) };
    let rivals: Vec<_> = vendors
        .iter()
        .map(|(products, _)| move || product.multiply(products, stream).and_then(|()| finish()))
        .collect();
    for rival in &rivals {
        findings.push(problem.check(&expected, rival, false)?);
    }
    let ceiling = Ceiling::new(job, ours.traffic)?;
    let copy = || ceiling.copy(stream);
    let timed: Vec<_> = [timed, &copy].into_iter().chain(rivals.iter().map(|rival| rival as _)).collect();
    let mut timings = comm.time_batches(&timed, || stream.sync())?;
    let copying = timings.remove(1);
    let speeds = ceiling.speeds(comm, &timings[0], &copying)?;

    let table = Table::new([("product", 18), ("time", 10), ("GFLOP/s", 8), ("error", 8), ("status", 0)]);
    let names = || std::iter::once("ours").chain(vendors.iter().map(|(products, _)| products.name.as_str()));
    job.say(format!("\n{}", table.header()))?;
    for ((name, timing), findings) in names().zip(&timings).zip(&findings) {
        let (time, gflops) = (duration(timing.seconds), format!("{:.1}", problem.gflops(timing)));
        job.say(table.row([name.into(), time, gflops, scientific(findings.error), status(findings).to_string()]))?;
    }
    job.say(format!("\n{speeds}"))?;
    let (seconds, mut more) = (timings[0].seconds, Record::default().with_fields(speeds));
    let setup_products = (problem.setup_seconds / seconds).ceil();
    job.say(format!("set-up took as long as {setup_products} products"))?;
    more = more.with("setup_products", setup_products);
    let fastest = vendors.iter().zip(&timings[1..]).min_by(|(_, a), (_, b)| a.seconds.total_cmp(&b.seconds));
    if let Some(((products, storing_seconds), timing)) = fastest {
        let (name, extra_setup) = (&products.name, (problem.storing_seconds - storing_seconds).max(0.0));
        let payback = (timing.seconds > seconds).then(|| (extra_setup / (timing.seconds - seconds)).ceil());
        let verdict = match payback {
            None => String::new(),
            Some(0.0) => ", and takes no longer to set up".into(),
            Some(products) => format!(", which pays back the longer set-up in {products} products"),
        };
        job.say(format!("{:.2} times the speed of {name}{verdict}", timing.seconds / seconds))?;
        more = more.with_reference(Some(&(name.clone(), timing.clone()))).with("payback_products", payback);
    }
    let first_bad =
        names().zip(&findings).find_map(|(name, found)| Some(format!("{} ({name})", found.first_bad.as_ref()?)));
    let findings = Findings { error: findings[0].error, first_bad };
    let (route, description) = schedule.unzip();
    problem.report(
        "run",
        route,
        &findings,
        &timings[0],
        description.into_iter().fold(more, |more, text| more.with("schedule", text)),
    )
}
