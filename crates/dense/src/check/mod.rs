//! SLATE's checks, in double precision on the host.
//!
//! The inputs are generated again rather than kept, and multiplied by plain loops, so a check shares no code with the
//! routines or their BLAS, and needs no second copy of a matrix. Each rank works on its own tiles.

mod product;

use product::{Columns, Product, WIDTH};
use shakedown_backend::{Backend, Random, Result, Scalar, max_or_nan};

use crate::{Context, Generator, Matrix};

/// Called by every rank: ‖B − AX‖ / (‖A‖ ‖X‖) in the 1-norm. SLATE's error is this divided by n.
pub fn solve_error<B: Backend, T: Scalar>(
    context: &Context<B>,
    a: Generator,
    b: Generator,
    x: &Matrix<T>,
) -> Result<f64> {
    let (n, (mut residual_norm, mut a_norm, mut x_norm)) = (x.rows.len, (0.0, 0.0, 0.0));
    for first in (0..x.cols.len).step_by(WIDTH) {
        let columns = first..x.cols.len.min(first + WIDTH);
        let solution = Columns::gather(context, x, columns.clone())?;
        let Product { result, norm } =
            product::of_generated::<T>(context.comm(), a, x.grid.axes((n, n), x.rows.nb), &solution)?;
        let residual = Columns::from_fn(n, columns.len(), |i, j| b.at::<T>(i, first + j).widen() - result.at(i, j));
        (residual_norm, a_norm, x_norm) =
            (max_or_nan(residual_norm, residual.norm()), norm, max_or_nan(x_norm, solution.norm()));
    }
    Ok(relative(residual_norm, a_norm * x_norm))
}

/// The inputs of C = αAB + βC₀, where A has `k` columns.
#[derive(Clone, Copy)]
pub struct GemmInputs<T> {
    pub alpha: T,
    pub a: Generator,
    pub b: Generator,
    pub beta: T,
    pub c: Generator,
    pub k: usize,
}

/// Called by every rank: ‖CX − Y‖ / ‖Y‖ for a random X, where Y = αA(BX) + βC₀X.
pub fn gemm_error<B: Backend, T: Scalar>(
    context: &Context<B>,
    inputs: GemmInputs<T>,
    c: &Matrix<T>,
    random: Random,
) -> Result<f64> {
    const PROBES: usize = 4;
    let (GemmInputs { alpha, beta, k, .. }, m, n) = (inputs, c.rows.len, c.cols.len);
    let times = |matrix, size, x: &Columns<T::Wide>| -> Result<_> {
        Ok(product::of_generated::<T>(context.comm(), matrix, c.grid.axes(size, c.rows.nb), x)?.result)
    };
    let x = Columns::from_fn(n, PROBES, |i, j| Generator::rand(random, n).at(i, j));
    let (abx, c0x) = (times(inputs.a, (m, k), &times(inputs.b, (k, n), &x)?)?, times(inputs.c, (m, n), &x)?);
    let y = Columns::from_fn(m, PROBES, |i, j| alpha.widen() * abx.at(i, j) + beta.widen() * c0x.at(i, j));
    let cx = product::of_stored(context, c, &x)?.result;
    Ok(relative(Columns::from_fn(m, PROBES, |i, j| cx.at(i, j) - y.at(i, j)).norm(), y.norm()))
}

fn relative(difference: f64, scale: f64) -> f64 {
    if difference == 0.0 { 0.0 } else { difference / scale }
}
