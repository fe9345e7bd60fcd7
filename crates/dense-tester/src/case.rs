//! One row of a sweep: what it is, and what it costs.

use std::fmt::{self, Display};

use clap::ValueEnum;
use shakedown_backend::{ScalarType, Uplo};
use shakedown_dense::Grid;
use shakedown_launcher::Memory;

use crate::dims::Dim;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Routine {
    /// C = αAB + βC
    Gemm,
    /// The Cholesky factorization
    Potrf,
    /// The Cholesky factorization, and a solve with it
    Posv,
}

impl Display for Routine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["gemm", "potrf", "posv"][*self as usize])
    }
}

pub struct Case {
    pub routine: Routine,
    pub scalar: ScalarType,
    pub uplo: Uplo,
    /// For a solver, m = n, and k is the number of right-hand sides.
    pub dim: Dim,
    /// `None` leaves these two to [`Setup`].
    pub nb: Option<usize>,
    pub grid: Option<(usize, usize)>,
    pub lookahead: usize,
}

/// What is settled only once the job is running.
pub struct Setup {
    pub grid: Grid,
    /// Where the vendor's single-device routine runs.
    pub lead_alone: Grid,
    pub nb: usize,
    /// `None` with `--check n`.
    pub tolerance: Option<f64>,
}

impl Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { routine, scalar, dim: Dim { m, n, k }, .. } = self;
        match routine {
            Routine::Gemm => write!(f, "{scalar}gemm of {m}x{n}x{k}"),
            _ => write!(f, "{scalar}{routine} of order {n}"),
        }
    }
}

impl Case {
    /// LAPACK's counts.
    pub fn flops(&self) -> f64 {
        let [m, n, k] = [self.dim.m, self.dim.n, self.dim.k].map(|size| size as f64);
        // Multiplications and additions.
        let potrf = (n * n * n / 6.0 + n * n / 2.0 + n / 3.0, n * n * n / 6.0 - n / 6.0);
        let (products, sums) = match self.routine {
            Routine::Gemm => (m * n * k, m * n * k),
            Routine::Potrf => potrf,
            Routine::Posv => (potrf.0 + k * n * (n + 1.0), potrf.1 + k * n * (n - 1.0)),
        };
        if self.scalar.is_complex() { 6.0 * products + 2.0 * sums } else { products + sums }
    }

    /// The sizes of its matrices.
    pub fn operands(&self) -> Vec<(usize, usize)> {
        let Dim { m, n, k } = self.dim;
        if self.routine == Routine::Gemm { vec![(m, k), (k, n), (m, n)] } else { vec![(n, n), (n, k)] }
    }

    /// This rank's peak. The reference runs after our own matrices are freed.
    pub fn memory(&self, setup: &Setup, with_reference: bool) -> Memory {
        let local = |grid: Grid, size| {
            let (rows, cols) = grid.axes(size, setup.nb);
            (rows.local_len() as f64, cols.local_len() as f64)
        };
        let matrices = |grid| {
            self.operands().into_iter().map(|size| local(grid, size)).map(|(rows, cols)| rows * cols).sum::<f64>()
        };
        let (Dim { m, n, k }, grid) = (self.dim, setup.grid);
        let ((rows, cols), depth) = (local(grid, (m, n)), if self.routine == Routine::Gemm { k } else { n });
        let panel_width = setup.nb.saturating_mul(self.lookahead + 2).min(2 * depth) as f64;
        let workspace = if grid.p * grid.q > 1 { (rows + cols) * panel_width } else { 0.0 };
        let ours = matrices(grid)
            + workspace
            + if self.routine == Routine::Gemm { 0.0 } else { rows * k.min(setup.nb) as f64 };
        let reference = if with_reference { matrices(setup.lead_alone) } else { 0.0 };
        // The check keeps a few blocks of vectors.
        Memory { device: ours.max(reference) * self.scalar.bytes() as f64, host: 2048.0 * m.max(n).max(k) as f64 }
    }
}
