//! Operations, their dependencies, and the choices between them.

use shakedown_backend::Result;

/// One operation of a [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Op(pub(crate) usize);

/// A set of operations, one bit each.
pub(crate) type OpSet = u128;

impl Op {
    pub(crate) fn bit(self) -> OpSet {
        1 << self.0
    }
}

pub(crate) fn members(set: OpSet) -> impl Iterator<Item = Op> + Clone {
    std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)))
        .take_while(|&rest| rest != 0)
        .map(|rest| Op(rest.trailing_zeros() as usize))
}

/// An operation, a compound one or a choice, as something to come after.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ops(OpSet);

/// What an operation touches, from which a schedule is proved safe.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub(crate) reads: Vec<&'static str>,
    pub(crate) writes: Vec<&'static str>,
    pub(crate) finishes: OpSet,
    pub(crate) meets: OpSet,
    pub(crate) is_replayable: bool,
}

impl Access {
    pub fn new(reads: &[&'static str], writes: &[&'static str]) -> Self {
        Self { reads: reads.into(), writes: writes.into(), ..Self::default() }
    }

    /// For the end of a transfer: what `start` touches stays in use until this is done. It blocks until peers, which
    /// run the same schedule, have reached `counterpart`.
    pub fn finishing(start: Ops, counterpart: Ops) -> Self {
        Self { finishes: start.0, meets: counterpart.0, ..Self::default() }
    }

    /// For a device operation that queues the very same work each time, and never makes the host wait.
    pub fn replayable(self) -> Self {
        Self { is_replayable: true, ..self }
    }
}

type Queue<'a, S> = Box<dyn Fn(&S) -> Result<()> + 'a>;

pub(crate) enum Action<'a, S> {
    Host(Box<dyn Fn() -> Result<()> + 'a>),
    Device(Queue<'a, S>),
}

/// A choice, and the number of one of its options.
pub(crate) type Pick = (usize, usize);

pub(crate) struct Node<'a, S> {
    pub name: &'static str,
    pub after: OpSet,
    pub access: Access,
    pub action: Action<'a, S>,
    /// The picks under which it is part of a schedule.
    guard: Vec<Pick>,
}

pub(crate) struct Choice {
    pub name: &'static str,
    pub options: Vec<String>,
    guard: Vec<Pick>,
}

/// A program for streams of type `S`. An operation can only follow earlier ones, so there are no cycles.
pub struct Graph<'a, S> {
    nodes: Vec<Node<'a, S>>,
    pub(crate) choices: Vec<Choice>,
    /// What the compound operation or the option that is being built passes on to its parts.
    inherited: OpSet,
    guard: Vec<Pick>,
}

impl<S> Default for Graph<'_, S> {
    fn default() -> Self {
        Self { nodes: Vec::new(), choices: Vec::new(), inherited: 0, guard: Vec::new() }
    }
}

/// Names have no spaces, and are not shared by two operations or two choices that can be in one schedule.
impl<'a, S> Graph<'a, S> {
    /// Adds an operation that is complete when `run` returns.
    pub fn host(
        &mut self,
        name: &'static str,
        after: &[Ops],
        access: Access,
        run: impl Fn() -> Result<()> + 'a,
    ) -> Ops {
        self.add(name, after, access, Action::Host(Box::new(run)))
    }

    /// Adds an operation that queues work on the stream that it is given.
    pub fn device(
        &mut self,
        name: &'static str,
        after: &[Ops],
        access: Access,
        queue: impl Fn(&S) -> Result<()> + 'a,
    ) -> Ops {
        self.add(name, after, access, Action::Device(Box::new(queue)))
    }

    /// Adds several operations as one. Each comes after `after`, and other work may still go between them. What comes
    /// after the whole comes after the part that `build` returns.
    fn compound(&mut self, after: &[Ops], build: impl FnOnce(&mut Self) -> Ops) -> Ops {
        let outer = self.inherited;
        self.inherited = self.after(after);
        let last = build(self).0 | self.inherited;
        self.inherited = outer;
        Ops(last)
    }

    /// Adds a compound operation for each option, of which a schedule has one. The first is the default.
    pub fn choice<O>(
        &mut self,
        name: &'static str,
        after: &[Ops],
        options: impl IntoIterator<Item = (impl Into<String>, O)>,
        mut build: impl FnMut(&mut Self, O) -> Ops,
    ) -> Ops {
        let (choice, mut last) = (self.choices.len(), 0);
        self.choices.push(Choice { name, options: Vec::new(), guard: self.guard.clone() });
        for (number, (label, option)) in options.into_iter().enumerate() {
            self.choices[choice].options.push(label.into());
            self.guard.push((choice, number));
            last |= self.compound(after, |graph| build(graph, option)).0;
            self.guard.pop();
        }
        assert!(!self.choices[choice].options.is_empty(), "the choice {name} has no options");
        Ops(last)
    }

    fn after(&self, after: &[Ops]) -> OpSet {
        after.iter().fold(self.inherited, |set, ops| set | ops.0)
    }

    fn add(&mut self, name: &'static str, after: &[Ops], access: Access, action: Action<'a, S>) -> Ops {
        assert!(self.nodes.len() < OpSet::BITS as usize, "a graph has at most {} operations", OpSet::BITS);
        self.nodes.push(Node { name, after: self.after(after), access, action, guard: self.guard.clone() });
        Ops(Op(self.nodes.len() - 1).bit())
    }

    pub fn name(&self, op: Op) -> &'static str {
        self.node(op).name
    }

    pub(crate) fn node(&self, op: Op) -> &Node<'a, S> {
        &self.nodes[op.0]
    }

    pub(crate) fn is_on_device(&self, op: Op) -> bool {
        matches!(self.node(op).action, Action::Device(_))
    }

    /// The first choice that these picks lead to and leave open.
    pub(crate) fn next_choice(&self, picks: &[Pick]) -> Option<usize> {
        let first = picks.last().map_or(0, |(choice, _)| choice + 1);
        (first..self.choices.len()).find(|&choice| self.choices[choice].guard.iter().all(|pick| picks.contains(pick)))
    }

    /// The operations of a schedule with these picks.
    pub(crate) fn active(&self, picks: &[Pick]) -> OpSet {
        let is_active = |op: &Op| self.node(*op).guard.iter().all(|pick| picks.contains(pick));
        (0..self.nodes.len()).map(Op).filter(is_active).map(Op::bit).sum()
    }

    pub(crate) fn is_replayable(&self, ops: OpSet) -> bool {
        members(ops).all(|op| self.is_on_device(op) && self.node(op).access.is_replayable)
    }
}
