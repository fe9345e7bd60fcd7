//! Server mode: the last rank makes the vectors, deals them out in chunks, and collects and checks the sums.
//!
//! Only a few chunks exist at a time, so memory does not grow with the length.

use std::ops::Range;
use std::time::Instant;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use shakedown_backend::{Backend, Buffer, Event, Priority, Result, Scalar, Stream};
use shakedown_comm::Transfer;
use shakedown_launcher::{Job, Memory};
use shakedown_report::{Record, aligned, duration};

use crate::check::{self, Findings};
use crate::kernels::{Kernel, VectorKernels, Vectors};

const CHUNK_BYTES: usize = 8 << 20;
const CHUNKS_IN_FLIGHT: usize = 4;
const ELEMENTS_SHOWN: usize = 10;

/// How the elements are dealt: chunk by chunk, to each worker in turn.
#[derive(Clone, Copy)]
struct Deal {
    elements: usize,
    workers: usize,
    chunk_len: usize,
}

impl Deal {
    fn chunks(self) -> usize {
        self.elements.div_ceil(self.chunk_len)
    }

    fn range(self, chunk: usize) -> Range<usize> {
        chunk * self.chunk_len..self.elements.min((chunk + 1) * self.chunk_len)
    }

    fn chunks_of(self, worker: usize) -> impl Iterator<Item = usize> {
        (worker..self.chunks()).step_by(self.workers)
    }
}

/// What one rank did. Phases overlap, since chunks are in different phases at once.
#[derive(Default, Serialize, Deserialize)]
struct Account {
    generate: f64,
    deal: f64,
    add: f64,
    collect: f64,
    check: f64,
    added: usize,
    findings: Findings,
    first_elements: Vec<[String; 4]>,
}

fn timed<R>(seconds: &mut f64, work: impl FnOnce() -> R) -> R {
    let start = Instant::now();
    let outcome = work();
    *seconds += start.elapsed().as_secs_f64();
    outcome
}

/// Room for one chunk.
struct Slot<B: Backend, T: Scalar> {
    stream: B::Stream,
    device: Vectors<T>,
    /// a, b and c. A worker's are empty.
    host: [Buffer<T>; 3],
    transfers: Vec<Transfer>,
}

impl<B: Backend<Stream: VectorKernels>, T: Scalar> Slot<B, T> {
    fn new(backend: &B, len: usize, host_len: usize) -> Result<Self> {
        let (stream, device, host) =
            (backend.stream(Priority::Normal)?, Vectors::new(backend, len)?, backend.alloc_pinned(3 * host_len)?);
        let host = [0, 1, 2].map(|vector| host.slice(vector * host_len..(vector + 1) * host_len));
        Ok(Self { stream, device, host, transfers: Vec::new() })
    }

    /// Queues the sum of a chunk, and returns a function that waits for it and gives its time.
    fn add(&self, vectors: &Vectors<T>) -> Result<impl FnOnce() -> Result<f64>> {
        let start = self.stream.record_timed()?;
        self.stream.apply(Kernel::Add, vectors)?;
        let end = self.stream.record_timed()?;
        Ok(move || end.seconds_since(&start))
    }
}

pub fn run<B: Backend<Stream: VectorKernels>, T: Scalar>(job: &Job<B>, elements: usize) -> Result<()> {
    let comm = job.comm();
    let (is_server, workers) = (comm.rank() == comm.size() - 1, (comm.size() - 1).max(1));
    let deal = Deal { elements, workers, chunk_len: elements.div_ceil(workers).clamp(1, CHUNK_BYTES / size_of::<T>()) };
    let (slots, host_len) = if is_server { (CHUNKS_IN_FLIGHT.min(deal.chunks()), deal.chunk_len) } else { (1, 0) };
    let bytes = |len: usize| (3 * slots * len * size_of::<T>()) as f64;
    job.require_memory("server mode", Memory { device: bytes(deal.chunk_len), host: bytes(host_len) })?;
    let slots =
        (0..slots).map(|_| Slot::<B, T>::new(&job.backend, deal.chunk_len, host_len)).collect::<Result<Vec<_>>>();
    // Compiles the kernel, outside the timing.
    let compiled = |slots: Vec<Slot<B, T>>| {
        slots.iter().try_for_each(|slot| slot.stream.apply(Kernel::Add, &slot.device.prefix(0))).map(|()| slots)
    };
    let mut slots = comm.agree(slots.and_then(compiled))?;

    let mut account = Account::default();
    let seconds = comm.time(|| {
        if is_server { serve(job, deal, &mut slots, &mut account) } else { work(job, deal, &slots[0], &mut account) }
    })?;
    report::<B, T>(job, elements, seconds, account)
}

fn work<B: Backend<Stream: VectorKernels>, T: Scalar>(
    job: &Job<B>,
    deal: Deal,
    slot: &Slot<B, T>,
    account: &mut Account,
) -> Result<()> {
    let (router, server, stream) = (&job.router, deal.workers, Some(&slot.stream));
    let progress = job.progress("adding", deal.chunks_of(job.comm().rank()).count());
    for chunk in deal.chunks_of(job.comm().rank()) {
        let vectors = slot.device.prefix(deal.range(chunk).len());
        router.finish([router.receive(&vectors.a, server, stream)?, router.receive(&vectors.b, server, stream)?])?;
        let seconds = slot.add(&vectors)?;
        router.finish([router.send(&vectors.c, server, stream)?])?;
        account.add += seconds()?;
        account.added += vectors.c.len();
        progress.advance();
    }
    slot.stream.sync()
}

fn serve<B: Backend<Stream: VectorKernels>, T: Scalar>(
    job: &Job<B>,
    deal: Deal,
    slots: &mut [Slot<B, T>],
    account: &mut Account,
) -> Result<()> {
    let (progress, depth) = (job.progress("adding", deal.chunks()), slots.len());
    for turn in 0..deal.chunks() + depth {
        let slot = &mut slots[turn % depth];
        if let Some(chunk) = turn.checked_sub(depth) {
            collect(job, deal.range(chunk), slot, account)?;
            progress.advance();
        }
        if turn < deal.chunks() {
            hand_out(job, deal.range(turn), turn % deal.workers, slot, account)?;
        }
    }
    Ok(())
}

fn hand_out<B: Backend<Stream: VectorKernels>, T: Scalar>(
    job: &Job<B>,
    range: Range<usize>,
    worker: usize,
    slot: &mut Slot<B, T>,
    account: &mut Account,
) -> Result<()> {
    let (router, vectors, is_alone) = (&job.router, slot.device.prefix(range.len()), job.comm().size() == 1);
    for ((random, host), device) in crate::inputs(job).into_iter().zip(&slot.host).zip([&vectors.a, &vectors.b]) {
        let host = host.slice(..range.len());
        timed(&mut account.generate, || random.fill(range.start as u64, &mut host.write()));
        timed(&mut account.deal, || {
            slot.stream.copy(&host, device)?;
            if !is_alone {
                slot.transfers.push(router.send(device, worker, Some(&slot.stream))?);
            }
            router.advance()
        })?;
    }
    if is_alone {
        account.add += slot.add(&vectors)?()?;
        account.added += range.len();
    } else {
        slot.transfers.push(router.receive(&vectors.c, worker, Some(&slot.stream))?);
    }
    Ok(())
}

fn collect<B: Backend, T: Scalar>(
    job: &Job<B>,
    range: Range<usize>,
    slot: &mut Slot<B, T>,
    account: &mut Account,
) -> Result<()> {
    let [a, b, c] = slot.host.each_ref().map(|vector| vector.slice(..range.len()));
    timed(&mut account.collect, || {
        job.router.finish(slot.transfers.drain(..))?;
        slot.stream.copy(&slot.device.c.slice(..range.len()), &c)?;
        slot.stream.sync()?;
        job.router.advance()
    })?;
    let [a, b, c] = [a.read(), b.read(), c.read()];
    let (a, b): (&[T], &[T]) = (&a, &b);
    let findings = timed(&mut account.check, || check::elements(&c, range.start, 0.0, move |i| a[i] + b[i]));
    account.findings = std::mem::take(&mut account.findings).and(findings);
    let shown = range.take_while(|&index| index < ELEMENTS_SHOWN).enumerate();
    account
        .first_elements
        .extend(shown.map(|(i, index)| [index.to_string(), a[i].to_string(), b[i].to_string(), c[i].to_string()]));
    job.router.advance()
}

fn report<B: Backend, T: Scalar>(job: &Job<B>, elements: usize, seconds: f64, account: Account) -> Result<()> {
    let (comm, bytes) = (job.comm(), elements as f64 * size_of::<T>() as f64);
    let (timing, findings) = (comm.timing(&[seconds])?, comm.all_reduce(account.findings.clone(), Findings::and)?);
    let mut record = Record::default().with("mode", "server").with("kernel", "add").with("elements", elements);
    record = record.with("error", findings.error).with("first_bad_index", findings.bad_index());
    record = record.with_fields(&timing).with("gbytes_per_s", timing.giga_rate(3.0 * bytes));

    if let Some((accounts, layout)) = comm.gather(account)?.zip(job.layout()) {
        let last = accounts.len() - 1;
        let roles = accounts.iter().zip(layout.views.iter().zip(&layout.seats)).enumerate().map(
            |(rank, (account, (view, seat)))| {
                let role = if last == 0 {
                    "server and worker"
                } else if rank == last {
                    "server"
                } else {
                    "worker"
                };
                let device =
                    seat.device.as_ref().map_or("CPU".into(), |gpu| format!("GPU {} ({})", gpu.ordinal, gpu.name));
                [rank.to_string(), role.into(), view.host.clone(), device, account.added.to_string()]
            },
        );
        job.say(format!("\n{}", aligned(["rank", "role", "host", "device", "elements added"], roles)))?;
        let server = &accounts[last];
        job.say(format!("\n{}", aligned(["i", "a", "b", "a + b"], server.first_elements.clone())))?;
        let add = accounts.iter().map(|account| account.add).fold(0.0, f64::max);
        let phases = [
            ("generate", server.generate),
            ("deal", server.deal),
            ("add", add),
            ("collect", server.collect),
            ("check", server.check),
        ];
        let rows = phases
            .into_iter()
            .chain([("total", timing.seconds)])
            .map(|(phase, seconds)| [phase.into(), duration(seconds)]);
        job.say(format!("\n{}", aligned(["phase", "time"], rows)))?;
        record = phases
            .into_iter()
            .fold(record, |record, (phase, seconds)| record.with(&format!("{phase}_seconds"), seconds));
    }
    let outcome = findings.first_bad.as_ref().map_or("every sum is exact", |(_, what)| what);
    job.say(format!(
        "\n{}: {elements} elements of type {} ({} a vector), {outcome}",
        findings.status(),
        T::TYPE,
        ByteSize(bytes as u64)
    ))?;
    job.report(T::TYPE, findings.status(), record)
}
