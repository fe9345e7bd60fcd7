//! Counting what a rank hands to MPI, or to its in-process stand-in.

use shakedown_backend::jitter;

use crate::Comm;

#[derive(Clone, Copy, Debug, Default)]
pub struct Sent {
    pub messages: u64,
    pub bytes: u64,
}

/// How often an operation is timed depends on its speed, so only the first time is counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub untimed: Sent,
    pub first_timed: Option<Sent>,
    all_messages: u64,
}

impl Comm {
    pub fn traffic(&self) -> Traffic {
        self.0.traffic.get()
    }

    /// Called before each send.
    pub(crate) fn note_send(&self, bytes: usize) {
        let mut traffic = self.traffic();
        traffic.all_messages += 1;
        traffic.untimed = Sent { messages: traffic.untimed.messages + 1, bytes: traffic.untimed.bytes + bytes as u64 };
        self.0.traffic.set(traffic);
        jitter(self.rank());
        crate::planted::strike(self.rank(), traffic.all_messages - 1);
    }

    /// Keeps what `work` sends out of the untimed count.
    pub(crate) fn counted_as_timed<R>(&self, work: impl FnOnce() -> R) -> R {
        let Traffic { untimed, first_timed, .. } = self.traffic();
        let (outcome, after) = (work(), self.traffic());
        let sent =
            Sent { messages: after.untimed.messages - untimed.messages, bytes: after.untimed.bytes - untimed.bytes };
        self.0.traffic.set(Traffic { untimed, first_timed: first_timed.or(Some(sent)), ..after });
        outcome
    }
}
