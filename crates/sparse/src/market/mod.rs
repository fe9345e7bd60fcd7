//! Matrix Market files.

mod body;
mod header;
mod lines;
mod write;

use std::fmt::Display;
use std::fs::File;
use std::path::Path;

use header::{Field, Header, Layout, Symmetry};
use shakedown_backend::{Error, Result, Scalar, ScalarType};
use shakedown_comm::Comm;
pub use write::write_vector;

use crate::entries::{self, Entry};
use crate::{Csr, Partition, Shape};

/// A fault, and the offset of its line in the file.
type Fault = (usize, String);

/// A file whose header has been read.
pub struct MarketFile {
    name: String,
    text: Box<dyn AsRef<[u8]> + Send + Sync>,
    header: Header,
}

/// A value of the file, or its mirror image across the diagonal.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, packed)]
struct Stored<T> {
    number: T,
    is_mirrored: u8,
}

fn located(name: &str, text: &[u8], (offset, message): Fault) -> Error {
    Error::input(format!("{name}:{}: {message}", lines::number_at(text, offset)))
}

impl MarketFile {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let unreadable = |why: &dyn Display| Error::input(format!("cannot read {name}: {why}"));
        if !std::fs::metadata(path).map_err(|error| unreadable(&error))?.is_file() {
            return Err(unreadable(&"it is not a regular file, and each rank needs to read its own part"));
        }
        // SAFETY: the mapping is only read. As with any mapped input, the file must not shrink during the run.
        let mapped = File::open(path)
            .and_then(|file| unsafe { memmap2::Mmap::map(&file) })
            .map_err(|error| unreadable(&error))?;
        let text: Box<dyn AsRef<[u8]> + Send + Sync> = match encoding_rs::Encoding::for_bom(&mapped) {
            Some((encoding, _)) => Box::new(encoding.decode(&mapped).0.into_owned()),
            None => Box::new(mapped),
        };
        let header = Header::parse((*text).as_ref()).map_err(|fault| located(&name, (*text).as_ref(), fault))?;
        Ok(Self { name, text, header })
    }

    fn text(&self) -> &[u8] {
        (*self.text).as_ref()
    }

    fn error(&self, fault: Fault) -> Error {
        located(&self.name, self.text(), fault)
    }

    pub fn shape(&self) -> Shape {
        let Header { rows, columns, entries, field, symmetry, .. } = self.header;
        let nonzeros = if symmetry == Symmetry::General { entries } else { 2 * entries };
        Shape { rows, columns, nonzeros, is_complex: field == Field::Complex }
    }

    pub fn check_type(&self, scalar: ScalarType) -> Result<()> {
        if self.header.field == Field::Complex && !scalar.is_complex() {
            return Err(Error::input(format!("{} is complex, so it needs --type c or z, not {scalar}", self.name)));
        }
        Ok(())
    }

    /// Called by every rank, each of which parses its share of the bytes. Returns this rank's rows.
    pub fn read_rows<T: Scalar>(&self, comm: &Comm, partition: &Partition) -> Result<Csr<T, usize>> {
        let scanned = self.check_type(T::TYPE).and_then(|()| self.scan::<T>(comm.rank(), comm.size()));
        // A fault is in the file, and which rank came across it is of no interest.
        let agree = |error: Option<&Error>| match comm.all_reduce(error.cloned(), Option::or)? {
            Some(error) => Err(comm.common_error(error)),
            None => Ok(()),
        };
        agree(scanned.as_ref().err())?;
        let scanned = scanned?;
        let counts = comm.all_gather(scanned.len())?;
        self.check_count(counts.iter().sum()).map_err(|error| comm.common_error(error))?;
        let expanded = self.expand(scanned, counts[..comm.rank()].iter().sum());
        let mut entries = entries::to_owners(comm, partition, expanded)?;
        agree(self.sum_repeats(&mut entries).as_ref().err())?;
        entries::compress(&entries, partition.of(comm.rank()), self.header.columns, |entry| entry.value.number)
    }

    /// The whole of a file that has one row or one column of `len` elements.
    pub fn read_vector<T: Scalar>(&self, len: usize) -> Result<Vec<T>> {
        self.check_vector(T::TYPE, len)?;
        let (scanned, mut vector) = (self.scan::<T>(0, 1)?, shakedown_backend::host::zeroed::<T>(len)?);
        self.check_count(scanned.len())?;
        self.expand(scanned, 0).into_iter().for_each(|entry| vector[entry.row + entry.column] += entry.value.number);
        Ok(vector)
    }

    pub fn check_vector(&self, scalar: ScalarType, len: usize) -> Result<()> {
        let Header { rows, columns, .. } = self.header;
        if (rows, columns) != (len, 1) && (rows, columns) != (1, len) {
            return Err(Error::input(format!(
                "{} is {rows} x {columns}, but a vector of {len} elements is needed",
                self.name
            )));
        }
        self.check_type(scalar)
    }

    fn scan<T: Scalar>(&self, part: usize, parts: usize) -> Result<Vec<Entry<T>>> {
        body::scan(self.text(), &self.header, part, parts).map_err(|fault| self.error(fault))
    }

    fn check_count(&self, found: usize) -> Result<()> {
        let promised = self.header.entries;
        match found.cmp(&promised) {
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Less => {
                let last_line = self.text().trim_ascii_end().len();
                Err(self
                    .error((last_line, format!("the file is truncated: it ends after {found} of {promised} entries"))))
            }
            std::cmp::Ordering::Greater => Err(self.error((
                self.header.size_line,
                format!("this line promises {promised} entries, but the file has {found}"),
            ))),
        }
    }

    /// Gives an array's values their places, and adds the triangle that a symmetric file leaves out.
    /// `first` is the number of entries in the file before these.
    fn expand<T: Scalar>(&self, scanned: Vec<Entry<T>>, first: usize) -> Vec<Entry<Stored<T>>> {
        let (header, mut expanded) = (&self.header, Vec::with_capacity(scanned.len()));
        let mut places = (header.layout == Layout::Array).then(|| header.array_places(first));
        for Entry { row, column, value: number } in scanned {
            let (row, column) = places.as_mut().and_then(Iterator::next).unwrap_or((row, column));
            if header.layout == Layout::Array && number.is_zero() {
                continue;
            }
            expanded.push(Entry { row, column, value: Stored { number, is_mirrored: 0 } });
            if let Some(number) = header.symmetry.mirror(number).filter(|_| row != column) {
                expanded.push(Entry { row: column, column: row, value: Stored { number, is_mirrored: 1 } });
            }
        }
        expanded
    }

    fn sum_repeats<T: Scalar>(&self, sorted: &mut Vec<Entry<Stored<T>>>) -> Result<()> {
        let mut fault = None;
        sorted.dedup_by(|repeat, kept| {
            let is_repeat = (repeat.row, repeat.column) == (kept.row, kept.column);
            if is_repeat {
                let (i, j, sum) = (kept.row + 1, kept.column + 1, kept.value.number + repeat.value.number);
                kept.value.number = sum;
                if kept.value.is_mirrored != repeat.value.is_mirrored {
                    fault.get_or_insert_with(|| {
                        format!(
                            "the banner says that one triangle is stored, but the file has both ({i}, {j}) \
                        and ({j}, {i}): change the banner to `general` if it holds the whole matrix"
                        )
                    });
                } else if !body::is_finite(sum) {
                    fault.get_or_insert_with(|| {
                        format!("the entries at ({i}, {j}) add up to more than type {} can hold", T::TYPE)
                    });
                }
            }
            is_repeat
        });
        fault.map_or(Ok(()), |message| Err(self.error((0, message))))
    }
}
