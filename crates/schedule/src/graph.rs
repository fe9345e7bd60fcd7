//! Operations and their dependencies.

use shakedown_backend::Result;

/// An operation of a [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Op(pub(crate) usize);

/// A set of operations, one bit each.
pub(crate) type OpSet = u64;

impl Op {
    pub(crate) fn bit(self) -> OpSet {
        1 << self.0
    }
}

type Queue<'a, S> = Box<dyn Fn(&S) -> Result<()> + 'a>;

pub(crate) enum Action<'a, S> {
    Host(Box<dyn Fn() -> Result<()> + 'a>),
    Device(Queue<'a, S>),
}

struct Node<'a, S> {
    name: &'static str,
    after: OpSet,
    action: Action<'a, S>,
}

/// A program for streams of type `S`. An operation can only follow earlier ones, so there are no cycles.
pub struct Graph<'a, S>(Vec<Node<'a, S>>);

impl<S> Default for Graph<'_, S> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'a, S> Graph<'a, S> {
    /// Adds an operation that is complete when `run` returns.
    pub fn host(&mut self, name: &'static str, after: &[Op], run: impl Fn() -> Result<()> + 'a) -> Op {
        self.add(name, after, Action::Host(Box::new(run)))
    }

    /// Adds an operation that queues work on the stream that it is given.
    pub fn device(&mut self, name: &'static str, after: &[Op], queue: impl Fn(&S) -> Result<()> + 'a) -> Op {
        self.add(name, after, Action::Device(Box::new(queue)))
    }

    fn add(&mut self, name: &'static str, after: &[Op], action: Action<'a, S>) -> Op {
        assert!(self.0.len() < OpSet::BITS as usize, "a graph has at most {} operations", OpSet::BITS);
        self.0.push(Node { name, after: after.iter().fold(0, |set, op| set | op.bit()), action });
        Op(self.0.len() - 1)
    }

    pub fn ops(&self) -> impl DoubleEndedIterator<Item = Op> + use<S> {
        (0..self.0.len()).map(Op)
    }

    pub fn name(&self, op: Op) -> &'static str {
        self.0[op.0].name
    }

    pub fn is_on_device(&self, op: Op) -> bool {
        matches!(self.action(op), Action::Device(_))
    }

    pub(crate) fn after(&self, op: Op) -> OpSet {
        self.0[op.0].after
    }

    pub(crate) fn action(&self, op: Op) -> &Action<'a, S> {
        &self.0[op.0].action
    }
}
