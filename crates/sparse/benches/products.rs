use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use shakedown_backend::{Backend, Priority, Random, Stream};
use shakedown_comm::{CommOptions, threads};
use shakedown_sparse::formats::{Block, Role, SparseKernels};
use shakedown_sparse::{Generator, Split};
use shakedown_testing::{bench_on_stream, with_backend};

fn products(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("spmv");
    for name in ["stencil27:80", "stencil7:80+blocks", "band:1000000:20000", "rmat:19"] {
        let generator = Generator::parse(name, |text| Ok(text.parse().unwrap())).unwrap().unwrap();
        let (size, random) = (generator.rows(), Random::new(1));
        let rows =
            threads::run(1, CommOptions::default(), |comm| generator.generate::<f64>(&comm, random).unwrap().rows);
        let matrix = Split::new(&rows[0], 0..size, None).unwrap().local;
        group.throughput(Throughput::Elements(matrix.nonzeros() as u64));
        with_backend!(device => {
            let stream = device.stream(Priority::Normal).unwrap();
            let block = Block::new(&device, &matrix, stream.tuning(), Role::Sets, None).unwrap();
            let (x, y) = (device.upload((0..size as u64).map(|i| random.unit(i)).collect()).unwrap(), device.alloc(size).unwrap());
            group.bench_function(format!("{name} as {block}"), |bencher| {
                bencher.iter_custom(bench_on_stream(|| block.multiply(&stream, &x, &y).unwrap(), || stream.sync().unwrap()))
            });
        });
    }
}

criterion_group!(benches, products);
criterion_main!(benches);
