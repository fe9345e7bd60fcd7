//! Scaling studies: one problem on more and more ranks, by each route.

use indexmap::IndexMap;
use itertools::Itertools;
use shakedown_report::{amount, duration, median};

use crate::results::{Case, Repeat, positive, text};

fn asked_route<'a>(repeat: &Repeat<'a>) -> &'a str {
    repeat.run.record["config"]["route"].as_str().unwrap_or("auto")
}

#[derive(Clone, Copy)]
pub struct Point<'a> {
    pub ranks: u64,
    repeat: Repeat<'a>,
    seconds: f64,
    /// The speed for each device, over that of the study's first point.
    pub efficiency: f64,
}

pub struct Study<'a> {
    pub title: String,
    /// By the route that was asked for, and then by ranks. One rank has no route, so it starts every curve.
    curves: IndexMap<String, Vec<Point<'a>>>,
}

/// The points whose ranks have devices of their own, or those whose ranks share them.
pub struct Table {
    pub title: String,
    pub caption: String,
    /// What its percentages are.
    pub measure: &'static str,
    /// With the headings first.
    pub rows: Vec<Vec<String>>,
    /// Each route's ranks and efficiencies.
    pub curves: Vec<(String, Vec<(f64, f64)>)>,
}

impl<'a> Study<'a> {
    /// One problem that was run on several numbers of ranks is a strong study, even if no suite says so.
    pub fn all(cases: &[Case<'a>]) -> Vec<Self> {
        if cases.iter().map(|case| case.latest().record.text("ranks")).all_equal() {
            return Vec::new();
        }
        let mut studies = IndexMap::<_, Vec<_>>::new();
        for case in cases.iter().filter(|case| case.latest().record["app"] != "doctor") {
            studies.entry(case.latest().study_key()).or_default().push(case);
        }
        studies.into_values().filter(|cases| cases.len() > 1).filter_map(Self::new).collect()
    }

    fn new(cases: Vec<&Case<'a>>) -> Option<Self> {
        // `auto` and the route that it chooses are one case, but two curves.
        let by_route = |case: &Case<'a>| {
            case.right()
                .sorted_by_key(asked_route)
                .chunk_by(asked_route)
                .into_iter()
                .filter_map(|(_, repeats)| Point::new(&repeats.collect_vec()))
                .collect_vec()
        };
        let points = cases.into_iter().flat_map(by_route).collect_vec();
        // Where several methods were tried, such as tile sizes, the best counts.
        let place = |point: &Point<'a>| {
            (point.ranks, point.repeat.run.is_sharing, (point.ranks > 1).then(|| asked_route(&point.repeat)))
        };
        let best =
            points.iter().copied().into_grouping_map_by(place).max_by(|_, a, b| a.efficiency.total_cmp(&b.efficiency));
        let points = points
            .iter()
            .map(place)
            .unique()
            .map(|place| best[&place])
            .sorted_by_key(|point| point.ranks)
            .collect_vec();
        let first = *points.first()?;
        let points = points.into_iter().map(|point| Point { efficiency: point.efficiency / first.efficiency, ..point });
        let (alone, several): (Vec<_>, Vec<_>) = points.partition(|point| point.ranks == 1);
        let mut curves = IndexMap::new();
        for point in several {
            curves.entry(asked_route(&point.repeat).to_owned()).or_insert_with(|| alone.clone()).push(point);
        }
        let record = first.repeat.record;
        let [scalar, backend] = ["type", "backend"].map(|name| text(&record[name]));
        let kind = record["scaling"].as_str().unwrap_or("strong");
        let study = record["study"].as_str().map_or_else(|| first.repeat.size(), String::from);
        let title = format!("{}, {kind} scaling: {study}, type {scalar}, {backend}", first.repeat.operation());
        (!curves.is_empty()).then_some(Self { title, curves })
    }

    pub fn tables(&self) -> Vec<Table> {
        [false, true].into_iter().filter_map(|is_sharing| self.table(is_sharing)).collect()
    }

    fn table(&self, is_sharing: bool) -> Option<Table> {
        let all = || self.curves.values().flatten();
        let least = all().map(|point| point.ranks).min()?;
        let is_own = |point: &Point| point.repeat.run.is_sharing == is_sharing;
        all().find(|point| is_own(point) && point.ranks > least)?;
        let belongs = |point: &&Point| is_own(point) || point.ranks == least;
        let measure = if is_sharing { "Speed kept" } else { "Efficiency" };
        let headings = self.curves.keys().map(|route| format!("route {route}"));
        let headings = ["ranks", "on", "work for each rank"].map(String::from).into_iter().chain(headings).collect();
        let row = |point: &Point| {
            let run = point.repeat.run;
            let hardware = format!("{}{}", run.hardware(), if run.is_sharing { ", shared" } else { "" });
            let cells = self.curves.values().map(|curve| {
                let own = curve.iter().filter(belongs).find(|own| own.ranks == point.ranks);
                own.map_or("-".into(), |own| format!("{:.1}% ({})", 100.0 * own.efficiency, duration(own.seconds)))
            });
            [point.ranks.to_string(), hardware, point.work()].into_iter().chain(cells).collect()
        };
        let rows = all().filter(belongs).sorted_by_key(|point| point.ranks).unique_by(|point| point.ranks).map(row);
        let curve = |points: &[Point]| {
            points.iter().filter(belongs).map(|it| (it.ranks as f64, 100.0 * it.efficiency)).collect()
        };
        let caveat = if is_sharing { ". Ranks share devices, so this is not scaling over devices" } else { "" };
        Some(Table {
            title: self.title.clone(),
            caption: format!("{measure}, and the time{caveat}."),
            measure,
            rows: [headings].into_iter().chain(rows).collect(),
            curves: self.curves.iter().map(|(route, points)| (route.clone(), curve(points))).collect(),
        })
    }
}

impl<'a> Point<'a> {
    /// Its efficiency is only a speed so far.
    fn new(repeats: &[Repeat<'a>]) -> Option<Self> {
        let repeat = *repeats.last().filter(|repeat| repeat.run.devices > 0)?;
        let number = |name: &str| positive(&repeat.record[name]);
        let work = number("gflops").or(number("gbytes_per_s"))? * number("seconds")?;
        let seconds = median(&repeats.iter().filter_map(|repeat| positive(&repeat.record["seconds"])).collect_vec());
        let efficiency = work / seconds / repeat.run.devices as f64;
        Some(Self { ranks: repeat.record["ranks"].as_u64()?, repeat, seconds, efficiency })
    }

    fn work(&self) -> String {
        let number = |name: &str| self.repeat.record[name].as_f64();
        let elements = number("elements").or(number("m").zip(number("n")).map(|(m, n)| m * n));
        let (whole, unit) = match (number("nonzeros"), elements) {
            (Some(nonzeros), _) => (nonzeros, "nonzeros"),
            (_, Some(elements)) => (elements, "elements"),
            _ => return "-".into(),
        };
        format!("{} {unit}", amount(whole / self.ranks as f64))
    }
}
