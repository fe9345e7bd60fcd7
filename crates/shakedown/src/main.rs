//! The program around the mini-apps.

mod doctor;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

/// Checks how a job is launched on a GPU cluster.
#[derive(Parser)]
#[command(version = shakedown_launcher::version())]
enum Command {
    /// Run under your own launch line: shows each rank's place, says what is wrong, and measures the routes
    #[command(disable_help_flag = true)]
    Doctor {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        flags: Vec<OsString>,
    },
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Doctor { flags } => {
            shakedown_launcher::main_with::<doctor::Doctor>([vec!["shakedown doctor".into()], flags].concat()).into()
        }
    }
}
