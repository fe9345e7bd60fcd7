//! The host's name, cores and memory.

use std::path::Path;

use bytemuck::Pod;
use bytesize::ByteSize;
use itertools::Itertools;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::{Error, Result};

pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Such as `Linux 6.4.0`.
pub fn system() -> String {
    let system = rustix::system::uname();
    format!("{} {}", system.sysname().to_string_lossy(), system.release().to_string_lossy())
}

/// The make and model of the first CPU.
pub fn cpu() -> Option<String> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_cpu_list(sysinfo::CpuRefreshKind::nothing());
    system.cpus().first().map(|cpu| cpu.brand().trim().to_owned())
}

/// The logical cores that this process may run on.
pub fn cores() -> Vec<usize> {
    match sched_getaffinity(None) {
        Ok(set) => (0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core)).collect(),
        Err(_) => (0..std::thread::available_parallelism().map_or(1, usize::from)).collect(),
    }
}

/// The NUMA nodes that hold any of `cores`.
pub fn numa_nodes(cores: &[usize]) -> Vec<usize> {
    let nodes = Path::new("/sys/devices/system/node");
    let holds_any =
        |node: &usize| read_list(&nodes.join(format!("node{node}/cpulist"))).iter().any(|c| cores.contains(c));
    read_list(&nodes.join("online")).into_iter().filter(holds_any).collect()
}

/// The NUMA node and the cores next to a PCI device, as far as the system knows them.
pub(crate) fn pci_locality(address: &str) -> (Option<usize>, Vec<usize>) {
    let device = Path::new("/sys/bus/pci/devices").join(address.to_ascii_lowercase());
    (read_list(&device.join("numa_node")).first().copied(), read_list(&device.join("local_cpulist")))
}

fn read_list(path: &Path) -> Vec<usize> {
    parse_list(&std::fs::read_to_string(path).unwrap_or_default())
}

/// Reads the kernel's list syntax, such as `0-3,8`. Anything else is an empty list.
pub fn parse_list(text: &str) -> Vec<usize> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    };
    let ranges = text.trim().split(',').map(range).collect::<Option<Vec<_>>>();
    ranges.into_iter().flatten().flatten().map(usize::from).collect()
}

/// Writes ascending numbers in the kernel's list syntax.
pub fn format_list(numbers: &[usize]) -> String {
    let run = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).map(run).join(",")
}

/// The memory that this job can still take, within the limit of its control group.
pub fn free_bytes() -> Result<u64> {
    let mut system = sysinfo::System::new().map_err(Error::runtime)?;
    system.refresh_memory();
    let pid = sysinfo::Pid::from_u32(std::process::id());
    let nothing = sysinfo::ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(sysinfo::ProcessesToUpdate::Some(&[pid]), false, nothing);
    // The page cache counts against a group's limit but gives way, so only resident memory is taken.
    let in_group = system.process(pid).and_then(|process| process.cgroup_limits());
    let in_group = in_group.map(|group| group.total_memory.saturating_sub(group.rss));
    Ok(in_group.into_iter().fold(system.available_memory(), u64::min))
}

/// What `ulimit -v` leaves to this process, if it is set.
pub fn unmapped_bytes() -> Option<u64> {
    Some(getrlimit(Resource::As).current?.saturating_sub(status_bytes("VmSize:")?))
}

/// The most memory that this process has had resident.
pub fn peak_bytes() -> Option<u64> {
    status_bytes("VmHWM:")
}

fn status_bytes(field: &str) -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once(field)?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// A zeroed vector, on huge pages if it is large. Running out of memory is an error, not an abort.
pub fn zeroed<T: Pod>(len: usize) -> Result<Vec<T>> {
    const HUGE_PAGE: usize = 2 << 20;
    let bytes = len.saturating_mul(size_of::<T>());
    let mut values = bytemuck::try_zeroed_vec::<T>(len)
        .map_err(|()| Error::runtime(format!("out of host memory: cannot allocate {}", ByteSize(bytes as u64))))?;
    if bytes >= 2 * HUGE_PAGE {
        let start = values.as_mut_ptr().cast::<u8>();
        let skip = start.align_offset(HUGE_PAGE);
        let (first, length) = (start.wrapping_add(skip).cast(), (bytes - skip) / HUGE_PAGE * HUGE_PAGE);
        // SAFETY: the range is inside the vector, and this advice changes no contents. A refusal only costs speed.
        let _ = unsafe { rustix::mm::madvise(first, length, rustix::mm::Advice::LinuxHugepage) };
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_round_trip() {
        assert_eq!(parse_list("0-2,8,10-11\n"), [0, 1, 2, 8, 10, 11]);
        assert_eq!(format_list(&[0, 1, 2, 8, 10, 11]), "0-2,8,10-11");
        assert!(parse_list("-1\n").is_empty(), "the kernel's way to say that a device has no NUMA node");
    }
}
