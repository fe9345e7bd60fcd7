//! Finding each case's counterpart.

use std::collections::{HashMap, HashSet};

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
    [0, 1].into_iter().for_each(|side| spread_stand_ins(&mut pairs, side));
    // A launch that has got further than before has lost nothing.
    let launches: HashSet<_> = new.iter().filter_map(Case::launch).collect();
    let has_run_again = |old: &Case| old.is_stand_in() && old.launch().is_some_and(|it| launches.contains(&it));
    pairs.retain(|[old, new]| new.is_some() || !old.is_some_and(has_run_again));
    pairs
}

/// A launch that one side lacks the results of is the counterpart of each result that it gave on the other.
fn spread_stand_ins(pairs: &mut Vec<Pair>, side: usize) {
    let lone = pairs.iter().filter(|pair| pair[1 - side].is_none()).filter_map(|pair| pair[side]);
    let stand_ins: HashMap<_, _> = lone.filter(|case| case.is_stand_in()).map(|case| (case.launch(), case)).collect();
    let mut spread = HashSet::new();
    for pair in pairs.iter_mut().filter(|pair| pair[side].is_none()) {
        pair[side] = pair[1 - side].and_then(|case| stand_ins.get(&case.launch()).copied());
        spread.extend(pair[side].map(std::ptr::from_ref));
    }
    pairs.retain(|pair| {
        pair[1 - side].is_some() || !pair[side].is_some_and(|case| spread.contains(&(case as *const _)))
    });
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
