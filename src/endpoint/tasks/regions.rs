//! An async endpoint's calls for regions.

use std::sync::Arc;

use tokio::task::coop::consume_budget;

use super::{AsyncEndpoint, off_the_runtime};
#[cfg(doc)]
use crate::Endpoint;
use crate::{
    Access, AtomicOp, Error, ErrorKind, PeerId, Region, RegionMemory, RemoteRegion, Result, Scalar, Target,
    buffer::Buffer,
    endpoint::{
        regions::{Until, Work},
        request::LISTED,
    },
    memory::{as_bytes, as_bytes_mut},
};

/// An access works on a copy of the caller's numbers, so that it can outlive a future that is dropped.
///
/// A dropped put or atomic is withdrawn if it has not set out. If it has, it takes effect, whole and in its place in
/// the order, and a later [`flush`](Self::flush) waits for it. A dropped get leaves the caller's numbers as they were.
impl AsyncEndpoint {
    /// See [`Endpoint::create_region`].
    pub async fn create_region(&self, len: usize) -> Result<Region> {
        self.share_region(off_the_runtime(move || RegionMemory::new(len)).await?, Access::ReadWrite)
    }

    /// See [`Endpoint::share_region`].
    pub fn share_region(&self, memory: RegionMemory, access: Access) -> Result<Region> {
        self.call(|endpoint| endpoint.share_region(memory, access))
    }

    /// See [`Endpoint::close_region`]. Dropping this is like dropping the region.
    pub async fn close_region(&self, region: Region) -> Result<()> {
        let closing = Arc::new(self.call(|endpoint| endpoint.begin_close_region(region))?);
        self.hub().watch(move |endpoint| endpoint.region_users(&closing).is_empty(), |_| Some(Ok(()))).await
    }

    /// See [`Endpoint::open_region`].
    pub async fn open_region(&self, peer: impl Into<PeerId>, key: u64) -> Result<RemoteRegion> {
        let peer = peer.into();
        let (region, underway) = self
            .hub()
            .start(|endpoint| endpoint.begin_open_region(peer, key, LISTED).map(|(region, id)| (region, Some(id))))?;
        underway.await.map(|_| region)
    }

    /// See [`Endpoint::put`].
    pub async fn put<T: Scalar>(&self, target: Target, numbers: &[T]) -> Result<()> {
        self.access(target, Work::Put(Until::Remote), as_bytes(numbers).to_vec().into()).await.map(drop)
    }

    /// See [`Endpoint::put_deferred`].
    pub async fn put_deferred<T: Scalar>(&self, target: Target, numbers: &[T]) -> Result<()> {
        self.access(target, Work::Put(Until::Local), as_bytes(numbers).to_vec().into()).await.map(drop)
    }

    /// See [`Endpoint::get`].
    pub async fn get<T: Scalar>(&self, target: Target, numbers: &mut [T]) -> Result<()> {
        self.fetch(target, Work::Get, numbers).await
    }

    /// See [`Endpoint::atomic`].
    pub async fn atomic<T: Scalar>(&self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.access(target, Work::atomic(op, operands, Until::Remote)?, Buffer::default()).await.map(drop)
    }

    /// See [`Endpoint::atomic_deferred`].
    pub async fn atomic_deferred<T: Scalar>(&self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.access(target, Work::atomic(op, operands, Until::Local)?, Buffer::default()).await.map(drop)
    }

    /// See [`Endpoint::fetch_atomic`].
    pub async fn fetch_atomic<T: Scalar>(&self, target: Target, op: AtomicOp, operand: T) -> Result<T> {
        let mut old = [T::default()];
        self.fetch(target, Work::atomic(op, &[operand], Until::Remote)?, &mut old).await.map(|()| old[0])
    }

    /// See [`Endpoint::compare_swap`].
    pub async fn compare_swap<T: Scalar>(&self, target: Target, expected: T, new: T) -> Result<T> {
        let mut old = [T::default()];
        self.fetch(target, Work::comparison(expected, new), &mut old).await.map(|()| old[0])
    }

    /// See [`Endpoint::flush`]. If this is dropped, the next flush gives the failure that it would have given.
    pub async fn flush(&self, peer: impl Into<PeerId>) -> Result<()> {
        self.access(Target::new(peer, 0, 0), Work::Flush, Buffer::default()).await.map(drop)
    }

    async fn fetch<T: Scalar>(&self, target: Target, work: Work, numbers: &mut [T]) -> Result<()> {
        let len = size_of_val(numbers);
        let lack = || Error::new(ErrorKind::System, format!("cannot allocate {len} bytes for what an access fetches"));
        let fetched = self.access(target, work, Buffer::zeroed(len).ok_or_else(lack)?).await?;
        as_bytes_mut(numbers).copy_from_slice(&fetched);
        Ok(())
    }

    async fn access(&self, target: Target, work: Work, buffer: Buffer) -> Result<Vec<u8>> {
        consume_budget().await;
        let is_flush = matches!(work, Work::Flush);
        let ((), mut underway) = self.hub().start(|endpoint| {
            endpoint.begin_access(target, work, buffer, LISTED).map(|id| ((), Some(id))).map_err(|(error, _)| error)
        })?;
        underway.is_flush = is_flush;
        underway.await
    }
}
