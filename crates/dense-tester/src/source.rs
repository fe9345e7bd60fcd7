//! Where an input comes from: one of SLATE's kinds, or a Matrix Market file.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use shakedown_backend::{Backend, Buffer, Error, MatrixView, Result, Scalar, Stream, host};
use shakedown_dense::{Context, DenseKernels, Input, Kind, Wanted};
use shakedown_sparse::OwnRows;
use shakedown_sparse::market::MarketFile;

#[derive(Clone)]
pub enum Source {
    Kind(Kind),
    File(PathBuf, Arc<MarketFile>),
}

impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kind(kind) => kind.fmt(f),
            Self::File(path, _) => path.display().fmt(f),
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Entry<T> {
    row: u32,
    column: u32,
    value: T,
}

impl Source {
    /// The sources in one value of a flag: a file, or a list of kinds and files.
    pub fn open_all(value: &Path) -> Result<Vec<Self>> {
        match value.to_str() {
            Some(list) if !value.is_file() => list.split(',').map(|name| Self::open(name.as_ref())).collect(),
            _ => Ok(vec![Self::open(value)?]),
        }
    }

    fn open(name: &Path) -> Result<Self> {
        match name.to_string_lossy().parse() {
            Ok(kind) => Ok(Self::Kind(kind)),
            Err(why) if !name.exists() => Err(Error::input(format!(
                "the matrix {} is not a file, nor a kind that we have: {why}",
                name.display()
            ))),
            Err(_) => Ok(Self::File(name.into(), MarketFile::open(name)?.into())),
        }
    }

    pub fn kind(&self) -> Option<Kind> {
        if let Self::Kind(kind) = self { Some(*kind) } else { None }
    }

    pub fn file(&self) -> Option<&MarketFile> {
        if let Self::File(_, file) = self { Some(file) } else { None }
    }

    /// Called by every rank. Each reads a share of a file, and sends the entries to their owners.
    pub fn input<B: Backend<Stream: DenseKernels>, T: Scalar>(
        &self,
        context: &Context<B>,
        wanted: Wanted,
    ) -> Result<Input<T>> {
        let (file, comm) = match self {
            Self::Kind(kind) => return context.test_matrix(*kind, wanted),
            Self::File(_, file) => (file, context.comm()),
        };
        let (OwnRows { partition, rows }, a) =
            (file.read_rows::<T>(comm)?, context.matrix(wanted.grid, wanted.size, wanted.nb)?);
        let mut parcels = BTreeMap::<_, Vec<_>>::new();
        for (i, span) in partition.of(comm.rank()).zip(rows.starts.windows(2)) {
            for (&j, &value) in rows.columns[span[0]..span[1]].iter().zip(&rows.values[span[0]..]) {
                parcels.entry(a.owner(i, j)).or_default().push(Entry { row: i as u32, column: j as u32, value });
            }
        }
        drop(rows);
        let (height, width) = (a.local.rows(), a.local.cols());
        let mut values = comm.agree(host::zeroed::<T>(height * width))?;
        for parcel in comm.deliver(parcels)?.into_values() {
            for &Entry { row, column, value } in parcel.read().iter() {
                values[a.rows.local_index(row as usize) + a.cols.local_index(column as usize) * height] = value;
            }
        }
        context.stream().copy_matrix(&MatrixView::packed(&Buffer::from(values), height, width), &a.local)?;
        context.stream().sync().map(|()| Input::Stored(a))
    }
}
