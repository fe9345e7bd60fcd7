//! A panel in half precision, laid out so that any product with another is one real product.

use std::ops::Range;

use shakedown_backend::{Error, MatrixView, Result, Scalar};

#[derive(Clone, Copy)]
pub struct Halving {
    pub is_split: bool,
    /// Whether the panel's rows match those of the product as that is stored.
    pub is_first: bool,
    /// A power of two that no element should reach. The lower it is, the more digits small elements keep.
    pub largest: f64,
}

/// Each row of the panel is a column of `values`, as tensor cores prefer.
///
/// A split number is high + low. The first factor has the terms (high, low, high) and the second (low, high, high), so the
/// product lacks only low × low. A complex row has (re, im) in each term. The first factor then has a second column,
/// (im, -re), and the product's rows alternate between real and imaginary parts, as complex numbers are stored.
#[derive(Clone)]
pub struct Halves {
    pub(super) values: MatrixView<u16>,
    /// The panel's width, padded with zeros for alignment.
    pub(super) depth: usize,
    pub(super) is_split: bool,
    pub(super) is_first: bool,
    /// A power of two, by which the values have been multiplied.
    pub(super) scale: f64,
    columns_a_row: usize,
}

impl Halves {
    pub fn new<T: Scalar>(
        panel: &MatrixView<T>,
        Halving { is_split, is_first, largest }: Halving,
        matrix: impl FnOnce((usize, usize)) -> Result<MatrixView<u16>>,
    ) -> Result<Self> {
        let (depth, parts) = (panel.cols().next_multiple_of(16), 1 + usize::from(T::TYPE.is_complex()));
        let (terms, columns_a_row) = (if is_split { 3 } else { 1 }, if is_first { parts } else { 1 });
        let values = matrix((terms * parts * depth, columns_a_row * panel.rows()))?;
        Ok(Self { values, depth, is_split, is_first, scale: 65_536.0 / largest, columns_a_row })
    }

    pub fn rows(&self, rows: Range<usize>) -> Self {
        let values = self.values.block(.., rows.start * self.columns_a_row..rows.end * self.columns_a_row);
        Self { values, ..*self }
    }
}

pub(super) fn missing() -> Error {
    Error::runtime("this backend has no products in half precision")
}
