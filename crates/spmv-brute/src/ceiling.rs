//! The memory ceiling: a plain copy that moves as many bytes as a product, on all ranks at once.

use std::fmt::{self, Display};

use serde::Serialize;
use shakedown_backend::{Backend, Buffer, Priority, Result, Stream};
use shakedown_comm::Comm;
use shakedown_launcher::Job;
use shakedown_report::Timing;

/// Far past any cache, so a longer copy would be no different.
pub const LONGEST_COPY: usize = 512 << 20;

pub struct Ceiling {
    traffic: usize,
    from: Buffer<u8>,
    to: Buffer<u8>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Speeds {
    gbytes_per_s: f64,
    ceiling_gbytes_per_s: f64,
    ceiling_share: f64,
}

impl Ceiling {
    /// Called by every rank. `traffic` is the bytes that its product moves.
    pub fn new<B: Backend>(job: &Job<B>, traffic: usize) -> Result<Self> {
        let filled = || {
            let (buffer, stream) = (
                job.backend.alloc((traffic / 2).min(LONGEST_COPY).next_multiple_of(256))?,
                job.backend.stream(Priority::Normal)?,
            );
            stream.poison(&buffer).and_then(|()| stream.sync()).map(|()| buffer)
        };
        job.comm().agree(filled().and_then(|from| Ok(Self { traffic, from, to: filled()? })))
    }

    pub fn copy(&self, stream: &impl Stream) -> Result<()> {
        stream.copy(&self.from, &self.to)
    }

    /// Called by every rank.
    pub fn speeds(&self, comm: &Comm, product: &Timing, copy: &Timing) -> Result<Speeds> {
        let mut bytes = [self.traffic as f64, 2.0 * self.from.len() as f64];
        comm.sum(&mut bytes)?;
        let (gbytes_per_s, ceiling_gbytes_per_s) = (product.giga_rate(bytes[0]), copy.giga_rate(bytes[1]));
        let ceiling_share = if ceiling_gbytes_per_s > 0.0 { gbytes_per_s / ceiling_gbytes_per_s } else { 0.0 };
        Ok(Speeds { gbytes_per_s, ceiling_gbytes_per_s, ceiling_share })
    }
}

impl Display for Speeds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { gbytes_per_s: ours, ceiling_gbytes_per_s: ceiling, ceiling_share: share } = self;
        write!(f, "{ours:.1} GB/s, which is {:.0}% of the memory ceiling (a copy at {ceiling:.1} GB/s)", 100.0 * share)
    }
}
