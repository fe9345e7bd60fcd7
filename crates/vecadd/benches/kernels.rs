use clap::ValueEnum;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use shakedown_backend::{Backend, Priority, Random, Stream};
use shakedown_testing::{bench_on_stream, with_backend};
use vecadd::kernels::{Kernel, VectorKernels, Vectors};

fn kernels(criterion: &mut Criterion) {
    with_backend!(device => {
        let (stream, vectors) = (device.stream(Priority::Normal).unwrap(), Vectors::<f32>::new(&device, 1 << 26).unwrap());
        for (seed, vector) in [(0, &vectors.a), (1, &vectors.b)] {
            stream.generate(Random::new(seed).uniform(1.0, 10.0), 0, vector).unwrap();
        }
        let mut group = criterion.benchmark_group("vecadd");
        for &kernel in Kernel::value_variants() {
            group.throughput(Throughput::Bytes((kernel.vectors_moved() * vectors.a.bytes()) as u64));
            group.bench_function(kernel.to_string(), |bencher| {
                bencher.iter_custom(bench_on_stream(|| stream.apply(kernel, &vectors).unwrap(), || stream.sync().unwrap()))
            });
        }
    })
}

criterion_group!(benches, kernels);
criterion_main!(benches);
