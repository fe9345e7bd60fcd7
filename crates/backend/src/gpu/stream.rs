//! GPU streams and events.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::Pod;
use parking_lot::Mutex;

use super::blas::BlasHandle;
use super::driver::{Copy2d, Launch, Raw};
use super::{Argument, Gpu, Kernel, Source};
use crate::buffer::Allocation;
use crate::{BlasCall, Buffer, Event, MatrixView, Priority, Replay, Result, Scalar, ScalarType, Stream};
use crate::{jitter, kernel_source};

#[derive(Clone)]
pub struct GpuStream(Arc<Queue>);

struct Queue {
    gpu: Gpu,
    handle: Raw,
    /// What queued work uses, by address, until the stream is next seen idle.
    held: Mutex<BTreeMap<usize, Arc<Allocation>>>,
    blas: Mutex<Option<BlasHandle>>,
    /// Whether anything has been queued since the stream was last seen idle. Asking the driver takes microseconds.
    may_be_busy: AtomicBool,
    /// Present if delays are asked for.
    delay: Option<Kernel>,
}

impl Queue {
    /// The driver's stream, to queue work on.
    fn raw(&self) -> Raw {
        self.may_be_busy.store(true, Relaxed);
        self.handle
    }

    fn is_idle(&self) -> Result<bool> {
        if self.may_be_busy.load(Relaxed) && self.gpu.driver()?.stream_is_idle(self.handle)? {
            self.may_be_busy.store(false, Relaxed);
        }
        Ok(!self.may_be_busy.load(Relaxed))
    }

    fn drain(&self) -> Result<()> {
        let held = std::mem::take(&mut *self.held.lock());
        let drained = self.gpu.wait_until(|| self.is_idle());
        if drained.is_err() {
            // The device may still be using it.
            std::mem::forget(held);
        }
        drained
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let Ok(driver) = self.gpu.driver() else { return };
        let in_use = (std::mem::take(self.held.get_mut()), self.blas.get_mut().take());
        // Only a failing job drops a busy stream. Waiting for it could hang, so leak what it uses.
        if !crate::patience::has_run_out() && self.is_idle() == Ok(true) {
            drop(in_use);
            let _ = driver.destroy_stream(self.handle);
        } else {
            std::mem::forget(in_use);
        }
    }
}

impl GpuStream {
    pub(super) fn new(gpu: &Gpu, priority: Priority) -> Result<Self> {
        let (handle, (held, blas, may_be_busy)) = (gpu.driver()?.create_stream(priority)?, Default::default());
        static DELAY: Source = kernel_source!("delay.cu");
        // Loading it later could wait for a kernel that is itself waiting.
        let delay = jitter::is_on().then(|| gpu.kernel(&DELAY, c"delay", ScalarType::S)).transpose()?;
        Ok(Self(Arc::new(Queue { gpu: gpu.clone(), handle, held, blas, may_be_busy, delay })))
    }

    fn jitter(&self) -> Result<()> {
        let Some((kernel, delay)) = self.0.delay.and_then(|kernel| Some((kernel, jitter::draw(self.id())?))) else {
            return Ok(());
        };
        let microseconds = delay.as_micros() as usize;
        self.gpu().driver()?.launch(self.0.raw(), kernel.function, Launch::blocks(1, 1), &mut [microseconds.pass(self)])
    }

    pub fn gpu(&self) -> &Gpu {
        &self.0.gpu
    }

    /// The driver's stream, for a vendor's library. Call it before each use. Also makes its device the calling thread's.
    pub fn as_raw(&self) -> Result<*mut c_void> {
        self.gpu().driver().map(|_| self.0.raw() as *mut c_void)
    }

    /// Keeps `buffer` alive until the work that is queued now or next has run.
    pub fn hold<T>(&self, buffer: &Buffer<T>) {
        self.0.held.lock().entry(buffer.allocation.address).or_insert_with(|| buffer.allocation.clone());
    }

    pub(super) fn held(&self) -> Vec<Arc<Allocation>> {
        self.0.held.lock().values().cloned().collect()
    }

    pub(super) fn hold_all(&self, allocations: &[Arc<Allocation>]) {
        self.0.held.lock().extend(allocations.iter().map(|allocation| (allocation.address, allocation.clone())));
    }

    /// Queues a kernel. An empty grid does nothing.
    ///
    /// # Safety
    /// `arguments` must match the kernel's parameters, and the kernel must stay within its buffers.
    pub unsafe fn launch<const N: usize>(
        &self,
        kernel: Kernel,
        launch: Launch,
        arguments: [&dyn Argument; N],
    ) -> Result<()> {
        if launch.blocks == 0 {
            return Ok(());
        }
        self.jitter()?;
        let launch = Launch { overlaps: launch.overlaps && kernel.can_overlap, ..launch };
        self.gpu().driver()?.launch(
            self.0.raw(),
            kernel.function,
            launch,
            &mut arguments.map(|argument| argument.pass(self)),
        )
    }

    pub(super) fn with_blas<T, R>(
        &self,
        operands: &[&Buffer<T>],
        call: impl FnOnce(&BlasHandle) -> Result<R>,
    ) -> Result<R> {
        let (gpu, mut handle) = (self.gpu(), self.0.blas.lock());
        let (driver, raw) = (gpu.driver()?, self.0.raw());
        operands.iter().for_each(|operand| self.hold(operand));
        self.jitter()?;
        match &mut *handle {
            Some(handle) => call(handle),
            empty => {
                let library = gpu.0.blas.get_or_init(|| driver.blas(gpu.info().ordinal)).clone()?;
                call(empty.insert(BlasHandle::new(library, raw)?))
            }
        }
    }

    fn record_event(&self, timed: bool) -> Result<GpuEvent> {
        let driver = self.gpu().driver()?;
        let event = Marker { gpu: self.gpu().clone(), raw: driver.create_event(timed)? };
        driver.record(self.0.raw(), event.raw)?;
        Ok(GpuEvent(Arc::new(event)))
    }
}

impl Stream for GpuStream {
    type Event = GpuEvent;

    fn id(&self) -> usize {
        self.0.handle
    }

    fn copy_matrix<T: Pod + Send + Sync>(&self, from: &MatrixView<T>, to: &MatrixView<T>) -> Result<()> {
        assert_eq!((from.rows(), from.cols(), from.is_adjoint()), (to.rows(), to.cols(), to.is_adjoint()));
        if from.is_empty() {
            return Ok(());
        }
        self.jitter()?;
        let (driver, stored) = (self.gpu().driver()?, from.stored());
        let end = |matrix: &MatrixView<T>| {
            self.hold(matrix.buffer());
            (matrix.buffer().address, matrix.stride() * size_of::<T>())
        };
        let copy =
            Copy2d { from: end(from), to: end(to), width: stored.rows() * size_of::<T>(), height: stored.cols() };
        if from.is_packed() && to.is_packed() {
            driver.copy(self.0.raw(), copy.from.0, copy.to.0, copy.width * copy.height)
        } else {
            driver.copy_2d(self.0.raw(), &copy)
        }
    }

    fn fill_bytes<T: Pod>(&self, buffer: &Buffer<T>, byte: u8) -> Result<()> {
        if buffer.is_empty() {
            return Ok(());
        }
        self.hold(buffer);
        self.gpu().driver()?.fill(self.0.raw(), buffer.address, byte, buffer.bytes())
    }

    fn run_blas<T: Scalar>(&self, call: BlasCall<T>) -> Result<()> {
        let operands = match &call {
            BlasCall::Gemm { a, b, c, .. } => [a, b, c],
            BlasCall::Herk { a, c: b, .. } | BlasCall::Trsm { a, b, .. } => [a, b, b],
        };
        self.with_blas(&operands.map(MatrixView::buffer), |blas| blas.run(&call))
    }

    fn record(&self) -> Result<GpuEvent> {
        self.record_event(false)
    }

    fn record_timed(&self) -> Result<GpuEvent> {
        self.record_event(true)
    }

    fn wait(&self, event: &GpuEvent) -> Result<()> {
        self.gpu().driver()?.wait(self.0.raw(), event.0.raw)
    }

    fn is_idle(&self) -> Result<bool> {
        self.0.is_idle()
    }

    fn sync(&self) -> Result<()> {
        self.0.drain()
    }

    fn can_capture(&self) -> bool {
        !self.gpu().0.portable && self.gpu().0.driver.graphs().is_ok()
    }

    fn capture(streams: &[Self], queue: impl FnOnce() -> Result<()>) -> Result<Replay> {
        super::capture::capture(streams, queue)
    }
}

#[derive(Clone)]
pub struct GpuEvent(Arc<Marker>);

struct Marker {
    gpu: Gpu,
    raw: Raw,
}

impl Drop for Marker {
    fn drop(&mut self) {
        // Both drivers keep a destroyed event for as long as queued work refers to it.
        let _ = self.gpu.driver().and_then(|driver| driver.destroy_event(self.raw));
    }
}

impl Event for GpuEvent {
    fn has_happened(&self) -> Result<bool> {
        self.0.gpu.driver()?.event_has_happened(self.0.raw)
    }

    fn sync(&self) -> Result<()> {
        self.0.gpu.wait_until(|| self.has_happened())
    }

    fn seconds_since(&self, earlier: &Self) -> Result<f64> {
        earlier.sync()?;
        self.sync()?;
        Ok(f64::from(self.0.gpu.driver()?.elapsed_milliseconds(earlier.0.raw, self.0.raw)?) / 1e3)
    }
}
