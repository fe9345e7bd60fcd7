//! Through pinned host memory, in chunks. Several lanes run at once, so device copies overlap with MPI's.

use std::cell::RefCell;
use std::rc::Rc;

use shakedown_backend::{Backend, Buffer, Priority, Result, Stream};

use super::carrier::{Carrier, Lane, Shipment, TAGS, completion, drained, happening};
use crate::comm::Direction;
use crate::transport::Tag;

const LANES: usize = 4;
const _: () = assert!(LANES <= TAGS);

pub(super) struct Staged<B: Backend> {
    backend: B,
    chunk_bytes: usize,
    /// A stream for each direction, which a GPU can serve at once.
    to_host: B::Stream,
    to_device: B::Stream,
    spare_chunks: RefCell<Vec<Buffer<u8>>>,
}

impl<B: Backend> Staged<B> {
    pub fn new(backend: &B, chunk_bytes: usize) -> Result<Rc<Self>> {
        let (to_host, to_device) = (backend.stream(Priority::High)?, backend.stream(Priority::High)?);
        Ok(Rc::new(Self {
            backend: backend.clone(),
            chunk_bytes,
            to_host,
            to_device,
            spare_chunks: RefCell::default(),
        }))
    }

    /// Carries chunk number `lane`, and every `LANES`-th after it.
    async fn run_lane(
        &self,
        shipment: Shipment<B::Stream>,
        lane: usize,
        ready: Option<<B::Stream as Stream>::Event>,
    ) -> Result<()> {
        let Shipment { comm, direction, bytes, peer, tag, .. } = shipment;
        happening(ready).await?;
        let spare = self.spare_chunks.borrow_mut().pop();
        let pinned = spare.map_or_else(|| self.backend.alloc_pinned(self.chunk_bytes), Ok)?;
        for start in (lane * self.chunk_bytes..bytes.len()).step_by(LANES * self.chunk_bytes) {
            let on_device = bytes.slice(start..bytes.len().min(start + self.chunk_bytes));
            let on_host = pinned.slice(..on_device.len());
            if direction == Direction::Send {
                self.to_host.copy(&on_device, &on_host)?;
                drained(&self.to_host).await?;
            }
            completion(comm.post(direction, &on_host, peer, tag + lane as Tag)?).await?;
            if direction == Direction::Receive {
                self.to_device.copy(&on_host, &on_device)?;
                drained(&self.to_device).await?;
            }
        }
        self.spare_chunks.borrow_mut().push(pinned);
        Ok(())
    }
}

impl<B: Backend> Carrier<B::Stream> for Rc<Staged<B>> {
    fn carry(&self, shipment: Shipment<B::Stream>) -> Result<Vec<Lane>> {
        let ready = shipment.ready()?;
        let lane = |lane| -> Lane {
            let (staged, shipment, ready) = (self.clone(), shipment.clone(), ready.clone());
            Box::pin(async move { staged.run_lane(shipment, lane, ready).await })
        };
        Ok((0..shipment.bytes.len().div_ceil(self.chunk_bytes).min(LANES)).map(lane).collect())
    }

    fn release(&self) -> Result<()> {
        self.to_host.sync().and_then(|()| self.to_device.sync())
    }
}
