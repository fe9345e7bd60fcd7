//! Making a run's folder, queueing its script, and following the job.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};

use itertools::Itertools;
use shakedown_backend::{Error, Result};
use shakedown_launcher::config::{Entry, PROGRAMS};

use super::scheduler::Scheduler;
use super::script::{CONFIG_FILE, Destination};
use super::{Job, plain};
use crate::results::RESULTS_FILE;
use crate::{print, resolved, tell};

const SCRIPT_FILE: &str = "job.sh";

/// Returns the exit status.
pub(super) fn submit(job: &Job, runs: &Path, wait: bool) -> Result<u8> {
    let scheduler = job.flags.scheduler;
    let (program, wait_flags) = scheduler.queue_command();
    if which::which(program).is_err() {
        return Err(Error::runtime(format!(
            "there is no {program} here: submit from a login node of {}, or take `shakedown script` there",
            job.config.name
        )));
    }
    let unwritable = |error| Error::input(format!("cannot make a run's folder in {}: {error}", runs.display()));
    let folder = new_folder(runs, &format!("{}-{}", plain(&job.config.name), job.file_stem())).map_err(unwritable)?;
    // A job may start in another folder.
    let (script, absolute) = (folder.join(SCRIPT_FILE), std::path::absolute(&folder)?);
    std::fs::write(&script, job.script(Destination::Folder(&absolute))?).map_err(unwritable)?;
    std::fs::write(folder.join(CONFIG_FILE), snapshot(job)).map_err(unwritable)?;

    let mut command = Command::new(program);
    command.args(wait_flags.iter().filter(|_| wait)).stdin(Stdio::null()).stdout(Stdio::piped());
    match scheduler {
        Scheduler::None => {
            let log = File::create(folder.join(format!("{}.out", job.file_stem())))?;
            command.args(job.environment.shell_flags()).arg(&script).stdout(log.try_clone()?).stderr(log);
            super::suite::end_with_this_process(&mut command)
        }
        Scheduler::Slurm => {
            // These variables would overrule the script's own directives.
            for (name, _) in scheduler.allocation(job, Some(&folder))?.iter() {
                let name = if name == "time" { "timelimit" } else { name };
                command.env_remove(format!("SBATCH_{}", name.to_uppercase().replace('-', "_")));
            }
            command.arg(&script)
        }
        Scheduler::Pbs => command.arg(&script),
        // bsub reads directives only from its input.
        Scheduler::Lsf => command.stdin(File::open(&script)?),
    };
    let mut child = command.spawn().map_err(|error| Error::runtime(format!("cannot run {program}: {error}")))?;
    let results = job.own_output().map_or(folder.join(RESULTS_FILE), PathBuf::from);
    let results =
        job.program.iter().filter(|it| it.is_ours).map(|_| format!("; results go to {}", results.display())).join("");
    let Some(replies) = child.stdout.take() else {
        tell(format!("there is no scheduler, so starting {}{}{results}", job.layout, job.manner()));
        return print(format!("{}\n", folder.display())).and_then(|_| follow(&mut child, &folder));
    };
    let mut replies = BufReader::new(replies);
    let Some(id) = replies.by_ref().lines().map_while(Result::ok).find_map(|line| job_id(&line)) else {
        child.wait()?;
        return Err(Error::input(format!("{program} did not take the job; its script is {}", script.display())));
    };
    tell(format!("queued job {id}: {}{results}", job.layout));
    print(format!("{}\n", folder.display()))?;
    if !wait {
        return child.wait().map(|_| 0).map_err(Error::from);
    }
    let status = follow(&mut child, &folder)?;
    match (scheduler == Scheduler::Slurm).then(|| slurm_ending(&id)).flatten() {
        Some(state) => Err(Error::runtime(format!("job {id} did not finish: Slurm says {state}"))),
        None => {
            tell(format!("job {id} ended with status {status}"));
            Ok(status)
        }
    }
}

/// Named by the time in UTC, so that runs sort in order.
pub(super) fn new_folder(runs: &Path, name: &str) -> std::io::Result<PathBuf> {
    std::fs::create_dir_all(runs)?;
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace([':', '-'], "");
    let mut folder = runs.join(format!("{now}-{name}"));
    for attempt in 2.. {
        match std::fs::create_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                folder = runs.join(format!("{now}-{name}-{attempt}"))
            }
            made => return made.map(|()| folder),
        }
    }
    unreachable!("some number is free")
}

/// The job reads this and not the user's files, which may change while it waits in the queue.
fn snapshot(job: &Job) -> String {
    let entries = job.config.layers().rev().flatten();
    let Some((program, description)) =
        job.program.as_ref().zip(job.description.as_ref()).filter(|_| job.suite.is_none())
    else {
        return resolved::render(entries);
    };
    // Only the mini-app knows which of its keys overrule each other.
    let settings = description.settings.iter().filter(|(_, setting)| setting.is_from_a_file());
    let settings =
        settings.map(|(key, it)| Entry::new(&program.name, key, it.values.clone(), &it.origin)).collect_vec();
    let is_for_programs = |entry: &Entry| entry.section == "run" || PROGRAMS.contains(&entry.section.as_str());
    resolved::render(entries.filter(|entry| !is_for_programs(entry)).chain(&settings))
}

/// From `Submitted batch job 12`, `12.server` or `Job <12> is submitted to queue <batch>.`
fn job_id(reply: &str) -> Option<String> {
    let reply = reply.trim();
    let rest = reply.strip_prefix("Submitted batch job ").or(reply.strip_prefix("Job <")).unwrap_or(reply);
    let id = rest.split([' ', '>', ';']).next().filter(|id| id.starts_with(|letter: char| letter.is_ascii_digit()))?;
    // A site's own notice may start with a number too.
    (rest != reply || !reply.contains(' ')).then(|| id.into())
}

/// Copies the job's output as it grows, until `waiting` exits. Returns its status.
fn follow(waiting: &mut Child, folder: &Path) -> Result<u8> {
    let open_log = || {
        let files = folder.read_dir().ok()?.flatten().map(|file| file.path());
        File::open(files.into_iter().find(|path| path.extension().is_some_and(|extension| extension == "out"))?).ok()
    };
    let mut log = None;
    loop {
        let (ended, mut fresh) = (waiting.try_wait()?, Vec::new());
        log = log.or_else(open_log);
        log.as_ref().map(|mut log| log.read_to_end(&mut fresh)).transpose()?;
        print(fresh)?;
        if let Some(status) = ended {
            return status
                .code()
                .map(|code| code as u8)
                .ok_or_else(|| Error::runtime(format!("the wait ended with {status}")));
        }
        std::thread::sleep(Duration::from_millis(250));
    }
}

/// How a job ended, unless it was by its own exit. `sbatch` returns 0 or 1 for those too, which here mean other things.
fn slurm_ending(id: &str) -> Option<String> {
    let output =
        Command::new("squeue").args(["--noheader", "--states=all", "--format=%T", "--jobs", id]).output().ok()?;
    let states = String::from_utf8_lossy(&output.stdout);
    states.split_whitespace().find(|state| !["COMPLETED", "FAILED", "COMPLETING"].contains(state)).map(String::from)
}
