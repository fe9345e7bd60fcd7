//! What every backend must do. `SHAKEDOWN_TEST_BACKEND` chooses the one under test.

use itertools::iproduct;
use shakedown_backend::*;
use shakedown_testing::with_backend;

#[test]
fn copies_and_fills_touch_exactly_their_slices() {
    with_backend!(device => {
        let stream = device.stream(Priority::Normal).unwrap();
        let from = device.upload((0..10u32).collect()).unwrap();
        let to = device.alloc::<u32>(6).unwrap();
        stream.fill_bytes(&to, 0).unwrap();
        stream.copy(&from.slice(7..), &to.slice(1..4)).unwrap();
        stream.poison(&to.slice(5..)).unwrap();
        stream.copy(&from.slice(..0), &to.slice(6..)).unwrap();
        assert_eq!(stream.download(&to).unwrap(), [0, 7, 8, 9, 0, u32::MAX]);
        assert!(stream.download(&device.alloc::<u32>(0).unwrap()).unwrap().is_empty());
    })
}

#[test]
fn blocks_are_copied_to_pinned_and_plain_host_memory() {
    with_backend!(device => {
        let stream = device.stream(Priority::High).unwrap();
        let matrix = MatrixView::packed(&device.upload((0..20u64).collect()).unwrap(), 5, 4);
        let pinned_in_place = device.pin(&Buffer::on_host(48).unwrap()).unwrap().cast();
        for landing in [device.alloc_pinned::<u64>(6).unwrap(), pinned_in_place, Buffer::on_host(6).unwrap()] {
            stream.copy_matrix(&matrix.block(1..4, 2..), &MatrixView::packed(&landing, 3, 2)).unwrap();
            stream.sync().unwrap();
            assert_eq!(*landing.read(), [11, 12, 13, 16, 17, 18]);
        }
    })
}

#[test]
fn a_block_of_more_than_65535_columns_is_copied() {
    const COLS: usize = 70_000;
    with_backend!(device => {
        let stream = device.stream(Priority::Normal).unwrap();
        let matrix = MatrixView::packed(&device.upload((0..2 * COLS as u32).collect()).unwrap(), 2, COLS);
        let row = device.alloc::<u32>(COLS).unwrap();
        stream.copy_matrix(&matrix.block(1.., ..), &MatrixView::packed(&row, 1, COLS)).unwrap();
        assert!(stream.download(&row).unwrap().into_iter().eq((1..2 * COLS as u32).step_by(2)));
    })
}

#[test]
fn an_event_orders_two_streams_and_times_their_work() {
    with_backend!(device => {
        let (slow, fast) = (device.stream(Priority::Normal).unwrap(), device.stream(Priority::High).unwrap());
        let buffer = device.alloc::<u8>(32 << 20).unwrap();
        let start = slow.record_timed().unwrap();
        (1..=40).for_each(|byte| slow.fill_bytes(&buffer, byte).unwrap());
        let end = slow.record_timed().unwrap();
        fast.wait(&end).unwrap();
        assert_eq!(fast.download(&buffer.slice(buffer.len() - 2..)).unwrap(), [40, 40]);
        assert!(end.has_happened().unwrap() && slow.is_idle().unwrap());
        assert!(end.seconds_since(&start).unwrap() > 0.0);
    })
}

#[test]
fn queued_work_keeps_its_buffers_alive() {
    with_backend!(device => {
        let stream = device.stream(Priority::Normal).unwrap();
        let kept = device.alloc::<u32>(8 << 20).unwrap();
        for round in 0..8u32 {
            stream.copy(&device.upload(vec![round; 1 << 20]).unwrap(), &kept.slice((round as usize) << 20..).slice(..1 << 20)).unwrap();
        }
        assert!(stream.download(&kept).unwrap().iter().enumerate().all(|(i, &value)| value as usize == i >> 20));
    })
}

#[test]
fn too_much_memory_is_an_error_that_leaves_the_device_usable() {
    with_backend!(device => {
        for len in [1 << 50, usize::MAX] {
            let error = device.alloc::<f64>(len).err().unwrap();
            assert!(error.message.contains("cannot allocate"), "{error}");
        }
        assert!(device.free_bytes().unwrap() > 0);
        let stream = device.stream(Priority::Normal).unwrap();
        assert_eq!(stream.download(&device.upload(vec![1u8]).unwrap()).unwrap(), [1]);
    })
}

/// A random matrix on the device, with gaps between its columns, and a host copy for the expected result.
struct Operand<T> {
    view: MatrixView<T>,
    values: Vec<c64>,
}

impl<T: Scalar> Operand<T> {
    fn new(device: &impl Backend, seed: u64, (rows, cols): (usize, usize), adjoint: bool) -> Self {
        let (rows, cols) = if adjoint { (cols, rows) } else { (rows, cols) };
        let (stride, random) = (rows + 3, Random::new(seed).uniform(-0.1, 0.1));
        // A heavy diagonal keeps triangular solves well conditioned.
        let value =
            |i: usize| random.at::<T>(i as u64) + T::from_real(if i % stride == i / stride { 2.0 } else { 0.0 });
        let values: Vec<T> = (0..stride * cols).map(value).collect();
        let view = MatrixView::new(&device.upload(values.clone()).unwrap(), rows, cols, stride).adjoint_if(adjoint);
        Self { view, values: values.into_iter().map(T::cast).collect() }
    }

    fn at(&self, i: usize, j: usize) -> c64 {
        let stride = self.view.stride();
        if self.view.is_adjoint() { self.values[j + i * stride].conj() } else { self.values[i + j * stride] }
    }

    /// What the device holds now.
    fn result(&self, stream: &impl Stream) -> Self {
        Self {
            view: self.view.clone(),
            values: stream.download(self.view.buffer()).unwrap().into_iter().map(T::cast).collect(),
        }
    }

    fn assert_close(&self, found: impl Fn(usize, usize) -> c64, expected: impl Fn(usize, usize) -> c64) {
        for (i, j) in iproduct!(0..self.view.rows(), 0..self.view.cols()) {
            let (found, expected) = (found(i, j), expected(i, j));
            let bound = 50.0 * T::TYPE.epsilon() * (1.0 + expected.norm());
            assert!((found - expected).norm() < bound, "type {}, ({i}, {j}): {found}, not {expected}", T::TYPE);
        }
    }
}

const BOTH: [bool; 2] = [false, true];

fn within(uplo: Uplo, i: usize, j: usize) -> bool {
    if uplo == Uplo::Lower { i >= j } else { i <= j }
}

fn check_gemm<T: Scalar>(device: &impl Backend) {
    let stream = device.stream(Priority::Normal).unwrap();
    let (alpha, beta) = (T::from_parts(1.5, -0.5), T::from_parts(-0.25, 2.0));
    let sizes = [(19, 7, 33), (1, 1, 1), (4, 5, 0), (0, 3, 2)];
    for ((m, n, k), flip_a, flip_b, flip_c, beta) in iproduct!(sizes, BOTH, BOTH, BOTH, [beta, T::zero()]) {
        let (a, b) = (Operand::<T>::new(device, 1, (m, k), flip_a), Operand::new(device, 2, (k, n), flip_b));
        let c = Operand::new(device, 3, (m, n), flip_c);
        if beta.is_zero() {
            stream.poison(c.view.buffer()).unwrap();
        }
        stream.gemm(alpha, &a.view, &b.view, beta, &c.view).unwrap();
        let result = c.result(&stream);
        let product = |i, j| (0..k).map(|l| a.at(i, l) * b.at(l, j)).sum::<c64>();
        c.assert_close(
            |i, j| result.at(i, j),
            |i, j| alpha.cast::<c64>() * product(i, j) + beta.cast::<c64>() * c.at(i, j),
        );
    }
}

fn check_herk<T: Scalar>(device: &impl Backend) {
    let stream = device.stream(Priority::Normal).unwrap();
    for (uplo, flip_a, flip_c) in iproduct!([Uplo::Lower, Uplo::Upper], BOTH, BOTH) {
        let (a, c) = (Operand::<T>::new(device, 1, (101, 9), flip_a), Operand::new(device, 2, (101, 101), flip_c));
        stream.herk(uplo, -1.5, &a.view, 0.5, &c.view).unwrap();
        let result = c.result(&stream);
        let updated = |i, j| -1.5 * (0..9).map(|l| a.at(i, l) * a.at(j, l).conj()).sum::<c64>() + 0.5 * c.at(i, j);
        // BLAS takes the diagonal to be real.
        let hermitian = |i, j, value: c64| if i == j { value.re.into() } else { value };
        c.assert_close(
            |i, j| hermitian(i, j, result.at(i, j)),
            |i, j| hermitian(i, j, if within(uplo, i, j) { updated(i, j) } else { c.at(i, j) }),
        );
    }
}

fn check_trsm<T: Scalar>(device: &impl Backend) {
    let stream = device.stream(Priority::Normal).unwrap();
    let forms = iproduct!([Side::Left, Side::Right], [Uplo::Lower, Uplo::Upper], [Diagonal::Stored, Diagonal::Unit]);
    for ((side, uplo, diagonal), flip_a, flip_b) in iproduct!(forms, BOTH, BOTH) {
        let order = if side == Side::Left { 17 } else { 6 };
        let (a, b) = (Operand::<T>::new(device, 1, (order, order), flip_a), Operand::new(device, 2, (17, 6), flip_b));
        stream.trsm(side, uplo, diagonal, &a.view, &b.view).unwrap();
        let x = b.result(&stream);
        let triangle = |i, j| match (i == j && diagonal == Diagonal::Unit, within(uplo, i, j)) {
            (true, _) => 1.0.into(),
            (_, true) => a.at(i, j),
            _ => 0.0.into(),
        };
        let term = |i, j, l| if side == Side::Left { triangle(i, l) * x.at(l, j) } else { x.at(i, l) * triangle(l, j) };
        b.assert_close(|i, j| (0..order).map(|l| term(i, j, l)).sum(), |i, j| b.at(i, j));
    }
}

#[test]
fn blas_matches_its_definitions_in_every_type_and_orientation() {
    with_backend!(device => for scalar in ScalarType::ALL {
        with_scalar!(scalar, T => {
            check_gemm::<T>(&device);
            check_herk::<T>(&device);
            check_trsm::<T>(&device);
        })
    })
}

#[test]
fn a_failed_cpu_kernel_fails_every_stream_that_depends_on_it() {
    let cpu = cpu::Cpu::new(1);
    let (first, second) = (cpu.stream(Priority::Normal).unwrap(), cpu.stream(Priority::Normal).unwrap());
    first.launch(|| panic!("broken kernel")).unwrap();
    second.wait_for(&first).unwrap();
    assert_eq!(second.sync().unwrap_err().message, "internal error: broken kernel");
}
