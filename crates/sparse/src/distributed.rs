//! y = Ax across ranks: the vectors, the halo exchange, and the steps that a schedule is made of.

use std::collections::BTreeMap;

use shakedown_backend::{Backend, Buffer, Priority, Result, Scalar, Stream};
use shakedown_comm::{Router, Transfer};

use crate::formats::{Block, SparseKernels};
use crate::{Csr, Partition, Product, Split, VendorProducts};

/// One way to multiply by a rank's two blocks.
pub struct Products<S> {
    /// The storage formats, or the vendor's algorithm.
    pub name: String,
    /// Writes y from this rank's part of x.
    pub local: Product<S>,
    /// Writes the boundary rows' remaining sums from the halo.
    pub remote: Product<S>,
}

/// A rank's part of a distributed product.
pub struct DistributedProduct<'a, B: Backend, T> {
    backend: B,
    router: &'a Router<B::Stream>,
    pub x: Buffer<T>,
    pub y: Buffer<T>,
    /// The elements of x that peers need, and room to pack them.
    wanted: Buffer<u32>,
    packed: Buffer<T>,
    halo: Buffer<T>,
    boundary: Buffer<u32>,
    remote_sums: Buffer<T>,
    /// Each peer, and its part of `packed` or `halo`.
    sends: Vec<(usize, Buffer<T>)>,
    receives: Vec<(usize, Buffer<T>)>,
    side_stream: B::Stream,
}

fn parts_for<T: Scalar>(
    mut rest: Buffer<T>,
    counts: impl IntoIterator<Item = (usize, usize)>,
) -> Vec<(usize, Buffer<T>)> {
    let mut cut = |count| {
        let after = rest.slice(count..);
        std::mem::replace(&mut rest, after).slice(..count)
    };
    counts.into_iter().map(|(peer, count)| (peer, cut(count))).collect()
}

impl<'a, B: Backend<Stream: SparseKernels>, T: Scalar> DistributedProduct<'a, B, T> {
    /// Called by every rank. Tells each owner which of its elements are needed here.
    pub fn new(backend: &B, router: &'a Router<B::Stream>, split: &Split<T>, columns: &Partition) -> Result<Self> {
        let request = |needed: &[usize]| {
            let owner = columns.owner(needed[0]);
            (owner, needed.iter().map(|column| (column - columns.of(owner).start) as u32).collect::<Vec<_>>())
        };
        let requests: BTreeMap<_, _> =
            split.halo.chunk_by(|a, b| columns.owner(*a) == columns.owner(*b)).map(request).collect();
        let halo = backend.alloc(split.halo.len())?;
        let receives = parts_for(halo.clone(), requests.iter().map(|(&peer, needed)| (peer, needed.len())));
        let asked = router.comm().deliver(requests)?;
        let wanted = backend.upload(asked.values().flat_map(|wanted| wanted.read().to_vec()).collect())?;
        let packed = backend.alloc(wanted.len())?;
        Ok(Self {
            backend: backend.clone(),
            router,
            x: backend.alloc(split.local.width)?,
            y: backend.alloc(split.local.rows())?,
            sends: parts_for(packed.clone(), asked.iter().map(|(&peer, wanted)| (peer, wanted.len()))),
            receives,
            wanted,
            packed,
            halo,
            boundary: backend.upload(split.boundary.clone())?,
            remote_sums: backend.alloc(split.boundary.len())?,
            side_stream: backend.stream(Priority::High)?,
        })
    }

    /// Our own kernels, each block in the format that suits it.
    pub fn products(&self, split: &Split<T>) -> Result<Products<B::Stream>> {
        let bind = |matrix: &Csr<T, u32>, x: &Buffer<T>, y: &Buffer<T>| -> Result<(_, Product<B::Stream>)> {
            let (block, x, y) =
                (Block::choose(&self.backend, matrix, self.side_stream.tuning())?, x.clone(), y.clone());
            Ok((block.name(), Box::new(move |stream| stream.multiply(&block, &x, &y))))
        };
        let (local_name, local) = bind(&split.local, &self.x, &self.y)?;
        let (remote_name, remote) = bind(&split.remote, &self.halo, &self.remote_sums)?;
        let name = if self.halo.is_empty() { local_name.into() } else { format!("{local_name}+{remote_name}") };
        Ok(Products { name, local, remote })
    }

    /// The vendor's algorithm `name` for both blocks, if it suits them.
    pub fn vendor_products(&self, split: &Split<T>, name: &'static str) -> Result<Option<Products<B::Stream>>>
    where
        B: VendorProducts,
    {
        let local = self.backend.vendor_product(name, &split.local, &self.x, &self.y)?;
        let remote = self.backend.vendor_product(name, &split.remote, &self.halo, &self.remote_sums)?;
        Ok(local.zip(remote).map(|(local, remote)| Products { name: name.into(), local, remote }))
    }

    /// Fills everything that a product writes with NaN.
    pub fn poison(&self, stream: &B::Stream) -> Result<()> {
        [&self.y, &self.packed, &self.halo, &self.remote_sums].into_iter().try_for_each(|buffer| stream.poison(buffer))
    }

    pub fn pack(&self, stream: &B::Stream) -> Result<()> {
        stream.gather(&self.x, &self.wanted, &self.packed)
    }

    pub fn post_sends(&self) -> Result<Vec<Transfer>> {
        self.sends.iter().map(|(peer, part)| self.router.send(part, *peer, None)).collect()
    }

    pub fn post_receives(&self) -> Result<Vec<Transfer>> {
        self.receives.iter().map(|(peer, part)| self.router.receive(part, *peer, None)).collect()
    }

    /// Adds the remote product to the local one, in place.
    pub fn sum(&self, stream: &B::Stream) -> Result<()> {
        stream.scatter_add(&self.remote_sums, &self.boundary, &self.y)
    }

    /// Queues a whole product on `stream`, with the exchange and the remote product hidden behind the local one.
    pub fn multiply(&self, products: &Products<B::Stream>, stream: &B::Stream) -> Result<()> {
        if self.sends.is_empty() && self.receives.is_empty() {
            return (products.local)(stream);
        }
        let side = &self.side_stream;
        side.wait_for(stream)?;
        self.pack(side)?;
        (products.local)(stream)?;
        self.router.exchange(&self.sends, &self.receives, Some(side))?;
        (products.remote)(side)?;
        stream.wait_for(side)?;
        self.sum(stream)
    }
}
