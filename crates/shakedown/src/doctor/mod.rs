//! `shakedown doctor`: is this job launched right, and how fast are its routes?

mod chain;
mod exchange;
mod findings;
mod host_link;

use bytesize::ByteSize;
use clap::Args;
use exchange::{Pairs, Reference};
use shakedown_backend::cpu::Cpu;
use shakedown_backend::gpu::Gpu;
use shakedown_backend::{Error, Result};
use shakedown_comm::gpu_aware::Answer;
use shakedown_comm::{Route, RouteOptions, RouteSurvey};
use shakedown_launcher::{AnyJob, Common, Job, MiniApp, Plan, values};

const EXAMPLES: &str = "Examples:
  srun -N 2 --ntasks-per-node=4 --gpus-per-node=4 shakedown doctor
  mpirun -n 2 shakedown doctor --sizes 8,64KiB,64MiB --ref y";

/// Shows each rank's place, says what is wrong with the launch and how to fix it, and measures each route.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Doctor {
    /// The message sizes to measure
    #[arg(long, value_name = "BYTES", value_delimiter = ',', value_parser = values::bytes, default_value = "8,1KiB,64KiB,1MiB,64MiB")]
    sizes: Vec<usize>,
}

impl MiniApp for Doctor {
    const NAME: &str = "doctor";

    fn plan(&self, _: &Common) -> Result<Plan> {
        if let Some(size) = self.sizes.iter().find(|size| !(1..=1 << 30).contains(*size)) {
            return Err(Error::input(format!("--sizes must be from 1 B to 1 GiB, not {}", ByteSize(*size as u64))));
        }
        Ok(Plan::new(format!("its checks, and {} sizes on each route", self.sizes.len()), 1))
    }

    fn run(&self, job: AnyJob) -> Result<()> {
        // The findings come first: moving device buffers is what crashes on a broken set-up.
        let problems = match job {
            AnyJob::Cpu(job) => findings::report(job, None)?,
            AnyJob::Gpu(job, survey) => findings::report(job, Some(survey))?,
        };
        match job {
            AnyJob::Cpu(job) => self.measure_cpu(job)?,
            AnyJob::Gpu(job, survey) => self.measure_gpu(job, survey)?,
        }
        job.rank().say(match problems {
            0 if job.rank().has_failed() => "\nA payload arrived damaged.".into(),
            0 => "\nNothing is wrong.".into(),
            problems => format!("\nProblems with the launch: {problems}. See the verdicts above."),
        })
    }
}

impl Doctor {
    fn measure_cpu(&self, job: &Job<Cpu>) -> Result<()> {
        let reference = (!job.comm().is_in_process()).then_some(Reference::PlainMpi);
        Pairs::all(job)?.iter().try_for_each(|pairs| pairs.sweep(job, &job.router, reference, &self.sizes))
    }

    fn measure_gpu(&self, job: &Job<Gpu>, survey: &RouteSurvey) -> Result<()> {
        host_link::measure(job, self.sizes.iter().copied().max().unwrap_or(1))?;
        let (comm, options, all_pairs) = (job.comm(), job.flags().route_options(), Pairs::all(job)?);
        if comm.is_in_process() {
            return all_pairs.iter().try_for_each(|pairs| pairs.sweep(job, &job.router, None, &self.sizes));
        }
        let uses_ipc = comm.all_reduce(survey.ipc.values().any(Result::is_ok), |a, b| a || b)?;
        let may_mpi_abort = survey.may_mpi_abort(comm)?;
        let plain_mpi = (survey.gpu_aware.answer == Answer::Yes).then_some(Reference::PlainMpi);
        // The route that is likeliest to crash goes last.
        let routes =
            [(Route::Staged, Some(Reference::BlockingStaging)), (Route::Ipc, plain_mpi), (Route::GpuAware, plain_mpi)];
        for (route, reference) in
            routes.into_iter().filter(|(route, _)| options.forced.is_none_or(|forced| forced == *route))
        {
            for pairs in &all_pairs {
                let may_abort = pairs.within_node && may_mpi_abort && options.forced.is_none();
                let reference = reference.filter(|&reference| !may_abort || reference != Reference::PlainMpi);
                match route {
                    Route::Ipc if uses_ipc && pairs.within_node => {
                        pairs.sweep(job, &job.router, reference, &self.sizes)?
                    }
                    Route::Ipc => {}
                    Route::GpuAware if plain_mpi.is_none() || may_abort => {}
                    _ => {
                        let router =
                            survey.router(comm, &job.backend, RouteOptions { forced: Some(route), ..options })?;
                        pairs.sweep(job, &router, reference, &self.sizes)?;
                    }
                }
            }
        }
        Ok(())
    }
}
