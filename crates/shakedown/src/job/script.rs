//! A job as a bash script. `run` executes the same lines that `script` prints and `submit` queues.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use itertools::Itertools;
use shakedown_backend::Result;
use shakedown_report::printable;

use super::Job;
use super::scheduler::Scheduler;
use super::shell;
use super::step::{Launcher, launch_line};
use super::suite::PAGE_FILE;
use crate::results::RESULTS_FILE;

pub(super) const CONFIG_FILE: &str = "config.toml";
const WIDTH: usize = 116;

/// Where a script will run, and so where its files go.
#[derive(Clone, Copy)]
pub(super) enum Destination<'a> {
    /// At once, with its output on the terminal.
    Here,
    /// In the queue, with its files named by job id in the working folder.
    Standalone,
    /// In the queue, with its config and its files in a folder of its own, whose path is absolute.
    Folder(&'a Path),
}

impl Job {
    pub(super) fn script(&self, destination: Destination) -> Result<String> {
        let scheduler = self.flags.scheduler;
        let folder = match destination {
            Destination::Here => None,
            Destination::Standalone => Some(Path::new("")),
            Destination::Folder(folder) => Some(folder),
        };
        let shebang = ["#!/bin/bash"].iter().chain(self.environment.shell_flags()).join(" ");
        let directives = folder.map(|_| scheduler.directives(&scheduler.allocation(self, folder)?)).transpose()?;
        let header = [shebang].into_iter().chain(directives.into_iter().flatten()).join("\n");

        let machine = self.config.get("machine", "description").map(|entry| entry.values.join(" "));
        let mut opening = vec![
            format!("# Written by shakedown for {}", printable(&machine.unwrap_or(self.config.name.clone()))),
            format!("# {}.", self.layout),
            "set -eo pipefail".into(),
        ];
        if let Some(folder) = folder.filter(|_| scheduler == Scheduler::Pbs) {
            // PBS starts in the home folder, and holds output back until the job ends.
            let log = shell::word(folder.join(self.file_stem()));
            opening.extend(["cd \"$PBS_O_WORKDIR\"".into(), format!("exec >{log}-\"$PBS_JOBID\".out 2>&1")]);
        }
        if matches!((destination, self.launcher), (Destination::Here, Launcher::Srun)) {
            // srun would add the allocation's own requests to those of this step.
            opening.push("unset SLURM_GPUS SLURM_GPUS_PER_NODE SLURM_GPUS_PER_TASK SLURM_NTASKS_PER_NODE".into());
        }
        let mps = if self.starts_mps() { include_str!("with-mps.sh").trim_end() } else { "" };
        let ending = [mps.into(), self.launch(destination)?];
        let paragraphs = [header, opening.join("\n")].into_iter().chain(self.environment.paragraphs()).chain(ending);
        Ok(paragraphs.filter(|paragraph| !paragraph.is_empty()).join("\n\n") + "\n")
    }

    /// Runs a script for [`Destination::Here`].
    pub(super) fn bash(&self, script: &str) -> Command {
        let mut bash = Command::new("bash");
        bash.args(self.environment.shell_flags()).args(["-c", script, "shakedown run"]);
        bash
    }

    /// With jsrun, the allocation starts the daemon.
    fn starts_mps(&self) -> bool {
        self.uses_mps && self.launcher != Launcher::Jsrun && self.suite.is_none()
    }

    /// The launcher replaces the shell, so that signals reach it and its status is the job's.
    fn launch(&self, destination: Destination) -> Result<String> {
        let mut launcher = vec!["exec".into()];
        if self.flags.scheduler == Scheduler::Pbs && !matches!(destination, Destination::Here) {
            // PBS gives no warning of its own before the limit.
            let seconds = self.flags.time.seconds() - self.flags.time.warning_seconds();
            launcher.push(format!("timeout --foreground --preserve-status --signal=USR1 {seconds}"));
        }
        if let Some((flags, shakedown)) = self.suite.as_ref().zip(self.program.as_ref()) {
            launcher.extend([shell::word(&shakedown.start[0]), "run".into()]);
            launcher.extend(self.flags_for_suite(flags, destination));
            return Ok(wrap(&launcher).join(" \\\n  "));
        }
        launcher.extend(launch_line(self)?.iter().map(shell::word));
        let mut lines = vec![launcher];
        if self.starts_mps() {
            lines.push(vec![r#"bash -c "$(declare -f with_mps); with_mps \"\$@\"" bash "$$-$RANDOM""#.into()]);
        }
        if let Some(program) = &self.program {
            let our_flags = if program.is_ours { self.flags_for_mini_app(destination) } else { Vec::new() };
            lines.push(program.start.iter().map(shell::word).chain(our_flags).collect());
            lines.push(program.arguments.iter().map(shell::word).collect());
        }
        Ok(lines.iter().flat_map(|words| wrap(words)).join(" \\\n  "))
    }

    fn flags_for_mini_app(&self, destination: Destination) -> Vec<String> {
        let files = match destination {
            Destination::Folder(folder) => vec![path_flag("--machine=", &folder.join(CONFIG_FILE))],
            _ => self.file_flags.clone(),
        };
        let output = self.file_flag("--output=", destination, RESULTS_FILE).filter(|_| self.own_output().is_none());
        files.into_iter().chain(self.layout_flags()).map(shell::word).chain(output).collect()
    }

    /// A folder's config has all that was `typed`.
    fn flags_for_suite(&self, typed: &[OsString], destination: Destination) -> Vec<String> {
        let settings = match destination {
            Destination::Folder(folder) => vec![path_flag("--machine=", &folder.join(CONFIG_FILE))],
            _ => [typed, &self.file_flags].concat(),
        };
        let output = self.file_flag("--output=", destination, RESULTS_FILE).filter(|_| self.own_output().is_none());
        settings
            .iter()
            .map(shell::word)
            .chain(output)
            .chain(self.file_flag("--html=", destination, PAGE_FILE))
            .collect()
    }

    /// Names one of a queued job's files: as `name` in its folder, or else by its id.
    fn file_flag(&self, flag: &str, destination: Destination, name: &str) -> Option<String> {
        match (destination, self.flags.scheduler.job_variable().zip(name.rsplit('.').next())) {
            (Destination::Folder(folder), _) => Some(shell::word(path_flag(flag, &folder.join(name)))),
            (Destination::Standalone, Some((id, extension))) => {
                Some(format!("{flag}\"{}-${id}.{extension}\"", self.file_stem()))
            }
            _ => None,
        }
    }

    /// The `--output` that the user has chosen, by a flag or in a file.
    pub(super) fn own_output(&self) -> Option<String> {
        let program = self.program.as_ref()?;
        let in_files =
            || [program.name.as_str(), "run"].into_iter().find_map(|section| self.config.get(section, "output"));
        program.flag("--output").or_else(|| in_files()?.values.first().cloned())
    }
}

fn path_flag(flag: &str, path: &Path) -> OsString {
    [flag.into(), OsString::from(path)].into_iter().collect()
}

fn wrap(words: &[String]) -> Vec<String> {
    let join = |line: String, word: String| {
        if line.len() + word.len() < WIDTH { Ok(format!("{line} {word}")) } else { Err((line, word)) }
    };
    words.iter().cloned().coalesce(join).collect()
}
