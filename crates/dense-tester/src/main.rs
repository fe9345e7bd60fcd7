//! Checks and times distributed dense solvers, with SLATE's command line.

mod case;
mod dims;
mod flags;
mod measure;
mod memory;
mod output;
mod routine;
mod source;
mod sweep;
mod words;

use flags::DenseTester;
use itertools::Itertools;
use output::Output;
use shakedown_backend::{BackendKind, Error, Result, with_scalar};
use shakedown_dense::vendor::VendorSolvers;
use shakedown_launcher::{AnyJob, BackendChoice, Common, Job, MiniApp, Plan};
use shakedown_report::Status;

impl MiniApp for DenseTester {
    const NAME: &str = "dense-tester";
    const GPU_AWARE_VARIABLE: Option<&str> = Some("SLATE_GPU_AWARE_MPI");

    fn plan(&self, common: &Common) -> Result<Plan> {
        let mut summary = self.summary(&self.sweep_plan(common)?.cases)?;
        let Some((p, q)) = self.grid.first() else {
            return Ok(Plan::new(summary, if self.is_quick() { 4 } else { 1 }));
        };
        if self.grid.iter().any(|grid| grid.0 * grid.1 != p * q) {
            return Err(Error::input("every --grid of one run must have the same number of ranks"));
        }
        summary += &format!(" on a {} grid", self.grid.iter().map(|(p, q)| format!("{p}x{q}")).join(" and a "));
        Ok(Plan { exact_ranks: Some(p * q), ..Plan::new(summary, 1) })
    }

    fn backend_flag(&self) -> Option<(&'static str, BackendChoice)> {
        Some(("target", self.target?))
    }

    fn run(&self, job: AnyJob) -> Result<()> {
        match job {
            AnyJob::Cpu(job) => self.sweep(job),
            AnyJob::Gpu(job, _) => self.sweep(job),
        }
    }
}

impl DenseTester {
    /// A case that does not fit in memory is skipped, and fails the run only once the others are done.
    fn sweep<B: VendorSolvers>(&self, job: &Job<B>) -> Result<()> {
        let sweep::Plan { cases, warnings } = job.comm().agree(self.sweep_plan(job.flags()))?;
        warnings.iter().for_each(|warning| job.warn(warning));
        if !self.panel_threads.is_empty() && job.backend.kind() != BackendKind::Cpu {
            job.warn("--panel-threads has no effect on a GPU, where panels are factored on the device");
        }
        let (mut output, mut statuses, mut too_large) = (Output::default(), Vec::new(), None);
        for (done, case) in cases.iter().enumerate() {
            let setup = case.setup(job.backend.kind(), job.comm());
            output.begin(job, case, &setup)?;
            let progress = job.progress(&case.to_string(), cases.len());
            progress.set_done(done);
            let outcome = if case.routine.is_mixed() && !case.scalar.is_double() {
                job.warn(format!("{case} is skipped, since a mixed solver starts from type d or z"));
                None
            } else if let Some(refusal) = memory::refusal(job, case)? {
                too_large.replace(refusal).inspect(|earlier| job.warn(earlier));
                None
            } else {
                Some(with_scalar!(case.scalar, T => measure::measure::<B, T>(job, self, case, &setup))?)
            };
            drop(progress);
            statuses.push(output.report(job, case, &setup, outcome.as_ref())?);
            let is_solved =
                outcome.is_some_and(|outcome| outcome.ours.unsolved.is_none() && outcome.ours.status != Status::Fail);
            if let Some(path) = self.write_x.as_ref().filter(|_| !is_solved) {
                job.warn(format!("there is no solution to save, so {} is left as it was", path.display()));
            }
        }
        job.say(output.legend())?;
        let count = |wanted| statuses.iter().filter(|&&status| status == wanted).count();
        job.say(match (count(Status::Fail), count(Status::Skipped)) {
            (0, 0) if self.check => "\nAll tests passed.".into(),
            (0, 0) => "\nNothing was checked.".into(),
            (0, skipped) => format!("\nNo test failed, but {skipped} of {} were skipped.", cases.len()),
            (failures, skipped) => format!("\n{failures} of {} tests FAILED, {skipped} skipped.", cases.len()),
        })?;
        too_large.map_or(Ok(()), |error| Err(job.comm().common_error(error)))
    }
}

fn main() -> std::process::ExitCode {
    shakedown_launcher::main::<DenseTester>()
}
