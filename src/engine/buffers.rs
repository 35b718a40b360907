//! Taking shared buffers from the pool, and sending and receiving them.

use super::{
    Engine,
    call::Call,
    check_not_inherited,
    driver::{Driver, Goal},
    lateness::{self, lateness_of},
    wait::Stop,
};
use crate::{
    Error, ErrorKind, Filter, Message, PeerId, Result, SharedBuffer, Source, Status, Tag,
    buffer::Buffer,
    log::Size,
    memory::pool::Claim,
    proto::{Attempt, Destination, OpId, Owner, SendMode},
};

/// `None` if the pool is full. Something moves when that may have changed.
#[inline]
pub(crate) fn claim(engine: &mut Engine, len: usize) -> Option<Result<Claim>> {
    let is_usable = check_not_inherited(engine.birth).and_then(|()| engine.check_open());
    is_usable.and_then(|()| engine.common().buffers.shared.claim(len)).transpose()
}

/// Lends the buffer at once if that is possible, and else starts an operation, which holds it until it is collected.
#[inline]
pub(crate) fn send(
    engine: &mut Engine,
    peer: PeerId,
    tag: Tag,
    buffer: &SharedBuffer,
    owner: Owner,
) -> Result<Option<OpId>> {
    engine.count_call_and_read_mail();
    engine.use_peer(peer)?;
    let is_lent = engine.path.attempt_loan(peer.index, tag, buffer);
    Ok((!is_lent).then(|| make_send(engine, peer, tag, buffer, owner, Attempt::Nothing)))
}

/// As [`send`], and always makes an operation.
pub(crate) fn begin_send(
    engine: &mut Engine,
    peer: PeerId,
    tag: Tag,
    buffer: &SharedBuffer,
    owner: Owner,
) -> Result<OpId> {
    let pending = send(engine, peer, tag, buffer, owner)?;
    Ok(pending.unwrap_or_else(|| make_send(engine, peer, tag, buffer, owner, Attempt::Delivered)))
}

fn make_send(
    engine: &mut Engine,
    peer: PeerId,
    tag: Tag,
    buffer: &SharedBuffer,
    owner: Owner,
    attempt: Attempt,
) -> OpId {
    let status = Status { peer, tag, len: buffer.len() };
    engine.path.send(status, buffer.clone().into_buffer(), SendMode::Shared, owner, attempt)
}

/// What a receive has got, as a shared buffer.
#[inline]
pub(crate) fn into_shared((buffer, status): (Buffer, Status)) -> Result<(SharedBuffer, Status)> {
    SharedBuffer::of_buffer(buffer, status.len).map(|buffer| (buffer, status)).ok_or_else(|| no_memory(status))
}

/// What a receive has got, as a vector.
#[cfg(feature = "tokio")]
#[inline]
pub(crate) fn into_vec((buffer, status): (Buffer, Status)) -> Result<(Vec<u8>, Status)> {
    buffer.into_bytes(status.len).map(|bytes| (bytes, status)).ok_or_else(|| no_memory(status))
}

#[cold]
fn no_memory(status: Status) -> Error {
    Error::new(ErrorKind::System, format!("cannot allocate {} for a message", Size(status.len as u64)))
        .with_status(status)
}

impl<D: Driver> Call<D> {
    /// The claim must be [finished](Claim::finish), which needs no hold on the engine.
    #[inline]
    pub fn claim_buffer(&mut self, len: usize) -> Result<Claim> {
        self.engine().count_call();
        claim(self.engine(), len).unwrap_or_else(|| self.await_room(len))
    }

    #[cold]
    fn await_room(&mut self, len: usize) -> Result<Claim> {
        self.wait_uncounted("a shared buffer", None, |engine| claim(engine, len)).map_err(|error| {
            if error.kind() == ErrorKind::TimedOut { lateness::of_pool(self.engine(), len) } else { error }
        })
    }

    /// Sends to every peer at once. One that fails keeps the buffer from no other, and the first failure is given.
    #[inline]
    pub fn send_buffer(&mut self, peers: &[PeerId], tag: Tag, buffer: &SharedBuffer) -> Result<()> {
        let (mut outcome, mut pending) = (Ok(()), Vec::new());
        for &peer in peers {
            outcome = outcome.and(send(self.engine(), peer, tag, buffer, Owner::KEEP).map(|id| pending.extend(id)));
        }
        if pending.is_empty() { outcome } else { outcome.and(self.complete_all(&pending)) }
    }

    /// As [`complete`](Self::complete), for sends that share one deadline, one interrupt and one grace.
    fn complete_all(&mut self, ids: &[OpId]) -> Result<()> {
        let (goal, deadline) = (self.goal(None), self.deadline);
        let cut = ids.iter().find_map(|&id| {
            let stop = self.await_ending(id, Goal { ending: Some(id), ..goal }, deadline).err()?;
            Some((stop, lateness_of(self.engine(), id)))
        });
        cut.iter().for_each(|&(stop, _)| self.withdraw(ids, stop));
        let engine = self.engine();
        let failures = Vec::from_iter(ids.iter().filter_map(|&id| engine.ops().collect_result(id)?.err()));
        match (failures.into_iter().next(), cut) {
            (Some(failure), Some((stop, late))) if failure.kind() == ErrorKind::Cancelled => {
                Err(if stop == Stop::Interrupt { engine.interrupts.deliver() } else { late })
            }
            (failure, _) => failure.map_or(Ok(()), Err),
        }
    }

    #[inline]
    pub fn recv_buffer(
        &mut self,
        source: Source,
        filter: Filter,
        must_stop: impl Fn() -> bool,
    ) -> Result<(SharedBuffer, Status)> {
        let engine = self.engine();
        let received = engine.may_take_shortcut().then(|| engine.path.borrow_directly(source, filter, must_stop));
        received.flatten().map_or_else(|| self.recv_buffer_in_full(source, filter), Ok)
    }

    #[inline(never)]
    fn recv_buffer_in_full(&mut self, source: Source, filter: Filter) -> Result<(SharedBuffer, Status)> {
        let source = self.engine().use_source(source)?;
        self.run_for_buffer(|engine| Ok(engine.begin_receive(source, filter, Destination::NewShared, Owner::KEEP)))
            .and_then(into_shared)
    }

    pub fn recv_claimed_buffer(&mut self, message: Message) -> Result<(SharedBuffer, Status)> {
        self.run_for_buffer(|engine| engine.begin_claimed(message, Destination::NewShared, Owner::KEEP))
            .and_then(into_shared)
    }
}
