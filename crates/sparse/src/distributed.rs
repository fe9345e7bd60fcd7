//! y = Ax across ranks: the vectors, the halo exchange, and the steps that a schedule is made of.

use std::collections::BTreeMap;

use itertools::{Either, Itertools};
use shakedown_backend::gpu::Gpu;
use shakedown_backend::{Backend, Buffer, Priority, Result, Scalar, Stream};
use shakedown_comm::{Exchange, Push, RouteSurvey, Router, alloc_for_peers};

use crate::formats::{Block, Format, Role, SparseKernels, Targets};
use crate::{Partition, Product, Split, VendorProducts};

/// One way to multiply by a rank's two blocks.
pub struct Products<S> {
    /// The storage formats, or the vendor's algorithm.
    pub name: String,
    /// Writes y from this rank's part of x.
    pub local: Product<S>,
    /// Writes the boundary rows' remaining sums from the halo.
    pub remote: Product<S>,
    /// Adds those sums straight to y.
    pub remote_in_place: Option<Product<S>>,
    /// The least that the two blocks move through memory, in bytes, where that is known.
    pub traffic: usize,
}

/// Which elements of x are copied together before they are sent.
#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    All,
    /// A peer that needs one range gets it straight from x.
    Scattered,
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
    boundary: Targets,
    remote_sums: Buffer<T>,
    /// Each peer, and its part of `x`, `packed` or `halo`.
    pub sends: Vec<(usize, Buffer<T>)>,
    pub receives: Vec<(usize, Buffer<T>)>,
    exchange: Exchange<'a, B::Stream>,
    side_stream: B::Stream,
}

fn parts_for<T: bytemuck::Pod>(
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
    pub fn new(
        backend: &B,
        router: &'a Router<B::Stream>,
        split: &Split<T>,
        columns: &Partition,
        packing: Packing,
    ) -> Result<Self> {
        let request = |needed: &[usize]| {
            let owner = columns.owner(needed[0]);
            (owner, needed.iter().map(|column| (column - columns.of(owner).start) as u32).collect::<Vec<_>>())
        };
        let requests: BTreeMap<_, _> =
            split.halo.chunk_by(|a, b| columns.owner(*a) == columns.owner(*b)).map(request).collect();
        let halo = alloc_for_peers(backend, split.halo.len())?;
        let receives = parts_for(halo.clone(), requests.iter().map(|(&peer, needed)| (peer, needed.len())));
        let (x, asked) = (backend.alloc(split.local.width)?, router.comm().deliver(requests)?);
        let (ranges, scattered): (Vec<_>, Vec<_>) = asked.iter().partition_map(|(&peer, wanted)| {
            let wanted = wanted.read().to_vec();
            let range = wanted[0] as usize..wanted[wanted.len() - 1] as usize + 1;
            let is_range = packing == Packing::Scattered && range.len() == wanted.len();
            if is_range { Either::Left((peer, x.slice(range))) } else { Either::Right((peer, wanted)) }
        });
        let wanted = backend.upload(scattered.iter().flat_map(|(_, wanted)| wanted).copied().collect())?;
        let packed = alloc_for_peers(backend, wanted.len())?;
        let sends =
            [ranges, parts_for(packed.clone(), scattered.iter().map(|(peer, wanted)| (*peer, wanted.len())))].concat();
        Ok(Self {
            backend: backend.clone(),
            router,
            x,
            y: backend.alloc(split.local.rows())?,
            exchange: Exchange::new(router, &sends, &receives)?,
            sends,
            receives,
            wanted,
            packed,
            halo,
            boundary: Targets::new(backend, split.boundary.clone())?,
            remote_sums: backend.alloc(split.boundary.len())?,
            side_stream: backend.stream(Priority::High)?,
        })
    }

    /// Our own kernels, each block in the format that suits it, or in the `wanted` one if that can hold it.
    pub fn products(&self, split: &Split<T>, wanted: Option<Format>) -> Result<Products<B::Stream>> {
        let store = |matrix, role| Block::new(&self.backend, matrix, self.side_stream.tuning(), role, wanted);
        let (local, remote) = (store(&split.local, Role::Sets)?, store(&split.remote, Role::Adds)?);
        let name = if self.halo.is_empty() { local.to_string() } else { format!("{local}+{remote}") };
        let traffic = local.traffic() + remote.traffic();
        let bind = |block: &Block<T>, x: &Buffer<T>, y: &Buffer<T>, targets: Option<Targets>| -> Product<B::Stream> {
            let (block, x, y) = (block.clone(), x.clone(), y.clone());
            Box::new(move |stream| match &targets {
                Some(targets) => block.multiply_add(stream, &x, &y, targets),
                None => block.multiply(stream, &x, &y),
            })
        };
        Ok(Products {
            name,
            local: bind(&local, &self.x, &self.y, None),
            remote: bind(&remote, &self.halo, &self.remote_sums, None),
            remote_in_place: Some(bind(&remote, &self.halo, &self.y, Some(self.boundary.clone()))),
            traffic,
        })
    }

    /// The vendor's algorithm `name` for both blocks, if it suits them.
    pub fn vendor_products(&self, split: &Split<T>, name: &'static str) -> Result<Option<Products<B::Stream>>>
    where
        B: VendorProducts,
    {
        let local = self.backend.vendor_product(name, &split.local, &self.x, &self.y)?;
        let remote = self.backend.vendor_product(name, &split.remote, &self.halo, &self.remote_sums)?;
        Ok(local.zip(remote).map(|(local, remote)| Products {
            name: name.into(),
            local,
            remote,
            remote_in_place: None,
            traffic: 0,
        }))
    }

    /// Fills everything that a product writes with NaN.
    pub fn poison(&self, stream: &B::Stream) -> Result<()> {
        [&self.y, &self.packed, &self.halo, &self.remote_sums].into_iter().try_for_each(|buffer| stream.poison(buffer))
    }

    pub fn pack(&self, stream: &B::Stream) -> Result<()> {
        stream.gather(&self.x, &self.wanted, &self.packed)
    }

    /// Adds the remote product to the local one, in place.
    pub fn sum(&self, stream: &B::Stream) -> Result<()> {
        stream.scatter_add(&self.remote_sums, self.boundary.rows(), &self.y)
    }

    /// Queues a whole product on `stream`, with the exchange hidden behind the local one.
    pub fn multiply(&self, products: &Products<B::Stream>, stream: &B::Stream) -> Result<()> {
        if self.sends.is_empty() && self.receives.is_empty() {
            return (products.local)(stream);
        }
        let side = &self.side_stream;
        side.wait_for(stream)?;
        self.pack(side)?;
        (products.local)(stream)?;
        self.exchange.run(side)?;
        if let Some(remote_in_place) = &products.remote_in_place {
            return stream.wait_for(side).and_then(|()| remote_in_place(stream));
        }
        (products.remote)(side)?;
        stream.wait_for(side)?;
        self.sum(stream)
    }
}

impl<T: Scalar> DistributedProduct<'_, Gpu, T> {
    /// Called by every rank, of a product with [`Packing::All`]: packing and exchange as one kernel, where that works.
    pub fn push(&self, survey: &RouteSurvey) -> Result<Option<Push<T>>> {
        let wanted = parts_for(self.wanted.clone(), self.sends.iter().map(|(peer, part)| (*peer, part.len())));
        // SAFETY: each peer has asked only for columns that this rank owns.
        unsafe { survey.push(self.router.comm(), &self.backend, &self.x, &wanted, &self.receives) }
    }
}
