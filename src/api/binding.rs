//! What the C and Python bindings need beyond the public API. It is reached through `internals`, and promises nothing.
//!
//! A binding's users name their requests, so it starts *kept* operations. The completion of such an operation is not
//! queued, and waits to be collected by its id. Its memory is lent until then. It counts as a [`Request`].

use super::{
    Endpoint, Finished, Request, SharedTimed,
    raw::{Completion, OpId, Raw},
    request::no_such_request,
};
use crate::{Error, Message, Result, Status, proto::Notify};

/// The raw calls, for starting kept operations. A send is then always `Pending`.
#[inline(always)]
pub fn keeping(endpoint: &mut Endpoint) -> Raw<'_> {
    Raw::new(&mut endpoint.engine, Notify::List)
}

/// The id by which a request is collected.
#[inline(always)]
pub fn id_of(request: Request) -> OpId {
    request.0
}

/// Whether this is a kept operation that has not been collected.
#[inline(always)]
pub fn is_kept(endpoint: &Endpoint, operation: OpId) -> bool {
    endpoint.engine.table().notify_of(operation) == Some(Notify::List)
}

/// How many kept operations have not been collected.
pub fn kept_count(endpoint: &Endpoint) -> usize {
    endpoint.engine.table().listed_count()
}

/// Whether a kept operation has ended since the last call. [`Endpoint::arm`] does not look at those, so an event loop
/// asks this first.
pub fn take_kept_news(endpoint: &mut Endpoint) -> bool {
    endpoint.engine.ops().take_listed_news()
}

/// The kept operation that ended first, which stays to be collected.
#[inline]
pub fn oldest_kept(endpoint: &mut Endpoint) -> Option<OpId> {
    endpoint.engine.ops().oldest_listed()
}

/// Collects a kept operation if it has ended, and makes no progress. An error means that there is no such one.
#[inline(always)]
pub fn collect(endpoint: &mut Endpoint, operation: OpId) -> Result<Option<Completion>> {
    if is_kept(endpoint, operation) {
        Ok(endpoint.engine.ops().collect_completion(operation))
    } else {
        Err(no_such_request())
    }
}

/// As [`collect`], for a [`Request`] that owns a vector, such as a call with its reply.
pub fn collect_owned(endpoint: &mut Endpoint, operation: OpId) -> Result<Option<Finished>> {
    if is_kept(endpoint, operation) {
        Request(operation).collect(&mut endpoint.engine).transpose()
    } else {
        Err(no_such_request())
    }
}

/// Checks a claimed message against the limits of [`Endpoint::recv_vec`], for a caller that will allocate for it. If it
/// is over one, it is refused, and this gives that receive's error.
pub fn admit(endpoint: &mut Endpoint, message: Message) -> Result<Message> {
    endpoint.engine.admit(message)
}

/// Refuses a message that this endpoint has [admitted](admit), if the caller got no memory. Gives the receive's error.
pub fn refuse_for_memory(endpoint: &mut Endpoint, message: Message) -> Error {
    endpoint.engine.refuse_for_memory(message)
}

/// Runs one raw operation as a blocking call, so its memory is lent only until that returns.
pub trait RunRaw {
    /// `start` starts exactly one operation and gives its id. A send is then always `Pending`, and has no completion.
    fn run(self, start: impl FnOnce(Raw<'_>) -> Result<OpId>) -> Result<Status>;
}

/// Asks `check` every 50 ms, while the call waits, whether to give up. It suits a language whose signal handlers run
/// later, on the interrupted thread. `check` runs on that thread without the lock, and may use the endpoint.
///
/// If it says yes, this call alone ends as at an interrupt, but within half a second. An operation that has neither
/// been withdrawn nor finished by then costs its link.
pub fn interruptible(call: SharedTimed<'_>, check: fn() -> bool) -> SharedTimed<'_> {
    call.with_check(check)
}

/// As `recv_buffer`, but the message stays for a receive, which gives these very bytes if it is a long one. So a task can
/// work through it in steps, and lose nothing if it is dropped between two.
#[cfg(feature = "tokio")]
pub async fn peek_buffer(
    endpoint: &super::AsyncEndpoint,
    source: crate::Source,
    filter: crate::Filter,
) -> Result<(crate::SharedBuffer, Status)> {
    endpoint.peek_buffer(source, filter).await
}
