//! `shakedown script`, `run` and `submit`: from a machine file and a few flags to a launched job.

mod allocation;
mod commands;
mod environment;
mod flags;
mod layout;
mod node;
mod options;
mod program;
mod queue;
mod scheduler;
mod script;
pub mod shell;
mod site;
mod step;
mod suite;
mod time_limit;

use std::ffi::OsString;
use std::path::PathBuf;

pub use commands::{Run, Script, Submit};
use environment::Environment;
use flags::{JobFlags, Request};
use itertools::Itertools;
use layout::{Defaults, Layout};
use node::Node;
use program::Program;
use scheduler::Scheduler;
use shakedown_backend::{BackendKind, Error, Result, host};
use shakedown_comm::placement::Topic;
use shakedown_launcher::config::{Config, Files, built_in_run_file, is_path};
use shakedown_launcher::{BackendChoice, Description};
use site::Site;
pub use site::{check_config, retirement};
use step::Launcher;

use crate::tell;

/// A job that has been checked, and is ready to be written as a script.
#[derive(Clone)]
struct Job {
    config: Config,
    flags: JobFlags,
    node: Node,
    environment: Environment,
    account: Option<String>,
    name: String,
    layout: Layout,
    launcher: Launcher,
    /// The kind of this computer's GPUs, if the job runs here.
    found_gpus: Option<BackendKind>,
    uses_mps: bool,
    /// For a suite, whose `program` is only a stand-in: the flags with which `shakedown run` runs it.
    suite: Option<Vec<OsString>>,
    /// `None` for an allocation alone.
    program: Option<Program>,
    /// What a mini-app said of its flags.
    description: Option<Description>,
    /// The flags that lead a mini-app to the config files.
    file_flags: Vec<OsString>,
}

impl Job {
    /// `defaults` describes the allocation that the job will run in, if it is held already.
    fn new(site: Site, request: &Request, program: Option<Program>, mut defaults: Defaults) -> Result<Self> {
        let Site { config, flags, mut node, environment, account, mut launcher } = site;
        let file_flags = file_flags(&request.files)?;
        let asked = program.as_ref().filter(|_| !request.unchecked);
        let describe_host =
            || asked.map_or(Ok(None), |it| it.describe::<Description>("host", &file_flags, &environment));

        let mut found_gpus = None;
        if flags.scheduler == Scheduler::None {
            // The job runs here, so the program can look at the computer itself.
            defaults.nodes = Some(1);
            if let Some(here) = describe_host()? {
                (defaults.ranks_per_node, found_gpus) = (Some(here.ranks), here.gpus.map(|(kind, _)| kind));
                let looked = (here.backend != BackendChoice::Cpu).then_some(here.gpus.map_or(0, |(_, count)| count));
                node.gpus = node.gpus.or(looked);
                if flags.launcher.is_none() && !here.features.iter().any(|feature| feature == "mpi") {
                    launcher = Launcher::Threads;
                }
            }
        }
        let refuse = |why: String| Error::input(format!("this job cannot run on {}: {why}", config.name));
        let layout = Layout::new(&flags, &node, defaults).map_err(refuse)?;
        if layout.nodes > 1 && (launcher == Launcher::Threads || flags.scheduler == Scheduler::None) {
            return Err(refuse(
                "several nodes need a scheduler and a launcher: choose a machine with --machine".into(),
            ));
        }
        let is_bound_here = flags.scheduler == Scheduler::None && launcher == Launcher::Mpirun && node.cores.is_none();
        let (cpus, at_hand) = (layout.cpus_per_rank.unwrap_or(0) * layout.ranks(), host::cores().len());
        if is_bound_here && asked.is_some() && cpus > at_hand {
            return Err(refuse(format!("its ranks need {cpus} CPUs, but there are {at_hand} here")));
        }
        let name = flags.job_name.clone().or(program.as_ref().map(|program| program.name.clone())).unwrap_or_default();
        let (uses_mps, suite, description) = (false, None, None);
        let mut job = Self {
            config,
            flags,
            node,
            environment,
            account,
            name,
            layout,
            launcher,
            found_gpus,
            uses_mps,
            suite,
            program,
            description,
            file_flags,
        };
        job.consult_program(!request.unchecked).map(|()| job)
    }

    /// Settles what depends on the program's own flags.
    fn consult_program(&mut self, is_checked: bool) -> Result<()> {
        self.description = self.ask_program(is_checked)?;
        let is_amd = self.found_gpus == Some(BackendKind::Hip) || self.backend() == BackendChoice::Hip;
        let could_use_mps = self.layout.shares_gpus() && self.launcher != Launcher::Threads && self.is_on_gpus();
        self.uses_mps = self.flags.mps && could_use_mps && !is_amd;
        Ok(())
    }

    fn ask_program(&self, is_checked: bool) -> Result<Option<Description>> {
        let Some(program) = self.program.as_ref().filter(|program| program.is_ours) else { return Ok(None) };
        let chosen = ["--machine", "--config", "--node-type"].into_iter().find(|flag| program.flag(flag).is_some());
        if let Some(flag) = chosen {
            return Err(Error::input(format!("give {flag} once, before the `--`, so that the job follows it too")));
        } else if !is_checked {
            return Ok(None);
        }
        let flags = [self.file_flags.clone(), self.layout_flags()].concat();
        let description: Option<Description> = program.describe("settings", &flags, &self.environment)?;
        match description.as_ref().map(|description| description.backend) {
            None => tell(format!("warning: {} does not start here, so its flags are unchecked", program.name)),
            Some(BackendChoice::Auto | BackendChoice::Cpu) => {}
            Some(_) if self.flags.refuses_gpus() => {
                return Err(Error::input(format!("{} is to run on a GPU, but the job has none", program.name)));
            }
            Some(_) => {}
        }
        Ok(description)
    }

    /// As the mini-app resolved it, or else as the files say.
    fn backend(&self) -> BackendChoice {
        let in_files = || clap::ValueEnum::from_str(self.config.get("run", "backend")?.value().ok()?, true).ok();
        self.description.as_ref().map(|said| said.backend).or_else(in_files).unwrap_or(BackendChoice::Auto)
    }

    fn is_on_gpus(&self) -> bool {
        self.layout.gpus().is_some() && self.backend() != BackendChoice::Cpu
    }

    /// What a mini-app must be told about this job, before the user's own arguments.
    fn layout_flags(&self) -> Vec<OsString> {
        let (flags, layout, mut words) = (&self.flags, &self.layout, Vec::new());
        let mut add = |flag: &str, value: Option<String>| words.extend(value.map(|value| format!("--{flag}={value}")));
        if self.launcher == Launcher::Threads {
            add("ranks", Some(layout.ranks().to_string()));
            add("threads", layout.cpus_per_rank.map(|cpus| cpus.to_string()));
        } else {
            add("expect", Some(layout.expectation(self.is_on_gpus()).to_string()));
        }
        // With no scheduler and no CPUs asked for, it is the launch line that leaves the ranks unbound.
        let is_unbound = flags.scheduler == Scheduler::None && layout.cpus_per_rank.is_none();
        let has_room = self.launcher == Launcher::Mpirun && (2..=host::cores().len()).contains(&layout.ranks());
        let is_doctor = self.program.as_ref().is_some_and(|program| program.name == "doctor");
        add("accept", self.accepting("doctor", &[(Topic::OverlappingCores, is_doctor && is_unbound && has_room)]));
        add("backend", flags.refuses_gpus().then(|| "cpu".into()));
        add("gpu-aware-mpi", (!flags.gpu_aware).then(|| "no".into()));
        // With no scheduler to hide the other GPUs, the ranks are told which to take.
        let is_part = |gpus: &usize| flags.scheduler == Scheduler::None && Some(*gpus) < self.node.gpus;
        add("gpu-map", layout.gpus().filter(is_part).filter(|_| layout.shares_gpus()).map(|gpus| (0..gpus).join(",")));
        words.iter().chain(&flags.program_flags).map(OsString::from).collect()
    }

    /// A value for `--accept`, if any topic is chosen. The flag replaces the files' list, so this includes it.
    fn accepting(&self, program: &str, topics: &[(Topic, bool)]) -> Option<String> {
        let chosen =
            topics.iter().filter(|(_, is_chosen)| *is_chosen).map(|(topic, _)| topic.to_string()).collect_vec();
        let in_files = [program, "run"].into_iter().find_map(|section| self.config.get(section, "accept"));
        (!chosen.is_empty())
            .then(|| chosen.iter().chain(in_files.into_iter().flat_map(|entry| &entry.values)).join(","))
    }

    /// Fails unless the program is here, and was built for this job.
    fn check_build(&self) -> Result<()> {
        let Some(program) = &self.program else { return Ok(()) };
        if !program.is_here && (!program.is_bare() || self.environment.modules.is_empty()) {
            return Err(Error::input(program.missing()));
        }
        let needs = [
            ("mpi", self.launcher != Launcher::Threads && self.layout.ranks() > 1),
            ("hip", self.backend() == BackendChoice::Hip),
        ];
        let lacks =
            |feature| self.description.as_ref().is_some_and(|said| !said.features.iter().any(|has| has == feature));
        match needs.into_iter().find(|&(feature, is_needed)| is_needed && lacks(feature)) {
            Some((feature, _)) => Err(Error::input(format!(
                "{} was built without the feature `{feature}`, which this job needs: see `shakedown script --build`",
                program.start[0].display()
            ))),
            None => Ok(()),
        }
    }

    /// Where no module can still provide it, fails unless the launcher is here.
    fn check_launcher(&self) -> Result<()> {
        let line = step::launch_line(self)?;
        match line.first().filter(|command| self.environment.modules.is_empty() && which::which(command).is_err()) {
            Some(command) => Err(Error::runtime(format!(
                "there is no {command} here: install MPI, name it with --launcher-command, or pass --launcher threads"
            ))),
            None => Ok(()),
        }
    }

    /// What is worth saying about how the ranks start.
    fn manner(&self) -> &'static str {
        match self.launcher {
            Launcher::Threads => ", as threads",
            _ if self.uses_mps => ", under MPS",
            _ => "",
        }
    }

    /// The job's name, with only what is safe in the name of a file.
    fn file_stem(&self) -> String {
        plain(&self.name)
    }
}

fn plain(name: &str) -> String {
    name.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_")
}

/// With absolute paths, since a script may be run from anywhere.
fn file_flags(files: &Files) -> Result<Vec<OsString>> {
    let machine =
        if is_path(&files.machine) { std::path::absolute(&files.machine)?.into() } else { (&files.machine).into() };
    let whole =
        |path: &PathBuf| built_in_run_file(path).map_or_else(|| std::path::absolute(path), |_| Ok(path.clone()));
    let config = files.config.as_ref().map(whole).transpose()?.map(OsString::from);
    let is_implied = files.machine == shakedown_launcher::config::DEFAULT_MACHINE;
    let machine = Some(machine).filter(|_| !is_implied);
    let flags =
        [("--machine=", machine), ("--config=", config), ("--node-type=", files.node_type.clone().map(Into::into))];
    Ok(flags
        .into_iter()
        .filter_map(|(flag, value)| Some([flag.into(), value?].into_iter().collect::<OsString>()))
        .collect())
}
