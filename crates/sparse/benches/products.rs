use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use shakedown_backend::{Backend, Priority, Random, Stream};
use shakedown_comm::{CommOptions, threads};
use shakedown_sparse::formats::{Block, SparseKernels};
use shakedown_sparse::{Generator, Partition, Split};
use shakedown_testing::{bench_on_stream, with_backend};

fn products(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("spmv");
    let band = Generator::Band { rows: 1_000_000, half_width: 20_000 };
    for generator in [Generator::Stencil { points: 27, side: 80 }, band, Generator::Rmat { scale: 19 }] {
        let (size, random) = (generator.rows(), Random::new(1));
        let rows = threads::run(1, CommOptions::default(), |comm| {
            generator.generate::<f64>(&comm, &Partition::even(size, 1), random)
        });
        let matrix = Split::new(rows[0].as_ref().unwrap(), 0..size).unwrap().local;
        group.throughput(Throughput::Elements(matrix.nonzeros() as u64));
        with_backend!(device => {
            let stream = device.stream(Priority::Normal).unwrap();
            let block = Block::choose(&device, &matrix, stream.tuning()).unwrap();
            let (x, y) = (device.upload((0..size as u64).map(|i| random.unit(i)).collect()).unwrap(), device.alloc(size).unwrap());
            group.bench_function(format!("{generator} as {}", block.name()), |bencher| {
                bencher.iter_custom(bench_on_stream(|| stream.multiply(&block, &x, &y).unwrap(), || stream.sync().unwrap()))
            });
        });
    }
}

criterion_group!(benches, products);
criterion_main!(benches);
