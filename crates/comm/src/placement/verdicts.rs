//! What is wrong with a launch, and what fixes it.

use std::fmt::{self, Display};
use std::str::FromStr;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shakedown_backend::DeviceInfo;
use shakedown_backend::host::format_list;

use super::{Node, RankView, distance};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Topic {
    SharedGpu,
    IdleGpu,
    FarGpu,
    OverlappingCores,
    ConflictingMasks,
    NoMps,
    IpcBlocked,
    GpuAwareOff,
    Layout,
}

impl Topic {
    const NAMES: [(Self, &str); 9] = [
        (Self::SharedGpu, "shared-gpu"),
        (Self::IdleGpu, "idle-gpu"),
        (Self::FarGpu, "far-gpu"),
        (Self::OverlappingCores, "overlapping-cores"),
        (Self::ConflictingMasks, "conflicting-masks"),
        (Self::NoMps, "no-mps"),
        (Self::IpcBlocked, "ipc-blocked"),
        (Self::GpuAwareOff, "gpu-aware-off"),
        (Self::Layout, "layout"),
    ];
}

impl Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize].1)
    }
}

impl FromStr for Topic {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let topic = Self::NAMES.iter().find(|(_, known)| *known == name.trim()).map(|(topic, _)| *topic);
        topic.ok_or_else(|| format!("expected one of {}", Self::NAMES.iter().map(|(_, name)| name).join(", ")))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub topic: Topic,
    pub finding: String,
    pub remedy: String,
}

/// `devices` has one entry for each of the node's ranks, or none on the CPU.
pub(super) fn of_node(node: &Node, devices: &[&DeviceInfo]) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    let mut find =
        |topic, finding: String, remedy: &str| verdicts.push(Verdict { topic, finding, remedy: remedy.into() });
    let (host, members) = (node.host, || node.ranks.iter().copied().zip(node.views.iter().copied()));
    let visible = node.views.iter().flat_map(|view| &view.devices).unique_by(|device| &device.uuid).collect_vec();

    let mut idle = Vec::new();
    for gpu in &visible {
        let users =
            devices.iter().positions(|device| device.uuid == gpu.uuid).map(|local| node.ranks[local]).collect_vec();
        let (ranks, name) = (format_list(&users), &gpu.pci_address);
        if users.is_empty() {
            idle.push(name);
        } else if users.len() > 1 {
            let remedy = "run one rank for each GPU (srun --ntasks-per-node=N --gpus-per-node=N, or mpirun -n N)";
            find(Topic::SharedGpu, format!("ranks {ranks} share GPU {name} on {host}"), remedy);
            if gpu.concurrent_processes == Some(false) {
                let finding = format!("ranks {ranks} take turns on GPU {name} on {host}, since MPS is not running");
                find(Topic::NoMps, finding, "run `nvidia-cuda-mps-control -d` on the node before the job");
            }
        }
    }
    if !idle.is_empty() {
        let remedy = format!("run {0} ranks on the node (srun --ntasks-per-node={0}, or mpirun -n {0})", visible.len());
        find(Topic::IdleGpu, format!("no rank uses GPU {} on {host}", idle.iter().join(", ")), &remedy);
    }

    for ((rank, view), device) in members().zip(devices).filter(|((_, view), device)| distance(view, device) == 100) {
        let (cores, near) = (format_list(&view.cores), format_list(&device.near_cores));
        let finding = format!("rank {rank} on {host} runs on cores {cores}, but its GPU is next to cores {near}");
        find(
            Topic::FarGpu,
            finding,
            "spread the ranks over the NUMA nodes (srun --cpus-per-task=N --cpu-bind=cores, \
            or mpirun --map-by numa), and let each see every GPU (--gpu-bind=none) or the nearest (--gpu-bind=closest)",
        );
    }

    let ranks_on_core = node.views.iter().flat_map(|view| &view.cores).counts();
    let overlapping = members().filter(|(_, view)| view.cores.iter().any(|core| ranks_on_core[core] > 1));
    let overlapping = overlapping.map(|(rank, _)| rank).collect_vec();
    if !overlapping.is_empty() {
        let remedy = match ranks_on_core.len() / node.ranks.len() {
            0 => format!("run at most {0} ranks here (mpirun -n {0}), or ask for more cores", ranks_on_core.len()),
            each => format!(
                "srun --cpus-per-task={each} --cpu-bind=cores, or mpirun --map-by slot:PE={each} --bind-to core"
            ),
        };
        find(
            Topic::OverlappingCores,
            format!("ranks {} on {host} may run on the same cores", format_list(&overlapping)),
            &remedy,
        );
    }

    verdicts.extend(members().find_map(|(rank, view)| conflicting_masks(rank, view)));
    verdicts
}

/// `ROCR_VISIBLE_DEVICES` filters first, and the other masks count within what it leaves. One that counts past the end
/// was meant for the unfiltered list, and hides GPUs.
pub fn conflicting_masks(rank: usize, view: &RankView) -> Option<Verdict> {
    let first = view.masks.get("ROCR_VISIBLE_DEVICES")?;
    let left = first.split(',').count();
    let counts_too_far =
        |list: &str| list.split(',').any(|index| index.trim().parse().is_ok_and(|index: usize| index >= left));
    let (name, second) = view.masks.iter().find(|(name, list)| !name.starts_with("ROCR") && counts_too_far(list))?;
    // Slurm can set both on an NVIDIA node too, where only CUDA's counts.
    if name.starts_with("CUDA") && view.devices.len() == second.split(',').count() {
        return None;
    }
    Some(Verdict {
        topic: Topic::ConflictingMasks,
        finding: format!(
            "rank {rank} on {} has {name}={second}, which counts within ROCR_VISIBLE_DEVICES={first}",
            view.host
        ),
        remedy: format!("unset {name}"),
    })
}
