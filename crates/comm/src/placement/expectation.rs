//! The layout that a job asked for, and how the real one differs.

use std::fmt::{self, Display};
use std::str::FromStr;

use itertools::Itertools;
use shakedown_backend::host::format_list;
use shakedown_report::counted;

use super::{RankView, Seat, Topic, Verdict};

/// Written as `nodes=2,ranks=16,cpus=7,gpus=16`. What is left out is not compared.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Expectation {
    pub nodes: Option<usize>,
    pub ranks: Option<usize>,
    /// The least number of hardware threads that each rank may run on.
    pub cpus: Option<usize>,
    /// The GPUs in use, over all nodes.
    pub gpus: Option<usize>,
}

impl Expectation {
    fn fields(&mut self) -> [(&'static str, &mut Option<usize>); 4] {
        [("nodes", &mut self.nodes), ("ranks", &mut self.ranks), ("cpus", &mut self.cpus), ("gpus", &mut self.gpus)]
    }

    pub(super) fn verdict(&self, views: &[RankView], seats: &[Seat]) -> Option<Verdict> {
        let per_node = views.iter().counts_by(|view| &view.host);
        let gpus = views.iter().zip(seats).filter_map(|(view, seat)| Some((&view.host, &seat.device.as_ref()?.uuid)));
        let counts = [
            (self.nodes, per_node.len(), "node"),
            (self.ranks, views.len(), "rank"),
            (self.gpus, gpus.unique().count(), "GPU"),
        ];
        let mut differences = Vec::new();
        for (wanted, real, noun) in counts {
            let wanted = wanted.filter(|&wanted| wanted != real);
            differences.extend(wanted.map(|wanted| format!("it uses {}, not {wanted}", counted(real, noun))));
        }
        let (fewest, most) = per_node.values().minmax().into_option()?;
        if self.nodes.is_some() && most - fewest > 1 {
            differences.push(format!("its nodes have from {fewest} to {most} ranks"));
        }
        let short = views.iter().positions(|view| Some(view.cores.len()) < self.cpus).collect_vec();
        if let Some((&first, wanted)) = short.first().zip(self.cpus) {
            let (has, others) = (counted(views[first].cores.len(), "CPU"), format_list(&short[1..]));
            let others = if others.is_empty() { others } else { format!(" (too few on ranks {others} as well)") };
            differences.push(format!("rank {first} has {has}, not {wanted}{others}"));
        }
        (!differences.is_empty()).then(|| Verdict {
            topic: Topic::Layout,
            finding: format!("the job is not laid out as requested: {}", differences.join("; ")),
            remedy: "state the whole layout on the launch line (srun --nodes, --ntasks-per-node, --cpus-per-task and \
                --gpus-per-node), since a step does not inherit all of its job's"
                .into(),
        })
    }
}

impl FromStr for Expectation {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut expectation = Self::default();
        let mut set = |item: &str| {
            let (name, count) = item.split_once('=')?;
            let (_, field) = expectation.fields().into_iter().find(|(known, _)| *known == name.trim())?;
            *field = Some(count.trim().parse().ok()?);
            Some(())
        };
        text.split(',').try_for_each(&mut set).ok_or("expected some of nodes=N,ranks=N,cpus=N,gpus=N")?;
        Ok(expectation)
    }
}

impl Display for Expectation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut copy = *self;
        let given = copy.fields().into_iter().filter_map(|(name, count)| Some(format!("{name}={}", (*count)?)));
        write!(f, "{}", given.format(","))
    }
}
