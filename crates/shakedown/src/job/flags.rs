//! What a job asks for. Each flag of [`JobFlags`] is also a key of `[job]`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::builder::RangedU64ValueParser;
use clap::{ArgAction, Args, ValueEnum};
use itertools::Itertools;
use shakedown_launcher::config::{COMMAND_LINE, Config, Entry, Files, PROGRAMS};
use shakedown_launcher::values;

use super::scheduler::Scheduler;
use super::step::Launcher;
use super::time_limit::TimeLimit;

const LAYOUT: &str = "Layout (by default, one rank for each GPU of one node)";
const QUEUE: &str = "Queue";
const SITE: &str = "Site options, usually set in a machine file";
const ADDITIONS: &str = "Additions to the machine file";

/// Of nodes, ranks, CPUs or GPUs.
pub(super) const LARGEST_COUNT: usize = 1_000_000;

pub(super) fn count(least: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=LARGEST_COUNT as u64)
}

fn assignment(text: &str) -> Result<String, &'static str> {
    text.contains('=').then(|| text.into()).ok_or("expected NAME=VALUE")
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum GpuBind {
    /// Every rank sees every GPU, and takes the nearest
    None,
    /// The launcher gives each rank its own
    PerTask,
    /// The same, and the one nearest to its cores
    Closest,
}

#[derive(Args, Clone)]
pub(super) struct JobFlags {
    /// Nodes [default: as few as hold the ranks and GPUs]
    #[arg(short = 'N', long, value_name = "N", value_parser = count(1), help_heading = LAYOUT)]
    pub nodes: Option<usize>,
    /// Ranks, over all nodes
    #[arg(short, long, aliases = ["tasks", "ranks"], value_name = "N", value_parser = count(1), help_heading = LAYOUT)]
    pub ntasks: Option<usize>,
    /// Ranks on each node
    #[arg(long, alias = "tasks-per-node", value_name = "N", value_parser = count(1), help_heading = LAYOUT)]
    pub ntasks_per_node: Option<usize>,
    /// Ranks on each GPU
    #[arg(long, alias = "tasks-per-gpu", value_name = "N", value_parser = count(1), help_heading = LAYOUT)]
    pub ntasks_per_gpu: Option<usize>,
    /// CPUs for each rank, as the scheduler counts them [default: its share of the node]
    #[arg(short, long, value_name = "N", value_parser = count(1), help_heading = LAYOUT)]
    pub cpus_per_task: Option<usize>,
    /// Hardware threads to use on each core [default: all]
    #[arg(long, value_name = "N", value_parser = count(1), help_heading = LAYOUT)]
    pub threads_per_core: Option<usize>,
    /// GPUs, over all nodes
    #[arg(short = 'G', long, value_name = "N", value_parser = count(0), help_heading = LAYOUT)]
    pub gpus: Option<usize>,
    /// GPUs on each node
    #[arg(long, value_name = "N", value_parser = count(0), help_heading = LAYOUT)]
    pub gpus_per_node: Option<usize>,
    /// GPUs that the launcher gives to each rank
    #[arg(long, value_name = "N", value_parser = count(1), conflicts_with = "ntasks_per_gpu", help_heading = LAYOUT)]
    pub gpus_per_task: Option<usize>,
    /// Which GPUs a rank sees
    #[arg(long, value_name = "POLICY", default_value = "none", help_heading = LAYOUT)]
    pub gpu_bind: GpuBind,
    /// Where ranks share an NVIDIA card, run them under a private MPS daemon
    #[arg(long, value_name = "y|n", default_value = "n", action = ArgAction::Set,
        value_parser = values::yes_or_no, help_heading = LAYOUT)]
    pub mps: bool,

    /// The project to charge [default: $SHAKEDOWN_ACCOUNT, the scheduler's own variable, or your file's]
    #[arg(short = 'A', long, value_name = "NAME", help_heading = QUEUE)]
    pub account: Option<String>,
    /// The partition, or the queue of PBS and LSF
    #[arg(short, long, alias = "queue", value_name = "NAME", help_heading = QUEUE)]
    pub partition: Option<String>,
    /// Slurm's quality of service
    #[arg(short, long, value_name = "NAME", help_heading = QUEUE)]
    pub qos: Option<String>,
    /// Slurm's node features
    #[arg(short = 'C', long, value_name = "FEATURES", help_heading = QUEUE)]
    pub constraint: Option<String>,
    /// The time limit, such as 30 (minutes), 2h or 1:30:00
    #[arg(short, long, value_name = "LIMIT", default_value = "30m", help_heading = QUEUE)]
    pub time: TimeLimit,
    /// [default: the program's name]
    #[arg(short = 'J', long, value_name = "NAME", help_heading = QUEUE)]
    pub job_name: Option<String>,

    /// Switch on GPU-aware MPI, in the way that the machine file gives
    #[arg(long, value_name = "y|n", default_value = "y", action = ArgAction::Set,
        value_parser = values::yes_or_no, help_heading = SITE)]
    pub gpu_aware: bool,
    /// The folder of the mini-apps [default: this program's, or else PATH]
    #[arg(long, value_name = "FOLDER", help_heading = SITE)]
    pub bin: Option<PathBuf>,
    #[arg(long, default_value = "none", ignore_case = true, help_heading = SITE)]
    pub scheduler: Scheduler,
    /// [default: srun under Slurm, or else mpirun]
    #[arg(long, ignore_case = true, help_heading = SITE)]
    pub launcher: Option<Launcher>,
    /// The launcher's program, where it has another name, such as mpiexec
    #[arg(long, value_name = "PROGRAM", help_heading = SITE)]
    pub launcher_command: Option<String>,
    /// Added to an account that does not end in it
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = SITE)]
    pub account_suffix: Option<String>,
    /// Whether the site refuses a job with no account
    #[arg(long, value_name = "y|n", default_value = "n", action = ArgAction::Set,
        value_parser = values::yes_or_no, help_heading = SITE)]
    pub account_required: bool,
    /// A flag that every mini-app gets, before your own
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true, help_heading = SITE)]
    pub program_flags: Vec<String>,
}

impl JobFlags {
    pub fn refuses_gpus(&self) -> bool {
        self.gpus.or(self.gpus_per_node) == Some(0)
    }
}

// What `script`, `run` and `submit` all take. A doc comment here would replace their summaries in `--help`.
#[derive(Args)]
pub(super) struct Request {
    #[command(flatten)]
    pub files: Files,
    /// Do not check the program's flags first, as when its input files are not on this computer
    #[arg(long)]
    pub unchecked: bool,
    #[command(flatten)]
    pub job: JobFlags,
    /// An option of the allocation; with =false, leave it out
    #[arg(long, value_name = "OPTION[=VALUE]", allow_hyphen_values = true, help_heading = ADDITIONS)]
    allocation: Vec<String>,
    /// An option of the launcher; with =false, leave it out
    #[arg(long, value_name = "OPTION[=VALUE]", allow_hyphen_values = true, help_heading = ADDITIONS)]
    step: Vec<String>,
    /// A module to load after the machine's
    #[arg(long, value_name = "NAME", help_heading = ADDITIONS)]
    module: Vec<String>,
    /// A variable to set
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment, help_heading = ADDITIONS)]
    env: Vec<String>,
    /// A mini-app, doctor or any MPI program, and its arguments [default: the suite of --config]
    #[arg(last = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,
}

impl Request {
    /// A mini-app's own `--config` is the job's too, so that it is followed and kept.
    pub fn with_programs_config(mut self) -> Self {
        let is_ours =
            self.command.iter().take(2).any(|word| PROGRAMS.iter().any(|name| Path::new(word).ends_with(name)));
        let found = self
            .command
            .iter()
            .map(|word| word.to_string_lossy())
            .find_position(|word| word.split('=').next() == Some("--config"));
        let (at, attached) = match found.filter(|_| is_ours && self.files.config.is_none()) {
            Some((at, word)) => (at, word.split_once('=').map(|(_, path)| PathBuf::from(path))),
            None => return self,
        };
        let end = self.command.len().min(at + if attached.is_some() { 1 } else { 2 });
        let separate = self.command.drain(at..end).nth(1);
        self.files.config = attached.or(separate.map(PathBuf::from)).or(Some(PathBuf::new()));
        self
    }

    /// The flags that stand for lines of a machine file.
    pub fn additions(&self, config: &Config) -> Vec<Entry> {
        let assignments = [("allocation", &self.allocation), ("step", &self.step), ("environment.set", &self.env)];
        let mut entries = Vec::new();
        for (section, assignments) in assignments {
            entries.extend(assignments.iter().map(|assignment| {
                let (key, value) = assignment.split_once('=').unwrap_or((assignment, "true"));
                Entry::new(section, key.trim_start_matches('-'), vec![value.into()], COMMAND_LINE)
            }));
        }
        if !self.module.is_empty() {
            let earlier = config.get("environment", "more-modules").into_iter().flat_map(|entry| &entry.values);
            let modules = earlier.chain(&self.module).cloned().collect();
            entries.push(Entry::new("environment", "more-modules", modules, COMMAND_LINE));
        }
        entries
    }
}
