//! One row of a sweep: what it is, and what it costs.

use std::fmt::{self, Display};

use shakedown_backend::{BackendKind, Diagonal, ScalarType, Side, Uplo, c64};
use shakedown_comm::Comm;
use shakedown_dense::check::Op;
use shakedown_dense::{Grid, GridOrder, MixedOptions, Options};

use crate::routine::{Family, Routine};
use crate::source::Source;

/// Where the matrices are when the clock starts, and must be when it stops.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Host,
    Device,
    /// On the host too, since a rank's tiles always lie as ScaLAPACK's do.
    Scalapack,
}

/// A place in [`Case::sizes`].
#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    M,
    N,
    K,
    Nrhs,
}

#[derive(Clone)]
pub struct Case {
    pub routine: Routine,
    pub scalar: ScalarType,
    pub origin: Origin,
    /// Those of A, B and C.
    pub sources: [Source; 3],
    pub cond: Option<f64>,
    pub side: Side,
    pub uplo: Uplo,
    pub diagonal: Diagonal,
    /// Those of A and B.
    pub ops: [Op; 2],
    pub sizes: [usize; 4],
    /// α and β.
    pub factors: [c64; 2],
    /// `None` leaves these two to [`Setup`].
    pub nb: Option<usize>,
    pub grid: Option<(usize, usize)>,
    pub grid_order: GridOrder,
    pub options: Options,
    pub mixed: MixedOptions,
}

/// What is settled only once the job is running.
pub struct Setup {
    pub backend: BackendKind,
    pub grid: Grid,
    /// Where the vendor's single-device routine runs.
    pub lead_alone: Grid,
    pub nb: usize,
}

impl Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { routine, scalar, sizes: [m, n, k, _], .. } = self;
        match routine.family() {
            Family::Gemm => write!(f, "{scalar}gemm of {m}x{n}x{k}"),
            Family::Herk => write!(f, "{scalar}herk of {n}x{k}"),
            _ if m == n => write!(f, "{scalar}{routine} of order {n}"),
            _ => write!(f, "{scalar}{routine} of {m}x{n}"),
        }
    }
}

impl Case {
    /// Each of its inputs: 0, 1 or 2 for A, B or C, and the sizes that are its rows and columns as it is stored.
    pub fn operands(&self) -> Vec<(usize, [Size; 2])> {
        use Size::*;
        let under = |operand: usize, [rows, cols]: [Size; 2]| {
            (operand, if self.ops[operand] == Op::Plain { [rows, cols] } else { [cols, rows] })
        };
        match self.routine.family() {
            Family::Gemm => vec![under(0, [M, K]), under(1, [K, N]), (2, [M, N])],
            Family::Herk => vec![under(0, [N, K]), (2, [N, N])],
            Family::Trsm => vec![(0, [if self.side == Side::Left { M } else { N }; 2]), (1, [M, N])],
            Family::Qr if self.routine.solves() => vec![(0, [M, N]), (1, [under(0, [M, N]).1[0], Nrhs])],
            Family::Qr => vec![(0, [M, N])],
            Family::Lu if !self.routine.solves() => vec![(0, [M, N]), (1, [M, Nrhs])],
            Family::Cholesky | Family::Lu => vec![(0, [N, N]), (1, [N, Nrhs])],
        }
    }

    pub fn shape(&self, sizes: [Size; 2]) -> (usize, usize) {
        sizes.map(|size| self.sizes[size as usize]).into()
    }

    /// What is allocated for an operand. The B of `gels` is overwritten by X, which may be taller.
    pub fn room(&self, operand: usize, sizes: [Size; 2]) -> (usize, usize) {
        let (rows, cols) = self.shape(sizes);
        (if self.routine == Routine::Gels && operand == 1 { self.sizes[0].max(self.sizes[1]) } else { rows }, cols)
    }

    /// Whether only one triangle of an operand is stored, and stands for a Hermitian matrix.
    pub fn is_hermitian(&self, operand: usize) -> bool {
        matches!((self.routine.family(), operand), (Family::Cholesky, 0) | (Family::Herk, 2))
    }

    /// SLATE's default is 1 / √ε.
    pub fn cond(&self) -> f64 {
        self.cond.unwrap_or(self.scalar.epsilon().sqrt().recip())
    }

    /// LAPACK's counts. A mixed solver counts as the plain one.
    pub fn flops(&self) -> f64 {
        let [m, n, k, nrhs] = self.sizes.map(|size| size as f64);
        let (tall, thin, r) = (m.max(n), m.min(n), if self.routine.solves() { nrhs } else { 0.0 });
        let (cube, box_) = (thin * thin * thin, tall * thin * thin);
        // Multiplications and additions.
        let (products, sums) = match self.routine.family() {
            Family::Gemm => (m * n * k, m * n * k),
            Family::Herk => (k * n * (n + 1.0) / 2.0, k * n * (n + 1.0) / 2.0),
            Family::Trsm => {
                let order = if self.side == Side::Left { m } else { n };
                (m * n * (order + 1.0) / 2.0, m * n * (order - 1.0) / 2.0)
            }
            Family::Cholesky => {
                (cube / 6.0 + n * n / 2.0 + n / 3.0 + r * n * (n + 1.0), cube / 6.0 - n / 6.0 + r * n * (n - 1.0))
            }
            Family::Lu => {
                let most = box_ / 2.0 - cube / 6.0;
                let factoring =
                    (most + (tall - thin) * thin / 2.0 + 2.0 * thin / 3.0, most - tall * thin / 2.0 + thin / 6.0);
                (factoring.0 + r * n * n, factoring.1 + r * n * (n - 1.0))
            }
            Family::Qr => {
                let (most, solving) = (box_ - cube / 3.0 + thin * thin / 2.0, r * thin * (2.0 * tall - thin / 2.0));
                (most + tall * thin + 23.0 * thin / 6.0 + solving, most + 5.0 * thin / 6.0 + solving)
            }
        };
        if self.scalar.is_complex() { 6.0 * products + 2.0 * sums } else { products + sums }
    }

    pub fn setup(&self, backend: BackendKind, comm: &Comm) -> Setup {
        let (p, q) = self.grid.unwrap_or(Grid::squarest(comm.size()));
        let grid_of = |p, q| Grid::new(p, q, self.grid_order, comm.rank());
        let nb = self.nb.unwrap_or_else(|| self.default_nb(backend, p.max(q)));
        Setup { backend, grid: grid_of(p, q), lead_alone: grid_of(1, 1), nb }
    }

    /// Larger tiles make faster updates but longer panels, which a large matrix has the work to hide.
    fn default_nb(&self, backend: BackendKind, grid_side: usize) -> usize {
        let (routine, family) = (self.routine, self.routine.family());
        match self.sizes[0].min(self.sizes[1]) / grid_side {
            ..1000 if backend == BackendKind::Cpu => 128,
            _ if backend == BackendKind::Cpu => 192,
            ..3000 => 256,
            // Each step of refinement passes messages for every tile.
            12_000.. if routine.is_mixed() && grid_side > 1 => {
                if family == Family::Lu {
                    1024
                } else {
                    2048
                }
            }
            _ if family == Family::Lu && routine.is_mixed() => 512,
            // Pivoting takes as long for each column in any panel, and the last panels are split.
            _ if family == Family::Lu && !routine.is_nopiv() => 1024,
            ..6000 if routine.is_nopiv() && self.scalar.is_double() => 256,
            6000.. if routine.is_mixed() => 1024,
            12_000.. if family == Family::Qr => 768,
            3000..12_000 => 512,
            _ => 1024,
        }
    }
}
