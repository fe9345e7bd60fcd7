//! One launch of a suite, as a job within the suite's own.

use std::ffi::OsString;
use std::path::Path;

use itertools::Itertools;
use shakedown_backend::{Error, Result, host};
use shakedown_comm::placement::Topic;
use shakedown_launcher::BackendChoice;
use shakedown_report::counted;

use super::sizes;
use super::variant::{Scaling, Variant};
use crate::job::Job;
use crate::job::layout::{Defaults, Layout};
use crate::job::program::Program;

/// What stands for a device's memory on the CPU, where the host's would make problems that take hours.
const BYTES_FOR_EACH_CORE: f64 = (2u64 << 30) as f64;
const ASSUMED_GPU_BYTES: u64 = 16 << 30;

/// What a case needs to know of the place where it runs.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    /// The memory of the GPU that the programs take, if they take one.
    pub gpu_bytes: Option<u64>,
    pub scratch: &'a Path,
}

impl Setting<'_> {
    /// For checking a suite before its nodes are there to ask.
    pub fn assumed(job: &Job) -> Self {
        Self { gpu_bytes: job.is_on_gpus().then_some(ASSUMED_GPU_BYTES), scratch: Path::new(".") }
    }

    pub fn is_on_gpus(self, variant: &Variant) -> bool {
        variant
            .value("backend")
            .map(str::to_lowercase)
            .filter(|it| it != "auto")
            .map_or(self.gpu_bytes.is_some(), |it| it != "cpu")
    }
}

impl Job {
    /// The same job with another number of ranks, on as few of its nodes as hold them. `Err` says why there is no room.
    pub(super) fn resized(&self, ranks: usize) -> Result<Self, String> {
        let (mut job, whole) = (self.clone(), self.layout);
        if ranks == whole.ranks() {
            return Ok(job);
        }
        let mut counts = ranks.div_ceil(whole.ranks_per_node).min(whole.nodes)..=whole.nodes;
        let uneven = || format!("{ranks} ranks cannot be spread evenly over {}", counted(whole.nodes, "node"));
        let nodes = counts.find(|&nodes| ranks.is_multiple_of(nodes)).ok_or_else(uneven)?;
        let (each, flags) = (ranks / nodes, &mut job.flags);
        let gpus = whole.gpus().map(|gpus| gpus.min(each * flags.gpus_per_task.unwrap_or(1)));
        (flags.nodes, flags.ntasks, flags.ntasks_per_node) = (Some(nodes), Some(ranks), None);
        (flags.gpus, flags.gpus_per_node) = (None, gpus.or(self.flags.refuses_gpus().then_some(0)));
        flags.gpus_per_task.take_if(|own| Some(each * *own) != gpus);
        flags.ntasks_per_gpu.take_if(|sharers| Some(each) != gpus.map(|gpus| gpus * *sharers));
        // A rank keeps its CPUs along a scaling study, unless there are too few to go round.
        flags.cpus_per_task = whole.cpus_per_rank.map(|cpus| cpus.min(cpus * whole.ranks_per_node / each));
        if flags.cpus_per_task == Some(0) {
            return Err(format!("the job has too few CPUs for {ranks} ranks"));
        }
        job.layout = Layout::new(&job.flags, &job.node, Defaults::default())?;
        Ok(job)
    }

    /// Makes a job from [`Self::resized`] run a variant, and print its records.
    pub(super) fn running(
        mut self,
        whole: &Self,
        variant: &Variant,
        setting: Setting,
        is_checked: bool,
    ) -> Result<Self> {
        let mut words = vec![variant.program.clone()];
        words.extend(self.allowances(whole, &variant.program));
        if variant.scaling.is_some() && !setting.is_on_gpus(variant) {
            words.push("--threads=1".into());
        }
        let growth = if variant.scaling == Some(Scaling::Weak) { variant.ranks } else { 1 };
        if growth > 1 && !variant.flags.iter().any(|flag| sizes::can_grow(&flag.key, &flag.values[0])) {
            return Err(Error::input("weak scaling needs a size that can grow, which a file cannot"));
        }
        let (memory, scratch) = (self.memory_for(variant, setting), setting.scratch.to_string_lossy());
        for flag in &variant.flags {
            let resolve = |value: &String| {
                sizes::resolve(&flag.key, value, memory, growth).map(|it| it.replace("{scratch}", &scratch))
            };
            words.extend(flag.words(flag.values.iter().map(resolve).try_collect().map_err(Error::input)?));
        }
        let words = words.into_iter().chain(["--output=-".into()]).map(OsString::from).collect_vec();
        (self.program, self.suite) = (Some(Program::find(&words, self.flags.bin.as_deref())?), None);
        self.consult_program(is_checked)?;
        Ok(self)
    }

    /// What the suite has chosen is no fault of the launch.
    fn allowances(&self, whole: &Self, program: &str) -> Vec<String> {
        let (ranks, all) = (self.layout.ranks(), whole.layout.ranks());
        let topics = [
            (Topic::SharedGpu, ranks > all),
            (Topic::NoMps, ranks > all),
            (Topic::IdleGpu, ranks < all),
            (Topic::OverlappingCores, ranks > all || self.layout.cpus_per_rank.is_none()),
        ];
        let accept = self.accepting(program, &topics).map(|topics| format!("--accept={topics}"));
        accept.into_iter().chain((ranks > all).then(|| "--gpu-sharing=report".into())).collect()
    }

    /// What a percentage is of: one device in a scaling study, and otherwise all that the launch has.
    fn memory_for(&self, variant: &Variant, setting: Setting) -> f64 {
        let layout = self.layout;
        let (each, devices) = if setting.is_on_gpus(variant) {
            let bytes = sizes::nominal_memory(setting.gpu_bytes.unwrap_or(ASSUMED_GPU_BYTES));
            (bytes, layout.expectation(true).gpus.unwrap_or(1))
        } else {
            let cores = layout.cores_per_rank().map(|cores| cores * layout.ranks_per_node);
            (BYTES_FOR_EACH_CORE, layout.nodes * cores.unwrap_or_else(|| host::cores().len()))
        };
        each * if variant.scaling.is_some() { 1.0 } else { devices as f64 }
    }

    pub(super) fn may_have_gpus(&self) -> bool {
        self.backend() != BackendChoice::Cpu
    }
}
