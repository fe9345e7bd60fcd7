//! Operations on host values that every rank calls together.
//!
//! They are trees of two-rank messages, so they are the same on MPI and on threads, take log(ranks) steps, and can name
//! the rank that they are stuck on.

use std::collections::BTreeMap;

use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;
use shakedown_backend::{Buffer, Error, Result};

use crate::Comm;
use crate::comm::{Direction, Message};
use crate::transport::tags::COLLECTIVE;

/// A value that can be sent to another rank.
pub trait Shareable: Serialize + DeserializeOwned {}

impl<T: Serialize + DeserializeOwned> Shareable for T {}

/// The parent of `member` in a binomial tree over `0..count` whose root is 0.
pub(crate) fn tree_parent(member: usize) -> Option<usize> {
    (member > 0).then(|| member & (member - 1))
}

/// Its children, nearest first. Each one's subtree is the members from it up to the next child.
pub(crate) fn tree_children(member: usize, count: usize) -> Vec<usize> {
    (0..member.trailing_zeros()).map(|bit| member + (1 << bit)).take_while(|&child| child < count).collect()
}

impl Comm {
    fn post_value(&self, value: &impl Serialize, to: usize) -> Result<[Message; 2]> {
        let bytes = Buffer::from(postcard::to_stdvec(value).map_err(Error::runtime)?);
        let length = Buffer::from(vec![bytes.len()]).cast();
        Ok([self.post(Direction::Send, &length, to, COLLECTIVE)?, self.post(Direction::Send, &bytes, to, COLLECTIVE)?])
    }

    fn receive_value<T: Shareable>(&self, from: usize, what: &str) -> Result<T> {
        let receive =
            |bytes: &Buffer<u8>| self.complete([self.post(Direction::Receive, bytes, from, COLLECTIVE)?], what);
        let length = Buffer::from(vec![0usize]);
        receive(&length.cast())?;
        let bytes = Buffer::on_host(length.read()[0])?;
        receive(&bytes)?;
        postcard::from_bytes(&bytes.read())
            .map_err(|_| Error::runtime(format!("rank {from} is out of step, in {what}")))
    }

    /// The pairs of ranks to send to and receive from, at distances 1, 2, 4 and so on.
    fn rounds(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        let (rank, size) = (self.rank(), self.size());
        let distances = (0..usize::BITS).map(|bit| 1 << bit).take_while(move |&distance| distance < size);
        distances.map(move |distance| (distance, (rank + distance) % size, (rank + size - distance) % size))
    }

    pub fn barrier(&self) -> Result<()> {
        let nothing = Buffer::from(Vec::new());
        self.rounds().try_for_each(|(_, to, from)| {
            let sent = self.post(Direction::Send, &nothing, to, COLLECTIVE)?;
            self.complete([self.post(Direction::Receive, &nothing, from, COLLECTIVE)?, sent], "its part of a barrier")
        })
    }

    /// Combines the ranks' values in rank order. Only the lead gets the result.
    pub fn reduce<T: Shareable>(&self, mut value: T, combine: impl Fn(T, T) -> T) -> Result<Option<T>> {
        const WHAT: &str = "its part of a reduction";
        for child in tree_children(self.rank(), self.size()) {
            value = combine(value, self.receive_value(child, WHAT)?);
        }
        match tree_parent(self.rank()) {
            Some(parent) => self.complete(self.post_value(&value, parent)?, WHAT).map(|()| None),
            None => Ok(Some(value)),
        }
    }

    /// Gives every rank the lead's value. The others pass `None`.
    pub fn broadcast<T: Shareable>(&self, value: Option<T>) -> Result<T> {
        const WHAT: &str = "a broadcast";
        let value = match tree_parent(self.rank()) {
            Some(parent) => self.receive_value(parent, WHAT)?,
            None => value.expect("the lead has the value"),
        };
        for child in tree_children(self.rank(), self.size()).into_iter().rev() {
            self.complete(self.post_value(&value, child)?, WHAT)?;
        }
        Ok(value)
    }

    /// Like [`Self::reduce`], but every rank gets the result, bit for bit the same.
    pub fn all_reduce<T: Shareable>(&self, value: T, combine: impl Fn(T, T) -> T) -> Result<T> {
        self.broadcast(self.reduce(value, combine)?)
    }

    /// Replaces each number with its sum over the ranks, bit for bit the same on all. Long lists travel as they are.
    pub fn sum(&self, numbers: &mut [f64]) -> Result<()> {
        if self.size() == 1 {
            return Ok(());
        }
        let pass = |direction, buffer: &Buffer<f64>, peers: &[usize]| {
            let messages = peers.iter().map(|&peer| self.post(direction, &buffer.cast(), peer, COLLECTIVE));
            self.complete(messages.collect::<Result<Vec<_>>>()?, "its part of a sum")
        };
        let (parent, children) = (tree_parent(self.rank()), tree_children(self.rank(), self.size()));
        let sums = Buffer::from(numbers.to_vec());
        for &child in &children {
            pass(Direction::Receive, &sums, &[child])?;
            numbers.iter_mut().zip(sums.read().iter()).for_each(|(sum, term)| *sum += term);
        }
        sums.write().copy_from_slice(numbers);
        pass(Direction::Send, &sums, parent.as_slice())?;
        pass(Direction::Receive, &sums, parent.as_slice())?;
        pass(Direction::Send, &sums, &children)?;
        numbers.copy_from_slice(&sums.read());
        Ok(())
    }

    /// The ranks' values in rank order, on the lead.
    pub fn gather<T: Shareable>(&self, value: T) -> Result<Option<Vec<T>>> {
        self.reduce(vec![value], |mut left, right| {
            left.extend(right);
            left
        })
    }

    /// The ranks' values in rank order, on every rank.
    pub fn all_gather<T: Shareable>(&self, value: T) -> Result<Vec<T>> {
        self.broadcast(self.gather(value)?)
    }

    /// Gives each rank its element of the lead's list. The others pass `None`.
    pub fn scatter<T: Shareable>(&self, values: Option<Vec<T>>) -> Result<T> {
        const WHAT: &str = "its part of a scatter";
        let mut values = match tree_parent(self.rank()) {
            Some(parent) => self.receive_value(parent, WHAT)?,
            None => values.expect("the lead has the values"),
        };
        for child in tree_children(self.rank(), self.size()).into_iter().rev() {
            self.complete(self.post_value(&values.split_off(child - self.rank()), child)?, WHAT)?;
        }
        Ok(values.swap_remove(0))
    }

    /// Sends each parcel to the rank that it is filed under, and returns those sent here, filed under their senders.
    /// The cost grows with the number of parcels and log(ranks).
    pub fn deliver<T: Pod + Send + Sync>(
        &self,
        parcels: BTreeMap<usize, Vec<T>>,
    ) -> Result<BTreeMap<usize, Buffer<T>>> {
        const WHAT: &str = "its part of a redistribution";
        let (rank, size) = (self.rank(), self.size());
        // A notice of each parcel hops to its receiver, by the binary digits of the distance.
        let mut notices: Vec<_> = parcels.iter().map(|(&to, parcel)| (rank, to, parcel.len())).collect();
        for (distance, next, previous) in self.rounds() {
            let hopping: Vec<_> =
                notices.extract_if(.., |(_, to, _)| ((*to + size - rank) % size) & distance != 0).collect();
            let sent = self.post_value(&hopping, next)?;
            notices.extend(self.receive_value::<Vec<(usize, usize, usize)>>(previous, WHAT)?);
            self.complete(sent, WHAT)?;
        }
        let (mut arrived, mut messages) = (BTreeMap::new(), Vec::new());
        for (from, _, len) in notices.into_iter().filter(|&(from, ..)| from != rank) {
            let parcel = arrived.entry(from).or_insert(Buffer::on_host(len)?);
            messages.push(self.post(Direction::Receive, &parcel.cast(), from, COLLECTIVE)?);
        }
        for (to, parcel) in parcels {
            if to == rank {
                arrived.insert(rank, parcel.into());
            } else {
                messages.push(self.post(Direction::Send, &Buffer::from(parcel).cast(), to, COLLECTIVE)?);
            }
        }
        self.complete(messages, WHAT).map(|()| arrived)
    }

    /// [`Self::deliver`] for one value to each of some ranks.
    pub(crate) fn deliver_values<T: Shareable>(
        &self,
        values: impl Iterator<Item = (usize, T)>,
    ) -> Result<BTreeMap<usize, T>> {
        let encode = |(to, value)| Ok((to, postcard::to_stdvec(&value).map_err(Error::runtime)?));
        let decode = |(from, bytes): (usize, Buffer<u8>)| {
            Ok((from, postcard::from_bytes(&bytes.read()).map_err(Error::runtime)?))
        };
        self.deliver(values.map(encode).collect::<Result<_>>()?)?.into_iter().map(decode).collect()
    }
}
