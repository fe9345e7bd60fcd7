//! SLATE's syntax for lists of sizes.

use itertools::Itertools;
use shakedown_launcher::values;

/// The most cases in one sweep.
pub const MOST_CASES: usize = 100_000;
pub const LARGEST: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dim {
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

/// The values of one item of a list.
#[derive(Clone, Debug)]
pub struct Sweep<T>(pub Vec<T>);

pub fn flatten<T: Copy>(sweeps: &[Sweep<T>]) -> Vec<T> {
    sweeps.iter().flat_map(|sweep| sweep.0.iter().copied()).collect()
}

pub fn too_many() -> String {
    format!("a sweep has at most {MOST_CASES} cases")
}

/// One number, or `start:end:step` with the end included. An omitted step equals the start.
pub fn range(text: &str) -> Result<Sweep<usize>, String> {
    if matches!(text.trim().as_bytes(), [b'0', b'0'..=b'9', ..]) {
        return Err("commas separate the items of a list, so write 10000 or 10k, not 10,000".into());
    }
    let (start, end, step) = match text.split(':').map(values::count).collect::<Result<Vec<_>, _>>()?[..] {
        [only] => (only, only, 1),
        [start, end] => (start, end, start),
        [start, end, step] => (start, end, step),
        _ => return Err("expected a number or start:end:step".into()),
    };
    if start > end || (step == 0 && start < end) {
        Err("a range needs start <= end, and a step of at least 1".into())
    } else if end > LARGEST {
        Err("it is past the limit of 2^30".into())
    } else if (end - start) / step.max(1) >= MOST_CASES {
        Err(too_many())
    } else {
        Ok(Sweep((start..=end).step_by(step.max(1)).collect()))
    }
}

pub fn positive_range(text: &str) -> Result<Sweep<usize>, String> {
    range(text).and_then(|sweep| if sweep.0[0] > 0 { Ok(sweep) } else { Err("it must be at least 1".into()) })
}

pub fn threads(text: &str) -> Result<Sweep<usize>, String> {
    let is_sane = |sweep: &Sweep<usize>| sweep.0.iter().all(|&count| count <= 1024);
    Some(positive_range(text)?).filter(is_sane).ok_or_else(|| "it is past the limit of 1024".into())
}

/// `MxNxK` advances its ranges together, and `M*N*K` takes their product. The last that is given stands for the rest.
pub fn dims(text: &str) -> Result<Sweep<Dim>, String> {
    let is_product = text.contains('*');
    let ranges = text.split(if is_product { &['*'][..] } else { &['x', 'X'] }).map(|part| Ok(range(part)?.0));
    let ranges = ranges.collect::<Result<Vec<_>, String>>()?;
    let dim = |sizes: Vec<usize>| Dim { m: sizes[0], n: sizes[1.min(sizes.len() - 1)], k: sizes[sizes.len() - 1] };
    if ranges.len() > 3 {
        Err("expected at most three sizes, as in MxNxK".into())
    } else if !is_product {
        let steps = ranges.iter().map(Vec::len).filter(|&len| len > 1).min().unwrap_or(1);
        Ok(Sweep(
            (0..steps).map(|step| dim(ranges.iter().map(|range| range[step.min(range.len() - 1)]).collect())).collect(),
        ))
    } else if ranges.iter().map(Vec::len).product::<usize>() > MOST_CASES {
        Err(too_many())
    } else {
        Ok(Sweep(ranges.into_iter().multi_cartesian_product().map(dim).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(text: &str) -> Vec<[usize; 3]> {
        dims(text).unwrap().0.into_iter().map(|Dim { m, n, k }| [m, n, k]).collect()
    }

    #[test]
    fn slates_forms() {
        assert_eq!(sizes("1k"), [[1000; 3]]);
        assert_eq!(sizes("100:300"), [[100; 3], [200; 3], [300; 3]]);
        assert_eq!(sizes("10:30:20x5"), [[10, 5, 5], [30, 5, 5]]);
        assert_eq!(sizes("1:2x3:4:1x1Ki"), [[1, 3, 1024], [2, 4, 1024]]);
        assert_eq!(sizes("1:2*3:4:1*5"), [[1, 3, 5], [1, 4, 5], [2, 3, 5], [2, 4, 5]]);
        assert!(["", "5:1", "0:9", "1x2x3x4", "1:1e9:1", "1x2*3", "-4", "000"].iter().all(|text| dims(text).is_err()));
    }
}
