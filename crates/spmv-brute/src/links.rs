//! The ways between ranks that a backend offers beside the job's own router.

use shakedown_backend::cpu::{Cpu, CpuStream};
use shakedown_backend::gpu::{Gpu, GpuStream};
use shakedown_backend::{Backend, Result, Scalar};
use shakedown_comm::gpu_aware::Answer;
use shakedown_comm::{Push, Route, RouteOptions, RouteSurvey, Router};
use shakedown_launcher::Job;
use shakedown_sparse::DistributedProduct;

/// An exchange that packs by itself.
pub trait Fused<S> {
    fn queue(&self, stream: &S) -> Result<()>;
    fn close(self: Box<Self>) -> Result<()>;
}

/// Every rank calls each method.
pub trait Links<B: Backend> {
    fn other_routers(&self) -> Result<Vec<Router<B::Stream>>>;
    fn fused<T: Scalar>(&self, product: &DistributedProduct<B, T>) -> Result<Option<Box<dyn Fused<B::Stream>>>>;
}

impl Links<Cpu> for () {
    fn other_routers(&self) -> Result<Vec<Router<CpuStream>>> {
        Ok(Vec::new())
    }

    fn fused<T: Scalar>(&self, _: &DistributedProduct<Cpu, T>) -> Result<Option<Box<dyn Fused<CpuStream>>>> {
        Ok(None)
    }
}

impl Links<Gpu> for (&Job<'_, Gpu>, &RouteSurvey) {
    fn other_routers(&self) -> Result<Vec<Router<GpuStream>>> {
        let ((job, survey), options) = (self, self.0.flags().route_options());
        if options.forced.is_some() || job.comm().is_in_process() || job.comm().size() == 1 {
            return Ok(Vec::new());
        }
        let is_safe = !survey.may_mpi_abort(job.comm())? && survey.gpu_aware.answer == Answer::Yes;
        let routes = is_safe.then_some(Route::GpuAware).into_iter().chain([Route::Staged]);
        routes
            .map(|route| survey.router(job.comm(), &job.backend, RouteOptions { forced: Some(route), ..options }))
            .collect()
    }

    fn fused<T: Scalar>(&self, product: &DistributedProduct<Gpu, T>) -> Result<Option<Box<dyn Fused<GpuStream>>>> {
        let (job, survey) = self;
        if job.flags().route_options().forced.is_some_and(|route| route != Route::Ipc) {
            return Ok(None);
        }
        Ok(product.push(survey)?.map(|push| Box::new(push) as _))
    }
}

impl<T: Scalar> Fused<GpuStream> for Push<T> {
    fn queue(&self, stream: &GpuStream) -> Result<()> {
        Push::queue(self, stream)
    }

    fn close(self: Box<Self>) -> Result<()> {
        Push::close(*self)
    }
}
