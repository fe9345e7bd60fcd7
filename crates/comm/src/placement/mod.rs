//! Which GPU each rank takes: a pure function of what the ranks see.

mod expectation;
mod matching;
mod verdicts;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

pub use expectation::Expectation;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shakedown_backend::{DeviceInfo, Error, Result, host};
pub use verdicts::{Topic, Verdict, conflicting_masks};

/// What one rank sees.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RankView {
    pub host: String,
    pub cores: Vec<usize>,
    pub numa_nodes: Vec<usize>,
    pub devices: Vec<DeviceInfo>,
    /// The variables that hide GPUs, such as `CUDA_VISIBLE_DEVICES`, that are set.
    pub masks: BTreeMap<String, String>,
}

/// The variables that hide GPUs from a process.
pub(crate) const MASK_VARIABLES: [&str; 3] = ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"];

impl RankView {
    /// The calling process's view, before it has looked for GPUs.
    pub fn of_process() -> Self {
        let masks =
            MASK_VARIABLES.into_iter().filter_map(|name| Some((name.into(), std::env::var(name).ok()?))).collect();
        let cores = host::cores();
        Self { host: host::name(), numa_nodes: host::numa_nodes(&cores), cores, devices: Vec::new(), masks }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// The GPU ordinal for each rank of a node, in rank order. It repeats if there are more ranks.
    pub map: Vec<usize>,
    /// The cores next to each GPU of a whole node, by ordinal. It overrules the system, which knows only NUMA nodes.
    pub near_cores: Vec<RangeInclusive<usize>>,
    pub forbid_sharing: bool,
    pub expectation: Expectation,
}

impl Policy {
    /// Ordinals mean nothing where a rank sees only some of the node's GPUs.
    fn with_near_cores(&self, mut view: RankView) -> RankView {
        if view.devices.len() == self.near_cores.len() {
            view.devices
                .iter_mut()
                .zip(&self.near_cores)
                .for_each(|(gpu, cores)| gpu.near_cores = cores.clone().collect());
        }
        view
    }
}

/// One rank's place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    /// `None` on the CPU.
    pub device: Option<DeviceInfo>,
    /// How many ranks use that device, this one included.
    pub sharers: usize,
    /// The ranks on this host, this one included.
    pub node_ranks: Vec<usize>,
    /// This rank's cores, divided among the ranks that may run on them. At least 1.
    pub core_share: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// By rank.
    pub seats: Vec<Seat>,
    pub verdicts: Vec<Verdict>,
}

/// The ranks of one host, and their views.
struct Node<'a> {
    host: &'a str,
    ranks: Vec<usize>,
    views: Vec<&'a RankView>,
}

/// Places every rank. If none sees a GPU, the job is on the CPU.
///
/// GPUs are loaded as evenly as the views allow. Within that, ranks get the GPUs nearest their cores.
pub fn place(views: &[RankView], policy: &Policy) -> Result<Placement> {
    let views = &views.iter().map(|view| policy.with_near_cores(view.clone())).collect_vec();
    let on_gpus = views.iter().any(|view| !view.devices.is_empty());
    if on_gpus && let Some((rank, view)) = views.iter().find_position(|view| view.devices.is_empty()) {
        let masks: String = view.masks.iter().map(|(name, value)| format!(", with {name}={value}")).collect();
        let remedy = conflicting_masks(rank, view)
            .map_or("give every rank one, or pass --backend cpu".into(), |found| found.remedy);
        return Err(Error::runtime(format!(
            "rank {rank} on {} sees no GPU{masks}, though other ranks do: {remedy}",
            view.host
        )));
    }
    let mut placement = Placement { seats: vec![Seat::default(); views.len()], verdicts: Vec::new() };
    let nodes = (0..views.len()).into_group_map_by(|&rank| views[rank].host.as_str());
    for (host, ranks) in nodes.into_iter().sorted_by_key(|(_, ranks)| ranks[0]) {
        let node = Node { host, views: ranks.iter().map(|&rank| &views[rank]).collect(), ranks };
        let devices = if on_gpus { node.choose_devices(&policy.map)? } else { Vec::new() };
        let loads = devices.iter().counts_by(|device| &device.uuid);
        let ranks_on_core = node.views.iter().flat_map(|view| &view.cores).counts();
        for (local, (&rank, view)) in node.ranks.iter().zip(&node.views).enumerate() {
            let device = devices.get(local).copied().cloned();
            let sharers = device.as_ref().map_or(1, |device| loads[&device.uuid]);
            let share: f64 = view.cores.iter().map(|core| 1.0 / ranks_on_core[core] as f64).sum();
            let core_share = ((share + 1e-6) as usize).max(1);
            placement.seats[rank] = Seat { device, sharers, node_ranks: node.ranks.clone(), core_share };
        }
        placement.verdicts.extend(verdicts::of_node(&node, &devices));
    }
    placement.verdicts.extend(policy.expectation.verdict(views, &placement.seats));
    match placement.verdicts.iter().find(|verdict| verdict.topic == Topic::SharedGpu) {
        Some(shared) if policy.forbid_sharing => {
            Err(Error::runtime(format!("{}, and gpu-sharing is \"error\": {}", shared.finding, shared.remedy)))
        }
        _ => Ok(placement),
    }
}

impl<'a> Node<'a> {
    fn choose_devices(&self, map: &[usize]) -> Result<Vec<&'a DeviceInfo>> {
        // A launcher that hands out the GPUs itself has renumbered them, and so overrules the map.
        let same_views =
            self.views.iter().map(|view| view.devices.iter().map(|device| &device.uuid).collect_vec()).all_equal();
        if map.is_empty() || !same_views || self.views[0].devices.len() == 1 {
            return Ok(matching::assign(&self.views));
        }
        let mapped = |(view, &ordinal): (&&'a RankView, &usize)| {
            let (host, seen) = (self.host, view.devices.len());
            let missing =
                || Error::input(format!("gpu-map names GPU {ordinal}, but the ranks on {host} see only {seen} GPUs"));
            view.devices.get(ordinal).ok_or_else(missing)
        };
        self.views.iter().zip(map.iter().cycle()).map(mapped).collect()
    }
}

/// How far a rank is from a GPU: the percentage of its cores that are not next to it. 0 if the system does not say.
pub fn distance(view: &RankView, device: &DeviceInfo) -> usize {
    if device.near_cores.is_empty() || view.cores.is_empty() {
        return 0;
    }
    100 * view.cores.iter().filter(|core| device.near_cores.binary_search(core).is_err()).count() / view.cores.len()
}
