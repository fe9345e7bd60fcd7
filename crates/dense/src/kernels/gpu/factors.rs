//! Choosing and launching the kernels for panels and triangular solves.

use std::cell::{Cell, OnceCell};
use std::ffi::CStr;
use std::ops::Range;

use shakedown_backend::gpu::{GpuStream, Launch, Source, Value};
use shakedown_backend::{
    Backend, Buffer, Diagonal, MatrixView, Result, Scalar, ScalarType, Stream, Uplo, kernel_source,
};

use super::strides;
use crate::kernels::{Factoring, Pivots, solve_by_halves};

static PIVOTING: Source = kernel_source!("pivoting.cu" after "common.cuh");
static SQUARES: Source = kernel_source!("squares.cu" after "common.cuh");
static SUBSTITUTION: Source = kernel_source!("substitution.cu" after "common.cuh");
static VECTOR: Source = kernel_source!("vector.cu" after "common.cuh");

/// The side of a task's square.
const SIDE: usize = 32;
/// The most unknowns for `solve_one`, which has a word for every four bytes of them.
const LONGEST_VECTOR: usize = 1 << 16;

/// The memory through which the blocks of one stream's kernels talk. `common.cuh` says how.
#[derive(Default)]
pub struct Signals {
    words: OnceCell<Buffer<u64>>,
    last_tag: Cell<u32>,
}

impl Signals {
    /// The memory, and the first of `count` new tags.
    fn reserve(&self, stream: &GpuStream, count: usize) -> Result<(&Buffer<u64>, usize)> {
        let words = match self.words.get() {
            Some(words) => words,
            None => stream.gpu().alloc(1 + 4 * LONGEST_VECTOR).map(|words| self.words.get_or_init(|| words))?,
        };
        let last = self.last_tag.get().checked_add(count as u32).map_or(0, |_| self.last_tag.get());
        if last == 0 {
            stream.fill_bytes(words, 0)?;
        }
        self.last_tag.set(last + count as u32);
        Ok((words, last as usize + 1))
    }
}

/// Waiting blocks hold on to their multiprocessors, so a graph of tasks gets only enough to keep its longest path busy.
fn workers(stream: &GpuStream, tasks: usize) -> Launch {
    early(tasks.min(2 * stream.gpu().limits().multiprocessors))
}

/// These kernels come in long chains, so each starts while the one before it ends.
fn early(blocks: usize) -> Launch {
    Launch { overlaps: true, ..Launch::blocks(blocks, Launch::THREADS) }
}

/// Taller panels than these are quicker by a solve, whose work is in products.
pub fn largest(width: usize) -> (usize, usize) {
    (((1 << 30) / (width * width).max(1)).clamp(2048, 1 << 15), 1024)
}

pub fn factor<T: Scalar>(stream: &GpuStream, signals: &Signals, a: &MatrixView<T>, how: &Factoring) -> Result<()> {
    assert!(
        a.rows() >= a.cols() && a.rows() <= LONGEST_VECTOR && how.signs().is_none_or(|signs| signs.len() >= a.cols())
    );
    let name = if how.is_cholesky() { c"factor_cholesky" } else { c"factor_lu" };
    let (kernel, (words, tag)) = (stream.gpu().kernel(&SQUARES, name, T::TYPE)?, signals.reserve(stream, 1)?);
    // The transpose of an adjoint's storage is its conjugate, whose factors are the conjugates too.
    let [down, across] = strides(a);
    let layout = Value([0, down, across, 0]);
    let launch = workers(stream, a.rows().div_ceil(SIDE) * a.cols().div_ceil(SIDE));
    // SAFETY: the arguments are those of both kernels, which stay within the view, and there is a signal for each row of squares.
    unsafe {
        stream.launch(
            kernel,
            launch,
            [a.buffer(), &layout, &a.rows(), &a.cols(), &how.signs(), &how.offset, &how.info, words, &tag],
        )
    }
}

pub fn solve<T: Scalar>(
    stream: &GpuStream,
    signals: &Signals,
    (uplo, diagonal): (Uplo, Diagonal),
    a: &MatrixView<T>,
    b: &MatrixView<T>,
) -> Result<()> {
    let (n, count, order) = (b.rows(), b.cols(), if size_of::<T>() <= 8 { 64 } else { 32 });
    let length = if T::TYPE.is_complex() { 64 } else { 128 };
    assert_eq!((a.rows(), a.cols()), (n, n));
    if b.is_empty() {
        return Ok(());
    }
    // The kernels solve the transposed system, XU = B. Backwards, a lower triangle is an upper one.
    let (last, sign) = if uplo == Uplo::Lower { (0, 1) } else { (n as i64 - 1, -1) };
    let [[down, across], [along, between]] = [a, b].map(|matrix| strides(matrix).map(|stride| stride as i64));
    // An adjoint B is stored conjugated, so the whole equation is conjugated with it.
    let upper = Value([last * (down + across), sign * across, sign * down, (a.is_adjoint() != b.is_adjoint()).into()]);
    let (x, is_unit) = (Value([last * along, between, sign * along, 0]), usize::from(diagonal == Diagonal::Unit));
    let (kernel, a_data, b_data) = (|source, name| stream.gpu().kernel(source, name, T::TYPE), a.buffer(), b.buffer());
    // In type d, the kernel for many vectors runs on tensor cores, and wins sooner.
    let most_work_by_squares = if T::TYPE == ScalarType::D { 1 << 26 } else { 1 << 30 };
    if count == 1 && n <= LONGEST_VECTOR {
        let (launch, (words, tag)) = (early(n.div_ceil(order)), signals.reserve(stream, 1)?);
        // SAFETY: the arguments are `solve_one`'s, it stays within both views, and the vector fits the signals.
        unsafe {
            stream.launch(
                kernel(&VECTOR, c"solve_one")?,
                launch,
                [a_data, &upper, &is_unit, &n, b_data, &x, words, &tag],
            )
        }
    } else if (65..=1024).contains(&n) && count <= 4096 && count * n * n <= most_work_by_squares {
        let (launch, (words, tag)) =
            (workers(stream, n.div_ceil(SIDE) * count.div_ceil(SIDE)), signals.reserve(stream, 1)?);
        // SAFETY: the arguments are `solve_squares`'s, it stays within both views, and each row of squares has a signal.
        unsafe {
            stream.launch(
                kernel(&SQUARES, c"solve_squares")?,
                launch,
                [a_data, &upper, &is_unit, &n, b_data, &x, &count, words, &tag],
            )
        }
    } else if n <= length {
        let launch = Launch { threads: 128, ..early(count.div_ceil(64)) };
        // SAFETY: the arguments are `solve_many`'s, the triangle fits its shared memory, and it stays within both views.
        unsafe {
            stream.launch(
                kernel(&SUBSTITUTION, c"solve_many")?,
                launch,
                [a_data, &upper, &is_unit, &n, b_data, &x, &count],
            )
        }
    } else {
        solve_by_halves(stream, signals, (uplo, diagonal), [a, b], length)
    }
}

/// The widest kernel whose blocks can hold all rows of a panel at once.
pub struct Elimination {
    name: &'static CStr,
    blocks: usize,
    pub width: usize,
}

impl Elimination {
    pub fn new<T: Scalar>(stream: &GpuStream, height: usize) -> Self {
        let (strip, multiprocessors) =
            (if size_of::<T>() <= 8 { 32 } else { 16 }, stream.gpu().limits().multiprocessors);
        let holding = |name, strip: usize, rows: usize| {
            let blocks = height.div_ceil(rows * Launch::THREADS);
            (blocks <= Launch::THREADS.min(multiprocessors * 3 / 4)).then_some(Self { name, blocks, width: 4 * strip })
        };
        // With one row for each thread a column is quicker, until the vote has too many blocks.
        let short = holding(c"eliminate_short", strip, 1).filter(|short| short.blocks <= 32);
        short.or(holding(c"eliminate_wide", strip, 2)).or(holding(c"eliminate_tall", strip / 4, 8)).unwrap_or(Self {
            name: c"eliminate_one",
            blocks: 1,
            width: 1,
        })
    }
}

pub fn pivot<T: Scalar>(
    stream: &GpuStream,
    signals: &Signals,
    panel: &MatrixView<T>,
    columns: Range<usize>,
    Pivots { rows, offset, info }: &Pivots,
) -> Result<()> {
    let (first, width, stride) = (columns.start, columns.len(), panel.stride());
    let (part, chosen) = (panel.block(first.., columns.clone()), rows.slice(columns));
    let (elimination, (words, tag)) = (Elimination::new::<T>(stream, part.rows()), signals.reserve(stream, width + 8)?);
    assert!(!panel.is_adjoint() && width <= elimination.width.min(part.rows()));
    let kernel = |name| stream.gpu().kernel(&PIVOTING, name, T::TYPE);
    // SAFETY: the arguments are those of the kernels, which stay within the panel. Every block fits the GPU at once.
    unsafe {
        stream.launch(
            kernel(elimination.name)?,
            early(elimination.blocks),
            [part.buffer(), &stride, &part.rows(), &width, &chosen, &first, &(offset + first), info, words, &tag],
        )?;
        let launch = early(panel.cols().div_ceil(8));
        stream.launch(kernel(c"swap_rows")?, launch, [panel.buffer(), &stride, &panel.cols(), &chosen, &first, &width])
    }
}
