//! What a run says about itself before its first result.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use itertools::Itertools;
use shakedown_backend::gpu::Runtime;
use shakedown_backend::{Result, host};
use shakedown_comm::Comm;
use shakedown_comm::placement::Topic;
use shakedown_report::{FORMAT, Record, counted};

use crate::settings::Settings;
use crate::{COMMIT, Layout, MiniApp, Rank, VERSION};

fn mpi_library(comm: &Comm) -> Option<String> {
    #[cfg(feature = "mpi")]
    let library = Some(shakedown_comm::mpi::library());
    #[cfg(not(feature = "mpi"))]
    let library = None;
    library.filter(|_| !comm.is_in_process())
}

/// The start of a `run` record.
pub fn run_record(app: &str, command_line: &[String]) -> Record {
    Record::new("run")
        .with("format", FORMAT)
        .with("app", app)
        .with("command", command_line)
        .with("version", VERSION)
        .with("commit", COMMIT)
        .with("unix_time", SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs())
}

/// Those that tune MPI, the network or the GPU. Launchers and sites keep secrets in others, and reports get passed around.
fn tuning_variables() -> BTreeMap<String, String> {
    const PREFIXES: [&str; 9] =
        ["MPICH_", "UCX_", "FI_", "HSA_", "OMP_", "OMPI_MCA_pml", "OMPI_MCA_btl", "OMPI_MCA_coll", "CUDA_MPS_ACTIVE"];
    let is_tuning = |name: &str| {
        PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            && !["KEY", "AUTH", "TOKEN", "UUID"].iter().any(|secret| name.to_uppercase().contains(secret))
    };
    let variables =
        std::env::vars_os().map(|(name, value)| [name, value].map(|text| text.to_string_lossy().into_owned()));
    variables.filter(|[name, _]| is_tuning(name)).map(|[name, value]| (name, value)).collect()
}

/// Writes the run record, the three header lines, and any warnings about the launch.
pub(crate) fn introduce<A: MiniApp>(
    settings: &Settings<A>,
    rank: &Rank,
    layout: &Layout,
    threads: usize,
) -> Result<()> {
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
    let modules = std::env::var("LOADEDMODULES").unwrap_or_default();
    let record = run_record(A::NAME, &settings.command_line)
        .with(
            "config",
            settings.resolved.iter().map(|(key, setting)| (key, setting.values.join(","))).collect::<BTreeMap<_, _>>(),
        )
        .with("backend", layout.backend)
        .with("driver", &driver)
        .with("mpi_library", &library)
        .with("modules", modules.split(':').filter(|name| !name.is_empty()).collect_vec())
        .with("variables", tuning_variables())
        .with("system", host::system())
        .with("cpu", host::cpu())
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
