//! The line that starts the ranks: `srun`, `mpirun` or `jsrun`.

use clap::ValueEnum;
use shakedown_backend::Result;

use super::Job;
use super::flags::GpuBind;
use super::options::{Options, gnu_words, spaced_words};
use super::scheduler::slurm_layout;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Launcher {
    Srun,
    Mpirun,
    Jsrun,
    /// No launcher: the ranks are threads of one process
    Threads,
}

/// The launcher and its options, as words.
pub(super) fn launch_line(job: &Job) -> Result<Vec<String>> {
    let (command, options) = match job.launcher {
        Launcher::Threads => return Ok(Vec::new()),
        Launcher::Srun => ("srun", srun(job)),
        Launcher::Mpirun => ("mpirun", mpirun(job)),
        Launcher::Jsrun => ("jsrun", jsrun(job)),
    };
    let words = |(name, value): (&str, _)| match job.launcher {
        Launcher::Mpirun if name.len() > 1 => spaced_words("--", name, value),
        _ => gnu_words(name, value),
    };
    let command = job.flags.launcher_command.clone().unwrap_or(command.into());
    Ok([command]
        .into_iter()
        .chain(options.changed_by(job, "step", job.launcher == Launcher::Jsrun)?.iter().flat_map(words))
        .collect())
}

/// A step restates the layout, since it inherits only some of it, and which depends on Slurm's version.
fn srun(job: &Job) -> Options {
    let Job { flags, layout, .. } = job;
    // A rank cannot be given a GPU of its own where ranks share them.
    let own_gpus =
        layout.gpus().filter(|gpus| gpus % layout.ranks_per_node == 0).map(|gpus| gpus / layout.ranks_per_node);
    let own_gpus = own_gpus.filter(|_| flags.gpu_bind != GpuBind::None && flags.ntasks_per_gpu.is_none());
    // An MPS daemon serves the GPUs that the first rank sees, so that must be all of them.
    let is_bound = own_gpus.or(flags.ntasks_per_gpu).is_some() && !job.uses_mps;
    let gpu_bind = match flags.gpu_bind {
        GpuBind::PerTask if is_bound => None,
        GpuBind::Closest if is_bound => Some("closest"),
        _ => layout.gpus().map(|_| "none"),
    };
    let unit = if flags.threads_per_core.is_some() { "threads" } else { "cores" };
    slurm_layout(Options::default(), job)
        .maybe("gpus-per-task", own_gpus)
        .maybe("ntasks-per-gpu", flags.ntasks_per_gpu)
        .maybe("gpu-bind", gpu_bind)
        .maybe("cpu-bind", layout.cpus_per_rank.map(|_| unit))
        .with("kill-on-bad-exit", 1)
}

/// With no cores to hand out, this is what Open MPI and MPICH both take. Open MPI would bind two ranks to a core each.
fn mpirun(job: &Job) -> Options {
    let (layout, options) = (&job.layout, Options::default().with("n", job.layout.ranks()));
    let each_node = format!("ppr:{}:node", layout.ranks_per_node);
    match layout.cores_per_rank() {
        Some(cores) => options.with("map-by", format!("{each_node}:PE={cores}")).with("bind-to", "core"),
        None => options.maybe("map-by", (layout.nodes > 1).then_some(each_node)).with("bind-to", "none"),
    }
}

/// A rank sees only the GPUs of its resource set, so there is one set for each GPU, or else for each node.
fn jsrun(job: &Job) -> Options {
    let layout = &job.layout;
    let is_bound = |gpus: &usize| job.flags.gpu_bind != GpuBind::None && layout.ranks_per_node.is_multiple_of(*gpus);
    let sets = layout.gpus().filter(is_bound).unwrap_or(1);
    let (ranks, cores) = (layout.ranks_per_node / sets, layout.cores_per_rank());
    Options::default()
        .with("n", layout.nodes * sets)
        .with("r", sets)
        .with("a", ranks)
        .maybe("g", layout.gpus().map(|gpus| gpus / sets))
        .with("c", ranks * cores.unwrap_or(1))
        .with("l", "GPU-CPU")
        .with("d", "packed")
        .with("b", if ranks == 1 { "rs".into() } else { format!("packed:{}", cores.unwrap_or(1)) })
        .with("X", 1)
}
