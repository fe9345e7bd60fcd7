//! `spmv-brute run`: one product, checked and timed, beside the vendor's if asked.

use std::path::Path;
use std::time::Instant;

use shakedown_backend::{Result, Scalar, Stream};
use shakedown_report::{Record, Table, duration, scientific};
use shakedown_sparse::formats::SparseKernels;
use shakedown_sparse::market::{self, MarketFile};
use shakedown_sparse::{Findings, Products, VendorProducts};

use crate::ceiling::Ceiling;
use crate::problem::{Problem, status};

pub fn run<B: VendorProducts<Stream: SparseKernels>, T: Scalar>(
    problem: &Problem<B, T>,
    x: Option<&MarketFile>,
    write_y: Option<&Path>,
) -> Result<()> {
    let Problem { job, stream, product, ours, .. } = problem;
    let (comm, random) = (job.comm(), problem.random_x(0));
    let given = comm.agree(x.map(|file| file.read_vector::<T>(problem.columns)).transpose())?;
    let x_at = |column: usize| given.as_ref().map_or_else(|| random.at(column as u64), |x| x[column]);
    let vendors = if job.flags().reference { vendor_products(problem)? } else { Vec::new() };

    let rivals: Vec<_> = std::iter::once(ours)
        .chain(vendors.iter().map(|vendor| &vendor.products))
        .map(|products| move || product.multiply(products, stream))
        .collect();
    // Products are timed back to back, so the checked one follows another, of NaN, with no wait between them.
    let after_another = || {
        let kept = job.backend.alloc(product.x.len())?;
        stream.copy(&product.x, &kept)?;
        stream.poison(&product.x)?;
        rivals[0]()?;
        stream.copy(&kept, &product.x)?;
        rivals[0]()
    };
    let mut findings = vec![problem.check(x_at, after_another, problem.deterministic)?];
    if let Some(path) = write_y {
        market::write_vector(comm, path, &stream.download(&product.y)?)?;
    }
    for rival in &rivals[1..] {
        findings.push(problem.check(x_at, rival, false)?);
    }
    let ceiling = Ceiling::new(job, ours.traffic)?;
    let copy = || ceiling.copy(stream);
    let timed: Vec<_> = rivals.iter().map(|rival| rival as _).chain([&copy as _]).collect();
    let mut timings = comm.time_batches(&timed, || stream.sync())?;
    let speeds = ceiling.speeds(comm, &timings[0], &timings[rivals.len()])?;
    timings.truncate(rivals.len());

    let table = Table::new([("product", 18), ("time", 10), ("GFLOP/s", 8), ("error", 8), ("status", 0)]);
    let names = || std::iter::once("ours").chain(vendors.iter().map(|vendor| vendor.products.name.as_str()));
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
    if let Some((vendor, timing)) = fastest {
        let (name, extra_setup) = (&vendor.products.name, (problem.storing_seconds - vendor.storing_seconds).max(0.0));
        let payback = (timing.seconds > seconds).then(|| (extra_setup / (timing.seconds - seconds)).ceil());
        let verdict = match payback {
            None => String::new(),
            Some(0.0) => ", with no longer a set-up".into(),
            Some(products) => format!(", which pays back the longer set-up in {products} products"),
        };
        job.say(format!("{:.2} times the speed of {name}{verdict}", timing.seconds / seconds))?;
        more = more.with_reference(Some(&(name.clone(), timing.clone()))).with("payback_products", payback);
    }
    let first_bad =
        names().zip(&findings).find_map(|(name, found)| Some(format!("{} ({name})", found.first_bad.as_ref()?)));
    let findings = Findings { error: findings[0].error, first_bad };
    problem.report("run", &findings, &timings[0], more)
}

struct Vendor<S> {
    products: Products<S>,
    storing_seconds: f64,
}

/// Called by every rank: the vendor's algorithms that suit every rank's blocks.
fn vendor_products<B: VendorProducts<Stream: SparseKernels>, T: Scalar>(
    problem: &Problem<B, T>,
) -> Result<Vec<Vendor<B::Stream>>> {
    let (comm, mut suited) = (problem.job.comm(), Vec::new());
    for name in comm.agree(problem.job.backend.vendor_algorithms())? {
        let start = Instant::now();
        let products = comm.agree(problem.product.vendor_products(&problem.split, name))?;
        let storing_seconds = comm.slowest(start.elapsed().as_secs_f64())?;
        if comm.all_reduce(products.is_some(), |a, b| a && b)? {
            suited.extend(products.map(|products| Vendor { products, storing_seconds }));
        }
    }
    if suited.is_empty() {
        problem
            .job
            .warn("there is no reference: it needs the cuda or cpu backend, and under 2^31 entries on each rank");
    }
    Ok(suited)
}
