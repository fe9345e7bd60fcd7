use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use proptest::prelude::*;
use shakedown_backend::Random;
use shakedown_schedule::analysis::{Analysis, parse_tenzing, replay};
use shakedown_schedule::{Access, Breadth, Graph, Policy, Schedule, Space, Step, explore};

const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
type Edge = (&'static str, &'static str);

/// Each operation is whether it is on the device, and a bit for each earlier one whose output it reads.
fn graph_of(shape: &[(bool, u8)]) -> (Graph<'static, ()>, Vec<Edge>) {
    let (mut graph, mut ops, mut edges) = (Graph::default(), Vec::new(), Vec::new());
    for (name, &(on_device, bits)) in NAMES.into_iter().zip(shape) {
        let (reads, after): (Vec<_>, Vec<_>) =
            (0..ops.len()).filter(|i| bits >> i & 1 == 1).map(|i| (NAMES[i], ops[i])).unzip();
        let access = Access::new(&reads, &[name]).replayable();
        ops.push(if on_device {
            graph.device(name, &after, access, |_| Ok(()))
        } else {
            graph.host(name, &after, access, || Ok(()))
        });
        edges.extend(reads.into_iter().map(|earlier| (earlier, name)));
    }
    (graph, edges)
}

fn all(graph: &Graph<()>, breadth: Breadth, streams: usize) -> Vec<Schedule> {
    let space = Space::new(graph, breadth, streams, true);
    let schedules = space.list(usize::MAX).unwrap();
    assert_eq!(space.count(), Some(schedules.len()));
    schedules
}

/// Whether the edges hold when each operation in turn is made very slow, in a simulation of hosts and streams.
fn edges_hold(graph: &Graph<()>, steps: &[Step], edges: &[Edge]) -> bool {
    edges.iter().all(|&(slow, later)| {
        let (mut clocks, mut events, mut spans) =
            (HashMap::<Option<usize>, u32>::new(), HashMap::new(), HashMap::new());
        for step in steps {
            let now = |place: Option<usize>| {
                [place, None].iter().filter_map(|place| clocks.get(place)).copied().max().unwrap_or(0)
            };
            match *step {
                Step::Run((op, place)) => {
                    let span = now(place)..now(place) + if graph.name(op) == slow { 1000 } else { 1 };
                    clocks.insert(place, span.end);
                    spans.insert(graph.name(op), span);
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
    assert_eq!([1, 2, 3, 4, 9].map(|streams| all(&graph, Breadth::Classic, streams).len() / 24), [1, 8, 14, 15, 15]);
    // Replayed, only the chains count: 24 ways to make one, and 36 to make two.
    assert_eq!(all(&graph, Breadth::Full, 2).iter().filter(|schedule| schedule.is_replayed).count(), 60);
}

#[test]
fn a_record_and_its_wait_can_each_go_on_either_side_of_other_work() {
    let (graph, _) = graph_of(&[(true, 0), (false, 0), (false, 0b11)]);
    let described =
        all(&graph, Breadth::Syncs, 1).iter().map(|schedule| schedule.step_words(&graph).join(" ")).collect_vec();
    let expected = [
        "a@0 record(a) wait(a) b c",
        "a@0 record(a) b wait(a) c",
        "a@0 b record(a) wait(a) c",
        "b a@0 record(a) wait(a) c",
    ];
    assert_eq!(described, expected);
}

proptest! {
    #![proptest_config(shakedown_testing::seeded(40))]

    #[test]
    fn schedules_are_distinct_and_safe_and_read_back(shape in proptest::collection::vec(any::<(bool, u8)>(), 1..=5)) {
        let (graph, edges) = graph_of(&shape);
        let space = all(&graph, Breadth::Full, 2);
        prop_assert!(space.iter().map(|schedule| schedule.describe(&graph)).all_unique());
        prop_assert!(all(&graph, Breadth::Classic, 2).into_iter().collect::<HashSet<_>>().is_subset(&space.iter().cloned().collect()));
        for schedule in space {
            prop_assert!(edges_hold(&graph, &schedule.steps, &edges), "{schedule:?}");
            prop_assert_eq!(Schedule::parse(&graph, &schedule.describe(&graph)), Ok(schedule));
        }
    }

    #[test]
    fn the_proof_catches_every_removed_wait_that_the_simulation_does(shape in proptest::collection::vec(any::<(bool, u8)>(), 2..=5)) {
        let (graph, edges) = graph_of(&shape);
        for schedule in all(&graph, Breadth::Classic, 2) {
            for wait in schedule.steps.iter().positions(|step| matches!(step, Step::Wait { .. })) {
                let mut broken = schedule.clone();
                broken.steps.remove(wait);
                prop_assert_eq!(broken.prove(&graph).is_err_and(|why| why.contains("race on")), !edges_hold(&graph, &broken.steps, &edges));
            }
        }
    }
}

fn exchange() -> Graph<'static, ()> {
    let mut graph = Graph::default();
    let pack = graph.device("pack", &[], Access::new(&[], &["out"]), |_| Ok(()));
    let arrived = graph.choice("how", &[], [("posted", true), ("direct", false)], |graph, is_posted| {
        if !is_posted {
            return graph.device("swap", &[pack], Access::new(&["out"], &["in"]), |_| Ok(()));
        }
        let send = graph.host("send", &[pack], Access::new(&["out"], &[]), || Ok(()));
        let receive = graph.host("receive", &[], Access::new(&[], &["in"]), || Ok(()));
        graph.host("sent", &[send, receive], Access::finishing(send, receive), || Ok(()));
        graph.host("received", &[send, receive], Access::finishing(receive, send), || Ok(()))
    });
    graph.choice("kernel", &[arrived], [("one", ()), ("other", ())], |graph, ()| {
        graph.device("use", &[], Access::new(&["in"], &[]), |_| Ok(()))
    });
    graph
}

#[test]
fn choices_multiply_and_unsafe_schedules_are_named() {
    let graph = exchange();
    let direct = all(&graph, Breadth::Full, 1).into_iter().filter(|it| it.describe(&graph).starts_with("how=direct"));
    assert_eq!(direct.count(), 2);
    let why = |text| Schedule::parse(&graph, text).unwrap_err();
    assert_eq!(why("pack@0 send receive use@0 received sent"), "receive and use race on in");
    assert_eq!(why("pack@0 record(pack) send receive received sent use@0"), "pack and send race on out");
    assert!(
        why("pack@0 send sent receive received use@0").contains("deadlock: every rank waits in sent for a receive")
    );
    assert!(why("how=direct pack@0 wait(pack)@1 swap@1 use@1").contains("before that is recorded"));
    assert_eq!(why("how=direct pack@0 swap@0"), "use must be there once");
    assert_eq!(why("how=other"), "how=other is not available here, only posted, direct");
    assert!(why("replay=graph how=direct pack@0 swap@0 use@0").contains("cannot be replayed"));
}

#[test]
fn each_tree_search_visits_every_schedule_once() {
    let graph = exchange();
    let space = Space::new(&graph, Breadth::Full, 2, false);
    for policy in [Policy::Random, Policy::MinTime, Policy::Coverage] {
        let mut seen = HashSet::new();
        explore(&space, policy, Random::new(1), |path| {
            Ok(seen.insert(space.schedule(path)).then(|| Random::new(2).unit(seen.len() as u64)))
        })
        .unwrap();
        assert_eq!(Some(seen.len()), space.count());
    }
}

/// Slow if a and b share a stream, and slower still if d is then before c. Otherwise it pays to start with e.
fn planted_timings() -> Vec<(String, f64)> {
    let (graph, _) = graph_of(&[(true, 0); 5]);
    let time = |(number, schedule): (usize, &Schedule)| {
        let order = schedule.order();
        let place = |name| order.iter().position(|(op, _)| graph.name(*op) == name).unwrap();
        let base = if order[place("a")].1 != order[place("b")].1 {
            1.0
        } else if place("d") < place("c") {
            2.0
        } else {
            1.4
        };
        (
            schedule.describe(&graph),
            base * (1.0 + 0.01 * (place("e") + place("a")) as f64 + 0.004 * Random::new(3).unit(number as u64)),
        )
    };
    all(&graph, Breadth::Classic, 2).iter().enumerate().map(time).collect()
}

#[test]
fn planted_rules_are_found_and_shuffled_times_have_none() {
    let mut timings = planted_timings();
    let analysis = Analysis::new(timings.clone(), Some(200), Random::new(1)).unwrap();
    assert_eq!((analysis.classes().len(), analysis.accuracy()), (3, Some(1.0)));
    assert!(analysis.to_string().contains("if a and b are not on one stream ("), "{analysis}");
    let times = timings.iter().map(|(_, time)| *time).collect_vec();
    timings
        .iter_mut()
        .zip(0..)
        .for_each(|((_, time), i)| *time = times[Random::new(4).below(i, times.len() as u64) as usize]);
    assert!(Analysis::new(timings, Some(200), Random::new(1)).unwrap().accuracy() < Some(0.6));
}

#[test]
fn one_spread_of_times_has_rules_for_its_fast_end_unless_it_is_noise() {
    let noise = |number: u64| Random::new(5).unit(number);
    let spread = |effect: f64| {
        let time = |((schedule, _), number): ((String, f64), _)| {
            let gain = if schedule.starts_with('e') { effect } else { 0.0 };
            (schedule, (1.0 + 0.4 * noise(number) * (1.0 - 0.8 * gain) + 0.08 * (effect - gain)).powi(2))
        };
        Analysis::new(planted_timings().into_iter().zip(0..).map(time).collect(), None, Random::new(1)).unwrap()
    };
    assert_eq!((spread(0.0).classes().len(), spread(0.0).accuracy()), (1, None));
    assert!(spread(1.0).classes().len() == 1 && spread(1.0).to_string().contains("fifth:\n    if "), "{}", spread(1.0));
}

#[test]
fn following_the_least_time_beats_chance() {
    let timings = planted_timings();
    let total = |policy| (0..30).map(|seed| replay(&timings, policy, 25, Random::new(seed))).sum::<f64>();
    assert!(total(Policy::MinTime) < total(Policy::Random));
}

#[test]
fn tenzings_rows_become_schedules() {
    let row = r#"7|1e-5|2e-5|3e-5|4e-5|5e-5|0|{"name":"start"}|{"name":"Scatter","stream":1}|{"event":0,"kind":"CudaEventRecord","name":"CER-anon","stream":1}|{"event":0,"kind":"CudaStreamWaitEvent","name":"CSWE-anon","stream":0}|{"name":"y","stream":0}|{"name":"end"}"#;
    assert_eq!(parse_tenzing(row), Ok(("Scatter@0 record(Scatter) wait(Scatter)@1 y@1".into(), 2e-5)));
    assert!(parse_tenzing(&row[..60]).is_err() && parse_tenzing("1,2,3").is_err());
}
