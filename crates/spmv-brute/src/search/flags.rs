//! The flags of a search.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};
use shakedown_launcher::values;
use shakedown_schedule::{Breadth, Limits, Policy, Strategy};

#[derive(Args)]
#[command(next_help_heading = "Search options")]
pub struct SearchFlags {
    /// Which schedules to try
    #[arg(long, default_value = "full")]
    pub space: Space,
    /// The streams that device operations may use
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = RangedU64ValueParser::<usize>::new().range(1..=16))]
    pub streams: usize,
    /// [default: brute if that fits the budget, or else mcts-min-time]
    #[arg(long)]
    pub strategy: Option<StrategyName>,
    /// The most schedules that a tree search tries [default: 300, or with no --strategy 5000]
    #[arg(short = 'i', long, value_name = "N", value_parser = values::positive)]
    pub mcts_iters: Option<usize>,
    /// The samples that each schedule gets before any is dropped
    #[arg(short = 'b', long, value_name = "N", default_value_t = 2, value_parser = RangedU64ValueParser::<usize>::new().range(1..=10_000))]
    benchmark_iters: usize,
    /// Try no more schedules after this long [default: 15, or with a --strategy no limit]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    budget: Option<Duration>,
    /// Append every sample to FILE [default: spmv-brute-search.jsonl]
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// Carry on from the log's last search of this problem
    #[arg(long)]
    pub resume: bool,
    /// Save the winner as FILE [default: spmv-brute-winner-TYPE.toml]
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    /// Fit the design rules to this many schedules, and try them on the rest [default: half, up to 2000]
    #[arg(long, value_name = "N", value_parser = values::positive)]
    pub fit: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Space {
    /// Every order of the operations, on every choice of streams
    Classic,
    /// Also where each record and wait goes
    Syncs,
    /// Also the kernels, the route, the kind of exchange and of sum, and replay as a captured graph
    Full,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum StrategyName {
    /// Every schedule, raced
    Brute,
    MctsRandom,
    MctsMinTime,
    MctsCoverage,
}

pub fn name_of(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

impl From<Space> for Breadth {
    fn from(space: Space) -> Self {
        match space {
            Space::Classic => Self::Classic,
            Space::Syncs => Self::Syncs,
            Space::Full => Self::Full,
        }
    }
}

impl From<StrategyName> for Strategy {
    fn from(name: StrategyName) -> Self {
        match name {
            StrategyName::Brute => Self::Brute,
            StrategyName::MctsRandom => Self::Mcts(Policy::Random),
            StrategyName::MctsMinTime => Self::Mcts(Policy::MinTime),
            StrategyName::MctsCoverage => Self::Mcts(Policy::Coverage),
        }
    }
}

impl SearchFlags {
    pub fn log(&self) -> PathBuf {
        self.log.clone().unwrap_or("spmv-brute-search.jsonl".into())
    }

    pub fn limits(&self) -> Limits {
        let (schedules, budget) =
            if self.strategy.is_some() { (300, Duration::MAX) } else { (5000, Duration::from_secs(15)) };
        Limits {
            schedules: self.mcts_iters.unwrap_or(schedules),
            samples: self.benchmark_iters,
            budget: self.budget.unwrap_or(budget),
        }
    }
}
