use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use shakedown_backend::{Random, Uplo};
use shakedown_comm::{CommOptions, RouteOptions, Router, threads};
use shakedown_dense::{Context, Grid, GridOrder, Kind, Options, Pivoting, Wanted};
use shakedown_testing::with_backend;

/// The time of `count` factorizations on one rank.
fn factor(routine: &str, n: usize, count: u64) -> Duration {
    let on_rank = |comm| {
        with_backend!(device => {
            let router = Router::between_threads(&comm, RouteOptions::default()).unwrap();
            let (context, grid) = (Context::new(&device, &router, Options::default()).unwrap(), Grid::new(1, 1, GridOrder::Column, 0));
            let (is_hermitian, a) = (routine == "potrf", context.matrix::<f64>(grid, (n, n), 256).unwrap());
            let wanted = Wanted { grid, size: (n, n), nb: 256, is_hermitian, random: Random::new(1), cond: 1.0 };
            let input = context.test_matrix(if is_hermitian { Kind::RAND_DOMINANT } else { Kind::RAND }, wanted).unwrap();
            let once = |_| {
                context.load(&input, &a).unwrap();
                let start = Instant::now();
                match routine {
                    "potrf" => drop(context.potrf(Uplo::Lower, &a).unwrap().unwrap()),
                    "getrf" => drop(context.getrf(Pivoting::Partial, &a).unwrap().unwrap()),
                    _ => drop(context.geqrf(&a).unwrap()),
                }
                start.elapsed()
            };
            let _warm_up = once(0);
            (0..count).map(once).sum::<Duration>()
        })
    };
    threads::run(1, CommOptions::default(), on_rank)[0]
}

fn factorizations(criterion: &mut Criterion) {
    for routine in ["potrf", "getrf", "geqrf"] {
        let mut group = criterion.benchmark_group(routine);
        // One panel, and a pipeline of them.
        for n in [256, 2048] {
            group.bench_function(n.to_string(), |bencher| bencher.iter_custom(|count| factor(routine, n, count)));
        }
    }
}

criterion_group!(benches, factorizations);
criterion_main!(benches);
