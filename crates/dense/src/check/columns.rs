//! A few whole columns on the host.

use itertools::Itertools;
use shakedown_backend::{Scalar, max_or_nan};

pub struct Columns<W> {
    pub(super) height: usize,
    pub(super) width: usize,
    pub(super) values: Vec<W>,
}

impl<W: Scalar> Columns<W> {
    pub fn from_fn(height: usize, width: usize, element: impl Fn(usize, usize) -> W) -> Self {
        Self { height, width, values: (0..width).cartesian_product(0..height).map(|(j, i)| element(i, j)).collect() }
    }

    pub fn at(&self, i: usize, j: usize) -> W {
        self.values[i + j * self.height]
    }

    pub fn scaled(&self, factor: W) -> Self {
        Self::from_fn(self.height, self.width, |i, j| factor * self.at(i, j))
    }

    pub fn plus(&self, other: &Self) -> Self {
        assert_eq!((self.height, self.width), (other.height, other.width));
        Self::from_fn(self.height, self.width, |i, j| self.at(i, j) + other.at(i, j))
    }

    /// Its adjoint times itself, summed in pairs to keep the rounding low.
    pub fn gram(&self) -> Self {
        Self::from_fn(self.width, self.width, |j, k| {
            (0..self.height)
                .map(|i| self.at(i, j).conjugate() * self.at(i, k))
                .tree_reduce(|a, b| a + b)
                .unwrap_or(W::zero())
        })
    }

    pub fn norm(&self) -> f64 {
        let sums =
            self.values.chunks(self.height.max(1)).map(|column| column.iter().map(|value| value.modulus()).sum());
        sums.fold(0.0, max_or_nan)
    }

    pub fn distance(&self, other: &Self) -> f64 {
        self.plus(&other.scaled(-W::one())).norm()
    }
}
