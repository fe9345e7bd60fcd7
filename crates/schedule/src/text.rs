//! A schedule as words: `route=ipc Pack@0 record(Pack) yl@1 wait(Pack) PostSend ... wait(yl)@0 y@0`.
//!
//! The picks come first, and then the steps. `@` gives a stream; a step without one is the host's.

use itertools::Itertools;

use crate::graph::{Pick, members};
use crate::schedule::synchronised;
use crate::{Graph, Schedule, Step};

const REPLAYED: &str = "replay=graph";
const MOST_STREAMS: usize = 64;

/// One word of a schedule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Word<'a> {
    Pick(&'a str, &'a str),
    /// What is done, and its stream.
    Step(&'a str, Option<usize>),
}

pub(crate) fn words(text: &str) -> impl Iterator<Item = Word<'_>> {
    text.split_whitespace().map(|word| match (word.split_once('='), word.rsplit_once('@')) {
        (Some((choice, option)), _) => Word::Pick(choice, option),
        (_, Some((name, stream))) if stream.parse::<usize>().is_ok_and(|stream| stream < MOST_STREAMS) => {
            Word::Step(name, stream.parse().ok())
        }
        _ => Word::Step(word, None),
    })
}

/// The operation in a step such as `wait(Pack)`.
pub(crate) fn argument<'a>(step: &'a str, verb: &str) -> Option<&'a str> {
    step.strip_prefix(verb)?.strip_prefix('(')?.strip_suffix(')')
}

impl Schedule {
    /// Each choice that it has made, and the option.
    pub fn choices<'g, S>(&self, graph: &'g Graph<S>) -> Vec<(&'g str, &'g str)> {
        let named =
            |&(choice, option): &Pick| (graph.choices[choice].name, graph.choices[choice].options[option].as_str());
        self.picks.iter().map(named).chain(REPLAYED.split_once('=').filter(|_| self.is_replayed)).collect()
    }

    pub fn step_words<S>(&self, graph: &Graph<S>) -> Vec<String> {
        let on = |what: String, stream: Option<usize>| stream.map_or(what.clone(), |stream| format!("{what}@{stream}"));
        let word = |step: &Step| match *step {
            Step::Run((op, stream)) => on(graph.name(op).into(), stream),
            Step::Record { op, .. } => format!("record({})", graph.name(op)),
            Step::Wait { op, waiter } => on(format!("wait({})", graph.name(op)), waiter),
        };
        self.steps.iter().map(word).collect()
    }

    /// One line. It leaves out picks that are all of first options, and records and waits that are all in their usual places.
    pub fn describe<S>(&self, graph: &Graph<S>) -> String {
        let is_usual = self.steps == synchronised(graph, &self.order());
        let is_default = self.picks.iter().all(|&(_, option)| option == 0) && !self.is_replayed;
        let picks = self
            .choices(graph)
            .into_iter()
            .filter(|_| !is_default)
            .map(|(choice, option)| format!("{choice}={option}"));
        let steps = self.step_words(graph).into_iter().zip(&self.steps);
        picks.chain(steps.filter(|(_, step)| !is_usual || matches!(step, Step::Run(_))).map(|(word, _)| word)).join(" ")
    }

    /// Reads a schedule, and proves it safe. A choice that is left out takes its first option, and a schedule with no
    /// records or waits gets the usual ones.
    pub fn parse<S>(graph: &Graph<S>, text: &str) -> Result<Self, String> {
        let (picks, is_replayed) = (parse_picks(graph, text)?, text.split_whitespace().any(|word| word == REPLAYED));
        let active = members(graph.active(&picks));
        let find = |name: &str| {
            let known = || active.clone().map(|op| graph.name(op)).join(", ");
            active
                .clone()
                .find(|&op| graph.name(op) == name)
                .ok_or_else(|| format!("`{name}` is not one of its operations: {}", known()))
        };
        let (mut steps, mut order) = (Vec::new(), Vec::new());
        for word in words(text) {
            let Word::Step(step, stream) = word else { continue };
            if step.contains('@') {
                return Err(format!("in {step}, a stream is a number from 0 to {}", MOST_STREAMS - 1));
            }
            steps.push(if let Some(name) = argument(step, "record") {
                let op = find(name)?;
                let stream = order.iter().find(|(placed, _)| *placed == op).and_then(|(_, stream)| *stream);
                Step::Record {
                    op,
                    stream: stream
                        .ok_or_else(|| format!("{step} must come after {name}, which must be on a stream"))?,
                }
            } else if let Some(name) = argument(step, "wait") {
                Step::Wait { op: find(name)?, waiter: stream }
            } else if graph.is_on_device(find(step)?) == stream.is_some() {
                order.push((find(step)?, stream));
                Step::Run(order[order.len() - 1])
            } else {
                return Err(format!(
                    "{step} {}",
                    if stream.is_some() { "runs on the host, so it has no stream" } else { "needs a stream, as in @0" }
                ));
            });
        }
        let streams = crate::schedule::streams_in(&order);
        if steps.iter().any(|step| matches!(step, Step::Wait { waiter: Some(stream), .. } if *stream >= streams)) {
            return Err("a stream waits that has no operation".into());
        }
        let schedule = Self {
            picks,
            steps: if steps.len() == order.len() { synchronised(graph, &order) } else { steps },
            is_replayed,
        };
        schedule.prove(graph).map(|()| schedule)
    }
}

fn parse_picks<S>(graph: &Graph<S>, text: &str) -> Result<Vec<Pick>, String> {
    let given = words(text)
        .filter_map(|word| if let Word::Pick(choice, option) = word { Some((choice, option)) } else { None });
    let (mut given, mut picks) =
        (given.filter(|&pick| Some(pick) != REPLAYED.split_once('=')).collect_vec(), Vec::new());
    while let Some(number) = graph.next_choice(&picks) {
        let choice = &graph.choices[number];
        let wanted = given.iter().position(|(name, _)| *name == choice.name).map(|at| given.remove(at).1);
        let option = wanted.map_or(Some(0), |wanted| choice.options.iter().position(|option| option == wanted));
        let missing = || {
            format!(
                "{}={} is not available here, only {}",
                choice.name,
                wanted.unwrap_or_default(),
                choice.options.join(", ")
            )
        };
        picks.push((number, option.ok_or_else(missing)?));
    }
    given.first().map_or(Ok(picks), |(choice, option)| Err(format!("{choice}={option} is not a choice that it has")))
}
