//! Common flags, TOML configs, and the start-up of a mini-app.
//!
//! A program declares its flags with clap, implements [`MiniApp`] for them, and calls [`main`].

pub mod config;
mod devices;
mod dry_run;
pub mod exit;
mod flags;
mod introduction;
mod job;
mod memory;
mod outputs;
mod process;
mod settings;
mod signals;
mod start;
mod usage;
pub mod values;

pub use dry_run::Description;
pub use flags::{BackendChoice, Common};
pub use introduction::run_record;
pub use job::{AnyJob, Job, Layout, Rank};
pub use memory::Memory;
pub use outputs::check_outputs;
pub use process::{main, main_with};
use shakedown_backend::Result;
pub use signals::Interruptions;

/// A program's own flags. Each is also a key of its section in a config file.
pub trait MiniApp: clap::Args + Sync {
    const NAME: &'static str;
    /// A variable of the environment that turns GPU-aware MPI on with 1 and off with 0, unless a flag has decided.
    const GPU_AWARE_VARIABLE: Option<&'static str> = None;

    /// Checks the flags against each other, and says what would run.
    fn plan(&self, common: &Common) -> Result<Plan>;

    /// Called on every rank.
    fn run(&self, job: AnyJob) -> Result<()>;

    /// A flag of the program's own that chooses the backend: its field name, and the choice.
    fn backend_flag(&self) -> Option<(&'static str, BackendChoice)> {
        None
    }
}

pub struct Plan {
    pub summary: String,
    /// Started alone without `--ranks`, a program gets a rank for each GPU, but at least this many.
    pub least_ranks: usize,
    /// A number of ranks that the flags imply, and no other will do.
    pub exact_ranks: Option<usize>,
}

impl Plan {
    pub fn new(summary: String, least_ranks: usize) -> Self {
        Self { summary, least_ranks, exact_ranks: None }
    }
}

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMMIT: &str = env!("SHAKEDOWN_COMMIT");

fn features() -> impl Iterator<Item = &'static str> {
    [cfg!(feature = "mpi").then_some("mpi"), Some("cuda"), cfg!(feature = "hip").then_some("hip")].into_iter().flatten()
}

/// What `--version` prints after the program's name.
pub fn version() -> String {
    format!("{VERSION} (commit {COMMIT}; {})", features().collect::<Vec<_>>().join(", "))
}
