//! Sizes that follow the device's memory, or grow with the ranks.

use shakedown_launcher::values;

/// How a flag's number gives the points of a problem, and the bytes of each in type d. With no dimensions, it is a power of 2.
struct Law {
    key: &'static str,
    prefix: &'static str,
    dimensions: i32,
    bytes: f64,
}

const fn law(key: &'static str, prefix: &'static str, dimensions: i32, bytes: f64) -> Law {
    Law { key, prefix, dimensions, bytes }
}

/// A value and its column.
const ENTRY: f64 = 12.0;
const LAWS: [Law; 7] = [
    law("size", "", 1, 1.0),
    law("elements", "", 1, 8.0),
    law("dim", "", 2, 8.0),
    law("matrix", "band:", 1, 10.0 * ENTRY),
    law("matrix", "stencil7:", 3, 7.0 * ENTRY),
    law("matrix", "stencil27:", 3, 27.0 * ENTRY),
    law("matrix", "rmat:", 0, 16.0 * ENTRY),
];

pub fn is_size(key: &str) -> bool {
    LAWS.iter().any(|law| law.key == key)
}

/// A power of 2, so that sizes stay the same when a new driver keeps a little more for itself.
pub fn nominal_memory(bytes: u64) -> f64 {
    (1.15 * bytes as f64).log2().floor().exp2()
}

/// A flag's value for a problem `growth` times as large, where a percentage is of `memory`.
pub fn resolve(key: &str, value: &str, memory: f64, growth: usize) -> Result<String, String> {
    let Some((law, rest)) =
        LAWS.iter().filter(|law| law.key == key).find_map(|law| Some((law, value.strip_prefix(law.prefix)?)))
    else {
        return Ok(value.into());
    };
    let (number, rest) = rest.split_at(rest.find([':', '+']).filter(|_| key == "matrix").unwrap_or(rest.len()));
    let points = match number.trim().strip_suffix('%') {
        Some(percent) => {
            let percent = percent.trim().parse::<f64>().ok().filter(|percent| *percent > 0.0 && *percent <= 100.0);
            percent.ok_or(format!("`{value}` is not a share of the memory, such as 5%"))? / 100.0 * memory / law.bytes
        }
        None if growth == 1 => return Ok(value.into()),
        None => {
            let number = if key == "size" { values::bytes(number) } else { values::count(number) };
            let number = number.map_err(|why| format!("weak scaling needs one number for `{key}`: {why}"))? as f64;
            if law.dimensions == 0 { number.exp2() } else { number.powi(law.dimensions) }
        }
    } * growth as f64;
    let exact = if law.dimensions == 0 { points.log2() } else { points.powf(f64::from(law.dimensions).recip()) };
    // A round number reads better, and suits tiles.
    let unit = (exact / 32.0).max(1.0).log2().floor().exp2();
    let number = if number.contains('%') && law.dimensions < 3 { (exact / unit).round() * unit } else { exact.round() };
    Ok(format!("{}{}{rest}", law.prefix, number.max(1.0)))
}

pub fn can_grow(key: &str, value: &str) -> bool {
    LAWS.iter().any(|law| law.key == key && value.starts_with(law.prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_and_growth_follow_each_kind_of_problem() {
        let sized = |key, value, growth| resolve(key, value, (1u64 << 37) as f64, growth).unwrap();
        assert_eq!(sized("dim", "6.25%", 1), "32768");
        assert_eq!(sized("dim", "1k", 4), "2000");
        assert_eq!(sized("size", "1KiB", 3), "3072");
        assert_eq!(sized("matrix", "stencil27:100+permuted", 8), "stencil27:200+permuted");
        assert_eq!(sized("matrix", "band:1e3:50", 2), "band:2000:50");
        assert_eq!(sized("matrix", "rmat:20", 4), "rmat:22");
        assert_eq!(sized("matrix", "100%.mtx", 1), "100%.mtx");
        assert!(resolve("dim", "1:5", 1.0, 2).is_err() && resolve("dim", "200%", 1.0, 1).is_err());
        assert_eq!(
            [81_559 << 20, 143_771 << 20, 65_520 << 20].map(|bytes| nominal_memory(bytes) as u64 >> 30),
            [64, 128, 64]
        );
    }
}
