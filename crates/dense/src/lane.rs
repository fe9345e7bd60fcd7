//! A stream, with the workspace that its work uses.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Deref;

use bytemuck::Pod;
use shakedown_backend::{Backend, Blas, Buffer, Diagonal, MatrixView, Result, Scalar, Side, Stream, Uplo};
use shakedown_comm::{Router, alloc_for_peers};

use crate::DenseKernels;
use crate::kernels::{Combination, Factoring, Signals};
use crate::matrix::padded;

/// What a piece of workspace is for. A number tells apart those that are in use together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Scratch {
    ColumnPanel(usize),
    RowPanel(usize),
    ColumnHalves(usize),
    RowHalves(usize),
    Reflection(usize),
    Square(usize),
    Product(usize),
    Vector(usize),
    Gathered,
    Incoming,
    Outgoing,
    Status,
    /// As large as half of the matrix, and never sent.
    Narrowed,
    /// The only one on the host.
    Pinned,
}

/// A name, with the events before and after its work.
type Timed<S> = (&'static str, [<S as Stream>::Event; 2]);

pub(crate) struct Lane<'a, B: Backend> {
    stream: B::Stream,
    pub backend: B,
    pub router: &'a Router<B::Stream>,
    pub signals: Signals,
    /// Kept between calls, so that peers map each buffer once.
    workspace: RefCell<HashMap<Scratch, Buffer<u8>>>,
    /// Present while a trace is taken.
    pub spans: RefCell<Option<Vec<Timed<B::Stream>>>>,
}

impl<B: Backend> Deref for Lane<'_, B> {
    type Target = B::Stream;

    fn deref(&self) -> &B::Stream {
        &self.stream
    }
}

impl<'a, B: Backend<Stream: DenseKernels>> Lane<'a, B> {
    pub fn new(backend: &B, router: &'a Router<B::Stream>, stream: B::Stream) -> Self {
        let (signals, workspace, spans) = Default::default();
        Self { stream, backend: backend.clone(), router, signals, workspace, spans }
    }

    pub fn rank(&self) -> usize {
        self.router.comm().rank()
    }

    /// Names what `queue` queues, in a trace.
    pub fn span<R>(&self, name: &'static str, queue: impl FnOnce() -> Result<R>) -> Result<R> {
        let start = self.spans.borrow().is_some().then(|| self.record_timed()).transpose()?;
        let outcome = queue()?;
        if let Some((start, spans)) = start.zip(self.spans.borrow_mut().as_mut()) {
            spans.push((name, [start, self.record_timed()?]));
        }
        Ok(outcome)
    }

    pub fn scratch<T: Pod>(&self, purpose: Scratch, len: usize) -> Result<Buffer<T>> {
        let (mut workspace, bytes) = (self.workspace.borrow_mut(), len * size_of::<T>());
        let held = workspace.get(&purpose).map(Buffer::len);
        if held.is_none_or(|held| held < bytes) {
            // Peers may keep an outgrown buffer mapped, so there must be few of them.
            let room = bytes.max(held.filter(|_| purpose != Scratch::Narrowed).unwrap_or(0) * 3 / 2).max(1);
            workspace.remove(&purpose);
            let buffer = if purpose == Scratch::Pinned {
                self.backend.alloc_pinned(room)
            } else {
                alloc_for_peers::<u8>(&self.backend, room)
            };
            workspace.insert(purpose, buffer?.allocation().0);
        }
        Ok(workspace[&purpose].slice(..bytes).cast())
    }

    /// A matrix whose layout depends only on its size, so that its buffer can be sent as it is.
    pub fn matrix<T: Pod>(&self, purpose: Scratch, size: (usize, usize)) -> Result<MatrixView<T>> {
        self.oriented(purpose, size, false)
    }

    /// Packed host memory for one copy, which must be finished before the next call.
    pub fn pinned<T: Pod>(&self, (rows, cols): (usize, usize)) -> Result<MatrixView<T>> {
        Ok(MatrixView::packed(&self.scratch(Scratch::Pinned, rows * cols)?, rows, cols))
    }

    pub fn oriented<T: Pod>(&self, purpose: Scratch, size: (usize, usize), adjoint: bool) -> Result<MatrixView<T>> {
        let (rows, cols) = if adjoint { (size.1, size.0) } else { size };
        Ok(MatrixView::new(&self.scratch(purpose, padded(rows) * cols)?, rows, cols, padded(rows)).adjoint_if(adjoint))
    }

    /// Copies between matrices of any orientation.
    pub fn assign<T: Scalar>(&self, from: &MatrixView<T>, to: &MatrixView<T>) -> Result<()> {
        self.combine(from, to, Combination::copy())
    }

    /// C = αAB + βC.
    pub fn gemm<T: Scalar>(
        &self,
        alpha: T,
        a: &MatrixView<T>,
        b: &MatrixView<T>,
        beta: T,
        c: &MatrixView<T>,
    ) -> Result<()> {
        self.product([alpha, beta], [a, b, c])
    }

    /// B = A⁻¹B from the left, or BA⁻¹ from the right, with the `uplo` triangle of A.
    pub fn solve<T: Scalar>(
        &self,
        side: Side,
        (uplo, diagonal): (Uplo, Diagonal),
        a: &MatrixView<T>,
        b: &MatrixView<T>,
    ) -> Result<()> {
        let flip = side == Side::Right;
        self.solve_left(&self.signals, (uplo.flipped_if(flip), diagonal), &a.adjoint_if(flip), &b.adjoint_if(flip))
    }

    /// Factors a panel that is at least as tall as it is wide, without pivoting, by halves.
    pub fn factor<T: Scalar>(&self, a: &MatrixView<T>, how: &Factoring) -> Result<()> {
        let (height, width) = (a.rows(), a.cols());
        let (tallest, widest) = self.largest_factor(width);
        if height > if width > widest { width } else { tallest.max(width) } {
            let (top, below) = (a.block(..width, ..), a.block(width.., ..));
            self.factor(&top, how)?;
            return self.solve(Side::Right, (Uplo::Upper, Diagonal::Stored), &how.upper_factor(&top), &below);
        } else if width <= widest {
            return self.factor_small(&self.signals, a, how);
        }
        let half = (width / 2).next_multiple_of(widest / 2);
        let (below, rest) = (a.block(half.., ..half), a.block(half.., half..));
        self.factor(&a.block(.., ..half), how)?;
        if how.is_cholesky() {
            self.herk(Uplo::Lower, -1.0, &below, 1.0, &rest)?;
        } else {
            self.eliminate(&a.block(.., ..half), &a.block(.., half..))?;
        }
        self.factor(&rest, &how.after(half))
    }

    /// Applies the columns of an LU factorization to those right of them.
    pub fn eliminate<T: Scalar>(&self, factored: &MatrixView<T>, right: &MatrixView<T>) -> Result<()> {
        let width = factored.cols();
        let upper = right.block(..width, ..);
        self.solve(Side::Left, (Uplo::Lower, Diagonal::Unit), &factored.block(..width, ..), &upper)?;
        self.gemm(-T::one(), &factored.block(width.., ..), &upper, T::one(), &right.block(width.., ..))
    }
}
