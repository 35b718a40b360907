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
    Endpoint, PeerId,
    raw::{Completion, Posted},
};

use crate::{
    args::{Timeout, tell},
    completion::{NW_NO_REQUEST, nw_request_t},
    connect::{self, nw_peer_t},
    error::{NW_AGAIN, NW_OK, Result, nw_result_t},
    requests::{Requests, Started},
    state::{directly, nw_endpoint_t},
    status::{Envelope, Report, nw_status_t, nw_tag_t},
};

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
    // SAFETY: see the module. The operation ends within the call.
    unsafe {
        directly(endpoint, move |endpoint, requests| {
            match endpoint.raw().send(PeerId::from_bits(peer), tag.tag(), buffer.cast(), length, NW_NO_REQUEST)? {
                Posted::Done => Ok(NW_OK),
                Posted::Pending(_) => await_the_one_that_is_no_request(endpoint, requests),
            }
        })
    }
}

#[inline(never)]
fn await_the_one_that_is_no_request(endpoint: &mut Endpoint, requests: &mut Requests) -> Result {
    loop {
        match endpoint.raw().wait_completion(None).expect("a wait with no deadline gives a completion") {
            Completion { context: NW_NO_REQUEST, result, .. } => return Ok(result.map(|_| NW_OK)?),
            another => requests.end(another),
        }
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
        directly(endpoint, move |endpoint, _| {
            let room = slice::from_raw_parts_mut(buffer.cast(), capacity);
            let received = endpoint.recv(connect::source(source), tag.under(mask), room);
            report.outcome(received.map(Envelope::from))
        })
    }
}

/// The request is entered in the table only afterwards, while the message is on its way.
#[inline(always)]
unsafe fn start(
    endpoint: *mut nw_endpoint_t,
    context: *mut c_void,
    request: *mut nw_request_t,
    start: impl FnOnce(&mut Endpoint, u64) -> nearwire::Result<Started>,
) -> Option<nw_result_t> {
    // SAFETY: see the module.
    unsafe {
        directly(endpoint, move |endpoint, requests| {
            let started = start(endpoint, requests.next_handle()).inspect_err(|_| tell(request, NW_NO_REQUEST))?;
            tell(request, requests.add(context, true, started));
            Ok(NW_OK)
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
        start(endpoint, context, request, move |endpoint, word| {
            Ok(match endpoint.raw().send(PeerId::from_bits(peer), tag.tag(), buffer.cast(), length, word)? {
                Posted::Done => Started::Done(Envelope { peer, tag: tag.tag(), length }),
                Posted::Pending(operation) => Started::Pending(operation),
            })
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
        start(endpoint, context, request, move |endpoint, word| {
            let (source, filter) = (connect::source(source), tag.under(mask));
            endpoint.raw().recv(source, filter, buffer.cast(), capacity, word).map(Started::Pending)
        })
    }
}

/// For `nw_wait` and `nw_test`. The awaited completion goes straight to the status, and never into the table.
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
        directly(endpoint, move |endpoint, requests: &mut Requests| {
            if let Some(ended) = requests.collect(request) {
                return report.ended(ended?);
            }
            loop {
                let mut raw = endpoint.raw();
                match if timeout.is_over() { raw.next_completion() } else { raw.wait_completion(None) } {
                    Some(completion) if completion.context == request => {
                        return report.ended(requests.collect_as_it_ends(completion));
                    }
                    Some(another) => requests.end(another),
                    None => return Ok(NW_AGAIN),
                }
            }
        })
    }
}
