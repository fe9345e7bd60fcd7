//! The banner and the size line.

use shakedown_backend::Scalar;

use super::Fault;
use super::lines::{self, fields, shown};

const LARGEST_DIMENSION: usize = 1 << 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Layout {
    Coordinate,
    Array,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Field {
    Pattern,
    Real,
    Complex,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Symmetry {
    General,
    Symmetric,
    Skew,
    Hermitian,
}

impl Symmetry {
    /// The value across the diagonal, if it is implied.
    pub fn mirror<T: Scalar>(self, value: T) -> Option<T> {
        match self {
            Self::General => None,
            Self::Symmetric => Some(value),
            Self::Skew => Some(-value),
            Self::Hermitian => Some(value.conjugate()),
        }
    }
}

pub(super) struct Header {
    pub layout: Layout,
    pub field: Field,
    pub symmetry: Symmetry,
    pub rows: usize,
    pub columns: usize,
    /// How many the file stores.
    pub entries: usize,
    /// Offsets in the file.
    pub size_line: usize,
    pub body: usize,
}

fn word<V: Copy>(found: Option<&[u8]>, what: &str, choices: &[(&str, V)]) -> Result<V, String> {
    let chosen =
        choices.iter().find(|(name, _)| found.is_some_and(|found| found.eq_ignore_ascii_case(name.as_bytes())));
    chosen.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("the banner's {what} is {}; expected {}", found.map_or("missing".into(), shown), names.join(" or "))
    })
}

fn parse_banner(line: &[u8]) -> Option<Result<(Layout, Field, Symmetry), String>> {
    let mut words =
        fields(line.trim_ascii_start().strip_prefix(b"%").map(|rest| rest.strip_prefix(b"%").unwrap_or(rest))?);
    words.next().filter(|word| word.eq_ignore_ascii_case(b"MatrixMarket"))?;
    let mut rest = || {
        word(words.next(), "object", &[("matrix", ())])?;
        let layout = word(words.next(), "format", &[("coordinate", Layout::Coordinate), ("array", Layout::Array)])?;
        let (real, complex, pattern) = (Field::Real, Field::Complex, Field::Pattern);
        let kinds = [("real", real), ("double", real), ("integer", real), ("complex", complex), ("pattern", pattern)];
        let field = word(words.next(), "field", &kinds[..if layout == Layout::Array { 4 } else { 5 }])?;
        let symmetries = [
            ("general", Symmetry::General),
            ("symmetric", Symmetry::Symmetric),
            ("skew-symmetric", Symmetry::Skew),
            ("hermitian", Symmetry::Hermitian),
        ];
        Ok((layout, field, word(words.next(), "symmetry", &symmetries)?))
    };
    Some(rest())
}

/// Why a file with no banner cannot be read.
fn foreign(text: &[u8]) -> &'static str {
    let is_type_code = |line: &[u8]| {
        matches!(
            line.to_ascii_uppercase()[..],
            [b'R' | b'C' | b'P' | b'I', b'S' | b'U' | b'H' | b'Z' | b'R', b'A' | b'E', b' ', ..]
        )
    };
    if text.trim_ascii().is_empty() {
        "the file is empty"
    } else if [&b"BZh"[..], b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PK\x03\x04", b"\x1f\x8b"]
        .iter()
        .any(|magic| text.starts_with(magic))
    {
        "the file is compressed twice, or not by gzip: unpack it first"
    } else if text[..text.len().min(1000)].split(|&byte| byte == b'\n').nth(2).is_some_and(is_type_code) {
        "this is a Harwell-Boeing or Rutherford-Boeing file: get the matrix in Matrix Market format"
    } else {
        "this is not a Matrix Market file, which starts like `%%MatrixMarket matrix coordinate real general`"
    }
}

impl Header {
    /// `text` is the start of a file that has at most `longest` bytes.
    pub fn parse(text: &[u8], longest: usize) -> Result<Self, Fault> {
        let mut all = lines::of(text);
        let is_filler = |line: &[u8]| fields(line).next().is_none() && parse_banner(line).is_none();
        let banner =
            all.find(|(_, line)| !is_filler(line)).and_then(|(offset, line)| Some((offset, parse_banner(line)?)));
        let (offset, banner) = banner.ok_or_else(|| (0, foreign(text).to_owned()))?;
        let (layout, field, symmetry) = banner.map_err(|message| (offset, message))?;

        let sizes = all.find(|(_, line)| fields(line).next().is_some());
        let (size_line, line) =
            sizes.ok_or((text.trim_ascii_end().len(), "the file is truncated: it has no size line".into()))?;
        let fault = |message: String| Err((size_line, message));
        let sizes: Option<Vec<_>> = fields(line).take(4).map(lines::whole_number).collect();
        let (rows, columns, entries) = match (layout, sizes.as_deref()) {
            (Layout::Coordinate, Some(&[rows, columns, entries])) => (rows, columns, entries),
            (Layout::Array, Some(&[rows, columns])) => match symmetry {
                Symmetry::General => (rows, columns, rows.saturating_mul(columns)),
                Symmetry::Skew => (rows, columns, rows.saturating_mul(rows.saturating_sub(1)) / 2),
                _ => (rows, columns, rows.saturating_mul(rows.saturating_add(1)) / 2),
            },
            (Layout::Coordinate, _) => {
                return fault(format!("expected the numbers of rows, columns and entries, not {}", shown(line)));
            }
            (Layout::Array, _) => {
                return fault(format!("expected the numbers of rows and columns, not {}", shown(line)));
            }
        };
        let header = Self { layout, field, symmetry, rows, columns, entries, size_line, body: size_line + line.len() };
        if rows.max(columns) > LARGEST_DIMENSION {
            fault("the matrix is past the limit of 2^40 rows or columns".into())
        } else if symmetry != Symmetry::General && rows != columns {
            fault(format!("the banner says that one triangle is stored, but the matrix is {rows} x {columns}"))
        } else if entries > longest.saturating_sub(header.body) / (2 * header.fields_in_entry()) {
            fault(format!("the file is truncated: {entries} entries cannot fit in what follows this line"))
        } else {
            Ok(header)
        }
    }

    pub fn fields_in_entry(&self) -> usize {
        self.field as usize + if self.layout == Layout::Coordinate { 2 } else { 0 }
    }

    /// The rows and columns of an array's values, from value number `first` on.
    pub fn array_places(&self, mut first: usize) -> impl Iterator<Item = (usize, usize)> {
        let top = |column: usize| match self.symmetry {
            Symmetry::General => 0,
            Symmetry::Skew => column + 1,
            _ => column,
        };
        (0..self.columns).flat_map(move |column| {
            let skipped = first.min(self.rows - top(column));
            first -= skipped;
            (top(column) + skipped..self.rows).map(move |row| (row, column))
        })
    }
}
