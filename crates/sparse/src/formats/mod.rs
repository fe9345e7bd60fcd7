//! Storage formats, the choice between them, and their kernels. Every kernel repeats bit for bit.

mod choice;
mod cpu;
mod diagonals;
mod gpu;
mod order;
mod panels;
mod rows;
mod slices;

use std::fmt::{self, Display};

use choice::Plan;
use diagonals::Diagonals;
use panels::Panels;
use rows::Rows;
use shakedown_backend::{Backend, Buffer, Error, Result, Scalar, Stream};
use slices::Slices;

use crate::Csr;

/// The threads whose loads are adjacent. `kernels/products.cu` has the same.
const TEAM: usize = 32;
/// Marks a place of 16-bit indices that holds no entry.
const PADDING: u16 = u16::MAX;

/// The scalars of one 16-byte load.
const fn lanes<T>() -> usize {
    16 / size_of::<T>()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Diagonals,
    Slices,
    Panels,
    Rows,
}

impl Format {
    pub const ALL: [Self; 4] = [Self::Diagonals, Self::Slices, Self::Panels, Self::Rows];

    pub fn name(self) -> &'static str {
        match self {
            Self::Diagonals => "diagonals",
            Self::Slices => "slices",
            Self::Panels => "panels",
            Self::Rows => "rows",
        }
    }
}

/// What a device's kernels want of the formats.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Whether neighbouring threads should read neighbouring memory, as on a GPU.
    pub interleave: bool,
    /// Its multiprocessors or cores.
    pub processors: usize,
    /// The bytes of sums that each can keep at hand.
    pub sum_bytes: usize,
}

/// A matrix on a device.
#[derive(Clone)]
pub struct Block<T> {
    rows: usize,
    width: usize,
    storage: Storage<T>,
    /// Where the rows have been sorted: room for their sums, and the place there of each element of y.
    order: Option<(Buffer<T>, Buffer<u32>)>,
    /// The entries that are off the diagonals, and their rows.
    rest: Option<(Box<Block<T>>, Targets)>,
    /// What a product reads of the storage.
    bytes: usize,
}

#[derive(Clone)]
enum Storage<T> {
    Diagonals(Diagonals<T>),
    Slices(Slices<T>),
    Panels(Panels<T>),
    Rows(Rows<T>),
}

/// The elements of y that a block's rows are added to.
#[derive(Clone)]
pub struct Targets {
    rows: Buffer<u32>,
    /// The least length of y.
    reach: usize,
}

impl Targets {
    /// `rows` must ascend.
    pub fn new(backend: &impl Backend, rows: Vec<u32>) -> Result<Self> {
        assert!(rows.is_sorted_by(|a, b| a < b));
        Ok(Self { reach: rows.last().map_or(0, |&last| last as usize + 1), rows: backend.upload(rows)? })
    }

    pub fn rows(&self) -> &Buffer<u32> {
        &self.rows
    }
}

/// How a block will be used.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Only by [`Block::multiply`].
    Sets,
    /// Also by [`Block::multiply_add`], which needs all entries in one format, and the rows in their own order.
    Adds,
}

impl<T: Scalar> Block<T> {
    /// Stores the matrix in the format that should be fastest, or in the `wanted` one if that can hold it.
    pub fn new(
        backend: &impl Backend,
        matrix: &Csr<T, u32>,
        tuning: Tuning,
        role: Role,
        wanted: Option<Format>,
    ) -> Result<Self> {
        let (sorted, order) = if role == Role::Sets { order::restored(matrix)? } else { None }.unzip();
        let (matrix, mut rest) = (sorted.as_ref().unwrap_or(matrix), None);
        let storage = match choice::plan(matrix, tuning, role, wanted) {
            Plan::Diagonals(plan) => {
                let (diagonals, off_diagonals) = Diagonals::new(backend, matrix, plan, tuning)?;
                if let Some((entries, rows)) = off_diagonals {
                    let block = Self::new(backend, &entries, tuning, Role::Adds, None)?;
                    rest = Some((Box::new(block), Targets::new(backend, rows)?));
                }
                Storage::Diagonals(diagonals)
            }
            Plan::Slices => Storage::Slices(Slices::new(backend, matrix)?),
            Plan::Panels(plan) => Storage::Panels(Panels::new(backend, matrix, plan)?),
            Plan::Rows => Storage::Rows(Rows::new(backend, matrix)?),
        };
        let own_bytes = match &storage {
            Storage::Diagonals(stored) => stored.values.bytes(),
            Storage::Slices(stored) => stored.bytes(),
            Storage::Panels(stored) => stored.bytes(),
            Storage::Rows(stored) => stored.bytes(),
        };
        let order =
            order.map(|places| Ok::<_, Error>((backend.alloc(places.len())?, backend.upload(places)?))).transpose()?;
        let bytes = own_bytes
            + order.as_ref().map_or(0, |(sums, places)| 2 * sums.bytes() + places.bytes())
            + rest.as_ref().map_or(0, |(rest, targets)| rest.bytes + targets.rows.bytes());
        Ok(Self { rows: matrix.rows(), width: matrix.width, storage, order, rest, bytes })
    }

    pub fn format(&self) -> Format {
        match self.storage {
            Storage::Diagonals(_) => Format::Diagonals,
            Storage::Slices(_) => Format::Slices,
            Storage::Panels(_) => Format::Panels,
            Storage::Rows(_) => Format::Rows,
        }
    }

    /// The least that a product moves: the storage, x and y, each once.
    pub fn traffic(&self) -> usize {
        self.bytes + (self.rows + self.width) * size_of::<T>()
    }

    /// y = Ax. Two products of one block must not run at the same time.
    pub fn multiply(&self, stream: &impl SparseKernels, x: &Buffer<T>, y: &Buffer<T>) -> Result<()> {
        assert_eq!((y.len(), x.len()), (self.rows, self.width), "the vectors do not fit the matrix");
        let sums = self.order.as_ref().map_or(y, |(sums, _)| sums);
        stream.product(Operands { block: self, x, y: sums, targets: None })?;
        self.rest.iter().try_for_each(|(rest, targets)| rest.multiply_add(stream, x, sums, targets))?;
        self.order.iter().try_for_each(|(sums, places)| stream.gather(sums, places, y))
    }

    /// Adds row i of Ax to the element of y that is target i.
    pub fn multiply_add(
        &self,
        stream: &impl SparseKernels,
        x: &Buffer<T>,
        y: &Buffer<T>,
        targets: &Targets,
    ) -> Result<()> {
        assert_eq!((targets.rows.len(), x.len()), (self.rows, self.width), "the vectors do not fit the matrix");
        assert!(targets.reach <= y.len() && self.rest.is_none() && self.order.is_none());
        stream.product(Operands { block: self, x, y, targets: Some(&targets.rows) })
    }
}

impl<T: Scalar> Display for Block<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.order.is_some() { "sorted-" } else { "" }, self.format().name())?;
        self.rest.iter().try_for_each(|(rest, _)| write!(f, "/{rest}"))
    }
}

/// A product whose sizes have been checked.
pub struct Operands<'a, T> {
    block: &'a Block<T>,
    x: &'a Buffer<T>,
    y: &'a Buffer<T>,
    targets: Option<&'a Buffer<u32>>,
}

pub trait SparseKernels: Stream {
    fn tuning(&self) -> Tuning;
    /// The engine of [`Block::multiply`] and [`Block::multiply_add`], which are the interface to call.
    fn product<T: Scalar>(&self, operands: Operands<T>) -> Result<()>;
    /// `to[i] = from[indices[i]]`.
    fn gather<T: Scalar>(&self, from: &Buffer<T>, indices: &Buffer<u32>, to: &Buffer<T>) -> Result<()>;
    /// `to[indices[i]] += from[i]`, for distinct indices.
    fn scatter_add<T: Scalar>(&self, from: &Buffer<T>, indices: &Buffer<u32>, to: &Buffer<T>) -> Result<()>;
}
