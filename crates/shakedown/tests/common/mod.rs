//! A folder to run `shakedown` in, with stand-ins for a site's programs.
#![allow(dead_code, reason = "each test file uses a part")]

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use shakedown_testing::{Outcome, Program, mpi_settings};

pub const SHAKEDOWN: Program = Program(env!("CARGO_BIN_EXE_shakedown"));

/// Arguments that a careless script would change.
pub const AWKWARD: [&str; 9] =
    ["two words", "it's", "\"$HOME\"", "$(echo x) `echo y`", "a\\b*", "", "~", "caf\u{e9}!", "x\n#BSUB -q other"];

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        assert!(SHAKEDOWN.path().with_file_name("vecadd").exists(), "these tests need `cargo test --workspace`");
        // No test may reach a real queue.
        let refusing = |this: Self, name| this.with_program(name, "echo refused >&2; exit 1");
        ["sbatch", "qsub", "bsub"].into_iter().fold(Self(tempfile::tempdir().unwrap()), refusing)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn with(self, name: &str, text: &str) -> Self {
        let path = self.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
        self
    }

    /// Adds a bash program, which is first on PATH.
    pub fn with_program(self, name: &str, body: &str) -> Self {
        let this = self.with(&format!("bin/{name}"), &format!("#!/bin/bash\n{body}\n"));
        std::fs::set_permissions(this.path().join("bin").join(name), PermissionsExt::from_mode(0o755)).unwrap();
        this
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        std::fs::read_to_string(self.path().join(name)).unwrap()
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(SHAKEDOWN.path());
        let path = format!("{}/bin:{}", self.path().display(), std::env::var("PATH").unwrap());
        command.args(words.split_whitespace()).current_dir(self.path()).envs(mpi_settings()).env("PATH", path);
        for inherited in ["SHAKEDOWN_ACCOUNT", "SBATCH_ACCOUNT", "SLURM_JOB_ID", "CUDA_MPS_PIPE_DIRECTORY"] {
            command.env_remove(inherited);
        }
        command
    }

    pub fn run(&self, words: &str) -> Outcome {
        Outcome::of(&mut self.command(words))
    }

    /// The output of a command that succeeds, with continued lines joined.
    #[track_caller]
    pub fn text(&self, words: &str) -> String {
        let outcome = self.run(words);
        outcome.expect(0, "");
        outcome.stdout.replace(" \\\n  ", " ")
    }

    /// The folders that `submit` has made, oldest first.
    pub fn runs(&self) -> Vec<PathBuf> {
        let mut runs: Vec<_> =
            self.path().join("runs").read_dir().into_iter().flatten().map(|run| run.unwrap().path()).collect();
        runs.sort();
        runs
    }

    pub fn records(&self, run: &Path, kind: &str) -> Vec<Value> {
        let records = self.read(run.join("results.jsonl"));
        records
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|it| it["record"] == kind)
            .collect()
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}

#[track_caller]
pub fn assert_lacks(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(!text.contains(part), "{part:?} in:\n{text}"));
}
