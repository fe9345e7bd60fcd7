//! The flags of every program.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{ArgAction, Args, ValueEnum};
use serde::{Deserialize, Serialize};
use shakedown_backend::{BackendKind, Error, Patience, ScalarType};
use shakedown_comm::placement::{Expectation, Policy, Topic};
use shakedown_comm::{CommOptions, Route, RouteOptions};

use crate::config::Files;
use crate::dry_run::Detail;
use crate::values;

/// The most in-process ranks. MPI ranks have no limit.
pub(crate) const MOST_RANKS: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum BackendChoice {
    Auto,
    Cpu,
    Cuda,
    Hip,
    /// Either kind of GPU, but not the CPU.
    #[value(skip)]
    Gpu,
}

impl BackendChoice {
    /// The kinds of GPU to look for, in order.
    pub(crate) fn gpu_kinds(self) -> &'static [BackendKind] {
        match self {
            Self::Cpu => &[],
            Self::Cuda => &[BackendKind::Cuda],
            Self::Hip => &[BackendKind::Hip],
            Self::Auto | Self::Gpu => &[BackendKind::Cuda, BackendKind::Hip],
        }
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum RouteChoice {
    Auto,
    Ipc,
    GpuAware,
    Staged,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Sharing {
    Report,
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Declared {
    Auto,
    #[value(aliases = ["y", "true"])]
    Yes,
    #[value(aliases = ["n", "false"])]
    No,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    #[command(flatten)]
    files: Files,
    /// auto takes a GPU if there is one
    #[arg(long, default_value = "auto", ignore_case = true)]
    pub(crate) backend: BackendChoice,
    /// In-process ranks, when not started by an MPI launcher
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MOST_RANKS as u64))]
    pub(crate) ranks: Option<usize>,
    /// CPU threads for each rank [default: the rank's share of the cores]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024))]
    pub(crate) threads: Option<usize>,
    /// How device buffers travel between ranks
    #[arg(long, default_value = "auto", ignore_case = true)]
    route: RouteChoice,
    /// Scalar types: s, d, c or z (or f32, f64, c32, c64)
    #[arg(long = "type", value_name = "TYPES", value_delimiter = ',')]
    types: Vec<ScalarType>,
    /// The seed of all random data
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// Also time the vendor's library on the same input
    #[arg(long = "ref", value_name = "y|n", default_value = "n", action = ArgAction::Set, value_parser = values::yes_or_no)]
    pub reference: bool,
    /// Append JSON Lines to FILE; with -, print them and nothing else
    #[arg(long, value_name = "FILE")]
    pub(crate) output: Option<PathBuf>,
    /// Check the flags and config, print what would run, and stop
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// A dry run that prints JSON, for `shakedown`
    #[arg(long, hide = true)]
    pub(crate) describe: Option<Detail>,

    /// Give up on a rank or a GPU after this long
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = values::seconds, help_heading = SITE)]
    timeout: Duration,
    /// The GPU of each rank of a node, such as 3,2,1,0 [default: the nearest]
    #[arg(long, value_name = "GPUS", value_delimiter = ',', help_heading = SITE)]
    gpu_map: Vec<usize>,
    /// The cores next to each GPU of a node, such as 32-63,0-31 [default: as the system says]
    #[arg(long, value_name = "RANGES", value_delimiter = ',', value_parser = core_range, help_heading = SITE)]
    gpu_cores: Vec<RangeInclusive<usize>>,
    /// Say so if the job's layout differs from this, such as nodes=2,ranks=16,cpus=7,gpus=16
    #[arg(long, value_name = "LAYOUT", help_heading = SITE)]
    expect: Option<Expectation>,
    /// What to do when ranks share a GPU
    #[arg(long, value_name = "ACTION", default_value = "report", help_heading = SITE)]
    gpu_sharing: Sharing,
    /// Whether MPI takes device pointers, where it cannot say itself
    #[arg(long, value_name = "ANSWER", default_value = "auto", help_heading = SITE)]
    gpu_aware_mpi: Declared,
    /// Findings that are chosen costs and not faults, such as shared-gpu or ipc-blocked
    #[arg(long, value_name = "TOPICS", value_delimiter = ',', help_heading = SITE)]
    pub accept: Vec<Topic>,
    /// The chunk of the staged route
    #[arg(long, value_name = "BYTES", default_value = "1MiB", value_parser = piece, help_heading = SITE)]
    chunk_size: usize,
    /// The longest single MPI message
    #[arg(long, value_name = "BYTES", default_value = "1GiB", value_parser = piece, help_heading = SITE)]
    split_size: usize,
    /// On the CPU, the BLAS library to load in place of faer, such as libopenblas.so.0
    #[arg(long, value_name = "LIBRARY", help_heading = SITE)]
    pub(crate) blas: Option<String>,
    #[arg(skip)]
    pub(crate) config_paths: Vec<PathBuf>,
    /// Use only the GPU paths that AMD cards take
    #[arg(long, help_heading = SITE)]
    pub(crate) portable: bool,
}

const SITE: &str = "Site options, usually set in a machine file";

fn core_range(text: &str) -> Result<RangeInclusive<usize>, &'static str> {
    let core = |text: &str| text.trim().parse::<u16>().ok().map(usize::from);
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = core(first).zip(core(last)).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("expected a range of cores, such as 16-31")
}

fn piece(text: &str) -> Result<usize, String> {
    let in_range = |bytes: &usize| (256..=CommOptions::LARGEST_SPLIT).contains(bytes);
    Some(values::bytes(text)?).filter(in_range).ok_or_else(|| "expected from 256 B to 1 GiB".into())
}

impl Common {
    /// The types that were asked for, or else `default`.
    pub fn types_or(&self, default: ScalarType) -> Vec<ScalarType> {
        if self.types.is_empty() { vec![default] } else { self.types.clone() }
    }

    pub fn route_options(&self) -> RouteOptions {
        let forced = match self.route {
            RouteChoice::Auto => None,
            RouteChoice::Ipc => Some(Route::Ipc),
            RouteChoice::GpuAware => Some(Route::GpuAware),
            RouteChoice::Staged => Some(Route::Staged),
        };
        let gpu_aware = (self.gpu_aware_mpi != Declared::Auto).then_some(self.gpu_aware_mpi == Declared::Yes);
        RouteOptions { forced, gpu_aware, chunk_bytes: self.chunk_size }
    }

    /// [`crate::check_outputs`] for a program's own files, together with the config files and `--output`.
    pub fn check_outputs(&self, inputs: &[Option<&PathBuf>], outputs: &[(&str, &PathBuf)]) -> Result<(), Error> {
        let inputs = inputs.iter().flatten().copied().chain(&self.config_paths).map(PathBuf::as_path);
        let outputs = self.output.iter().map(|path| ("--output", path)).chain(outputs.iter().copied());
        crate::check_outputs(inputs, outputs.map(|(flag, path)| (flag, path.as_path())))
    }

    pub(crate) fn comm_options(&self) -> CommOptions {
        CommOptions { patience: Patience::new(self.timeout), split_bytes: self.split_size }
    }

    pub(crate) fn policy(&self) -> Policy {
        Policy {
            map: self.gpu_map.clone(),
            near_cores: self.gpu_cores.clone(),
            forbid_sharing: self.gpu_sharing == Sharing::Error,
            expectation: self.expect.unwrap_or_default(),
        }
    }

    /// Whether standard output is for JSON Lines alone.
    pub(crate) fn prints_records(&self) -> bool {
        self.output.as_deref().is_some_and(|path| path.as_os_str() == "-")
    }
}
