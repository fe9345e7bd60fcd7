//! Running commands beside the throw-away Slurm of `ci/local-slurm`.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::{Outcome, ROOT};

const CANNOT_START: i32 = 77;

/// Runs a bash `script` in `folder`, with `$shakedown` set to that program. `shape` is the nodes', as
/// `ci/local-slurm` takes it. `None`, after saying so, where Slurm cannot be started and is not required.
pub fn beside_slurm(shape: &str, folder: &Path, shakedown: &Path, script: &str) -> Option<Outcome> {
    let mut command = Command::new(format!("{ROOT}/ci/local-slurm"));
    command.args(shape.split_whitespace()).args(["timeout", "240", "bash", "-euc", script]);
    let outcome = Outcome::of(command.env("shakedown", shakedown).current_dir(folder));
    if outcome.status != Some(CANNOT_START) {
        return Some(outcome);
    }
    assert!(std::env::var_os("SHAKEDOWN_TEST_SLURM").is_none(), "{}", outcome.stderr);
    // Straight to the stream, since the harness hides what a passing test prints.
    let notice = format!("SKIPPED {}: {}", std::thread::current().name().unwrap(), outcome.stderr);
    std::io::stderr().write_all(notice.as_bytes()).unwrap();
    None
}
