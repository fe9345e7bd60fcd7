//! What each rank does before and after the mini-app itself.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use itertools::Itertools;
use shakedown_backend::cpu::Cpu;
use shakedown_backend::gpu::{GpuOptions, Runtime};
use shakedown_backend::{Backend, Error, Result, host};
use shakedown_comm::placement::Topic;
use shakedown_comm::{Comm, RouteSurvey, Router};
use shakedown_report::{FORMAT, Record, ResultsFile};

use crate::settings::Settings;
use crate::{AnyJob, COMMIT, Job, Layout, MiniApp, Rank, VERSION, devices};

/// Returns whether every check passed.
pub(crate) fn run_rank<A: MiniApp>(settings: &Settings<A>, comm: &Comm) -> Result<bool> {
    let common = &settings.common;
    comm.agree(settings.check_ranks(comm.size()))?;
    let results = comm.on_lead(|| match &common.output {
        Some(_) if common.prints_records() => Ok(Some(ResultsFile::standard_output())),
        path => path.as_deref().map(ResultsFile::append_to).transpose().map_err(Error::input),
    })?;
    let (backend, seat, layout) = devices::take_seats(comm, common)?;
    let threads = common.threads.unwrap_or(seat.core_share);
    start_thread_pool(comm, common.threads, threads);
    let rank = Rank::new(A::NAME, comm, common, backend, seat, layout, results.flatten());
    comm.on_lead(|| rank.layout().map_or(Ok(()), |layout| introduce(settings, &rank, layout, threads)))?;

    let options = common.route_options();
    let Some(device) = rank.seat().device.clone() else {
        let cpu = Cpu::new(threads);
        let job = Job { rank: &rank, router: Router::on_cpu(comm, &cpu, rank.seat(), options)?, backend: cpu };
        return wind_up(&job, settings.app.run(AnyJob::Cpu(&job)));
    };
    let gpu_options = GpuOptions { patience: comm.patience(), portable: common.portable };
    let gpu = comm.agree(Runtime::load(backend).and_then(|runtime| runtime.open(device, gpu_options)))?;
    let survey = RouteSurvey::new(comm, &gpu, rank.seat(), options)?;
    let job = Job { rank: &rank, router: survey.router(comm, &gpu, options)?, backend: gpu };
    if let Some(blocked) = survey.blocked_ipc(comm)? {
        rank.warn_of(&blocked, 0);
    }
    wind_up(&job, settings.app.run(AnyJob::Gpu(&job, &survey)))
}

fn wind_up<B: Backend>(job: &Job<B>, outcome: Result<()>) -> Result<bool> {
    outcome?;
    job.router.release()?;
    job.comm().all_reduce(!job.has_failed(), |a, b| a && b)
}

/// In-process ranks share one pool.
fn start_thread_pool(comm: &Comm, asked: Option<usize>, each: usize) {
    let cores = host::cores().len();
    let total = match asked {
        _ if !comm.is_in_process() => each,
        Some(asked) => (asked * comm.size()).min(cores.max(asked)),
        None => cores,
    };
    // Fails only if another rank of this process came first.
    let _ = rayon::ThreadPoolBuilder::new().num_threads(total).build_global();
}

fn mpi_library(comm: &Comm) -> Option<String> {
    #[cfg(feature = "mpi")]
    let library = Some(shakedown_comm::mpi::library());
    #[cfg(not(feature = "mpi"))]
    let library = None;
    library.filter(|_| !comm.is_in_process())
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Writes the run record, the three header lines, and any warnings about the launch.
fn introduce<A: MiniApp>(settings: &Settings<A>, rank: &Rank, layout: &Layout, threads: usize) -> Result<()> {
    let (library, driver) = (mpi_library(rank.comm()), Runtime::load(layout.backend).and_then(Runtime::version).ok());
    let places = layout.views.iter().zip(&layout.seats).enumerate().map(|(number, (view, seat))| {
        let device = seat.device.as_ref().map(|device| {
            Record::default().with_fields(device).with("near_cores", host::format_list(&device.near_cores))
        });
        let place = Record::default()
            .with("rank", number)
            .with("host", &view.host)
            .with("cores", host::format_list(&view.cores));
        place.with("numa_nodes", &view.numa_nodes).with("device", device)
    });
    let record = Record::new("run")
        .with("format", FORMAT)
        .with("app", A::NAME)
        .with("command", &settings.command_line)
        .with("version", VERSION)
        .with("commit", COMMIT)
        .with("unix_time", SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs())
        .with("config", settings.resolved.iter().map(|(key, (value, _))| (key, value)).collect::<BTreeMap<_, _>>())
        .with("backend", layout.backend)
        .with("driver", &driver)
        .with("mpi_library", &library)
        .with("threads", threads)
        .with("ranks", places.collect_vec());
    rank.write(&record)?;

    let gpus =
        layout.views.iter().zip(&layout.seats).filter_map(|(view, seat)| Some((&view.host, seat.device.as_ref()?)));
    let gpus = gpus
        .unique_by(|(host, device)| (*host, &device.uuid))
        .map(|(_, device)| &device.name)
        .sorted()
        .dedup_with_count();
    let devices = match (&driver, &layout.why_no_gpu) {
        (Some(driver), _) => {
            format!(": {} ({driver})", gpus.map(|(count, name)| format!("{count} x {name}")).join(", "))
        }
        (None, Some(_)) => " (auto found no GPU)".into(),
        (None, None) => String::new(),
    };
    let (size, nodes) = (layout.views.len(), layout.views.iter().map(|view| &view.host).unique().count());
    let ranks = match library {
        Some(library) => format!("{} on {} ({library})", counted(size, "MPI rank"), counted(nodes, "node")),
        None => counted(size, "in-process rank"),
    };
    rank.say(format!("% {} {VERSION}, commit {COMMIT}", A::NAME))?;
    rank.say(format!("% input: {}", settings.command_line.join(" ")))?;
    rank.say(format!("% {ranks}, {} each, backend {}{devices}", counted(threads, "thread"), layout.backend))?;

    // Unbound ranks are mpirun's default, and divide their cores, so only `shakedown doctor` mentions them.
    let verdicts = || layout.verdicts.iter().filter(|verdict| verdict.topic != Topic::OverlappingCores);
    for verdict in verdicts().unique_by(|verdict| verdict.topic) {
        rank.warn_of(verdict, verdicts().filter(|other| other.topic == verdict.topic).count() - 1);
    }
    Ok(())
}
