//! Proving, from what each operation reads and writes, that a schedule has no race and cannot deadlock.
//!
//! The host issues the steps in order, and a wait can only be for an event that has been issued, so a rank cannot block
//! itself. All ranks run the same steps, so a wait for peers ends if what it needs of them comes before it.

use std::collections::HashMap;

use itertools::Itertools;

use crate::graph::{OpSet, members};
use crate::schedule::Knowledge;
use crate::{Graph, Op, Schedule, Step};

impl Schedule {
    /// Says what is wrong, if anything is.
    pub fn prove<S>(&self, graph: &Graph<S>) -> Result<(), String> {
        let (active, order) = (graph.active(&self.picks), self.order());
        let name = |op| graph.name(op);
        if let Some(op) = members(active).find(|op| order.iter().filter(|(placed, _)| placed == op).count() != 1) {
            return Err(format!("{} must be there once", name(op)));
        } else if self.is_replayed
            && (!graph.is_replayable(active)
                || self.steps.iter().any(|step| matches!(step, Step::Wait { waiter: None, .. })))
        {
            return Err("the host has a part in it, so it cannot be replayed".into());
        }
        let before = self.complete_before(graph)?;
        let precedes = |first: Op, second: Op| before[&second] & first.bit() != 0;
        let end_of =
            |start: Op| members(active).find(|&op| graph.node(op).access.finishes & start.bit() != 0).unwrap_or(start);
        for [(first, _), (second, _)] in order.iter().array_combinations() {
            let (a, b) = (&graph.node(*first).access, &graph.node(*second).access);
            let mut written = a.writes.iter().filter(|it| b.reads.contains(it) || b.writes.contains(it));
            let shared = written.next().or(b.writes.iter().find(|it| a.reads.contains(it)));
            if let Some(buffer) = shared.filter(|_| !precedes(end_of(*first), *second)) {
                return Err(format!("{} and {} race on {buffer}", name(*first), name(*second)));
            }
        }
        for &(op, _) in &order {
            if let Some(needed) = members(graph.node(op).after & active & !before[&op]).next() {
                return Err(format!("{} can start before {} is done", name(op), name(needed)));
            }
        }
        Ok(())
    }

    /// For each operation, those that are sure to be complete when it starts.
    pub(crate) fn complete_before<S>(&self, graph: &Graph<S>) -> Result<HashMap<Op, OpSet>, String> {
        let (mut knowledge, mut before, mut issued): (_, _, OpSet) = (Knowledge::default(), HashMap::new(), 0);
        for &step in &self.steps {
            match step {
                Step::Run((op, place)) => {
                    if let Some(needed) = members(graph.node(op).access.meets & !issued).next() {
                        let (name, needed) = (graph.name(op), graph.name(needed));
                        return Err(format!(
                            "it would deadlock: every rank waits in {name} for a {needed} that comes later"
                        ));
                    }
                    before.insert(op, knowledge.at(place));
                    issued |= op.bit();
                }
                Step::Wait { op, .. } if !knowledge.has_event(op) => {
                    return Err(format!("it waits for the event of {} before that is recorded", graph.name(op)));
                }
                _ => {}
            }
            knowledge.take(step);
        }
        Ok(before)
    }
}
