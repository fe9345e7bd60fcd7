//! Equilibration, so that a matrix fits the range of a narrow type.

use shakedown_backend::cpu::vectorized;
use shakedown_backend::{Backend, Result, Scalar};

use super::Operator;
use crate::DenseKernels;

/// The scaled matrix is diag(rows) A diag(columns). The scales are powers of two, so they round nothing.
pub(super) struct Scaling {
    pub rows: Vec<f64>,
    pub columns: Vec<f64>,
    /// ‖A‖∞, as given and scaled.
    pub norms: [f64; 2],
}

/// The largest power of two that is no more than 1 / `size`.
pub(super) fn reciprocal_power(size: f64) -> f64 {
    const EXPONENT: u64 = 0x7ff << 52;
    f64::from_bits(size.recip().to_bits() & EXPONENT)
}

/// The largest magnitude. NaN sorts on top as bits.
pub(super) fn largest(values: impl Iterator<Item = f64>) -> f64 {
    vectorized(
        #[inline(always)]
        || {
            let mut most = 0;
            for value in values {
                most = most.max(value.abs().to_bits() as i64);
            }
            f64::from_bits(most as u64)
        },
    )
}

/// Scales that bring `sizes` near 1. Sizes that are much alike get one scale. Zero and NaN cannot be scaled.
fn scales_for(sizes: &[f64]) -> Option<Vec<f64>> {
    const ALIKE: f64 = 4.0;
    let most = largest(sizes.iter().copied());
    let is_even = sizes.iter().all(|size| ALIKE * size >= most);
    let scales: Vec<_> = sizes.iter().map(|&size| reciprocal_power(if is_even { most } else { size })).collect();
    scales.iter().all(|scale| scale.is_normal()).then_some(scales)
}

fn is_uniform(scales: &[f64]) -> bool {
    scales.iter().all(|&scale| scale == scales[0])
}

impl Scaling {
    /// Rows, and then columns, come to a 1-norm near 1.
    pub fn general<B: Backend<Stream: DenseKernels>, T: Scalar>(a: &Operator<B, T>) -> Result<Option<Self>> {
        let row_sums = a.magnitudes_times(vec![1.0; a.a.cols.len], false)?;
        let Some(rows) = scales_for(&row_sums) else { return Ok(None) };
        let columns = scales_for(&a.magnitudes_times(rows.clone(), true)?);
        columns.map(|columns| Self::new(a, &row_sums, rows, columns)).transpose()
    }

    /// The diagonal comes near 1, and with it every element of a positive definite matrix and of its factor is at most 1.
    pub fn symmetric<B: Backend<Stream: DenseKernels>, T: Scalar>(a: &Operator<B, T>) -> Result<Option<Self>> {
        let roots: Vec<_> = a.context.diagonal(&a.a)?.into_iter().map(|value| value.re().sqrt()).collect();
        let Some(scales) = scales_for(&roots) else { return Ok(None) };
        Self::new(a, &a.magnitudes_times(vec![1.0; roots.len()], false)?, scales.clone(), scales).map(Some)
    }

    fn new<B: Backend<Stream: DenseKernels>, T: Scalar>(
        a: &Operator<B, T>,
        row_sums: &[f64],
        rows: Vec<f64>,
        columns: Vec<f64>,
    ) -> Result<Self> {
        let weighted = match is_uniform(&columns) {
            true => row_sums.iter().zip(&columns).map(|(sum, scale)| sum * scale).collect(),
            false => a.magnitudes_times(columns.clone(), false)?,
        };
        let norms =
            [largest(row_sums.iter().copied()), largest(weighted.iter().zip(&rows).map(|(sum, scale)| sum * scale))];
        Ok(Self { rows, columns, norms })
    }
}
