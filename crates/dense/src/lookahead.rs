//! The ordering between the urgent and the bulk stream, for algorithms that go panel by panel.

use std::collections::VecDeque;

use shakedown_backend::{Backend, Event, Result, Stream};

use crate::Context;

/// Step k prepares a panel on the urgent stream, and then applies it on the bulk stream.
pub(crate) struct Pipeline<'a, S: Stream> {
    urgent: &'a S,
    bulk: &'a S,
    pub depth: usize,
    /// The ends of the latest bulk updates, newest first.
    updates: VecDeque<S::Event>,
    step: usize,
}

impl<B: Backend> Context<'_, B> {
    pub(crate) fn pipeline(&self, steps: usize) -> Pipeline<'_, B::Stream> {
        Pipeline {
            urgent: &self.urgent,
            bulk: &self.bulk,
            depth: self.lookahead.min(steps),
            updates: VecDeque::new(),
            step: 0,
        }
    }
}

impl<S: Stream> Pipeline<'_, S> {
    /// Holds the urgent stream until it is no more than `depth` steps ahead. Returns the number of the workspace that
    /// this frees for the step's panel.
    pub fn begin_step(&mut self) -> Result<usize> {
        self.updates.get(self.depth).map_or(Ok(()), |update| self.urgent.wait(update))?;
        // The host stays a few steps ahead at most, so that no single wait is long enough to look like a hang.
        if self.updates.len() > self.depth + 2 {
            self.updates.pop_back().map_or(Ok(()), |update| update.sync())?;
        }
        self.step += 1;
        Ok(self.step % (self.depth + 1))
    }

    /// Queues this step's bulk update, after the urgent work so far.
    pub fn update(&mut self, queue: impl FnOnce(&S) -> Result<()>) -> Result<()> {
        self.bulk.wait_for(self.urgent)?;
        queue(self.bulk)?;
        self.updates.push_front(self.bulk.record()?);
        Ok(())
    }

    /// Queues urgent work on tiles that the step before left to its bulk update. It follows [`Self::update`].
    pub fn look_ahead(&self, queue: impl FnOnce(&S) -> Result<()>) -> Result<()> {
        self.updates.get(1).map_or(Ok(()), |update| self.urgent.wait(update))?;
        queue(self.urgent)
    }
}
