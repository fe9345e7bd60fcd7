use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use shakedown_backend::{Random, Stream, Uplo};
use shakedown_comm::{CommOptions, RouteOptions, Router, threads};
use shakedown_dense::{Context, DenseKernels, Generator, Grid, GridOrder, Matrix};
use shakedown_testing::with_backend;

/// The time of `count` factorizations on one rank.
fn factor(n: usize, count: u64) -> Duration {
    let on_rank = |comm| {
        with_backend!(device => {
            let router = Router::between_threads(&comm, RouteOptions::default()).unwrap();
            let context = Context::new(&device, &router, 1).unwrap();
            let a = Matrix::<f64>::new(&device, Grid::new(1, 1, GridOrder::Column, 0), (n, n), 256).unwrap();
            let once = |_| {
                context.stream().generate(Generator::positive_definite(Random::new(1), n, Uplo::Lower), &a).unwrap();
                context.stream().sync().unwrap();
                let start = Instant::now();
                context.potrf(Uplo::Lower, &a).unwrap().unwrap();
                start.elapsed()
            };
            let _warm_up = once(0);
            (0..count).map(once).sum::<Duration>()
        })
    };
    threads::run(1, CommOptions::default(), on_rank)[0]
}

fn cholesky(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("potrf");
    // The small kernel alone, one tile, and a pipeline of panels.
    for n in [64, 256, 2048] {
        group.throughput(Throughput::Elements((n * n * n / 3) as u64));
        group.bench_function(n.to_string(), |bencher| bencher.iter_custom(|count| factor(n, count)));
    }
}

criterion_group!(benches, cholesky);
criterion_main!(benches);
