//! A distributed sparse product, and a search for its fastest schedule.

mod ceiling;
mod problem;
mod run;
mod search;

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use itertools::Itertools;
use problem::{Problem, Setup};
use shakedown_backend::{Error, Result, ScalarType, with_scalar};
use shakedown_launcher::{AnyJob, Common, Job, MiniApp, Plan, values};
use shakedown_sparse::formats::{Format, SparseKernels};
use shakedown_sparse::market::MarketFile;
use shakedown_sparse::{Packing, Source, VendorProducts};

const EXAMPLES: &str = "Examples:
  mpirun -n 4 spmv-brute search --matrix band:150000 --type s
  spmv-brute run --matrix stencil27:160 --ref y
  spmv-brute run --matrix A.mtx --x x.mtx --write-y y.mtx";

/// A sparse product across ranks, and a search for its fastest schedule. Every product is checked row by row.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
struct SpmvBrute {
    #[arg(default_value = "search")]
    command: Command,
    /// A Matrix Market file, or band:ROWS[:HALF_WIDTH], stencil7:SIDE, stencil27:SIDE or rmat:SCALE.
    /// A generator may end in +blocks, +stray and +permuted
    #[arg(long, default_value = "band:150000")]
    matrix: PathBuf,
    /// Store the matrix in this format, where that can hold it
    #[arg(long, default_value = "auto", value_parser = format_parser())]
    format: std::option::Option<Format>,
    /// Use only kernels that repeat bit for bit, and check that they do
    #[arg(long)]
    deterministic: bool,
    /// search: which schedules to try
    #[arg(long, default_value = "classic")]
    space: Space,
    /// search: the streams that device operations may use
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = RangedU64ValueParser::<usize>::new().range(1..=16))]
    streams: usize,
    /// run: read x from a Matrix Market file [default: random]
    #[arg(long, value_name = "FILE")]
    x: Option<PathBuf>,
    /// run: write y as a Matrix Market array
    #[arg(long, value_name = "FILE")]
    write_y: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Command {
    /// Check, time and rank every schedule
    Search,
    /// Check and time the product with one good schedule
    Run,
}

#[derive(Clone, Copy, ValueEnum)]
enum Space {
    /// Every order of the operations, on every choice of streams
    Classic,
}

fn format_parser() -> impl TypedValueParser<Value = Option<Format>> {
    let names = PossibleValuesParser::new(["auto"].into_iter().chain(Format::ALL.map(Format::name)));
    names.map(|name| Format::ALL.into_iter().find(|format| format.name() == name))
}

/// The input files, with their headers read.
struct Inputs {
    matrix: Source,
    x: Option<MarketFile>,
    types: Vec<ScalarType>,
}

impl SpmvBrute {
    fn open(&self, common: &Common) -> Result<Inputs> {
        let (matrix, x) =
            (Source::open(&self.matrix, values::count)?, self.x.as_deref().map(MarketFile::open).transpose()?);
        let is_complex = matrix.shape().is_complex || x.as_ref().is_some_and(|x| x.shape().is_complex);
        let types = common.types_or(if is_complex { ScalarType::Z } else { ScalarType::D });
        for &scalar in &types {
            if let Source::File(file) = &matrix {
                file.check_type(scalar)?;
            }
            x.iter().try_for_each(|x| x.check_vector(scalar, matrix.shape().columns))?;
        }
        Ok(Inputs { matrix, x, types })
    }

    fn run_on<B: VendorProducts<Stream: SparseKernels>>(&self, job: &Job<B>) -> Result<()> {
        let inputs = job.comm().agree(self.open(job.flags()))?;
        if self.command == Command::Search && job.flags().reference {
            job.warn("a search has no reference; `spmv-brute run` does");
        }
        // Tenzing's graph always packs.
        let packing = if self.command == Command::Search { Packing::All } else { Packing::Scattered };
        let setup = Setup { format: self.format, packing, deterministic: self.deterministic };
        inputs.types.iter().try_for_each(|&scalar| {
            with_scalar!(scalar, T => {
                let problem = Problem::<B, T>::new(job, &inputs.matrix, self.matrix.display().to_string(), setup)?;
                match (self.command, self.space) {
                    (Command::Search, Space::Classic) => search::search(&problem, self.streams),
                    (Command::Run, _) => run::run(&problem, inputs.x.as_ref(), self.write_y.as_deref()),
                }
            })
        })
    }
}

impl MiniApp for SpmvBrute {
    const NAME: &str = "spmv-brute";

    fn plan(&self, common: &Common) -> Result<Plan> {
        if self.command == Command::Search && (self.x.is_some() || self.write_y.is_some()) {
            return Err(Error::input("--x and --write-y are for `spmv-brute run`, not for a search"));
        }
        let Inputs { matrix, types, .. } = self.open(common)?;
        if self.write_y.is_some() && types.len() > 1 {
            return Err(Error::input("--write-y has room for one result, so it needs one --type"));
        }
        common.check_outputs(
            &[Some(&self.matrix), self.x.as_ref()],
            self.write_y.as_ref().map(|path| ("--write-y", path)),
        )?;
        let (shape, types) = (matrix.shape(), types.iter().join(", "));
        let problem = format!("{} ({} x {}) in type {types}", self.matrix.display(), shape.rows, shape.columns);
        Ok(match self.command {
            Command::Search => Plan::new(format!("a search of the classic schedules of {problem}"), 4),
            Command::Run => Plan::new(format!("a product with {problem}"), 1),
        })
    }

    fn run(&self, job: AnyJob) -> Result<()> {
        match job {
            AnyJob::Cpu(job) => self.run_on(job),
            AnyJob::Gpu(job, _) => self.run_on(job),
        }
    }
}

fn main() -> std::process::ExitCode {
    shakedown_launcher::main::<SpmvBrute>()
}
