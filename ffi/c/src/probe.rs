//! Probes, and receiving or declining what they find.

use std::{ffi::c_void, ptr};

use libc::iovec;
use nearwire::{
    Filter, Message,
    internals::binding,
    raw::{Part, Raw},
};

use crate::{
    args::{self, NW_FOREVER, Timeout, output, part, tell},
    error::{Failure, NW_AGAIN, NW_ERR_TIMED_OUT, NW_OK, Result, nw_result_t},
    ids::{NW_NO_MESSAGE, NW_NO_PEER, NW_NO_REQUEST, nw_message_t, nw_peer_t, nw_request_t, source_of},
    request::Start,
    state::{nw_endpoint_t, on, timed},
    status::{Envelope, Report, nw_status_t, nw_tag_t},
};

fn claim(it: &nw_endpoint_t, source: nw_peer_t, filter: Filter, timeout: Timeout) -> nearwire::Result<Option<Message>> {
    let source = source_of(source);
    it.find(timeout, || timed!(it, timeout, claim(source, filter)), |endpoint| endpoint.try_claim(source, filter))
}

fn take(endpoint: &nw_endpoint_t, message: nw_message_t) -> Result<Message> {
    endpoint
        .with(|_, tables| tables.messages.remove(message))
        .ok_or_else(|| Failure::invalid("there is no such message: it was received already, or is another endpoint's"))
}

/// # Safety
/// The parts are lent until the operation ends.
unsafe fn receive(message: Message, parts: &[Part]) -> impl Start {
    // SAFETY: the caller's promise.
    move |mut raw: Raw<'_>, word| unsafe { raw.recv_claimed(message, parts, word) }
}

/// Gives the envelope of the message that such an `nw_recv` would get, and leaves the message where it is.
///
/// `NW_AGAIN` means that none came within the time-out. It fails if `source` has ended and left none. `status` is
/// optional.
///
/// Ownership: borrows `status`.
/// Threads: the endpoint's. Another thread may receive the message first, which `nw_mprobe` prevents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_probe(
    endpoint: *mut nw_endpoint_t,
    source: nw_peer_t,
    tag: nw_tag_t,
    mask: nw_tag_t,
    status: *mut nw_status_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            let (source, filter, report) = (source_of(source), tag.under(mask), Report::optional(status)?);
            let block = || timed!(endpoint, Timeout(timeout), probe(source, filter));
            let found = endpoint.find(Timeout(timeout), block, |it| it.try_probe(source, filter));
            found.transpose().map_or(Ok(NW_AGAIN), |found| report.outcome(found.map(Envelope::from)))
        })
    }
}

/// A matched probe: as `nw_probe`, and no other receive or probe will see the message.
///
/// Ownership: the caller must receive or decline `*message`. It is `NW_NO_MESSAGE` unless the result is `NW_OK`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_mprobe(
    endpoint: *mut nw_endpoint_t,
    source: nw_peer_t,
    tag: nw_tag_t,
    mask: nw_tag_t,
    message: *mut nw_message_t,
    status: *mut nw_status_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(message, NW_NO_MESSAGE);
        on(endpoint, |endpoint| {
            let (message, report) = (output(message, "message")?, Report::optional(status)?);
            let Some(claimed) = claim(endpoint, source, tag.under(mask), Timeout(timeout)).transpose() else {
                return Ok(NW_AGAIN);
            };
            report.outcome(claimed.map(|claimed| {
                let envelope = claimed.status().into();
                message.write(endpoint.with(|_, tables| tables.messages.insert(claimed)));
                envelope
            }))
        })
    }
}

/// As `nw_recv`, of a message from `nw_mprobe`.
///
/// Ownership: takes `message` unless the result is `NW_ERR_INVALID`. Borrows `buffer` and `status`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_mrecv(
    endpoint: *mut nw_endpoint_t,
    message: nw_message_t,
    buffer: *mut c_void,
    capacity: usize,
    status: *mut nw_status_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            let (parts, report) = ([part(buffer, capacity)?], Report::optional(status)?);
            endpoint.run(Timeout(timeout), report, receive(take(endpoint, message)?, &parts))
        })
    }
}

/// Starts an `nw_mrecv`. See `nw_isend` for `context` and `request`.
///
/// Ownership: if it succeeds, takes `message` and lends `buffer`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_imrecv(
    endpoint: *mut nw_endpoint_t,
    message: nw_message_t,
    buffer: *mut c_void,
    capacity: usize,
    context: *mut c_void,
    request: *mut nw_request_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(request, NW_NO_REQUEST);
        on(endpoint, |endpoint| {
            let parts = [part(buffer, capacity)?];
            endpoint.start(context, request, receive(take(endpoint, message)?, &parts))
        })
    }
}

/// As `nw_imrecv`, into `count` parts in order.
///
/// Ownership: if it succeeds, takes `message` and lends the memory of the parts. Borrows `parts`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_imrecvv(
    endpoint: *mut nw_endpoint_t,
    message: nw_message_t,
    parts: *const iovec,
    count: usize,
    context: *mut c_void,
    request: *mut nw_request_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(request, NW_NO_REQUEST);
        on(endpoint, |endpoint| {
            let parts = args::parts(parts, count)?;
            endpoint.start(context, request, receive(take(endpoint, message)?, parts))
        })
    }
}

/// As `nw_recv`, of a message of any length, into new memory. `status` has the length, and is not optional.
///
/// The time-out and `nw_interrupt` end only the wait for a message to match. After that, the call waits for the payload
/// as long as its sender lives.
///
/// A message over the "recv_limit" setting gives `NW_ERR_TOO_LARGE`. One for which the cgroup or `malloc` has no room
/// gives `NW_ERR_SYSTEM`. Either way `status` has its envelope, and it is dropped as by `nw_decline`.
///
/// Ownership: the caller gives `*buffer` to `free`. It is NULL after an error. Borrows `status`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_recv_alloc(
    endpoint: *mut nw_endpoint_t,
    source: nw_peer_t,
    tag: nw_tag_t,
    mask: nw_tag_t,
    buffer: *mut *mut c_void,
    status: *mut nw_status_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(buffer, ptr::null_mut());
        on(endpoint, |endpoint| {
            let (buffer, report) = (output(buffer, "buffer")?, Report::required(status, "status")?);
            match claim(endpoint, source, tag.under(mask), Timeout(timeout)) {
                Ok(Some(message)) => receive_into_new(endpoint, message, report).map(|start| {
                    buffer.write(start);
                    NW_OK
                }),
                Ok(None) => Err(report.failure(NW_NO_PEER, Failure::new(NW_ERR_TIMED_OUT, "no message came in time"))),
                Err(error) => report.outcome(Err(error)),
            }
        })
    }
}

fn receive_into_new(endpoint: &nw_endpoint_t, message: Message, report: Report) -> Result<*mut c_void> {
    let refused = |error| report.error(error, NW_NO_REQUEST, ptr::null_mut()).for_lack_of_memory();
    let message = endpoint.alone(|endpoint| binding::admit(endpoint, message)).map_err(refused)?;
    let len = message.status().len();
    // SAFETY: the memory is as long as is said, and is freed only after the receive has ended.
    unsafe {
        let start = libc::malloc(len.max(1));
        if start.is_null() {
            return Err(refused(endpoint.alone(|endpoint| binding::refuse_for_memory(endpoint, message))));
        }
        let received =
            endpoint.run(Timeout(NW_FOREVER), report, receive(message, &[Part { start: start.cast(), len }]));
        received.map(|_| start).inspect_err(|_| libc::free(start))
    }
}

/// Drops a message from `nw_mprobe`. If its sender still waits, that fails with `NW_ERR_DECLINED`.
///
/// Ownership: takes `message`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_decline(endpoint: *mut nw_endpoint_t, message: nw_message_t) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            let message = take(endpoint, message)?;
            endpoint.alone(|endpoint| endpoint.decline(message))?;
            Ok(NW_OK)
        })
    }
}

/// As `nw_decline`, of every message that such an `nw_recv` could get now. The optional `count` gets how many there were.
///
/// Ownership: borrows `count`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_discard(
    endpoint: *mut nw_endpoint_t,
    source: nw_peer_t,
    tag: nw_tag_t,
    mask: nw_tag_t,
    count: *mut usize,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(count, 0);
        on(endpoint, |endpoint| {
            tell(count, endpoint.alone(|endpoint| endpoint.discard(source_of(source), tag.under(mask)))?);
            Ok(NW_OK)
        })
    }
}
