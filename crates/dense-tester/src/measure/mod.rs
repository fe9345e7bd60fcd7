//! Timing and checking one case, and the vendor's routine on the same input.

mod bench;
mod factors;
mod products;
mod publish;
mod solvers;
mod verdict;

use std::time::Instant;

use bench::Bench;
use shakedown_backend::{Result, Scalar};
use shakedown_dense::vendor::VendorSolvers;
use shakedown_dense::{Context, Refinement, Unsolved};
use shakedown_launcher::Job;
use shakedown_report::{Status, Timing};

use crate::case::{Case, Setup};
use crate::flags::DenseTester;
use crate::routine::Family;

#[derive(Clone, Copy)]
pub struct Errors {
    /// SLATE's measure.
    pub slate: f64,
    /// It is not divided by the size.
    pub backward: f64,
    pub orthogonality: Option<f64>,
    /// For a solver, what the condition number is at least.
    pub growth: Option<f64>,
}

pub struct Run {
    pub timing: Timing,
    pub errors: Option<Errors>,
    pub unsolved: Option<Unsolved>,
    pub refinement: Option<Refinement>,
    pub status: Status,
}

pub struct Outcome {
    pub ours: Run,
    pub reference: Option<(&'static str, Run)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Whose {
    Ours,
    Vendors,
}

/// Called by every rank.
pub fn measure<B: VendorSolvers, T: Scalar>(
    job: &Job<B>,
    flags: &DenseTester,
    case: &Case,
    setup: &Setup,
) -> Result<Outcome> {
    let comm = job.comm();
    let context_with = |options| comm.agree(Context::new(&job.backend, &job.router, options));
    let is_blas = matches!(case.routine.family(), Family::Gemm | Family::Herk | Family::Trsm);
    let ours = context_with(case.options)?;
    let blas = comm.agree(B::blas_name(ours.stream()))?;
    let vendor = || if is_blas { Ok(Some(blas)) } else { job.backend.solver_name() };
    let vendor = comm.agree(job.flags().reference.then(vendor).transpose())?.flatten();
    if job.flags().reference && vendor.is_none() {
        job.warn(format!("the {} backend has no solver library to compare {case} with", job.backend.kind()));
    }
    let run = |whose, context| {
        let bench = Bench::<B, T>::new(job, flags, (case, setup), whose, context)?;
        if is_blas { bench.blas() } else { bench.solver() }
    };
    let (start, ours) = (Instant::now(), run(Whose::Ours, ours)?);
    // The lead now does alone what all ranks shared, perhaps more slowly, while the others wait.
    let extra_time = start.elapsed().mul_f64(10.0 * comm.size() as f64);
    let reference = |name| {
        job.router.release()?;
        comm.allowing(extra_time, || run(Whose::Vendors, context_with(Default::default())?)).map(|run| (name, run))
    };
    Ok(Outcome { ours, reference: vendor.map(reference).transpose()? })
}
