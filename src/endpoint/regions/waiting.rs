//! The blocking accesses, for an endpoint and a shared one alike.

use super::{RemoteRegion, Target, Until, Work};
use crate::{
    AtomicOp, PeerId, Result, Scalar,
    buffer::Buffer,
    endpoint::call::{Call, Waiter},
    memory::{as_bytes, as_bytes_mut},
    proto::Owner,
};

impl<W: Waiter> Call<W> {
    pub fn open_region(&mut self, peer: PeerId, key: u64) -> Result<RemoteRegion> {
        self.lending(|call| {
            let (region, id) = call.endpoint().begin_open_region(peer, key, Owner::KEEP)?;
            call.complete(id).map(|_| region)
        })
    }

    pub fn put<T: Scalar>(&mut self, target: Target, numbers: &[T], until: Until) -> Result<()> {
        let bytes = as_bytes(numbers);
        // SAFETY: `access` ends the operation before the borrow ends, and a put only reads its buffer.
        self.access(target, Work::Put(until), unsafe { Buffer::lent(bytes.as_ptr(), bytes.len()) })
    }

    pub fn get<T: Scalar>(&mut self, target: Target, numbers: &mut [T]) -> Result<()> {
        self.fetch(target, Work::Get, numbers)
    }

    pub fn atomic<T: Scalar>(&mut self, target: Target, op: AtomicOp, operands: &[T], until: Until) -> Result<()> {
        self.access(target, Work::atomic(op, operands, until)?, Buffer::default())
    }

    pub fn fetch_atomic<T: Scalar>(&mut self, target: Target, op: AtomicOp, operand: T) -> Result<T> {
        self.fetch_one(target, Work::atomic(op, &[operand], Until::Remote)?)
    }

    pub fn compare_swap<T: Scalar>(&mut self, target: Target, expected: T, new: T) -> Result<T> {
        self.fetch_one(target, Work::comparison(expected, new))
    }

    pub fn flush(&mut self, peer: PeerId) -> Result<()> {
        self.access(Target::new(peer, 0, 0), Work::Flush, Buffer::default())
    }

    fn fetch_one<T: Scalar>(&mut self, target: Target, work: Work) -> Result<T> {
        let mut old = [T::default()];
        self.fetch(target, work, &mut old).map(|()| old[0])
    }

    fn fetch<T: Scalar>(&mut self, target: Target, work: Work, numbers: &mut [T]) -> Result<()> {
        let bytes = as_bytes_mut(numbers);
        // SAFETY: `access` ends the operation before the borrow ends.
        self.access(target, work, unsafe { Buffer::lent(bytes.as_mut_ptr(), bytes.len()) })
    }

    fn access(&mut self, target: Target, work: Work, buffer: Buffer) -> Result<()> {
        self.run(|endpoint| endpoint.begin_access(target, work, buffer, Owner::KEEP).map_err(|(error, _)| error))
            .map(drop)
    }
}
