//! One way to run a graph, with the synchronisation that it needs.

use itertools::Itertools;

use crate::graph::OpSet;
use crate::{Graph, Op};

/// An operation and its stream, or `None` on the host.
pub type Placed = (Op, Option<usize>);

/// How many streams an order uses.
pub(crate) fn streams_in(order: &[Placed]) -> usize {
    order.iter().filter_map(|(_, stream)| Some((*stream)? + 1)).max().unwrap_or(0)
}

/// What the host does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Run(Placed),
    /// Records an event on `stream`, straight after `op`.
    Record {
        op: Op,
        stream: usize,
    },
    /// Makes a stream, or with `None` the host, wait for the event of `op`.
    Wait {
        op: Op,
        waiter: Option<usize>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Schedule {
    steps: Vec<Step>,
    streams: usize,
}

impl Schedule {
    /// Adds a record and a wait for each dependency that stream order and earlier waits do not already imply.
    pub fn new<S>(graph: &Graph<S>, order: &[Placed]) -> Self {
        let streams = streams_in(order);
        // What is known to be complete: to the host, at the end of each stream, and once each operation is.
        let (mut on_host, mut on_stream, mut once_done) = (0, vec![0; streams], vec![0; graph.ops().count()]);
        let (mut steps, mut awaited): (_, OpSet) = (Vec::new(), 0);
        for (position, &(op, stream)) in order.iter().enumerate() {
            let mut known = on_host | stream.map_or(0, |stream| on_stream[stream]);
            // Latest first, since a later operation's event may cover an earlier one's.
            for &(earlier, _) in order[..position].iter().rev() {
                if graph.after(op) & !known & earlier.bit() != 0 {
                    steps.push(Step::Wait { op: earlier, waiter: stream });
                    known |= once_done[earlier.0];
                    awaited |= earlier.bit();
                }
            }
            assert_eq!(graph.after(op) & !known, 0, "{} comes before an operation that it needs", graph.name(op));
            steps.push(Step::Run((op, stream)));
            once_done[op.0] = known | op.bit();
            *stream.map_or(&mut on_host, |stream| &mut on_stream[stream]) = once_done[op.0];
        }
        let with_record = |step| match step {
            Step::Run((op, Some(stream))) if awaited & op.bit() != 0 => vec![step, Step::Record { op, stream }],
            _ => vec![step],
        };
        Self { steps: steps.into_iter().flat_map(with_record).collect(), streams }
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// How many streams it uses.
    pub fn streams(&self) -> usize {
        self.streams
    }

    /// The operations in order, each device operation with its stream, such as `Pack@0 yl@1 PostSend`.
    pub fn describe<S>(&self, graph: &Graph<S>) -> String {
        let name = |step: &Step| match *step {
            Step::Run((op, Some(stream))) => Some(format!("{}@{stream}", graph.name(op))),
            Step::Run((op, None)) => Some(graph.name(op).into()),
            _ => None,
        };
        self.steps.iter().filter_map(name).join(" ")
    }
}
