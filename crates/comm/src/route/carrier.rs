//! What a route implements.
//!
//! A route's protocol is written as `async` code, only so that it reads from top to bottom. There is no executor or
//! waking: the router polls.

use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::task::Poll;

use bytemuck::Pod;
use shakedown_backend::{Buffer, Event, Result, Stream};

use crate::Comm;
use crate::comm::{Direction, Message};
use crate::transport::Tag;

/// How many consecutive tags one transfer may use.
pub(super) const TAGS: usize = 8;

/// A strand of a transfer, which is finished when all of its lanes are.
pub(super) type Lane = Pin<Box<dyn Future<Output = Result<()>>>>;

/// One end of a transfer.
#[derive(Clone)]
pub(super) struct Shipment<S> {
    pub comm: Comm,
    pub direction: Direction,
    pub bytes: Buffer<u8>,
    pub peer: usize,
    pub tag: Tag,
    pub stream: Option<S>,
}

pub(super) trait Carrier<S> {
    /// The lanes are polled once before anything else is queued on the shipment's stream.
    fn carry(&self, shipment: Shipment<S>) -> Result<Vec<Lane>>;

    /// Whether an exchange should start its sends before its receives.
    fn sends_first(&self) -> bool {
        false
    }

    /// Queues device work that was held back to be launched together. The router calls it before it returns.
    fn flush(&self) -> Result<()> {
        Ok(())
    }

    /// Called by every rank: lets go of what was kept for later transfers.
    fn release(&self) -> Result<()> {
        Ok(())
    }
}

impl<S: Stream> Shipment<S> {
    /// Sends the peer a small note about the transfer, at once, on the transfer's tag plus `tag`.
    pub async fn tell<T: Pod + Send + Sync>(&self, note: T, tag: Tag) -> Result<()> {
        completion(self.comm.post(Direction::Send, &Buffer::from(vec![note]).cast(), self.peer, self.tag + tag)?).await
    }

    pub async fn hear<T: Pod + Send + Sync>(&self, tag: Tag) -> Result<T> {
        let note = Buffer::from(vec![T::zeroed()]);
        completion(self.comm.post(Direction::Receive, &note.cast(), self.peer, self.tag + tag)?).await?;
        Ok(note.read()[0])
    }

    /// The event after which the buffer may be touched, unless that is so already.
    pub fn ready(&self) -> Result<Option<S::Event>> {
        match &self.stream {
            Some(stream) if !stream.is_idle()? => stream.record().map(Some),
            _ => Ok(None),
        }
    }
}

pub(super) async fn until(mut done: impl FnMut() -> Result<bool>) -> Result<()> {
    poll_fn(|_| match done() {
        Ok(false) => Poll::Pending,
        outcome => Poll::Ready(outcome.map(drop)),
    })
    .await
}

pub(super) async fn completion(mut message: Message) -> Result<()> {
    until(|| message.is_complete()).await
}

pub(super) async fn happening(event: Option<impl Event>) -> Result<()> {
    until(|| event.as_ref().map_or(Ok(true), Event::has_happened)).await
}

/// Waits for what `stream` has queued so far.
pub(super) async fn drained(stream: &impl Stream) -> Result<()> {
    happening(Some(stream.record()?)).await
}
