//! The small interface that MPI and in-process ranks both provide.

use shakedown_backend::{Buffer, Result};

use crate::comm::Direction;

pub(crate) type Tag = u16;

/// The tags in use. MPI guarantees only those up to 32,767.
pub(crate) mod tags {
    use super::Tag;

    pub const COLLECTIVE: Tag = 0;
    pub const FAILURE: Tag = 1;
    pub const ARE_YOU_THERE: Tag = 2;
    pub const STUCK_TOO: Tag = 3;
    pub const PERSISTENT: Tag = 4;
    pub const TRANSFERS: std::ops::Range<Tag> = 16..32_016;
}

/// Messages with one sender, receiver and tag arrive in order. Both ends give the same length.
pub(crate) trait Transport {
    fn rank(&self) -> usize;
    fn size(&self) -> usize;
    fn send(&self, bytes: Buffer<u8>, to: usize, tag: Tag) -> Result<Box<dyn Request>>;
    fn receive(&self, bytes: Buffer<u8>, from: usize, tag: Tag) -> Result<Box<dyn Request>>;
    /// Like `send`, but it may block until the message is on its way, where that is faster.
    fn send_last(&self, bytes: Buffer<u8>, to: usize, tag: Tag) -> Result<Option<Box<dyn Request>>> {
        self.send(bytes, to, tag).map(Some)
    }
    /// A message that can be started again and again, if the transport has those.
    fn persistent(&self, _: Direction, _: Buffer<u8>, _peer: usize, _: Tag) -> Option<Result<Box<dyn Persistent>>> {
        None
    }
    /// The transport's own blocking exchange, if it has one.
    fn exchange(&self, outgoing: &Buffer<u8>, incoming: &Buffer<u8>, peer: usize) -> Option<Result<()>>;
    /// The sender of a message with this tag that nothing has received yet.
    fn probe(&self, tag: Tag) -> Result<Option<usize>>;
}

pub(crate) trait Request {
    /// Moves the message along. Not called again once it has returned true.
    fn is_complete(&mut self) -> Result<bool>;
}

pub(crate) trait Persistent: Request {
    /// The last start must be complete.
    fn start(&mut self) -> Result<()>;
}

pub(crate) fn wrong_length(peer: usize, expected: usize, sent: usize) -> shakedown_backend::Error {
    shakedown_backend::Error::runtime(format!(
        "expected {expected} bytes from rank {peer}, which sent {sent}: do all ranks run the same command?"
    ))
}
