//! Describing an element-by-element operation.

use std::ops::Range;

use shakedown_backend::{Buffer, MatrixView, Scalar, Uplo};

/// Some elements of a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    All,
    Lower,
    Upper,
    StrictlyLower,
    StrictlyUpper,
}

impl Part {
    pub fn triangle(uplo: Uplo) -> Self {
        if uplo == Uplo::Lower { Self::Lower } else { Self::Upper }
    }

    pub fn strict_triangle(uplo: Uplo) -> Self {
        if uplo == Uplo::Lower { Self::StrictlyLower } else { Self::StrictlyUpper }
    }

    /// The least and the most by which an element's row exceeds its column.
    pub(super) fn band(self) -> [i64; 2] {
        const FAR: i64 = 1 << 60;
        [[-FAR, FAR], [0, FAR], [-FAR, 0], [1, FAR], [-FAR, -1]][self as usize]
    }

    /// Those of `rows` that it has in column `j`.
    pub(crate) fn rows(self, rows: Range<usize>, j: usize) -> Range<usize> {
        let ([least, most], within) = (self.band(), |i: i64| i.clamp(rows.start as i64, rows.end as i64) as usize);
        within(j as i64 + least)..within(j as i64 + most + 1)
    }

    pub fn has(self, i: usize, j: usize) -> bool {
        !self.rows(i..i + 1, j).is_empty()
    }

    pub(crate) fn transposed_if(self, flip: bool) -> Self {
        if flip {
            [Self::All, Self::Upper, Self::Lower, Self::StrictlyUpper, Self::StrictlyLower][self as usize]
        } else {
            self
        }
    }
}

/// Within `part`, to(i, j) gets or gains α · row_scales(i) · column_scales(j) · from(i, j), or its conjugate. The scales
/// come before any rounding to a narrower type.
#[derive(Clone)]
pub struct Combination<T> {
    pub alpha: T,
    pub adds: bool,
    pub is_conjugated: bool,
    pub part: Part,
    pub row_scales: Option<Buffer<f64>>,
    pub column_scales: Option<Buffer<f64>>,
}

impl<T: Scalar> Combination<T> {
    pub fn times(alpha: T) -> Self {
        Self { alpha, adds: false, is_conjugated: false, part: Part::All, row_scales: None, column_scales: None }
    }

    pub fn copy() -> Self {
        Self::times(T::one())
    }

    pub fn add() -> Self {
        Self { adds: true, ..Self::copy() }
    }

    /// The same operation on the matrices as they are stored, and whether it then transposes.
    pub(super) fn on_storage<F: Scalar>(self, from: &MatrixView<F>, to: &MatrixView<T>) -> (Self, bool) {
        assert_eq!((from.rows(), from.cols()), (to.rows(), to.cols()));
        let fits = |scales: &Option<Buffer<f64>>, len| scales.as_ref().is_none_or(|scales| scales.len() == len);
        assert!(fits(&self.row_scales, to.rows()) && fits(&self.column_scales, to.cols()));
        let transposes = from.is_adjoint() != to.is_adjoint();
        let mut how = Self { is_conjugated: self.is_conjugated != transposes, ..self };
        if to.is_adjoint() {
            std::mem::swap(&mut how.row_scales, &mut how.column_scales);
            (how.alpha, how.part) = (how.alpha.conjugate(), how.part.transposed_if(true));
        }
        (how, transposes)
    }
}
