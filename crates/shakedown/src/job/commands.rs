//! The three commands.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;
use shakedown_backend::{Error, Result};
use shakedown_launcher::config::{Condition, Entry};

use super::environment::build_commands;
use super::flags::Request;
use super::layout::Defaults;
use super::program::Program;
use super::scheduler::Scheduler;
use super::script::Destination;
use super::site::{Invocation, Site};
use super::suite::Outputs;
use super::{Job, allocation, queue, shell};
use crate::{print, tell};

#[derive(Args)]
#[command(after_help = "Examples:
  shakedown script --machine NAME --nodes 2 --account abc123 -- dense-tester --dim 50k posv > job.sh
  shakedown script --machine NAME --interactive --time 20m
  shakedown script --machine NAME --build")]
pub struct Script {
    /// Print the line that gets an interactive allocation of this layout
    #[arg(long)]
    interactive: bool,
    /// Print the commands that build the programs on this machine
    #[arg(long, conflicts_with = "interactive")]
    build: bool,
    #[command(flatten)]
    request: Request,
}

#[derive(Args)]
#[command(after_help = "Examples:
  shakedown run -n 4 -- spmv-brute run --matrix stencil27:100
  shakedown run --machine NAME -- doctor
  shakedown run --config smoke --output before.jsonl")]
pub struct Run {
    /// Check everything, print what would be run, and stop
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    request: Request,
    #[command(flatten)]
    outputs: Outputs,
}

#[derive(Args)]
#[command(after_help = "Examples:
  shakedown submit --machine NAME --nodes 2 --account abc123 --config acceptance
  shakedown submit --machine NAME --nodes 2 --account abc123 -- dense-tester --type d --target d posv
  shakedown submit --config mine.toml --wait -- vecadd --mode local")]
pub struct Submit {
    /// Follow the job's output, and exit with its status
    #[arg(long)]
    wait: bool,
    /// Where to make the run's folder
    #[arg(long, value_name = "FOLDER", default_value = "runs")]
    runs: PathBuf,
    /// Check everything, print the script, and stop
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    request: Request,
}

/// A suite is laid out as `doctor` would be, which is in this same program.
fn with_suite(mut site: Site, request: &Request, defaults: Defaults, (_, arguments): &Invocation) -> Result<Job> {
    let file = request.files.config.clone().unwrap_or(site.config.name.clone().into());
    let named = site.config.get("suite", "name").map(|entry| entry.values.join(" "));
    let name = named.unwrap_or(file.file_stem().unwrap_or_default().to_string_lossy().into());
    // A queued job reads a copy with another name.
    site.config.overlay(vec![Entry::new("suite", "name", vec![name.clone()], &file.display().to_string())]);
    let program = Program::find(&["doctor".into()], site.flags.bin.as_deref())?;
    let job = Job::new(site, request, Some(program), defaults)?;
    let typed = arguments.iter().skip(1).filter(|word| *word != "--").cloned().collect();
    Ok(Job { name: job.flags.job_name.clone().unwrap_or(name), suite: Some(typed), ..job })
}

fn with_program(site: Site, request: &Request, defaults: Defaults, invocation: &Invocation) -> Result<Job> {
    if request.command.is_empty() && !site.config.cases().is_empty() {
        return with_suite(site, request, defaults, invocation);
    } else if let Some(entry) = site.config.section("suite").next().filter(|_| request.command.is_empty()) {
        return Err(entry.error("this suite has no [[case]]"));
    }
    let program = Program::find(&request.command, site.flags.bin.as_deref())?;
    if program.is_misspelt() {
        return Err(Error::input(program.missing()));
    }
    Job::new(site, request, Some(program), defaults)
}

impl Script {
    pub fn text(mut self, invocation: Invocation) -> Result<String> {
        self.request = self.request.with_programs_config();
        let site = Site::load(&self.request, &invocation, self.interactive.then_some(Condition::Interactive))?;
        if self.build {
            return Ok(site
                .environment
                .paragraphs()
                .into_iter()
                .chain(build_commands(&site.config)?)
                .filter(|lines| !lines.is_empty())
                .join("\n")
                + "\n");
        }
        let missing_account = site.missing_account();
        let text = if self.interactive {
            interactive_line(&Job::new(site, &self.request, None, Defaults::default())?)?
        } else {
            let job = with_program(site, &self.request, Defaults::default(), &invocation)?;
            job.check_suite(&self.request)?;
            let stranger = job.program.iter().find(|program| !program.is_ours && !program.is_here);
            stranger.iter().for_each(|program| tell(format!("warning: {}", program.missing())));
            job.script(Destination::Standalone)?
        };
        missing_account.iter().for_each(|why| tell(format!("warning: {why}")));
        Ok(text)
    }
}

fn interactive_line(job: &Job) -> Result<String> {
    let scheduler = job.flags.scheduler;
    let no_scheduler =
        || Error::input(format!("{} has no scheduler, so `shakedown run` needs no allocation", job.config.name));
    let (before, after) = scheduler.interactive_command().ok_or_else(no_scheduler)?;
    let options = scheduler.allocation(job, None)?;
    let options = options.iter().flat_map(|(name, value)| scheduler.words(name, value)).collect_vec();
    Ok(shell::words(before.iter().copied().chain(options.iter().map(String::as_str)).chain(after.iter().copied()))
        + "\n")
}

impl Run {
    /// A single program replaces this one, so it returns only from a suite, or if nothing was launched.
    pub fn launch(mut self, invocation: Invocation) -> Result<u8> {
        self.request = self.request.with_programs_config();
        let site = Site::load(&self.request, &invocation, None)?;
        let (scheduler, name) = (site.flags.scheduler, &site.config.name);
        let allocation = allocation::current(scheduler, site.launcher);
        if allocation.is_none() && scheduler != Scheduler::None && !self.dry_run {
            return Err(Error::input(format!(
                "on {name}, `run` needs an allocation, and this shell has none: get one with the line that \
                 `shakedown script --interactive` prints, or use `shakedown submit`"
            )));
        }
        let others =
            [Scheduler::Slurm, Scheduler::Pbs, Scheduler::Lsf].into_iter().filter(|_| scheduler == Scheduler::None);
        if let Some(nodes) =
            others.filter_map(|other| allocation::current(other, site.launcher)?.nodes).find(|&nodes| nodes > 1)
        {
            return Err(Error::input(format!(
                "this shell is in an allocation of {nodes} nodes, but the machine {name} has no scheduler: \
                 choose one with --machine, or at least give --scheduler"
            )));
        }
        let job = with_program(site, &self.request, allocation.unwrap_or_default(), &invocation)?;
        if let Some(held) = allocation.and_then(|held| held.nodes).filter(|&held| held < job.layout.nodes) {
            return Err(Error::input(format!(
                "the job needs {} nodes, but this allocation has {held}",
                job.layout.nodes
            )));
        }
        job.check_build()?;
        if job.suite.is_some() {
            return match self.dry_run {
                true => print(job.check_suite(&self.request)?),
                false => job.check_launcher().and_then(|()| job.run_suite(&self.request, self.outputs)),
            };
        } else if self.outputs.output.or(self.outputs.html).is_some() {
            return Err(Error::input(
                "before the `--`, --output and --html are for a suite: a program's own --output goes after it",
            ));
        }
        let script = job.script(Destination::Here)?;
        if self.dry_run {
            return print(script);
        }
        job.check_launcher()?;
        tell(format!("starting {}{}", job.layout, job.manner()));
        let error = job.bash(&script).exec();
        Err(Error::runtime(format!("cannot run bash: {error}")))
    }
}

impl Submit {
    pub fn queue(mut self, invocation: Invocation) -> Result<u8> {
        self.request = self.request.with_programs_config();
        let site = Site::load(&self.request, &invocation, None)?;
        let missing_account = site.missing_account();
        let job = with_program(site, &self.request, Defaults::default(), &invocation)?;
        missing_account.map_or(Ok(()), |why| Err(Error::input(why)))?;
        job.check_suite(&self.request)?;
        job.check_build()?;
        // Whatever would be refused is found here, before there is a folder.
        let script = job.script(Destination::Folder(&std::path::absolute(self.runs.join("NEW"))?))?;
        if self.dry_run { print(script) } else { queue::submit(&job, &self.runs, self.wait) }
    }
}
