//! An exchange that is set up once and run many times.

use std::cell::RefCell;

use bytemuck::Pod;
use shakedown_backend::{Buffer, Result, Stream};

use super::Router;
use crate::comm::Direction;
use crate::transport::{Persistent, tags};

/// With its direction, its peer and its bytes.
type Request = (Direction, usize, usize, Box<dyn Persistent>);

/// [`Router::exchange`] on fixed buffers. What goes straight to MPI uses persistent requests, and the other routes keep
/// their mappings and staging memory anyway. A peer must take part through an `Exchange` too.
pub struct Exchange<'a, S> {
    router: &'a Router<S>,
    requests: RefCell<Vec<Request>>,
    sends: Vec<(usize, Buffer<u8>)>,
    receives: Vec<(usize, Buffer<u8>)>,
}

impl<'a, S: Stream> Exchange<'a, S> {
    pub fn new<T: Pod>(
        router: &'a Router<S>,
        sends: &[(usize, Buffer<T>)],
        receives: &[(usize, Buffer<T>)],
    ) -> Result<Self> {
        let (comm, mut requests) = (&router.comm, Vec::new());
        let mut left_over = |direction, transfers: &[(usize, Buffer<T>)]| -> Result<Vec<_>> {
            let mut rest = Vec::new();
            for (peer, buffer) in transfers.iter().filter(|(_, buffer)| !buffer.is_empty()) {
                let (peer, bytes) = (*peer, buffer.cast());
                let prepare = |piece: Buffer<u8>| {
                    let request = comm.0.transport.persistent(direction, piece.clone(), peer, tags::PERSISTENT)?;
                    Some(request.map(|request| (direction, peer, piece.len(), request)))
                };
                let pieces =
                    router.is_direct(peer).then(|| comm.split(&bytes).map(prepare).collect::<Option<Result<Vec<_>>>>());
                match pieces.flatten() {
                    Some(pieces) => requests.extend(pieces?),
                    None => rest.push((peer, bytes)),
                }
            }
            Ok(rest)
        };
        let (receives, sends) = (left_over(Direction::Receive, receives)?, left_over(Direction::Send, sends)?);
        Ok(Self { router, requests: requests.into(), sends, receives })
    }

    /// It comes after the work queued on `stream` so far, and before any that is queued later.
    pub fn run(&self, stream: &S) -> Result<()> {
        let (router, mut requests) = (self.router, self.requests.borrow_mut());
        if !requests.is_empty() {
            stream.sync()?;
        }
        for (direction, peer, bytes, request) in requests.iter_mut() {
            if *direction == Direction::Send {
                router.comm.note_send(*bytes);
            }
            router.used.borrow_mut().insert(router.route_to(*peer));
            request.start()?;
        }
        if !self.sends.is_empty() || !self.receives.is_empty() {
            router.exchange(&self.sends, &self.receives, Some(stream))?;
        }
        requests.iter_mut().try_for_each(|(direction, peer, _, request)| {
            let stuck = || router.comm.give_up_on(*direction, *peer, "its part of an exchange");
            router.patience.wait(|| request.is_complete(), stuck)
        })
    }
}
