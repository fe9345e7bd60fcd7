//! The allocation that this process is in.

use std::process::Command;

use itertools::Itertools;

use super::layout::Defaults;
use super::scheduler::Scheduler;
use super::step::Launcher;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// Its shape, as far as the scheduler tells, if there is one.
pub(super) fn current(scheduler: Scheduler, launcher: Launcher) -> Option<Defaults> {
    let id = variable(scheduler.job_variable()?)?;
    let nodes = match scheduler {
        Scheduler::Pbs => {
            let hosts = variable("PBS_NODEFILE").and_then(|path| std::fs::read_to_string(path).ok());
            hosts.map(|hosts| hosts.lines().unique().count())
        }
        // Hosts and their slots. With jsrun, the first is a launch node that runs no ranks.
        Scheduler::Lsf => variable("LSB_MCPU_HOSTS").map(|hosts| {
            (hosts.split_whitespace().count() / 2).saturating_sub(usize::from(launcher == Launcher::Jsrun))
        }),
        _ => return Some(of_slurm(&id)),
    };
    Some(Defaults { nodes, ..Defaults::default() })
}

fn of_slurm(id: &str) -> Defaults {
    // Such as the 64 of `64(x2),32`.
    let number = |name| variable(name)?.split(['(', ',']).next()?.parse::<usize>().ok();
    let nodes = number("SLURM_JOB_NUM_NODES");
    Defaults {
        nodes,
        cpus_per_node: number("SLURM_JOB_CPUS_PER_NODE"),
        gpus_per_node: slurm_gpus(id),
        ranks_per_node: number("SLURM_NTASKS").zip(nodes).map(|(ranks, nodes)| ranks.div_ceil(nodes.max(1))),
    }
}

/// The fewest on any node. No variable has this for every way of asking for them.
fn slurm_gpus(id: &str) -> Option<usize> {
    let output = Command::new("scontrol").args(["--details", "show", "job", id]).output().ok()?;
    // Such as `GRES=gpu:a100:4(IDX:0-3)`.
    let count = |field: &str| {
        field.strip_prefix("GRES=")?.split("gpu:").nth(1)?.split(['(', ',']).next()?.rsplit(':').next()?.parse().ok()
    };
    String::from_utf8_lossy(&output.stdout).split_whitespace().filter_map(count).min()
}
