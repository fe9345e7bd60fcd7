use std::error::Error;

use shakedown_backend::cpu::Cpu;
use shakedown_comm::{Comm, CommOptions, RouteOptions, Router, threads};
use shakedown_dense::{Context, Grid, GridOrder, Options, Pivoting};

const N: usize = 500;
const TILE: usize = 64;

/// The user's matrix. A rank is asked only for the elements that it owns.
fn element(i: usize, j: usize) -> f64 {
    (1.0 + (i as f64 - j as f64 + 0.5).abs()).recip() * if i > j { -1.0 } else { 1.0 }
}

fn on_each_rank(comm: &Comm) -> Result<(), Box<dyn Error + Send + Sync>> {
    // A mini-app gets its backend, which may be a GPU, and its router from the launcher.
    let (backend, router) = (Cpu::new(1), Router::between_threads(comm, RouteOptions::default())?);
    let context = Context::new(&backend, &router, Options::default())?;
    let grid = Grid::new(2, 2, GridOrder::Column, comm.rank());

    let a = context.matrix::<f64>(grid, (N, N), TILE)?;
    a.fill(context.stream(), element)?;
    // The first `?` is for a failure of the machine, and the second for a singular matrix.
    let factors = context.getrf(Pivoting::Partial, &a)??;

    let b = context.matrix::<f64>(grid, (N, 1), TILE)?;
    for answer in [|_| 1.0, |j| j as f64] as [fn(usize) -> f64; 2] {
        b.fill(context.stream(), |i, _| (0..N).map(|j| element(i, j) * answer(j)).sum())?;
        context.getrs(&factors, &b)?;
        let x: Vec<f64> = context.gather(&b, 0..1)?.remove(0);
        assert!((0..N).all(|j| (x[j] - answer(j)).abs() < 1e-9));
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    threads::run(4, CommOptions::default(), |comm| on_each_rank(&comm)).into_iter().collect()
}
