//! Monte Carlo tree search. No leaf is measured twice.

use itertools::Itertools;
use shakedown_backend::{Random, Result};

/// Decisions that end in something to measure.
pub trait Tree {
    type Move: Clone + PartialEq;

    /// What can follow `path`. Nothing can at a leaf.
    fn moves(&self, path: &[Self::Move]) -> Vec<Self::Move>;
}

/// Which branches are worth more visits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Policy {
    Random,
    /// Those whose best time is near the best of all.
    MinTime,
    /// Those whose times span most of their parent's range.
    Coverage,
}

/// UCT's weight on how little a branch has been visited. Values are from 0 to 1.
const EXPLORATION: f64 = 0.75;
/// How often `MinTime` does as the fastest path did, where it has nothing else to go by.
const IMITATION: f64 = 0.9;

struct Node<M> {
    /// Each move, and its node once it has been tried.
    children: Vec<(M, Option<usize>)>,
    visits: usize,
    least: f64,
    most: f64,
    is_spent: bool,
}

impl<M> Node<M> {
    fn new(moves: Vec<M>) -> Self {
        let children = moves.into_iter().map(|next| (next, None)).collect();
        Self { children, visits: 0, least: f64::INFINITY, most: 0.0, is_spent: false }
    }
}

/// Measures leaves until there are none left, or `measure` returns `None`.
pub fn explore<T: Tree>(
    tree: &T,
    policy: Policy,
    random: Random,
    mut measure: impl FnMut(&[T::Move]) -> Result<Option<f64>>,
) -> Result<()> {
    let (mut nodes, mut times, mut fastest) = (vec![Node::new(tree.moves(&[]))], Vec::<f64>::new(), Vec::new());
    let mut draws = (0..).map(|index| random.unit(index));
    while !nodes[0].is_spent {
        let (mut path, mut visited, mut at) = (Vec::new(), vec![0], 0);
        while !nodes[at].children.is_empty() {
            let parent = &nodes[at];
            // By rank, so that a few very slow schedules do not make all the others look alike.
            let nearness = |node: &Node<_>| {
                1.0 - times.partition_point(|&time| time < node.least) as f64 / times.len().max(1) as f64
            };
            let imitates = policy == Policy::MinTime && draws.next() < Some(IMITATION);
            let mut score = |(next, child): &(T::Move, Option<usize>)| {
                let child = child.map(|child| &nodes[child]);
                let bonus = EXPLORATION
                    * ((1.0 + parent.visits as f64).ln() / child.map_or(0.5, |child| child.visits as f64)).sqrt();
                let worth = match (policy, child) {
                    (Policy::Random, _) => 0.0,
                    (Policy::MinTime, Some(child)) => nearness(child) + bonus,
                    (Policy::MinTime, None) => nearness(parent) + bonus,
                    (Policy::Coverage, Some(child)) if child.visits > 1 => {
                        (child.most - child.least) / (parent.most - parent.least).max(f64::MIN_POSITIVE) + bonus
                    }
                    (Policy::Coverage, _) => 1.0 + bonus,
                };
                let precedent = fastest
                    .iter()
                    .position(|taken| imitates && taken == next)
                    .map_or(0, |position| fastest.len() - position);
                (worth, precedent, draws.next())
            };
            let open = parent
                .children
                .iter()
                .enumerate()
                .filter(|(_, (_, child))| child.is_none_or(|child| !nodes[child].is_spent));
            let scored = open.map(|(number, child)| (score(child), number)).collect_vec();
            let (_, chosen) = scored
                .into_iter()
                .max_by(|a, b| a.partial_cmp(b).expect("no score is NaN"))
                .expect("a node that is not spent has an open child");
            let (next, child) = parent.children[chosen].clone();
            path.push(next);
            let child = child.unwrap_or_else(|| {
                nodes.push(Node::new(tree.moves(&path)));
                nodes.len() - 1
            });
            nodes[at].children[chosen].1 = Some(child);
            at = child;
            visited.push(child);
        }
        let Some(time) = measure(&path)? else { break };
        if time < nodes[0].least {
            fastest = path;
        }
        times.insert(times.partition_point(|&known| known < time), time);
        for &number in visited.iter().rev() {
            let is_spent =
                nodes[number].children.iter().all(|(_, child)| child.is_some_and(|child| nodes[child].is_spent));
            let node = &mut nodes[number];
            (node.visits, node.least, node.most, node.is_spent) =
                (node.visits + 1, node.least.min(time), node.most.max(time), is_spent);
        }
    }
    Ok(())
}
