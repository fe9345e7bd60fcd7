//! Which rank ran where, in the largest launch.

use indexmap::IndexMap;
use maud::{Markup, html};
use shakedown_report::counted;

use super::left_out;
use crate::results::{Results, text};

const MOST_NODES: usize = 32;
const MOST_RANKS_OF_DEVICE: usize = 64;

pub fn render(results: &Results) -> Option<Markup> {
    let runs = results.runs.iter().filter(|run| !run.places.is_empty());
    // `doctor` is run on the layout that is meant for real work.
    let run = runs.max_by_key(|run| (run.record["app"] == "doctor", run.places.len()))?;
    let mut nodes = IndexMap::<_, IndexMap<_, Vec<_>>>::new();
    for (rank, place) in run.places.iter().enumerate() {
        let device = if place.gpu.is_empty() { (&place.gpu, &place.numa_nodes) } else { (&place.gpu, &place.gpu_uuid) };
        nodes.entry(&place.host).or_default().entry(device).or_default().push((rank, place));
    }
    Some(html! {
        p.aside {
            (text(&run.record["app"])) " had " (counted(run.places.len(), "rank")) " on " (counted(nodes.len(), "node"))
            " and " (run.hardware()) @if run.is_sharing { ", which they shared" } "."
        }
        @for (host, devices) in nodes.iter().take(MOST_NODES) {
            div.card.node { b { (host) } div.cards { @for ((gpu, _), ranks) in devices {
                @let is_shared = !gpu.is_empty() && ranks.len() > 1;
                div.device.warning[is_shared] {
                    b { @if gpu.is_empty() { "CPU" } @else { (gpu) } }
                    @if is_shared { div { "shared by " (ranks.len()) " ranks" } }
                    @for (rank, place) in ranks.iter().take(MOST_RANKS_OF_DEVICE) {
                        div { "rank " (rank) ": cores " (place.cores) @if !place.numa_nodes.is_empty() { ", NUMA " (place.numa_nodes) } }
                    }
                    @if ranks.len() > MOST_RANKS_OF_DEVICE { "and more" }
                }
            } } }
        }
        (left_out(nodes.len(), MOST_NODES))
    })
}
