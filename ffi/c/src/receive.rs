//! Receives.

use std::{ffi::c_void, slice};

use libc::iovec;
use nearwire::{
    Filter,
    raw::{Part, Raw},
};

use crate::{
    args::{self, Timeout, part, tell},
    direct,
    error::nw_result_t,
    ids::{NW_NO_REQUEST, nw_peer_t, nw_request_t, source_of},
    request::Start,
    state::{nw_endpoint_t, on, out_of_line, timed},
    status::{Envelope, Report, nw_status_t, nw_tag_t},
};

/// # Safety
/// The parts are lent until the operation ends.
#[inline(always)]
unsafe fn receive(source: nw_peer_t, filter: Filter, parts: &[Part]) -> impl Start {
    let source = source_of(source);
    // SAFETY: the caller's promise.
    move |mut raw: Raw<'_>, word| unsafe {
        match *parts {
            [Part { start, len }] => raw.recv(source, filter, start, len, word),
            _ => raw.recv_vectored(source, filter, parts, word),
        }
    }
}

/// Receives the oldest message from `source`, or `NW_ANY_PEER`, whose tag agrees with `tag` wherever `mask` has a 1.
///
/// If the buffer is too short, this receive alone fails, with `NW_ERR_TRUNCATED`. `status` is optional, and is filled
/// in unless an argument is at fault. A receive that times out or is interrupted has taken no message.
///
/// Ownership: borrows `buffer` and `status`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_recv(
    endpoint: *mut nw_endpoint_t,
    source: nw_peer_t,
    tag: nw_tag_t,
    mask: nw_tag_t,
    buffer: *mut c_void,
    capacity: usize,
    status: *mut nw_status_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        if let Some(result) = direct::recv(endpoint, source, (tag, mask), buffer, capacity, status, Timeout(timeout)) {
            return result;
        }
        out_of_line(move || {
            on(endpoint, |endpoint| {
                let (part, report, timeout) = (part(buffer, capacity)?, Report::optional(status)?, Timeout(timeout));
                let (source, room) = (source_of(source), slice::from_raw_parts_mut(part.start, part.len));
                report.outcome(timed!(endpoint, timeout, recv(source, tag.under(mask), room)).map(Envelope::from))
            })
        })
    }
}

/// As `nw_recv`, into `count` parts in order.
///
/// Ownership: borrows `parts`, their memory and `status`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_recvv(
    endpoint: *mut nw_endpoint_t,
    source: nw_peer_t,
    tag: nw_tag_t,
    mask: nw_tag_t,
    parts: *const iovec,
    count: usize,
    status: *mut nw_status_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            let (parts, report) = (args::parts(parts, count)?, Report::optional(status)?);
            endpoint.run(Timeout(timeout), report, receive(source, tag.under(mask), parts))
        })
    }
}

/// Starts an `nw_recv`. See `nw_isend` for `context` and `request`.
///
/// Ownership: lends `buffer`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_irecv(
    endpoint: *mut nw_endpoint_t,
    source: nw_peer_t,
    tag: nw_tag_t,
    mask: nw_tag_t,
    buffer: *mut c_void,
    capacity: usize,
    context: *mut c_void,
    request: *mut nw_request_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        if let Some(result) = direct::irecv(endpoint, source, (tag, mask), buffer, capacity, context, request) {
            return result;
        }
        out_of_line(move || {
            tell(request, NW_NO_REQUEST);
            on(endpoint, |it| it.start(context, request, receive(source, tag.under(mask), &[part(buffer, capacity)?])))
        })
    }
}

/// Starts an `nw_recvv`.
///
/// Ownership: lends the memory of the parts, and borrows `parts`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_irecvv(
    endpoint: *mut nw_endpoint_t,
    source: nw_peer_t,
    tag: nw_tag_t,
    mask: nw_tag_t,
    parts: *const iovec,
    count: usize,
    context: *mut c_void,
    request: *mut nw_request_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(request, NW_NO_REQUEST);
        on(endpoint, |it| it.start(context, request, receive(source, tag.under(mask), args::parts(parts, count)?)))
    }
}
