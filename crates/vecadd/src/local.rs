//! Local mode: each rank keeps its share on its device, and times the kernels on it.

use std::ops::Range;

use bytesize::ByteSize;
use num_traits::Zero;
use shakedown_backend::{Backend, Buffer, Priority, Result, Scalar, ScalarType, Stream, Uniform};
use shakedown_comm::even_share;
use shakedown_launcher::{Job, Memory};
use shakedown_report::{Record, Table, duration, scientific};

use crate::check::{self, Findings};
use crate::kernels::{FACTOR, Kernel, VectorKernels, Vectors};
use crate::vendor::{PIECE, VendorKernels};

/// How much of a result is brought to the host at a time.
const CHECK_BYTES: usize = 32 << 20;

struct Share<'a, B: Backend, T: Scalar> {
    job: &'a Job<'a, B>,
    stream: B::Stream,
    range: Range<usize>,
    inputs: [Uniform; 2],
    vectors: Vectors<T>,
    vendor_dots: Buffer<T>,
    landing: Buffer<T>,
}

pub fn run<B: Backend<Stream: VectorKernels + VendorKernels>, T: Scalar>(
    job: &Job<B>,
    elements: usize,
    kernels: &[Kernel],
) -> Result<()> {
    let (comm, backend) = (job.comm(), &job.backend);
    let (range, size) = (even_share(elements, comm.rank(), comm.size()), ByteSize((elements * size_of::<T>()) as u64));
    let need =
        Memory { device: 3.0 * (range.len() * size_of::<T>()) as f64, host: CHECK_BYTES.min(size.0 as usize) as f64 };
    job.require_memory(&format!("local mode on three vectors of {size}"), need)?;
    let share = Share::<B, T> {
        job,
        stream: backend.stream(Priority::Normal)?,
        inputs: crate::inputs(job),
        vectors: comm.agree(Vectors::new(backend, range.len()))?,
        vendor_dots: backend.alloc(range.len().div_ceil(PIECE))?,
        landing: backend.alloc_pinned(range.len().clamp(1, CHECK_BYTES / size_of::<T>()))?,
        range,
    };
    share.stream.generate(share.inputs[0], share.range.start, &share.vectors.a)?;
    share.stream.generate(share.inputs[1], share.range.start, &share.vectors.b)?;

    let columns =
        [("kernel", 0), ("time", 10), ("GB/s", 8), ("copy GB/s", 0), ("ref GB/s", 0), ("error", 8), ("status", 0)];
    let table = Table::new(columns);
    job.say(format!("\n{elements} elements of type {} ({size} a vector)\n{}", T::TYPE, table.header()))?;
    kernels.iter().try_for_each(|&kernel| share.measure(kernel, elements, &table))
}

impl<B: Backend<Stream: VectorKernels + VendorKernels>, T: Scalar> Share<'_, B, T> {
    fn measure(&self, kernel: Kernel, elements: usize, table: &Table) -> Result<()> {
        let Self { job, stream, vectors, .. } = self;
        let (ours, copy) = (|| stream.apply(kernel, vectors), || stream.copy(&vectors.a, &vectors.c));
        let ways =
            if job.flags().reference { stream.vendor_ways(kernel, vectors, &self.vendor_dots) } else { Ok(Vec::new()) };
        let ways = job.comm().agree(ways)?;
        if job.flags().reference && ways.is_empty() {
            job.warn(format!("there is no vendor's {kernel} on the CPU to compare with"));
        }

        let rivals = [&ours as &dyn Fn() -> Result<()>, &copy].into_iter().chain(ways.iter().map(|(_, way)| &**way));
        let timings = job.comm().time_batches(&rivals.collect::<Vec<_>>(), || stream.sync())?;
        let (timing, copy_timing) = (&timings[0], &timings[1]);

        let mut findings = self.check(kernel, ours, false)?;
        let fastest = ways.iter().zip(&timings[2..]).min_by(|(_, a), (_, b)| a.seconds.total_cmp(&b.seconds));
        if let Some(((name, way), _)) = fastest {
            let first_bad = self.check(kernel, way, true)?.first_bad;
            findings = findings.and(Findings {
                error: 0.0,
                first_bad: first_bad.map(|(i, what)| (i, format!("from {name}, {what}"))),
            });
        }
        let reference = fastest.map(|((name, _), timing)| (name.clone(), timing.clone()));

        let bytes = |kernel: Kernel| (kernel.vectors_moved() * size_of::<T>()) as f64 * elements as f64;
        let (rate, copy_rate) = (timing.giga_rate(bytes(kernel)), copy_timing.giga_rate(bytes(Kernel::Copy)));
        let reference_rate =
            reference.as_ref().map_or("-".into(), |(_, timing)| format!("{:.1}", timing.giga_rate(bytes(kernel))));
        job.say(table.row([
            kernel.to_string(),
            duration(timing.seconds),
            format!("{rate:.1}"),
            format!("{copy_rate:.1}"),
            reference_rate,
            scientific(findings.error),
            findings.status().to_string(),
        ]))?;
        findings.first_bad.iter().for_each(|(_, what)| job.warn(format!("{kernel} is wrong: {what}")));
        let record =
            Record::default().with("mode", "local").with("kernel", kernel.to_string()).with("elements", elements);
        let record =
            record.with("error", findings.error).with("first_bad_index", findings.bad_index()).with_fields(timing);
        let record =
            record.with("gbytes_per_s", rate).with("copy_gbytes_per_s", copy_rate).with_reference(reference.as_ref());
        job.report(T::TYPE, findings.status(), record)
    }

    /// Runs `queue` once on poisoned outputs, and checks every element on every rank.
    fn check(&self, kernel: Kernel, queue: impl Fn() -> Result<()>, is_vendor: bool) -> Result<Findings> {
        let Self { stream, vectors, inputs, .. } = self;
        stream.poison(&vectors.c)?;
        stream.poison(&vectors.total)?;
        stream.poison(&self.vendor_dots)?;
        queue()?;
        let s = T::from_real(FACTOR);
        let findings = match kernel {
            Kernel::Copy => self.check_elements(0.0, |a, _| a)?,
            Kernel::Mul => self.check_elements(0.0, move |a, _| s * a)?,
            Kernel::Add => self.check_elements(0.0, |a, b| a + b)?,
            // A GPU fuses the multiplication and the addition, and so rounds once where the host rounds twice.
            Kernel::Triad => self.check_elements(2.0 * T::TYPE.epsilon(), move |a, b| a + s * b)?,
            Kernel::Dot if is_vendor => {
                let total = stream
                    .download(&self.vendor_dots)?
                    .into_iter()
                    .fold(T::Wide::zero(), |sum, part| sum + part.widen());
                check::dot::<T>(total, *inputs, self.range.clone(), T::TYPE)
            }
            Kernel::Dot => {
                check::dot::<T>(stream.download(&vectors.total)?[0], *inputs, self.range.clone(), ScalarType::D)
            }
        };
        self.job.comm().all_reduce(findings, Findings::and)
    }

    fn check_elements(&self, tolerance: f64, formula: impl Fn(T, T) -> T + Copy + Sync) -> Result<Findings> {
        let ([a, b], len, mut findings) = (self.inputs, self.range.len(), Findings::default());
        for start in (0..len).step_by(self.landing.len()) {
            let (piece, first) =
                (self.vectors.c.slice(start..len.min(start + self.landing.len())), self.range.start + start);
            let landing = self.landing.slice(..piece.len());
            self.stream.copy(&piece, &landing)?;
            self.stream.sync()?;
            let expected = move |i: usize| formula(a.at((first + i) as u64), b.at((first + i) as u64));
            findings = findings.and(check::elements(&landing.read(), first, tolerance, expected));
        }
        Ok(findings)
    }
}
