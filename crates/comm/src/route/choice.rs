//! Finding out which routes work, and choosing one for each peer.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use shakedown_backend::cpu::{Cpu, CpuStream};
use shakedown_backend::gpu::{Gpu, GpuStream};
use shakedown_backend::{Backend, Error, Result};

use super::Router;
use super::carrier::Carrier;
use super::direct::Direct;
use super::ipc::Ipc;
use super::staged::Staged;
use crate::Comm;
use crate::gpu_aware::{self, Answer, Support};
use crate::placement::{Seat, Topic, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Route {
    /// Direct copies between the GPUs of a node.
    Ipc,
    /// Device pointers handed to MPI.
    GpuAware,
    /// Through pinned host memory.
    Staged,
    /// The CPU backend's buffers handed to MPI.
    Host,
    /// Copies between in-process ranks.
    Threads,
}

impl Route {
    /// Follows the route's name in the error for one that was asked for and cannot work.
    pub const UNAVAILABLE: &str = " is not available: ";
}

impl Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["ipc", "gpu-aware", "staged", "host", "threads"][*self as usize])
    }
}

#[derive(Clone, Copy, Debug)]
pub struct RouteOptions {
    /// The one route to use, or `None` for the best to each peer.
    pub forced: Option<Route>,
    /// The user's word on whether MPI takes device pointers.
    pub gpu_aware: Option<bool>,
    /// The size of the staged route's chunks.
    pub chunk_bytes: usize,
}

impl Default for RouteOptions {
    fn default() -> Self {
        Self { forced: None, gpu_aware: None, chunk_bytes: 1 << 20 }
    }
}

/// What works between a rank's GPU and its peers'.
pub struct RouteSurvey {
    pub gpu_aware: Support,
    /// For each other rank of this node: whether `ipc` works, or why not. Both ends have the same answer.
    pub ipc: BTreeMap<usize, Result<()>>,
    /// Whether `ipc` orders transfers on the device, rather than through the host.
    pub ipc_on_streams: bool,
    carrier: Option<Rc<Ipc<Gpu>>>,
    node_peers: Vec<usize>,
}

impl RouteSurvey {
    /// Called by every rank. It does not hand MPI a device pointer.
    pub fn new(comm: &Comm, gpu: &Gpu, seat: &Seat, options: RouteOptions) -> Result<Self> {
        let (gpu_aware, node_peers) = (gpu_aware::detect(comm, gpu.kind(), options.gpu_aware)?, node_peers(comm, seat));
        if comm.is_in_process() || comm.size() == 1 || options.forced == Some(Route::Staged) {
            return Ok(Self { gpu_aware, ipc: BTreeMap::new(), ipc_on_streams: false, carrier: None, node_peers });
        }
        // Where processes take turns on a GPU, a waiting kernel would use up its turn.
        let runs_beside_peers = seat.sharers == 1 || gpu.info().concurrent_processes == Some(true);
        let ipc_on_streams = comm.all_reduce(gpu.limits().coherent_peers && runs_beside_peers, |a, b| a && b)?;
        let (carrier, ipc) = Ipc::connect(comm, gpu, &seat.node_ranks, ipc_on_streams)?;
        Ok(Self { gpu_aware, ipc, ipc_on_streams, carrier: Some(carrier), node_peers })
    }

    /// Called by every rank. GPU-aware MPI uses IPC too within a node, and may abort where that is blocked.
    pub fn may_mpi_abort(&self, comm: &Comm) -> Result<bool> {
        comm.all_reduce(self.ipc.values().any(Result::is_err), |a, b| a || b)
    }

    /// Called by every rank. Tells the lead of the first pair of ranks on one node that cannot use `ipc`.
    pub fn blocked_ipc(&self, comm: &Comm) -> Result<Option<Verdict>> {
        let verdict = first_blocked(&self.ipc).map(|(peer, why)| Verdict {
            topic: Topic::IpcBlocked,
            finding: format!("ranks {} and {peer} cannot map each other's GPU memory ({why})", comm.rank()),
            remedy: "per-task GPU binding is the usual cause: use srun --gpus-per-node=N --gpu-bind=none, or add \
                     --gres-flags=allow-task-sharing"
                .into(),
        });
        Ok(comm.reduce(verdict, Option::or)?.flatten())
    }

    /// Called by every rank. A forced route that does not reach every peer is an error.
    pub fn router(&self, comm: &Comm, gpu: &Gpu, options: RouteOptions) -> Result<Router<GpuStream>> {
        if comm.is_in_process() || comm.size() == 1 {
            return Router::between_threads(comm, options);
        }
        let distant_peers = comm.size() - 1 - self.node_peers.len();
        let (nearby, distant) = comm.agree(choose(options.forced, &self.gpu_aware, &self.ipc, distant_peers))?;
        let mut carriers = BTreeMap::<Route, Box<dyn Carrier<GpuStream>>>::new();
        carriers.insert(Route::GpuAware, Box::new(Direct));
        let staged_to =
            self.node_peers.iter().copied().filter(|peer| *nearby.get(peer).unwrap_or(&distant) == Route::Staged);
        let staged = Staged::connect(comm, gpu, &staged_to.collect::<Vec<_>>(), options.chunk_bytes)?;
        carriers.insert(Route::Staged, Box::new(staged));
        if let Some(ipc) = &self.carrier {
            carriers.insert(Route::Ipc, Box::new(ipc.clone()));
        }
        Ok(Router { patience: comm.patience().for_gpu(), ..Router::new(comm, carriers, nearby, distant) })
    }
}

fn node_peers(comm: &Comm, seat: &Seat) -> Vec<usize> {
    seat.node_ranks.iter().copied().filter(|&peer| peer != comm.rank()).collect()
}

fn first_blocked(ipc: &BTreeMap<usize, Result<()>>) -> Option<(&usize, &Error)> {
    ipc.iter().find_map(|(peer, works)| Some((peer, works.as_ref().err()?)))
}

fn unavailable(route: Route, why: impl Display) -> Error {
    Error::input(format!("--route {route}{}{why}", Route::UNAVAILABLE))
}

/// The route to each peer of this node, and to all others.
fn choose(
    forced: Option<Route>,
    gpu_aware: &Support,
    ipc: &BTreeMap<usize, Result<()>>,
    distant_peers: usize,
) -> Result<(BTreeMap<usize, Route>, Route)> {
    let takes_pointers = gpu_aware.answer == Answer::Yes;
    match (forced, first_blocked(ipc)) {
        (Some(Route::Ipc), Some((peer, why))) => {
            Err(unavailable(Route::Ipc, format!("no IPC with rank {peer}: {why}")))
        }
        (Some(Route::Ipc), _) if distant_peers > 0 => {
            Err(unavailable(Route::Ipc, "the job spans several nodes, and --route auto uses ipc within each"))
        }
        (Some(Route::GpuAware), _) if !takes_pointers => {
            Err(unavailable(Route::GpuAware, format!("GPU-aware MPI: {gpu_aware}; {}", gpu_aware.remedy)))
        }
        (Some(route), _) => Ok((BTreeMap::new(), route)),
        // Within a node GPU-aware MPI uses IPC too, and aborts where that is blocked.
        (None, _) => Ok((
            ipc.iter().map(|(&peer, works)| (peer, if works.is_ok() { Route::Ipc } else { Route::Staged })).collect(),
            if takes_pointers { Route::GpuAware } else { Route::Staged },
        )),
    }
}

impl<S: shakedown_backend::Stream> Router<S> {
    pub(super) fn with_one_route(comm: &Comm, route: Route, carrier: impl Carrier<S> + 'static) -> Self {
        Self::new(comm, [(route, Box::new(carrier) as _)].into(), BTreeMap::new(), route)
    }

    /// For in-process ranks on any backend, or a rank that is alone. There is no choice of route.
    pub fn between_threads(comm: &Comm, options: RouteOptions) -> Result<Self> {
        match options.forced {
            Some(route) if comm.size() > 1 => Err(comm.common_error(unavailable(
                route,
                "in-process ranks copy directly, so start the ranks with mpirun or srun",
            ))),
            _ => Ok(Self::with_one_route(comm, Route::Threads, Direct)),
        }
    }
}

impl Router<CpuStream> {
    pub fn on_cpu(comm: &Comm, cpu: &Cpu, seat: &Seat, options: RouteOptions) -> Result<Self> {
        match options.forced {
            _ if comm.is_in_process() || comm.size() == 1 => Self::between_threads(comm, options),
            None => Ok(Self::with_one_route(comm, Route::Host, Direct)),
            Some(Route::Staged) => Ok(Self::with_one_route(
                comm,
                Route::Staged,
                Staged::connect(comm, cpu, &node_peers(comm, seat), options.chunk_bytes)?,
            )),
            Some(route) => Err(comm.common_error(unavailable(route, "it needs a GPU, and this job runs on the CPU"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn support(answer: Answer) -> Support {
        Support { answer, evidence: "the evidence".into(), remedy: "the remedy".into() }
    }

    fn one_blocked_peer() -> BTreeMap<usize, Result<()>> {
        [(1, Ok(())), (2, Err(Error::runtime("the cause")))].into()
    }

    #[test]
    fn auto_mixes_routes_and_trusts_only_a_clear_yes() {
        for (answer, distant) in
            [(Answer::Yes, Route::GpuAware), (Answer::Unknown, Route::Staged), (Answer::No, Route::Staged)]
        {
            let chosen = choose(None, &support(answer), &one_blocked_peer(), 4).unwrap();
            assert_eq!(chosen, ([(1, Route::Ipc), (2, Route::Staged)].into(), distant));
        }
    }

    #[test]
    fn a_forced_route_that_cannot_work_says_why() {
        let why =
            |route, answer, ipc, distant| choose(Some(route), &support(answer), &ipc, distant).unwrap_err().message;
        assert!(why(Route::Ipc, Answer::Yes, one_blocked_peer(), 0).ends_with("no IPC with rank 2: the cause"));
        assert!(why(Route::Ipc, Answer::Yes, BTreeMap::new(), 1).contains("several nodes"));
        assert!(
            why(Route::GpuAware, Answer::Unknown, BTreeMap::new(), 1).ends_with("unknown (the evidence); the remedy")
        );
    }
}
