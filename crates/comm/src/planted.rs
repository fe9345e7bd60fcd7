//! A fault on request, to test how a job ends: `SHAKEDOWN_FAULT=kill:2:100` kills rank 2 once it has sent 100 messages.

use std::sync::LazyLock;

use signal_hook::consts::{SIGKILL, SIGSTOP};
use signal_hook::low_level::raise;

/// The moment `end`, when only MPI is left to stop.
pub(crate) const END: u64 = u64::MAX;

static FAULT: LazyLock<Option<(String, (usize, u64))>> = LazyLock::new(|| {
    let request = std::env::var("SHAKEDOWN_FAULT").ok()?;
    let [kind, rank, sent] = request.split(':').collect::<Vec<_>>().try_into().ok()?;
    Some((kind.into(), (rank.parse().ok()?, if sent == "end" { END } else { sent.parse().ok()? })))
});

pub(crate) fn strike(rank: usize, sent: u64) {
    match FAULT.as_ref().filter(|(_, moment)| *moment == (rank, sent)).map(|(kind, _)| kind.as_str()) {
        Some("kill") => _ = raise(SIGKILL),
        Some("stop") => _ = raise(SIGSTOP),
        Some(_) => panic!("SHAKEDOWN_FAULT asked for this"),
        None => {}
    }
}
