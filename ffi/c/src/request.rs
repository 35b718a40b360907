//! Requests, which are the core's kept operations. A request's number is its operation's id.

use std::{ffi::c_void, ptr};

use nearwire::{
    Endpoint, Finished, PeerId, Request,
    internals::binding,
    raw::{OpId, Posted, Raw},
};

use crate::{
    args::tell,
    connect::no_such_peer,
    error::{Failure, NW_OK, Result},
    ids::{NW_NO_REQUEST, nw_peer_t, nw_request_t},
    malloc::hand_over,
    shared::nw_shared_buffer_t,
    state::nw_endpoint_t,
    status::Report,
    tables::Tables,
};

/// Where the caller wants what a request allocates.
pub(crate) enum Delivery {
    Reply(*mut *mut c_void),
    Shared(*mut *mut nw_shared_buffer_t),
}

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
    let started = start(binding::keeping(endpoint), context.expose_provenance() as u64);
    // SAFETY: the caller's promise.
    unsafe { tell(request, started.as_ref().map_or(NW_NO_REQUEST, |operation| operation.to_bits())) };
    Ok(started.map(|_| NW_OK)?)
}

/// Starts a Rust request. That would take an unknown peer as its ending, where C's must not start.
///
/// # Safety
/// As for [`start_request`].
pub(crate) unsafe fn start_owned(
    endpoint: &mut Endpoint,
    peer: Option<nw_peer_t>,
    context: *mut c_void,
    request: *mut nw_request_t,
    start: impl FnOnce(&mut Endpoint) -> Request,
) -> Result<nw_request_t> {
    peer.map(|peer| endpoint.peer(PeerId::from_bits(peer)).ok_or_else(no_such_peer)).transpose()?;
    let started = start(endpoint);
    endpoint.set_context(started, context.expose_provenance() as u64);
    let number = binding::id_of(started).to_bits();
    // SAFETY: the caller's promise.
    unsafe { tell(request, number) };
    Ok(number)
}

#[inline(always)]
pub(crate) fn operation_of(send: Posted) -> OpId {
    match send {
        Posted::Pending(operation) => operation,
        Posted::Done => unreachable!("a send that is kept has an operation"),
    }
}

/// Collects a request into `report`, and gives its result. `None` while it is pending, and an error if there is none.
#[inline(always)]
pub(crate) fn collect(
    it: &nw_endpoint_t,
    (endpoint, tables): (&mut Endpoint, &mut Tables),
    request: nw_request_t,
    report: Report,
) -> Option<Result<Result>> {
    let operation = OpId::from_bits(request);
    let ended = if tables.deliveries.is_empty() {
        binding::collect(endpoint, operation).transpose()?.map(|ended| report.ended(request, ended))
    } else {
        binding::collect_owned(endpoint, operation).transpose()?.map(|ended| deliver(it, tables, ended, report))
    };
    Some(ended.map_err(|_| no_such_request()))
}

/// Reports a request that has been collected. The caller gets its reply or its shared buffer, if it has one.
#[inline(never)]
pub(crate) fn deliver(it: &nw_endpoint_t, tables: &mut Tables, mut ended: Finished, report: Report) -> Result {
    if let Some(place) = tables.deliveries.remove(&binding::id_of(ended.request).to_bits()) {
        // SAFETY: the caller has lent the place until now.
        unsafe {
            match place {
                _ if ended.result.is_err() => {}
                Delivery::Reply(place) => place.write(hand_over(std::mem::take(&mut ended.buffer))),
                Delivery::Shared(place) => {
                    place.write(ended.take_shared().map_or(ptr::null_mut(), nw_shared_buffer_t::hand_over))
                }
            }
        }
        it.note_deliveries(tables);
    }
    report.finished(ended)
}

#[cold]
pub(crate) fn no_such_request() -> Failure {
    Failure::invalid("there is no such request: it was collected already, or is another endpoint's")
}
