//! `shakedown machines`: the built-in machines, and what a stack of files comes to.

use clap::Args;
use itertools::Itertools;
use shakedown_backend::Result;
use shakedown_launcher::config::{Condition, Config, DEFAULT_MACHINE, Files, built_in_machines};
use shakedown_report::aligned;

use crate::{job, resolved};

#[derive(Args)]
#[command(after_help = "Examples:
  shakedown machines
  shakedown machines NAME --node-type TYPE
  shakedown machines --config mine.toml")]
pub struct Machines {
    /// The machine to show
    #[arg(conflicts_with = "machine")]
    name: Option<String>,
    #[command(flatten)]
    files: Files,
}

impl Machines {
    pub fn text(self) -> Result<String> {
        let Self { name, files } = self;
        match (name, &files) {
            (None, Files { machine, config: None, node_type: None }) if machine == DEFAULT_MACHINE => list(),
            (name, _) => show(&Files { machine: name.unwrap_or(files.machine), ..files }),
        }
    }
}

fn list() -> Result<String> {
    let row = |name: &str| {
        let config = Config::load(&Files { machine: name.into(), config: None, node_type: None }, None)?;
        let text = |section, key| config.get(section, key).map(|entry| entry.values.join(" "));
        let state = job::retirement(&config).unwrap_or_default();
        let (scheduler, description) = (text("job", "scheduler"), text("machine", "description"));
        let columns =
            [scheduler.unwrap_or("none".into()), description.unwrap_or_default(), config.node_types().join(", ")];
        let [scheduler, description, node_types] = columns;
        Ok([name.into(), scheduler, description, state, node_types])
    };
    let rows = built_in_machines().map(row).collect::<Result<Vec<_>>>()?;
    Ok(aligned(["name", "scheduler", "description", "state", "node types"], rows) + "\n")
}

fn show(files: &Files) -> Result<String> {
    let mut config = Config::load(files, None)?;
    config.conditions.push(Condition::GpuAware);
    job::check_config(&config)?;
    let node_types = config.node_type.iter().map(|chosen| {
        format!(
            "# For node type {chosen}, of {}.\n",
            config.node_types().iter().map(|name| name.escape_debug()).join(", ")
        )
    });
    Ok(node_types.chain([resolved::render(config.layers().rev().flatten())]).collect())
}
