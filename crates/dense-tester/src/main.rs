//! Checks and times distributed dense solvers, with SLATE's command line.

mod case;
mod dims;
mod flags;
mod measure;
mod output;

use flags::DenseTester;
use itertools::Itertools;
use shakedown_backend::{Error, Result, with_scalar};
use shakedown_dense::{DenseKernels, VendorSolvers};
use shakedown_launcher::{AnyJob, BackendChoice, Common, Job, MiniApp, Plan};
use shakedown_report::{Status, counted};

impl MiniApp for DenseTester {
    const NAME: &str = "dense-tester";

    fn plan(&self, common: &Common) -> Result<Plan> {
        let mut summary =
            format!("{} of {}", counted(self.cases(common)?.len(), "case"), self.routines().iter().join(", "));
        let Some((p, q)) = self.grid.first() else {
            return Ok(Plan::new(summary, if self.routine.is_some() { 1 } else { 4 }));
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
    fn sweep<B: VendorSolvers<Stream: DenseKernels>>(&self, job: &Job<B>) -> Result<()> {
        let (cases, table) = (self.cases(job.flags())?, output::table());
        let (mut failures, mut too_large) = (0, Vec::<Error>::new());
        job.say(format!("\n{}", table.header()))?;
        for (done, case) in cases.iter().enumerate() {
            let progress = job.progress(&case.to_string(), cases.len());
            progress.set_done(done);
            let setup = self.setup(case, job.backend.kind(), job.comm());
            let outcome = match job.require_memory(&case.to_string(), case.memory(&setup, job.flags().reference)) {
                Ok(()) => Some(with_scalar!(case.scalar, T => measure::measure::<B, T>(job, case, &setup))?),
                Err(error) if job.comm().is_common_error(&error) => {
                    too_large.push(error);
                    None
                }
                Err(error) => return Err(error),
            };
            drop(progress);
            failures += usize::from(output::report(job, &table, case, &setup, outcome.as_ref())? == Status::Fail);
        }
        let (count, skipped) = (cases.len(), too_large.len());
        job.say(match (failures, skipped) {
            (0, 0) if self.check => "\nAll tests passed.".into(),
            (0, 0) => "\nNothing was checked.".into(),
            _ => format!("\n{failures} of {count} tests FAILED, {skipped} skipped."),
        })?;
        too_large.into_iter().next().map_or(Ok(()), |error| Err(job.comm().common_error(error)))
    }
}

fn main() -> std::process::ExitCode {
    shakedown_launcher::main::<DenseTester>()
}
