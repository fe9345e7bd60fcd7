//! What Slurm, PBS and LSF each call things.

use std::path::Path;

use clap::ValueEnum;
use itertools::Itertools;
use shakedown_backend::{Error, Result};

use super::options::{Options, gnu_words, spaced_words};
use super::step::Launcher;
use super::{Job, shell};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Scheduler {
    None,
    Slurm,
    Pbs,
    Lsf,
}

impl Scheduler {
    /// Its program that queues a script, and the flags with which that waits for the job and returns its status.
    pub fn queue_command(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::None => ("bash", &[]),
            Self::Slurm => ("sbatch", &["--wait"]),
            Self::Pbs => ("qsub", &["-W", "block=true"]),
            Self::Lsf => ("bsub", &["-K"]),
        }
    }

    /// The variable that holds a running job's id.
    pub fn job_variable(self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Slurm => Some("SLURM_JOB_ID"),
            Self::Pbs => Some("PBS_JOBID"),
            Self::Lsf => Some("LSB_JOBID"),
        }
    }

    pub fn account_variable(self) -> Option<&'static str> {
        match self {
            Self::Slurm => Some("SBATCH_ACCOUNT"),
            Self::Lsf => Some("LSB_DEFAULTPROJECT"),
            Self::None | Self::Pbs => None,
        }
    }

    /// What a job asks of the scheduler. A batch job's output goes to a file in `folder`; an interactive one has none.
    pub fn allocation(self, job: &Job, folder: Option<&Path>) -> Result<Options> {
        let Job { flags, layout, .. } = job;
        let (name, account, time) = (folder.map(|_| &job.name), job.account.as_ref(), flags.time);
        let output = |file: &str, percent: &str| {
            folder.map(|folder| {
                Path::new(&folder.to_string_lossy().replace('%', percent)).join(file).display().to_string()
            })
        };
        let options = match self {
            Self::None => Options::default(),
            Self::Slurm => {
                // mpirun or a suite is the batch shell itself, and passes the signal on. Otherwise the ranks get it.
                let whom = if job.launcher == Launcher::Srun && job.suite.is_none() { "" } else { "B:" };
                let options = Options::default()
                    .maybe("job-name", name)
                    .maybe("account", account)
                    .maybe("partition", flags.partition.as_ref())
                    .maybe("qos", flags.qos.as_ref())
                    .maybe("constraint", flags.constraint.as_ref())
                    .with("time", time);
                slurm_layout(options, job)
                    .maybe("output", output(&format!("{}-%j.out", job.file_stem()), "%%"))
                    .maybe("signal", folder.map(|_| format!("{whom}USR1@{}", time.warning_seconds())))
            }
            Self::Pbs => {
                let each = [
                    ("ncpus", layout.cores_per_rank().map(|cores| cores * layout.ranks_per_node)),
                    ("mpiprocs", Some(layout.ranks_per_node)),
                    ("ngpus", layout.gpus()),
                ];
                let each = each.iter().filter_map(|(name, count)| Some(format!(":{name}={}", (*count)?))).join("");
                Options::default()
                    .maybe("N", name)
                    .maybe("A", account)
                    .maybe("q", flags.partition.as_ref())
                    .with("walltime", time)
                    .with("select", format!("{}{each}", layout.nodes))
                    .with("place", "scatter")
                    .maybe("j", folder.map(|_| "oe"))
                    .maybe("o", output("", "%"))
            }
            Self::Lsf => {
                let options = Options::default()
                    .maybe("J", name)
                    .maybe("P", account)
                    .maybe("q", flags.partition.as_ref())
                    .with("W", time.hours_and_minutes());
                let options = match job.launcher {
                    Launcher::Jsrun => {
                        options.with("nnodes", layout.nodes).maybe("alloc_flags", job.uses_mps.then_some("gpumps"))
                    }
                    _ => options
                        .with("n", layout.ranks())
                        .with("R", format!("span[ptile={}]", layout.ranks_per_node))
                        .maybe("gpu", layout.gpus().map(|gpus| format!("num={gpus}"))),
                };
                // LSF counts the warning in minutes, so a job of one has none.
                let warns = folder.is_some() && time.seconds() > 60;
                options
                    .maybe("o", output(&format!("{}-%J.out", job.file_stem()), "%"))
                    .maybe("wa", warns.then_some("USR1"))
                    .maybe("wt", warns.then_some(1))
            }
        };
        options.changed_by(job, "allocation", self != Self::Slurm)
    }

    pub fn words(self, name: &str, value: Option<&str>) -> Vec<String> {
        match (self, name.len()) {
            (Self::Pbs, 2..) => vec!["-l".into(), [name].into_iter().chain(value).join("=")],
            (Self::Pbs | Self::Lsf, _) => spaced_words("-", name, value),
            _ => gnu_words(name, value),
        }
    }

    /// The header of a script.
    pub fn directives(self, options: &Options) -> Result<Vec<String>> {
        let prefix = match self {
            Self::None => return Ok(Vec::new()),
            Self::Slurm => "#SBATCH",
            Self::Pbs => "#PBS",
            Self::Lsf => "#BSUB",
        };
        let directive = |(name, value): (&str, Option<&str>)| {
            let value = value.map(|value| directive_value(name, value)).transpose()?;
            Ok(format!("{prefix} {}", self.words(name, value.as_deref()).join(" ")))
        };
        options.iter().map(directive).collect()
    }

    /// The words before and after the options of an interactive allocation.
    pub fn interactive_command(self) -> Option<(&'static [&'static str], &'static [&'static str])> {
        match self {
            Self::None => None,
            Self::Slurm => Some((&["salloc"], &[])),
            Self::Pbs => Some((&["qsub", "-I"], &[])),
            Self::Lsf => Some((&["bsub", "-Is"], &["/bin/bash"])),
        }
    }
}

/// The options that `sbatch` and `srun` share.
pub(super) fn slurm_layout(options: Options, job: &Job) -> Options {
    let Job { flags, layout, .. } = job;
    options
        .with("nodes", layout.nodes)
        .with("ntasks", layout.ranks())
        // Slurm refuses this beside --ntasks-per-gpu.
        .maybe("ntasks-per-node", flags.ntasks_per_gpu.is_none().then_some(layout.ranks_per_node))
        .maybe("cpus-per-task", layout.cpus_per_rank)
        .maybe("threads-per-core", flags.threads_per_core)
        // Steps inherit a total, which breaks those that span fewer nodes, as mpirun's own does.
        .maybe(if flags.gpus.is_some() && layout.nodes == 1 { "gpus" } else { "gpus-per-node" }, layout.gpus())
}

/// Each scheduler has its own rules for escapes, so what would need one is refused.
fn directive_value(name: &str, value: &str) -> Result<String> {
    if let Some(letter) = value.chars().find(|&letter| letter.is_control() || "\"\\`$".contains(letter)) {
        return Err(Error::input(format!("the scheduler's option `{name}` cannot hold {letter:?}, as in {value:?}")));
    }
    Ok(if shell::is_plain(value.as_bytes()) { value.into() } else { format!("\"{value}\"") })
}
