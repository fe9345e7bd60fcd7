use std::ops::Range;

use itertools::Itertools;
use proptest::prelude::*;
use shakedown_backend::DeviceInfo;
use shakedown_comm::placement::{Placement, Policy, RankView, Topic, distance, place};

/// A rank on `cores` that sees `gpus`, numbered from 0. GPU `g` is next to the cores `near[g]`, if that is given.
fn view(cores: Range<usize>, gpus: &[usize], near: &[Range<usize>]) -> RankView {
    let device = |(ordinal, &gpu): (usize, &usize)| DeviceInfo {
        ordinal,
        uuid: gpu.to_string(),
        near_cores: near.get(gpu).cloned().unwrap_or_default().collect(),
        ..DeviceInfo::default()
    };
    RankView {
        host: "node".into(),
        cores: cores.collect(),
        devices: gpus.iter().enumerate().map(device).collect(),
        ..RankView::default()
    }
}

/// Ranks on a core each, with no locality known.
fn seeing(lists: &[&[usize]]) -> Vec<RankView> {
    lists.iter().enumerate().map(|(rank, gpus)| view(rank..rank + 1, gpus, &[])).collect()
}

fn gpus(placement: &Placement) -> Vec<usize> {
    placement.seats.iter().map(|seat| seat.device.as_ref().unwrap().uuid.parse().unwrap()).collect()
}

fn placed(views: &[RankView]) -> (Vec<usize>, Vec<Topic>) {
    let placement = place(views, &Policy::default()).unwrap();
    (gpus(&placement), placement.verdicts.iter().map(|verdict| verdict.topic).collect())
}

#[test]
fn gpus_in_reverse_numa_order_as_on_perlmutter() {
    let near = [48..64, 32..48, 16..32, 0..16];
    let views = (0..4).map(|rank| view(16 * rank..16 * rank + 16, &[0, 1, 2, 3], &near)).collect_vec();
    assert_eq!(placed(&views), (vec![3, 2, 1, 0], vec![]));
}

#[test]
fn two_gpus_to_a_numa_node_as_on_frontier() {
    let near = [48..64, 48..64, 16..32, 16..32, 0..16, 0..16, 32..48, 32..48];
    let views = (0..8).map(|rank| view(8 * rank + 1..8 * rank + 8, &[0, 1, 2, 3, 4, 5, 6, 7], &near)).collect_vec();
    assert_eq!(placed(&views), (vec![4, 5, 2, 3, 6, 7, 0, 1], vec![]));
}

#[test]
fn a_sites_own_map_of_cores_is_finer_than_the_systems() {
    let one_numa_node = [0..16, 0..16];
    let policy = Policy { near_cores: vec![8..=15, 0..=7], ..Policy::default() };
    let views = [1..8, 9..16].map(|cores| view(cores, &[0, 1], &one_numa_node));
    assert_eq!(gpus(&place(&views, &policy).unwrap()), [1, 0]);
    let one_each = [view(1..8, &[0], &one_numa_node), view(9..16, &[1], &one_numa_node)];
    assert_eq!(place(&one_each, &policy).unwrap().verdicts, [], "ordinal 0 is no longer the map's GPU 0");
}

#[test]
fn a_layout_that_was_not_requested_is_named() {
    let finding = |views: &[RankView], expected: &str| {
        let policy = Policy { expectation: expected.parse().unwrap(), ..Policy::default() };
        let verdict = place(views, &policy).unwrap().verdicts.into_iter().find(|found| found.topic == Topic::Layout)?;
        Some(verdict.finding.split_once(": ").unwrap().1.to_owned())
    };
    let mut views = seeing(&[&[0], &[1], &[2], &[2]]);
    assert_eq!(finding(&views, "nodes=1,ranks=4,cpus=1,gpus=3"), None);
    assert_eq!(finding(&views, "ranks=8,gpus=4").unwrap(), "it uses 4 ranks, not 8; it uses 3 GPUs, not 4");
    assert_eq!(finding(&views, "cpus=7").unwrap(), "rank 0 has 1 CPU, not 7 (too few on ranks 1-3 as well)");
    views[3].host = "other".into();
    assert_eq!(finding(&views, "nodes=1").unwrap(), "it uses 2 nodes, not 1; its nodes have from 1 to 3 ranks");
}

#[test]
fn one_private_gpu_each_as_on_summit_is_valid_and_overrules_a_map() {
    let views = seeing(&[&[0], &[1], &[2], &[3], &[4], &[5]]);
    assert_eq!(placed(&views), (vec![0, 1, 2, 3, 4, 5], vec![]));
    let mapped =
        place(&views, &Policy { map: vec![5, 4, 3, 2, 1, 0], forbid_sharing: true, ..Policy::default() }).unwrap();
    assert!(mapped.seats.iter().all(|seat| seat.device.as_ref().unwrap().ordinal == 0 && seat.sharers == 1));
}

#[test]
fn sharing_is_reported_and_can_be_forbidden() {
    let mut views = seeing(&[&[0], &[0], &[0]]);
    assert_eq!(placed(&views).1, [Topic::SharedGpu]);
    assert_eq!(place(&views, &Policy::default()).unwrap().seats[1].sharers, 3);
    let error = place(&views, &Policy { forbid_sharing: true, ..Policy::default() }).unwrap_err();
    assert!(error.message.starts_with("ranks 0-2 share GPU"), "{error}");
    views.iter_mut().for_each(|view| view.devices[0].concurrent_processes = Some(false));
    assert_eq!(placed(&views).1, [Topic::SharedGpu, Topic::NoMps]);
}

#[test]
fn disjoint_and_overlapping_views() {
    assert_eq!(placed(&seeing(&[&[0, 1], &[2, 3], &[0, 1], &[2, 3]])), (vec![0, 2, 1, 3], vec![]));
    assert_eq!(placed(&seeing(&[&[0, 1], &[0]])), (vec![1, 0], vec![]));
}

#[test]
fn a_gpu_is_keyed_on_its_host_too() {
    let mut views = seeing(&[&[0], &[0]]);
    views[1].host = "other".into();
    assert_eq!(placed(&views).1, []);
    assert_eq!(place(&views, &Policy::default()).unwrap().seats[1].node_ranks, [1]);
}

#[test]
fn a_rank_without_a_gpu_is_named() {
    let error = place(&seeing(&[&[0], &[], &[1]]), &Policy::default()).unwrap_err();
    assert!(error.message.starts_with("rank 1 on node sees no GPU"), "{error}");
    let mut views = seeing(&[&[0], &[]]);
    views[1].masks = ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"].map(|name| (name.into(), "1".into())).into();
    assert!(place(&views, &Policy::default()).unwrap_err().message.ends_with("unset HIP_VISIBLE_DEVICES"));
}

#[test]
fn an_explicit_map_is_followed_or_refused() {
    let views = seeing(&[&[0, 1, 2], &[0, 1, 2], &[0, 1, 2]]);
    assert_eq!(gpus(&place(&views, &Policy { map: vec![2, 0, 1], ..Policy::default() }).unwrap()), [2, 0, 1]);
    assert!(place(&views, &Policy { map: vec![3], ..Policy::default() }).unwrap_err().message.contains("names GPU 3"));
}

#[test]
fn idle_and_far_gpus_and_overlapping_cores_are_found() {
    assert_eq!(placed(&seeing(&[&[0, 1]])), (vec![0], vec![Topic::IdleGpu]));
    let on_one_socket = [view(0..4, &[0, 1], &[0..8, 8..16]), view(4..8, &[0, 1], &[0..8, 8..16])];
    assert_eq!(placed(&on_one_socket), (vec![0, 1], vec![Topic::FarGpu]));
    let unbound = place(&vec![view(0..12, &[], &[]); 3], &Policy::default()).unwrap();
    assert_eq!((unbound.seats[2].core_share, unbound.verdicts[0].topic), (4, Topic::OverlappingCores));
}

#[test]
fn masks_conflict_when_the_second_counts_past_the_first() {
    let topics = |rocr: &str, cuda: &str, gpus: &[usize]| {
        let masks = [("ROCR_VISIBLE_DEVICES".into(), rocr.into()), ("CUDA_VISIBLE_DEVICES".into(), cuda.into())].into();
        let placement = place(&[RankView { masks, ..view(0..1, gpus, &[]) }], &Policy::default()).unwrap();
        placement.verdicts.iter().map(|verdict| verdict.topic).collect_vec()
    };
    assert_eq!(topics("3", "3", &[]), [Topic::ConflictingMasks]);
    assert_eq!(topics("3", "0", &[3]), []);
    assert_eq!(topics("3", "3", &[3]), [], "an NVIDIA card is there, whatever ROCR's mask says");
}

fn any_node() -> impl Strategy<Value = Vec<RankView>> {
    let rank = (0..7usize, 1..4usize, proptest::sample::subsequence(vec![0, 1, 2, 3], 1..=4).prop_shuffle());
    (proptest::collection::vec(rank, 1..=6), proptest::collection::vec(0..3usize, 4)).prop_map(|(ranks, sockets)| {
        let near = sockets.into_iter().map(|socket| 3 * socket..3 * socket + 3).collect_vec();
        ranks.into_iter().map(|(first, count, gpus)| view(first..first + count, &gpus, &near)).collect()
    })
}

proptest! {
    #![proptest_config(shakedown_testing::seeded(500))]

    #[test]
    fn no_assignment_is_more_even_or_as_even_and_nearer(views in any_node()) {
        let score = |devices: &[&DeviceInfo]| {
            let loads = devices.iter().counts_by(|device| &device.uuid).into_values().sorted().rev().collect_vec();
            (loads, views.iter().zip(devices).map(|(view, device)| distance(view, device)).sum::<usize>())
        };
        let every_assignment = || views.iter().map(|view| &view.devices).multi_cartesian_product();
        let seats = place(&views, &Policy::default()).unwrap().seats;
        let chosen = seats.iter().map(|seat| seat.device.as_ref().unwrap()).collect_vec();
        prop_assert!(views.iter().zip(&chosen).all(|(view, device)| view.devices.contains(device)));
        prop_assert_eq!(Some(score(&chosen)), every_assignment().map(|devices| score(&devices)).min());
        prop_assert_eq!(Some(score(&chosen).0.len()), every_assignment().map(|devices| score(&devices).0.len()).max());
    }
}
