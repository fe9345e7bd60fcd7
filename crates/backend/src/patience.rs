//! Polling with a time limit, so that no wait lasts for ever.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::{Error, Result};

static HAS_RUN_OUT: AtomicBool = AtomicBool::new(false);

/// Whether any wait of this process has given up. A GPU may then be stuck, and freeing its memory would wait for it.
pub(crate) fn has_run_out() -> bool {
    HAS_RUN_OUT.load(Ordering::Relaxed)
}

/// How long a wait may last.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    pub limit: Duration,
    /// How long to poll flat out, before yielding the core between polls.
    pub spin: Duration,
    /// How long to go on before napping between polls.
    pub eager: Duration,
    /// The waiters for each core. Their naps are that much longer, or waking them would take up the cores.
    pub crowd: u32,
}

impl Default for Patience {
    fn default() -> Self {
        Self::new(Duration::from_secs(300))
    }
}

impl Patience {
    pub fn new(limit: Duration) -> Self {
        Self { limit, spin: Duration::from_micros(20), eager: Duration::from_millis(500), crowd: 1 }
    }

    /// For work on a GPU, which needs no core, and is often done before a yield would return.
    pub fn for_gpu(self) -> Self {
        Self { spin: Duration::from_micros(200), ..self }
    }

    /// Polls until `done`, or fails with a message that ends in what was `awaited`.
    pub fn wait(self, mut done: impl FnMut() -> Result<bool>, awaited: impl FnOnce() -> String) -> Result<()> {
        const LONGEST_NAP: Duration = Duration::from_millis(1);
        if done()? {
            return Ok(());
        }
        let start = Instant::now();
        while !done()? {
            let waited = start.elapsed();
            if waited > self.limit {
                HAS_RUN_OUT.store(true, Ordering::Relaxed);
                let seconds = self.limit.as_secs_f64();
                return Err(Error::runtime(format!("gave up after {seconds} s (--timeout) waiting for {}", awaited())));
            } else if waited > self.eager {
                thread::park_timeout((waited / 100).min(LONGEST_NAP) * self.crowd);
            } else if waited > self.spin {
                // The awaited work may need this very core.
                thread::yield_now();
            }
        }
        Ok(())
    }
}
