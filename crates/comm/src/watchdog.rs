//! A time limit for the few MPI calls that block, and so cannot be polled.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use shakedown_backend::Result;

#[derive(Default)]
struct Calls {
    /// Odd during a call.
    count: AtomicUsize,
    peer: AtomicUsize,
}

const EVERY_RANK: usize = usize::MAX;

pub(crate) struct Watchdog(Arc<Calls>);

impl Watchdog {
    pub fn start(who: String, limit: Duration) -> Result<Self> {
        let calls = Arc::<Calls>::default();
        let watched = Arc::downgrade(&calls);
        std::thread::Builder::new().spawn(move || watch(&watched, &who, limit))?;
        Ok(Self(calls))
    }

    /// [`Self::guard`] for one call that waits for every rank.
    pub fn guard_collective<R>(who: String, limit: Duration, call: impl FnOnce() -> R) -> Result<R> {
        Ok(Self::start(who, limit)?.guard(EVERY_RANK, call))
    }

    /// Runs a call that waits for `peer`. If it outlasts the limit, the process exits, which ends the job.
    pub fn guard<R>(&self, peer: usize, call: impl FnOnce() -> R) -> R {
        self.0.peer.store(peer, Relaxed);
        self.0.count.fetch_add(1, Relaxed);
        let outcome = call();
        self.0.count.fetch_add(1, Relaxed);
        outcome
    }
}

fn watch(calls: &Weak<Calls>, who: &str, limit: Duration) {
    // Ranks that poll go first, since they agree on a single report.
    const GRACE: Duration = Duration::from_secs(3);
    let (mut last_count, mut since) = (0, Instant::now());
    while let Some((count, peer)) = calls.upgrade().map(|calls| (calls.count.load(Relaxed), calls.peer.load(Relaxed))) {
        if count != last_count {
            (last_count, since) = (count, Instant::now());
        } else if count % 2 == 1 && since.elapsed() > limit + GRACE {
            let seconds = limit.as_secs_f64();
            let awaited = if peer == EVERY_RANK { "the other ranks".into() } else { format!("rank {peer}") };
            let message =
                format!("error: {who}: gave up after {seconds} s (--timeout) waiting for {awaited} inside MPI\n");
            let _ = std::io::stderr().write_all(message.as_bytes());
            // Only the stuck thread may call MPI_Abort, and exit handlers could wait for it.
            signal_hook::low_level::exit(3);
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}
