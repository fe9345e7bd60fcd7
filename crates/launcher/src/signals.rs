//! Ending on a signal, with a reason and the right status.

use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};
use signal_hook::iterator::Signals;

use crate::exit::RUN_FAILED;

static SETTLED: OnceLock<u8> = OnceLock::new();
static DEFERRERS: AtomicUsize = AtomicUsize::new(0);
static FIRST_DEFERRED: OnceLock<Instant> = OnceLock::new();

/// While one lives, a signal does not end the process, so that its ranks can stop together and report.
pub struct Interruptions(());

impl Interruptions {
    pub fn defer() -> Self {
        DEFERRERS.fetch_add(1, SeqCst);
        Self(())
    }

    pub fn has_come(&self) -> bool {
        FIRST_DEFERRED.get().is_some()
    }
}

impl Drop for Interruptions {
    fn drop(&mut self) {
        DEFERRERS.fetch_sub(1, SeqCst);
    }
}

/// One Ctrl-C can arrive as several signals, from the terminal and from the launcher. A later one is meant.
fn is_deferred() -> bool {
    const ECHOES: Duration = Duration::from_secs(2);
    (DEFERRERS.load(SeqCst) > 0 || FIRST_DEFERRED.get().is_some())
        && FIRST_DEFERRED.get_or_init(Instant::now).elapsed() < ECHOES
}

/// From now on, a signal ends the process. Only a process that `speaks` says why.
pub(crate) fn watch(app: &'static str, speaks: bool) {
    let Ok(mut signals) = Signals::new([SIGINT, SIGTERM, SIGUSR1]) else { return };
    std::thread::spawn(move || {
        let why = match signals.forever().find(|_| !is_deferred()) {
            Some(SIGUSR1) => "SIGUSR1, the warning that the job's time is nearly up",
            Some(SIGTERM) => "SIGTERM",
            _ => "SIGINT",
        };
        if speaks && SETTLED.get().is_none() {
            let _ = std::io::stderr().write_all(format!("{app}: stopped by {why}\n").as_bytes());
        }
        signal_hook::low_level::exit(SETTLED.get().copied().unwrap_or(RUN_FAILED).into())
    });
}

/// A launcher signals the other ranks as soon as one exits with a failure. That must not change their status.
#[cfg(feature = "mpi")]
pub(crate) fn settle(status: u8) {
    let _ = SETTLED.set(status);
}
