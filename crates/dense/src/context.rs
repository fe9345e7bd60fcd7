//! What the routines share on one rank: streams, workspace, and the way to the other ranks.

use std::cell::RefCell;
use std::collections::HashMap;

use shakedown_backend::{Backend, Buffer, MatrixView, Priority, Result, Scalar, Stream};
use shakedown_comm::{Comm, Router};

use crate::matrix::padded;

/// What a piece of workspace is for. A number tells apart those of steps that are in flight together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Scratch {
    ColumnPanel(usize),
    RowPanel(usize),
    Diagonal,
    InTransit,
    PartialSums,
    Solution,
    Status,
}

pub struct Context<'a, B: Backend> {
    backend: B,
    pub(crate) router: &'a Router<B::Stream>,
    /// How many panels may be ready before the update that needs the first of them has finished.
    pub(crate) lookahead: usize,
    /// Panels and messages, which everything else waits for.
    pub(crate) urgent: B::Stream,
    /// Trailing updates.
    pub(crate) bulk: B::Stream,
    /// Kept between calls, so that peers map each buffer once.
    workspace: RefCell<HashMap<Scratch, Buffer<u8>>>,
}

impl<'a, B: Backend> Context<'a, B> {
    pub fn new(backend: &B, router: &'a Router<B::Stream>, lookahead: usize) -> Result<Self> {
        let (urgent, bulk) = (backend.stream(Priority::High)?, backend.stream(Priority::Normal)?);
        Ok(Self { backend: backend.clone(), router, lookahead, urgent, bulk, workspace: RefCell::default() })
    }

    pub fn comm(&self) -> &Comm {
        self.router.comm()
    }

    pub fn backend(&self) -> &B {
        &self.backend
    }

    /// Routines start after the work that is queued here.
    pub fn stream(&self) -> &B::Stream {
        &self.urgent
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.urgent.sync().and_then(|()| self.bulk.sync())
    }

    pub(crate) fn scratch<T: bytemuck::Pod>(&self, purpose: Scratch, len: usize) -> Result<Buffer<T>> {
        let (mut workspace, bytes) = (self.workspace.borrow_mut(), len * size_of::<T>());
        if workspace.get(&purpose).is_none_or(|buffer| buffer.len() < bytes) {
            workspace.insert(purpose, self.backend.alloc(bytes)?);
        }
        Ok(workspace[&purpose].slice(..bytes).cast())
    }

    /// A matrix whose layout depends only on its size and orientation, so that its buffer can be sent as it is.
    pub(crate) fn scratch_matrix<T: Scalar>(
        &self,
        purpose: Scratch,
        (rows, cols): (usize, usize),
        adjoint: bool,
    ) -> Result<MatrixView<T>> {
        let (rows, cols) = if adjoint { (cols, rows) } else { (rows, cols) };
        Ok(MatrixView::new(&self.scratch(purpose, padded(rows) * cols)?, rows, cols, padded(rows)).adjoint_if(adjoint))
    }
}
