//! Text tables, and numbers for people.

use std::fmt::Display;

/// A table of right-aligned columns whose rows are printed as they become known, so its widths are fixed beforehand.
pub struct Table(Vec<(&'static str, usize)>);

impl Table {
    /// Each column is a heading, and the width of its widest usual cell.
    pub fn new(columns: impl IntoIterator<Item = (&'static str, usize)>) -> Self {
        Self(columns.into_iter().map(|(heading, width)| (heading, width.max(heading.len()))).collect())
    }

    pub fn header(&self) -> String {
        self.row(self.0.iter().map(|(heading, _)| heading))
    }

    pub fn row(&self, cells: impl IntoIterator<Item: Display>) -> String {
        let cells = cells.into_iter().zip(&self.0).map(|(cell, (_, width))| format!("{:>width$}", cell.to_string()));
        cells.collect::<Vec<_>>().join("  ")
    }
}

/// A finished table of left-aligned text.
pub fn aligned<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    aligned_rows(&std::iter::once(headings.map(String::from)).chain(rows).collect::<Vec<_>>())
}

/// The same for rows of any one length, of which the first is the headings.
pub fn aligned_rows<Row: AsRef<[String]>>(rows: &[Row]) -> String {
    let columns = rows.first().map_or(0, |row| row.as_ref().len());
    let width = |i: usize| rows.iter().map(|row| row.as_ref()[i].chars().count()).max().filter(|_| i + 1 < columns);
    let widths: Vec<_> = (0..columns).map(|i| width(i).unwrap_or(0).min(u16::MAX.into())).collect();
    let line = |row: &Row| {
        let cells = row.as_ref().iter().zip(&widths).map(|(cell, &width)| format!("{:width$}  ", printable(cell)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Users' text on one line, with nothing that a terminal would obey or XML would refuse.
pub fn printable(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() || matches!(letter, '\u{fffe}' | '\u{ffff}'), " ")
}

/// Such as `1 rank` or `2 ranks`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Three digits, or all those before the point.
pub fn figure(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.abs().log10().floor()).clamp(0.0, 5.0) as usize)
}

/// A count, such as `1000` or `67.1M`.
pub fn amount(count: f64) -> String {
    match count {
        ..1e6 => format!("{count:.0}"),
        ..1e9 => format!("{}M", figure(count / 1e6)),
        _ => format!("{}G", figure(count / 1e9)),
    }
}

/// Three or four digits and a unit, such as `12.3 us`.
pub fn duration(seconds: f64) -> String {
    let (value, unit) = match seconds {
        ..1e-3 => (seconds * 1e6, "us"),
        ..1.0 => (seconds * 1e3, "ms"),
        _ => (seconds, "s"),
    };
    format!("{value:.*} {unit}", if value < 10.0 { 2 } else { 1 })
}

/// As C's `%.2e`, such as `1.25e-07`.
pub fn scientific(value: f64) -> String {
    let text = format!("{value:.2e}");
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_well() {
        assert_eq!([1.234e-6, 0.0456, 123.0].map(duration), ["1.23 us", "45.6 ms", "123.0 s"]);
        assert_eq!([1.25e-7, 0.0, f64::NAN].map(scientific), ["1.25e-07", "0.00e+00", "NaN"]);
    }
}
