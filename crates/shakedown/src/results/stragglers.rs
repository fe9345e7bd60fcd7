//! Ranks and nodes that are slower than their peers.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use itertools::Itertools;
use shakedown_report::{counted, lower_median};

use super::{Case, Repeat, items, positive};

/// A straggler takes this many times as long as its typical peer.
const SLOW: f64 = 1.15;

/// Each culprit's name, and how many times as long it took.
fn in_repeat(Repeat { record, run }: Repeat) -> Vec<(String, f64)> {
    let times = items(&record["rank_seconds"]).iter().filter_map(positive).collect_vec();
    let has_idle_ranks = record["pairs"].as_u64().is_some_and(|pairs| 2 * pairs < times.len() as u64);
    if times.len() < 2 || record["mode"] == "server" || has_idle_ranks {
        return Vec::new();
    }
    let (typical, host) = (lower_median(&times), |rank: usize| run.places.get(rank).map(|place| &place.host));
    let nodes: BTreeMap<_, _> = (0..times.len()).into_group_map_by(|&rank| host(rank)).into_iter().collect();
    // Ranks that share a device may finish one after another.
    let turns = if run.is_sharing { times.len().div_ceil(run.devices.max(1)) } else { 1 };
    let (mut found, least) = (Vec::new(), SLOW * turns as f64);
    for (host, ranks) in &nodes {
        let slow = ranks.iter().map(|&rank| (rank, times[rank] / typical)).filter(|(_, ratio)| *ratio > least);
        let slow = slow.collect_vec();
        match host.filter(|_| slow.len() == ranks.len()) {
            Some(host) => found.push((format!("node {host}"), lower_median(&slow.iter().map(|it| it.1).collect_vec()))),
            None => found.extend(slow.into_iter().map(|(rank, ratio)| {
                let place = run.places.get(rank).map(|place| match place.gpu.as_str() {
                    "" => format!(" on {} (cores {})", place.host, place.cores),
                    gpu => format!(" on {} ({gpu}{})", place.host, if run.is_sharing { ", shared" } else { "" }),
                });
                (format!("rank {rank}{}", place.unwrap_or_default()), ratio)
            })),
        }
    }
    found
}

/// A sentence for each that is slow in every repeat of some case.
pub fn stragglers(cases: &[Case]) -> Vec<String> {
    let mut culprits = IndexMap::<_, Vec<_>>::new();
    for case in cases.iter().filter(|case| case.latest().run.places.len() != 1) {
        let found = case.right().flat_map(in_repeat).into_group_map().into_iter();
        for (name, ratios) in
            found.filter(|(_, ratios)| ratios.len() == case.right().count()).sorted_by(|a, b| a.0.cmp(&b.0))
        {
            culprits.entry(name).or_default().push((lower_median(&ratios), &case.label));
        }
    }
    let sentence = |(name, found): (String, Vec<(f64, &String)>)| {
        let (ratio, label) = found.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
        let cases = counted(found.len(), "case");
        Some(format!("{name} is slower than its peers in {cases}: {ratio:.2} times as long in {label}"))
    };
    culprits.into_iter().filter_map(sentence).collect()
}
