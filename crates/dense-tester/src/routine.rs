//! The routines, and the parameters that each has.

use std::fmt::{self, Display};

use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Routine {
    /// C = αAB + βC
    Gemm,
    /// C = αAAᴴ + βC, in one triangle
    Herk,
    /// A triangular solve
    Trsm,
    /// The Cholesky factorization
    Potrf,
    /// Cholesky, and a solve
    Posv,
    /// Cholesky in low precision, and refinement
    PosvMixed,
    /// The same with GMRES from the start
    PosvMixedGmres,
    /// The LU factorization, with partial pivoting
    Getrf,
    /// LU, and a solve
    Gesv,
    /// LU without pivoting
    GetrfNopiv,
    /// LU without pivoting, and a solve
    GesvNopiv,
    /// LU in low precision, and refinement
    GesvMixed,
    /// The same with GMRES from the start
    GesvMixedGmres,
    /// The QR factorization
    Geqrf,
    /// Least squares, or the least solution of a wide system
    Gels,
    /// A short run of each
    Quick,
}

/// Routines that are set up and checked alike.
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Gemm,
    Herk,
    Trsm,
    Cholesky,
    Lu,
    Qr,
}

/// What a case can vary, in the order of SLATE's table.
#[derive(Clone, Copy, PartialEq)]
pub enum Parameter {
    Type,
    Origin,
    Target,
    GridOrder,
    MethodLu,
    MatrixA,
    MatrixB,
    MatrixC,
    Side,
    Uplo,
    Trans,
    TransA,
    TransB,
    Diag,
    M,
    N,
    K,
    Nrhs,
    Alpha,
    Beta,
    Nb,
    Ib,
    P,
    Q,
    Lookahead,
    PanelThreads,
    Itermax,
    Fallback,
}

impl Display for Routine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().unwrap_or_default().get_name())
    }
}

impl Routine {
    pub fn all() -> Vec<Self> {
        Self::value_variants().iter().copied().filter(|&routine| routine != Self::Quick).collect()
    }

    pub fn family(self) -> Family {
        match self {
            Self::Gemm | Self::Quick => Family::Gemm,
            Self::Herk => Family::Herk,
            Self::Trsm => Family::Trsm,
            Self::Potrf | Self::Posv | Self::PosvMixed | Self::PosvMixedGmres => Family::Cholesky,
            Self::Geqrf | Self::Gels => Family::Qr,
            _ => Family::Lu,
        }
    }

    pub fn is_mixed(self) -> bool {
        matches!(self, Self::PosvMixed | Self::GesvMixed) || self.starts_with_gmres()
    }

    pub fn starts_with_gmres(self) -> bool {
        matches!(self, Self::PosvMixedGmres | Self::GesvMixedGmres)
    }

    pub fn is_nopiv(self) -> bool {
        matches!(self, Self::GetrfNopiv | Self::GesvNopiv)
    }

    /// Whether its result is a solution X.
    pub fn solves(self) -> bool {
        !matches!(self, Self::Gemm | Self::Herk | Self::Potrf | Self::Getrf | Self::GetrfNopiv | Self::Geqrf)
    }

    pub fn parameters(self) -> Vec<Parameter> {
        use Parameter::*;
        let own = match self.family() {
            Family::Gemm => vec![MatrixB, MatrixC, TransA, TransB, M, N, K, Alpha, Beta],
            Family::Herk => vec![MatrixC, Uplo, Trans, N, K, Alpha, Beta],
            Family::Trsm => vec![MatrixB, Side, Uplo, TransA, Diag, M, N, Alpha],
            Family::Cholesky => vec![MatrixB, Uplo, N, Nrhs],
            Family::Lu if self.solves() => vec![MethodLu, MatrixB, N, Nrhs, Ib],
            Family::Lu => vec![MethodLu, MatrixB, M, N, Nrhs, Ib],
            Family::Qr if self.solves() => vec![MatrixB, Trans, M, N, Nrhs, Ib],
            Family::Qr => vec![M, N, Ib],
        };
        let has_panels = matches!(self.family(), Family::Cholesky | Family::Lu | Family::Qr);
        let mut all = [vec![Type, Origin, Target, GridOrder, MatrixA, Nb, P, Q, Lookahead], own].concat();
        all.extend(has_panels.then_some(PanelThreads));
        all.extend([Itermax, Fallback].into_iter().filter(|_| self.is_mixed()));
        all.retain(|&parameter| !(parameter == Ib && self.is_nopiv()));
        all.sort_by_key(|&parameter| parameter as usize);
        all
    }

    pub fn has(self, parameter: Parameter) -> bool {
        self.parameters().contains(&parameter)
    }
}
