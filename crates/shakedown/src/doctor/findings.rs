//! The row for each rank, and the verdicts.

use itertools::Itertools;
use shakedown_backend::host::format_list;
use shakedown_backend::{Backend, Result};
use shakedown_comm::RouteSurvey;
use shakedown_comm::gpu_aware::Answer;
use shakedown_comm::placement::{Topic, Verdict};
use shakedown_launcher::{Job, Layout};
use shakedown_report::{Record, aligned};

/// Called by every rank. Returns the number of problems, on the lead.
pub fn report<B: Backend>(job: &Job<B>, survey: Option<&RouteSurvey>) -> Result<usize> {
    let comm = job.comm();
    let routes = comm.gather(routes_to_peers(job))?;
    let blocked_ipc = survey.map(|survey| survey.blocked_ipc(comm)).transpose()?.flatten();
    let Some((layout, routes)) = job.layout().zip(routes) else { return Ok(0) };
    job.say(format!("\n{}\n", rank_table(layout, routes)))?;

    let spans_nodes = job.seat().node_ranks.len() < comm.size();
    let judged = layout.verdicts.iter().cloned().chain(blocked_ipc);
    let mut verdicts = judged.map(|verdict| (!is_by_design(job, &verdict), verdict)).collect_vec();
    if let Some(survey) = survey.filter(|_| !comm.is_in_process()) {
        job.write(
            &Record::new("routes")
                .with("gpu_aware_mpi", &survey.gpu_aware)
                .with("ipc_on_streams", survey.ipc_on_streams),
        )?;
        if survey.gpu_aware.answer == Answer::Yes {
            job.say(format!("GPU-aware MPI: {}", survey.gpu_aware))?;
        } else {
            let cost = if spans_nodes {
                "so messages between nodes go through the host"
            } else {
                "which matters only between nodes"
            };
            let finding = format!("GPU-aware MPI: {}, {cost}", survey.gpu_aware);
            verdicts.push((
                spans_nodes,
                Verdict { topic: Topic::GpuAwareOff, finding, remedy: survey.gpu_aware.remedy.clone() },
            ));
        }
    }
    if let Some(reasons) = &layout.why_no_gpu {
        job.say(format!("No GPU ({reasons})"))?;
    }

    let mut problems = 0;
    for (is_costly, Verdict { topic, finding, remedy }) in verdicts {
        let is_problem = is_costly && !job.flags().accept.contains(&topic);
        let severity = if is_problem { "problem" } else { "note" };
        job.say(format!("{severity} [{topic}]: {finding}\n    fix: {remedy}"))?;
        let record = Record::new("verdict").with("severity", severity).with("topic", topic.to_string());
        job.write(&record.with("finding", finding).with("remedy", remedy))?;
        if is_problem {
            problems += 1;
            job.fail();
        }
    }
    Ok(problems)
}

/// In-process ranks share a GPU only when `--ranks` asks for that.
fn is_by_design<B: Backend>(job: &Job<B>, verdict: &Verdict) -> bool {
    job.comm().is_in_process() && verdict.topic == Topic::SharedGpu
}

/// Such as `ipc to 1-3, gpu-aware to 4-7`.
fn routes_to_peers<B: Backend>(job: &Job<B>) -> String {
    let peers = (0..job.comm().size()).filter(|&peer| peer != job.comm().rank());
    let by_route = peers.into_group_map_by(|&peer| job.router.route_to(peer));
    let text =
        by_route.into_iter().sorted().map(|(route, peers)| format!("{route} to {}", format_list(&peers))).join(", ");
    or_dash(text)
}

fn or_dash(text: String) -> String {
    if text.is_empty() { "-".into() } else { text }
}

fn rank_table(layout: &Layout, routes: Vec<String>) -> String {
    let rows = layout.views.iter().zip(&layout.seats).zip(routes).enumerate().map(|(rank, ((view, seat), routes))| {
        let gpu = seat.device.as_ref().map(|gpu| (format!("{} at {}", gpu.ordinal, gpu.pci_address), gpu.uuid.clone()));
        let (gpu, uuid) = gpu.unwrap_or_default();
        let numa = format_list(&view.numa_nodes);
        [rank.to_string(), view.host.clone(), format_list(&view.cores), numa, gpu, uuid, routes].map(or_dash)
    });
    aligned(["rank", "host", "cores", "NUMA", "GPU", "UUID", "routes"], rows)
}
