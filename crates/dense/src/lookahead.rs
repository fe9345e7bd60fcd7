//! The ordering between the urgent and the bulk lane, for algorithms that go panel by panel.

use std::collections::VecDeque;
use std::ops::Range;

use shakedown_backend::{Backend, Event, Result, Stream};

use crate::lane::Lane;
use crate::{Axis, Context, DenseKernels, Matrix, Options};

impl<T> Matrix<T> {
    /// The columns of each step of a factorization. A rank outside the grid has none.
    pub(crate) fn panels(&self) -> impl DoubleEndedIterator<Item = Range<usize>> + use<T> {
        self.cols.tiles(0..self.grid.position().map_or(0, |_| self.rows.len.min(self.cols.len)))
    }

    /// The same, each with the width of the next. A wide tile makes two panels where no large update would hide it: at the
    /// start, and once each rank has few tiles left.
    pub(crate) fn tapered_panels(&self) -> Vec<(Range<usize>, usize)> {
        const WIDE: usize = 768;
        const FEW: usize = 8;
        let (nb, grid) = (self.cols.nb, self.grid);
        let is_exposed = |k: &Range<usize>| k.start == 0 || self.cols.len - k.start <= FEW * nb * grid.p.max(grid.q);
        let split = |k: Range<usize>| {
            let middle =
                if k.len() >= WIDE && is_exposed(&k) { k.start + (k.len() / 2).next_multiple_of(128) } else { k.end };
            [k.start..middle, middle..k.end].into_iter().filter(|half| !half.is_empty())
        };
        let panels: Vec<_> = self.panels().flat_map(split).collect();
        let next_widths = panels.iter().skip(1).map(Range::len).chain([0]);
        panels.iter().cloned().zip(next_widths).collect()
    }
}

/// Step k prepares a panel on the urgent lane, and then applies it on the bulk lane.
///
/// Every rank issues its messages in the order of this one program, whichever lane they are on, so lookahead adds no way to
/// deadlock.
pub(crate) struct Pipeline<'a, B: Backend> {
    context: &'a Context<'a, B>,
    depth: usize,
    nb: usize,
    /// The end of the latest bulk update's first part, if it had two.
    head: Option<<B::Stream as Stream>::Event>,
    /// The ends of the latest bulk updates, newest first.
    updates: VecDeque<<B::Stream as Stream>::Event>,
    step: usize,
}

impl<B: Backend<Stream: DenseKernels>> Context<'_, B> {
    /// For an algorithm with a step for each tile of `axis`.
    pub(crate) fn pipeline(&self, axis: Axis) -> Pipeline<'_, B> {
        let depth = self.options.lookahead.min(Options::DEEPEST_LOOKAHEAD);
        Pipeline { context: self, depth, nb: axis.nb, head: None, updates: VecDeque::new(), step: 0 }
    }
}

impl<B: Backend<Stream: DenseKernels>> Pipeline<'_, B> {
    /// Holds the urgent lane until it is no more than `depth` steps ahead. Returns the number of the workspace that this
    /// frees for the step's panel.
    pub fn begin_step(&mut self) -> Result<usize> {
        self.updates.get(self.depth).map_or(Ok(()), |update| self.context.urgent.wait(update))?;
        // The host stays a few steps ahead at most, so that no single wait is long enough to look like a hang.
        if self.updates.len() > self.depth + 2 {
            self.updates.pop_back().map_or(Ok(()), |update| update.sync())?;
        }
        self.step += 1;
        Ok(self.step % (self.depth + 1))
    }

    /// Queues this step's update on the bulk lane, after the urgent work so far.
    pub fn update(&mut self, queue: impl FnOnce(&Lane<B>) -> Result<()>) -> Result<()> {
        self.context.bulk.wait_for(&self.context.urgent)?;
        self.finish_step(queue)
    }

    /// Queues the update of `rest`, which lies next to the step's indices `k`. The next panel's part goes to the urgent lane.
    /// With a depth of 2, the bulk lane starts with the part of the panel after that, so that it need not wait for the rest.
    pub fn update_rest(
        &mut self,
        next_width: usize,
        k: &Range<usize>,
        mut rest: Range<usize>,
        apply: impl Fn(&Lane<B>, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let (Context { urgent, bulk, .. }, is_forward) = (self.context, rest.start >= k.end);
        let take = |rest: &mut Range<usize>, len: usize| match (is_forward, len.min(rest.len())) {
            (true, len) => {
                rest.start += len;
                rest.start - len..rest.start
            }
            (false, len) => {
                rest.end -= len;
                rest.end..rest.end + len
            }
        };
        bulk.wait_for(urgent)?;
        if self.depth > 0 {
            self.head.take().as_ref().or(self.updates.front()).map_or(Ok(()), |update| urgent.wait(update))?;
            urgent.span("lookahead", || apply(urgent, take(&mut rest, next_width)))?;
        }
        if self.depth > 1 && rest.len() > self.nb {
            bulk.span("lookahead", || apply(bulk, take(&mut rest, self.nb)))?;
            self.head = Some(bulk.record()?);
        }
        self.finish_step(|bulk| apply(bulk, rest))
    }

    fn finish_step(&mut self, update: impl FnOnce(&Lane<B>) -> Result<()>) -> Result<()> {
        let bulk = &self.context.bulk;
        bulk.span("update", || update(bulk))?;
        self.updates.push_front(bulk.record()?);
        Ok(())
    }
}
