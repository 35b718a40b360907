//! Requests, which are the core's kept operations. A request's number is its operation's id.

use std::ffi::c_void;

use nearwire::{
    Endpoint,
    raw::{Completion, OpId, Posted, Raw},
};

use crate::{
    args::tell,
    error::{Failure, NW_OK, Result},
    ids::{NW_NO_REQUEST, nw_request_t},
};

/// Starts one operation, with the context word that it is given.
pub(crate) trait Start: FnOnce(Raw<'_>, u64) -> nearwire::Result<OpId> {}
impl<F: FnOnce(Raw<'_>, u64) -> nearwire::Result<OpId>> Start for F {}

/// Starts a request: an operation that the core keeps until the caller collects it.
///
/// # Safety
/// `request` is null or can be written. That is done here, as another thread may free it once it has the endpoint.
#[inline(always)]
pub(crate) unsafe fn start_request(
    endpoint: &mut Endpoint,
    context: *mut c_void,
    request: *mut nw_request_t,
    start: impl Start,
) -> Result {
    let started = start(endpoint.raw().kept(), context.expose_provenance() as u64);
    // SAFETY: the caller's promise.
    unsafe { tell(request, started.as_ref().map_or(NW_NO_REQUEST, |operation| operation.to_bits())) };
    Ok(started.map(|_| NW_OK)?)
}

#[inline(always)]
pub(crate) fn operation_of(send: Posted) -> OpId {
    match send {
        Posted::Pending(operation) => operation,
        Posted::Done => unreachable!("a send that is kept has an operation"),
    }
}

/// `None` while the request is pending.
#[inline(always)]
pub(crate) fn collect(endpoint: &mut Endpoint, request: nw_request_t) -> Option<Result<Completion>> {
    endpoint.raw().collect(OpId::from_bits(request)).map_err(|_| no_such_request()).transpose()
}

#[cold]
pub(crate) fn no_such_request() -> Failure {
    Failure::invalid("there is no such request: it was collected already, or is another endpoint's")
}
