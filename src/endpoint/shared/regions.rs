//! A shared endpoint's calls for regions.

use super::{SharedEndpoint, SharedTimed};
use crate::{
    Access, AtomicOp, PeerId, Region, RegionMemory, RemoteRegion, Result, Scalar, Target, endpoint::regions::Until,
};
#[cfg(doc)]
use crate::{Endpoint, Timed};

impl SharedEndpoint {
    /// See [`Endpoint::create_region`].
    pub fn create_region(&self, len: usize) -> Result<Region> {
        self.share_region(RegionMemory::new(len)?, Access::ReadWrite)
    }

    /// See [`Endpoint::share_region`].
    pub fn share_region(&self, memory: RegionMemory, access: Access) -> Result<Region> {
        self.with_open(|endpoint| endpoint.share_region(memory, access))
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
        self.call(|call| call.open_region(peer.into(), key))
    }

    /// See [`Endpoint::put`].
    pub fn put<T: Scalar>(self, target: Target, numbers: &[T]) -> Result<()> {
        self.call(|call| call.put(target, numbers, Until::Remote))
    }

    /// See [`Endpoint::put_deferred`].
    pub fn put_deferred<T: Scalar>(self, target: Target, numbers: &[T]) -> Result<()> {
        self.call(|call| call.put(target, numbers, Until::Local))
    }

    /// See [`Endpoint::get`].
    pub fn get<T: Scalar>(self, target: Target, numbers: &mut [T]) -> Result<()> {
        self.call(|call| call.get(target, numbers))
    }

    /// See [`Endpoint::atomic`].
    pub fn atomic<T: Scalar>(self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.call(|call| call.atomic(target, op, operands, Until::Remote))
    }

    /// See [`Endpoint::atomic_deferred`].
    pub fn atomic_deferred<T: Scalar>(self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.call(|call| call.atomic(target, op, operands, Until::Local))
    }

    /// See [`Endpoint::fetch_atomic`].
    pub fn fetch_atomic<T: Scalar>(self, target: Target, op: AtomicOp, operand: T) -> Result<T> {
        self.call(|call| call.fetch_atomic(target, op, operand))
    }

    /// See [`Endpoint::compare_swap`].
    pub fn compare_swap<T: Scalar>(self, target: Target, expected: T, new: T) -> Result<T> {
        self.call(|call| call.compare_swap(target, expected, new))
    }

    /// See [`Endpoint::flush`].
    pub fn flush(self, peer: impl Into<PeerId>) -> Result<()> {
        self.call(|call| call.flush(peer.into()))
    }
}
