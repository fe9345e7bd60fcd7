//! Adds vectors across ranks, and measures each device's memory bandwidth.

mod check;
pub mod kernels;
mod local;
mod server;
mod vendor;

use clap::{Args, ValueEnum};
use itertools::Itertools;
use kernels::{Kernel, VectorKernels};
use shakedown_backend::{Backend, Error, Result, ScalarType, Uniform, with_scalar};
use shakedown_launcher::{AnyJob, BackendChoice, Common, Job, MiniApp, Plan, Rank, values};
use vendor::VendorKernels;

const EXAMPLES: &str = "Examples:
  mpirun -n 4 vecadd --gpus --size 1GiB
  vecadd --mode local --size 1GiB --kernel copy,add,triad,dot --ref y";

/// Adds vectors across ranks, and measures each device's memory bandwidth. Every element is checked.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Vecadd {
    /// The size of each vector, over all ranks [default: 256MiB]
    #[arg(long, value_name = "BYTES", value_parser = values::bytes, conflicts_with = "elements")]
    size: Option<usize>,
    /// The length of each vector, over all ranks
    #[arg(long, value_name = "N", value_parser = values::count)]
    elements: Option<usize>,
    /// Fail unless there is a GPU
    #[arg(long, conflicts_with = "nogpus")]
    gpus: bool,
    /// Use the CPU
    #[arg(long)]
    nogpus: bool,
    #[arg(long, default_value = "server")]
    mode: Mode,
    /// The kernels of local mode
    #[arg(long, value_name = "KERNELS", value_delimiter = ',', default_value = "add")]
    kernel: Vec<Kernel>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    /// The last rank deals the vectors out, and collects and checks the sums
    Server,
    /// The data stays on each device, to measure its bandwidth
    Local,
}

impl Vecadd {
    fn elements(&self, scalar: ScalarType) -> usize {
        self.elements.unwrap_or(self.size.unwrap_or(256 << 20) / scalar.bytes())
    }

    fn run_on<B: Backend<Stream: VectorKernels + VendorKernels>>(&self, job: &Job<B>) -> Result<()> {
        if self.mode == Mode::Server && job.flags().reference {
            job.warn("server mode has no reference; --mode local does");
        }
        job.flags().types_or(ScalarType::S).into_iter().try_for_each(|scalar| {
            with_scalar!(scalar, T => match self.mode {
                Mode::Server => server::run::<B, T>(job, self.elements(scalar)),
                Mode::Local => local::run::<B, T>(job, self.elements(scalar), &self.kernel),
            })
        })
    }
}

impl MiniApp for Vecadd {
    const NAME: &str = "vecadd";

    fn plan(&self, common: &Common) -> Result<Plan> {
        let types = common.types_or(ScalarType::S);
        if let Some(scalar) = types.iter().find(|&&scalar| self.size > Some(0) && self.elements(scalar) == 0) {
            return Err(Error::input(format!(
                "--size is less than one element of type {scalar}: give a unit, as in 1GiB"
            )));
        }
        if self.mode == Mode::Server && self.kernel != [Kernel::Add] {
            return Err(Error::input(
                "server mode only adds: other kernels, from --kernel or a config file, need --mode local",
            ));
        }
        let vectors =
            types.iter().map(|&scalar| format!("{} elements of type {scalar}", self.elements(scalar))).join(", ");
        Ok(match self.mode {
            Mode::Server => Plan::new(format!("add, in server mode, on {vectors}"), 4),
            Mode::Local => Plan::new(format!("{}, in local mode, on {vectors}", self.kernel.iter().join(", ")), 1),
        })
    }

    fn backend_flag(&self) -> Option<(&'static str, BackendChoice)> {
        self.gpus.then_some(("gpus", BackendChoice::Gpu)).or(self.nogpus.then_some(("nogpus", BackendChoice::Cpu)))
    }

    fn run(&self, job: AnyJob) -> Result<()> {
        match job {
            AnyJob::Cpu(job) => self.run_on(job),
            AnyJob::Gpu(job, _) => self.run_on(job),
        }
    }
}

/// The two input vectors.
fn inputs(rank: &Rank) -> [Uniform; 2] {
    [0, 1].map(|vector| rank.random().fork(vector).uniform(1.0, 10.0))
}
