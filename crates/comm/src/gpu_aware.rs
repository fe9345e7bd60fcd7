//! Whether the MPI library takes device pointers. It is asked, never tried: a wrong guess is a crash.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use shakedown_backend::{BackendKind, Error, Result};

use crate::Comm;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    No,
    Unknown,
    Yes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Support {
    pub answer: Answer,
    pub evidence: String,
    /// What would turn the answer into yes.
    pub remedy: String,
}

impl Display for Support {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", ["no", "unknown", "yes"][self.answer as usize], self.evidence)
    }
}

/// Everything that the answer is worked out from.
#[derive(Debug, Default)]
pub struct Signals {
    pub library: String,
    /// The library's query function, and what it said.
    pub query: Option<(&'static str, bool)>,
    pub environment: BTreeMap<String, String>,
    /// The file names of the loaded shared libraries.
    pub loaded: BTreeSet<String>,
}

impl Signals {
    pub fn of_process(library: String, query: Option<(&'static str, bool)>) -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
        let loaded =
            String::from_utf8_lossy(&maps).lines().filter_map(|line| Some(line.rsplit_once('/')?.1.into())).collect();
        Self { library, query, environment: std::env::vars_os().map(|(k, v)| (text(k), text(v))).collect(), loaded }
    }

    fn is_on(&self, variable: &str) -> bool {
        self.environment.get(variable).is_some_and(|value| value.trim() == "1")
    }

    fn has_loaded(&self, prefix: &str) -> bool {
        self.loaded.iter().any(|name| name.starts_with(prefix))
    }

    fn is_cray(&self) -> bool {
        self.library.contains("CRAY MPICH")
    }
}

const CRAY_SWITCH: &str = "MPICH_GPU_SUPPORT_ENABLED";
const LINK_THE_GTL: &str = "load the craype-accel module for your GPU and rebuild, so that the GTL library is linked";
const VOUCH: &str = "if you know that this MPI takes device pointers, pass --gpu-aware-mpi yes";

/// Catches a setting on which Cray MPICH would abort while starting.
pub fn check_before_start(signals: &Signals) -> Result<()> {
    if signals.is_cray() && signals.is_on(CRAY_SWITCH) && !signals.has_loaded("libmpi_gtl") {
        return Err(Error::input(format!(
            "{CRAY_SWITCH}=1, but this program was built without Cray's GPU transport layer (libmpi_gtl): \
             {LINK_THE_GTL}, or set {CRAY_SWITCH}=0"
        )));
    }
    Ok(())
}

/// One rank's answer.
pub fn judge(signals: &Signals, kind: BackendKind) -> Support {
    let support =
        |answer, evidence: &str, remedy: &str| Support { answer, evidence: evidence.into(), remedy: remedy.into() };
    let (gtl, ucx, mvapich) = match kind {
        BackendKind::Hip => ("libmpi_gtl_hsa", "libuct_rocm", "MV2_USE_ROCM"),
        _ => ("libmpi_gtl_cuda", "libuct_cuda", "MV2_USE_CUDA"),
    };
    if signals.is_cray() {
        return match (signals.has_loaded(gtl), signals.is_on(CRAY_SWITCH)) {
            (true, true) => support(Answer::Yes, &format!("{CRAY_SWITCH}=1 and {gtl} is loaded"), ""),
            (true, false) => support(Answer::No, &format!("{CRAY_SWITCH} is not 1"), &format!("set {CRAY_SWITCH}=1")),
            (false, _) => support(
                Answer::No,
                &format!("{gtl} is not loaded"),
                &format!("{LINK_THE_GTL}, and set {CRAY_SWITCH}=1"),
            ),
        };
    }
    if signals.library.contains("Spectrum") || signals.environment.contains_key("JSM_NAMESPACE_RANK") {
        let remedy = "launch with jsrun --smpiargs=\"-gpu\", and pass --gpu-aware-mpi yes";
        return support(Answer::Unknown, "Spectrum MPI cannot be asked whether -gpu was given", remedy);
    }
    if signals.library.contains("MVAPICH2") {
        return match signals.is_on(mvapich) {
            true => support(Answer::Unknown, &format!("{mvapich}=1 does not prove a GPU build"), VOUCH),
            false => {
                support(Answer::No, &format!("{mvapich} is not 1"), &format!("use MVAPICH2-GDR, and set {mvapich}=1"))
            }
        };
    }
    let Some((function, said_yes)) = signals.query else {
        return support(Answer::Unknown, &format!("{} has no way to ask about {kind}", signals.library), VOUCH);
    };
    if !said_yes {
        let remedy = format!("use an MPI that was built with {kind} support, and has it switched on");
        return support(Answer::No, &format!("{function} says no"), &remedy);
    }
    let open_mpi_major =
        signals.library.strip_prefix("Open MPI v").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    match open_mpi_major {
        Some(_) if signals.has_loaded(ucx) => {
            support(Answer::Yes, &format!("{function} says yes, and {ucx} is loaded"), "")
        }
        Some(_) if signals.has_loaded("libucp") => {
            support(Answer::Unknown, &format!("{function} says yes, but UCX has not loaded {ucx}"), VOUCH)
        }
        Some(..5) => {
            support(Answer::Unknown, &format!("before Open MPI 5, {function} tells only how it was built"), VOUCH)
        }
        _ => support(Answer::Yes, &format!("{function} says yes"), ""),
    }
}

/// The job's answer, which is that of the least sure rank. The user's word settles an unknown, or switches it off.
pub fn detect(comm: &Comm, kind: BackendKind, declared: Option<bool>) -> Result<Support> {
    let mut mine = Support {
        answer: Answer::No,
        evidence: "the ranks are threads".into(),
        remedy: "start with mpirun or srun".into(),
    };
    #[cfg(feature = "mpi")]
    if !comm.is_in_process() {
        mine = judge(&Signals::of_process(crate::mpi::library(), crate::mpi::query_gpu_support(kind)), kind);
    }
    match (declared, mine.answer) {
        (Some(false), _) => {
            let remedy = format!("leave out --gpu-aware-mpi no, to ask the library about {kind}");
            mine = Support { answer: Answer::No, evidence: "--gpu-aware-mpi no".into(), remedy };
        }
        (Some(true), Answer::Unknown) => {
            mine = Support { answer: Answer::Yes, evidence: "--gpu-aware-mpi yes".into(), ..mine }
        }
        _ => {}
    }
    comm.all_reduce(mine, |left, right| if right.answer < left.answer { right } else { left })
}

#[cfg(test)]
mod tests {
    use BackendKind::{Cuda, Hip};

    use super::*;

    const CRAY: &str = "MPI VERSION : CRAY MPICH version 8.1.28.2 (ANL base 3.4a2)";

    fn signals(library: &str, query: Option<bool>, switched_on: &[&str], loaded: &[&str]) -> Signals {
        Signals {
            library: library.into(),
            query: query.map(|answer| ("the query", answer)),
            environment: switched_on.iter().map(|name| (name.to_string(), "1".into())).collect(),
            loaded: loaded.iter().map(|name| name.to_string()).collect(),
        }
    }

    #[test]
    fn each_library_is_judged_by_its_own_signal() {
        let cases = [
            (signals(CRAY, None, &[CRAY_SWITCH], &["libmpi_gtl_hsa.so.0"]), Hip, Answer::Yes),
            (signals(CRAY, None, &[CRAY_SWITCH], &["libmpi_gtl_hsa.so.0"]), Cuda, Answer::No),
            (signals(CRAY, Some(true), &[], &["libmpi_gtl_cuda.so.0"]), Cuda, Answer::No),
            (signals("Open MPI v5.0.7", Some(true), &[], &[]), Cuda, Answer::Yes),
            (signals("Open MPI v5.0.7", Some(true), &[], &["libucp.so.0"]), Cuda, Answer::Unknown),
            (signals("Open MPI v5.0.7", Some(false), &[], &["libuct_cuda.so.0"]), Cuda, Answer::No),
            (signals("Open MPI v4.1.4", Some(true), &[], &[]), Cuda, Answer::Unknown),
            (signals("Open MPI v4.1.4", Some(true), &[], &["libucp.so.0", "libuct_cuda.so.0"]), Cuda, Answer::Yes),
            (signals("Open MPI v4.1.4", None, &[], &[]), Hip, Answer::Unknown),
            (signals("Open MPI v10.4.0", Some(true), &["JSM_NAMESPACE_RANK"], &[]), Cuda, Answer::Unknown),
            (signals("MPICH Version: 4.2.0", Some(true), &[], &[]), Hip, Answer::Yes),
            (signals("MVAPICH2 Version : 2.3.7", Some(true), &[], &[]), Cuda, Answer::No),
            (signals("MVAPICH2 Version : 2.3.7", None, &["MV2_USE_CUDA"], &[]), Cuda, Answer::Unknown),
        ];
        for (signals, kind, answer) in cases {
            let support = judge(&signals, kind);
            assert_eq!(support.answer, answer, "{signals:?}");
            assert_eq!(support.remedy.is_empty(), answer == Answer::Yes);
        }
    }

    #[test]
    fn only_crays_switch_without_the_gtl_stops_the_start() {
        assert!(check_before_start(&signals(CRAY, None, &[CRAY_SWITCH], &[])).is_err());
        assert!(check_before_start(&signals(CRAY, None, &[CRAY_SWITCH], &["libmpi_gtl_cuda.so.0"])).is_ok());
        assert!(check_before_start(&signals(CRAY, None, &[], &[])).is_ok());
        assert!(check_before_start(&signals("Open MPI v5.0.7", None, &[CRAY_SWITCH], &[])).is_ok());
    }
}
