//! Comparing results with the host's own arithmetic.

use num_traits::Zero;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use shakedown_backend::cpu::{GRAIN, vectorized};
use shakedown_backend::{Scalar, ScalarType, Uniform, max_or_nan};
use shakedown_report::Status;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    /// The largest relative error.
    pub error: f64,
    /// The index of the first wrong element, and what is wrong with it.
    pub first_bad: Option<(usize, String)>,
}

impl Findings {
    /// `later` covers higher indices.
    pub fn and(self, later: Self) -> Self {
        Self { error: max_or_nan(self.error, later.error), first_bad: self.first_bad.or(later.first_bad) }
    }

    pub fn status(&self) -> Status {
        Status::of(self.first_bad.is_none())
    }

    pub(crate) fn bad_index(&self) -> Option<usize> {
        self.first_bad.as_ref().map(|(index, _)| *index)
    }

    fn note<T: Scalar>(
        &mut self,
        found: T,
        expected: T,
        tolerance: f64,
        index: usize,
        describe: impl FnOnce() -> String,
    ) {
        let error = if found == expected { 0.0 } else { (found - expected).modulus() / expected.modulus() };
        self.error = max_or_nan(self.error, error);
        if self.first_bad.is_none() && Status::of_error(error, tolerance) == Status::Fail {
            self.first_bad = Some((index, format!("{} is {found}, not {expected}", describe())));
        }
    }
}

/// Compares `found`, which starts at element `first` of its vector, with `expected(0)`, `expected(1)` and so on.
pub fn elements<T: Scalar>(
    found: &[T],
    first: usize,
    tolerance: f64,
    expected: impl Fn(usize) -> T + Copy + Sync,
) -> Findings {
    let of_chunk = |(chunk, found): (usize, &[T])| {
        let (start, mut findings) = (chunk * GRAIN, Findings::default());
        let all_equal = vectorized(
            #[inline(always)]
            move || found.iter().enumerate().fold(true, |equal, (i, &value)| equal & (value == expected(start + i))),
        );
        for (i, &value) in (start..).zip(found).take_while(|_| !all_equal) {
            findings.note(value, expected(i), tolerance, first + i, || format!("element {}", first + i));
        }
        findings
    };
    found.par_chunks(GRAIN).enumerate().map(of_chunk).reduce(Findings::default, Findings::and)
}

/// Compares the dot product of the inputs' elements in `range`, which was summed in `precision`.
pub fn dot<T: Scalar>(
    found: T::Wide,
    [a, b]: [Uniform; 2],
    range: std::ops::Range<usize>,
    precision: ScalarType,
) -> Findings {
    let tolerance = precision.epsilon() * (16.0 + (range.len() as f64).sqrt() / 16.0);
    let (mut findings, expected) =
        (Findings::default(), pairwise_dot::<T>(a, b, range.start as u64, range.len() as u64));
    findings.note(found, expected, tolerance, range.start, || format!("the dot product of elements {range:?}"));
    findings
}

fn pairwise_dot<T: Scalar>(a: Uniform, b: Uniform, first: u64, count: u64) -> T::Wide {
    let (left, right) = (
        || pairwise_dot::<T>(a, b, first, count / 2),
        || pairwise_dot::<T>(a, b, first + count / 2, count - count / 2),
    );
    if count <= 64 {
        (first..first + count)
            .fold(T::Wide::zero(), |sum, i| sum + a.at::<T>(i).widen().conjugate() * b.at::<T>(i).widen())
    } else if count <= GRAIN as u64 {
        left() + right()
    } else {
        let (left, right) = rayon::join(left, right);
        left + right
    }
}

#[cfg(test)]
mod tests {
    use shakedown_backend::Random;

    use super::*;

    #[test]
    fn one_wrong_bit_or_a_nan_fails_and_the_first_is_named() {
        let mut found: Vec<f32> = (0..100_000).map(|i| i as f32).collect();
        assert_eq!(elements(&found, 0, 0.0, |i| i as f32).status(), Status::Pass);
        found[99_999] = f32::NAN;
        assert!(elements(&found, 0, 1.0, |i| i as f32).error.is_nan());
        assert_eq!(elements(&found, 0, 1.0, |i| i as f32).bad_index(), Some(99_999));
        found[40_000] = found[40_000].next_up();
        let findings = elements(&found, 1 << 32, 0.0, |i| i as f32);
        assert_eq!(findings.first_bad.unwrap().1, "element 4295007296 is 40000.004, not 40000");
    }

    #[test]
    fn a_dot_product_that_misses_one_element_fails() {
        let [a, b] = [0, 1].map(|seed| Random::new(seed).uniform(1.0, 10.0));
        let status =
            |count| dot::<f32>(pairwise_dot::<f32>(a, b, 0, count), [a, b], 0..3_000_000, ScalarType::D).status();
        assert_eq!([status(3_000_000), status(2_999_999)], [Status::Pass, Status::Fail]);
    }
}
