//! Non-blocking operations on borrowed buffers.

use std::{marker::PhantomData, time::Instant};

use super::{
    Endpoint, Timed,
    regions::{Until, Work},
};
use crate::{
    Error, ErrorKind, Filter, PeerId, Result, Scalar, Source, Status, Tag, Target,
    buffer::Buffer,
    memory::{as_bytes, as_bytes_mut},
    proto::{Destination, OpId, Owner, SendMode},
};

/// Starts operations on buffers that are borrowed for `'buffers`. [`Endpoint::scope`] makes one.
#[derive(Debug)]
pub struct Scope<'endpoint, 'buffers> {
    endpoint: &'endpoint mut Endpoint,
    deadline: Option<Instant>,
    started: Vec<OpId>,
    /// Invariant, so that the borrow of a buffer cannot be shortened.
    buffers: PhantomData<&'buffers mut &'buffers ()>,
}

/// Names an operation of a [`Scope`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scoped(OpId);

impl Endpoint {
    /// Runs `body`, which can start operations on borrowed buffers, and waits for them all.
    ///
    /// If `body` fails or panics, its operations are withdrawn instead, as at a [deadline](Timed). Otherwise the scope
    /// fails with the first error that `body` did not collect, other than a cancellation.
    ///
    /// ```
    /// # let mut endpoint = nearwire::Endpoint::with_config(nearwire::Config::new().interfaces(["lo"]))?;
    /// # let neighbour = endpoint.connect(&endpoint.address().clone())?;
    /// let (outgoing, mut incoming) = (vec![7; 1 << 20], vec![0; 1 << 20]);
    /// endpoint.scope(|scope| {
    ///     scope.recv(&neighbour, 1, &mut incoming)?;
    ///     scope.send(&neighbour, 1, &outgoing)?;
    ///     Ok(())
    /// })?;
    /// # assert!(incoming == outgoing);
    /// # Ok::<(), nearwire::Error>(())
    /// ```
    pub fn scope<'buffers, R>(&mut self, body: impl FnOnce(&mut Scope<'_, 'buffers>) -> Result<R>) -> Result<R> {
        self.forever().scope(body)
    }
}

impl Timed<'_> {
    /// See [`Endpoint::scope`]. The deadline holds for every wait in the scope and for its end.
    pub fn scope<'buffers, R>(self, body: impl FnOnce(&mut Scope<'_, 'buffers>) -> Result<R>) -> Result<R> {
        let started = std::mem::take(&mut self.endpoint.scoped);
        let mut scope = Scope { endpoint: self.endpoint, deadline: self.deadline, started, buffers: PhantomData };
        let result = body(&mut scope)?;
        scope.wait_for_all().map(|()| result)
    }
}

impl<'buffers> Scope<'_, 'buffers> {
    /// Starts a [`send`](Endpoint::send).
    pub fn send(&mut self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &'buffers [u8]) -> Result<Scoped> {
        self.begin_send(peer.into(), tag.into(), bytes, SendMode::Standard)
    }

    /// Starts a [`send_sync`](Endpoint::send_sync).
    pub fn send_sync(&mut self, peer: impl Into<PeerId>, tag: impl Into<Tag>, bytes: &'buffers [u8]) -> Result<Scoped> {
        self.begin_send(peer.into(), tag.into(), bytes, SendMode::Synchronous)
    }

    fn begin_send(&mut self, peer: PeerId, tag: Tag, bytes: &'buffers [u8], mode: SendMode) -> Result<Scoped> {
        // SAFETY: the borrow outlasts the scope, whose drop ends the operation. Only `Timed::scope` owns a scope.
        let buffer = unsafe { Buffer::lent(bytes.as_ptr(), bytes.len()) };
        self.begin(|endpoint| endpoint.begin_send(peer, tag, buffer, mode, Owner::KEEP).map_err(|(error, _)| error))
    }

    /// Starts a [`recv`](Endpoint::recv).
    pub fn recv(
        &mut self,
        source: impl Into<Source>,
        filter: impl Into<Filter>,
        buffer: &'buffers mut [u8],
    ) -> Result<Scoped> {
        let (source, filter) = (self.endpoint.use_source(source.into())?, filter.into());
        // SAFETY: the borrow outlasts the scope, whose drop ends the operation. Only `Timed::scope` owns a scope.
        let buffer = unsafe { Buffer::lent(buffer.as_mut_ptr(), buffer.len()) };
        self.begin(|endpoint| Ok(endpoint.begin_receive(source, filter, Destination::Buffer(buffer), Owner::KEEP)))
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
        // SAFETY: the borrow outlasts the scope, whose drop ends the operation. Only `Timed::scope` owns a scope.
        self.begin_access(target, Work::Get, unsafe { Buffer::lent(bytes.as_mut_ptr(), bytes.len()) })
    }

    fn begin_access(&mut self, target: Target, work: Work, buffer: Buffer) -> Result<Scoped> {
        self.begin(|endpoint| endpoint.begin_access(target, work, buffer, Owner::KEEP).map_err(|(error, _)| error))
    }

    fn begin(&mut self, start: impl FnOnce(&mut Endpoint) -> Result<OpId>) -> Result<Scoped> {
        let id =
            self.endpoint.forever().call().lending(|call| start(call.endpoint()).inspect(|&id| self.started.push(id)));
        id.map(Scoped)
    }

    /// As [`Endpoint::cancel`].
    pub fn cancel(&mut self, operation: Scoped) {
        self.endpoint.cancel_operation(operation.0);
    }

    /// Makes progress, and collects the operation if it has ended.
    pub fn test(&mut self, operation: Scoped) -> Result<Option<Status>> {
        self.endpoint.progress();
        collect(self.endpoint, operation.0).transpose()
    }

    /// Waits for the operation to end, and collects it.
    pub fn wait(&mut self, operation: Scoped) -> Result<Status> {
        self.endpoint
            .until(self.deadline)
            .wait_for("an operation of a scope", |endpoint| collect(endpoint, operation.0))
    }

    fn wait_for_all(&mut self) -> Result<()> {
        for place in 0..self.started.len() {
            let id = self.started[place];
            if self.endpoint.proto.ops.is_pending(id) {
                let is_over = |endpoint: &mut Endpoint| (!endpoint.proto.ops.is_pending(id)).then_some(Ok(()));
                self.endpoint.until(self.deadline).wait_for("the operations of a scope", is_over)?;
            }
            match self.endpoint.proto.ops.collect(id).map(|outcome| outcome.result) {
                Some(Err(error)) if error.kind() != ErrorKind::Cancelled => return Err(error),
                _ => {}
            }
        }
        self.started.clear();
        Ok(())
    }
}

/// `None` while the operation is pending.
fn collect(endpoint: &mut Endpoint, id: OpId) -> Option<Result<Status>> {
    let gone = || Err(Error::invalid("the operation was already collected, or is another scope's"));
    (!endpoint.proto.ops.is_pending(id))
        .then(|| endpoint.proto.ops.collect(id).map_or_else(gone, |outcome| outcome.result))
}

impl Drop for Scope<'_, '_> {
    fn drop(&mut self) {
        // In a forked child nothing ever moves again, so nothing can use the buffers.
        if !self.started.is_empty() && !self.endpoint.birth.is_inherited() {
            self.endpoint.forever().call().lending(|call| call.withdraw(&self.started));
        }
        self.started.drain(..).for_each(|id| drop(self.endpoint.proto.ops.collect(id)));
        self.endpoint.scoped = std::mem::take(&mut self.started);
    }
}
