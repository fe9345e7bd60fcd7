//! Helpers for the workspace's own tests.

mod program;
mod slurm;

pub use program::{Outcome, Program, Ranks, mpi_settings, mpirun, mpirun_program};
use proptest::test_runner::{Config, RngSeed};
pub use slurm::beside_slurm;

/// The top of the source tree.
pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Property tests try the same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// The backend under test: `cpu`, unless `ci/gpu-test` names another.
pub fn backend() -> String {
    std::env::var("SHAKEDOWN_TEST_BACKEND").unwrap_or_else(|_| "cpu".into())
}

pub fn on_gpu() -> bool {
    backend() != "cpu"
}

/// The first GPU of the backend under test, with the given `Patience`. A missing GPU fails the test.
#[macro_export]
macro_rules! gpu {
    ($patience:expr) => {{
        use shakedown_backend::BackendKind::{Cuda, Hip};
        let runtime =
            shakedown_backend::gpu::Runtime::load(if $crate::backend() == "hip" { Hip } else { Cuda }).unwrap();
        let portable = std::env::var_os("SHAKEDOWN_TEST_PORTABLE").is_some();
        let options = shakedown_backend::gpu::GpuOptions { portable, patience: $patience };
        runtime.open(runtime.devices().unwrap().remove(0), options).unwrap()
    }};
}

/// Evaluates `$body` with `$device` bound to the backend under test.
#[macro_export]
macro_rules! with_backend {
    ($device:ident => $body:expr) => {
        if $crate::on_gpu() {
            let $device = $crate::gpu!(Default::default());
            $body
        } else {
            let $device = shakedown_backend::cpu::Cpu::new(2);
            $body
        }
    };
}

/// For Criterion's `iter_custom`: times a batch of queued operations with one final `sync`.
pub fn bench_on_stream(queue: impl Fn(), sync: impl Fn()) -> impl FnMut(u64) -> std::time::Duration {
    move |count| {
        sync();
        let start = std::time::Instant::now();
        (0..count).for_each(|_| queue());
        sync();
        start.elapsed()
    }
}

/// The `--route` values that work between MPI ranks here. `ci/gpu-test` says whether MPI takes device pointers.
pub fn routes() -> Vec<&'static str> {
    let gpu_aware = std::env::var_os("SHAKEDOWN_TEST_GPU_AWARE").map(|_| "gpu-aware");
    if on_gpu() { ["ipc", "staged"].into_iter().chain(gpu_aware).collect() } else { vec!["auto", "staged"] }
}

/// Whether `--ref y` has sparse and solver libraries to compare with.
pub fn has_references() -> bool {
    backend() != "hip"
}

pub const EXAMPLE_RUN_FILE: &str = include_str!("../../../configs/runs/example.toml");
