//! Reporting a failure once, however many ranks see it.

use std::time::{Duration, Instant};

use shakedown_backend::{Buffer, Error, Result};

use crate::Comm;
use crate::comm::Direction;
use crate::transport::tags::FAILURE;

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
        // Higher ranks listen for longer first, so that a failure on every rank sends few notices.
        if self.hears_failure(STAGGER * self.rank().min(40) as u32, |_| true) {
            return false;
        }
        let (nothing, others) = (Buffer::from(Vec::new()), (0..self.size()).filter(|&peer| peer != self.rank()));
        let _notices: Vec<_> = others.map(|peer| self.post(Direction::Send, &nothing, peer, FAILURE)).collect();
        !self.hears_failure(CROSSING, |peer| peer < self.rank())
    }

    fn hears_failure(&self, window: Duration, matters: impl Fn(usize) -> bool) -> bool {
        let (start, nothing) = (Instant::now(), Buffer::from(Vec::new()));
        loop {
            match self.0.transport.probe(FAILURE) {
                Ok(Some(peer)) if matters(peer) => return true,
                Ok(Some(peer)) => drop(self.post(Direction::Receive, &nothing, peer, FAILURE)),
                _ => std::thread::sleep(Duration::from_micros(200)),
            }
            if start.elapsed() > window {
                return false;
            }
        }
    }
}
