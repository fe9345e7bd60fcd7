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

pub(crate) struct Watchdog(Arc<Calls>);

impl Watchdog {
    pub fn start(rank: usize, limit: Duration) -> Result<Self> {
        let calls = Arc::<Calls>::default();
        let watched = Arc::downgrade(&calls);
        std::thread::Builder::new().spawn(move || watch(&watched, rank, limit))?;
        Ok(Self(calls))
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

fn watch(calls: &Weak<Calls>, rank: usize, limit: Duration) {
    // Ranks that poll go first, since they agree on a single report.
    const GRACE: Duration = Duration::from_secs(3);
    let (mut last_count, mut since) = (0, Instant::now());
    while let Some((count, peer)) = calls.upgrade().map(|calls| (calls.count.load(Relaxed), calls.peer.load(Relaxed))) {
        if count != last_count {
            (last_count, since) = (count, Instant::now());
        } else if count % 2 == 1 && since.elapsed() > limit + GRACE {
            let seconds = limit.as_secs_f64();
            let message = format!(
                "error: rank {rank}: gave up after {seconds} s (--timeout) waiting for rank {peer} inside MPI\n"
            );
            let _ = std::io::stderr().write_all(message.as_bytes());
            // Only the stuck thread may call MPI_Abort, and exit handlers could wait for it.
            signal_hook::low_level::exit(3);
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}
