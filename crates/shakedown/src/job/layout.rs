//! Working out a job's nodes, ranks, CPUs and GPUs from the few that were given, and refusing what cannot run.

use std::fmt::{self, Display};

use shakedown_comm::placement::Expectation;
use shakedown_report::counted;

use super::flags::JobFlags;
use super::node::Node;

/// Every node of a job is laid out alike.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub nodes: usize,
    pub ranks_per_node: usize,
    /// `None` leaves it to the launcher.
    pub cpus_per_rank: Option<usize>,
    pub gpus_per_node: Option<usize>,
    pub threads_per_core: usize,
}

/// What stands in for flags that were not given: the allocation that is held, or else what the program would choose.
#[derive(Clone, Copy, Default)]
pub(super) struct Defaults {
    pub nodes: Option<usize>,
    pub cpus_per_node: Option<usize>,
    pub gpus_per_node: Option<usize>,
    pub ranks_per_node: Option<usize>,
}

impl Layout {
    pub fn new(flags: &JobFlags, node: &Node, defaults: Defaults) -> Result<Self, String> {
        let gpus_at_hand = [node.gpus, defaults.gpus_per_node].into_iter().flatten().min();
        let nodes = flags.nodes.unwrap_or_else(|| fewest_nodes(flags, gpus_at_hand, defaults.nodes));
        let ranks = on_each(nodes, flags.ntasks, flags.ntasks_per_node, "ntasks")?;
        // So many ranks go with so many GPUs. By default it is one to one, as far as the GPUs go.
        let (sharers, own) = (flags.ntasks_per_gpu.unwrap_or(1), flags.gpus_per_task.unwrap_or(1));
        let is_tied = flags.ntasks_per_gpu.or(flags.gpus_per_task).is_some();
        let needed = ranks.map(|ranks| ranks.div_ceil(sharers) * own);
        let fitting = gpus_at_hand.map(|gpus| needed.map_or(gpus / own * own, |needed| needed.min(gpus)));
        let gpus_per_node =
            on_each(nodes, flags.gpus, flags.gpus_per_node, "gpus")?.or(needed.filter(|_| is_tied)).or(fitting);
        let is_open = !is_tied && flags.gpus.or(flags.gpus_per_node).is_none();
        let gpus = gpus_per_node.unwrap_or(0);
        let ranks_per_node =
            ranks.or(defaults.ranks_per_node.filter(|_| is_open)).unwrap_or((sharers * gpus / own).max(1));
        if is_tied && ranks_per_node * own != sharers * gpus {
            let flag = if flags.gpus_per_task.is_some() { "--gpus-per-task" } else { "--ntasks-per-gpu" };
            let (ranks, gpus) = (counted(ranks_per_node, "rank"), counted(gpus, "GPU"));
            return Err(format!("{flag} is {}, but each node would have {ranks} and {gpus}", sharers * own));
        }
        let threads_per_core = flags.threads_per_core.or(node.threads_per_core).unwrap_or(1);
        let mut layout =
            Self { nodes, ranks_per_node, cpus_per_rank: flags.cpus_per_task, gpus_per_node, threads_per_core };
        layout.cpus_per_rank = layout.cpus_per_rank.or_else(|| layout.fair_cpus(node, defaults.cpus_per_node));
        layout.check(node).map(|()| layout)
    }

    /// Whole cores, of those that go with the job's GPUs if there are enough.
    fn fair_cpus(&self, node: &Node, allocated: Option<usize>) -> Option<usize> {
        let usable = node.usable_cores()?;
        let at_most = allocated.map_or(usable, |cpus| cpus / self.threads_per_core);
        let each = node.share(usable, self.gpus_per_node).min(at_most) / self.ranks_per_node;
        let each = each.min(usable / node.numa_domains);
        Some(if each == 0 && self.ranks_per_node > usable { 1 } else { each.max(1) * self.threads_per_core })
    }

    fn check(&self, node: &Node) -> Result<(), String> {
        let (ranks, threads) = (counted(self.ranks_per_node, "rank"), self.threads_per_core);
        if let Some((gpus, all)) = self.gpus_per_node.zip(node.gpus) {
            if gpus == 0 && node.cores_follow_gpus {
                return Err("cores come only with GPUs there: ask for some, and give the program --backend cpu".into());
            } else if gpus > all {
                return Err(format!("the job needs {} on each node, but a node has {all}", counted(gpus, "GPU")));
            } else if node.spans_whole_nodes && self.nodes > 1 && gpus < all {
                return Err(format!(
                    "a job of several nodes must take all {all} GPUs of each: add --gpus-per-node {all}"
                ));
            }
        }
        if let Some(most) = node.threads_per_core.filter(|&most| threads > most) {
            return Err(format!("--threads-per-core is {threads}, but a core has {}", counted(most, "thread")));
        }
        let Some((cpus, usable)) = self.cpus_per_rank.zip(node.usable_cores()) else { return Ok(()) };
        let (needed, share) = (self.ranks_per_node * cpus, node.share(usable, self.gpus_per_node));
        let need = format!("{ranks} of {} need {needed} on each node", counted(cpus, "CPU"));
        if needed > usable * threads {
            let reserved = match node.reserved_cores {
                0 => String::new(),
                reserved => format!(" ({reserved} of its {} cores are reserved)", usable + reserved),
            };
            return Err(format!("{need}, but a node has {}{reserved}", usable * threads));
        } else if node.cores_follow_gpus && needed > share * threads {
            return Err(format!("{need}, but its GPUs come with only {}: ask for more GPUs", share * threads));
        }
        Ok(())
    }

    pub fn ranks(&self) -> usize {
        self.nodes * self.ranks_per_node
    }

    pub fn cores_per_rank(&self) -> Option<usize> {
        self.cpus_per_rank.map(|cpus| cpus.div_ceil(self.threads_per_core))
    }

    /// On each node, if there are any.
    pub fn gpus(&self) -> Option<usize> {
        self.gpus_per_node.filter(|&gpus| gpus > 0)
    }

    pub fn shares_gpus(&self) -> bool {
        self.gpus().is_some_and(|gpus| self.ranks_per_node > gpus)
    }

    /// What the ranks should find when they start.
    pub fn expectation(&self, on_gpus: bool) -> Expectation {
        let gpus = self.gpus().filter(|_| on_gpus).map(|gpus| self.nodes * gpus.min(self.ranks_per_node));
        Expectation { nodes: Some(self.nodes), ranks: Some(self.ranks()), cpus: self.cpus_per_rank, gpus }
    }
}

fn fewest_nodes(flags: &JobFlags, gpus_at_hand: Option<usize>, allocated: Option<usize>) -> usize {
    let gpus = flags.gpus_per_node.or(gpus_at_hand).filter(|&gpus| gpus > 0 && !flags.refuses_gpus());
    let holding = |total: Option<usize>, each: Option<usize>| Some(total?.div_ceil(each?));
    let stated = holding(flags.ntasks, flags.ntasks_per_node).or(holding(flags.gpus, flags.gpus_per_node.and(gpus)));
    let of_allocation = allocated.map(|nodes| nodes.min(flags.ntasks.or(flags.gpus).unwrap_or(nodes)));
    let by_ranks = holding(
        flags.ntasks,
        gpus.map(|gpus| (gpus * flags.ntasks_per_gpu.unwrap_or(1) / flags.gpus_per_task.unwrap_or(1)).max(1)),
    );
    stated.or(of_allocation).or(holding(flags.gpus, gpus)).or(by_ranks).unwrap_or(1).max(1)
}

/// The number on each node, from `--NAME`, `--NAME-per-node` or both.
fn on_each(nodes: usize, total: Option<usize>, each: Option<usize>, name: &str) -> Result<Option<usize>, String> {
    let spread = counted(nodes, "node");
    match (total, each) {
        (Some(total), Some(each)) if total != nodes * each => {
            Err(format!("--{name} is {total}, but --{name}-per-node {each} on {spread} makes {}", nodes * each))
        }
        (Some(total), _) if total % nodes != 0 => {
            Err(format!("--{name} {total} cannot be spread evenly over {spread}: change it, or --nodes"))
        }
        _ => Ok(total.map(|total| total / nodes).or(each)),
    }
}

impl Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", counted(self.ranks(), "rank"), counted(self.nodes, "node"))?;
        self.gpus().iter().try_for_each(|gpus| write!(f, " with {}", counted(self.nodes * gpus, "GPU")))?;
        self.cpus_per_rank.iter().try_for_each(|&cpus| write!(f, ", and {} for each rank", counted(cpus, "CPU")))
    }
}
