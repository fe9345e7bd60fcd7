//! The kernels on a GPU.

mod factors;

use std::ops::Range;

pub use factors::Signals;
use shakedown_backend::gpu::{GpuStream, Launch, Source, Value};
use shakedown_backend::{Blas, Buffer, Diagonal, MatrixView, Result, Scalar, ScalarType, Uplo, kernel_source};

use super::{Combination, DenseKernels, Factoring, Halves, MOST_MOVES, Part, Pivots, Rows};
use crate::{Axis, Generator, Matrix};

static ELEMENTS: Source = kernel_source!("elements.cu" after "common.cuh");
static HALVES: Source = kernel_source!("halves.cu" after "common.cuh");
static MOVES: Source = kernel_source!("moves.cu" after "common.cuh");
static SUMS: Source = kernel_source!("sums.cu" after "common.cuh");

/// This many blocks, as far as a grid goes.
fn blocks(count: usize) -> Launch {
    Launch::for_each(count * Launch::THREADS)
}

/// The distances in memory between a view's rows, and between its columns.
fn strides<T: Scalar>(matrix: &MatrixView<T>) -> [usize; 2] {
    if matrix.is_adjoint() { [matrix.stride(), 1] } else { [1, matrix.stride()] }
}

/// The largest leading block whose sizes are multiples of `units`, and then what that leaves.
fn body_and_edges((m, n): (usize, usize), units: [usize; 2]) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let (rows, cols) = (m - m % units[0], n - n % units[1]);
    let blocks = [(0..rows, 0..cols), (0..rows, cols..n), (rows..m, 0..n)];
    blocks.into_iter().filter(|(rows, cols)| !(rows.is_empty() || cols.is_empty()))
}

fn axis(axis: &Axis) -> Value<[usize; 4]> {
    Value([axis.local_len(), axis.nb, axis.procs, axis.me.unwrap_or(0)])
}

fn parts<T: Scalar>(value: T) -> [f64; 2] {
    [value.re(), value.im()]
}

impl DenseKernels for GpuStream {
    fn generate<T: Scalar>(&self, generator: Generator, Matrix { rows, cols, local, .. }: &Matrix<T>) -> Result<()> {
        assert!(!local.is_adjoint());
        let kernel = self.gpu().kernel(&ELEMENTS, c"generate", T::TYPE)?;
        let (rows, cols) = (axis(rows), axis(cols));
        // SAFETY: the arguments are `generate`'s, and it writes only the view's elements.
        unsafe {
            self.launch(
                kernel,
                blocks(local.cols()),
                [local.buffer(), &local.stride(), &rows, &cols, &Value(generator)],
            )
        }
    }

    fn set<T: Scalar>(&self, a: &MatrixView<T>, part: Part, values: [T; 2]) -> Result<()> {
        let (kernel, band) =
            (self.gpu().kernel(&ELEMENTS, c"set", T::TYPE)?, part.transposed_if(a.is_adjoint()).band());
        let [off, on] = values.map(|value| Value(parts(if a.is_adjoint() { value.conjugate() } else { value })));
        let a = a.stored();
        let launch = blocks(if a.is_empty() { 0 } else { a.cols() });
        // SAFETY: the arguments are `set`'s, and it writes only the view's elements.
        unsafe { self.launch(kernel, launch, [a.buffer(), &a.stride(), &a.rows(), &a.cols(), &Value(band), &off, &on]) }
    }

    fn combine<F: Scalar, T: Scalar>(
        &self,
        from: &MatrixView<F>,
        to: &MatrixView<T>,
        how: Combination<T>,
    ) -> Result<()> {
        assert!(F::TYPE == T::TYPE || F::TYPE == T::Wide::TYPE);
        let kernel = self.gpu().kernel(&ELEMENTS, if F::TYPE == T::TYPE { c"combine" } else { c"narrow" }, T::TYPE)?;
        let ((how, transposes), to) = (how.on_storage(from, to), to.stored());
        let flags = [transposes, how.is_conjugated, how.adds].map(usize::from);
        let sizes = [to.rows(), to.cols(), from.stride(), to.stride(), flags[0], flags[1], flags[2]];
        let (rows, columns) = (how.row_scales.as_ref(), how.column_scales.as_ref());
        let (band, alpha) = (Value(how.part.band()), Value(parts(how.alpha)));
        let launch = blocks(to.rows().div_ceil(32) * to.cols().div_ceil(32));
        // SAFETY: the arguments are those of both kernels, and `on_storage` has checked the sizes.
        unsafe {
            self.launch(kernel, launch, [from.buffer(), to.buffer(), &Value(sizes), &band, &alpha, &rows, &columns])
        }
    }

    fn add_magnitudes<T: Scalar>(&self, a: &MatrixView<T>, x: &Buffer<f64>, y: &Buffer<f64>) -> Result<()> {
        assert_eq!((a.rows(), a.cols()), (y.len(), x.len()));
        let (name, count) = match a.is_adjoint() {
            true => (c"column_magnitudes", a.rows()),
            false => (c"row_magnitudes", a.rows().div_ceil(Launch::THREADS) * a.cols().div_ceil(64)),
        };
        let (kernel, a) = (self.gpu().kernel(&SUMS, name, T::TYPE)?, a.stored());
        // SAFETY: the arguments are those of both kernels, and the sizes agree.
        unsafe { self.launch(kernel, blocks(count), [a.buffer(), &a.stride(), &a.rows(), &a.cols(), x, y]) }
    }

    fn add_hermitian<T: Scalar, V: Scalar>(
        &self,
        a: &Matrix<T>,
        uplo: Uplo,
        of_magnitudes: bool,
        [x, y]: [&Buffer<V>; 2],
    ) -> Result<()> {
        let (name, scalar) = if of_magnitudes {
            (c"hermitian_magnitudes", ScalarType::D)
        } else {
            (c"hermitian_products", T::Wide::TYPE)
        };
        let (Matrix { rows, cols, local, .. }, band) = (a, Value(Part::triangle(uplo).band()));
        assert!(V::TYPE == scalar && x.len() == y.len() && !local.is_adjoint());
        assert_eq!((rows.local_len(), cols.local_len()), (local.rows(), local.cols()));
        let (kernel, count) =
            (self.gpu().kernel(&SUMS, name, T::TYPE)?, x.len() / (local.rows() + local.cols()).max(1));
        let launch = blocks(local.rows().div_ceil(64) * local.cols().div_ceil(64));
        // SAFETY: the arguments are those of both kernels, and the vectors have the type and the length that they take.
        unsafe {
            self.launch(
                kernel,
                launch,
                [local.buffer(), &local.stride(), &axis(rows), &axis(cols), &band, x, y, &count],
            )
        }
    }

    fn move_rows<T: Scalar>(&self, from: Rows<T>, to: Rows<T>) -> Result<()> {
        let (Rows { matrix: source, list: sources }, Rows { matrix: target, list: targets }) = (&from, &to);
        let (count, cols) = (to.len(), target.cols());
        assert!(
            count <= MOST_MOVES
                && (from.len(), source.cols(), source.is_adjoint()) == (count, cols, target.is_adjoint())
        );
        let (name, launch) = match target.is_adjoint() {
            _ if count == 0 => return Ok(()),
            true => (c"move_whole_rows", blocks(cols.div_ceil(4 * Launch::THREADS) * count.div_ceil(8))),
            false => (c"move_in_columns", blocks(cols)),
        };
        let (kernel, sources, targets) =
            (self.gpu().kernel(&MOVES, name, T::TYPE)?, sources.as_ref(), targets.as_ref());
        // SAFETY: the arguments are those of both kernels, the rows fit their registers, and lists name only rows.
        unsafe {
            self.launch(
                kernel,
                launch,
                [
                    source.buffer(),
                    &source.stride(),
                    target.buffer(),
                    &target.stride(),
                    &cols,
                    &sources,
                    &targets,
                    &count,
                ],
            )
        }
    }

    fn take_adjoint<T: Scalar>(&self, a: &MatrixView<T>) -> Result<()> {
        assert_eq!(a.rows(), a.cols());
        let (kernel, down) = (self.gpu().kernel(&MOVES, c"take_adjoint", T::TYPE)?, a.rows().div_ceil(32));
        // SAFETY: the arguments are `take_adjoint`'s, and it stays within the view.
        unsafe { self.launch(kernel, blocks((down + 1) * down.div_ceil(2)), [a.buffer(), &a.stride(), &a.rows()]) }
    }

    /// The fastest kernels need whole 16-byte loads, so a large product leaves its ragged edges to calls of their own.
    fn product<T: Scalar>(&self, [alpha, beta]: [T; 2], [a, b, c]: [&MatrixView<T>; 3]) -> Result<()> {
        const LARGE: usize = 1 << 32;
        let (m, n, k) = (c.rows(), c.cols(), a.cols());
        if (m * n).saturating_mul(k) < LARGE {
            return self.gemm(alpha, a, b, beta, c);
        }
        let unit = |is_contiguous: bool| if is_contiguous { 16 / size_of::<T>() } else { 1 };
        let units = [unit(!a.is_adjoint() || !c.is_adjoint()), unit(b.is_adjoint() || c.is_adjoint())];
        let whole_terms = k - k % unit(a.is_adjoint() || !b.is_adjoint());
        for (rows, cols) in body_and_edges((m, n), units) {
            for (terms, beta) in [(0..whole_terms, beta), (whole_terms..k, T::one())] {
                if terms.start == 0 || !terms.is_empty() {
                    let (a, b) = (a.block(rows.clone(), terms.clone()), b.block(terms, cols.clone()));
                    self.sustained_gemm([alpha, beta], [&a, &b, &c.block(rows.clone(), cols.clone())])?;
                }
            }
        }
        Ok(())
    }

    /// cuBLAS's herk does not share a long sum among its blocks, as its gemm does.
    fn gram<T: Scalar>(&self, a: &MatrixView<T>, gram: &MatrixView<T>) -> Result<()> {
        // A large one is worth leaving a quarter out of.
        let half = if a.cols() >= 768 { a.cols() / 2 } else { 0 };
        let (left, right) = (a.block(.., ..half), a.block(.., half..));
        self.product([T::one(), T::zero()], [&a.adjoint(), &left, &gram.block(.., ..half)])?;
        self.product([T::one(), T::zero()], [&right.adjoint(), &right, &gram.block(half.., half..)])
    }

    fn solve_left<T: Scalar>(
        &self,
        signals: &Signals,
        form: (Uplo, Diagonal),
        a: &MatrixView<T>,
        b: &MatrixView<T>,
    ) -> Result<()> {
        factors::solve(self, signals, form, a, b)
    }

    fn largest_factor(&self, width: usize) -> (usize, usize) {
        factors::largest(width)
    }

    fn factor_small<T: Scalar>(&self, signals: &Signals, a: &MatrixView<T>, how: &Factoring) -> Result<()> {
        factors::factor(self, signals, a, how)
    }

    fn widest_pivoting<T: Scalar>(&self, height: usize) -> usize {
        factors::Elimination::new::<T>(self, height).width
    }

    fn pivot<T: Scalar>(
        &self,
        signals: &Signals,
        panel: &MatrixView<T>,
        columns: Range<usize>,
        pivots: &Pivots,
    ) -> Result<()> {
        factors::pivot(self, signals, panel, columns, pivots)
    }

    fn has_halves(&self) -> bool {
        self.has_half_gemm()
    }

    fn halve<T: Scalar>(&self, a: &MatrixView<T>, halves: &Halves) -> Result<()> {
        let (kernel, [down, across]) = (self.gpu().kernel(&HALVES, c"halve", T::TYPE)?, strides(a));
        let [is_split, is_first, is_conjugated] = [halves.is_split, halves.is_first, a.is_adjoint()].map(usize::from);
        let scale = halves.scale.to_bits() as usize;
        let how = Value([a.rows(), a.cols(), halves.depth, is_split, is_first, is_conjugated, down, across, scale]);
        let launch = blocks(a.rows().div_ceil(32) * halves.depth.div_ceil(64));
        // SAFETY: the arguments are `halve`'s, and the halves were sized for this panel.
        unsafe { self.launch(kernel, launch, [a.buffer(), &how, halves.values.buffer(), &halves.values.stride()]) }
    }

    fn multiply_halves<T: Scalar>(
        &self,
        [alpha, beta]: [f64; 2],
        panels: [Halves; 2],
        c: &MatrixView<T>,
    ) -> Result<()> {
        let [first, second] = if c.is_adjoint() { [&panels[1], &panels[0]] } else { [&panels[0], &panels[1]] };
        assert!(first.is_first && !second.is_first && !T::TYPE.is_double());
        let (c, parts) = (c.stored(), size_of::<T>() / size_of::<f32>());
        let real = MatrixView::new(&c.buffer().cast::<f32>(), parts * c.rows(), c.cols(), parts * c.stride());
        let factors = [(alpha / (first.scale * second.scale)) as f32, beta as f32];
        // Split products are for LU, whose panels need whole multiprocessors beside them.
        let spared = if first.is_split { 32 } else { 0 };
        body_and_edges((real.rows(), real.cols()), [8; 2]).try_for_each(|(rows, cols)| {
            let panels = [&first.values.block(.., rows.clone()), &second.values.block(.., cols.clone())];
            self.half_gemm(factors, panels, &real.block(rows, cols), spared)
        })
    }
}
