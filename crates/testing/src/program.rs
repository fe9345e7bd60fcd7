//! Running the real programs, alone or under the real `mpirun`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

/// How a test starts its ranks.
#[derive(Clone, Copy, Debug)]
pub enum Ranks {
    /// As the program chooses.
    Default,
    Threads(usize),
    Mpi(usize),
}

impl Ranks {
    /// `count` ranks in each way that the build offers.
    pub fn every_way(count: usize, with_mpi: bool) -> Vec<Self> {
        std::iter::once(Self::Threads(count)).chain(with_mpi.then_some(Self::Mpi(count))).collect()
    }
}

/// One of the workspace's programs.
#[derive(Clone, Copy)]
pub struct Program(pub &'static str);

impl Program {
    /// Where Cargo built it, or beside the test in a bundle from `ci/gpu-bundle`.
    pub fn path(self) -> PathBuf {
        let beside = std::env::current_exe().unwrap().with_file_name(Path::new(self.0).file_name().unwrap());
        if beside.is_file() { beside } else { self.0.into() }
    }

    /// The command that starts the ranks, on the backend under test unless `flags` choose one.
    pub fn command(self, ranks: Ranks, flags: &str) -> Command {
        let mut command = match ranks {
            Ranks::Mpi(count) => mpirun(count, self.path()),
            _ => Command::new(self.path()),
        };
        command.args(flags.split_whitespace());
        if let Ranks::Threads(count) = ranks {
            command.args(["--ranks", &count.to_string()]);
        }
        if !["--backend", "--target", "gpus", "--config"].iter().any(|flag| flags.contains(flag)) {
            command.args(["--backend", &crate::backend()]);
        }
        if std::env::var_os("SHAKEDOWN_TEST_PORTABLE").is_some() {
            command.arg("--portable");
        }
        command
    }

    pub fn run(self, ranks: Ranks, flags: &str) -> Outcome {
        Outcome::of(&mut self.command(ranks, flags))
    }

    /// Runs to success with `--output -`, and returns the result records, all of which have passed.
    pub fn passes(self, ranks: Ranks, flags: &str) -> Vec<Value> {
        let outcome = self.run(ranks, &format!("{flags} --output -"));
        outcome.expect(0, "");
        let results = outcome.records("result");
        assert!(!results.is_empty() && results.iter().all(|result| result["status"] == "pass"), "{outcome:#?}");
        results
    }
}

/// `SHAKEDOWN_TEST_MPIRUN` names another MPI's launcher.
pub fn mpirun_program() -> String {
    std::env::var("SHAKEDOWN_TEST_MPIRUN").unwrap_or("mpirun".into())
}

/// The variables that keep a launch on this host alone, over shared memory.
pub fn mpi_settings() -> impl Iterator<Item = (&'static str, &'static str)> {
    let settings = [
        ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
        ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
        ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
        ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
        ("OMPI_MCA_pml", "ob1"),
        ("OMPI_MCA_btl", "self,vader"),
        ("OMPI_MCA_oob_tcp_if_include", "lo"),
        ("OMPI_MCA_odls_base_sigkill_timeout", "0"),
        ("HYDRA_IFACE", "lo"),
        ("UCX_TLS", "self,sm"),
    ];
    settings.into_iter().filter(|(name, _)| std::env::var_os(name).is_none())
}

pub fn mpirun(ranks: usize, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(mpirun_program());
    command.envs(mpi_settings()).args(["-n", &ranks.to_string()]).arg(program);
    command
}

#[derive(Debug)]
pub struct Outcome {
    pub command: String,
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        Self::new(format!("{command:?}"), command.output().unwrap())
    }

    pub fn new(command: String, output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { command, status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Checks the exit status, and that standard error has `message` exactly once, if one is given.
    #[track_caller]
    pub fn expect(&self, status: i32, message: &str) {
        let told_once = message.is_empty() || self.stderr.matches(message).count() == 1;
        let Self { command, stdout, stderr, .. } = self;
        assert!(
            self.status == Some(status) && told_once && !stderr.contains("panicked"),
            "wanted status {status} and {message:?}, got {:?}\n{command}\n{stdout}\n{stderr}",
            self.status
        );
    }

    /// The records of one kind. Every line of standard output must be JSON.
    pub fn records(&self, kind: &str) -> Vec<Value> {
        let parse = |line| serde_json::from_str::<Value>(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        self.stdout.lines().map(parse).filter(|record| record["record"] == kind).collect()
    }
}
