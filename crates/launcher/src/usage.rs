//! What a run cost its ranks, which shows what grows with their number.

use serde::{Deserialize, Serialize};
use shakedown_backend::{Result, host};
use shakedown_report::Record;

use crate::Rank;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Usage {
    operation_messages: u64,
    operation_bytes: u64,
    other_messages: u64,
    other_bytes: u64,
    peak_host_bytes: u64,
}

impl Usage {
    fn most(self, other: Self) -> Self {
        Self {
            operation_messages: self.operation_messages.max(other.operation_messages),
            operation_bytes: self.operation_bytes.max(other.operation_bytes),
            other_messages: self.other_messages.max(other.other_messages),
            other_bytes: self.other_bytes.max(other.other_bytes),
            peak_host_bytes: self.peak_host_bytes.max(other.peak_host_bytes),
        }
    }
}

/// Called by every rank.
pub(crate) fn report(rank: &Rank) -> Result<()> {
    let (comm, traffic) = (rank.comm(), rank.comm().traffic());
    let (operation, sharers) =
        (traffic.first_timed.unwrap_or_default(), if comm.is_in_process() { comm.size() } else { 1 });
    let own = Usage {
        operation_messages: operation.messages,
        operation_bytes: operation.bytes,
        other_messages: traffic.untimed.messages,
        other_bytes: traffic.untimed.bytes,
        peak_host_bytes: host::peak_bytes().unwrap_or(0) / sharers as u64,
    };
    let most = comm.reduce(own, Usage::most)?;
    comm.on_lead(|| rank.write(&Record::new("usage").with_fields(most))).map(drop)
}
