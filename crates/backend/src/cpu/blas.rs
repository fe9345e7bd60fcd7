//! BLAS calls on faer.

use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::{matmul, triangular_solve as solve};
use faer::{Accum, Conj, MatMut, MatRef, Par};
use rayon::prelude::*;

use super::GRAIN;
use crate::{BlasCall, Diagonal, MatrixGuard, MatrixView, Scalar, ScalarType, Side, Uplo};

pub(crate) fn run<T: Scalar>(call: &BlasCall<T>, threads: usize) {
    let par = if threads > 1 { Par::rayon(threads) } else { Par::Seq };
    match call {
        BlasCall::Gemm { alpha, a, b, beta, c } => {
            let (stored_a, stored_b, mut c) = (a.read(), b.read(), c.write());
            let ((a, conj_a), (b, conj_b)) = (operand(a, &stored_a), operand(b, &stored_b));
            let accum = scale_output(&mut c, *beta, None);
            matmul::matmul_with_conj(c.as_mut(), accum, a, conj_a, b, conj_b, *alpha, par);
        }
        BlasCall::Herk { uplo, alpha, a, beta, c } => {
            let (stored_a, mut c) = (a.read(), c.write());
            let (left, right) = (operand(a, &stored_a), operand(&a.adjoint(), &stored_a));
            let accum = scale_output(&mut c, T::from_real(*beta), Some(*uplo));
            update_triangle(c.as_mut(), *uplo, accum, left, right, T::from_real(*alpha), par);
        }
        BlasCall::Trsm { side, uplo, diagonal, a, b } => {
            let (stored_a, mut b) = (a.read(), b.write());
            let uplo = uplo.flipped_if(a.is_adjoint());
            let (a, conj) = operand(a, &stored_a);
            // XA = B is AᵀXᵀ = Bᵀ.
            let (a, b, uplo) = match side {
                Side::Left => (a, b.as_mut(), uplo),
                Side::Right => (a.transpose(), b.as_mut().transpose_mut(), uplo.flipped_if(true)),
            };
            match (uplo, diagonal) {
                (Uplo::Lower, Diagonal::Stored) => solve::solve_lower_triangular_in_place_with_conj(a, conj, b, par),
                (Uplo::Upper, Diagonal::Stored) => solve::solve_upper_triangular_in_place_with_conj(a, conj, b, par),
                (Uplo::Lower, Diagonal::Unit) => solve::solve_unit_lower_triangular_in_place_with_conj(a, conj, b, par),
                (Uplo::Upper, Diagonal::Unit) => solve::solve_unit_upper_triangular_in_place_with_conj(a, conj, b, par),
            }
        }
    }
}

type Operand<'a, T> = (MatRef<'a, T>, Conj);

fn operand<'a, T: Scalar>(view: &MatrixView<T>, stored: &'a MatrixGuard<T>) -> Operand<'a, T> {
    if view.is_adjoint() { (stored.as_ref().transpose(), Conj::Yes) } else { (stored.as_ref(), Conj::No) }
}

/// One triangle of C gets α·left·right.
fn update_triangle<T: Scalar>(
    mut c: MatMut<T>,
    uplo: Uplo,
    accum: Accum,
    left: Operand<T>,
    right: Operand<T>,
    alpha: T,
    par: Par,
) {
    const STRIP: usize = 96;
    let (full, n) = (BlockStructure::Rectangular, c.nrows());
    let triangle = if uplo == Uplo::Lower { BlockStructure::TriangularLower } else { BlockStructure::TriangularUpper };
    if T::TYPE != ScalarType::Z {
        return triangular::matmul_with_conj(
            c, triangle, accum, left.0, full, left.1, right.0, full, right.1, alpha, par,
        );
    }
    // With AVX2, faer 0.24's product writes outside the triangle in this type. Work in strips, with scratch corners.
    for start in (0..n).step_by(STRIP) {
        let strip = start..n.min(start + STRIP);
        let multiply = |c: MatMut<T>, rows: std::ops::Range<usize>| {
            let (rows, cols) = (left.0.get(rows, ..), right.0.get(.., strip.clone()));
            matmul::matmul_with_conj(c, accum, rows, left.1, cols, right.1, alpha, par);
        };
        let beside = if uplo == Uplo::Lower { strip.end..n } else { 0..start };
        multiply(c.as_mut().get_mut(beside.clone(), strip.clone()), beside);
        let mut corner = c.as_mut().get_mut(strip.clone(), strip.clone());
        let mut scratch = faer::Mat::from_fn(strip.len(), strip.len(), |i, j| corner[(i, j)]);
        multiply(scratch.as_mut(), strip.clone());
        match uplo {
            Uplo::Lower => corner.copy_from_triangular_lower(&scratch),
            Uplo::Upper => corner.copy_from_triangular_upper(&scratch),
        }
    }
}

/// Applies β, for which faer knows only 0 and 1.
fn scale_output<T: Scalar>(c: &mut MatrixGuard<T>, beta: T, triangle: Option<Uplo>) -> Accum {
    if beta.is_zero() {
        return Accum::Replace;
    }
    if !beta.is_one() {
        let columns_a_task = GRAIN.div_ceil(c.as_ref().nrows());
        c.columns_mut().into_par_iter().with_min_len(columns_a_task).enumerate().for_each(|(j, column)| {
            let part = match triangle {
                None => column,
                Some(Uplo::Lower) => &mut column[j..],
                Some(Uplo::Upper) => &mut column[..=j],
            };
            part.iter_mut().for_each(|value| *value *= beta);
        });
    }
    Accum::Add
}
