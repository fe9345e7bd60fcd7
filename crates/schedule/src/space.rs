//! A space of schedules, as a tree of decisions: the picks, then the order and streams, then the synchronisation.
//!
//! No two leaves are equivalent. Streams are numbered in order of first use. Records and waits that fall between the
//! same two operations have one order, as do the records of a stream. Replayed schedules differ in what may overlap.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::ControlFlow;

use itertools::Itertools;

use crate::graph::{OpSet, Pick, members};
use crate::schedule::{streams_in, synchronised};
use crate::{Graph, Placed, Schedule, Step, Tree};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Breadth {
    /// Order and streams.
    Classic,
    /// Also where each record and wait goes.
    Syncs,
    /// Also the choices, and replay.
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Move {
    Pick(Pick),
    /// One of the replayed schedules, by number.
    Replay(usize),
    Place(Placed),
    /// How many operations come before the next record or wait.
    Gap(usize),
}

pub struct Space<'a, S> {
    graph: &'a Graph<'a, S>,
    breadth: Breadth,
    streams: usize,
    can_replay: bool,
    pinned: Vec<Pick>,
    replays: RefCell<HashMap<OpSet, Vec<Vec<Placed>>>>,
}

/// Whether an operation is on the device, whether it is replayable, and the positions of those that it follows.
type Outline = (bool, bool, Vec<usize>);

/// The decisions of a path, by kind.
#[derive(Default)]
struct Decisions {
    picks: Vec<Pick>,
    replay: Option<usize>,
    order: Vec<Placed>,
    gaps: Vec<usize>,
}

impl Decisions {
    fn of(path: &[Move]) -> Self {
        let mut this = Self::default();
        path.iter().for_each(|step| match *step {
            Move::Pick(pick) => this.picks.push(pick),
            Move::Replay(number) => this.replay = Some(number),
            Move::Place(placed) => this.order.push(placed),
            Move::Gap(gap) => this.gaps.push(gap),
        });
        this
    }
}

/// The records and then the waits of some steps, each with the number of operations before it.
fn syncs_of(steps: &[Step]) -> Vec<(Step, usize)> {
    let gap = |at: usize| steps[..at].iter().filter(|step| matches!(step, Step::Run(_))).count();
    let syncs =
        steps.iter().enumerate().filter(|(_, step)| !matches!(step, Step::Run(_))).map(|(at, &step)| (step, gap(at)));
    syncs.sorted_by_key(|(step, _)| matches!(step, Step::Wait { .. })).collect()
}

impl<'a, S> Space<'a, S> {
    pub fn new(graph: &'a Graph<'a, S>, breadth: Breadth, streams: usize, can_replay: bool) -> Self {
        Self { graph, breadth, streams, can_replay, pinned: Vec::new(), replays: RefCell::default() }
    }

    /// Below `Full`, the picks are those of `model`, and not the first options.
    pub fn like(self, model: &Schedule) -> Self {
        Self { pinned: model.picks.clone(), ..self }
    }

    /// The schedule at a leaf.
    pub fn schedule(&self, path: &[Move]) -> Schedule {
        let Decisions { picks, replay, order, gaps } = Decisions::of(path);
        let order = replay.map_or(order, |number| self.replays.borrow()[&self.graph.active(&picks)][number].clone());
        let mut steps = synchronised(self.graph, &order);
        if !gaps.is_empty() {
            let syncs = syncs_of(&steps).into_iter().zip(gaps).map(|((step, _), gap)| (2 * gap, step));
            let runs = order.iter().enumerate().map(|(position, &placed)| (2 * position + 1, Step::Run(placed)));
            steps = syncs.chain(runs).sorted_by_key(|(key, _)| *key).map(|(_, step)| step).collect();
        }
        Schedule { picks, steps, is_replayed: replay.is_some() }
    }

    /// Every schedule, unless there are more than `most`.
    pub fn list(&self, most: usize) -> Option<Vec<Schedule>> {
        let mut all = Vec::new();
        let keep = &mut |path: &[Move]| {
            all.push(self.schedule(path));
            if all.len() > most { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        self.each_leaf(&mut Vec::new(), keep).is_continue().then_some(all)
    }

    /// How many schedules there are, unless that takes too long to find.
    pub fn count(&self) -> Option<usize> {
        self.count_below(&mut Vec::new(), &mut HashMap::new(), &mut 300_000)
    }

    /// Picks that only swap one operation for a like one have the same number of schedules.
    fn count_below(
        &self,
        path: &mut Vec<Move>,
        known: &mut HashMap<Vec<Outline>, usize>,
        effort: &mut usize,
    ) -> Option<usize> {
        let picks = Decisions::of(path).picks;
        if self.graph.next_choice(&picks).is_some() {
            return self
                .moves(path)
                .into_iter()
                .map(|pick| self.count_below(&mut [&path[..], &[pick]].concat(), known, effort))
                .sum();
        }
        let ops = members(self.graph.active(&picks));
        let outline = |op| {
            let after = ops.clone().positions(|earlier| self.graph.node(op).after & earlier.bit() != 0).collect();
            (self.graph.is_on_device(op), self.graph.node(op).access.is_replayable, after)
        };
        let shape = ops.clone().map(outline).collect_vec();
        if let Some(&count) = known.get(&shape) {
            return Some(count);
        }
        let before = *effort;
        let spend = &mut |_: &[Move]| {
            *effort = effort.saturating_sub(1);
            if *effort > 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        self.each_leaf(path, spend).continue_value()?;
        Some(*known.entry(shape).or_insert(before - *effort))
    }

    fn each_leaf(&self, path: &mut Vec<Move>, visit: &mut impl FnMut(&[Move]) -> ControlFlow<()>) -> ControlFlow<()> {
        let moves = self.moves(path);
        if moves.is_empty() {
            return visit(path);
        }
        moves.into_iter().try_for_each(|next| {
            path.push(next);
            let flow = self.each_leaf(path, visit);
            path.pop();
            flow
        })
    }

    fn placements(&self, active: OpSet, order: &[Placed]) -> Vec<Placed> {
        let left = active & !order.iter().map(|(op, _)| op.bit()).sum::<OpSet>();
        let streams = (0..self.streams.min(streams_in(order) + 1)).map(Some);
        let places = |op| {
            if self.graph.is_on_device(op) {
                streams.clone().map(|stream| (op, stream)).collect()
            } else {
                vec![(op, None)]
            }
        };
        members(left).filter(|&op| self.graph.node(op).after & left == 0).flat_map(places).collect()
    }

    /// A replay keeps only what comes before what, so one order stands for all that agree on that.
    fn replay_count(&self, picks: &[Pick]) -> usize {
        const MOST_ORDERS: usize = 10_000;
        let active = self.graph.active(picks);
        if !self.can_replay || self.breadth < Breadth::Full || !self.graph.is_replayable(active) {
            return 0;
        }
        let distinct = || {
            let (classic, mut orders) = (
                Self { pinned: picks.into(), ..Self::new(self.graph, Breadth::Classic, self.streams, false) },
                Vec::new(),
            );
            let _ = classic.each_leaf(&mut Vec::new(), &mut |path| {
                orders.push(classic.schedule(path));
                if orders.len() < MOST_ORDERS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            let overlaps =
                |schedule: &Schedule| schedule.complete_before(self.graph).into_iter().flatten().sorted().collect_vec();
            orders.into_iter().unique_by(overlaps).map(|schedule| schedule.order()).collect()
        };
        self.replays.borrow_mut().entry(active).or_insert_with(distinct).len()
    }

    /// Where the next record or wait can go: a record up to its first wait, and a wait from its record on.
    fn gaps(&self, order: &[Placed], gaps: &[usize]) -> Vec<Move> {
        let syncs = syncs_of(&synchronised(self.graph, order));
        let placed = || syncs.iter().zip(gaps).map(|((step, _), &gap)| (*step, gap));
        let range = match syncs.get(gaps.len()) {
            Some(&(Step::Record { op, stream }, first)) => {
                let on_stream = |step: &Step| matches!(step, Step::Record { stream: other, .. } if *other == stream);
                // It must also leave room for the later records of its stream.
                let is_bound = |awaited| {
                    awaited == op
                        || syncs[gaps.len()..]
                            .iter()
                            .any(|(step, _)| on_stream(step) && *step == Step::Record { op: awaited, stream })
                };
                let waits = syncs.iter().filter(|(step, _)| matches!(*step, Step::Wait { op, .. } if is_bound(op)));
                let earlier = placed().filter(|(step, _)| on_stream(step)).map(|(_, gap)| gap);
                earlier.fold(first, usize::max)..=waits.map(|(_, gap)| *gap).min().unwrap_or(first)
            }
            Some(&(Step::Wait { op, .. }, last)) => {
                placed()
                    .find(|(step, _)| matches!(*step, Step::Record { op: recorded, .. } if recorded == op))
                    .map_or(last, |(_, gap)| gap)..=last
            }
            _ => return Vec::new(),
        };
        range.map(Move::Gap).collect()
    }
}

impl<S> Tree for Space<'_, S> {
    type Move = Move;

    fn moves(&self, path: &[Move]) -> Vec<Move> {
        let Decisions { picks, replay, order, gaps } = Decisions::of(path);
        if let Some(choice) = self.graph.next_choice(&picks) {
            let pinned = self.pinned.iter().find(|(pinned, _)| *pinned == choice).map_or(0, |(_, option)| *option);
            let options = if self.breadth == Breadth::Full {
                0..self.graph.choices[choice].options.len()
            } else {
                pinned..pinned + 1
            };
            return options.map(|option| Move::Pick((choice, option))).collect();
        } else if replay.is_some() {
            return Vec::new();
        }
        let placements = if gaps.is_empty() { self.placements(self.graph.active(&picks), &order) } else { Vec::new() };
        if placements.is_empty() {
            return if self.breadth > Breadth::Classic { self.gaps(&order, &gaps) } else { Vec::new() };
        }
        let replays = if order.is_empty() { self.replay_count(&picks) } else { 0 };
        placements.into_iter().map(Move::Place).chain((0..replays).map(Move::Replay)).collect()
    }
}
