//! The shape of a machine's nodes, from `[node]`.

use clap::{Args, Command};
use shakedown_backend::{Error, Result};
use shakedown_launcher::config::{Config, Merged};

use super::flags::count;

/// What is not given is not checked.
#[derive(Args, Clone)]
pub(super) struct Node {
    /// Physical cores, with the reserved ones.
    #[arg(long, value_parser = count(1))]
    pub cores: Option<usize>,
    #[arg(long, value_parser = count(0), default_value_t = 0)]
    pub reserved_cores: usize,
    /// By default, a rank gets at most the cores of one.
    #[arg(long, value_parser = count(1), default_value_t = 1)]
    pub numa_domains: usize,
    /// The hardware threads of a core, each of which the scheduler counts as a CPU.
    #[arg(long, value_parser = count(1))]
    pub threads_per_core: Option<usize>,
    #[arg(long, value_parser = count(0))]
    pub gpus: Option<usize>,
    #[arg(long, value_parser = count(1))]
    pub memory_gb: Option<usize>,
    /// A job gets only the share of the cores that goes with its GPUs.
    #[arg(long)]
    pub cores_follow_gpus: bool,
    /// A job of several nodes must take all of their GPUs.
    #[arg(long)]
    pub spans_whole_nodes: bool,
}

impl Node {
    pub fn of(config: &Config) -> Result<Self> {
        let keys = Self::augment_args(Command::new("node"));
        let merged = Merged::new(&keys, &["node".into()], config, &[("node", &keys)])?;
        let node: Self = merged.flags()?;
        if node.cores.is_some_and(|cores| cores <= node.reserved_cores) {
            return Err(Error::input("`reserved-cores` leaves no cores").within(merged.origin("reserved_cores")));
        }
        Ok(node)
    }

    pub fn usable_cores(&self) -> Option<usize> {
        self.cores.map(|cores| cores - self.reserved_cores)
    }

    /// The part of a node's `total` that goes with some of its GPUs.
    pub fn share(&self, total: usize, gpus: Option<usize>) -> usize {
        match (gpus, self.gpus) {
            (Some(taken @ 1..), Some(all @ 1..)) => total * taken / all,
            _ => total,
        }
    }
}
