//! The tester's flags. An empty list means that the flag was not given.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{ArgAction, Args};
use shakedown_backend::{Diagonal, Side, Uplo, c64};
use shakedown_dense::check::Op;
use shakedown_dense::{GridOrder, Pivoting};
use shakedown_launcher::{BackendChoice, values};

use crate::case::Origin;
use crate::dims::{self, Dim, Sweep};
use crate::routine::Routine;
use crate::words::{self, Word};

const EXAMPLES: &str = "Examples:
  dense-tester --type d --target d --nb 512 posv
  mpirun -n 4 dense-tester --type d,z --dim 10k:30k:10k --grid 2x2 --ref y gesv
  dense-tester --matrix svd_geo --cond 1e2,1e8 --dim 4k gesv_mixed
  dense-tester --matrix A.mtx --matrixB b.mtx --write-x x.mtx gels

Lists, by commas or by repeating a flag, are swept as a product.";
const MATRICES: &str = "Matrices";
const METHOD: &str = "Method";

/// Checks and times distributed dense solvers, with SLATE's command line.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct DenseTester {
    /// [default: quick]
    pub routine: Option<Routine>,
    /// SLATE's spelling of --backend: d for devices, or h, t, n or b for the host
    #[arg(long, value_parser = BackendChoice::parse)]
    pub target: Option<BackendChoice>,
    /// Check each result
    #[arg(long, value_name = "y|n", default_value = "y", action = ArgAction::Set, value_parser = values::yes_or_no)]
    pub check: bool,
    /// An error passes at TOL times the unit roundoff
    #[arg(long, default_value = "50", value_parser = words::tolerance)]
    pub tol: f64,
    /// Run each case this many times
    #[arg(long, value_name = "N", default_value = "1", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1000))]
    pub repeat: usize,
    /// Write a timeline of each case, for Perfetto
    #[arg(long, value_name = "y|n", default_value = "n", action = ArgAction::Set, value_parser = values::yes_or_no)]
    pub trace: bool,
    /// 1 describes each input and result, and 2 or more also prints its corner
    #[arg(long, value_name = "LEVEL", default_value = "0")]
    pub verbose: u8,
    /// Save the solution as a Matrix Market array
    #[arg(long, value_name = "FILE")]
    pub write_x: Option<PathBuf>,

    /// Sizes: N, start:end:step, MxNxK or M*N*K [default: 100:500:100]
    #[arg(long, value_delimiter = ',', value_parser = dims::dims, help_heading = MATRICES)]
    pub dim: Vec<Sweep<Dim>>,
    /// Right-hand sides [default: 10]
    #[arg(long, value_delimiter = ',', value_parser = dims::positive_range, help_heading = MATRICES)]
    pub nrhs: Vec<Sweep<usize>>,
    /// A: a Matrix Market file, or a kind such as randn or svd_geo [default: rand, or rand_dominant]
    #[arg(long, value_name = "KIND|FILE", help_heading = MATRICES)]
    pub matrix: Vec<PathBuf>,
    /// The same for B [default: rand]
    #[arg(long = "matrixB", value_name = "KIND|FILE", help_heading = MATRICES)]
    pub matrix_b: Vec<PathBuf>,
    /// The same for C [default: rand]
    #[arg(long = "matrixC", value_name = "KIND|FILE", help_heading = MATRICES)]
    pub matrix_c: Vec<PathBuf>,
    /// The condition number of diag, svd and poev [default: 1 / sqrt(epsilon)]
    #[arg(long, value_delimiter = ',', value_parser = words::cond, help_heading = MATRICES)]
    pub cond: Vec<f64>,
    /// With h or s, the time on a GPU includes the copies from and to the host [default: d]
    #[arg(long, value_name = "h|d|s", value_delimiter = ',', value_parser = Origin::parse, help_heading = MATRICES)]
    pub origin: Vec<Origin>,
    /// The stored triangle [default: l]
    #[arg(long, value_name = "l|u", value_delimiter = ',', value_parser = Uplo::parse, help_heading = MATRICES)]
    pub uplo: Vec<Uplo>,
    /// The side of trsm's triangle [default: l]
    #[arg(long, value_name = "l|r", value_delimiter = ',', value_parser = Side::parse, help_heading = MATRICES)]
    pub side: Vec<Side>,
    /// Whether trsm's triangle has a unit diagonal [default: n]
    #[arg(long, value_name = "n|u", value_delimiter = ',', value_parser = Diagonal::parse, help_heading = MATRICES)]
    pub diag: Vec<Diagonal>,
    /// Transposes A in herk and gels [default: n]
    #[arg(long, value_name = "n|t|c", value_delimiter = ',', value_parser = Op::parse, help_heading = MATRICES)]
    pub trans: Vec<Op>,
    /// Transposes A in gemm and trsm [default: n]
    #[arg(long = "transA", value_name = "n|t|c", value_delimiter = ',', value_parser = Op::parse, help_heading = MATRICES)]
    pub trans_a: Vec<Op>,
    /// Transposes B in gemm [default: n]
    #[arg(long = "transB", value_name = "n|t|c", value_delimiter = ',', value_parser = Op::parse, help_heading = MATRICES)]
    pub trans_b: Vec<Op>,
    /// [default: 3.14+1.41i]
    #[arg(long, value_delimiter = ',', value_parser = words::complex, allow_hyphen_values = true, help_heading = MATRICES)]
    pub alpha: Vec<c64>,
    /// [default: 2.72+1.73i]
    #[arg(long, value_delimiter = ',', value_parser = words::complex, allow_hyphen_values = true, help_heading = MATRICES)]
    pub beta: Vec<c64>,

    /// Tile sizes [default: to suit the backend, the routine and the size]
    #[arg(long, value_delimiter = ',', value_parser = dims::positive_range, help_heading = METHOD)]
    pub nb: Vec<Sweep<usize>>,
    /// The most columns of an LU or QR panel that are factored in one piece [default: the fastest]
    #[arg(long, value_delimiter = ',', value_parser = dims::positive_range, help_heading = METHOD)]
    pub ib: Vec<Sweep<usize>>,
    /// Panels that may run ahead of the trailing update; more than 2 acts as 2 [default: 1]
    #[arg(long, value_delimiter = ',', value_parser = dims::range, help_heading = METHOD)]
    pub lookahead: Vec<Sweep<usize>>,
    /// On the CPU, threads of their own for panels [default: they share all of the rank's]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = dims::threads, help_heading = METHOD)]
    pub panel_threads: Vec<Sweep<usize>>,
    /// Process grids, all of one size [default: the squarest with P <= Q]
    #[arg(long, value_name = "PxQ", value_delimiter = ',', value_parser = words::grid, help_heading = METHOD)]
    pub grid: Vec<(usize, usize)>,
    /// Whether ranks count down the grid's columns or along its rows [default: c]
    #[arg(long, value_name = "c|r", value_delimiter = ',', value_parser = GridOrder::parse, help_heading = METHOD)]
    pub grid_order: Vec<GridOrder>,
    /// Partial pivoting, or none [default: PPLU]
    #[arg(long, value_name = "PPLU|NoPiv", value_delimiter = ',', value_parser = Pivoting::parse, help_heading = METHOD)]
    pub method_lu: Vec<Pivoting>,
    /// The most steps of refinement in each precision [default: 30]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = dims::range, help_heading = METHOD)]
    pub itermax: Vec<Sweep<usize>>,
    /// Whether a mixed solver may end up in double precision [default: y]
    #[arg(long, value_name = "y|n", value_delimiter = ',', value_parser = values::yes_or_no, help_heading = METHOD)]
    pub fallback: Vec<bool>,
}
