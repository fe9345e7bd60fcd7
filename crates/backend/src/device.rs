//! What a device is and where it sits.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackendKind {
    Cpu,
    Cuda,
    Hip,
}

impl Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["cpu", "cuda", "hip"][*self as usize])
    }
}

/// A GPU as one process sees it. Listing these creates no context.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceInfo {
    /// Its number among the GPUs that this process sees.
    pub ordinal: usize,
    pub name: String,
    /// Its identity within a host. Ordinals depend on masks, and MIG instances share a PCI address.
    pub uuid: String,
    pub pci_address: String,
    pub memory_bytes: u64,
    pub numa_node: Option<usize>,
    /// The cores next to it. Empty if the system does not say.
    pub near_cores: Vec<usize>,
    /// Whether kernels of several processes run on it at once, as under MPS, rather than in turns. `None` if the
    /// driver is too old to say.
    pub concurrent_processes: Option<bool>,
}
