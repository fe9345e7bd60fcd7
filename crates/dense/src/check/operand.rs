//! A matrix as a check reads it.

use shakedown_backend::{Diagonal, Scalar, Uplo};

use crate::{Axis, Input, Matrix, Part};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Plain,
    Transpose,
    Adjoint,
}

#[derive(Clone)]
pub struct Operand<T> {
    pub(super) input: Input<T>,
    /// Those of the input, before any transposition. So is `part`.
    pub(super) axes: (Axis, Axis),
    pub(super) part: Part,
    pub(super) has_unit_diagonal: bool,
    /// Whether the part also stands for its adjoint across the diagonal.
    pub(super) is_mirrored: bool,
    pub(super) is_transposed: bool,
    pub(super) is_conjugated: bool,
}

impl<T: Scalar> Operand<T> {
    /// An input that is dealt as `like` is.
    pub fn new(input: &Input<T>, like: &Matrix<T>) -> Self {
        let (has_unit_diagonal, is_mirrored, is_transposed, is_conjugated) = Default::default();
        let (input, axes) = (input.clone(), (like.rows, like.cols));
        Self { input, axes, part: Part::All, has_unit_diagonal, is_mirrored, is_transposed, is_conjugated }
    }

    /// What a matrix, which is no adjoint, holds now.
    pub fn of(matrix: &Matrix<T>) -> Self {
        assert!(!matrix.local.is_adjoint());
        Self::new(&Input::Stored(matrix.clone()), matrix)
    }

    pub fn size(&self) -> (usize, usize) {
        let (rows, cols) = (self.axes.0.len, self.axes.1.len);
        if self.is_transposed { (cols, rows) } else { (rows, cols) }
    }

    pub fn under(&self, op: Op) -> Self {
        let is_transposed = self.is_transposed != (op != Op::Plain);
        Self { is_transposed, is_conjugated: self.is_conjugated != (op == Op::Adjoint), ..self.clone() }
    }

    /// With zeros outside a part.
    pub(crate) fn masked(&self, part: Part) -> Self {
        Self { part: part.transposed_if(self.is_transposed), ..self.clone() }
    }

    pub fn triangle(&self, uplo: Uplo, diagonal: Diagonal) -> Self {
        Self { has_unit_diagonal: diagonal == Diagonal::Unit, ..self.masked(Part::triangle(uplo)) }
    }

    /// The Hermitian matrix of which it holds one triangle.
    pub fn hermitian(&self, uplo: Uplo) -> Self {
        Self { is_mirrored: true, ..self.masked(Part::triangle(uplo)) }
    }
}
