//! The calls that a small message passes through, for the usual case: a plain endpoint, and arguments that need no
//! second look. Each gives `None`, having done nothing, for the general code to take any other.
//!
//! They say nothing that the general code does not. They exist so that the values stay in registers, because
//! a message takes only about 600 instructions, and `benches/latency.rs` shows every ten more.
//!
//! # Safety
//!
//! The arguments are those of the exported function, and keep the header's rules.

use std::{ffi::c_void, slice};

use nearwire::{
    Endpoint, Filter, PeerId, Tag,
    internals::binding,
    raw::{OpId, Raw},
};

use crate::{
    args::Timeout,
    error::{NW_AGAIN, NW_OK, Result, nw_result_t},
    ids::{nw_peer_t, nw_request_t, source_of},
    request::{no_such_request, operation_of, start_request},
    state::{directly, nw_endpoint_t},
    status::{Envelope, Report, nw_status_t, nw_tag_t},
};

/// An argument of a type that no other caller passes. The generic call then has a copy with one caller, which the
/// compiler inlines.
struct Own<T>(T);

impl From<Own<Tag>> for Tag {
    #[inline(always)]
    fn from(Own(tag): Own<Tag>) -> Self {
        tag
    }
}

impl From<Own<Filter>> for Filter {
    #[inline(always)]
    fn from(Own(filter): Own<Filter>) -> Self {
        filter
    }
}

#[inline(always)]
fn is_ordinary(buffer: *const c_void, length: usize) -> bool {
    !buffer.is_null() && length <= isize::MAX as usize
}

#[inline(always)]
pub(crate) unsafe fn send(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    tag: nw_tag_t,
    buffer: *const c_void,
    length: usize,
    timeout: Timeout,
) -> Option<nw_result_t> {
    (is_ordinary(buffer, length) && timeout.is_endless()).then_some(())?;
    // SAFETY: see the module.
    unsafe {
        directly(endpoint, move |endpoint| {
            endpoint.send(PeerId::from_bits(peer), Own(tag.tag()), slice::from_raw_parts(buffer.cast(), length))?;
            Ok(NW_OK)
        })
    }
}

#[inline(always)]
pub(crate) unsafe fn recv(
    endpoint: *mut nw_endpoint_t,
    source: nw_peer_t,
    (tag, mask): (nw_tag_t, nw_tag_t),
    buffer: *mut c_void,
    capacity: usize,
    status: *mut nw_status_t,
    timeout: Timeout,
) -> Option<nw_result_t> {
    // SAFETY: see the module.
    unsafe {
        let report =
            Report::of_this_version(status).filter(|_| is_ordinary(buffer, capacity) && timeout.is_endless())?;
        directly(endpoint, move |endpoint| {
            let room = slice::from_raw_parts_mut(buffer.cast(), capacity);
            let received = endpoint.recv(source_of(source), Own(tag.under(mask)), room);
            report.outcome(received.map(Envelope::from))
        })
    }
}

#[inline(always)]
pub(crate) unsafe fn isend(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    tag: nw_tag_t,
    buffer: *const c_void,
    length: usize,
    context: *mut c_void,
    request: *mut nw_request_t,
) -> Option<nw_result_t> {
    is_ordinary(buffer, length).then_some(())?;
    // SAFETY: see the module.
    unsafe {
        directly(endpoint, move |endpoint| {
            start_request(
                endpoint,
                context,
                request,
                #[inline(always)]
                move |mut raw: Raw<'_>, word| {
                    raw.send(PeerId::from_bits(peer), tag.tag(), buffer.cast(), length, word).map(operation_of)
                },
            )
        })
    }
}

#[inline(always)]
pub(crate) unsafe fn irecv(
    endpoint: *mut nw_endpoint_t,
    source: nw_peer_t,
    (tag, mask): (nw_tag_t, nw_tag_t),
    buffer: *mut c_void,
    capacity: usize,
    context: *mut c_void,
    request: *mut nw_request_t,
) -> Option<nw_result_t> {
    is_ordinary(buffer, capacity).then_some(())?;
    // SAFETY: see the module.
    unsafe {
        directly(endpoint, move |endpoint| {
            start_request(
                endpoint,
                context,
                request,
                #[inline(always)]
                move |mut raw: Raw<'_>, word| {
                    raw.recv(source_of(source), tag.under(mask), buffer.cast(), capacity, word)
                },
            )
        })
    }
}

#[inline(never)]
fn await_request(report: Report, endpoint: &mut Endpoint, request: nw_request_t) -> Result {
    endpoint.until(None).wait_for(
        #[inline(always)]
        move |endpoint| collect_into(report, endpoint, request),
    )?
}

/// The status is written where the completion is found, so that only a result has to be handed out.
#[inline(always)]
fn collect_into(report: Report, endpoint: &mut Endpoint, request: nw_request_t) -> Option<Result> {
    match binding::collect(endpoint, OpId::from_bits(request)) {
        Ok(None) => None,
        Ok(Some(completion)) => Some(report.ended(request, completion)),
        Err(_) => Some(Err(no_such_request())),
    }
}

/// For `nw_wait` and `nw_test`.
#[inline(always)]
pub(crate) unsafe fn wait(
    endpoint: *mut nw_endpoint_t,
    request: nw_request_t,
    status: *mut nw_status_t,
    timeout: Timeout,
) -> Option<nw_result_t> {
    (timeout.is_over() || timeout.is_endless()).then_some(())?;
    // SAFETY: see the module.
    unsafe {
        let report = Report::of_this_version(status)?;
        directly(endpoint, move |endpoint| {
            if let Some(result) = collect_into(report, endpoint, request) {
                return result;
            }
            // One round is all that a test may make, and often all that a wait needs.
            endpoint.progress();
            match collect_into(report, endpoint, request) {
                Some(result) => result,
                None if timeout.is_over() => Ok(NW_AGAIN),
                None => await_request(report, endpoint, request),
            }
        })
    }
}
