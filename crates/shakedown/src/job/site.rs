//! What the config files and the flags together say about the machine and the request.

use std::ffi::OsString;

use clap::{Args, Command};
use shakedown_backend::{Error, Result};
use shakedown_launcher::Common;
use shakedown_launcher::config::{COMMAND_LINE, Condition, Config, Entry, Merged};

use super::environment::{Environment, build_commands};
use super::flags::{GpuBind, JobFlags, Request};
use super::node::Node;
use super::scheduler::Scheduler;
use super::step::Launcher;
use crate::tell;

const ACCOUNT_VARIABLE: &str = "SHAKEDOWN_ACCOUNT";
/// Sections whose values become parts of a script.
const SCRIPT_SECTIONS: [&str; 5] = ["job", "allocation", "step", "environment", "build"];

/// A command's parser, and its arguments.
pub type Invocation = (Command, Vec<OsString>);

pub(super) struct Site {
    /// With the typed flags as its strongest layer.
    pub config: Config,
    pub flags: JobFlags,
    pub node: Node,
    pub environment: Environment,
    /// With the site's suffix.
    pub account: Option<String>,
    pub launcher: Launcher,
}

fn merge((command, arguments): &Invocation, config: &Config) -> Result<Merged> {
    Merged::new(command, arguments, config, &[("job", &job_keys())])
}

fn job_keys() -> Command {
    JobFlags::augment_args(Command::new("job"))
}

impl Site {
    pub fn load(request: &Request, invocation: &Invocation, condition: Option<Condition>) -> Result<Self> {
        let mut config = Config::load(&request.files, None)?;
        config.conditions.extend(condition);
        if merge(invocation, &config)?.flags::<JobFlags>()?.gpu_aware {
            config.conditions.push(Condition::GpuAware);
        }
        let merged = merge(invocation, &config)?;
        let mut flags: JobFlags = merged.flags()?;
        let JobFlags { ntasks, ntasks_per_node, ntasks_per_gpu, gpus, gpus_per_node, .. } = &mut flags;
        keep_strongest(
            &merged,
            [("ntasks", ntasks), ("ntasks_per_node", ntasks_per_node), ("ntasks_per_gpu", ntasks_per_gpu)],
        );
        keep_strongest(&merged, [("gpus", gpus), ("gpus_per_node", gpus_per_node)]);

        if flags.gpus_per_task.is_some() && flags.gpu_bind == GpuBind::None {
            flags.gpu_bind = GpuBind::PerTask;
        }

        let (mut typed, keys) = (request.additions(&config), job_keys());
        let settings = merged.settings().into_iter().filter(|(_, setting)| setting.origin == COMMAND_LINE);
        let settings = settings.filter(|(key, _)| keys.get_arguments().any(|arg| arg.get_long() == Some(key)));
        typed.extend(settings.map(|(key, setting)| Entry::new("job", &key, setting.values, COMMAND_LINE)));
        if merged.origin("account") != COMMAND_LINE {
            let variables = [ACCOUNT_VARIABLE].into_iter().chain(flags.scheduler.account_variable());
            let mut set = variables.filter_map(|name| Some((name, std::env::var(name).ok()?)));
            if let Some((name, account)) = set.find(|(_, account)| !account.trim().is_empty()) {
                typed.push(Entry::new("job", "account", vec![account.clone()], &format!("${name}")));
                flags.account = Some(account);
            }
        }
        config.overlay(typed);
        check_lines(&config)?;

        let default_launcher = if flags.scheduler == Scheduler::Slurm { Launcher::Srun } else { Launcher::Mpirun };
        let is_given = |value: &Option<String>| value.as_ref().is_some_and(|value| !value.is_empty());
        if matches!(flags.scheduler, Scheduler::Pbs | Scheduler::Lsf)
            && (is_given(&flags.qos) || is_given(&flags.constraint))
        {
            return Err(Error::input(
                "--qos and --constraint are Slurm's: name this scheduler's option with --allocation",
            ));
        }
        if let Some(retired) = retirement(&config) {
            tell(format!("warning: {} is {retired}", config.name));
        }
        Ok(Self {
            node: Node::of(&config)?,
            environment: Environment::of(&config)?,
            account: with_suffix(&flags),
            launcher: flags.launcher.unwrap_or(default_launcher),
            config,
            flags,
        })
    }

    /// What to tell a user who has given no account where one is needed.
    pub fn missing_account(&self) -> Option<String> {
        let ways = format!("pass --account, set {ACCOUNT_VARIABLE}, or put `account` under [job] in your own file");
        (self.flags.account_required && self.account.is_none())
            .then(|| format!("{} needs an account: {ways}", self.config.name))
    }
}

/// Of several ways to say one thing, a flag overrules those in a file, and a file those in the one that it extends.
fn keep_strongest<const N: usize>(merged: &Merged, ways: [(&str, &mut Option<usize>); N]) {
    let strongest = ways.iter().map(|(id, _)| merged.level(id)).min();
    ways.into_iter().filter(|(id, _)| Some(merged.level(id)) != strongest).for_each(|(_, value)| *value = None);
}

fn with_suffix(flags: &JobFlags) -> Option<String> {
    let account = flags.account.as_deref().map(str::trim).filter(|account| !account.is_empty())?;
    let suffix = flags.account_suffix.as_deref().unwrap_or_default();
    let has_it = account.to_lowercase().ends_with(&suffix.to_lowercase());
    Some(format!("{account}{}", if has_it { "" } else { suffix }))
}

fn check_lines(config: &Config) -> Result<()> {
    let is_for_script = |entry: &&Entry| SCRIPT_SECTIONS.iter().any(|section| entry.section.starts_with(section));
    config.layers().flatten().filter(is_for_script).try_for_each(|entry| {
        match entry.values.iter().find(|value| value.contains(char::is_control)) {
            Some(value) => Err(entry.error(format!(
                "`{}` is {value:?}, but a line break or control character there could add a line to the job script",
                entry.key.escape_debug()
            ))),
            None => Ok(()),
        }
    })
}

/// Checks every section but the mini-apps' own.
pub fn check_config(config: &Config) -> Result<()> {
    let common = Common::augment_args(Command::new("run"));
    Merged::new(&common, &["run".into()], config, &[("run", &common)])?;
    merge(&(job_keys(), vec!["job".into()]), config)?;
    check_lines(config).and(Node::of(config)).and(Environment::of(config)).and(build_commands(config)).map(drop)
}

/// Such as `retired (on 2024-04-12)`.
pub fn retirement(config: &Config) -> Option<String> {
    match config.get("machine", "retired")?.values.join(" ").as_str() {
        "false" => None,
        "true" => Some("retired".into()),
        date => Some(format!("retired (on {date})")),
    }
}
