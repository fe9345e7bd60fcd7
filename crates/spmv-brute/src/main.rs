//! A distributed sparse product, and a search for its fastest schedule.

mod analyze;
mod ceiling;
mod graph;
mod links;
mod problem;
mod run;
mod schedule_file;
mod search;

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use itertools::Itertools;
use links::Links;
use problem::{Problem, Setup};
use search::flags::{SearchFlags, Space, name_of};
use shakedown_backend::{Error, Result, ScalarType, with_scalar};
use shakedown_launcher::{AnyJob, Common, Job, MiniApp, Plan, values};
use shakedown_sparse::formats::{Format, SparseKernels};
use shakedown_sparse::market::MarketFile;
use shakedown_sparse::{Packing, Source, VendorProducts};

const EXAMPLES: &str = "Examples:
  shakedown run -n 4 -- spmv-brute search --matrix band:150000 --type s --ref y
  spmv-brute run --matrix stencil27:160 --ref y
  spmv-brute run --matrix A.mtx --x x.mtx --write-y y.mtx
  spmv-brute analyze spmv-brute-search.jsonl";

/// A sparse product across ranks, and a search for its fastest schedule. Every product is checked row by row.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
struct SpmvBrute {
    #[arg(default_value = "search")]
    command: Command,
    /// analyze: a search's log or results, or a file of Tenzing's
    file: Option<PathBuf>,
    /// A Matrix Market file, or `band:ROWS[:HALF_WIDTH]`, `stencil7:SIDE`, `stencil27:SIDE` or `rmat:SCALE`.
    /// A generator may end in +blocks, +stray and +permuted
    #[arg(long, default_value = "band:150000")]
    matrix: PathBuf,
    /// Tenzing's matrix: a band of this many rows, with a half-width of ROWS / ranks
    #[arg(short, long, value_name = "ROWS", value_parser = values::positive, conflicts_with = "matrix")]
    matrix_m: Option<usize>,
    /// Store the matrix in this format, where that can hold it
    #[arg(long, default_value = "auto", value_parser = format_parser())]
    format: std::option::Option<Format>,
    /// Use only kernels that repeat bit for bit, and check that they do
    #[arg(long)]
    deterministic: bool,
    /// run: replay a schedule that a search has saved
    #[arg(long, value_name = "FILE")]
    schedule: Option<PathBuf>,
    /// run: read x from a Matrix Market file [default: random]
    #[arg(long, value_name = "FILE")]
    x: Option<PathBuf>,
    /// run: write y as a Matrix Market array
    #[arg(long, value_name = "FILE")]
    write_y: Option<PathBuf>,
    /// Write a trace of the winner, or of --schedule, that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    search: SearchFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Command {
    /// Find the fastest schedule, and explain it
    Search,
    /// Check and time the product with one schedule
    Run,
    /// Find the performance classes and design rules in FILE
    Analyze,
}

fn format_parser() -> impl TypedValueParser<Value = Option<Format>> {
    let names = PossibleValuesParser::new(["auto"].into_iter().chain(Format::ALL.map(Format::name)));
    names.map(|name| Format::ALL.into_iter().find(|format| format.name() == name))
}

/// The input files, with their headers read.
struct Inputs {
    name: String,
    matrix: Source,
    x: Option<MarketFile>,
    schedule: Option<String>,
    types: Vec<ScalarType>,
}

impl SpmvBrute {
    fn open(&self, common: &Common, ranks: usize) -> Result<Inputs> {
        let name = self.matrix_m.map_or(self.matrix.clone(), |rows| format!("band:{rows}:{}", rows / ranks).into());
        let (matrix, x) = (Source::open(&name, values::count)?, self.x.as_deref().map(MarketFile::open).transpose()?);
        let is_complex = matrix.shape().is_complex || x.as_ref().is_some_and(|x| x.shape().is_complex);
        let types = common.types_or(if is_complex { ScalarType::Z } else { ScalarType::D });
        for &scalar in &types {
            if let Source::File(file) = &matrix {
                file.check_type(scalar)?;
            }
            x.iter().try_for_each(|x| x.check_vector(scalar, matrix.shape().columns))?;
        }
        let schedule = self.schedule.as_deref().map(schedule_file::read).transpose()?;
        Ok(Inputs { name: name.display().to_string(), matrix, x, schedule, types })
    }

    fn run_on<B: VendorProducts<Stream: SparseKernels>>(&self, job: &Job<B>, links: impl Links<B>) -> Result<()> {
        let (inputs, is_search) =
            (job.comm().agree(self.open(job.flags(), job.comm().size()))?, self.command == Command::Search);
        let setup = Setup {
            format: self.format,
            // Schedules have their own ways to pack.
            packing: if is_search || inputs.schedule.is_some() { Packing::All } else { Packing::Scattered },
            deterministic: self.deterministic,
            has_rivals: job.flags().reference || (is_search && self.search.space == Space::Full),
        };
        inputs.types.iter().enumerate().try_for_each(|(number, &scalar)| {
            with_scalar!(scalar, T => {
                let (problem, trace) = (Problem::<B, T>::new(job, &inputs.matrix, inputs.name.clone(), setup)?, self.trace.as_deref());
                let files = run::Files { x: inputs.x.as_ref(), write_y: self.write_y.as_deref() };
                match self.schedule.as_deref().zip(inputs.schedule.as_deref()) {
                    _ if is_search => search::search(&problem, &links, &self.search, trace, number == 0),
                    Some(schedule) => run::replay(&problem, &links, files, schedule, trace),
                    None => run::run(&problem, files),
                }
            })
        })
    }

    /// Refuses a flag that the command would not use, where that could lose a result.
    fn check_command(&self) -> Result<()> {
        let (is_search, is_run) = (self.command == Command::Search, self.command == Command::Run);
        let misplaced = [
            (
                !is_run && (self.x.is_some() || self.write_y.is_some() || self.schedule.is_some()),
                "--x, --write-y and --schedule are for `spmv-brute run`",
            ),
            (!is_search && (self.search.resume || self.search.save.is_some()), "--resume and --save are for a search"),
            (
                !is_search && self.trace.is_some() && self.schedule.is_none(),
                "--trace needs a search, or `run --schedule`",
            ),
            (self.command == Command::Analyze && self.file.is_none(), "`spmv-brute analyze` needs a file"),
            (
                self.command != Command::Analyze && self.file.is_some(),
                "only `analyze` takes a file by itself: a matrix goes after --matrix",
            ),
        ];
        misplaced.into_iter().find(|(is_so, _)| *is_so).map_or(Ok(()), |(_, why)| Err(Error::input(why)))
    }
}

impl MiniApp for SpmvBrute {
    const NAME: &str = "spmv-brute";

    fn plan(&self, common: &Common) -> Result<Plan> {
        self.check_command()?;
        let log = (self.command == Command::Search).then(|| self.search.log());
        let single = [("--write-y", &self.write_y), ("--save", &self.search.save), ("--trace", &self.trace)];
        let single = single.into_iter().filter_map(|(flag, path)| Some((flag, path.as_ref()?))).collect_vec();
        let outputs = single.iter().copied().chain(log.iter().map(|log| ("--log", log))).collect_vec();
        common.check_outputs(
            &[Some(&self.matrix), self.x.as_ref(), self.schedule.as_ref(), self.file.as_ref()],
            &outputs,
        )?;
        if let Some(file) = &self.file {
            return Ok(Plan::new(format!("an analysis of {}", file.display()), 1));
        }
        let Inputs { name, matrix, types, .. } = self.open(common, 4)?;
        if let Some((flag, _)) = single.first().filter(|_| types.len() > 1) {
            return Err(Error::input(format!("{flag} has room for one result, so it needs one --type")));
        }
        let (shape, types) = (matrix.shape(), types.iter().join(", "));
        let problem = format!("{name} ({} x {}) in type {types}", shape.rows, shape.columns);
        Ok(match self.command {
            Command::Search => {
                Plan::new(format!("a search of the {} space of {problem}", name_of(self.search.space)), 4)
            }
            _ => Plan::new(format!("a product with {problem}"), if self.schedule.is_some() { 4 } else { 1 }),
        })
    }

    fn run(&self, job: AnyJob) -> Result<()> {
        match (job, &self.file) {
            (_, Some(file)) => job.rank().comm().on_lead(|| analyze::analyze(job.rank(), file, &self.search)).map(drop),
            (AnyJob::Cpu(job), None) => self.run_on(job, ()),
            (AnyJob::Gpu(job, survey), None) => self.run_on(job, (job, survey)),
        }
    }
}

fn main() -> std::process::ExitCode {
    shakedown_launcher::main::<SpmvBrute>()
}
