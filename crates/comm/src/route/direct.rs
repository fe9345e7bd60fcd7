//! Handing a buffer to the transport as it is: host memory, GPU-aware MPI, or threads.

use shakedown_backend::{Result, Stream};

use super::carrier::{Carrier, Lane, Shipment, completion, happening};

pub(super) struct Direct;

impl<S: Stream> Carrier<S> for Direct {
    fn carry(&self, shipment: Shipment<S>) -> Result<Vec<Lane>> {
        Ok(vec![Box::pin(async move {
            // MPI knows nothing of streams.
            happening(shipment.ready()?).await?;
            completion(shipment.comm.post(shipment.direction, &shipment.bytes, shipment.peer, shipment.tag)?).await
        })])
    }
}
