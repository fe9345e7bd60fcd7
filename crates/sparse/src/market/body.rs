//! The entries of a file, parsed in parallel.

use rayon::prelude::*;
use shakedown_backend::Scalar;
use shakedown_comm::even_share;

use super::Fault;
use super::header::{Field, Header, Layout, Symmetry};
use super::lines::{self, shown};
use crate::csr::ranges;
use crate::entries::Entry;

const BYTES_A_TASK: usize = 1 << 20;

/// The entries on the lines that start in one of `parts` equal shares of the body. An array's have no places yet.
pub(super) fn scan<T: Scalar>(text: &[u8], header: &Header, part: usize, parts: usize) -> Result<Vec<Entry<T>>, Fault> {
    let share = even_share(text.len() - header.body, part, parts);
    let (first, tasks) = (header.body + share.start, ranges(share.len(), BYTES_A_TASK).collect::<Vec<_>>());
    let of_task = |task: std::ops::Range<usize>| -> Result<Vec<_>, Fault> {
        let parse = |(offset, line)| entry(header, line).map_err(|message| (offset, message)).transpose();
        lines::within(text, first + task.start..first + task.end).filter_map(parse).collect()
    };
    // Collected in order, so that the first fault in the file is the one reported.
    let scanned: Vec<_> = tasks.into_par_iter().map(of_task).collect();
    Ok(scanned.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
}

/// `None` for a blank line or a comment.
fn entry<T: Scalar>(header: &Header, line: &[u8]) -> Result<Option<Entry<T>>, String> {
    let (mut fields, mut count) = ([&[][..]; 4], 0);
    for field in lines::fields(line) {
        fields[count.min(3)] = field;
        count += 1;
    }
    if count == 0 {
        return Ok(None);
    } else if count != header.fields_in_entry() {
        let cut = if count < header.fields_in_entry() { " (is the file truncated?)" } else { "" };
        return Err(format!(
            "the banner calls for {} numbers on a line, but {} has {count}{cut}",
            header.fields_in_entry(),
            shown(line)
        ));
    }
    let (row, column, numbers) = match header.layout {
        Layout::Coordinate => {
            (index(fields[0], "row", header.rows)?, index(fields[1], "column", header.columns)?, &fields[2..])
        }
        Layout::Array => (0, 0, &fields[..]),
    };
    let value = match header.field {
        Field::Pattern => T::one(),
        Field::Real => T::from_real(part::<T>(numbers[0])?),
        Field::Complex => T::from_parts(part::<T>(numbers[0])?, part::<T>(numbers[1])?),
    };
    if header.symmetry == Symmetry::Skew && header.layout == Layout::Coordinate && row == column && !value.is_zero() {
        return Err("a skew-symmetric matrix has zeros on its diagonal".into());
    }
    Ok(Some(Entry { row, column, value }))
}

fn index(field: &[u8], what: &str, limit: usize) -> Result<usize, String> {
    match lines::whole_number(field) {
        Some(0) => Err(format!("the {what} is 0, but Matrix Market counts from 1")),
        Some(index) if index <= limit => Ok(index - 1),
        Some(_) => Err(format!("the {what} {} is out of range: the matrix has {limit}", shown(field))),
        None => Err(format!("the {what} {} is not a positive whole number", shown(field))),
    }
}

fn part<T: Scalar>(field: &[u8]) -> Result<f64, String> {
    match lines::real_number(field) {
        Some(number) if is_finite(T::from_real(number)) => Ok(number),
        Some(_) if field.iter().any(u8::is_ascii_digit) => {
            Err(format!("the value {} overflows type {}", shown(field), T::TYPE))
        }
        Some(_) => Err(format!("the value {} is not finite, so no result could be checked", shown(field))),
        None if field.contains(&b',') => {
            Err(format!("the value {} has a comma: write numbers as in 1234.5", shown(field)))
        }
        None => Err(format!("the value {} is not a number", shown(field))),
    }
}

pub(super) fn is_finite<T: Scalar>(value: T) -> bool {
    value.re().is_finite() && value.im().is_finite()
}
