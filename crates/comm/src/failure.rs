//! Reporting a failure once, however many ranks see it.

use std::time::{Duration, Instant};

use shakedown_backend::{Buffer, Error, Result};

use crate::Comm;
use crate::comm::Direction;
use crate::transport::Tag;
use crate::transport::tags::{ARE_YOU_THERE, FAILURE, STUCK_TOO};

impl Comm {
    /// Called by every rank: if any has an error, all return that of the lowest such rank. The error names its rank,
    /// unless all ranks failed alike.
    pub fn agree<T>(&self, result: Result<T>) -> Result<T> {
        let mine = result.as_ref().err().map(|error| (self.rank(), error.clone(), 1));
        let first = self.all_reduce(mine, |left, right| match (left, right) {
            (Some((rank, error, count)), Some((_, other, more))) if error == other => Some((rank, error, count + more)),
            (left, right) => left.or(right),
        })?;
        let Some((rank, error, count)) = first else { return result };
        Err(self.common_error(if count == self.size() { error } else { error.within(format!("rank {rank}")) }))
    }

    /// Runs `work` on the lead alone. Every rank returns its error, if it has one.
    pub fn on_lead<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let result = self.is_lead().then(work).transpose();
        match self.broadcast(Some(result.as_ref().err().cloned()))? {
            Some(error) => Err(self.common_error(error)),
            None => result,
        }
    }

    /// Marks an error that every rank is returning at this point, so that the job can end without an abort.
    pub fn common_error(&self, error: Error) -> Error {
        self.0.agreed.replace(Some(error.clone()));
        error
    }

    pub fn is_common_error(&self, error: &Error) -> bool {
        self.0.agreed.borrow().as_ref() == Some(error)
    }

    /// Called by a rank that is about to abort the job. Of ranks that fail at about the same time, one gets true.
    pub fn claim_failure_report(&self) -> bool {
        const STAGGER: Duration = Duration::from_millis(5);
        const CROSSING: Duration = Duration::from_millis(200);
        const TIME_TO_ANSWER: Duration = Duration::from_millis(500);
        // Higher ranks listen for longer first, so that a failure on every rank sends few notices.
        let mut delay = STAGGER * self.rank().min(40) as u32;
        // A stuck rank holds up others in a chain. The one to report is the one whose peer does not even answer.
        if let Some(peer) = self.0.given_up_on.get() {
            self.signal(Direction::Send, peer, ARE_YOU_THERE);
            if self.hears(STUCK_TOO, TIME_TO_ANSWER, |_| true) {
                delay += 3 * TIME_TO_ANSWER;
            }
        }
        if self.hears(FAILURE, delay, |_| true) {
            return false;
        }
        (0..self.size())
            .filter(|&peer| peer != self.rank())
            .for_each(|peer| self.signal(Direction::Send, peer, FAILURE));
        !self.hears(FAILURE, CROSSING, |peer| peer < self.rank())
    }

    /// Starts an empty message. The job is ending, so nothing waits for it.
    fn signal(&self, direction: Direction, peer: usize, tag: Tag) {
        let _ = self.post(direction, &Buffer::from(Vec::new()), peer, tag);
    }

    /// Whether a message comes from a rank that `matters`, within `window`. Meanwhile, answers those who ask.
    fn hears(&self, tag: Tag, window: Duration, matters: impl Fn(usize) -> bool) -> bool {
        let start = Instant::now();
        loop {
            if let Ok(Some(asker)) = self.0.transport.probe(ARE_YOU_THERE) {
                self.signal(Direction::Receive, asker, ARE_YOU_THERE);
                self.signal(Direction::Send, asker, STUCK_TOO);
            }
            match self.0.transport.probe(tag) {
                Ok(Some(peer)) if matters(peer) => return true,
                Ok(Some(peer)) => self.signal(Direction::Receive, peer, tag),
                _ => std::thread::sleep(Duration::from_micros(200)),
            }
            if start.elapsed() > window {
                return false;
            }
        }
    }
}
