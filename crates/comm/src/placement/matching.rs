//! The GPUs of one node's ranks, as a minimum-cost matching.

use itertools::Itertools;
use pathfinding::kuhn_munkres::kuhn_munkres_min;
use pathfinding::matrix::Matrix;
use shakedown_backend::DeviceInfo;

use super::{RankView, distance};

// Each cost outweighs any sum of those below it.
const UNSEEN: i128 = 1 << 108;
const CROWDING: i128 = 1 << 72;
const DISTANCE: i128 = 1 << 40;

/// The device of each view, all of which have at least one.
///
/// Each GPU offers a row of places, each dearer than the one before, so the cheapest matching has the most even loads.
/// Ties go to the matching that keeps ranks and GPUs in the same order.
pub(super) fn assign<'a>(views: &[&'a RankView]) -> Vec<&'a DeviceInfo> {
    let uuids = views.iter().flat_map(|view| &view.devices).map(|device| &device.uuid).unique().collect_vec();
    let seen = |rank: usize, gpu: usize| views[rank].devices.iter().find(|device| device.uuid == *uuids[gpu]);
    let fewest_choices = views.iter().map(|view| view.devices.len()).min().unwrap_or(1);
    let places_per_gpu = views.len().div_ceil(fewest_choices);
    let pair_cost = Matrix::from_fn(views.len(), uuids.len(), |(rank, gpu)| {
        seen(rank, gpu).map_or(UNSEEN, |device| {
            let disorder = rank.abs_diff(gpu).pow(2);
            DISTANCE * distance(views[rank], device) as i128 + disorder as i128
        })
    });
    let costs = Matrix::from_fn(views.len(), uuids.len() * places_per_gpu, |(rank, place)| {
        pair_cost[(rank, place / places_per_gpu)] + CROWDING * (place % places_per_gpu) as i128
    });
    let (_, places) = kuhn_munkres_min(&costs);
    let device = |(rank, place)| seen(rank, place / places_per_gpu).expect("there are enough places on visible GPUs");
    places.into_iter().enumerate().map(device).collect()
}
