//! A shared endpoint's calls for regions.

use super::{SharedEndpoint, SharedTimed};
use crate::{
    Access, AtomicOp, PeerId, Region, RegionMemory, RemoteRegion, Result, Scalar, Target,
    buffer::Buffer,
    endpoint::regions::{Until, Work},
    proto::Owner,
    region::{as_bytes, as_bytes_mut},
};
#[cfg(doc)]
use crate::{Endpoint, Timed};

impl SharedEndpoint {
    /// See [`Endpoint::create_region`].
    pub fn create_region(&self, len: usize) -> Result<Region> {
        self.share(RegionMemory::new(len)?, Access::ReadWrite)
    }

    /// See [`Endpoint::share`].
    pub fn share(&self, memory: RegionMemory, access: Access) -> Result<Region> {
        self.with_open(|endpoint| endpoint.share(memory, access))
    }

    /// See [`Endpoint::close_region`].
    pub fn close_region(&self, region: Region) -> Result<()> {
        self.until(None).close_region(region)
    }

    /// See [`Endpoint::open_region`].
    pub fn open_region(&self, peer: impl Into<PeerId>, key: u64) -> Result<RemoteRegion> {
        self.until(None).open_region(peer, key)
    }

    /// See [`Endpoint::put`].
    pub fn put<T: Scalar>(&self, target: Target, numbers: &[T]) -> Result<()> {
        self.until(None).put(target, numbers)
    }

    /// See [`Endpoint::put_deferred`].
    pub fn put_deferred<T: Scalar>(&self, target: Target, numbers: &[T]) -> Result<()> {
        self.until(None).put_deferred(target, numbers)
    }

    /// See [`Endpoint::get`].
    pub fn get<T: Scalar>(&self, target: Target, numbers: &mut [T]) -> Result<()> {
        self.until(None).get(target, numbers)
    }

    /// See [`Endpoint::atomic`].
    pub fn atomic<T: Scalar>(&self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.until(None).atomic(target, op, operands)
    }

    /// See [`Endpoint::atomic_deferred`].
    pub fn atomic_deferred<T: Scalar>(&self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.until(None).atomic_deferred(target, op, operands)
    }

    /// See [`Endpoint::fetch_atomic`].
    pub fn fetch_atomic<T: Scalar>(&self, target: Target, op: AtomicOp, operand: T) -> Result<T> {
        self.until(None).fetch_atomic(target, op, operand)
    }

    /// See [`Endpoint::compare_swap`].
    pub fn compare_swap<T: Scalar>(&self, target: Target, expected: T, new: T) -> Result<T> {
        self.until(None).compare_swap(target, expected, new)
    }

    /// See [`Endpoint::flush`]. It covers every thread's accesses, and one flush gets each failure.
    pub fn flush(&self, peer: impl Into<PeerId>) -> Result<()> {
        self.until(None).flush(peer)
    }
}

impl SharedTimed<'_> {
    /// See [`Timed::close_region`].
    pub fn close_region(self, region: Region) -> Result<()> {
        let mut hold = self.shared.hold()?;
        let closing = hold.endpoint.begin_close_region(region)?;
        hold.wait(None, self.deadline, |driven| driven.endpoint.region_users(&closing).is_empty().then_some(()));
        hold.endpoint.evict_region_users(&closing)
    }

    /// See [`Endpoint::open_region`].
    pub fn open_region(self, peer: impl Into<PeerId>, key: u64) -> Result<RemoteRegion> {
        let peer = peer.into();
        self.lending(|lender| {
            let (region, id) = lender.endpoint().begin_open_region(peer, key, Owner::KEEP)?;
            lender.complete(id).map(|_| region)
        })
    }

    /// See [`Endpoint::put`].
    pub fn put<T: Scalar>(self, target: Target, numbers: &[T]) -> Result<()> {
        self.put_until(target, as_bytes(numbers), Until::Remote)
    }

    /// See [`Endpoint::put_deferred`].
    pub fn put_deferred<T: Scalar>(self, target: Target, numbers: &[T]) -> Result<()> {
        self.put_until(target, as_bytes(numbers), Until::Local)
    }

    /// See [`Endpoint::get`].
    pub fn get<T: Scalar>(self, target: Target, numbers: &mut [T]) -> Result<()> {
        self.fetch(target, Work::Get, numbers)
    }

    /// See [`Endpoint::atomic`].
    pub fn atomic<T: Scalar>(self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.access(target, Work::atomic(op, operands, Until::Remote)?, Buffer::default())
    }

    /// See [`Endpoint::atomic_deferred`].
    pub fn atomic_deferred<T: Scalar>(self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.access(target, Work::atomic(op, operands, Until::Local)?, Buffer::default())
    }

    /// See [`Endpoint::fetch_atomic`].
    pub fn fetch_atomic<T: Scalar>(self, target: Target, op: AtomicOp, operand: T) -> Result<T> {
        let mut old = [T::default()];
        self.fetch(target, Work::atomic(op, &[operand], Until::Remote)?, &mut old).map(|()| old[0])
    }

    /// See [`Endpoint::compare_swap`].
    pub fn compare_swap<T: Scalar>(self, target: Target, expected: T, new: T) -> Result<T> {
        let mut old = [T::default()];
        self.fetch(target, Work::comparison(expected, new), &mut old).map(|()| old[0])
    }

    /// See [`Endpoint::flush`].
    pub fn flush(self, peer: impl Into<PeerId>) -> Result<()> {
        self.access(Target::new(peer, 0, 0), Work::Flush, Buffer::default())
    }

    fn put_until(self, target: Target, bytes: &[u8], until: Until) -> Result<()> {
        // SAFETY: `access` ends the operation before the borrow ends, and a put only reads its buffer.
        self.access(target, Work::Put(until), unsafe { Buffer::lent(bytes.as_ptr(), bytes.len()) })
    }

    fn fetch<T: Scalar>(self, target: Target, work: Work, numbers: &mut [T]) -> Result<()> {
        let bytes = as_bytes_mut(numbers);
        // SAFETY: `access` ends the operation before the borrow ends.
        self.access(target, work, unsafe { Buffer::lent(bytes.as_mut_ptr(), bytes.len()) })
    }

    fn access(self, target: Target, work: Work, buffer: Buffer) -> Result<()> {
        self.lending(|lender| {
            let id = lender.endpoint().begin_access(target, work, buffer, Owner::KEEP).map_err(|(error, _)| error)?;
            lender.complete(id).map(drop)
        })
    }
}
