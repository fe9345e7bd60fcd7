//! Running a schedule.

use std::time::Instant;

use shakedown_backend::{Backend, Event, Priority, Result, Stream};
use shakedown_report::Span;

use crate::graph::Action;
use crate::{Graph, Op, Schedule, Step};

/// A graph, and streams to run it on.
pub struct Executor<'a, S> {
    pub graph: &'a Graph<'a, S>,
    streams: Vec<S>,
}

impl<'a, S: Stream> Executor<'a, S> {
    pub fn new(graph: &'a Graph<'a, S>, backend: &impl Backend<Stream = S>, streams: usize) -> Result<Self> {
        Ok(Self { graph, streams: (0..streams).map(|_| backend.stream(Priority::Normal)).collect::<Result<_>>()? })
    }

    pub fn can_replay(&self) -> bool {
        self.streams.first().is_some_and(S::can_capture)
    }

    /// What runs the schedule once, and waits for all of it. A replayed one is captured here.
    pub fn prepare<'s>(&'s self, schedule: &'s Schedule) -> Result<impl Fn() -> Result<()> + 's> {
        let streams = &self.streams[..schedule.streams()];
        let issue = || self.issue(schedule, |_, take| take());
        let replay = schedule.is_replayed.then(|| S::capture(streams, issue)).transpose()?;
        Ok(move || match &replay {
            Some(replay) => replay().and_then(|()| streams[0].sync()),
            None => issue().and_then(|()| streams.iter().try_for_each(S::sync)),
        })
    }

    /// `around` is given each step, and what takes it.
    fn issue(
        &self,
        schedule: &Schedule,
        mut around: impl FnMut(Step, &mut dyn FnMut() -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let mut events: Vec<(Op, S::Event)> = Vec::new();
        schedule.steps.iter().try_for_each(|&step| {
            around(step, &mut || match step {
                Step::Run((op, stream)) => match &self.graph.node(op).action {
                    Action::Host(run) => run(),
                    Action::Device(queue) => queue(&self.streams[stream.expect("a device operation has a stream")]),
                },
                Step::Record { op, stream } => self.streams[stream].record().map(|event| events.push((op, event))),
                Step::Wait { op, waiter } => {
                    let (_, event) =
                        events.iter().rfind(|(recorded, _)| *recorded == op).expect("a record comes before its waits");
                    waiter.map_or_else(|| event.sync(), |stream| self.streams[stream].wait(event))
                }
            })
        })
    }

    /// Runs the schedule once, step by step even if it is a replayed one, and times each step and each device operation.
    pub fn trace(&self, schedule: &Schedule) -> Result<Vec<Span>> {
        let Some(first) = self.streams.first() else { return Ok(Vec::new()) };
        let (origin, start) = (first.record_timed()?, Instant::now());
        let (mut words, mut spans, mut queued) = (schedule.step_words(self.graph).into_iter(), Vec::new(), Vec::new());
        self.issue(schedule, |step, take| {
            let on_device = if let Step::Run((op, Some(stream))) = step { Some((op, stream)) } else { None };
            let before = on_device.map(|(_, stream)| self.streams[stream].record_timed()).transpose()?;
            let began = start.elapsed().as_secs_f64();
            take()?;
            spans.push(Span {
                name: words.next().unwrap_or_default(),
                stream: None,
                seconds: began..start.elapsed().as_secs_f64(),
            });
            if let Some(((op, stream), before)) = on_device.zip(before) {
                queued.push((op, stream, before, self.streams[stream].record_timed()?));
            }
            Ok(())
        })?;
        for (op, stream, before, after) in queued {
            let seconds = before.seconds_since(&origin)?..after.seconds_since(&origin)?;
            spans.push(Span { name: self.graph.name(op).into(), stream: Some(stream), seconds });
        }
        self.streams.iter().try_for_each(S::sync).map(|()| spans)
    }
}
