//! A whole mini-app: it squares a vector that is spread over the ranks.

use shakedown_backend::cpu::CpuStream;
use shakedown_backend::gpu::{GpuStream, Launch, Source};
use shakedown_backend::{Backend, Buffer, Priority, Result, ScalarType, Stream, kernel_source};
use shakedown_launcher::{AnyJob, Common, Job, Memory, MiniApp, Plan, values};
use shakedown_report::{Record, Status, duration};

trait Squaring: Stream {
    fn square(&self, x: &Buffer<f64>, y: &Buffer<f64>) -> Result<()>;
}

impl Squaring for CpuStream {
    fn square(&self, x: &Buffer<f64>, y: &Buffer<f64>) -> Result<()> {
        let (x, y) = (x.clone(), y.clone());
        self.launch(move || y.write().iter_mut().zip(x.read().iter()).for_each(|(y, x)| *y = x * x))
    }
}

impl Squaring for GpuStream {
    fn square(&self, x: &Buffer<f64>, y: &Buffer<f64>) -> Result<()> {
        static SOURCE: Source = kernel_source!("square.cu");
        assert_eq!(x.len(), y.len());
        let kernel = self.gpu().kernel(&SOURCE, c"square", ScalarType::D)?;
        // SAFETY: the arguments are the kernel's, and both buffers have this length.
        unsafe { self.launch(kernel, Launch::for_each(x.len()), [x, y, &x.len()]) }
    }
}

/// Squares a vector.
#[derive(clap::Args)]
struct Square {
    /// Its length, over all ranks
    #[arg(long, default_value = "1e6", value_parser = values::positive)]
    elements: usize,
}

impl Square {
    fn measure<B: Backend<Stream: Squaring>>(&self, job: &Job<B>) -> Result<()> {
        let (comm, stream) = (job.comm(), job.backend.stream(Priority::Normal)?);
        let mine = shakedown_comm::even_share(self.elements, comm.rank(), comm.size());
        let bytes = 16.0 * mine.len() as f64;
        job.require_memory("two vectors", Memory { device: bytes, host: bytes })?;
        let element = |i: usize| job.random().uniform(1.0, 2.0).at::<f64>(i as u64);
        let (x, y) = (job.backend.upload(mine.clone().map(element).collect())?, job.backend.alloc(mine.len())?);

        stream.poison(&y)?;
        let timing = comm.time_batches(&[&|| stream.square(&x, &y)], || stream.sync())?.remove(0);
        // Two correctly rounded steps give a number back exactly.
        let wrong = mine.zip(stream.download(&y)?).filter(|&(i, square)| square.sqrt() != element(i)).count();
        let wrong = comm.all_reduce(wrong, |a, b| a + b)?;

        let status = Status::of(wrong == 0);
        job.say(format!("{}: {status}", duration(timing.seconds)))?;
        let fields = Record::default().with("elements", self.elements).with("error", wrong).with_fields(timing);
        job.report(ScalarType::D, status, fields)
    }
}

impl MiniApp for Square {
    const NAME: &str = "square";

    fn plan(&self, _: &Common) -> Result<Plan> {
        Ok(Plan::new(format!("the squares of {} numbers", self.elements), 1))
    }

    fn run(&self, job: AnyJob) -> Result<()> {
        match job {
            AnyJob::Cpu(job) => self.measure(job),
            AnyJob::Gpu(job, _) => self.measure(job),
        }
    }
}

fn main() -> std::process::ExitCode {
    shakedown_launcher::main::<Square>()
}
