//! Calls and notifications, on the client's side.

use std::{ffi::c_void, ptr};

use nearwire::{Endpoint, PeerId};

use crate::{
    args::{Timeout, inputs, tell},
    error::{NW_OK, nw_result_t},
    ids::{NW_NO_REQUEST, nw_peer_t, nw_request_t},
    malloc::hand_over,
    request::{Delivery, start_owned},
    state::{nw_endpoint_t, on, timed},
};

/// Calls a method of the peer's program, and waits for the reply. The peer gets one client's calls in their order.
///
/// The time-out and `nw_interrupt` end the wait at once, and never cost the link. The server may still run the call,
/// and its reply is then dropped. `NW_ERR_REMOTE` means that the server answered with an error or dropped the call, and
/// `NW_ERR_DECLINED` that the call was too long for it. A reply that is too long fails as in `nw_recv_alloc`.
///
/// Ownership: borrows `buffer`. The caller gives `*reply` to `free`, and it is NULL after an error. `reply` and
/// `reply_length` are optional.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_call(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    method: u32,
    buffer: *const c_void,
    length: usize,
    reply: *mut *mut c_void,
    reply_length: *mut usize,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(reply, ptr::null_mut());
        tell(reply_length, 0);
        on(endpoint, |endpoint| {
            let payload = inputs(buffer.cast::<u8>(), length, "buffer")?;
            let bytes = timed!(endpoint, Timeout(timeout), call(PeerId::from_bits(peer), method, payload))?;
            tell(reply_length, bytes.len());
            if !reply.is_null() {
                reply.write(hand_over(bytes));
            }
            Ok(NW_OK)
        })
    }
}

/// Starts an `nw_call`. See `nw_isend` for `context` and `request`.
///
/// The request fails when the time-out passes, whether anybody waits for it or not. Collecting it sets `*reply`, whose
/// length is in the status. Until then, and after an error, `*reply` is NULL.
///
/// Ownership: copies `buffer`, and lends the pointer at `reply`, which is optional. The caller gives `*reply` to `free`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_icall(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    method: u32,
    buffer: *const c_void,
    length: usize,
    reply: *mut *mut c_void,
    timeout: i64,
    context: *mut c_void,
    request: *mut nw_request_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(reply, ptr::null_mut());
        tell(request, NW_NO_REQUEST);
        on(endpoint, |it| {
            let (payload, deadline) = (inputs(buffer.cast::<u8>(), length, "buffer")?, Timeout(timeout).deadline());
            it.with(|endpoint, tables| {
                let call = |endpoint: &mut Endpoint| {
                    endpoint.until(deadline).start_call(PeerId::from_bits(peer), method, payload)
                };
                let started = start_owned(endpoint, Some(peer), context, request, call)?;
                if !reply.is_null() {
                    tables.deliveries.insert(started, Delivery::Reply(reply));
                    it.note_deliveries(tables);
                }
                Ok(NW_OK)
            })
        })
    }
}

/// As `nw_call`, with no reply: an active message.
///
/// It waits as `nw_send` does, and also while the peer has 1,024 of this side's calls that its program has not taken.
/// One that times out may still arrive.
///
/// Ownership: borrows `buffer`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_notify(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    method: u32,
    buffer: *const c_void,
    length: usize,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            let payload = inputs(buffer.cast::<u8>(), length, "buffer")?;
            timed!(endpoint, Timeout(timeout), notify(PeerId::from_bits(peer), method, payload))?;
            Ok(NW_OK)
        })
    }
}

/// Starts an `nw_notify`. See `nw_icall` for the time-out, and `nw_isend` for `context` and `request`.
///
/// Ownership: copies `buffer`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_inotify(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    method: u32,
    buffer: *const c_void,
    length: usize,
    timeout: i64,
    context: *mut c_void,
    request: *mut nw_request_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(request, NW_NO_REQUEST);
        on(endpoint, |it| {
            let (payload, deadline) = (inputs(buffer.cast::<u8>(), length, "buffer")?, Timeout(timeout).deadline());
            let notify = |endpoint: &mut Endpoint| {
                endpoint.until(deadline).start_notify(PeerId::from_bits(peer), method, payload)
            };
            it.alone(|endpoint| start_owned(endpoint, Some(peer), context, request, notify)).map(|_| NW_OK)
        })
    }
}
