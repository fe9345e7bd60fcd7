//! Running a schedule.

use shakedown_backend::{Backend, Event, Priority, Result, Stream};

use crate::graph::Action;
use crate::{Graph, Schedule, Step};

/// A graph, and streams to run it on.
pub struct Executor<'a, S> {
    graph: &'a Graph<'a, S>,
    streams: Vec<S>,
}

impl<'a, S: Stream> Executor<'a, S> {
    pub fn new(graph: &'a Graph<'a, S>, backend: &impl Backend<Stream = S>, streams: usize) -> Result<Self> {
        Ok(Self { graph, streams: (0..streams).map(|_| backend.stream(Priority::Normal)).collect::<Result<_>>()? })
    }

    /// Runs the graph once, and waits for all of it.
    pub fn run(&self, schedule: &Schedule) -> Result<()> {
        let mut events: Vec<Option<S::Event>> = self.graph.ops().map(|_| None).collect();
        for step in schedule.steps() {
            match *step {
                Step::Run((op, stream)) => match self.graph.action(op) {
                    Action::Host(run) => run()?,
                    Action::Device(queue) => queue(&self.streams[stream.expect("a device operation has a stream")])?,
                },
                Step::Record { op, stream } => events[op.0] = Some(self.streams[stream].record()?),
                Step::Wait { op, waiter } => {
                    let event = events[op.0].as_ref().expect("a record comes before its waits");
                    waiter.map_or_else(|| event.sync(), |stream| self.streams[stream].wait(event))?;
                }
            }
        }
        self.streams[..schedule.streams()].iter().try_for_each(S::sync)
    }
}
