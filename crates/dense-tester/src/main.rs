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
use shakedown_report::Status;

impl MiniApp for DenseTester {
    const NAME: &str = "dense-tester";

    fn plan(&self, common: &Common) -> Result<Plan> {
        let summary = format!("{} cases of {}", self.cases(common)?.len(), self.routines().iter().join(", "));
        Ok(match self.grid {
            Some((p, q)) => Plan { exact_ranks: Some(p * q), ..Plan::new(format!("{summary} on a {p}x{q} grid"), 1) },
            None => Plan::new(summary, if self.routine.is_some() { 1 } else { 4 }),
        })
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
        for case in &cases {
            let setup = self.setup(case, job.backend.kind(), job.comm());
            let outcome = match job.require_memory(&case.to_string(), case.memory(&setup, job.flags().reference)) {
                Ok(()) => Some(with_scalar!(case.scalar, T => measure::measure::<B, T>(job, case, &setup))?),
                Err(error) if job.comm().is_common_error(&error) => {
                    too_large.push(error);
                    None
                }
                Err(error) => return Err(error),
            };
            failures += usize::from(output::report(job, &table, case, &setup, outcome.as_ref())? == Status::Fail);
        }
        let (count, skipped) = (cases.len(), too_large.len());
        job.say(match (failures, skipped) {
            (0, 0) if self.check => "\nAll tests passed.".into(),
            (0, 0) => "\nNothing was checked.".into(),
            _ => format!("\n{failures} of {count} tests FAILED, and {skipped} were skipped."),
        })?;
        too_large.into_iter().next().map_or(Ok(()), |error| Err(job.comm().common_error(error)))
    }
}

fn main() -> std::process::ExitCode {
    shakedown_launcher::main::<DenseTester>()
}
