//! Cutting sorted times into classes, at valleys of their density that chance cannot explain.

const GRID: usize = 400;
/// A valley counts if it is this many standard errors below the lower of its two peaks.
const STANDARD_ERRORS: f64 = 3.0;

/// Where each class starts among the `sorted` times, and where the last ends.
pub(super) fn bounds(sorted: &[f64]) -> Vec<usize> {
    let coarse = valleys(sorted, f64::INFINITY);
    // A distant class widens the bandwidth, which blurs near ones. So each part is cut again at its own scale, but only
    // at gaps, which weigh less than one time does: at a fine enough scale, any class has ripples.
    let mut fine = vec![0];
    for part in coarse.windows(2) {
        fine.extend(valleys(&sorted[part[0]..part[1]], 1.0)[1..].iter().map(|bound| part[0] + bound));
    }
    fine
}

/// As [`bounds`], with one bandwidth for all the times, and only at valleys that weigh less than `heaviest`.
fn valleys(sorted: &[f64], heaviest: f64) -> Vec<usize> {
    // On a scale of logarithms, since noise is a share of the time.
    let (logs, count) = (sorted.iter().map(|time| time.ln()).collect::<Vec<_>>(), sorted.len() as f64);
    let mean = logs.iter().sum::<f64>() / count;
    let deviation = (logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / count).sqrt();
    // Silverman's rule. Without its quartiles, which would shrink it to nothing where most times are alike.
    let bandwidth = 0.9 * deviation * count.powf(-0.2);
    let point = |i: usize| logs[0] + (logs[logs.len() - 1] - logs[0]) * i as f64 / GRID as f64;
    let weight_at = |i| logs.iter().map(|log| (-0.5 * ((log - point(i)) / bandwidth).powi(2)).exp()).sum::<f64>();
    let weights: Vec<_> = (0..=GRID).map(weight_at).collect();
    // Each weight is a sum of Gaussian terms, whose variance is the weight over the root of 2.
    let is_above = |high: f64, low: f64| high - low > STANDARD_ERRORS * ((high + low) / 2f64.sqrt()).sqrt();

    let (mut bounds, mut peak, mut valley) = (vec![0], 0, 0);
    for (i, &weight) in weights.iter().enumerate() {
        let floor = weights[valley];
        if floor < heaviest && is_above(weights[peak], floor) && is_above(weight, floor) {
            bounds.push(logs.partition_point(|&log| log < point(valley)));
            (peak, valley) = (i, i);
        } else if weight > weights[peak] {
            (peak, valley) = (i, i);
        } else if weight < floor {
            valley = i;
        }
    }
    bounds.push(sorted.len());
    bounds.dedup();
    bounds
}

#[cfg(test)]
mod tests {
    use shakedown_backend::Random;

    use super::*;

    fn classes(centres: &[(f64, u64)], seed: u64) -> Vec<usize> {
        let noise = |i: u64| (0..6).map(|k| Random::new(seed).fork(i).unit(k) - 0.5).sum::<f64>() * 0.02;
        let mut times: Vec<_> = centres
            .iter()
            .flat_map(|&(centre, count)| (0..count).map(move |i| centre * (1.0 + noise(i + count))))
            .collect();
        times.sort_by(f64::total_cmp);
        bounds(&times)
    }

    #[test]
    fn planted_classes_are_found_and_noise_has_one() {
        for seed in 0..20 {
            assert_eq!(classes(&[(1.0, 300), (1.3, 90), (2.0, 500)], seed), [0, 300, 390, 890]);
            assert_eq!([2, 30, 3000].map(|count| classes(&[(1.0, count)], seed).len()), [2; 3]);
        }
        assert_eq!([bounds(&[1.0]), bounds(&[2.0; 50])], [[0, 1], [0, 50]]);
    }
}
