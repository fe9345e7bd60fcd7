//! Choosing the job's backend, and each rank's GPU.

use itertools::Itertools;
use shakedown_backend::gpu::Runtime;
use shakedown_backend::{BackendKind, DeviceInfo, Error, Result};
use shakedown_comm::Comm;
use shakedown_comm::placement::{self, RankView, Seat, Topic};

use crate::{BackendChoice, Common, Layout};

/// The GPUs of the first kind that this process has any of, or why it has none.
pub(crate) fn look_for_gpus(choice: BackendChoice) -> Result<(BackendKind, Vec<DeviceInfo>), String> {
    let mut reasons = Vec::new();
    for &kind in choice.gpu_kinds() {
        match Runtime::load(kind).and_then(Runtime::devices) {
            Ok(devices) if devices.is_empty() => reasons.push(format!("{kind}: no device")),
            Ok(devices) => return Ok((kind, devices)),
            Err(error) => reasons.push(format!("{kind}: {error}")),
        }
    }
    Err(reasons.join("; "))
}

/// Some MPI libraries look for a current GPU as they start, so one that is the only choice is opened first. Errors come
/// up again later.
#[cfg(feature = "mpi")]
pub(crate) fn start_before_mpi(choice: BackendChoice) {
    if let Ok((kind, devices)) = look_for_gpus(choice)
        && let Ok([only]) = <[_; 1]>::try_from(devices)
    {
        let _ = Runtime::load(kind).and_then(|runtime| runtime.open(only, Default::default()));
    }
}

/// Called by every rank. The lead also gets the whole job's layout.
pub(crate) fn take_seats(comm: &Comm, common: &Common) -> Result<(BackendKind, Seat, Option<Layout>)> {
    let (kind, devices) = match look_for_gpus(common.backend) {
        Ok((kind, devices)) => (Ok(kind), devices),
        Err(reasons) => (Err(reasons), Vec::new()),
    };
    let gathered = comm.gather((kind, RankView { devices, ..RankView::of_process() }))?;
    let layout = comm.on_lead(|| lay_out(gathered.unwrap_or_default(), common, comm.is_in_process()))?;
    let seats = layout.as_ref().map(|layout| layout.seats.iter().map(|seat| (layout.backend, seat.clone())).collect());
    let (backend, seat) = comm.scatter(seats)?;
    Ok((backend, seat, layout))
}

fn lay_out(ranks: Vec<(Result<BackendKind, String>, RankView)>, common: &Common, in_process: bool) -> Result<Layout> {
    let (kinds, views): (Vec<_>, Vec<_>) = ranks.into_iter().unzip();
    let why_no_gpu = kinds[0].clone().err().filter(|reasons| !reasons.is_empty());
    let backend = match kinds.iter().flatten().dedup().collect_vec()[..] {
        [&kind] => kind,
        [] if matches!(common.backend, BackendChoice::Auto | BackendChoice::Cpu) => BackendKind::Cpu,
        [] => {
            let masks: String = views[0].masks.iter().map(|(name, value)| format!("; {name}={value}")).collect();
            let conflict = placement::conflicting_masks(0, &views[0])
                .map(|found| format!("; these conflict, so {}", found.remedy));
            let (reasons, conflict) = (why_no_gpu.unwrap_or_default(), conflict.unwrap_or_default());
            return Err(Error::runtime(format!(
                "a GPU was asked for, but {} has none to use ({reasons}{masks}{conflict})",
                views[0].host
            )));
        }
        _ => return Err(Error::runtime("some ranks have NVIDIA GPUs and others AMD ones: choose with --backend")),
    };
    let placement::Placement { seats, mut verdicts } = placement::place(&views, &common.policy())?;
    // Threads share their process's cores and contexts by design.
    verdicts.retain(|verdict| !in_process || ![Topic::OverlappingCores, Topic::NoMps].contains(&verdict.topic));
    Ok(Layout { backend, why_no_gpu, views, seats, verdicts })
}
