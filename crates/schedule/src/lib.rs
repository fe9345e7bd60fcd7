//! Operation graphs: enumerating, running and ranking their schedules.
//!
//! A [`Graph`] says what must happen before what. A [`Schedule`] is one way to run it: an order, a stream for each
//! device operation, and the synchronisation that this needs.

mod enumerate;
mod execute;
mod graph;
mod ranking;
mod schedule;

pub use enumerate::classic_space;
pub use execute::Executor;
pub use graph::{Graph, Op};
pub use ranking::{Ranked, rank_by_time};
pub use schedule::{Placed, Schedule, Step};
