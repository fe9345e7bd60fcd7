//! The traits that every backend implements.

use bytemuck::Pod;

use crate::{BackendKind, BlasCall, Buffer, MatrixView, Result, Scalar};

/// Which of two runnable streams a device serves first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    Normal,
    High,
}

/// One rank's device.
pub trait Backend: Clone + Send + Sync + 'static {
    type Stream: Stream;

    fn kind(&self) -> BackendKind;
    /// Memory that streams can compute on. Its contents are unspecified.
    fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>>;
    /// Host memory that streams copy to and from at full speed.
    fn alloc_pinned<T: Pod>(&self, len: usize) -> Result<Buffer<T>>;
    /// The same host memory, pinned for as long as the returned buffer lives.
    fn pin(&self, memory: &Buffer<u8>) -> Result<Buffer<u8>>;
    /// Moves values to the device. They are there when this returns.
    fn upload<T: Pod + Send + Sync>(&self, values: Vec<T>) -> Result<Buffer<T>>;
    /// How many more bytes `alloc` can provide, to this rank and to all that share its device.
    fn free_bytes(&self) -> Result<u64>;
    fn stream(&self, priority: Priority) -> Result<Self::Stream>;
}

/// A queue of work that runs in order, asynchronously. Only events order two streams. Queued work keeps its buffers
/// alive. Clones are the same queue, for one thread at a time.
pub trait Stream: Clone + Send + Sync + 'static {
    type Event: Event;

    /// Tells this queue from the others that exist now.
    fn id(&self) -> usize;
    /// Copies between matrices of one size and orientation, in any kinds of memory.
    fn copy_matrix<T: Pod + Send + Sync>(&self, from: &MatrixView<T>, to: &MatrixView<T>) -> Result<()>;
    fn fill_bytes<T: Pod>(&self, buffer: &Buffer<T>, byte: u8) -> Result<()>;
    /// The engine of [`crate::Blas`], which is the interface to call.
    fn run_blas<T: Scalar>(&self, call: BlasCall<T>) -> Result<()>;
    /// An event that happens when the work queued so far is done.
    fn record(&self) -> Result<Self::Event>;
    /// The same, for [`Event::seconds_since`]. It costs a GPU a little more.
    fn record_timed(&self) -> Result<Self::Event>;
    /// Holds back work queued from now on until `event` has happened.
    fn wait(&self, event: &Self::Event) -> Result<()>;
    /// Whether all queued work is done.
    fn is_idle(&self) -> Result<bool>;
    /// Blocks until all queued work is done.
    fn sync(&self) -> Result<()>;

    fn can_capture(&self) -> bool {
        false
    }

    /// Takes down what `queue` queues on `streams`, without running it. The replay queues all of it on the first.
    fn capture(_streams: &[Self], _queue: impl FnOnce() -> Result<()>) -> Result<Replay> {
        Err(crate::Error::runtime("this backend cannot capture a graph"))
    }

    fn copy<T: Pod + Send + Sync>(&self, from: &Buffer<T>, to: &Buffer<T>) -> Result<()> {
        self.copy_matrix(&MatrixView::packed(from, from.len(), 1), &MatrixView::packed(to, to.len(), 1))
    }

    /// Fills a buffer with NaN, so that a check fails on any element that is used before it is written.
    fn poison<T: Pod>(&self, buffer: &Buffer<T>) -> Result<()> {
        self.fill_bytes(buffer, 0xff)
    }

    /// Holds back work queued from now on until `other` has done what it has queued so far.
    fn wait_for(&self, other: &Self) -> Result<()> {
        self.wait(&other.record()?)
    }

    /// Finishes the queued work, and returns the buffer's contents.
    fn download<T: Pod + Send + Sync>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        let landing = Buffer::on_host(buffer.len())?;
        self.copy(buffer, &landing)?;
        self.sync()?;
        Ok(landing.read().to_vec())
    }
}

pub type Replay = Box<dyn Fn() -> Result<()>>;

/// A point in a stream.
pub trait Event: Clone + Send + Sync + 'static {
    fn has_happened(&self) -> Result<bool>;
    /// Blocks until it has happened.
    fn sync(&self) -> Result<()>;
    /// Waits for both events, which come from [`Stream::record_timed`], and returns the device time between them.
    fn seconds_since(&self, earlier: &Self) -> Result<f64>;
}
