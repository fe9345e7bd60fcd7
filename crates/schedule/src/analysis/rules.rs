//! A small decision tree on yes-or-no facts about schedules. Each leaf is a design rule.
//!
//! The tree grows best split first up to a number of leaves, and repeats exactly, which the crates at hand do not offer.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::{self, Display};

use itertools::Itertools;

use crate::text::{Word, argument, words};

const MOST_LEAVES: usize = 12;
const LEAST_IN_A_LEAF: usize = 2;

/// Simpler kinds come first, and so win ties.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Fact<'a> {
    Pick(&'a str, &'a str),
    /// The second starts only once the first, a device operation, is complete.
    Awaits(&'a str, &'a str),
    SameStream(&'a str, &'a str),
    Before(&'a str, &'a str),
    /// The same, where one of the two is a record or a wait.
    SyncBefore(&'a str, &'a str),
}

fn facts(schedule: &str) -> BTreeSet<Fact<'_>> {
    let (mut facts, mut steps) = (BTreeSet::new(), Vec::new());
    words(schedule).for_each(|word| match word {
        Word::Pick(choice, option) => _ = facts.insert(Fact::Pick(choice, option)),
        Word::Step(step, stream) => steps.push((step, stream)),
    });
    facts.extend(awaited(&steps));
    for [&(first, on), &(second, also_on)] in steps.iter().array_combinations() {
        if first.contains('(') || second.contains('(') {
            facts.insert(Fact::SyncBefore(first, second));
        } else {
            facts.insert(Fact::Before(first, second));
            facts.extend(
                (on.is_some() && on == also_on).then(|| Fact::SameStream(first.min(second), first.max(second))),
            );
        }
    }
    facts
}

/// What stream order, records and waits make each operation wait for.
fn awaited<'a>(steps: &[(&'a str, Option<usize>)]) -> Vec<Fact<'a>> {
    let (mut complete, mut events, mut facts) = (HashMap::<_, BTreeSet<&str>>::new(), HashMap::new(), Vec::new());
    for &(step, place) in steps {
        let at = |place| {
            [None, place].iter().filter_map(|place| complete.get(place)).flatten().copied().collect::<BTreeSet<_>>()
        };
        if let Some(op) = argument(step, "record") {
            events.insert(op, at(steps.iter().find(|(name, _)| *name == op).and_then(|(_, stream)| *stream)));
        } else if let Some(op) = argument(step, "wait") {
            complete.entry(place).or_default().extend(events.get(op).into_iter().flatten());
        } else {
            facts.extend(at(place).into_iter().map(|earlier| Fact::Awaits(earlier, step)));
            complete.entry(place).or_default().extend(place.map(|_| step));
        }
    }
    facts
}

impl Fact<'_> {
    fn in_words(self, holds: bool) -> String {
        let plain = |step: &str| match (argument(step, "wait"), argument(step, "record")) {
            (Some(op), _) => format!("a wait for {op}"),
            (_, Some(op)) => format!("the record of {op}"),
            _ => step.into(),
        };
        let not = if holds { "" } else { "not " };
        match self {
            Self::Pick(choice, option) => format!("{choice} is {not}{option}"),
            Self::Awaits(a, b) => format!("{b} {} for {a}", if holds { "waits" } else { "does not wait" }),
            Self::SameStream(a, b) => format!("{a} and {b} are {not}on one stream"),
            Self::Before(a, b) | Self::SyncBefore(a, b) => format!("{} is {not}before {}", plain(a), plain(b)),
        }
    }
}

type Example<'a> = (BTreeSet<Fact<'a>>, usize);

struct Leaf<'a, 'e> {
    conditions: Vec<(Fact<'a>, bool)>,
    examples: Vec<&'e Example<'a>>,
}

type Counts = BTreeMap<usize, usize>;

/// The entropy of some classes, times their number.
fn disorder(counts: impl Iterator<Item = usize> + Clone) -> f64 {
    let total = counts.clone().sum::<usize>() as f64;
    counts.filter(|&count| count > 0).map(|count| count as f64 * (total / count as f64).ln()).sum()
}

impl<'a> Leaf<'a, '_> {
    fn counts(&self) -> Counts {
        self.examples.iter().map(|(_, class)| *class).counts().into_iter().collect()
    }

    /// The commonest, and how many have it.
    fn class(&self) -> (usize, usize) {
        self.counts().into_iter().max_by_key(|(_, count)| *count).unwrap_or_default()
    }

    /// The fact that tells most about the classes, and how much.
    fn best_split(&self) -> Option<(f64, Fact<'a>)> {
        let (all, mut with) = (self.counts(), HashMap::<_, Counts>::new());
        for (facts, class) in &self.examples {
            facts.iter().for_each(|&fact| *with.entry(fact).or_default().entry(*class).or_default() += 1);
        }
        let gain = |(fact, yes): (Fact<'a>, Counts)| {
            let no = all.iter().map(|(class, count)| count - yes.get(class).unwrap_or(&0));
            let smaller = no.clone().sum::<usize>().min(yes.values().sum());
            let gain = disorder(all.values().copied()) - disorder(yes.values().copied()) - disorder(no);
            (smaller >= LEAST_IN_A_LEAF && gain > 1.0).then_some(((gain * 1e6).round(), fact))
        };
        with.into_iter().filter_map(gain).max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1)))
    }
}

pub(super) struct Rules {
    /// Each rule's class and its words, the widest first.
    rules: Vec<(usize, String)>,
    fitted: usize,
    held_out: usize,
    pub accuracy: f64,
}

impl Rules {
    /// Each example is a schedule and its class.
    pub fn fit(fitted: &[(&str, usize)], held_out: &[(&str, usize)]) -> Self {
        let examples = fitted.iter().map(|&(schedule, class)| (facts(schedule), class)).collect_vec();
        let mut leaves = vec![Leaf { conditions: Vec::new(), examples: examples.iter().collect() }];
        let mut splits = vec![leaves[0].best_split()];
        while leaves.len() < MOST_LEAVES {
            let candidates = splits.iter().enumerate().filter_map(|(number, split)| Some((number, (*split)?)));
            let Some((number, (_, fact))) = candidates.max_by(|a, b| a.1.0.total_cmp(&b.1.0)) else { break };
            let (parent, _) = (leaves.remove(number), splits.remove(number));
            for holds in [true, false] {
                let examples =
                    parent.examples.iter().copied().filter(|(facts, _)| facts.contains(&fact) == holds).collect();
                leaves.push(Leaf { conditions: [&parent.conditions[..], &[(fact, holds)]].concat(), examples });
                splits.push(leaves[leaves.len() - 1].best_split());
            }
        }
        merge_alike(&mut leaves);

        let classes = leaves.iter().map(|leaf| leaf.class().0).collect_vec();
        let is_right = |&&(schedule, class): &&(&str, usize)| {
            let facts = facts(schedule);
            let leaf = leaves
                .iter()
                .position(|leaf| leaf.conditions.iter().all(|(fact, holds)| facts.contains(fact) == *holds));
            leaf.map(|leaf| classes[leaf]) == Some(class)
        };
        let accuracy = held_out.iter().filter(is_right).count() as f64 / held_out.len() as f64;
        let in_words = |leaf: &Leaf| {
            let ((class, right), conditions) =
                (leaf.class(), leaf.conditions.iter().map(|(fact, holds)| fact.in_words(*holds)).join(", and "));
            (class, format!("if {conditions} ({right} of {})", leaf.examples.len()))
        };
        let widest_first = leaves
            .iter()
            .filter(|leaf| !leaf.conditions.is_empty())
            .sorted_by_key(|leaf| usize::MAX - leaf.examples.len());
        Self { rules: widest_first.map(in_words).collect(), fitted: fitted.len(), held_out: held_out.len(), accuracy }
    }

    pub fn of_class(&self, class: usize) -> impl Iterator<Item = &String> {
        self.rules.iter().filter(move |(own, _)| *own == class).map(|(_, rule)| rule)
    }
}

/// Undoes the splits whose two sides give the same class, and so only lengthen the rules.
fn merge_alike(leaves: &mut Vec<Leaf>) {
    let are_twins = |a: &Leaf, b: &Leaf| {
        let stem = |leaf: &Leaf| leaf.conditions.len().saturating_sub(1);
        a.conditions[..stem(a)] == b.conditions[..stem(b)] && a.class().0 == b.class().0
    };
    while let Some([first, second]) =
        (0..leaves.len()).array_combinations().find(|&[a, b]| are_twins(&leaves[a], &leaves[b]))
    {
        let twin = leaves.remove(second);
        leaves[first].conditions.pop();
        leaves[first].examples.extend(twin.examples);
    }
}

impl Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (fitted, held_out, percent) = (self.fitted, self.held_out, 100.0 * self.accuracy);
        write!(
            f,
            "These rules were fitted to {fitted} schedules, and are right for {percent:.1}% of the {held_out} held out."
        )
    }
}
