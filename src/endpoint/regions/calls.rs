//! The safe calls that reach a peer's region.

use super::{RemoteRegion, Target, Until, access::Work};
use crate::{
    AtomicOp, Endpoint, Error, PeerId, Request, Result, Scalar, Timed,
    endpoint::request::LISTED,
    memory::{Update, as_bytes},
};

impl Endpoint {
    /// Opens a peer's region, so that it is mapped here or the RDMA card reaches it, if either can be.
    ///
    /// This needs a call from the owner.
    pub fn open_region(&mut self, peer: impl Into<PeerId>, key: u64) -> Result<RemoteRegion> {
        self.forever().open_region(peer, key)
    }

    /// Writes `numbers`, which may be bytes, to a peer's region, and waits until they are there.
    pub fn put<T: Scalar>(&mut self, target: Target, numbers: &[T]) -> Result<()> {
        self.forever().put(target, numbers)
    }

    /// As [`put`](Self::put), and waits only until `numbers` is free. A later failure is given by [`flush`](Self::flush).
    pub fn put_deferred<T: Scalar>(&mut self, target: Target, numbers: &[T]) -> Result<()> {
        self.forever().put_deferred(target, numbers)
    }

    /// Fills `numbers`, which may be bytes, from a peer's region.
    pub fn get<T: Scalar>(&mut self, target: Target, numbers: &mut [T]) -> Result<()> {
        self.forever().get(target, numbers)
    }

    /// Updates one number of a peer's region for each operand, and waits until that is done. Each update is atomic.
    pub fn atomic<T: Scalar>(&mut self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.forever().atomic(target, op, operands)
    }

    /// As [`atomic`](Self::atomic), and waits only until it has set out. A later failure is given by
    /// [`flush`](Self::flush).
    pub fn atomic_deferred<T: Scalar>(&mut self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.forever().atomic_deferred(target, op, operands)
    }

    /// Atomically updates one number of a peer's region, and gives what it was.
    pub fn fetch_atomic<T: Scalar>(&mut self, target: Target, op: AtomicOp, operand: T) -> Result<T> {
        self.forever().fetch_atomic(target, op, operand)
    }

    /// Atomically replaces one number of a peer's region if it has the bits of `expected`, and gives what it was.
    pub fn compare_swap<T: Scalar>(&mut self, target: Target, expected: T, new: T) -> Result<T> {
        self.forever().compare_swap(target, expected, new)
    }

    /// Waits until all earlier accesses to this peer's regions have taken effect. It fails if a deferred one did.
    pub fn flush(&mut self, peer: impl Into<PeerId>) -> Result<()> {
        self.forever().flush(peer)
    }

    /// Starts a [`put`](Self::put).
    pub fn start_put(&mut self, target: Target, bytes: Vec<u8>) -> Request {
        self.start_access(target, Ok(Work::Put(Until::Remote)), bytes)
    }

    /// Starts a [`get`](Self::get) that fills the buffer.
    pub fn start_get(&mut self, target: Target, buffer: Vec<u8>) -> Request {
        self.start_access(target, Ok(Work::Get), buffer)
    }

    /// Starts an [`atomic`](Self::atomic).
    pub fn start_atomic<T: Scalar>(&mut self, target: Target, op: AtomicOp, operands: &[T]) -> Request {
        self.start_access(target, Work::atomic(op, operands, Until::Remote), Vec::new())
    }

    /// Starts an [`atomic`](Self::atomic) whose buffer gets the bytes of the numbers as they were.
    pub fn start_fetch_atomic<T: Scalar>(&mut self, target: Target, op: AtomicOp, operands: &[T]) -> Request {
        self.start_access(target, Work::atomic(op, operands, Until::Remote), vec![0; size_of_val(operands)])
    }

    /// Starts a [`compare_swap`](Self::compare_swap), whose buffer gets the bytes of the number as it was.
    pub fn start_compare_swap<T: Scalar>(&mut self, target: Target, expected: T, new: T) -> Request {
        self.start_access(target, Ok(Work::comparison(expected, new)), vec![0; size_of::<T>()])
    }

    /// Starts a [`flush`](Self::flush).
    pub fn start_flush(&mut self, peer: impl Into<PeerId>) -> Request {
        self.start_access(Target::new(peer, 0, 0), Ok(Work::Flush), Vec::new())
    }

    fn start_access(&mut self, target: Target, work: Result<Work>, buffer: Vec<u8>) -> Request {
        let started = match work {
            Ok(work) => self.begin_access(target, work, buffer.into(), LISTED),
            Err(error) => Err((error, buffer.into())),
        };
        self.request(started)
    }
}

impl Work {
    pub(crate) fn atomic<T: Scalar>(op: AtomicOp, operands: &[T], until: Until) -> Result<Self, Error> {
        Ok(Self::Atomic { update: Update::without_comparison::<T>(op)?, arguments: as_bytes(operands).to_vec(), until })
    }

    pub(crate) fn comparison<T: Scalar>(expected: T, new: T) -> Self {
        let arguments = as_bytes(&[new, expected]).to_vec();
        Self::Atomic { update: Update::comparison::<T>(), arguments, until: Until::Remote }
    }
}

impl Timed<'_> {
    /// See [`Endpoint::open_region`].
    pub fn open_region(self, peer: impl Into<PeerId>, key: u64) -> Result<RemoteRegion> {
        self.call().open_region(peer.into(), key)
    }

    /// See [`Endpoint::put`].
    pub fn put<T: Scalar>(self, target: Target, numbers: &[T]) -> Result<()> {
        self.call().put(target, numbers, Until::Remote)
    }

    /// See [`Endpoint::put_deferred`].
    pub fn put_deferred<T: Scalar>(self, target: Target, numbers: &[T]) -> Result<()> {
        self.call().put(target, numbers, Until::Local)
    }

    /// See [`Endpoint::get`].
    pub fn get<T: Scalar>(self, target: Target, numbers: &mut [T]) -> Result<()> {
        self.call().get(target, numbers)
    }

    /// See [`Endpoint::atomic`].
    pub fn atomic<T: Scalar>(self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.call().atomic(target, op, operands, Until::Remote)
    }

    /// See [`Endpoint::atomic_deferred`].
    pub fn atomic_deferred<T: Scalar>(self, target: Target, op: AtomicOp, operands: &[T]) -> Result<()> {
        self.call().atomic(target, op, operands, Until::Local)
    }

    /// See [`Endpoint::fetch_atomic`].
    pub fn fetch_atomic<T: Scalar>(self, target: Target, op: AtomicOp, operand: T) -> Result<T> {
        self.call().fetch_atomic(target, op, operand)
    }

    /// See [`Endpoint::compare_swap`].
    pub fn compare_swap<T: Scalar>(self, target: Target, expected: T, new: T) -> Result<T> {
        self.call().compare_swap(target, expected, new)
    }

    /// See [`Endpoint::flush`].
    pub fn flush(self, peer: impl Into<PeerId>) -> Result<()> {
        self.call().flush(peer.into())
    }
}
