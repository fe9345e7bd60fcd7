//! Matrix Market files.

mod archive;
mod body;
mod header;
mod lines;
mod text;
mod write;

use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use header::{Field, Header, Layout, Symmetry};
use itertools::Itertools;
use rayon::prelude::*;
use shakedown_backend::{Error, Result, Scalar, ScalarType};
use shakedown_comm::Comm;
use text::Text;
pub use write::write_array;

use crate::entries::{self, Entry};
use crate::{OwnRows, Shape};

/// A fault, and the offset of its line in the text.
type Fault = (usize, String);

/// A file whose header has been read.
pub struct MarketFile {
    name: String,
    text: Text,
    header: Header,
}

/// The entries of one piece of the text.
struct Scanned<T> {
    offset: usize,
    /// Where its last line that is not blank ends, if it has one.
    end: usize,
    entries: Vec<Entry<T>>,
}

fn located(name: &str, text: &Text, (offset, message): Fault) -> Error {
    Error::input(format!("{name}:{}: {message}", text.line_at(offset)))
}

impl MarketFile {
    /// The file may be gzipped, and may be a tar file that holds the matrix.
    pub fn open(path: &Path) -> Result<Self> {
        let (text, member) =
            Text::open(path).map_err(|why| Error::input(format!("cannot read {}: {why}", path.display())))?;
        let name = member.map_or(path.display().to_string(), |member| format!("{}({member})", path.display()));
        let header = text.head().and_then(|head| Header::parse(&head, text.longest()));
        Ok(Self { header: header.map_err(|fault| located(&name, &text, fault))?, name, text })
    }

    fn error(&self, fault: Fault) -> Error {
        located(&self.name, &self.text, fault)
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

    /// Called by every rank, each of which parses its share of the text.
    pub fn read_rows<T: Scalar>(&self, comm: &Comm) -> Result<OwnRows<T>> {
        self.check_type(T::TYPE).map_err(|error| comm.common_error(error))?;
        // A fault is in the file, and which rank came across it is of no interest.
        let agree = |fault: Option<Fault>| match comm.all_reduce(fault, |a, b| a.into_iter().chain(b).min())? {
            Some(first) => Err(comm.common_error(self.error(first))),
            None => Ok(()),
        };
        let scanned = self.scan::<T>((comm.rank(), comm.size()));
        agree(scanned.as_ref().err().cloned())?;
        let scanned = scanned.unwrap_or_default();
        let (found, end) = comm.all_reduce(tally(&scanned), |a, b| (a.0 + b.0, a.1.max(b.1)))?;
        agree(self.check_count(found, end).err())?;
        // Only an array's values depend on how many come before them.
        let counts =
            if self.header.layout == Layout::Array { comm.all_gather(counts(&scanned))?.concat() } else { Vec::new() };
        let size = (self.header.rows, self.header.columns);
        let (rows, fault) = entries::assemble(comm, size, self.expand(scanned, counts), add_repeat)?;
        let first = comm.all_reduce(fault, |a, b| a.into_iter().chain(b).min())?;
        first.map_or(Ok(rows), |why| Err(comm.common_error(Error::input(why).within(&self.name))))
    }

    /// The whole of a file that has one row or one column of `len` elements.
    pub fn read_vector<T: Scalar>(&self, len: usize) -> Result<Vec<T>> {
        self.check_vector(T::TYPE, len)?;
        let scanned = self.scan::<T>((0, 1)).map_err(|fault| self.error(fault))?;
        let ((found, end), counts) = (tally(&scanned), counts(&scanned));
        self.check_count(found, end).map_err(|fault| self.error(fault))?;
        let mut vector = shakedown_backend::host::zeroed::<T>(len)?;
        for mut entry in self.expand(scanned, counts).into_iter().flatten() {
            let sum = &mut vector[entry.row() + entry.column()];
            add_to(&mut entry, *sum).map_err(|why| Error::input(why).within(&self.name))?;
            *sum = entry.value;
        }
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

    fn scan<T: Scalar>(&self, share: (usize, usize)) -> Result<Vec<Scanned<T>>, Fault> {
        // A small packed file can hold any number of entries, so reading stops well past those that were promised.
        let (found, most) = (AtomicUsize::new(0), self.header.entries.saturating_mul(2).max(1 << 20));
        let pieces = self.text.read_share(
            self.header.body,
            share,
            || found.load(Relaxed) <= most,
            |(offset, text)| {
                let entries = body::scan(&text, &self.header).map_err(|(at, message)| (offset + at, message))?;
                found.fetch_add(entries.len(), Relaxed);
                let length = text.trim_ascii_end().len();
                Ok(Scanned { offset, end: if length > 0 { offset + length } else { 0 }, entries })
            },
        )?;
        if found.into_inner() > most {
            let promised = self.header.entries;
            return Err((
                self.header.size_line,
                format!("this line promises {promised} entries, but the file has far more"),
            ));
        }
        Ok(pieces)
    }

    fn check_count(&self, found: usize, end: usize) -> Result<(), Fault> {
        let Header { entries: promised, size_line, .. } = self.header;
        match found.cmp(&promised) {
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Less => {
                Err((end.max(size_line), format!("the file is truncated: it ends after {found} of {promised} entries")))
            }
            std::cmp::Ordering::Greater => {
                Err((size_line, format!("this line promises {promised} entries, but the file has {found}")))
            }
        }
    }

    /// Gives an array's values their places, and adds the triangle that a symmetric file leaves out. For an array,
    /// `counts` has the offset and the number of entries of every piece of the file.
    fn expand<T: Scalar>(&self, scanned: Vec<Scanned<T>>, mut counts: Vec<(usize, usize)>) -> Vec<Vec<Entry<T>>> {
        counts.sort_unstable();
        let (header, before) = (&self.header, crate::csr::running_totals(counts.iter().map(|(_, count)| *count)));
        let expand_piece = |Scanned { offset, mut entries, .. }: Scanned<T>| {
            if header.layout == Layout::Array {
                let places = header.array_places(before[counts.partition_point(|(start, _)| *start < offset)]);
                entries
                    .iter_mut()
                    .zip(places)
                    .for_each(|(entry, (row, column))| *entry = Entry::new(row, column, entry.value));
                entries.retain(|&Entry { value, .. }| !value.is_zero());
            }
            if header.symmetry != Symmetry::General {
                let off_diagonal = entries.iter().filter(|entry| entry.row() != entry.column());
                let images =
                    off_diagonal.filter_map(|entry| Some(entry.mirrored(header.symmetry.mirror(entry.value)?)));
                entries.extend(images.collect_vec());
            }
            entries
        };
        scanned.into_par_iter().map(expand_piece).collect()
    }
}

/// How many entries there are, and where the last line ends.
fn tally<T>(scanned: &[Scanned<T>]) -> (usize, usize) {
    scanned.iter().fold((0, 0), |(found, end), piece| (found + piece.entries.len(), end.max(piece.end)))
}

fn counts<T>(scanned: &[Scanned<T>]) -> Vec<(usize, usize)> {
    scanned.iter().map(|piece| (piece.offset, piece.entries.len())).collect()
}

fn add_repeat<T: Scalar>(kept: &mut Entry<T>, repeat: Entry<T>) -> Result<(), String> {
    let (i, j) = (kept.row() + 1, kept.column() + 1);
    if kept.is_mirrored() != repeat.is_mirrored() {
        return Err(format!(
            "the banner says that one triangle is stored, but the file has both ({i}, {j}) and ({j}, {i}): \
             change the banner to `general` if it holds the whole matrix"
        ));
    }
    add_to(kept, repeat.value)
}

fn add_to<T: Scalar>(entry: &mut Entry<T>, value: T) -> Result<(), String> {
    let (i, j, sum) = (entry.row() + 1, entry.column() + 1, entry.value + value);
    entry.value = sum;
    match body::is_finite(sum) {
        true => Ok(()),
        false => Err(format!("the entries at ({i}, {j}) add up to more than type {} can hold", T::TYPE)),
    }
}
