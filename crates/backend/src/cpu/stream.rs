//! Asynchronous streams and events on host threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Instant;

use bytemuck::Pod;
use rayon::prelude::*;

use super::{GRAIN, SiteBlas};
use crate::{BlasCall, Buffer, Error, Event, MatrixView, Result, Scalar, Stream};

enum Task {
    Run(Box<dyn FnOnce() -> Result<()> + Send>),
    /// Fire the event, and wake the thread that recorded it in case it naps between polls.
    Fire(CpuEvent, thread::Thread),
}

#[derive(Clone)]
pub struct CpuStream {
    queue: mpsc::Sender<Task>,
    /// The tasks that have not run yet, or have failed.
    unfinished: Arc<AtomicUsize>,
    threads: usize,
    blas: Option<SiteBlas>,
}

/// When the event happened, or why its stream failed before that.
#[derive(Clone, Default)]
pub struct CpuEvent(Arc<OnceLock<Result<Instant>>>);

impl CpuStream {
    pub(super) fn start(threads: usize, has_own_pool: bool, blas: Option<SiteBlas>) -> Result<Self> {
        let (queue, tasks) = mpsc::channel();
        let unfinished = Arc::<AtomicUsize>::default();
        let counter = unfinished.clone();
        let cannot_start = |cause: &dyn std::error::Error| Error::runtime(format!("cannot start a thread: {cause}"));
        if has_own_pool {
            // Inside a pool of one, parallel loops run in place.
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().map_err(|e| cannot_start(&e))?;
            pool.spawn(move || serve(tasks, &counter));
        } else {
            thread::Builder::new().spawn(move || serve(tasks, &counter)).map_err(|e| cannot_start(&e))?;
        }
        Ok(Self { queue, unfinished, threads, blas })
    }

    /// A new stream like this one, whose tasks spread over a pool of their own.
    pub fn with_own_threads(&self, threads: usize) -> Result<Self> {
        Self::start(threads.max(1), true, self.blas)
    }

    /// Queues a kernel. It borrows its buffers with `read` and `write` when it runs, and may use rayon.
    pub fn launch(&self, kernel: impl FnOnce() + Send + 'static) -> Result<()> {
        self.push(Task::Run(Box::new(move || {
            kernel();
            Ok(())
        })))
    }

    /// The threads that a kernel should plan for.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The library that BLAS calls go to.
    pub fn blas_name(&self) -> &'static str {
        self.blas.map_or("faer", |blas| blas.name)
    }

    fn push(&self, task: Task) -> Result<()> {
        self.unfinished.fetch_add(matches!(task, Task::Run(_)).into(), Ordering::SeqCst);
        self.queue.send(task).map_err(|_| Error::runtime("a stream's thread has ended"))
    }
}

/// As on a GPU, the first failure sticks: later work is skipped, and later events report it.
fn serve(tasks: mpsc::Receiver<Task>, unfinished: &AtomicUsize) {
    let mut state = Ok(());
    for task in tasks {
        match task {
            Task::Run(work) => {
                crate::jitter(std::ptr::from_ref(unfinished).addr());
                state = state.and_then(|()| catch_unwind(AssertUnwindSafe(work)).map_err(Error::from_panic)?);
                unfinished.fetch_sub(state.is_ok().into(), Ordering::SeqCst);
            }
            Task::Fire(event, recorder) => {
                event.0.get_or_init(|| state.clone().map(|()| Instant::now()));
                recorder.unpark();
            }
        }
    }
}

impl Stream for CpuStream {
    type Event = CpuEvent;

    fn id(&self) -> usize {
        Arc::as_ptr(&self.unfinished) as usize
    }

    fn copy_matrix<T: Pod + Send + Sync>(&self, from: &MatrixView<T>, to: &MatrixView<T>) -> Result<()> {
        assert_eq!((from.rows(), from.cols(), from.is_adjoint()), (to.rows(), to.cols(), to.is_adjoint()));
        let (from, to) = (from.stored(), to.stored());
        if from.is_packed() && to.is_packed() {
            return self.push(Task::Run(Box::new(move || from.buffer().copy_now(to.buffer()))));
        }
        self.launch(move || {
            let (source, mut target) = (from.read(), to.write());
            let columns = target.columns_mut().into_par_iter().with_min_len(GRAIN.div_ceil(to.rows()));
            columns.enumerate().for_each(|(j, column)| column.copy_from_slice(source.column(j)));
        })
    }

    fn fill_bytes<T: Pod>(&self, buffer: &Buffer<T>, byte: u8) -> Result<()> {
        let bytes = buffer.cast::<u8>();
        self.launch(move || bytes.write().par_chunks_mut(1 << 20).for_each(|chunk| chunk.fill(byte)))
    }

    fn run_blas<T: Scalar>(&self, call: BlasCall<T>) -> Result<()> {
        let threads = self.threads;
        match self.blas {
            Some(blas) => self.push(Task::Run(Box::new(move || blas.run(&call)))),
            None => self.launch(move || T::run_host_blas(&call, threads)),
        }
    }

    fn record(&self) -> Result<CpuEvent> {
        let event = CpuEvent::default();
        self.push(Task::Fire(event.clone(), thread::current()))?;
        Ok(event)
    }

    fn record_timed(&self) -> Result<CpuEvent> {
        self.record()
    }

    fn wait(&self, event: &CpuEvent) -> Result<()> {
        let event = event.clone();
        self.push(Task::Run(Box::new(move || event.sync())))
    }

    fn is_idle(&self) -> Result<bool> {
        Ok(self.unfinished.load(Ordering::SeqCst) == 0)
    }

    fn sync(&self) -> Result<()> {
        if self.is_idle()? { Ok(()) } else { self.record()?.sync() }
    }
}

impl Event for CpuEvent {
    fn has_happened(&self) -> Result<bool> {
        Ok(self.0.get().cloned().transpose()?.is_some())
    }

    /// Needs no time limit: a task waits only for events that were queued before it.
    fn sync(&self) -> Result<()> {
        self.0.wait().clone().map(drop)
    }

    fn seconds_since(&self, earlier: &Self) -> Result<f64> {
        Ok((self.0.wait().clone()? - earlier.0.wait().clone()?).as_secs_f64())
    }
}
