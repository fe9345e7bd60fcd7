//! Operation graphs: their schedules, and searching, running and explaining those.
//!
//! A [`Graph`] says what must happen before what, and what may be chosen. A [`Schedule`] is one way to run it: the
//! choices, an order, a stream for each device operation, and the synchronisation. A [`Space`] is a set of schedules,
//! which a [`Search`] goes through. `examples/halo.rs` shows the whole of it.

pub mod analysis;
mod execute;
mod graph;
mod proof;
mod schedule;
mod search;
mod space;
mod text;

pub use execute::Executor;
pub use graph::{Access, Graph, Op, Ops};
pub use schedule::{Placed, Schedule, Step};
pub use search::{Finalist, Limits, Policy, Sample, Search, Strategy, Tree, Trial, Verdict, Witness, explore};
pub use space::{Breadth, Space};
