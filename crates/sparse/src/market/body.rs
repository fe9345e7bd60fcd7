//! The entries of a file.

use shakedown_backend::Scalar;

use super::Fault;
use super::header::{Field, Header, Layout, Symmetry};
use super::lines::{self, shown};
use crate::entries::Entry;

/// The entries on some whole lines. An array's have no places yet.
pub(super) fn scan<T: Scalar>(text: &[u8], header: &Header) -> Result<Vec<Entry<T>>, Fault> {
    let (mut entries, mut at) = (Vec::with_capacity(memchr::memchr_iter(b'\n', text).count() + 1), 0);
    while at < text.len() {
        if let Some((entry, rest)) = usual_entry(header, &text[at..]) {
            entries.push(entry);
            at = text.len() - rest.len();
        } else {
            let end = lines::end_from(text, at);
            entries.extend(entry(header, &text[at..end]).map_err(|message| (at, message))?);
            at = end + 1;
        }
    }
    Ok(entries)
}

/// The fast way, in one pass, for a line that is plainly right. Also returns the text after the line.
#[inline(always)]
fn usual_entry<'a, T: Scalar>(header: &Header, mut text: &'a [u8]) -> Option<(Entry<T>, &'a [u8])> {
    let skip_blanks = |text: &mut &[u8]| {
        while let [b' ' | b'\t', rest @ ..] = text {
            *text = rest;
        }
    };
    let step_over = |text: &mut &[u8], length: usize| (*text.get(length)? <= b' ').then(|| *text = &text[length..]);
    let index = |text: &mut &[u8], limit: usize| {
        skip_blanks(text);
        let (mut number, mut length) = (0usize, 0);
        while let Some(digit @ b'0'..=b'9') = text.get(length).filter(|_| length < 18) {
            (number, length) = (10 * number + usize::from(digit - b'0'), length + 1);
        }
        step_over(text, length).and(number.checked_sub(1).filter(|&index| index < limit))
    };
    let part = |text: &mut &[u8]| {
        skip_blanks(text);
        let (number, length) = fast_float2::parse_partial::<f64, _>(*text).ok()?;
        step_over(text, length).map(|()| number)
    };
    let (row, column) = match header.layout {
        Layout::Coordinate => (index(&mut text, header.rows)?, index(&mut text, header.columns)?),
        Layout::Array => (0, 0),
    };
    let value = match header.field {
        Field::Pattern => T::one(),
        Field::Real => T::from_real(part(&mut text)?),
        Field::Complex => T::from_parts(part(&mut text)?, part(&mut text)?),
    };
    skip_blanks(&mut text);
    let ([b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..]) = text else { return None };
    let is_right = is_finite(value) && (header.symmetry != Symmetry::Skew || row != column);
    is_right.then(|| (Entry::new(row, column, value), rest))
}

/// Any line, with the reason if it is wrong. `None` for a blank line or a comment.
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
    Ok(Some(Entry::new(row, column, value)))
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
