//! Ranks that an MPI launcher started.
//!
//! This uses the `mpi` crate's raw interface: its safe one takes no device pointers, and finalizes when dropped, which
//! would hang a job in which one rank has failed.

use std::ffi::c_int;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::time::Duration;

use mpi::ffi;
use shakedown_backend::{BackendKind, Buffer, Error, Result};

use crate::comm::Direction;
use crate::gpu_aware::{self, Signals};
use crate::transport::{Persistent, Request, Tag, Transport, tags, wrong_length};
use crate::watchdog::Watchdog;
use crate::{Comm, CommOptions, planted};

macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: MPI is running, on this thread. Buffers outlive their requests, and outputs point to locals.
        check(stringify!($function), unsafe { ffi::$function($($argument),*) })
    };
}

fn check(function: &str, status: c_int) -> Result<()> {
    if status == ffi::MPI_SUCCESS as c_int {
        return Ok(());
    }
    let (mut text, mut length) = ([0u8; ffi::MPI_MAX_ERROR_STRING as usize], 0);
    // SAFETY: the text has the room that MPI asks for.
    unsafe { ffi::MPI_Error_string(status, text.as_mut_ptr().cast(), &mut length) };
    Err(Error::runtime(format!("{function}: {}", String::from_utf8_lossy(&text[..length as usize]))))
}

/// The MPI library's name and version. This works before MPI starts.
pub fn library() -> String {
    let text = mpi::environment::library_version().unwrap_or_default();
    let headline = text.split(['\n', '\0', ',']).next().unwrap_or_default();
    headline.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// MPI between its start and its end.
pub struct World {
    universe: ManuallyDrop<mpi::environment::Universe>,
    rank: usize,
    limit: Duration,
}

impl World {
    /// Starts MPI, and connects to all ranks.
    pub fn start(options: CommOptions) -> Result<(Self, Comm)> {
        gpu_aware::check_before_start(&Signals::of_process(library(), None))?;
        // Launchers start ranks one by one, so a short --timeout must not count here.
        let (limit, start) = (options.patience.limit, || mpi::initialize_with_threading(mpi::Threading::Funneled));
        let started = Watchdog::guard_collective("at the start".into(), limit.max(Duration::from_secs(60)), start)?;
        let universe = ManuallyDrop::new(started.ok_or_else(|| Error::runtime("MPI has been started already"))?.0);
        call!(MPI_Comm_set_errhandler(ffi::RSMPI_COMM_WORLD, ffi::RSMPI_ERRORS_RETURN))?;
        call!(MPI_Comm_set_errhandler(ffi::RSMPI_COMM_SELF, ffi::RSMPI_ERRORS_RETURN))?;
        let (mut rank, mut size) = (0, 0);
        call!(MPI_Comm_rank(ffi::RSMPI_COMM_WORLD, &mut rank))?;
        call!(MPI_Comm_size(ffi::RSMPI_COMM_WORLD, &mut size))?;
        let (rank, size, watchdog) = (rank as usize, size as usize, Watchdog::start(format!("rank {rank}"), limit)?);
        Ok((Self { universe, rank, limit }, Comm::new(MpiTransport { rank, size, watchdog }, options, false)))
    }

    /// Ends MPI, together with every other rank.
    pub fn finish(self) -> Result<()> {
        planted::strike(self.rank, planted::END);
        let end = || drop(ManuallyDrop::into_inner(self.universe));
        Watchdog::guard_collective(format!("rank {}, at the end", self.rank), self.limit, end)
    }

    /// Ends every rank.
    pub fn abort(self, status: u8) -> ! {
        // MPICH's launcher drops output that it has not yet forwarded, such as the reason for the abort.
        std::thread::sleep(Duration::from_millis(500));
        let _ = call!(MPI_Abort(ffi::RSMPI_COMM_WORLD, status.into()));
        std::process::exit(status.into())
    }
}

/// The library's own answer to whether it takes this backend's pointers, if it has a safe way to ask.
pub(crate) fn query_gpu_support(kind: BackendKind) -> Option<(&'static str, bool)> {
    let (process, cuda) = (libloading::os::unix::Library::this(), kind == BackendKind::Cuda);
    // SAFETY: MPI is running, and the signatures are those of Open MPI's mpi-ext.h and MPICH's mpi.h.
    unsafe {
        // MPICH has these names too, but before 4.0 they abort.
        if library().contains("Open MPI") {
            let name = if cuda { "MPIX_Query_cuda_support" } else { "MPIX_Query_rocm_support" };
            return Some((name, process.get::<unsafe extern "C" fn() -> c_int>(name).ok()?() != 0));
        }
        let (name, mut answer) = ("MPIX_GPU_query_support", 0);
        let query = process.get::<unsafe extern "C" fn(c_int, *mut c_int) -> c_int>(name).ok()?;
        (query(if cuda { 0 } else { 2 }, &mut answer) == 0).then_some((name, answer != 0))
    }
}

struct MpiTransport {
    rank: usize,
    size: usize,
    watchdog: Watchdog,
}

impl Transport for MpiTransport {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn send(&self, bytes: Buffer<u8>, to: usize, tag: Tag) -> Result<Box<dyn Request>> {
        let (data, count, mut request) = (bytes.as_ptr().cast(), bytes.len() as c_int, MaybeUninit::uninit());
        let (to, tag, handle) = (to as c_int, tag.into(), request.as_mut_ptr());
        call!(MPI_Isend(data, count, ffi::RSMPI_UINT8_T, to, tag, ffi::RSMPI_COMM_WORLD, handle))?;
        Ok(Box::new(MpiRequest { request, bytes: Some(bytes), receiving_from: None }))
    }

    fn receive(&self, bytes: Buffer<u8>, from: usize, tag: Tag) -> Result<Box<dyn Request>> {
        let (data, count, mut request) = (bytes.as_ptr().cast(), bytes.len() as c_int, MaybeUninit::uninit());
        let (tag, handle) = (tag.into(), request.as_mut_ptr());
        call!(MPI_Irecv(data, count, ffi::RSMPI_UINT8_T, from as c_int, tag, ffi::RSMPI_COMM_WORLD, handle))?;
        Ok(Box::new(MpiRequest { request, bytes: Some(bytes), receiving_from: Some(from) }))
    }

    fn persistent(
        &self,
        direction: Direction,
        bytes: Buffer<u8>,
        peer: usize,
        tag: Tag,
    ) -> Option<Result<Box<dyn Persistent>>> {
        let (data, count, mut request) = (bytes.as_ptr().cast(), bytes.len() as c_int, MaybeUninit::uninit());
        let (rank, tag, handle) = (peer as c_int, tag.into(), request.as_mut_ptr());
        let made = match direction {
            Direction::Send => {
                call!(MPI_Send_init(data, count, ffi::RSMPI_UINT8_T, rank, tag, ffi::RSMPI_COMM_WORLD, handle))
            }
            Direction::Receive => {
                call!(MPI_Recv_init(data, count, ffi::RSMPI_UINT8_T, rank, tag, ffi::RSMPI_COMM_WORLD, handle))
            }
        };
        let message =
            MpiRequest { request, bytes: None, receiving_from: (direction == Direction::Receive).then_some(peer) };
        Some(made.map(|()| Box::new(MpiPersistent { message, bytes }) as _))
    }

    fn exchange(&self, outgoing: &Buffer<u8>, incoming: &Buffer<u8>, peer: usize) -> Option<Result<()>> {
        let (from, to, count) = (outgoing.as_ptr().cast(), incoming.as_ptr().cast(), outgoing.len() as c_int);
        let (rank, tag) = (peer as c_int, tags::COLLECTIVE.into());
        Some(self.watchdog.guard(peer, || {
            call!(MPI_Sendrecv(
                from,
                count,
                ffi::RSMPI_UINT8_T,
                rank,
                tag,
                to,
                count,
                ffi::RSMPI_UINT8_T,
                rank,
                tag,
                ffi::RSMPI_COMM_WORLD,
                ffi::RSMPI_STATUS_IGNORE
            ))
        }))
    }

    /// A message this short goes without waiting for its receiver, and Open MPI's blocking call is the faster for it.
    fn send_last(&self, bytes: Buffer<u8>, to: usize, tag: Tag) -> Result<Option<Box<dyn Request>>> {
        const SHORT_BYTES: usize = 4096;
        if bytes.len() > SHORT_BYTES {
            return self.send(bytes, to, tag).map(Some);
        }
        let (data, count) = (bytes.as_ptr().cast(), bytes.len() as c_int);
        let send = || call!(MPI_Send(data, count, ffi::RSMPI_UINT8_T, to as c_int, tag.into(), ffi::RSMPI_COMM_WORLD));
        self.watchdog.guard(to, send).map(|()| None)
    }

    fn probe(&self, tag: Tag) -> Result<Option<usize>> {
        let (mut found, mut status) = (0, MaybeUninit::zeroed());
        call!(MPI_Iprobe(ffi::RSMPI_ANY_SOURCE, tag.into(), ffi::RSMPI_COMM_WORLD, &mut found, status.as_mut_ptr()))?;
        // SAFETY: a status is plain integers, and started as zeros.
        Ok((found != 0).then(|| unsafe { status.assume_init() }.MPI_SOURCE as usize))
    }
}

struct MpiRequest {
    /// Written by MPI when the message was posted.
    request: MaybeUninit<ffi::MPI_Request>,
    /// Held until the message is complete.
    bytes: Option<Buffer<u8>>,
    receiving_from: Option<usize>,
}

impl Request for MpiRequest {
    fn is_complete(&mut self) -> Result<bool> {
        let (mut done, mut status, mut count) = (0, MaybeUninit::uninit(), 0);
        call!(MPI_Test(self.request.as_mut_ptr(), &mut done, status.as_mut_ptr()))?;
        if done != 0
            && let Some(bytes) = self.bytes.take()
            && let Some(sender) = self.receiving_from
        {
            call!(MPI_Get_count(status.as_ptr(), ffi::RSMPI_UINT8_T, &mut count))?;
            if count as usize != bytes.len() {
                return Err(wrong_length(sender, bytes.len(), count as usize));
            }
        }
        Ok(done != 0)
    }
}

impl Drop for MpiRequest {
    fn drop(&mut self) {
        // Only a failing job drops an unfinished message. MPI may still use the memory.
        std::mem::forget(self.bytes.take());
    }
}

struct MpiPersistent {
    message: MpiRequest,
    bytes: Buffer<u8>,
}

impl Request for MpiPersistent {
    fn is_complete(&mut self) -> Result<bool> {
        self.message.is_complete()
    }
}

impl Persistent for MpiPersistent {
    fn start(&mut self) -> Result<()> {
        self.message.bytes = Some(self.bytes.clone());
        call!(MPI_Start(self.message.request.as_mut_ptr()))
    }
}

impl Drop for MpiPersistent {
    fn drop(&mut self) {
        let _ = call!(MPI_Request_free(self.message.request.as_mut_ptr()));
    }
}
