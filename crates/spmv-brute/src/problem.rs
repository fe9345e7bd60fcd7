//! A matrix that is spread over the ranks, ready to be multiplied by and checked.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::time::Instant;

use itertools::Itertools;
use shakedown_backend::{Backend, Buffer, Error, Priority, Result, Scalar, Stream, Uniform, cpu};
use shakedown_launcher::{Job, Memory};
use shakedown_report::{Record, Status, Timing, duration, trace_json};
use shakedown_schedule::{Executor, Schedule};
use shakedown_sparse::formats::{Format, SparseKernels};
use shakedown_sparse::{
    Checker, DistributedProduct, Expected, Findings, OwnRows, Packing, Products, Source, Split, VendorProducts,
};

pub const NO_REFERENCE: &str =
    "there is no reference: it needs the cuda or cpu backend, and under 2^31 entries on each rank";

/// How the product is to be made.
#[derive(Clone, Copy)]
pub struct Setup {
    pub format: Option<Format>,
    pub packing: Packing,
    pub deterministic: bool,
    /// Whether other kernels will hold the matrix too.
    pub has_rivals: bool,
}

pub struct Problem<'a, B: Backend, T> {
    pub job: &'a Job<'a, B>,
    pub stream: B::Stream,
    pub split: Split<T>,
    pub product: DistributedProduct<'a, B, T>,
    pub ours: Products<B::Stream>,
    pub rows: usize,
    pub columns: usize,
    /// What it took to store the rows in our formats. The rest of the set-up is the same for any kernel.
    pub storing_seconds: f64,
    pub setup_seconds: f64,
    pub setup: Setup,
    owned_columns: Range<usize>,
    checker: Checker<T>,
    /// Pinned room for this rank's part of x or y.
    staging: Buffer<T>,
    pub nonzeros: usize,
    name: String,
    /// The fields that describe the problem in a result.
    description: Record,
}

/// A rank's peak: the rows as read, split, and in their final format. Entries are sorted first unless they come by row.
fn peak_memory<T>(source: &Source, ranks: usize, has_rivals: bool) -> Memory {
    let (shape, value) = (source.shape(), size_of::<T>() as f64);
    let (entries, vectors) = (shape.nonzeros as f64 / ranks as f64, (shape.rows + shape.columns) as f64 / ranks as f64);
    let (copies, compact) = (if has_rivals { 4.0 } else { 1.0 }, entries * (value + 4.0));
    let host = entries * (value + 8.0) + 3.0 * compact + vectors * (20.0 + 2.0 * value);
    let sorting = if source.is_made_by_rows() { 0.0 } else { 2.0 * entries * (value + 12.0) };
    let ceiling = compact.min(2.0 * crate::ceiling::LONGEST_COPY as f64);
    Memory { device: copies * compact + ceiling + vectors * (value + 4.0), host: host.max(sorting) }
}

impl<'a, B: VendorProducts<Stream: SparseKernels>, T: Scalar> Problem<'a, B, T> {
    /// Called by every rank.
    pub fn new(job: &'a Job<B>, source: &Source, name: String, setup: Setup) -> Result<Self> {
        let (comm, shape) = (job.comm(), source.shape());
        job.require_memory(&name, peak_memory::<T>(source, comm.size(), setup.has_rivals)).map_err(
            |error| match source {
                Source::File(_) if comm.is_common_error(&error) => comm.common_error(Error::input(error)),
                _ => error,
            },
        )?;
        let (progress, start) = (job.progress("setting up", 3), Instant::now());
        let OwnRows { partition: rows, rows: own_rows } = source.load::<T>(comm, job.random().fork(0))?;
        let load_seconds = comm.slowest(start.elapsed().as_secs_f64())?;
        progress.advance();

        let (start, columns) = (Instant::now(), rows.of_columns(shape.columns));
        let (owned_columns, owners) =
            (columns.of(comm.rank()), (setup.packing == Packing::Scattered).then_some(&columns));
        let split = comm.agree(Split::new(&own_rows, owned_columns.clone(), owners))?;
        let product = DistributedProduct::new(&job.backend, &job.router, &split, &columns, setup.packing)?;
        let storing = Instant::now();
        let ours = comm.agree(product.products(&split, setup.format))?;
        let storing_seconds = comm.slowest(storing.elapsed().as_secs_f64())?;
        let setup_seconds = comm.slowest(start.elapsed().as_secs_f64())?;
        progress.advance();

        let nonzeros = comm.all_reduce(own_rows.nonzeros(), |a, b| a + b)?;
        let imbalance = comm.all_reduce(own_rows.nonzeros(), usize::max)? as f64 * comm.size() as f64 / nonzeros as f64;
        let formats = comm.all_reduce(BTreeSet::from([ours.name.clone()]), |a, b| &a | &b)?.iter().join(", ");
        let (checker, stream) =
            (Checker::new(own_rows, rows.of(comm.rank()).start)?, job.backend.stream(Priority::Normal)?);
        // Compiles the kernels here, where a failure is reported in step.
        comm.agree(product.pack(&stream).and_then(|()| stream.sync()))?;
        drop(progress);
        job.say(format!("\n{name}: {} x {} with {nonzeros} nonzeros, type {}", shape.rows, shape.columns, T::TYPE))?;
        job.say(format!(
            "loaded in {}, and set up in {} as {formats}",
            duration(load_seconds),
            duration(setup_seconds)
        ))?;

        let description =
            Record::default().with("matrix", &name).with("rows", shape.rows).with("columns", shape.columns);
        let description = description.with("nonzeros", nonzeros).with("imbalance", imbalance).with("storage", formats);
        let description = description.with("load_seconds", load_seconds).with("setup_seconds", setup_seconds);
        let staging = job.backend.alloc_pinned(product.x.len().max(product.y.len()))?;
        Ok(Self {
            job,
            stream,
            split,
            product,
            ours,
            rows: shape.rows,
            columns: shape.columns,
            storing_seconds,
            setup_seconds,
            setup,
            name,
            owned_columns,
            checker,
            staging,
            nonzeros,
            description,
        })
    }

    pub fn random_x(&self) -> Uniform {
        self.job.random().fork(1).fork(0).uniform(-1.0, 1.0)
    }

    /// Sets x, and returns what y should then be.
    pub fn set_x(&self, x_at: impl Fn(usize) -> T + Copy + Sync) -> Result<Expected<'_, T>> {
        let (x, first) = (self.staging.slice(..self.product.x.len()), self.owned_columns.start);
        cpu::fill_with(&mut x.write(), move |i| x_at(first + i));
        self.stream.copy(&x, &self.product.x)?;
        self.stream.sync().and_then(|()| self.checker.expected(x_at))
    }

    /// Called by every rank: poisons all but x, calls `multiply`, and checks y, and if it `must_repeat`, that a second
    /// call gives the same bits.
    pub fn check(
        &self,
        expected: &Expected<T>,
        multiply: impl Fn() -> Result<()>,
        must_repeat: bool,
    ) -> Result<Findings> {
        let (Self { stream, product, .. }, y) = (self, self.staging.slice(..self.product.y.len()));
        let compute = || {
            product.poison(stream)?;
            stream.sync()?;
            multiply()?;
            stream.copy(&product.y, &y)?;
            stream.sync()
        };
        compute()?;
        let mut findings = expected.check(&y.read());
        if must_repeat {
            let first = bytemuck::cast_slice::<T, u8>(&y.read()).to_vec();
            compute()?;
            let differs = first != bytemuck::cast_slice::<T, u8>(&y.read());
            findings.first_bad = findings.first_bad.or(differs.then(|| "a second product has other bits".into()));
        }
        self.job.comm().all_reduce(findings, Findings::and)
    }

    /// Called by every rank: those of the vendor's algorithms that are `wanted` and suit every rank's blocks, each with
    /// the time that it took to store them. A library that is missing is an error only with `--ref y`.
    pub fn vendor_products(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<(Products<B::Stream>, f64)>> {
        let (comm, mut suited) = (self.job.comm(), Vec::new());
        let names = match comm.agree(self.job.backend.vendor_algorithms()) {
            Err(error) if comm.is_common_error(&error) && !self.job.flags().reference => Vec::new(),
            names => names?,
        };
        for name in names.into_iter().filter(|name| wanted(name)) {
            let start = Instant::now();
            let products = comm.agree(self.product.vendor_products(&self.split, name))?;
            let storing_seconds = comm.slowest(start.elapsed().as_secs_f64())?;
            if comm.all_reduce(products.is_some(), |a, b| a && b)? {
                suited.extend(products.map(|products| (products, storing_seconds)));
            }
        }
        Ok(suited)
    }

    /// Called by every rank: all that the times of schedules depend on.
    pub fn identity(&self, expected: &Expected<T>) -> Result<Record> {
        let (job, checksum) = (self.job, self.job.comm().all_reduce(expected.checksum(), u64::wrapping_add)?);
        let record = Record::default().with("nonzeros", self.nonzeros).with("checksum", format!("{checksum:x}"));
        let record =
            record.with("type", T::TYPE.letter()).with("ranks", job.comm().size()).with("backend", job.backend.kind());
        let record = record
            .with("in_process", job.comm().is_in_process())
            .with("device", job.seat().device.as_ref().map(|device| &device.name));
        let record = record.with("route", job.flags().route_options().forced.map(|route| route.to_string()));
        Ok(record.with("storage", self.setup.format.map(Format::name)).with("deterministic", self.setup.deterministic))
    }

    pub fn summary(&self) -> String {
        format!("{} in type {}, on {} ranks", self.name, T::TYPE, self.job.comm().size())
    }

    /// Called by every rank.
    pub fn write_trace(&self, executor: &Executor<B::Stream>, schedule: &Schedule, path: &Path) -> Result<()> {
        let comm = self.job.comm();
        // The first is a warm-up.
        let trace = || comm.barrier().and_then(|()| executor.trace(schedule));
        let ranks = comm.gather(trace().and_then(|_| trace())?)?.unwrap_or_default();
        comm.on_lead(|| std::fs::write(path, trace_json(&ranks)).map_err(|why| Error::unwritable(path, why))).map(drop)
    }

    pub fn gflops(&self, timing: &Timing) -> f64 {
        timing.giga_rate(self.nonzeros as f64 * if T::TYPE.is_complex() { 8.0 } else { 2.0 })
    }

    /// Called by every rank. The `route` is by default what the job's router has used.
    pub fn report(
        &self,
        command: &str,
        route: Option<&str>,
        findings: &Findings,
        timing: &Timing,
        more: Record,
    ) -> Result<()> {
        findings.first_bad.iter().for_each(|what| self.job.warn(format!("the check failed: {what}")));
        let record =
            Record::default().with("command", command).with_fields(&self.description).with("error", findings.error);
        let record = record.with_fields(timing).with("gflops", self.gflops(timing)).with_fields(more);
        let Some(route) = route else { return self.job.report(T::TYPE, status(findings), record) };
        self.job.router.release()?;
        self.job.report_by(route, Some(T::TYPE), status(findings), record)
    }
}

pub fn status(findings: &Findings) -> Status {
    Status::of(findings.first_bad.is_none())
}
