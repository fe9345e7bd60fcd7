//! One way to run a graph, and the synchronisation that an order needs.

use std::collections::HashMap;

use itertools::Itertools;

use crate::graph::{OpSet, Pick};
use crate::{Graph, Op};

/// An operation and its stream, or `None` on the host.
pub type Placed = (Op, Option<usize>);

/// What the host does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Run(Placed),
    /// Records the event of `op`, on its stream.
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
    pub(crate) picks: Vec<Pick>,
    pub steps: Vec<Step>,
    /// Whether the steps are captured once, and then launched as a whole.
    pub is_replayed: bool,
}

/// What is known to be complete, at one point of a schedule.
#[derive(Default)]
pub(crate) struct Knowledge {
    /// To the host, and at the end of each stream.
    places: HashMap<Option<usize>, OpSet>,
    events: HashMap<Op, OpSet>,
}

impl Knowledge {
    /// To work that the host does, or queues, now.
    pub fn at(&self, place: Option<usize>) -> OpSet {
        [None, place].iter().filter_map(|place| self.places.get(place)).fold(0, |all, known| all | known)
    }

    pub fn has_event(&self, op: Op) -> bool {
        self.events.contains_key(&op)
    }

    pub fn take(&mut self, step: Step) {
        match step {
            Step::Run((op, place)) => self.places.insert(place, self.at(place) | op.bit()),
            Step::Record { op, stream } => self.events.insert(op, self.at(Some(stream))),
            Step::Wait { op, waiter } => {
                self.places.insert(waiter, self.at(waiter) | self.events.get(&op).unwrap_or(&0))
            }
        };
    }
}

/// The order, with a wait for each dependency that stream order and earlier waits do not imply. Each record comes
/// straight after its operation, and each wait straight before the one that needs it.
pub(crate) fn synchronised<S>(graph: &Graph<S>, order: &[Placed]) -> Vec<Step> {
    let (mut steps, mut knowledge, mut awaited): (_, _, OpSet) = (Vec::new(), Knowledge::default(), 0);
    for (position, &(op, stream)) in order.iter().enumerate() {
        // Latest first, since a later operation's event may cover an earlier one's.
        for &(earlier, _) in order[..position].iter().rev() {
            if graph.node(op).after & !knowledge.at(stream) & earlier.bit() != 0 {
                steps.push(Step::Wait { op: earlier, waiter: stream });
                knowledge.take(steps[steps.len() - 1]);
                awaited |= earlier.bit();
            }
        }
        let ran = steps.len();
        steps.push(Step::Run((op, stream)));
        steps.extend(stream.map(|stream| Step::Record { op, stream }));
        steps[ran..].iter().for_each(|&step| knowledge.take(step));
    }
    steps.retain(|step| !matches!(step, Step::Record { op, .. } if awaited & op.bit() == 0));
    steps
}

/// How many streams an order uses.
pub(crate) fn streams_in(order: &[Placed]) -> usize {
    order.iter().filter_map(|(_, stream)| Some((*stream)? + 1)).max().unwrap_or(0)
}

impl Schedule {
    pub fn order(&self) -> Vec<Placed> {
        self.steps
            .iter()
            .filter_map(|step| if let Step::Run(placed) = *step { Some(placed) } else { None })
            .collect_vec()
    }

    pub fn streams(&self) -> usize {
        streams_in(&self.order())
    }
}
