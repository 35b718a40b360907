//! Non-blocking operations on borrowed buffers.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::{Collective, Endpoint, Timed, raw::Until};
use crate::{
    Element, Error, ErrorKind, Filter, PeerId, Result, Scalar, Source, Status, Tag, Target,
    buffer::{Buffer, RawSlice},
    engine::{
        Engine,
        call::{Call, without_buffer},
        collectives,
        driver::{Driver, Goal},
        lateness::stopped_for,
        wait::Stop,
    },
    memory::{as_bytes, as_bytes_mut},
    proto::{OpId, Owner, SendMode, rma::Work},
    sys::Moment,
};

/// Starts operations on buffers that are borrowed for `'buffers`. [`Endpoint::scope`] makes one.
#[derive(Debug)]
pub struct Scope<'endpoint, 'buffers> {
    endpoint: &'endpoint mut Endpoint,
    deadline: Option<Moment>,
    started: Vec<OpId>,
    /// How the operations that are left at the end are withdrawn.
    stop: Stop,
    /// Invariant, so that the borrow of a buffer cannot be shortened.
    buffers: PhantomData<&'buffers mut &'buffers ()>,
}

/// Names an operation of a [`Scope`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scoped(OpId);

impl<'buffers> Scope<'_, 'buffers> {
    pub(super) fn run<R>(timed: Timed<'_>, body: impl FnOnce(&mut Scope<'_, 'buffers>) -> Result<R>) -> Result<R> {
        let Timed { endpoint, deadline } = timed;
        let started = std::mem::take(&mut endpoint.scoped);
        let mut scope = Scope { endpoint, deadline, started, stop: Stop::Deadline, buffers: PhantomData };
        let result = body(&mut scope).and_then(|result| scope.wait_for_all().map(|()| result));
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Interrupted) {
            scope.stop = Stop::Interrupt;
        }
        result
    }

    fn call(&mut self) -> Call<&mut Engine> {
        Timed { endpoint: self.endpoint, deadline: self.deadline }.blocking()
    }

    /// Starts a [`send`](Endpoint::send).
    #[inline(always)]
    pub fn send(&mut self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &'buffers [u8]) -> Result<Scoped> {
        let (peer, tag, engine) = (peer.into(), tag.into(), &mut self.endpoint.engine);
        if !engine.send_directly(peer, tag, bytes.into()) {
            return self.begin_send(peer, tag.for_slow_path(), bytes, SendMode::Standard);
        }
        let id = engine.ops().succeed_at_start(Status { peer, tag, len: bytes.len() }, Owner::KEEP);
        self.started.push(id);
        Ok(Scoped(id))
    }

    /// Starts a [`send_slice`](Endpoint::send_slice).
    pub fn send_slice<T: Pod>(
        &mut self,
        peer: impl Into<PeerId>,
        tag: impl Into<Tag>,
        items: &'buffers [T],
    ) -> Result<Scoped> {
        self.send(peer, tag, bytemuck::cast_slice(items))
    }

    /// Starts a [`send_sync`](Endpoint::send_sync).
    pub fn send_sync(&mut self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &'buffers [u8]) -> Result<Scoped> {
        self.begin_send(peer.into(), tag.into(), bytes, SendMode::Synchronous)
    }

    #[inline(never)]
    fn begin_send(&mut self, peer: PeerId, tag: Tag, bytes: &'buffers [u8], mode: SendMode) -> Result<Scoped> {
        // SAFETY: the borrow outlasts the scope, whose drop ends the operation. Only `run` owns a scope.
        let buffer = unsafe { Buffer::lent(bytes.as_ptr(), bytes.len()) };
        self.begin(|engine| without_buffer(engine.begin_send(peer, tag, buffer, mode, Owner::KEEP)))
    }

    /// Starts a [`recv`](Endpoint::recv).
    #[inline(always)]
    pub fn recv(
        &mut self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        buffer: &'buffers mut [u8],
    ) -> Result<Scoped> {
        let (source, filter) = (self.endpoint.engine.use_source(source.into())?, filter.into());
        // SAFETY: the borrow outlasts the scope, whose drop ends the operation. Only `run` owns a scope.
        let slice = unsafe { RawSlice::new(buffer.as_mut_ptr(), buffer.len()) };
        self.begin(
            #[inline(always)]
            |engine| Ok(engine.begin_receive(source, filter, slice, Owner::KEEP)),
        )
    }

    /// Starts a [`recv`](Endpoint::recv) into numbers or other plain data. The status's length is in bytes.
    pub fn recv_slice<T: Pod>(
        &mut self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        items: &'buffers mut [T],
    ) -> Result<Scoped> {
        self.recv(source, filter, bytemuck::cast_slice_mut(items))
    }

    /// Starts a [`put`](Endpoint::put).
    pub fn put<T: Scalar>(&mut self, target: Target, numbers: &'buffers [T]) -> Result<Scoped> {
        let bytes = as_bytes(numbers);
        // SAFETY: the borrow outlasts the scope, whose drop ends the operation, and a put only reads its buffer.
        self.begin_access(target, Work::Put(Until::Remote), unsafe { Buffer::lent(bytes.as_ptr(), bytes.len()) })
    }

    /// Starts a [`get`](Endpoint::get).
    pub fn get<T: Scalar>(&mut self, target: Target, numbers: &'buffers mut [T]) -> Result<Scoped> {
        let bytes = as_bytes_mut(numbers);
        // SAFETY: the borrow outlasts the scope, whose drop ends the operation. Only `run` owns a scope.
        self.begin_access(target, Work::Get, unsafe { Buffer::lent(bytes.as_mut_ptr(), bytes.len()) })
    }

    fn begin_access(&mut self, target: Target, work: Work, buffer: Buffer) -> Result<Scoped> {
        self.begin(|engine| without_buffer(engine.begin_access(target, work, buffer, Owner::KEEP)))
    }

    /// Starts a [`collective`](Endpoint::collective). One that is still under way when the scope fails is given up.
    pub fn collective<T: Element>(
        &mut self,
        collective: Collective<'_, T, &'buffers mut (impl AsMut<[T]> + ?Sized), &'buffers (impl AsRef<[T]> + ?Sized)>,
    ) -> Result<Scoped> {
        // SAFETY: the borrows outlast the scope, whose drop ends the operation. Only `run` owns a scope.
        let prepared = unsafe { collective.lend() }?;
        self.begin(|engine| {
            without_buffer(collectives::begin(engine, prepared, (Buffer::default(), Owner::KEEP), None))
        })
    }

    #[inline(always)]
    fn begin(&mut self, start: impl FnOnce(&mut Engine) -> Result<OpId>) -> Result<Scoped> {
        let id = self.endpoint.until(None).blocking().lending(
            #[inline(always)]
            |call| start(call.engine()).inspect(|&id| self.started.push(id)),
        );
        id.map(Scoped)
    }

    /// As [`Endpoint::cancel`].
    pub fn cancel(&mut self, operation: Scoped) {
        self.endpoint.engine.cancel(operation.0);
    }

    /// Makes progress, and collects the operation if it has ended.
    pub fn test(&mut self, operation: Scoped) -> Result<Option<Status>> {
        self.endpoint.progress();
        collect(&mut self.endpoint.engine, operation.0).transpose()
    }

    /// Waits for the operation to end, and collects it.
    pub fn wait(&mut self, operation: Scoped) -> Result<Status> {
        self.call().wait_for("an operation of a scope", Some(operation.0), |engine| collect(engine, operation.0))
    }

    fn wait_for_all(&mut self) -> Result<()> {
        for place in 0..self.started.len() {
            let id = self.started[place];
            if self.endpoint.engine.ops().is_pending(id) {
                // An interrupt would lose the results of the operations that have ended.
                let Call { mut driver, deadline } = self.call();
                let has_ended = |engine: &mut Engine| (!engine.ops().is_pending(id)).then_some(());
                let waited = driver.wait(Goal { ending: Some(id), interrupts: None }, deadline, has_ended);
                waited.map_err(|stop| stopped_for(driver, stop, "the operations of a scope", Some(id)))?;
            }
            match self.endpoint.engine.ops().collect_result(id) {
                Some(Err(error)) if error.kind() != ErrorKind::Cancelled => return Err(error),
                _ => {}
            }
        }
        self.started.clear();
        Ok(())
    }
}

/// `None` while the operation is pending.
fn collect(engine: &mut Engine, id: OpId) -> Option<Result<Status>> {
    let gone = || Err(Error::invalid("the operation was already collected, or is another scope's"));
    (!engine.ops().is_pending(id)).then(|| engine.ops().collect_result(id).unwrap_or_else(gone))
}

impl Drop for Scope<'_, '_> {
    fn drop(&mut self) {
        // In a forked child nothing ever moves again, so nothing can use the buffers.
        if !self.started.is_empty() && !self.endpoint.engine.birth().is_inherited() {
            Timed { endpoint: self.endpoint, deadline: self.deadline }
                .blocking()
                .lending(|call| call.withdraw(&self.started, self.stop));
        }
        self.started.drain(..).for_each(|id| drop(self.endpoint.engine.ops().collect(id)));
        self.endpoint.scoped = std::mem::take(&mut self.started);
    }
}
