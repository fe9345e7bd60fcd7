//! What the routines share on one rank.

use shakedown_backend::{Backend, Buffer, Event, Priority, Result, Stream};
use shakedown_comm::{Comm, Router};
use shakedown_report::Span;

use crate::DenseKernels;
use crate::lane::{Lane, Scratch};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How many panels may be ready before the update that needs the first of them has finished.
    pub lookahead: usize,
    /// The most columns of an LU or QR panel that are factored in one piece.
    pub inner_width: Option<usize>,
    /// On the CPU, a pool of this many threads for panels. Otherwise they share the threads of the updates.
    pub panel_threads: Option<usize>,
}

impl Options {
    /// Updates run in order on one stream, so a greater `lookahead` acts as this.
    pub const DEEPEST_LOOKAHEAD: usize = 2;
}

impl Default for Options {
    fn default() -> Self {
        Self { lookahead: 1, inner_width: None, panel_threads: None }
    }
}

pub struct Context<'a, B: Backend> {
    pub(crate) options: Options,
    /// Panels, which everything else waits for.
    pub(crate) urgent: Lane<'a, B>,
    /// Trailing updates.
    pub(crate) bulk: Lane<'a, B>,
}

impl<'a, B: Backend<Stream: DenseKernels>> Context<'a, B> {
    pub fn new(backend: &B, router: &'a Router<B::Stream>, options: Options) -> Result<Self> {
        let options = Options { inner_width: options.inner_width.map(|width| width.max(1)), ..options };
        let (urgent, bulk) = (backend.stream(Priority::High)?, backend.stream(Priority::Normal)?);
        let urgent = options.panel_threads.map_or(Ok(urgent.clone()), |threads| urgent.with_threads(threads))?;
        Ok(Self { options, urgent: Lane::new(backend, router, urgent), bulk: Lane::new(backend, router, bulk) })
    }

    pub fn comm(&self) -> &Comm {
        self.urgent.router.comm()
    }

    pub fn backend(&self) -> &B {
        &self.urgent.backend
    }

    /// Routines start after the work that is queued here.
    pub fn stream(&self) -> &B::Stream {
        &self.urgent
    }

    /// Runs routines, and returns when each panel, update and message ran. Stream 0 is the panels'.
    pub fn trace(&self, routines: impl FnOnce() -> Result<()>) -> Result<Vec<Span>> {
        let (origin, lanes) = (self.urgent.record_timed()?, [&self.urgent, &self.bulk]);
        lanes.iter().for_each(|lane| drop(lane.spans.replace(Some(Vec::new()))));
        let (outcome, recorded) = (routines(), lanes.map(|lane| lane.spans.take().unwrap_or_default()));
        let mut spans = outcome.map(|()| Vec::new())?;
        for (stream, recorded) in recorded.into_iter().enumerate() {
            for (name, [start, end]) in recorded {
                let seconds = start.seconds_since(&origin)?..end.seconds_since(&origin)?;
                spans.push(Span { name: name.into(), stream: Some(stream), seconds });
            }
        }
        Ok(spans)
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.urgent.sync().and_then(|()| self.bulk.sync())
    }

    /// Called by every rank: runs a factorization, which notes its first bad pivot on the device, and returns the first
    /// that any rank met.
    pub(crate) fn first_bad_pivot(&self, factor: impl FnOnce(&Buffer<usize>) -> Result<()>) -> Result<Option<usize>> {
        let info = self.urgent.scratch::<usize>(Scratch::Status, 1)?;
        self.urgent.fill_bytes(&info, 0)?;
        factor(&info).and_then(|()| self.sync())?;
        let mine = Some(self.urgent.download(&info)?[0]).filter(|&order| order > 0);
        self.comm().all_reduce(mine, |a, b| a.into_iter().chain(b).min())
    }
}
