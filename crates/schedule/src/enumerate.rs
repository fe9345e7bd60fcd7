//! Listing a space of schedules.

use crate::graph::OpSet;
use crate::schedule::streams_in;
use crate::{Graph, Placed, Schedule};

/// Every order of the operations, with every binding of the device operations to at most `streams` streams.
///
/// Streams are interchangeable, so they are numbered in order of first use and no schedule comes twice.
pub fn classic_space<S>(graph: &Graph<S>, streams: usize) -> Vec<Schedule> {
    let mut space = Vec::new();
    extend(graph, streams, &mut Vec::new(), &mut space);
    space
}

fn extend<S>(graph: &Graph<S>, streams: usize, order: &mut Vec<Placed>, space: &mut Vec<Schedule>) {
    if order.len() == graph.ops().count() {
        return space.push(Schedule::new(graph, order));
    }
    let placed: OpSet = order.iter().map(|(op, _)| op.bit()).sum();
    let in_use = streams_in(order);
    for op in graph.ops().filter(|&op| placed & op.bit() == 0 && graph.after(op) & !placed == 0) {
        let choices =
            if graph.is_on_device(op) { (0..streams.min(in_use + 1)).map(Some).collect() } else { vec![None] };
        for stream in choices {
            order.push((op, stream));
            extend(graph, streams, order, space);
            order.pop();
        }
    }
}
