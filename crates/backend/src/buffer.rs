//! Reference-counted ranges of host or device memory.

use std::any::Any;
use std::marker::PhantomData;
use std::ops::{Bound, Deref, DerefMut, RangeBounds};
use std::sync::Arc;

use bytemuck::Pod;

use crate::claims::{Claim, Claims, Region};
use crate::gpu::Gpu;
use crate::{Result, cpu, host};

/// One block of memory, freed with its last [`Buffer`].
pub(crate) struct Allocation {
    pub address: usize,
    pub bytes: usize,
    /// The GPU that holds the memory, if the host cannot address it.
    pub device: Option<Gpu>,
    claims: Claims,
    _owner: Box<dyn Any + Send + Sync>,
}

/// A range of elements in host or device memory. Clones and slices share the memory, and keep it alive.
#[derive(Clone)]
pub struct Buffer<T> {
    pub(crate) allocation: Arc<Allocation>,
    pub(crate) address: usize,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod + Send + Sync> From<Vec<T>> for Buffer<T> {
    /// Takes over host memory without copying it.
    fn from(mut values: Vec<T>) -> Self {
        Self::adopt(values.as_mut_ptr() as usize, values.len(), None, values)
    }
}

impl Buffer<u8> {
    /// Takes over host memory of any kind, such as a mapped file.
    pub fn from_owner(owner: impl AsMut<[u8]> + Send + Sync + 'static) -> Self {
        let mut owner = Box::new(owner);
        let bytes = (*owner).as_mut();
        let (address, len) = (bytes.as_mut_ptr() as usize, bytes.len());
        Self::adopt(address, len, None, owner)
    }
}

impl<T: Pod> Buffer<T> {
    /// Zeroed host memory that starts on a cache line.
    pub fn on_host(len: usize) -> Result<Self> {
        const LINE: usize = 64;
        let mut bytes = host::zeroed::<u8>(len.saturating_mul(size_of::<T>()).saturating_add(LINE))?;
        Ok(Self::adopt((bytes.as_mut_ptr() as usize).next_multiple_of(LINE), len, None, bytes))
    }

    /// `owner` must keep `len` aligned elements at `address` valid until it is dropped.
    pub(crate) fn adopt(address: usize, len: usize, device: Option<Gpu>, owner: impl Any + Send + Sync) -> Self {
        let (bytes, claims) = (len * size_of::<T>(), Claims::default());
        let allocation = Arc::new(Allocation { address, bytes, device, claims, _owner: Box::new(owner) });
        Self { allocation, address, len, element: PhantomData }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn bytes(&self) -> usize {
        self.len * size_of::<T>()
    }

    pub fn is_on_device(&self) -> bool {
        self.allocation.device.is_some()
    }

    /// For foreign libraries. The caller keeps the buffer alive while they use it.
    pub fn as_ptr(&self) -> *mut T {
        self.address as *mut T
    }

    pub fn slice(&self, range: impl RangeBounds<usize>) -> Self {
        let (start, end) = resolve(range, self.len);
        Self { address: self.address + start * size_of::<T>(), len: end - start, ..self.clone() }
    }

    /// The same memory as another element type.
    pub fn cast<U: Pod>(&self) -> Buffer<U> {
        assert!(self.address.is_multiple_of(align_of::<U>()) && self.bytes().is_multiple_of(size_of::<U>()));
        let len = self.bytes() / size_of::<U>();
        Buffer { allocation: self.allocation.clone(), address: self.address, len, element: PhantomData }
    }

    /// The whole allocation that this buffer is part of, and the buffer's offset in it.
    pub fn allocation(&self) -> (Buffer<u8>, usize) {
        let Allocation { address, bytes, .. } = *self.allocation;
        let whole = Buffer { allocation: self.allocation.clone(), address, len: bytes, element: PhantomData };
        (whole, self.address - address)
    }

    /// Borrows host memory. Panics if it is on a device, or if other host work is writing it.
    pub fn read(&self) -> ReadGuard<T> {
        ReadGuard(self.claim(Region::contiguous(self.address, self.bytes()), false))
    }

    /// Borrows host memory. Panics if it is on a device, or if other host work is using it.
    pub fn write(&self) -> WriteGuard<T> {
        WriteGuard(self.claim(Region::contiguous(self.address, self.bytes()), true))
    }

    pub(crate) fn claim(&self, region: Region, exclusive: bool) -> Claimed<T> {
        assert!(!self.is_on_device(), "the host cannot address device memory");
        let claim = Claim { region, exclusive };
        self.allocation.claims.take(claim);
        Claimed { buffer: self.clone(), claim }
    }

    /// Copies between any two kinds of memory, outside every stream, and returns when it is done.
    pub fn copy_now(&self, to: &Self) -> Result<()> {
        assert_eq!(self.len, to.len);
        match to.allocation.device.as_ref().or(self.allocation.device.as_ref()) {
            Some(gpu) => gpu.copy_now(&self.cast(), &to.cast()),
            None => {
                cpu::copy(&self.cast().read(), &mut to.cast().write());
                Ok(())
            }
        }
    }
}

/// The start and end of `range` within `0..len`.
pub(crate) fn resolve(range: impl RangeBounds<usize>, len: usize) -> (usize, usize) {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start + 1,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end + 1,
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    assert!(start <= end && end <= len, "the range {start}..{end} is outside 0..{len}");
    (start, end)
}

pub(crate) struct Claimed<T> {
    pub buffer: Buffer<T>,
    pub claim: Claim,
}

impl<T> Drop for Claimed<T> {
    fn drop(&mut self) {
        self.buffer.allocation.claims.release(self.claim);
    }
}

impl<T: Pod> Claimed<T> {
    fn elements(&self) -> &[T] {
        // SAFETY: the buffer keeps the host memory alive, and the claim on all of it keeps other writers out.
        unsafe { std::slice::from_raw_parts(self.buffer.as_ptr(), self.buffer.len) }
    }
}

/// A shared borrow of host memory.
pub struct ReadGuard<T>(Claimed<T>);

/// An exclusive borrow of host memory.
pub struct WriteGuard<T>(Claimed<T>);

impl<T: Pod> Deref for ReadGuard<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.0.elements()
    }
}

impl<T: Pod> Deref for WriteGuard<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.0.elements()
    }
}

impl<T: Pod> DerefMut for WriteGuard<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the buffer keeps the host memory alive, and the claim on all of it is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.0.buffer.as_ptr(), self.0.buffer.len) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disjoint_slices_are_written_together() {
        let buffer = Buffer::from(vec![0u32; 4]);
        let (mut front, mut back) = (buffer.slice(..2).write(), buffer.slice(2..).write());
        (front[1], back[0]) = (1, 2);
        drop((front, back));
        assert_eq!(*buffer.read(), [0, 1, 2, 0]);
    }

    #[test]
    #[should_panic(expected = "a wait is missing")]
    fn writing_what_is_being_read_panics() {
        let buffer = Buffer::from(vec![0u32; 4]);
        let _reader = buffer.slice(..3).read();
        buffer.slice(2..).write();
    }
}
