//! One start of a program: where its ranks were, and what it found beside its results.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::Value;
use shakedown_backend::host::parse_list;
use shakedown_report::counted;

use super::{items, text};

/// One rank's.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Place {
    pub host: String,
    pub cores: String,
    pub numa_nodes: String,
    /// Such as `NVIDIA H200 at 0000:19:00.0`. It is empty on the CPU.
    pub gpu: String,
    pub gpu_uuid: String,
}

/// Those of its settings that change how a case is computed.
const METHOD: [&str; 10] = [
    "blas",
    "format",
    "deterministic",
    "schedule",
    "strategy",
    "portable",
    "chunk-size",
    "split-size",
    "seed",
    "gpu-map",
];

pub struct Run {
    /// Null where a file has lost it.
    pub record: Value,
    pub method: Vec<(&'static str, String)>,
    pub places: Vec<Place>,
    /// The GPUs that its ranks used, or on the CPU the cores.
    pub devices: usize,
    /// Whether ranks took turns on those.
    pub is_sharing: bool,
    /// Only a suite says so.
    pub has_ended: bool,
    pub verdicts: Vec<Value>,
    pub gpu_aware_mpi: String,
    /// The times of a search's right schedules, by type.
    pub schedule_seconds: BTreeMap<String, Vec<f64>>,
}

impl Run {
    pub fn new(record: Value) -> Self {
        let place = |rank: &Value| {
            let gpu = [&rank["device"]["name"], &rank["device"]["pci_address"]]
                .into_iter()
                .filter_map(Value::as_str)
                .join(" at ");
            let [host, cores, gpu_uuid] = [&rank["host"], &rank["cores"], &rank["device"]["uuid"]].map(text);
            Place { host, cores, numa_nodes: items(&rank["numa_nodes"]).iter().join(","), gpu, gpu_uuid }
        };
        let places = items(&record["ranks"]).iter().map(place).collect_vec();
        let (devices, wanted) = if places.iter().any(|place| !place.gpu.is_empty()) {
            (places.iter().unique_by(|place| (&place.host, &place.gpu_uuid)).count(), places.len())
        } else {
            let lists = places.iter().map(|place| (&place.host, &place.cores)).unique();
            let cores = lists.flat_map(|(host, list)| parse_list(list).into_iter().map(move |core| (host, core)));
            let threads = places.len().saturating_mul(record["threads"].as_u64().unwrap_or(1) as usize);
            (cores.unique().count().min(threads), threads)
        };
        let (verdicts, gpu_aware_mpi, schedule_seconds) = Default::default();
        let is_sharing = places.len() > 1 && devices < wanted;
        let settings =
            METHOD.into_iter().map(|name| (name, &record["config"][name])).chain([("threads", &record["threads"])]);
        let method = settings.filter(|(_, value)| !value.is_null()).map(|(name, value)| (name, text(value))).collect();
        Self {
            record,
            method,
            places,
            devices,
            is_sharing,
            has_ended: false,
            verdicts,
            gpu_aware_mpi,
            schedule_seconds,
        }
    }

    /// The name of the suite, if this is a suite's own run.
    pub fn suite(&self) -> Option<&str> {
        self.record["suite"].as_str()
    }

    /// Such as `2 GPUs` or `8 cores`.
    pub fn hardware(&self) -> String {
        counted(self.devices, if self.places.iter().all(|place| place.gpu.is_empty()) { "core" } else { "GPU" })
    }
}

/// What runs were made with: each aspect, and its distinct values.
pub fn environment<'a>(runs: &'a [Run]) -> IndexMap<&'static str, Vec<String>> {
    let field = |name: &'static str| move |run: &'a Run| vec![text(&run.record[name])];
    let of_ranks = |part: fn(&Place) -> &String| move |run: &'a Run| run.places.iter().map(part).cloned().collect();
    let version = |run: &Run| {
        let parts = [&run.record["version"], &run.record["commit"]];
        vec![parts.into_iter().filter_map(Value::as_str).join(", commit ")]
    };
    let variables = |run: &Run| {
        let variables = run.record["variables"].as_object().into_iter().flatten();
        variables.map(|(name, value)| format!("{name}={}", text(value))).collect()
    };
    type Values<'a, 'f> = &'f dyn Fn(&'a Run) -> Vec<String>;
    let aspects: [(_, Values); 11] = [
        ("hosts", &of_ranks(|place| &place.host)),
        ("CPU", &field("cpu")),
        ("GPU", &|run| items(&run.record["ranks"]).iter().map(|rank| text(&rank["device"]["name"])).collect()),
        ("backend", &field("backend")),
        ("driver", &field("driver")),
        ("MPI", &field("mpi_library")),
        ("GPU-aware MPI", &|run| vec![run.gpu_aware_mpi.clone()]),
        ("modules", &|run| items(&run.record["modules"]).iter().map(text).collect()),
        ("variables", &variables),
        ("system", &field("system")),
        ("Shakedown", &version),
    ];
    let distinct = |values: Values<'a, '_>| runs.iter().flat_map(values).filter(|it| !it.is_empty()).unique().collect();
    aspects.into_iter().map(|(name, values)| (name, distinct(values))).collect()
}
