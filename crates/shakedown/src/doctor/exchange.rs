//! Latency and bandwidth between pairs of ranks.
//!
//! A sample is a chain of exchanges in which each sends on what the one before received, into a poisoned slot of its
//! own. An exchange that ran out of order would pass on poison, and every slot is checked.

use bytesize::ByteSize;
use itertools::Itertools;
use shakedown_backend::{Backend, Buffer, Priority, Random, Result, Stream};
use shakedown_comm::Router;
use shakedown_launcher::{Job, Memory};
use shakedown_report::{Record, Status, Table, Timing, duration};

const LONGEST_CHAIN: usize = 1000;
const SHORTEST_CHAIN: usize = 4;
const CHAIN_BYTES: usize = 128 << 20;
const CHAIN_SECONDS: f64 = 0.04;

/// What a program would do without our routes.
#[derive(Clone, Copy, PartialEq)]
pub enum Reference {
    /// `MPI_Sendrecv` on the buffers themselves.
    PlainMpi,
    /// A copy to plain host memory, `MPI_Sendrecv`, and a copy back.
    BlockingStaging,
}

/// A way to pair off the ranks. All pairs exchange at once.
pub struct Pairs {
    pub within_node: bool,
    partner: Option<usize>,
}

impl Pairs {
    /// Called by every rank: neighbours on each node, and the first ranks of neighbouring nodes, where there are any.
    pub fn all<B: Backend>(job: &Job<B>) -> Result<Vec<Self>> {
        let (comm, node_ranks) = (job.comm(), &job.seat().node_ranks);
        let beside =
            |ranks: &[usize], rank: usize| ranks.get(ranks.iter().position(|&other| other == rank)? ^ 1).copied();
        let across = job.layout().map(|layout| {
            let firsts = layout.seats.iter().map(|seat| seat.node_ranks[0]).unique().collect_vec();
            (0..comm.size()).map(|rank| beside(&firsts, rank)).collect()
        });
        let mut all = Vec::new();
        for (within_node, partner) in [(true, beside(node_ranks, comm.rank())), (false, comm.scatter(across)?)] {
            if comm.all_reduce(partner.is_some(), |a, b| a || b)? {
                all.push(Self { within_node, partner });
            }
        }
        Ok(all)
    }

    /// Called by every rank: measures and reports each size.
    pub fn sweep<B: Backend>(
        &self,
        job: &Job<B>,
        router: &Router<B::Stream>,
        reference: Option<Reference>,
        sizes: &[usize],
    ) -> Result<()> {
        let span = if self.within_node { "within a node" } else { "between nodes" };
        let columns =
            [("route", 9), ("size", 9), ("time", 9), ("GB/s", 8), ("host-synced", 0), ("ref time", 9), ("status", 0)];
        let table = Table::new(columns);
        job.say(format!("\nExchanges {span}\n{}", table.header()))?;
        for &bytes in sizes {
            let mut chain = Chain::new(job, self.partner, bytes)?;
            let routed = |order: Option<&B::Stream>, out: &Buffer<u8>, into: &Buffer<u8>, partner| {
                router.exchange(&[(partner, out.clone())], &[(partner, into.clone())], order)
            };
            let stream = chain.stream.clone();
            let (timing, links) = chain.measure(|out, into, partner| routed(Some(&stream), out, into, partner))?;
            let (host_synced, _) = chain.measure(|out, into, partner| routed(None, out, into, partner))?;
            let reference = reference
                .filter(|_| job.flags().reference)
                .map(|reference| chain.measure_reference(reference))
                .transpose()?;
            router.release()?;

            let (route, status, rate) =
                (router.take_routes_used()?, Status::of(chain.damaged == 0), timing.giga_rate(bytes as f64));
            job.say(table.row([
                route.clone(),
                ByteSize(bytes as u64).to_string(),
                duration(timing.seconds),
                format!("{rate:.3}"),
                duration(host_synced.seconds),
                reference.as_ref().map_or("-".into(), |(_, timing)| duration(timing.seconds)),
                status.to_string(),
            ]))?;
            let record =
                Record::default().with("test", "exchange").with("within_node", self.within_node).with("bytes", bytes);
            let record = record
                .with("error", chain.damaged)
                .with("exchanges", links)
                .with_fields(&timing)
                .with("gbytes_per_s", rate);
            let record = record.with("host_synced_seconds", host_synced.seconds).with_reference(reference.as_ref());
            job.report_by(&route, None, status, record)?;
        }
        Ok(())
    }
}

struct Chain<'a, B: Backend> {
    job: &'a Job<'a, B>,
    partner: Option<usize>,
    stream: B::Stream,
    /// This rank's payload, and its partner's.
    payloads: [Buffer<u8>; 2],
    slots: Buffer<u8>,
    landing: Buffer<u8>,
    /// The slots that held the wrong bytes, over all ranks and measurements.
    damaged: usize,
}

pub fn payload(random: Random, bytes: usize) -> Buffer<u8> {
    Buffer::from((0..bytes.div_ceil(8) as u64).map(|i| random.bits(i)).collect_vec()).cast().slice(..bytes)
}

impl<'a, B: Backend> Chain<'a, B> {
    fn new(job: &'a Job<B>, partner: Option<usize>, bytes: usize) -> Result<Self> {
        let slots = 1 + (CHAIN_BYTES / bytes).clamp(SHORTEST_CHAIN, LONGEST_CHAIN);
        // A rank with no partner only keeps step.
        let (bytes, rank) = (if partner.is_some() { bytes } else { 1 }, job.comm().rank());
        let landing = bytes * (CHAIN_BYTES / 8 / bytes).clamp(1, slots);
        job.require_memory(
            "the exchange test",
            Memory { device: (slots * bytes) as f64, host: (4 * bytes + landing) as f64 },
        )?;
        let payloads = [rank, partner.unwrap_or(rank)].map(|owner| payload(job.random().fork(owner as u64), bytes));
        let (stream, slots) = (job.backend.stream(Priority::Normal)?, job.backend.alloc(slots * bytes)?);
        Ok(Self { job, partner, stream, payloads, slots, landing: job.backend.alloc_pinned(landing)?, damaged: 0 })
    }

    fn slot(&self, index: usize) -> Buffer<u8> {
        let bytes = self.payloads[0].len();
        self.slots.slice(index * bytes..(index + 1) * bytes)
    }

    /// The time of one exchange, and the number in each sample.
    fn measure(&mut self, exchange: impl Fn(&Buffer<u8>, &Buffer<u8>, usize) -> Result<()>) -> Result<(Timing, usize)> {
        let (comm, stream, bytes) = (self.job.comm(), &self.stream, self.payloads[0].len());
        let run = |links: usize| {
            let mut steps = self.partner.into_iter().cartesian_product(0..links);
            steps.try_for_each(|(partner, link)| exchange(&self.slot(link), &self.slot(link + 1), partner))?;
            stream.sync()
        };
        stream.copy(&self.payloads[0], &self.slot(0))?;
        stream.sync()?;
        run(SHORTEST_CHAIN)?;
        let estimate = comm.slowest(comm.time(|| run(SHORTEST_CHAIN))?)? / SHORTEST_CHAIN as f64;
        let links = ((CHAIN_SECONDS / estimate) as usize).clamp(SHORTEST_CHAIN, self.slots.len() / bytes - 1);
        let written = self.slots.slice(bytes..(links + 1) * bytes);
        let chains = comm.time_runs(|| stream.poison(&written).and_then(|()| stream.sync()), || run(links))?;
        self.damaged +=
            comm.all_reduce(if self.partner.is_some() { self.count_damaged(&written)? } else { 0 }, |a, b| a + b)?;
        let each = |seconds: Vec<f64>| seconds.into_iter().map(|seconds| seconds / links as f64).collect();
        Ok((Timing::new(each(chains.sample_seconds), each(chains.rank_seconds)), links))
    }

    fn count_damaged(&self, written: &Buffer<u8>) -> Result<usize> {
        let (payloads, bytes, mut damaged) = (self.payloads.each_ref().map(Buffer::read), self.payloads[0].len(), 0);
        for start in (0..written.len()).step_by(self.landing.len()) {
            let piece = written.slice(start..written.len().min(start + self.landing.len()));
            let landing = self.landing.slice(..piece.len());
            self.stream.copy(&piece, &landing)?;
            self.stream.sync()?;
            damaged += (1 + start / bytes..)
                .zip(landing.read().chunks(bytes))
                .filter(|(slot, found)| **found != *payloads[slot % 2])
                .count();
        }
        Ok(damaged)
    }

    fn measure_reference(&mut self, reference: Reference) -> Result<(String, Timing)> {
        let comm = self.job.comm();
        if reference == Reference::PlainMpi {
            return Ok((
                "MPI_Sendrecv".into(),
                self.measure(|out, into, partner| comm.plain_mpi_exchange(out, into, partner))?.0,
            ));
        }
        let (outgoing, incoming) = (Buffer::on_host(self.payloads[0].len())?, Buffer::on_host(self.payloads[0].len())?);
        let (timing, _) = self.measure(|out, into, partner| {
            out.copy_now(&outgoing)?;
            comm.plain_mpi_exchange(&outgoing, &incoming, partner)?;
            incoming.copy_now(into)
        })?;
        Ok(("blocking staging".into(), timing))
    }
}
