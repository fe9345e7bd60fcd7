//! Parsers for flag values that several programs share.

use std::time::Duration;

use bytesize::ByteSize;

/// A whole number, written as `1000`, `1_000`, `1e3`, or with a suffix: k, M, G and T are decimal, and Ki, Mi, Gi and
/// Ti binary.
pub fn count(text: &str) -> Result<usize, String> {
    const SUFFIXES: [(&str, u64); 9] = [
        ("Ki", 1 << 10),
        ("Mi", 1 << 20),
        ("Gi", 1 << 30),
        ("Ti", 1 << 40),
        ("k", 1_000),
        ("K", 1_000),
        ("M", 1_000_000),
        ("G", 1_000_000_000),
        ("T", 1_000_000_000_000),
    ];
    let plain = text.trim().replace('_', "");
    let (digits, unit) =
        SUFFIXES.iter().find_map(|&(suffix, unit)| Some((plain.strip_suffix(suffix)?, unit))).unwrap_or((&plain, 1));
    match digits.trim().parse::<f64>().map(|number| number * unit as f64) {
        Ok(number) if number > LARGEST as f64 => Err(too_large()),
        // Decimal fractions such as 1.1k are not exact in binary.
        Ok(number) if number >= 0.0 && (number - number.round()).abs() <= number * 1e-15 => Ok(number.round() as usize),
        _ => Err(format!("`{text}` is not a whole number such as 1000, 1e6, 10k or 4Mi")),
    }
}

/// A [`count`] of at least 1.
pub fn positive(text: &str) -> Result<usize, String> {
    count(text).and_then(|count| if count > 0 { Ok(count) } else { Err("it must be at least 1".into()) })
}

/// A number of bytes, such as `4096`, `64MiB` or `1.5GB`.
pub fn bytes(text: &str) -> Result<usize, String> {
    match text.trim().parse::<ByteSize>() {
        Ok(size) if size.0 > LARGEST => Err(too_large()),
        Ok(size) => Ok(size.0 as usize),
        Err(_) => count(text).map_err(|_| format!("`{text}` is not a size such as 4096, 64MiB or 1.5GB")),
    }
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().filter(|seconds| (1e-3..=1e7).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds from 0.001 to 1e7")
}

pub fn yes_or_no(text: &str) -> Result<bool, &'static str> {
    match text.trim().to_lowercase().as_str() {
        "y" | "yes" | "t" | "true" | "on" | "1" => Ok(true),
        "n" | "no" | "f" | "false" | "off" | "0" => Ok(false),
        _ => Err("expected y or n"),
    }
}

const LARGEST: u64 = 1 << 48;

fn too_large() -> String {
    "it is past the limit of 2^48".into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_as_people_type_them() {
        let counts = ["0", " 1_000 ", "1e3", "1.1k", "4Mi", "5G"].map(|text| count(text).unwrap());
        assert_eq!(counts, [0, 1000, 1000, 1100, 4 << 20, 5_000_000_000]);
        assert!(["", "-1", "1.5", "nan", "inf", "1e30", "1,000", "12x"].iter().all(|text| count(text).is_err()));
        assert_eq!(
            ["1GiB", "1 gib", "1.5GB", "100", "1e3"].map(|text| bytes(text).unwrap()),
            [1 << 30, 1 << 30, 1_500_000_000, 100, 1000]
        );
    }
}
