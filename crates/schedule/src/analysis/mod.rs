//! Explaining timings: their performance classes, and design rules that tell the classes apart.

mod classes;
mod drawing;
mod recording;
mod rules;

use std::fmt::{self, Display};

use itertools::Itertools;
pub use recording::{parse_tenzing, replay};
use rules::Rules;
use shakedown_backend::Random;
use shakedown_report::{counted, duration};

/// A schedule's description, and its time.
pub type Timed = (String, f64);

/// One in this many.
const FAST_END: usize = 5;

#[derive(serde::Serialize)]
pub struct Class {
    pub schedules: usize,
    pub fastest_seconds: f64,
    pub slowest_seconds: f64,
    /// Its schedules meet one of these. If it is the only class, they describe its fastest fifth.
    pub rules: Vec<String>,
}

pub struct Analysis {
    /// From fastest to slowest.
    sorted: Vec<Timed>,
    /// Where each class starts among them, and where the last ends.
    bounds: Vec<usize>,
    rules: Option<Rules>,
}

impl Analysis {
    /// The rules are fitted to `fitted` of the schedules, drawn at random: by default half, up to 2,000. `None` if
    /// there are no timings.
    pub fn new(mut timings: Vec<Timed>, fitted: Option<usize>, random: Random) -> Option<Self> {
        timings.sort_by(|a, b| a.1.total_cmp(&b.1));
        timings.first()?;
        let bounds = classes::bounds(&timings.iter().map(|(_, seconds)| *seconds).collect_vec());
        // Where the times form one spread, rules may still tell its fast end from the rest.
        let cuts = if bounds.len() > 2 { bounds.clone() } else { vec![0, timings.len() / FAST_END] };
        let class_of = |place: usize| cuts.partition_point(|&start| start <= place) - 1;
        let labelled = timings.iter().enumerate().map(|(place, (schedule, _))| (schedule.as_str(), class_of(place)));
        let shuffled = random.shuffled(labelled);
        let fitted = fitted.unwrap_or((shuffled.len() / 2).min(2000)).min(shuffled.len() - 1);
        let rules = Rules::fit(&shuffled[..fitted], &shuffled[fitted..]);
        // That is, if they halve the mistakes of saying that none is fast.
        let explains_spread = shuffled.len() >= 10 * FAST_END && 1.0 - rules.accuracy < 0.5 / FAST_END as f64;
        let rules = (bounds.len() > 2 || explains_spread).then_some(rules);
        Some(Self { sorted: timings, bounds, rules })
    }

    /// The fastest first.
    pub fn classes(&self) -> Vec<Class> {
        let class = |(number, (&start, &end)): (usize, (&usize, &usize))| Class {
            schedules: end - start,
            fastest_seconds: self.sorted[start].1,
            slowest_seconds: self.sorted[end - 1].1,
            rules: self.rules.iter().flat_map(|rules| rules.of_class(number)).cloned().collect(),
        };
        self.bounds.iter().tuple_windows().enumerate().map(class).collect()
    }

    /// The share of the held-out schedules whose class the rules give, if there are rules.
    pub fn accuracy(&self) -> Option<f64> {
        self.rules.as_ref().map(|rules| rules.accuracy)
    }
}

impl Display for Analysis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, classes) = (counted(self.sorted.len(), "schedule"), self.classes().len());
        writeln!(
            f,
            "{count} in {classes} performance class{}, from fastest to slowest:\n",
            if classes == 1 { "" } else { "es" }
        )?;
        writeln!(f, "{}", drawing::plot(&self.sorted, &self.bounds))?;
        for (number, class) in (1..).zip(self.classes()) {
            let (fastest, slowest) = (duration(class.fastest_seconds), duration(class.slowest_seconds));
            writeln!(f, "class {number}: {}, from {fastest} to {slowest}", counted(class.schedules, "schedule"))?;
            if classes == 1 && self.rules.is_some() {
                writeln!(f, "  its fastest fifth:")?;
            }
            class.rules.iter().try_for_each(|rule| writeln!(f, "    {rule}"))?;
        }
        match &self.rules {
            Some(rules) => writeln!(f, "\n{rules}")?,
            None => writeln!(f, "\nThe times do not fall into separate classes, and no rules explain the fastest.")?,
        }
        for (which, (schedule, seconds)) in
            [("fastest", &self.sorted[0]), ("slowest", &self.sorted[self.sorted.len() - 1])]
        {
            write!(f, "\nThe {which}, at {}:\n{}\n", duration(*seconds), drawing::by_stream(schedule))?;
        }
        Ok(())
    }
}
