//! A mini-app's settings, from its command line and its config files.

use std::collections::BTreeMap;
use std::ffi::OsString;

use clap::{Args, Command, FromArgMatches};
use shakedown_backend::{Error, Result};

use crate::config::{COMMAND_LINE, Config, Files, Merged, Setting, bad_flags, shapes};
use crate::dry_run::Detail;
use crate::flags::MOST_RANKS;
use crate::{BackendChoice, Common, MiniApp, Plan};

pub(crate) struct Settings<A> {
    pub app: A,
    pub common: Common,
    pub plan: Plan,
    pub command_line: Vec<String>,
    pub resolved: BTreeMap<String, Setting>,
}

pub(crate) enum Request<A> {
    Run(Box<Settings<A>>),
    /// The text of `--help`, `--version` or `--describe shapes`.
    Print(String),
}

pub(crate) fn resolve<A: MiniApp>(arguments: &[OsString]) -> Result<Request<A>> {
    let command =
        Common::augment_args(A::augment_args(Command::new(A::NAME))).version(crate::version()).args_override_self(true);
    let given = match command.clone().try_get_matches_from(arguments) {
        Err(help) if !help.use_stderr() => return Ok(Request::Print(help.to_string())),
        given => given.map_err(bad_flags)?,
    };
    if given.get_one("describe") == Some(&Detail::Shapes) {
        return serde_json::to_string(&shapes(&command)).map(Request::Print).map_err(Error::runtime);
    }
    let config = Config::load(&Files::from_arg_matches(&given).map_err(bad_flags)?, Some(A::NAME))?;
    let common_flags = Common::augment_args(Command::new(A::NAME));
    let merged = Merged::new(&command, arguments, &config, &[(A::NAME, &command), ("run", &common_flags)])?;
    let (app, mut common, mut resolved) = (merged.flags::<A>()?, merged.flags::<Common>()?, merged.settings());
    if let Some((flag, choice)) = app.backend_flag() {
        let (backend, overruled) = merge_backend(common.backend, flag, choice, &merged)?;
        common.backend = backend;
        resolved.retain(|key, _| Some(key.as_str()) != overruled);
    }
    common.config_paths = config.paths.clone();
    common.check_outputs(&[], &[])?;
    let plan = app.plan(&common)?;
    let command_line = arguments.iter().map(|argument| argument.to_string_lossy().into_owned()).collect();
    Ok(Request::Run(Box::new(Settings { app, common, plan, command_line, resolved })))
}

/// Reconciles `--backend` with a program's own spelling of it. Also returns whichever of the two flags lost.
fn merge_backend(
    backend: BackendChoice,
    flag: &'static str,
    choice: BackendChoice,
    merged: &Merged,
) -> Result<(BackendChoice, Option<&'static str>)> {
    let (own_level, common_level) = (merged.level(flag), merged.level("backend"));
    match (backend, choice) {
        (BackendChoice::Cuda | BackendChoice::Hip, BackendChoice::Gpu) => Ok((backend, None)),
        _ if backend == choice => Ok((backend, None)),
        _ if common_level < own_level => Ok((backend, Some(flag))),
        _ if own_level < common_level || backend == BackendChoice::Auto => Ok((choice, Some("backend"))),
        _ => Err(Error::input(format!(
            "--{flag} and --backend {} conflict, on {}",
            format!("{backend:?}").to_lowercase(),
            merged.origin(flag)
        ))),
    }
}

impl<A> Settings<A> {
    /// The number of in-process ranks, on a host with this many GPUs.
    pub fn ranks_alone(&self, gpus: usize) -> usize {
        let implied = self.plan.exact_ranks.map(|ranks| ranks.min(MOST_RANKS));
        self.typed_ranks().or(implied).or(self.common.ranks).unwrap_or(gpus.max(self.plan.least_ranks))
    }

    /// `--ranks`, unless it comes from a file, where it is only a default.
    pub fn typed_ranks(&self) -> Option<usize> {
        self.common.ranks.filter(|_| self.resolved["ranks"].origin == COMMAND_LINE)
    }

    /// Checks the real number of ranks against what the flags ask for.
    pub fn check_ranks(&self, ranks: usize) -> Result<()> {
        match (self.typed_ranks(), self.plan.exact_ranks) {
            (Some(typed), _) if typed != ranks => Err(Error::input(format!(
                "--ranks {typed} is for in-process ranks, but the launcher starts {ranks}: leave it out"
            ))),
            (_, Some(exact)) if exact != ranks => {
                Err(Error::input(format!("this run needs {exact} ranks, but has {ranks}: {}", self.plan.summary)))
            }
            _ => Ok(()),
        }
    }
}
