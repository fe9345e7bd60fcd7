//! Latency and bandwidth between pairs of ranks.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use itertools::Itertools;
use shakedown_backend::{Backend, Buffer, Result};
use shakedown_comm::Router;
use shakedown_launcher::Job;
use shakedown_report::{Record, Status, Table, counted, duration};

use super::chain::{Chain, Exchange, Measured};

/// What a program would do without our routes.
#[derive(Clone, Copy, PartialEq)]
pub enum Reference {
    /// `MPI_Sendrecv` on the buffers themselves.
    PlainMpi,
    /// A copy to plain host memory, `MPI_Sendrecv`, and a copy back.
    BlockingStaging,
}

/// A way to pair off the ranks. All pairs exchange at once.
pub struct Pairs {
    pub within_node: bool,
    partner: Option<usize>,
}

impl Pairs {
    /// Called by every rank. Every rank that has a peer in its node, or a counterpart on another, is in some pair.
    pub fn all<B: Backend>(job: &Job<B>) -> Result<Vec<Self>> {
        let for_each_rank = job.layout().map(|layout| {
            let nodes = layout.seats.iter().map(|seat| seat.node_ranks.clone()).unique().collect_vec();
            let pairings = pairings(&nodes);
            (0..layout.seats.len())
                .map(|rank| {
                    pairings.iter().map(|(within, partners)| (*within, partners.get(&rank).copied())).collect_vec()
                })
                .collect()
        });
        Ok(job
            .comm()
            .scatter(for_each_rank)?
            .into_iter()
            .map(|(within_node, partner)| Self { within_node, partner })
            .collect())
    }

    /// Called by every rank: measures and reports each size.
    pub fn sweep<B: Backend>(
        &self,
        job: &Job<B>,
        router: &Router<B::Stream>,
        reference: Option<Reference>,
        sizes: &[usize],
    ) -> Result<()> {
        let span = if self.within_node { "within a node" } else { "between nodes" };
        let columns =
            [("route", 9), ("size", 9), ("time", 9), ("GB/s", 8), ("host-synced", 0), ("ref time", 9), ("status", 0)];
        let table = Table::new(columns);
        let mine = self.partner.map(|partner| [job.comm().rank(), partner]).filter(|[rank, partner]| rank < partner);
        let (pairs, first) = job.comm().all_reduce((mine.iter().len(), mine), |a, b| (a.0 + b.0, a.1.or(b.1)))?;
        let ([one, other], more) = (
            first.unwrap_or_default(),
            if pairs > 1 { format!(", and {} more at once", counted(pairs - 1, "pair")) } else { String::new() },
        );
        job.say(format!("\nExchanges {span}: ranks {one} and {other}{more}\n{}", table.header()))?;
        for &bytes in sizes {
            let chain = Chain::new(job, self.partner, bytes)?;
            let routed = |order, out: &Buffer<u8>, into: &Buffer<u8>, partner| {
                router.exchange(&[(partner, out.clone())], &[(partner, into.clone())], order)
            };
            let (outgoing, incoming) = (Buffer::on_host(bytes)?, Buffer::on_host(bytes)?);
            let plain =
                |out: &Buffer<u8>, into: &Buffer<u8>, partner| job.comm().plain_mpi_exchange(out, into, partner);
            let staging = |out: &Buffer<u8>, into: &Buffer<u8>, partner| {
                out.copy_now(&outgoing)?;
                plain(&outgoing, &incoming, partner)?;
                incoming.copy_now(into)
            };
            let reference = reference.filter(|_| job.flags().reference).map(|reference| match reference {
                Reference::PlainMpi => ("MPI_Sendrecv", &plain as Exchange),
                Reference::BlockingStaging => ("blocking staging", &staging as Exchange),
            });
            let ours: [Exchange; 2] =
                [&|out, into, partner| routed(Some(&chain.stream), out, into, partner), &|out, into, partner| {
                    routed(None, out, into, partner)
                }];
            let Measured { timings, links, damaged } =
                chain.measure(&ours.into_iter().chain(reference.map(|(_, exchange)| exchange)).collect_vec())?;
            let (timing, host_synced) = (&timings[0], &timings[1]);
            let reference = reference.map(|(name, _)| (name.to_owned(), timings[2].clone()));
            router.release()?;

            let (route, status, rate) =
                (router.take_routes_used()?, Status::of(damaged == 0), timing.giga_rate(bytes as f64));
            job.say(table.row([
                route.clone(),
                ByteSize(bytes as u64).to_string(),
                duration(timing.seconds),
                format!("{rate:.3}"),
                duration(host_synced.seconds),
                reference.as_ref().map_or("-".into(), |(_, timing)| duration(timing.seconds)),
                status.to_string(),
            ]))?;
            let record = Record::default()
                .with("test", "exchange")
                .with("within_node", self.within_node)
                .with("pairs", pairs)
                .with("first_pair", first)
                .with("bytes", bytes);
            let record =
                record.with("error", damaged).with("exchanges", links).with_fields(timing).with("gbytes_per_s", rate);
            let record = record.with("host_synced_seconds", host_synced.seconds).with_reference(reference.as_ref());
            job.report_by(&route, None, status, record)?;
        }
        Ok(())
    }
}

/// Neighbours, and then, for an odd one out, the last with the first.
fn neighbours(count: usize, round: usize) -> Vec<(usize, usize)> {
    match round {
        0 => (1..count).step_by(2).map(|second| (second - 1, second)).collect(),
        _ => (count > 1 && count % 2 == 1).then(|| (0, count - 1)).into_iter().collect(),
    }
}

/// From the ranks of each node: whether a pairing is within nodes, and each rank's partner in it.
fn pairings(nodes: &[Vec<usize>]) -> Vec<(bool, BTreeMap<usize, usize>)> {
    let within = |round| {
        nodes
            .iter()
            .flat_map(|ranks| neighbours(ranks.len(), round).into_iter().map(|(a, b)| (ranks[a], ranks[b])))
            .collect_vec()
    };
    // Counterparts rather than first ranks, since each GPU may have a network card of its own.
    let between = |round| {
        neighbours(nodes.len(), round)
            .into_iter()
            .flat_map(|(a, b)| nodes[a].iter().copied().zip(nodes[b].iter().copied()))
            .collect_vec()
    };
    let all = [(true, within(0)), (true, within(1)), (false, between(0)), (false, between(1))]
        .into_iter()
        .filter(|(_, pairs)| !pairs.is_empty());
    all.map(|(within_node, pairs)| (within_node, pairs.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]).collect()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_odd_node_and_an_odd_rank_are_tested_too() {
        let pairs = |(within, partners): (bool, BTreeMap<usize, usize>)| {
            (within, partners.into_iter().filter(|(a, b)| a < b).collect_vec())
        };
        let found = pairings(&[vec![0, 1, 2], vec![3, 4], vec![5]]).into_iter().map(pairs).collect_vec();
        assert_eq!(
            found,
            [(true, vec![(0, 1), (3, 4)]), (true, vec![(0, 2)]), (false, vec![(0, 3), (1, 4)]), (false, vec![(0, 5)])]
        );
    }
}
