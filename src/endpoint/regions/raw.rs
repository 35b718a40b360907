//! The raw calls for regions.

use std::sync::Arc;

use super::{Region, RemoteRegion, Target, access::Work};
use crate::{
    Access, AtomicOp, Error, PeerId, Result, ScalarKind, View,
    buffer::{Buffer, Loan},
    endpoint::raw::owner,
    memory::{Shared, Update},
    raw::{OpId, Raw},
};

/// When a put or an atomic completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Until {
    /// As soon as its buffer is free. A later failure is given by a flush.
    Local,
    /// When it has taken effect in the region.
    Remote,
}

impl Raw<'_> {
    /// Makes a region of the program's own memory, with a key of its choice. Local peers cannot map it.
    ///
    /// The range may be any, even all of the address space from null on, which makes offsets addresses. An atomic that
    /// is not aligned is atomic only against others that this endpoint serves.
    ///
    /// # Safety
    /// Whatever part of the range a peer or the region's [view](Region::view) accesses must be fit for that, with no
    /// Rust reference to it in use. For peers this holds until [`close_region`](crate::Endpoint::close_region) has
    /// returned, or the endpoint has closed. Dropping the region does not wait for them.
    pub unsafe fn expose(&mut self, key: u64, start: *mut u8, len: usize, access: Access) -> Result<Region> {
        if access == Access::Frozen {
            return Err(Error::invalid(
                "exposed memory cannot be frozen. Make it read-only, or have nearwire reserve it",
            ));
        }
        // SAFETY: by this function's contract.
        let view = Arc::new(unsafe { View::of_exposed(start, len, access == Access::ReadWrite) });
        let file = Err("has exposed memory of its own, which no other process can map".into());
        self.0.add_region(key, Shared { view, file }, access)
    }

    /// Starts an [`open_region`](crate::Endpoint::open_region). The handle is empty until the operation has succeeded.
    pub fn open_region(&mut self, peer: impl Into<PeerId>, key: u64, context: u64) -> Result<(RemoteRegion, OpId)> {
        self.0.begin_open_region(peer.into(), key, owner(context))
    }

    /// Starts a [`put`](crate::Endpoint::put).
    ///
    /// # Safety
    /// As for a send: see the [module](crate::raw).
    pub unsafe fn put(
        &mut self,
        target: Target,
        start: *const u8,
        len: usize,
        until: Until,
        context: u64,
    ) -> Result<OpId> {
        // SAFETY: the caller lends the memory.
        self.access(target, Work::Put(until), unsafe { Buffer::lent(start, len) }, context)
    }

    /// Starts a [`get`](crate::Endpoint::get).
    ///
    /// # Safety
    /// As for a receive: see the [module](crate::raw).
    pub unsafe fn get(&mut self, target: Target, start: *mut u8, len: usize, context: u64) -> Result<OpId> {
        // SAFETY: the caller lends the memory.
        self.access(target, Work::Get, unsafe { Buffer::lent(start, len) }, context)
    }

    /// Starts an [`atomic`](crate::Endpoint::atomic) on `count` numbers.
    ///
    /// `operands` is not used by a load, and `expected` only by a comparison. Both are copied at once. Unless `results`
    /// is null it gets the numbers as they were, and the operation completes only then.
    ///
    /// # Safety
    /// Each pointer that is used must lead to `count` numbers, in any alignment. `results` is lent as for a receive:
    /// see the [module](crate::raw).
    #[expect(clippy::too_many_arguments, reason = "it mirrors the calls of the runtimes that it serves")]
    pub unsafe fn atomic(
        &mut self,
        target: Target,
        op: AtomicOp,
        kind: ScalarKind,
        count: usize,
        operands: *const u8,
        expected: *const u8,
        results: *mut u8,
        until: Until,
        context: u64,
    ) -> Result<OpId> {
        let update = Update::new(op, kind)?;
        let sources = match op {
            AtomicOp::Load => &[][..],
            AtomicOp::CompareSwap => &[operands, expected],
            _ => &[operands],
        };
        let (len, mut arguments) = (count.saturating_mul(kind.size()), Vec::new());
        if len > 0 && sources.iter().any(|source| source.is_null()) {
            return Err(Error::invalid("the atomic lacks its operands or its expected numbers"));
        }
        if arguments.try_reserve_exact(len.saturating_mul(sources.len().max(1))).is_err() {
            return Err(Error::invalid(format!("cannot allocate the operands of an atomic on {count} numbers")));
        }
        // SAFETY: the caller vouches for each pointer that is used.
        sources.iter().for_each(|&source| unsafe { Loan::new(source, len) }.span().append_to(&mut arguments));
        arguments.resize(arguments.len().max(len), 0);
        let (until, results_len) = if results.is_null() { (until, 0) } else { (Until::Remote, len) };
        // SAFETY: the caller lends the memory.
        let results = unsafe { Buffer::lent(results, results_len) };
        self.access(target, Work::Atomic { update, arguments, until }, results, context)
    }

    /// Starts a [`flush`](crate::Endpoint::flush).
    pub fn flush(&mut self, peer: impl Into<PeerId>, context: u64) -> Result<OpId> {
        self.access(Target::new(peer, 0, 0), Work::Flush, Buffer::default(), context)
    }

    fn access(&mut self, target: Target, work: Work, buffer: Buffer, context: u64) -> Result<OpId> {
        self.0.begin_access(target, work, buffer, owner(context)).map_err(|(error, _)| error)
    }
}
