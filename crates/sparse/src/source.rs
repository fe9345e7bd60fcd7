//! Where a matrix comes from: a generator or a file.

use std::path::Path;

use shakedown_backend::{Error, Random, Result, Scalar};
use shakedown_comm::Comm;

use crate::market::MarketFile;
use crate::{Csr, Generator, Partition};

pub enum Source {
    Generated(Generator),
    File(MarketFile),
}

/// One rank's part of a matrix.
pub struct OwnRows<T> {
    pub partition: Partition,
    /// With global column numbers.
    pub rows: Csr<T, usize>,
}

/// What is known of a matrix before it is made or read.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub rows: usize,
    pub columns: usize,
    /// An estimate.
    pub nonzeros: usize,
    pub is_complex: bool,
}

impl Source {
    /// A generator's name, whose numbers are read by `number`, or else a file, whose header is checked.
    pub fn open(name: &Path, number: impl Fn(&str) -> Result<usize, String>) -> Result<Self> {
        match Generator::parse(&name.to_string_lossy(), number) {
            Some(generator) => generator.map(Self::Generated).map_err(|why| Error::input(why).within(name.display())),
            None if !name.exists() => Err(Error::input(format!(
                "the matrix {} is not a file, nor one of {}",
                name.display(),
                Generator::FORMS
            ))),
            None => MarketFile::open(name).map(Self::File),
        }
    }

    pub fn shape(&self) -> Shape {
        match self {
            Self::Generated(generator) => Shape {
                rows: generator.rows(),
                columns: generator.rows(),
                nonzeros: generator.nonzeros(),
                is_complex: false,
            },
            Self::File(file) => file.shape(),
        }
    }

    /// Whether the entries come in order, and so need no room for sorting.
    pub fn is_made_by_rows(&self) -> bool {
        matches!(self, Self::Generated(generator) if generator.is_made_by_rows())
    }

    /// Called by every rank. Each gets about the same number of entries.
    pub fn load<T: Scalar>(&self, comm: &Comm, random: Random) -> Result<OwnRows<T>> {
        match self {
            Self::Generated(generator) => generator.generate(comm, random),
            Self::File(file) => file.read_rows(comm),
        }
    }
}
