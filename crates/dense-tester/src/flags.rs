//! The tester's flags, and the sweep that they describe.

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args};
use itertools::iproduct;
use shakedown_backend::{BackendKind, Error, Result, ScalarType, Uplo};
use shakedown_comm::Comm;
use shakedown_dense::{Grid, GridOrder};
use shakedown_launcher::{BackendChoice, Common, values};

use crate::case::{Case, Routine, Setup};
use crate::dims::{self, Dim, MOST_CASES, Sweep, flatten};

const EXAMPLES: &str = "Examples:
  dense-tester --type d --target d --nb 512 posv
  mpirun -n 4 dense-tester --type d,z --dim 10k:30k:10k --grid 2x2 --ref y potrf

Lists, by commas or by repeating a flag, are swept as a product.";

/// Checks and times distributed dense solvers, with SLATE's command line.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct DenseTester {
    /// [default: a short run of each, on 4 ranks]
    pub routine: Option<Routine>,
    /// SLATE's spelling of --backend: d for devices, or h, t, n or b for the host
    #[arg(long, value_parser = target)]
    pub target: Option<BackendChoice>,
    /// Sizes: N, start:end:step, MxNxK or M*N*K [default: 100:500:100]
    #[arg(long, value_delimiter = ',', value_parser = dims::dims)]
    dim: Vec<Sweep<Dim>>,
    /// Tile sizes [default: to suit the backend and the size]
    #[arg(long, value_delimiter = ',', value_parser = dims::positive_range)]
    nb: Vec<Sweep<usize>>,
    /// Right-hand sides
    #[arg(long, value_delimiter = ',', value_parser = dims::positive_range, default_value = "10")]
    nrhs: Vec<Sweep<usize>>,
    /// The stored triangle: l or u
    #[arg(long, value_delimiter = ',', value_parser = uplo, default_value = "l")]
    uplo: Vec<Uplo>,
    /// Panels that may run ahead of the trailing update
    #[arg(long, value_delimiter = ',', value_parser = dims::range, default_value = "1")]
    lookahead: Vec<Sweep<usize>>,
    /// Process grids, all of one size [default: the squarest with P <= Q]
    #[arg(long, value_name = "PxQ", value_delimiter = ',', value_parser = grid)]
    pub grid: Vec<(usize, usize)>,
    /// Whether ranks count down the grid's columns or along its rows
    #[arg(long, value_name = "c|r", value_parser = grid_order, default_value = "c")]
    grid_order: GridOrder,
    /// Check each result
    #[arg(long, value_name = "y|n", default_value = "y", action = ArgAction::Set,
        value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub check: bool,
    /// An error passes at TOL times the unit roundoff
    #[arg(long, default_value = "50", value_parser = tolerance)]
    tol: f64,
}

/// Finds the choice that has `text` among its spellings.
fn spelt<T: Copy>(text: &str, choices: &[(&[&str], T)]) -> Result<T, String> {
    let found =
        choices.iter().find(|(spellings, _)| spellings.iter().any(|word| word.eq_ignore_ascii_case(text.trim())));
    let names = || choices.iter().map(|(spellings, _)| spellings[0]).collect::<Vec<_>>().join(" or ");
    found.map(|(_, choice)| *choice).ok_or_else(|| format!("expected {}", names()))
}

fn target(text: &str) -> Result<BackendChoice, String> {
    let host = ["h", "t", "n", "b", "host", "task", "nest", "batch"];
    spelt(text, &[(&["d", "dev", "device", "devices"], BackendChoice::Gpu), (&host, BackendChoice::Cpu)])
}

fn uplo(text: &str) -> Result<Uplo, String> {
    spelt(text, &[(&["l", "lower"], Uplo::Lower), (&["u", "upper"], Uplo::Upper)])
}

fn grid_order(text: &str) -> Result<GridOrder, String> {
    spelt(text, &[(&["c", "col"], GridOrder::Column), (&["r", "row"], GridOrder::Row)])
}

fn grid(text: &str) -> Result<(usize, usize), String> {
    let (p, q) = text.split_once(['x', 'X']).ok_or("expected PxQ, such as 2x4")?;
    let (p, q) = (values::positive(p)?, values::positive(q)?);
    p.checked_mul(q).map(|_| (p, q)).ok_or_else(|| "no job has that many ranks".into())
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|tol: &f64| tol.is_finite() && *tol >= 0.0)
        .ok_or("expected a number that is not negative")
}

impl DenseTester {
    pub fn routines(&self) -> Vec<Routine> {
        self.routine.map_or(vec![Routine::Gemm, Routine::Potrf, Routine::Posv], |routine| vec![routine])
    }

    pub fn cases(&self, common: &Common) -> Result<Vec<Case>> {
        let default_dim = if self.routine.is_some() { "100:500:100" } else { "1000:2000" };
        let dims =
            if self.dim.is_empty() { dims::dims(default_dim).map_err(Error::input)?.0 } else { flatten(&self.dim) };
        let nbs = if self.nb.is_empty() { vec![None] } else { flatten(&self.nb).into_iter().map(Some).collect() };
        let (types, nrhs, lookaheads) = (common.types_or(ScalarType::D), flatten(&self.nrhs), flatten(&self.lookahead));
        let grids = if self.grid.is_empty() { vec![None] } else { self.grid.iter().copied().map(Some).collect() };
        let cases_of = |routine: Routine| {
            // gemm has no triangle and no right-hand sides to sweep.
            let relevant = if routine == Routine::Gemm { 1 } else { usize::MAX };
            iproduct!(
                &types,
                self.uplo.iter().take(relevant),
                &dims,
                nrhs.iter().take(relevant),
                &nbs,
                &grids,
                &lookaheads
            )
            .map(move |(&scalar, &uplo, &dim, &nrhs, &nb, &grid, &lookahead)| {
                let dim = if routine == Routine::Gemm { dim } else { Dim { m: dim.n, n: dim.n, k: nrhs } };
                Case { routine, scalar, uplo, dim, nb, grid, lookahead }
            })
        };
        let cases: Vec<_> = self.routines().into_iter().flat_map(cases_of).take(MOST_CASES + 1).collect();
        if cases.len() > MOST_CASES { Err(Error::input(dims::too_many())) } else { Ok(cases) }
    }

    pub fn setup(&self, case: &Case, backend: BackendKind, comm: &Comm) -> Setup {
        let (p, q) = case.grid.unwrap_or(Grid::squarest(comm.size()));
        // Larger tiles make faster updates but longer panels, which a large matrix has the work to hide.
        let nb = case.nb.unwrap_or(match (backend, case.dim.n / p.max(q)) {
            (BackendKind::Cpu, ..1000) => 128,
            (BackendKind::Cpu, _) | (_, ..3000) => 256,
            (_, ..12_000) => 512,
            _ => 1024,
        });
        let grid_of = |p, q| Grid::new(p, q, self.grid_order, comm.rank());
        Setup {
            grid: grid_of(p, q),
            lead_alone: grid_of(1, 1),
            nb,
            tolerance: self.check.then_some(self.tol * case.scalar.epsilon() / 2.0),
        }
    }
}
