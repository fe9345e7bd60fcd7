//! Timing an exchange between two ranks.
//!
//! A sample is a chain of exchanges in which each sends on what the one before received, into a poisoned slot of its
//! own. An exchange that ran out of order would pass on poison, and every slot of the last sample is checked.

use itertools::Itertools;
use shakedown_backend::{Backend, Buffer, Priority, Random, Result, Stream};
use shakedown_launcher::{Job, Memory};
use shakedown_report::Timing;

const LONGEST_CHAIN: usize = 1000;
const SHORTEST_CHAIN: usize = 4;
const CHAIN_BYTES: usize = 128 << 20;
const CHAIN_SECONDS: f64 = 0.04;
const SAMPLES: usize = 9;

/// Sends the first buffer to a rank, and receives the second from it.
pub type Exchange<'a> = &'a dyn Fn(&Buffer<u8>, &Buffer<u8>, usize) -> Result<()>;

pub struct Measured {
    /// One exchange of each rival.
    pub timings: Vec<Timing>,
    /// How many exchanges are in a sample.
    pub links: usize,
    /// The slots that held the wrong bytes, over all ranks and rivals.
    pub damaged: usize,
}

pub struct Chain<'a, B: Backend> {
    job: &'a Job<'a, B>,
    partner: Option<usize>,
    pub stream: B::Stream,
    /// This rank's payload, and its partner's.
    payloads: [Buffer<u8>; 2],
    slots: Buffer<u8>,
    landing: Buffer<u8>,
}

pub fn payload(random: Random, bytes: usize) -> Buffer<u8> {
    Buffer::from((0..bytes.div_ceil(8) as u64).map(|i| random.bits(i)).collect_vec()).cast().slice(..bytes)
}

impl<'a, B: Backend> Chain<'a, B> {
    pub fn new(job: &'a Job<B>, partner: Option<usize>, bytes: usize) -> Result<Self> {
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
        Ok(Self { job, partner, stream, payloads, slots, landing: job.backend.alloc_pinned(landing)? })
    }

    fn slot(&self, index: usize) -> Buffer<u8> {
        let bytes = self.payloads[0].len();
        self.slots.slice(index * bytes..(index + 1) * bytes)
    }

    /// Called by every rank. The rivals' samples alternate, so that drift affects all alike.
    pub fn measure(&self, rivals: &[Exchange]) -> Result<Measured> {
        let (comm, stream, bytes) = (self.job.comm(), &self.stream, self.payloads[0].len());
        let written = |links: usize| self.slots.slice(bytes..(links + 1) * bytes);
        let sample = |exchange: Exchange, links: usize| -> Result<f64> {
            stream.poison(&written(links))?;
            stream.sync()?;
            let mut steps = self.partner.into_iter().cartesian_product(0..links);
            let seconds = comm.time(|| {
                steps.try_for_each(|(partner, link)| exchange(&self.slot(link), &self.slot(link + 1), partner))?;
                stream.sync()
            });
            Ok(seconds? / links as f64)
        };
        stream.copy(&self.payloads[0], &self.slot(0))?;
        let mut slowest = 0f64;
        for rival in rivals {
            sample(rival, SHORTEST_CHAIN)?;
            slowest = slowest.max(comm.slowest(sample(rival, SHORTEST_CHAIN)?)?);
        }
        let links = ((CHAIN_SECONDS / slowest) as usize).clamp(SHORTEST_CHAIN, self.slots.len() / bytes - 1);
        let (mut samples, mut damaged) = (vec![Vec::new(); rivals.len()], 0);
        let rounds = if slowest * links as f64 > 2.0 * CHAIN_SECONDS { 3 } else { SAMPLES };
        for round in 1..=rounds {
            for (rival, samples) in rivals.iter().zip(&mut samples) {
                samples.push(sample(rival, links)?);
                if round == rounds && self.partner.is_some() {
                    damaged += self.count_damaged(&written(links))?;
                }
            }
        }
        let timings = samples.iter().map(|samples| comm.timing(samples)).collect::<Result<_>>()?;
        Ok(Measured { timings, links, damaged: comm.all_reduce(damaged, |a, b| a + b)? })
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
}
