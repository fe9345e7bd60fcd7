//! One cycle of flexible GMRES for one right-hand side, on vectors that every rank has.

use shakedown_backend::Scalar;

use crate::vectors::{add_multiple, dot_mapped};

fn dot<T: Scalar>(a: &[T], b: &[T]) -> T {
    dot_mapped(a, |value| value, b)
}

/// Returns the 2-norm that it had.
fn normalize<T: Scalar>(vector: &mut [T]) -> f64 {
    let norm = dot(vector, vector).re().sqrt();
    let inverse = T::from_real(if norm == 0.0 { 0.0 } else { norm.recip() });
    vector.iter_mut().for_each(|value| *value *= inverse);
    norm
}

pub(super) struct Krylov<T> {
    /// An orthonormal basis, which starts along the residual.
    basis: Vec<Vec<T>>,
    /// What the preconditioner made of each vector of the basis.
    directions: Vec<Vec<T>>,
    /// The columns of the Hessenberg matrix, made triangular by `rotations`.
    triangle: Vec<Vec<T>>,
    rotations: Vec<[T; 2]>,
    /// The residual in the rotated basis, whose last element is what is left of it.
    residual: Vec<T>,
}

impl<T: Scalar> Krylov<T> {
    /// The residual's largest element must be near 1.
    pub fn new(mut residual: Vec<T>) -> Self {
        let (norm, (directions, triangle, rotations)) = (normalize(&mut residual), Default::default());
        Self { basis: vec![residual], directions, triangle, rotations, residual: vec![T::from_real(norm)] }
    }

    pub fn newest(&self) -> &[T] {
        &self.basis[self.directions.len()]
    }

    /// Takes the preconditioned newest vector, and the matrix times that. Returns the factor by which the residual fell.
    pub fn extend(&mut self, direction: Vec<T>, mut image: Vec<T>) -> f64 {
        let project = |known: &Vec<T>| {
            let overlap = dot(known, &image);
            add_multiple(-overlap, known, &mut image);
            overlap
        };
        let mut column: Vec<T> = self.basis.iter().map(project).collect();
        let (step, rest) = (self.directions.len(), normalize(&mut image));
        let rotate = |[c, s]: [T; 2], pair: &mut [T]| {
            (pair[0], pair[1]) = (c.conjugate() * pair[0] + s * pair[1], c * pair[1] - s * pair[0]);
        };
        self.rotations.iter().enumerate().for_each(|(i, &rotation)| rotate(rotation, &mut column[i..]));
        let length = (column[step].modulus().powi(2) + rest * rest).sqrt();
        let rotation = [column[step], T::from_real(rest)].map(|value| value * T::from_real(length.recip()));
        column[step] = T::from_real(length);
        self.residual.push(T::zero());
        rotate(rotation, &mut self.residual[step..]);
        self.rotations.push(rotation);
        self.triangle.push(column);
        self.basis.push(image);
        self.directions.push(direction);
        rest / length
    }

    /// Adds `scale` times the best correction that the directions give.
    pub fn correct(mut self, scale: f64, x: &mut [T]) {
        for (j, column) in self.triangle.iter().enumerate().rev() {
            let weight = self.residual[j] * T::from_real(column[j].re().recip());
            add_multiple(-weight, &column[..j], &mut self.residual[..j]);
            add_multiple(weight * T::from_real(scale), &self.directions[j], x);
        }
    }
}
