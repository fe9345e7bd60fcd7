//! Timing and checking one case, and the vendor's routine on the same input.

use std::cell::Cell;
use std::f64::consts::{E, PI, SQRT_2};
use std::time::Instant;

use shakedown_backend::{Blas, Result, Scalar, Stream};
use shakedown_dense::check::{self, GemmInputs};
use shakedown_dense::{Context, DenseKernels, Generator, Grid, Matrix, VendorSolvers};
use shakedown_launcher::Job;
use shakedown_report::{Status, Timing};

use crate::case::{Case, Routine, Setup};

pub struct Run {
    pub timing: Timing,
    /// SLATE's measure, and the same without its division by n.
    pub errors: Option<(f64, f64)>,
    /// As in LAPACK.
    pub info: usize,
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

struct Bench<'a, B: VendorSolvers> {
    job: &'a Job<'a, B>,
    context: Context<'a, B>,
    case: &'a Case,
    setup: &'a Setup,
}

/// Called by every rank.
pub fn measure<B: VendorSolvers<Stream: DenseKernels>, T: Scalar>(
    job: &Job<B>,
    case: &Case,
    setup: &Setup,
) -> Result<Outcome> {
    let bench = Bench { job, context: Context::new(&job.backend, &job.router, case.lookahead)?, case, setup };
    let blas = job.comm().agree(B::blas_name(bench.context.stream()))?;
    let vendor = || if case.routine == Routine::Gemm { Ok(Some(blas)) } else { job.backend.solver_name() };
    let vendor = job.comm().agree(job.flags().reference.then(vendor).transpose())?.flatten();
    if job.flags().reference && vendor.is_none() {
        job.warn(format!("the {} backend has no solver library to compare {case} with", job.backend.kind()));
    }
    let run = |whose, grid| match case.routine {
        Routine::Gemm => bench.gemm::<T>(whose, grid),
        Routine::Potrf | Routine::Posv => bench.cholesky::<T>(whose, grid),
    };
    let (start, ours) = (Instant::now(), run(Whose::Ours, setup.grid)?);
    // The lead now does alone what all ranks shared, perhaps more slowly, while the others wait.
    let extra_time = start.elapsed().mul_f64(10.0 * job.comm().size() as f64);
    let reference =
        |name| job.comm().allowing(extra_time, || run(Whose::Vendors, setup.lead_alone)).map(|run| (name, run));
    let reference = vendor.map(reference).transpose()?;
    Ok(Outcome { ours, reference })
}

impl<B: VendorSolvers<Stream: DenseKernels>> Bench<'_, B> {
    fn matrices<T: Scalar>(&self, grid: Grid) -> Result<Vec<Matrix<T>>> {
        let matrices =
            self.case.operands().into_iter().map(|size| Matrix::new(&self.job.backend, grid, size, self.setup.nb));
        self.job.comm().agree(matrices.collect())
    }

    fn generate<T: Scalar>(&self, generator: Generator, matrix: &Matrix<T>) -> Result<()> {
        self.context.stream().generate(generator, matrix).and_then(|()| self.context.stream().sync())
    }

    fn gemm<T: Scalar>(&self, whose: Whose, grid: Grid) -> Result<Run> {
        let (Self { job, context, .. }, matrices) = (self, self.matrices::<T>(grid)?);
        let [a, b, c] = [0, 1, 2].map(|i| Generator::rand(job.random().fork(i as u64), matrices[i].rows.len));
        let (alpha, beta) = (T::from_parts(PI, SQRT_2), T::from_parts(E, 3f64.sqrt()));
        let inputs = GemmInputs { alpha, a, b, beta, c, k: self.case.dim.k };
        let [a, b, c] = [0, 1, 2].map(|i| &matrices[i]);
        job.comm().agree(self.generate(inputs.a, a).and_then(|()| self.generate(inputs.b, b)))?;
        let multiply = || match whose {
            Whose::Ours => context.gemm(alpha, a, b, beta, c),
            Whose::Vendors => {
                context.stream().gemm(alpha, &a.local, &b.local, beta, &c.local).and_then(|()| context.stream().sync())
            }
        };
        let timing = job.comm().time_runs(|| self.generate(inputs.c, c), multiply)?;
        let Some(tolerance) = self.setup.tolerance else {
            return Ok(Run { timing, errors: None, info: 0, status: Status::Unchecked });
        };
        let error = check::gemm_error(context, inputs, c, job.random().fork(3))?;
        Ok(Run { timing, errors: Some((error, error)), info: 0, status: Status::of_error(error, tolerance) })
    }

    fn cholesky<T: Scalar>(&self, whose: Whose, grid: Grid) -> Result<Run> {
        let (Self { job, context, .. }, matrices) = (self, self.matrices::<T>(grid)?);
        let (a, b, n, uplo) = (&matrices[0], &matrices[1], self.case.dim.n, self.case.uplo);
        let inputs =
            (Generator::positive_definite(job.random().fork(0), n, uplo), Generator::rand(job.random().fork(1), n));
        let reset = || self.generate(inputs.0, a).and_then(|()| self.generate(inputs.1, b));
        let vendor = (whose == Whose::Vendors && !a.local.is_empty())
            .then(|| B::vendor_cholesky(context.stream(), uplo, &a.local));
        let (vendor, info) = (job.comm().agree(reset().and(vendor.transpose()))?, Cell::new(0));
        let factor = || match whose {
            Whose::Ours => Ok(context.potrf(uplo, a)?.err().map_or(0, |minor| minor.0)),
            Whose::Vendors => vendor.as_ref().map_or(Ok(0), |vendor| vendor.potrf()),
        };
        let solve = || match whose {
            _ if info.get() != 0 => Ok(()),
            Whose::Ours => context.potrs(uplo, a, b),
            Whose::Vendors => vendor.as_ref().map_or(Ok(()), |vendor| vendor.potrs(&b.local)),
        };
        let timing = job.comm().time_runs(reset, || {
            info.set(factor()?);
            if self.case.routine == Routine::Posv { solve() } else { Ok(()) }
        })?;
        info.set(job.comm().all_reduce(info.get(), usize::max)?);
        let Some(tolerance) = self.setup.tolerance.filter(|_| info.get() == 0) else {
            return Ok(Run {
                timing,
                errors: None,
                info: info.get(),
                status: if info.get() == 0 { Status::Unchecked } else { Status::Fail },
            });
        };
        if self.case.routine == Routine::Potrf {
            solve()?;
        }
        // With SLATE's division by n, a lost tile update would pass in single precision. Ours must do without it.
        let (backward, order) = (check::solve_error(context, inputs.0, inputs.1, b)?, n.max(1) as f64);
        Ok(Run {
            timing,
            errors: Some((backward / order, backward)),
            info: 0,
            status: Status::of_error(if whose == Whose::Ours { backward } else { backward / order }, tolerance),
        })
    }
}
