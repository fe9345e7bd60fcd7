//! What a program would run: for people with `--dry-run`, and for `shakedown` with `--describe`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shakedown_backend::{BackendKind, Error, Result};
use shakedown_comm::launch::Launch;
use shakedown_report::aligned;

use crate::config::Setting;
use crate::settings::Settings;
use crate::{BackendChoice, MiniApp, devices};

#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    /// The Cargo features that it was built with.
    pub features: Vec<String>,
    pub backend: BackendChoice,
    /// The GPUs that it would find on this host, if `--describe` asked for them.
    pub gpus: Option<(BackendKind, usize)>,
    /// The ranks that it would run with, if started alone.
    pub ranks: usize,
    pub settings: BTreeMap<String, Setting>,
}

/// What `--describe` covers.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Detail {
    Settings,
    /// Also looks for GPUs, which takes a while.
    Host,
    /// Only how it takes each flag.
    Shapes,
}

pub(crate) fn dry_run<A: MiniApp>(settings: &Settings<A>) -> Result<String> {
    let Settings { common, resolved, plan, .. } = settings;
    let launched = Launch::detect().and_then(|launch| launch.tasks);
    if let Some(ranks) = common.policy().expectation.ranks.or(launched).or(settings.typed_ranks()) {
        settings.check_ranks(ranks)?;
    }
    let Some(detail) = common.describe else {
        let rows =
            resolved.iter().map(|(key, setting)| [key.clone(), setting.values.join(","), setting.origin.clone()]);
        return Ok(format!(
            "{} would run {}\n\n{}\n",
            A::NAME,
            plan.summary,
            aligned(["setting", "value", "from"], rows)
        ));
    };
    let found = (detail == Detail::Host).then(|| devices::look_for_gpus(common.backend).ok()).flatten();
    let gpus = found.map(|(kind, devices)| (kind, devices.len()));
    let description = Description {
        features: crate::features().map(String::from).collect(),
        backend: common.backend,
        gpus,
        ranks: settings.ranks_alone(gpus.map_or(0, |(_, count)| count)),
        settings: resolved.clone(),
    };
    serde_json::to_string(&description).map_err(Error::runtime)
}
