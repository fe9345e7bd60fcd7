//! What differs around two sets of results, and so may explain a change.

use std::collections::HashSet;

use itertools::Itertools;
use shakedown_report::counted;

use super::matching::Pair;
use crate::abridged;
use crate::results::{Place, Repeat, Results, environment};

/// The aspect, what only the baseline had, and what only the new results have.
pub type Difference = [String; 3];

pub fn differences(sides: [&Results; 2], pairs: &[Pair]) -> Vec<Difference> {
    let [old, new] = sides.map(|side| environment(&side.runs));
    let only = |own: &[String], other: &[String]| {
        let other: HashSet<_> = other.iter().collect();
        abridged(&own.iter().filter(|value| !other.contains(value)).collect_vec())
    };
    // A side that says nothing of any other aspect has not looked.
    const MAY_BE_NONE: [&str; 5] = ["GPU", "driver", "MPI", "modules", "variables"];
    let have_run = sides.iter().all(|side| side.runs.iter().any(|run| !run.places.is_empty()));
    let aspects = old.iter().zip(new.values()).filter(|((aspect, old), new)| {
        !(old.is_empty() || new.is_empty()) || (have_run && MAY_BE_NONE.contains(aspect))
    });
    let overall = aspects.map(|((aspect, old), new)| [aspect.to_string(), only(old, new), only(new, old)]);

    let matched = pairs.iter().filter(|pair| !pair.iter().flatten().any(|case| case.is_stand_in()));
    let matched = matched.filter_map(|&[old, new]| Some([old?.latest(), new?.latest()])).collect_vec();
    let of_cases = matched.iter().flat_map(|&pair| methods(pair).into_iter().chain(placement(pair)));
    let of_cases = of_cases.filter(|[aspect, ..]| aspect != "backend").counts().into_iter().sorted();
    let of_cases =
        of_cases.map(|([aspect, old, new], count)| [format!("{aspect}, in {}", counted(count, "case")), old, new]);
    let or_none = |text: String| if text.is_empty() { "none".into() } else { text };
    overall.chain(of_cases).filter(|[_, old, new]| old != new).map(|difference| difference.map(or_none)).collect()
}

fn methods(pair: [Repeat; 2]) -> Vec<Difference> {
    let [old, new] = pair.map(Repeat::method);
    let changed = old.iter().chain(&new).filter(|field| !(old.contains(field) && new.contains(field)));
    let difference = |name: &str| {
        let [old, new] =
            [&old, &new].map(|side| side.iter().find(|field| field.0 == name).map(|field| field.1.to_string()));
        [name.into(), old.unwrap_or_default(), new.unwrap_or_default()]
    };
    changed.map(|(name, _)| *name).unique().map(difference).collect()
}

/// The first rank that has moved within its node. Hosts differ from job to job, and are listed by themselves.
fn placement([old, new]: [Repeat; 2]) -> Option<Difference> {
    let describe = |repeat: Repeat, rank: usize| {
        let Place { host, cores, gpu, .. } = &repeat.run.places[rank];
        let is_first = rank == 0 || repeat.run.places[rank - 1].host != *host;
        let parts = [(true, format!("rank {rank} on cores {cores}")), (!gpu.is_empty(), format!("and {gpu}"))];
        let node = (is_first && rank > 0, "of the next node".into());
        parts.into_iter().chain([node]).filter(|(applies, _)| *applies).map(|(_, part)| part).join(" ")
    };
    let ranks = 0..if old.run.places == new.run.places { 0 } else { old.run.places.len().min(new.run.places.len()) };
    ranks.map(|rank| ["placement".into(), describe(old, rank), describe(new, rank)]).find(|[_, old, new]| old != new)
}
