//! A program's life: starting its ranks, and ending them all with the right status.

use std::ffi::OsString;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use shakedown_backend::{Error, Result};
use shakedown_comm::launch::Launch;
use shakedown_comm::{Comm, threads};

use crate::dry_run::dry_run;
use crate::exit::{CHECK_FAILED, status_of};
use crate::settings::{Request, Settings, resolve};
use crate::{MiniApp, devices, signals, start};

/// How long a failing rank that stays silent leaves for another to report, since its own exit ends the job.
const TIME_TO_REPORT: Duration = Duration::from_secs(3);

static FIRST_PANIC: OnceLock<String> = OnceLock::new();

/// The whole `main` of a mini-app.
pub fn main<A: MiniApp>() -> ExitCode {
    main_with::<A>(std::env::args_os().collect()).into()
}

/// The same with other arguments, the first of which is the program's name. Returns the exit status.
pub fn main_with<A: MiniApp>(arguments: Vec<OsString>) -> u8 {
    // A panic is caught and reported as an error, once for the job.
    std::panic::set_hook(Box::new(|panic| _ = panic.location().map(|place| FIRST_PANIC.set(place.to_string()))));
    let launch = Launch::detect();
    let is_first = launch.as_ref().is_none_or(|launch| launch.rank == 0);
    signals::watch(A::NAME, is_first);
    let request = caught(|| resolve::<A>(&arguments));
    let outcome = match (request, launch) {
        (Ok(Request::Print(text)), _) => print(is_first, &text),
        (Ok(Request::Run(settings)), _) if settings.common.dry_run || settings.common.describe.is_some() => {
            dry_run(&settings).and_then(|text| print(is_first, &text))
        }
        (Ok(Request::Run(settings)), None) => caught(|| run_alone(&settings)),
        (Ok(Request::Run(settings)), Some(launch)) => run_launched(Ok(*settings), &launch),
        (Err(error), Some(launch)) => run_launched::<A>(Err(error), &launch),
        (Err(error), None) => Err(error),
    };
    // Without MPI running, ranks cannot agree. They all get here for the same reason, so the first speaks for them.
    outcome.unwrap_or_else(|error| {
        if !is_first {
            std::thread::sleep(TIME_TO_REPORT);
        }
        complain::<A>(&error)
    })
}

fn caught<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Error::from_panic(panic)))
}

fn print(is_first: bool, text: &str) -> Result<u8> {
    if is_first {
        std::io::stdout().write_all(text.as_bytes())?;
    }
    Ok(0)
}

fn complain<A: MiniApp>(error: &Error) -> u8 {
    let place = FIRST_PANIC.get().map(|place| format!(" (at {place})")).unwrap_or_default();
    let _ = std::io::stderr().write_all(format!("{}: error: {error}{place}\n", A::NAME).as_bytes());
    status_of(error)
}

/// The exit status of a job that ends in step, or else the error with which this rank must end it.
fn conclude<A: MiniApp>(comm: &Comm, work: impl FnOnce() -> Result<bool>) -> Result<u8> {
    match caught(work) {
        Ok(all_passed) => Ok(if all_passed { 0 } else { CHECK_FAILED }),
        Err(error) if comm.is_common_error(&error) || comm.size() == 1 => {
            let status = if comm.is_lead() { complain::<A>(&error) } else { status_of(&error) };
            comm.barrier().map(|()| status)
        }
        Err(error) => Err(error.within(format!("rank {} on {}", comm.rank(), shakedown_backend::host::name()))),
    }
}

fn run_alone<A: MiniApp>(settings: &Settings<A>) -> Result<u8> {
    static REPORTING: Mutex<()> = Mutex::new(());
    let ranks = settings.ranks_alone(devices::look_for_gpus(settings.common.backend).map_or(0, |(_, gpus)| gpus.len()));
    // The ranks share one pool.
    let cores = shakedown_backend::host::cores().len();
    start::start_thread_pool(settings.common.threads.map_or(cores, |each| (each * ranks).min(cores.max(each))));
    let statuses = threads::run(ranks, settings.common.comm_options(), |comm| {
        conclude::<A>(&comm, || start::run_rank(settings, &comm)).unwrap_or_else(|error| {
            if !comm.claim_failure_report() {
                std::thread::sleep(TIME_TO_REPORT);
            }
            let _only_the_first = REPORTING.lock();
            // Exit handlers could wait on the other ranks, or on a stuck GPU.
            signal_hook::low_level::exit(complain::<A>(&error).into())
        })
    });
    Ok(statuses[0])
}

#[cfg(feature = "mpi")]
fn run_launched<A: MiniApp>(settings: Result<Settings<A>>, launch: &Launch) -> Result<u8> {
    if let Ok(Settings { common, .. }) = &settings {
        devices::start_before_mpi(common.backend);
    }
    let options = settings.as_ref().map(|settings| settings.common.comm_options()).unwrap_or_default();
    let (world, comm) = shakedown_comm::mpi::World::start(options)?;
    if let Some(tasks) = launch.tasks.filter(|&tasks| tasks > 1 && comm.size() == 1) {
        world.finish()?;
        return Err(Error::input(format!(
            "this is one of {tasks} tasks ({}), but MPI sees it alone: launch it with the mpirun of {}, \
             or give srun the right --mpi= (pmix, pmi2 or cray_shasta)",
            launch.evidence,
            shakedown_comm::mpi::library()
        )));
    }
    match conclude::<A>(&comm, || start::run_rank(&comm.agree(settings)?, &comm)) {
        Ok(status) => {
            signals::settle(status);
            world.finish().map(|()| status)
        }
        Err(error) => {
            signals::settle(status_of(&error));
            if comm.claim_failure_report() {
                complain::<A>(&error);
            } else {
                std::thread::sleep(TIME_TO_REPORT);
            }
            world.abort(status_of(&error))
        }
    }
}

#[cfg(not(feature = "mpi"))]
fn run_launched<A: MiniApp>(settings: Result<Settings<A>>, launch: &Launch) -> Result<u8> {
    if launch.rank == 0 && launch.tasks == Some(1) {
        return caught(|| run_alone(&settings?));
    }
    Err(Error::input(format!(
        "this is one of several launched tasks ({} is set), but it was built without MPI, so each would run alone: \
         rebuild with `cargo build --release --features mpi`, or leave out the launcher and pass --ranks N",
        launch.evidence
    )))
}
