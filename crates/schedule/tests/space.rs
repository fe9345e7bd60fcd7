use std::collections::HashMap;

use itertools::Itertools;
use proptest::prelude::*;
use shakedown_schedule::{Graph, Op, Step, classic_space};

/// Each operation is whether it is on the device, and a bit for each earlier operation that it follows.
fn graph_of(shape: &[(bool, u8)]) -> (Graph<'static, ()>, Vec<(Op, Op)>) {
    let (mut graph, mut edges) = (Graph::default(), Vec::new());
    for &(on_device, bits) in shape {
        let after = graph.ops().enumerate().filter(|(i, _)| bits >> i & 1 == 1).map(|(_, op)| op).collect_vec();
        let op = if on_device { graph.device("", &after, |_| Ok(())) } else { graph.host("", &after, || Ok(())) };
        edges.extend(after.into_iter().map(|earlier| (earlier, op)));
    }
    (graph, edges)
}

/// Whether the edges hold when each operation in turn is made very slow, in a simulation of hosts and streams.
fn edges_hold(steps: &[Step], edges: &[(Op, Op)]) -> bool {
    edges.iter().all(|&(slow, later)| {
        let (mut clocks, mut events, mut spans) =
            (HashMap::<Option<usize>, u32>::new(), HashMap::new(), HashMap::new());
        for step in steps {
            let now = |place: Option<usize>| {
                [place, None].iter().filter_map(|place| clocks.get(place)).copied().max().unwrap_or(0)
            };
            match *step {
                Step::Run((op, place)) => {
                    let span = now(place)..now(place) + if op == slow { 1000 } else { 1 };
                    clocks.insert(place, span.end);
                    spans.insert(op, span);
                }
                Step::Record { op, stream } => drop(events.insert(op, now(Some(stream)))),
                Step::Wait { op, waiter } => drop(clocks.insert(waiter, now(waiter).max(events[&op]))),
            }
        }
        spans[&slow].end <= spans[&later].start
    })
}

#[test]
fn independent_operations_give_factorial_times_partitions() {
    let (graph, _) = graph_of(&[(true, 0); 4]);
    assert_eq!([1, 2, 3, 4, 9].map(|streams| classic_space(&graph, streams).len() / 24), [1, 8, 14, 15, 15]);
}

proptest! {
    #![proptest_config(shakedown_testing::seeded(60))]

    #[test]
    fn schedules_are_distinct_and_keep_every_edge(shape in proptest::collection::vec(any::<(bool, u8)>(), 1..=6)) {
        let (graph, edges) = graph_of(&shape);
        let space = classic_space(&graph, 2);
        prop_assert!(space.iter().all_unique());
        for schedule in space {
            prop_assert!(edges_hold(schedule.steps(), &edges), "{schedule:?}");
        }
    }
}

#[test]
fn a_wait_is_added_only_where_it_is_needed() {
    let (graph, edges) = graph_of(&[(true, 0), (true, 0b1), (false, 0b11), (true, 0b111)]);
    for schedule in classic_space(&graph, 2) {
        for wait in schedule.steps().iter().positions(|step| matches!(step, Step::Wait { .. })) {
            let mut steps = schedule.steps().to_vec();
            steps.remove(wait);
            assert!(!edges_hold(&steps, &edges), "{schedule:?} needs no step {wait}");
        }
    }
}
