//! A matrix that is spread over the ranks, ready to be multiplied by and checked.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Instant;

use itertools::Itertools;
use shakedown_backend::{Backend, Buffer, Error, Priority, Result, Scalar, Stream, Uniform, cpu};
use shakedown_launcher::{Job, Memory};
use shakedown_report::{Record, Status, Timing, duration};
use shakedown_sparse::formats::{Format, SparseKernels};
use shakedown_sparse::{Checker, DistributedProduct, Findings, OwnRows, Packing, Products, Source, Split};

/// How the product is to be made.
#[derive(Clone, Copy)]
pub struct Setup {
    pub format: Option<Format>,
    pub packing: Packing,
    pub deterministic: bool,
}

pub struct Problem<'a, B: Backend, T> {
    pub job: &'a Job<'a, B>,
    pub stream: B::Stream,
    pub split: Split<T>,
    pub product: DistributedProduct<'a, B, T>,
    pub ours: Products<B::Stream>,
    pub columns: usize,
    /// What it took to store the rows in our formats. The rest of the set-up is the same for any kernel.
    pub storing_seconds: f64,
    pub setup_seconds: f64,
    pub deterministic: bool,
    owned_columns: Range<usize>,
    checker: Checker<T>,
    /// Pinned room for this rank's part of x or y.
    staging: Buffer<T>,
    nonzeros: usize,
    /// The fields that describe the problem in a result.
    description: Record,
}

/// A rank's peak: the rows as read, split, and in their final format. Entries are sorted first unless they come by row.
fn peak_memory<T>(source: &Source, ranks: usize, with_reference: bool) -> Memory {
    let (shape, value) = (source.shape(), size_of::<T>() as f64);
    let (entries, vectors) = (shape.nonzeros as f64 / ranks as f64, (shape.rows + shape.columns) as f64 / ranks as f64);
    let (copies, compact) = (if with_reference { 4.0 } else { 1.0 }, entries * (value + 4.0));
    let host = entries * (value + 8.0) + 3.0 * compact + vectors * (12.0 + value);
    let sorting = if source.is_made_by_rows() { 0.0 } else { 2.0 * entries * (value + 12.0) };
    let ceiling = compact.min(2.0 * crate::ceiling::LONGEST_COPY as f64);
    Memory { device: copies * compact + ceiling + vectors * (value + 4.0), host: host.max(sorting) }
}

impl<'a, B: Backend<Stream: SparseKernels>, T: Scalar> Problem<'a, B, T> {
    /// Called by every rank.
    pub fn new(job: &'a Job<B>, source: &Source, name: String, setup: Setup) -> Result<Self> {
        let (comm, shape) = (job.comm(), source.shape());
        job.require_memory(&name, peak_memory::<T>(source, comm.size(), job.flags().reference)).map_err(|error| {
            match source {
                Source::File(_) if comm.is_common_error(&error) => comm.common_error(Error::input(error)),
                _ => error,
            }
        })?;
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
            Record::default().with("matrix", name).with("rows", shape.rows).with("columns", shape.columns);
        let description = description.with("nonzeros", nonzeros).with("imbalance", imbalance).with("storage", formats);
        let description = description.with("load_seconds", load_seconds).with("setup_seconds", setup_seconds);
        let staging = job.backend.alloc_pinned(product.x.len().max(product.y.len()))?;
        Ok(Self {
            job,
            stream,
            split,
            product,
            ours,
            columns: shape.columns,
            storing_seconds,
            setup_seconds,
            deterministic: setup.deterministic,
            owned_columns,
            checker,
            staging,
            nonzeros,
            description,
        })
    }

    /// A different x for each `round`.
    pub fn random_x(&self, round: usize) -> Uniform {
        self.job.random().fork(1).fork(round as u64).uniform(-1.0, 1.0)
    }

    /// Called by every rank: sets x, poisons all else, calls `multiply`, and checks y, and if it `must_repeat`,
    /// that a second call gives the same bits.
    pub fn check(
        &self,
        x_at: impl Fn(usize) -> T + Copy + Sync,
        multiply: impl Fn() -> Result<()>,
        must_repeat: bool,
    ) -> Result<Findings> {
        let Self { stream, product, .. } = self;
        let (x, y, first) =
            (self.staging.slice(..product.x.len()), self.staging.slice(..product.y.len()), self.owned_columns.start);
        cpu::fill_with(&mut x.write(), move |i| x_at(first + i));
        stream.copy(&x, &product.x)?;
        let compute = || {
            product.poison(stream)?;
            stream.sync()?;
            multiply()?;
            stream.copy(&product.y, &y)?;
            stream.sync()
        };
        compute()?;
        let mut findings = self.checker.check(x_at, &y.read())?;
        if must_repeat {
            let first = bytemuck::cast_slice::<T, u8>(&y.read()).to_vec();
            compute()?;
            let differs = first != bytemuck::cast_slice::<T, u8>(&y.read());
            findings.first_bad = findings.first_bad.or(differs.then(|| "a second product has other bits".into()));
        }
        self.job.comm().all_reduce(findings, Findings::and)
    }

    pub fn gflops(&self, timing: &Timing) -> f64 {
        timing.giga_rate(self.nonzeros as f64 * if T::TYPE.is_complex() { 8.0 } else { 2.0 })
    }

    /// Called by every rank.
    pub fn report(&self, command: &str, findings: &Findings, timing: &Timing, more: Record) -> Result<()> {
        findings.first_bad.iter().for_each(|what| self.job.warn(format!("the check failed: {what}")));
        let record =
            Record::default().with("command", command).with_fields(&self.description).with("error", findings.error);
        let record = record.with_fields(timing).with("gflops", self.gflops(timing)).with_fields(more);
        self.job.report(T::TYPE, status(findings), record)
    }
}

pub fn status(findings: &Findings) -> Status {
    Status::of(findings.first_bad.is_none())
}
