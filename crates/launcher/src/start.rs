//! What each rank does before and after the mini-app itself.

use shakedown_backend::cpu::Cpu;
use shakedown_backend::gpu::{GpuOptions, Runtime};
use shakedown_backend::{Backend, Error, Result};
use shakedown_comm::{Comm, Route, RouteOptions, RouteSurvey, Router};
use shakedown_report::ResultsFile;

use crate::introduction::introduce;
use crate::settings::Settings;
use crate::{AnyJob, Job, MiniApp, Rank, devices};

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
    if !comm.is_in_process() {
        start_thread_pool(threads);
    }
    let rank = Rank::new(A::NAME, comm, common, backend, seat, layout, results.flatten());
    comm.on_lead(|| rank.layout().map_or(Ok(()), |layout| introduce(settings, &rank, layout, threads)))?;

    let options = common.route_options();
    let Some(device) = rank.seat().device.clone() else {
        let cpu = Cpu::new(threads);
        let cpu = comm.agree(common.blas.as_ref().map_or(Ok(cpu.clone()), |library| cpu.with_blas(library)))?;
        let job = Job { rank: &rank, router: Router::on_cpu(comm, &cpu, rank.seat(), options)?, backend: cpu };
        return wind_up(&job, settings.app.run(AnyJob::Cpu(&job)));
    };
    let gpu_options = GpuOptions { patience: comm.patience(), portable: common.portable };
    let gpu = comm.agree(Runtime::load(backend).and_then(|runtime| runtime.open(device, gpu_options)))?;
    let (options, setting) = with_environment(comm, A::GPU_AWARE_VARIABLE, options)?;
    let blame = |error: Error| match &setting {
        Some(setting) if comm.is_common_error(&error) => comm.common_error(error.within(setting)),
        _ => error,
    };
    let survey = RouteSurvey::new(comm, &gpu, rank.seat(), options).map_err(blame)?;
    let job = Job { rank: &rank, router: survey.router(comm, &gpu, options).map_err(blame)?, backend: gpu };
    if let Some(blocked) = survey.blocked_ipc(comm)? {
        rank.warn_of(&blocked, 0);
    }
    wind_up(&job, settings.app.run(AnyJob::Gpu(&job, &survey)))
}

/// Applies a program's variable for GPU-aware MPI, as the lead sees it. Also returns the setting, if it had a say.
fn with_environment(
    comm: &Comm,
    variable: Option<&str>,
    options: RouteOptions,
) -> Result<(RouteOptions, Option<String>)> {
    let is_open = options.forced.is_none() && options.gpu_aware.is_none() && !comm.is_in_process() && comm.size() > 1;
    let Some(variable) = variable.filter(|_| is_open) else { return Ok((options, None)) };
    let Some(value) = comm.broadcast(Some(std::env::var(variable).ok()))? else { return Ok((options, None)) };
    let options = match value.trim() {
        // SLATE takes an empty value as on.
        "1" | "" => RouteOptions { forced: Some(Route::GpuAware), gpu_aware: Some(true), ..options },
        "0" => RouteOptions { gpu_aware: Some(false), ..options },
        _ => return Err(comm.common_error(Error::input(format!("{variable} must be 0 or 1, not {value}")))),
    };
    Ok((options, Some(format!("{variable}={value}"))))
}

fn wind_up<B: Backend>(job: &Job<B>, outcome: Result<()>) -> Result<bool> {
    outcome?;
    job.router.release()?;
    crate::usage::report(job)?;
    job.comm().all_reduce(!job.has_failed(), |a, b| a && b)
}

/// Any parallel work before this, such as a message between in-process ranks, would start a pool of the default size.
pub(crate) fn start_thread_pool(threads: usize) {
    let started = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
    debug_assert!(started.is_ok(), "{started:?}");
}
