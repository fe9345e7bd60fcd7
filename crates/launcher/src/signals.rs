//! Ending on a signal, with a reason and the right status.

use std::io::Write;
use std::sync::OnceLock;

use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};
use signal_hook::iterator::Signals;

use crate::process::RUN_FAILED;

static SETTLED: OnceLock<u8> = OnceLock::new();

/// From now on, a signal ends the process. Only a process that `speaks` says why.
pub(crate) fn watch(app: &'static str, speaks: bool) {
    let Ok(mut signals) = Signals::new([SIGINT, SIGTERM, SIGUSR1]) else { return };
    std::thread::spawn(move || {
        let why = match signals.forever().next() {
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
