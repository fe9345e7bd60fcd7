//! Finding each case's counterpart.

use std::collections::HashMap;

use itertools::Itertools;

use crate::results::Case;

/// The baseline's case, and the new one.
pub type Pair<'a> = [Option<&'a Case<'a>>; 2];

/// Cases of one problem pair off by their method. An upgrade can change that, so those that are left go to the nearest.
pub fn pair_off<'a>(old: &'a [Case], new: &'a [Case]) -> Vec<Pair<'a>> {
    let mut unmatched: HashMap<_, _> = old.iter().map(|case| ((&case.problem_key, &case.method_key), case)).collect();
    let mut pairs: Vec<Pair> =
        new.iter().map(|case| [unmatched.remove(&(&case.problem_key, &case.method_key)), Some(case)]).collect();
    let is_left = |case: &&Case| unmatched.contains_key(&(&case.problem_key, &case.method_key));
    let mut left = old.iter().filter(is_left).into_group_map_by(|case| &case.problem_key);
    for [counterpart, case] in pairs.iter_mut().filter(|[counterpart, _]| counterpart.is_none()) {
        let Some((case, candidates)) = case.and_then(|case| Some((case, left.get_mut(&case.problem_key)?))) else {
            continue;
        };
        *counterpart = nearest(case, candidates).map(|place| candidates.remove(place));
    }
    let missing = old.iter().filter(|case| {
        left.get(&case.problem_key).is_some_and(|left| left.iter().any(|other| std::ptr::eq(*other, *case)))
    });
    pairs.extend(missing.map(|case| [Some(case), None]));
    pairs
}

/// `None` unless one candidate is nearer than all others.
fn nearest(case: &Case, candidates: &[&Case]) -> Option<usize> {
    /// More than this is a sweep, which is not worth a guess.
    const MOST_CANDIDATES: usize = 16;
    let method = case.latest().method();
    let shared =
        |place: &usize| candidates[*place].latest().method().iter().filter(|field| method.contains(field)).count();
    let places = 0..if candidates.len() > MOST_CANDIDATES { 0 } else { candidates.len() };
    places.max_set_by_key(shared).into_iter().exactly_one().ok()
}
