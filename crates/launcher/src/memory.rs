//! Refusing a problem that does not fit, before it starts. Linux hands out memory that it does not have, and kills the
//! job later without a word.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use shakedown_backend::{Backend, Error, Result, host};

use crate::{Job, Layout};

/// The bytes that one rank is about to allocate. They are floats so that absurd sizes cannot overflow.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Memory {
    pub device: f64,
    pub host: f64,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Claim {
    need: Memory,
    free: Memory,
    /// The rank's process, and what `ulimit -v` leaves to it.
    address_space: Option<(u32, f64)>,
}

impl<B: Backend> Job<'_, B> {
    /// Called by every rank: fails on all if the ranks of any GPU, host or process together need more than is free there.
    pub fn require_memory(&self, what: &str, need: Memory) -> Result<()> {
        let free = Memory { device: self.backend.free_bytes()? as f64, host: host::free_bytes()? as f64 };
        let address_space = host::unmapped_bytes().map(|unmapped| (std::process::id(), unmapped as f64));
        let ranks = self.comm().gather(Claim { need, free, address_space })?;
        let check = || self.layout().zip(ranks).map_or(Ok(()), |(layout, ranks)| check(what, layout, &ranks));
        self.comm().on_lead(check).map(drop)
    }
}

fn check(what: &str, layout: &Layout, ranks: &[Claim]) -> Result<()> {
    let mut pools = BTreeMap::new();
    let mut take = |place: String, id: &str, need: f64, free: f64| {
        let (needed, least_free) = pools.entry((place, id.to_owned())).or_insert((0.0, free));
        (*needed, *least_free) = (*needed + need, free.min(*least_free));
    };
    for ((view, seat), Claim { need, free, address_space }) in layout.views.iter().zip(&layout.seats).zip(ranks) {
        take(view.host.clone(), "", need.host, free.host);
        match &seat.device {
            Some(gpu) => take(format!("GPU {} of {}", gpu.pci_address, view.host), &gpu.uuid, need.device, free.device),
            None => take(view.host.clone(), "", need.device, free.host),
        }
        if let Some((process, unmapped)) = address_space {
            let mapped = need.host + if seat.device.is_none() { need.device } else { 0.0 };
            take(format!("a process of {} under `ulimit -v`", view.host), &process.to_string(), mapped, *unmapped);
        }
    }
    pools.into_iter().find(|(_, (needed, free))| needed > free).map_or(Ok(()), |((place, _), (needed, free))| {
        let (needed, free) = (ByteSize(needed as u64), ByteSize(free as u64));
        Err(Error::runtime(format!("not enough memory: {what} needs {needed} on {place}, which has {free} free")))
    })
}
