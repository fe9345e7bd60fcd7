//! A job's time limit.

use std::fmt::{self, Display};
use std::str::FromStr;

/// In whole minutes, which is all that Slurm and LSF keep.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct TimeLimit(u64);

const LONGEST_DAYS: u64 = 365;

impl TimeLimit {
    pub fn seconds(self) -> u64 {
        60 * self.0
    }

    /// How long before the limit the ranks are told to stop.
    pub fn warning_seconds(self) -> u64 {
        (self.seconds() / 4).min(60)
    }

    pub fn hours_and_minutes(self) -> String {
        format!("{:02}:{:02}", self.0 / 60, self.0 % 60)
    }
}

impl Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:00", self.hours_and_minutes())
    }
}

impl FromStr for TimeLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |field: &str| field.trim().parse::<u32>().ok().map(u64::from);
        let (days, clock) = text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
        let fields: Option<Vec<_>> = days.into_iter().chain(clock.split(':')).map(number).collect();
        let weighed = |fields: &[u64], units: &[u64]| fields.iter().zip(units).map(|(field, unit)| field * unit).sum();
        let seconds = match (days, fields.as_deref()) {
            (None, Some(&[minutes])) => 60 * minutes,
            (None, Some(&[first, second])) => {
                return Err(format!(
                    "Slurm reads that as minutes and seconds, and LSF as hours and minutes: \
                     write {first}m{second}s or {first}h{second}m"
                ));
            }
            (None, Some(fields @ [_, _, _])) => weighed(fields, &[3600, 60, 1]),
            (Some(_), Some(fields)) if fields.len() <= 4 => weighed(fields, &[86_400, 3600, 60, 1]),
            // In lower case, since humantime reads `M` as months.
            _ => humantime::parse_duration(&text.to_lowercase())
                .map_err(|_| "expected a time such as 30 (minutes), 2h, 1:30:00 or 1-12:00:00")?
                .as_secs(),
        };
        match seconds.div_ceil(60) {
            minutes if (1..=LONGEST_DAYS * 24 * 60).contains(&minutes) => Ok(Self(minutes)),
            _ => Err(format!("expected from 1 minute to {LONGEST_DAYS} days")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_as_people_type_them() {
        let minutes = |text: &str| text.parse::<TimeLimit>().map(|limit| limit.0).ok();
        let typed = ["30", "30M", "2h", "1h 30min", "1:30:00", "00:00:10", "1-12", "2-00:30:00"];
        assert_eq!(typed.map(minutes), [30, 30, 120, 90, 90, 1, 2160, 2910].map(Some));
        assert_eq!(["", "0", "1:30", "-5", "soon", "1:2:3:4", "999d"].map(minutes), [None; 7]);
        assert_eq!(TimeLimit(2910).to_string(), "48:30:00");
    }
}
