//! What a timing is.

use serde::Serialize;

/// The time of one operation that all ranks do together.
#[derive(Clone, Debug, Serialize)]
pub struct Timing {
    /// The median of `sample_seconds`.
    pub seconds: f64,
    /// The slowest rank's time in each sample.
    pub sample_seconds: Vec<f64>,
    /// Each rank's median.
    pub rank_seconds: Vec<f64>,
}

impl Timing {
    pub fn new(sample_seconds: Vec<f64>, rank_seconds: Vec<f64>) -> Self {
        Self { seconds: median(&sample_seconds), sample_seconds, rank_seconds }
    }

    /// Billions of `units` a second, for an operation that does that many.
    pub fn giga_rate(&self, units: f64) -> f64 {
        if units == 0.0 { 0.0 } else { units / self.seconds / 1e9 }
    }
}

/// NaN if there are no values.
pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    if sorted.is_empty() { f64::NAN } else { sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]) }
}

/// For a few samples, where noise only adds time. NaN if there are no values.
pub fn lower_median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len().saturating_sub(1) / 2).copied().unwrap_or(f64::NAN)
}

#[cfg(test)]
mod tests {
    #[test]
    fn medians_of_odd_and_even_counts() {
        assert_eq!((super::median(&[9.0, 1.0, 2.0]), super::median(&[4.0, 1.0, 100.0, 2.0])), (2.0, 3.0));
    }
}
