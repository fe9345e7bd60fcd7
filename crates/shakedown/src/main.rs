//! The program around the mini-apps.

mod compare;
mod doctor;
mod job;
mod machines;
mod report;
mod resolved;
mod results;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, FromArgMatches, Parser};
use shakedown_backend::{Error, Result};
use shakedown_report::printable;

/// Launches and checks jobs on GPU clusters.
#[derive(Parser)]
#[command(name = "shakedown", version = shakedown_launcher::version(), args_override_self = true)]
#[command(after_help = "Examples:
  shakedown run -n 2 -- doctor
  shakedown run --config smoke --output before.jsonl
  shakedown compare before.jsonl after.jsonl
  shakedown submit --machine NAME --nodes 2 --account abc123 --config acceptance")]
enum Command {
    /// Run under your own launch line: shows each rank's place, says what is wrong, and measures the routes
    #[command(disable_help_flag = true)]
    Doctor {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        flags: Vec<OsString>,
    },
    /// List the built-in machines, or show one's config with the origin of each value
    Machines(machines::Machines),
    /// Print a standalone job script, the line for an interactive allocation, or the build commands
    Script(job::Script),
    /// Launch a program or a suite here, or inside the allocation that you hold
    Run(job::Run),
    /// Queue a job, and keep its script, config and results in a new folder
    Submit(job::Submit),
    /// Show what has changed between two sets of results, and exit with 1 on a regression
    Compare(compare::Compare),
    /// Sum results up, and write them as a page, as CSV or as JUnit XML
    Report(report::Report),
}

fn main() -> ExitCode {
    let mut parser = Command::command();
    let matches = parser.try_get_matches_from_mut(std::env::args_os()).unwrap_or_else(|error| with_tip(error).exit());
    // Config files supply defaults, so the commands that launch a job parse their flags again.
    let again = || {
        let own = Command::command().find_subcommand(matches.subcommand_name()?)?.clone();
        Some(own.args_override_self(true))
    };
    let again = (again().unwrap_or_default(), std::env::args_os().skip(1).collect());
    let status = match Command::from_arg_matches(&matches).unwrap_or_else(|error| error.format(&mut parser).exit()) {
        Command::Doctor { flags } => {
            Ok(shakedown_launcher::main_with::<doctor::Doctor>([vec!["shakedown doctor".into()], flags].concat()))
        }
        Command::Machines(machines) => machines.text().and_then(print),
        Command::Script(script) => script.text(again).and_then(print),
        Command::Run(run) => run.launch(again),
        Command::Submit(submit) => submit.queue(again),
        Command::Compare(compare) => compare.run(),
        Command::Report(report) => report.run(),
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        tell(format!("error: {error}"));
        shakedown_launcher::exit::status_of(&error)
    }))
}

/// `srun` and `mpirun` need no `--` before the program, so people leave it out.
fn with_tip(mut error: clap::Error) -> clap::Error {
    let launches =
        std::env::args_os().nth(1).is_some_and(|verb| ["script", "run", "submit"].iter().any(|it| verb == *it));
    let is_word = error.get(ContextKind::InvalidArg).is_some_and(|word| !word.to_string().starts_with('-'));
    if launches && is_word && error.kind() == ErrorKind::UnknownArgument {
        let tip = "a program goes after `--`, as in `-n 4 -- vecadd`, and a suite after --config";
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

/// Writes a command's whole output, and returns the status of success.
fn print(text: impl AsRef<[u8]>) -> Result<u8> {
    let mut output = std::io::stdout();
    match output.write_all(text.as_ref()).and_then(|()| output.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::runtime(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(0),
    }
}

/// The first few items, and how many more there are.
fn abridged(items: &[impl Display]) -> String {
    const MOST: usize = 6;
    let more = (items.len() > MOST).then(|| format!("and {} more", items.len() - MOST));
    items.iter().take(MOST).map(ToString::to_string).chain(more).collect::<Vec<_>>().join(", ")
}

/// A line of progress, a warning or an error.
fn tell(line: impl Display) {
    let _ = std::io::stderr().write_all(format!("shakedown: {line}\n").as_bytes());
}
