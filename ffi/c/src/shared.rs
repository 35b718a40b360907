//! Shared buffers.

use std::{ffi::c_void, ptr};

use nearwire::{Endpoint, PeerId, SharedBuffer, SharedBufferMut, Tag};

use crate::{
    args::{Timeout, input, inputs, null, output, tell},
    error::{Failure, NW_OK, Result, guard, nw_result_t},
    ids::{NW_NO_REQUEST, nw_peer_t, nw_request_t, source_of},
    request::{Delivery, start_owned},
    send::{Send, nw_send_options_t},
    state::{nw_endpoint_t, on, timed},
    status::{Envelope, Report, nw_status_t, nw_tag_t},
};

/// A shared buffer: one from an endpoint's pool, or a message that was received as one. It may outlive the endpoint.
/// It is not an `nw_buffer_t`, which is memory that stays registered with a NIC.
pub struct nw_shared_buffer_t {
    /// Until its first send.
    writable: Option<SharedBufferMut>,
    frozen: Option<SharedBuffer>,
}

impl nw_shared_buffer_t {
    pub(crate) fn hand_over(buffer: SharedBuffer) -> *mut Self {
        Box::into_raw(Box::new(Self { writable: None, frozen: Some(buffer) }))
    }

    /// # Safety
    /// The header's rules for pointers, and no other thread uses the buffer unless it is frozen.
    unsafe fn frozen<'a>(buffer: *mut Self) -> Result<&'a SharedBuffer> {
        // SAFETY: the caller's promise.
        unsafe {
            if input(buffer, "buffer")?.writable.is_some() {
                (*buffer).frozen = (*buffer).writable.take().map(SharedBufferMut::freeze);
            }
            (*buffer).frozen.as_ref().ok_or_else(|| null("buffer"))
        }
    }
}

/// # Safety
/// The header's rules for pointers.
unsafe fn tag_of(tag: nw_tag_t, options: *const nw_send_options_t) -> Result<Tag> {
    // SAFETY: the caller's promise.
    let send = unsafe { Send::new(0, tag, options) }?;
    if send.is_sync { Err(Failure::invalid("a shared buffer cannot be sent with NW_SEND_SYNC")) } else { Ok(send.tag) }
}

/// Takes a buffer of `length` bytes from the endpoint's pool. They are at `*start`, which is a page boundary, and may be
/// written until the buffer's first send.
///
/// If the pool is at its "pool_limit" setting, this waits for buffers to come back, and the text of `NW_ERR_TIMED_OUT` says
/// which peers hold how much. A length over that limit gives `NW_ERR_TOO_LARGE`.
///
/// Ownership: the caller frees `*buffer` with `nw_shared_buffer_free`. Both outputs are NULL after an error.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_take_buffer(
    endpoint: *mut nw_endpoint_t,
    length: usize,
    buffer: *mut *mut nw_shared_buffer_t,
    start: *mut *mut c_void,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(buffer, ptr::null_mut());
        tell(start, ptr::null_mut());
        on(endpoint, |endpoint| {
            let (buffer, start) = (output(buffer, "buffer")?, output(start, "start")?);
            let mut taken = timed!(endpoint, Timeout(timeout), take_buffer(length))?;
            start.write(taken.as_mut_ptr().cast());
            buffer.write(Box::into_raw(Box::new(nw_shared_buffer_t { writable: Some(taken), frozen: None })));
            Ok(NW_OK)
        })
    }
}

/// Keeps only the first `length` bytes of a buffer that has not been sent, if it has more.
///
/// Ownership: borrows `buffer`.
/// Threads: any, but no other may use the buffer meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_shared_buffer_truncate(buffer: *mut nw_shared_buffer_t, length: usize) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    guard(|| match unsafe { buffer.as_mut() }.ok_or_else(|| null("buffer"))?.writable.as_mut() {
        Some(writable) => {
            writable.truncate(length);
            Ok(NW_OK)
        }
        None => Err(Failure::invalid("the buffer has been sent or received, so it cannot be truncated")),
    })
}

/// Sends a shared buffer to `count` peers at once, as an ordinary message that any receive can take.
///
/// A peer that can map this endpoint's pool reads the buffer in place, and the send waits for no receive. To any other
/// peer the bytes go as in `nw_send`, and so do those of a buffer that came from another endpoint.
/// One peer that fails keeps the buffer from no other. `options` is optional, and cannot have `NW_SEND_SYNC`.
///
/// Ownership: borrows `peers`, `buffer` and `options`. Nobody may write the buffer again, even after an error.
/// Threads: the endpoint's. A buffer's first send must not overlap another use of it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_send_buffer(
    endpoint: *mut nw_endpoint_t,
    peers: *const nw_peer_t,
    count: usize,
    tag: nw_tag_t,
    buffer: *mut nw_shared_buffer_t,
    options: *const nw_send_options_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            let peers = inputs(peers, count, "peers")?.iter().map(|&peer| PeerId::from_bits(peer));
            let (tag, buffer) = (tag_of(tag, options)?, nw_shared_buffer_t::frozen(buffer)?);
            timed!(endpoint, Timeout(timeout), send_buffer_to_all(peers, tag, buffer))?;
            Ok(NW_OK)
        })
    }
}

/// Starts an `nw_send_buffer` to one peer. See `nw_isend` for `context` and `request`.
///
/// Ownership: as for `nw_send_buffer`. The request has a hold of its own on the buffer, until it is collected.
/// Threads: the endpoint's. A buffer's first send must not overlap another use of it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_isend_buffer(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    tag: nw_tag_t,
    buffer: *mut nw_shared_buffer_t,
    options: *const nw_send_options_t,
    context: *mut c_void,
    request: *mut nw_request_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(request, NW_NO_REQUEST);
        on(endpoint, |it| {
            let (tag, buffer) = (tag_of(tag, options)?, nw_shared_buffer_t::frozen(buffer)?);
            let send = |endpoint: &mut Endpoint| endpoint.start_send_buffer(PeerId::from_bits(peer), tag, buffer);
            it.alone(|endpoint| start_owned(endpoint, Some(peer), context, request, send)).map(|_| NW_OK)
        })
    }
}

/// As `nw_recv`, of a message of any length as a shared buffer: in place if its sender has lent it, and else a copy.
///
/// A copy has the limits of `nw_recv_alloc`. A long one goes to the warm memory of those that were freed lately, and so is
/// faster.
///
/// Ownership: the caller frees `*buffer` with `nw_shared_buffer_free`. It is NULL after an error. Borrows `status`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_recv_buffer(
    endpoint: *mut nw_endpoint_t,
    source: nw_peer_t,
    tag: nw_tag_t,
    mask: nw_tag_t,
    buffer: *mut *mut nw_shared_buffer_t,
    status: *mut nw_status_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(buffer, ptr::null_mut());
        on(endpoint, |endpoint| {
            let (buffer, report) = (output(buffer, "buffer")?, Report::optional(status)?);
            let received = timed!(endpoint, Timeout(timeout), recv_buffer(source_of(source), tag.under(mask)));
            report.outcome(received.map(|(received, status)| {
                buffer.write(nw_shared_buffer_t::hand_over(received));
                Envelope::from(status)
            }))
        })
    }
}

/// Starts an `nw_recv_buffer`. Collecting the request sets `*buffer`. See `nw_isend` for `context` and `request`.
///
/// Ownership: lends the pointer at `buffer`, which is NULL until then and after an error. The caller frees `*buffer`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_irecv_buffer(
    endpoint: *mut nw_endpoint_t,
    source: nw_peer_t,
    tag: nw_tag_t,
    mask: nw_tag_t,
    buffer: *mut *mut nw_shared_buffer_t,
    context: *mut c_void,
    request: *mut nw_request_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(buffer, ptr::null_mut());
        tell(request, NW_NO_REQUEST);
        on(endpoint, |it| {
            output(buffer, "buffer")?;
            let peer = (source_of(source) != nearwire::Source::Any).then_some(source);
            let receive = |endpoint: &mut Endpoint| endpoint.start_recv_buffer(source_of(source), tag.under(mask));
            it.with(|endpoint, tables| {
                tables
                    .deliveries
                    .insert(start_owned(endpoint, peer, context, request, receive)?, Delivery::Shared(buffer));
                it.note_deliveries(tables);
                Ok(NW_OK)
            })
        })
    }
}

/// Gives a shared buffer's bytes, which start at a multiple of 64, and whether they lie in their sender's pool.
///
/// They stay whole until the buffer is freed, whatever becomes of the sender or of either endpoint. Writing a received
/// buffer may raise SIGSEGV. Each output is optional.
///
/// Ownership: borrows `buffer`.
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_shared_buffer_data(
    buffer: *const nw_shared_buffer_t,
    start: *mut *const c_void,
    length: *mut usize,
    is_in_place: *mut u32,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe {
        let nw_shared_buffer_t { writable, frozen } = input(buffer, "buffer")?;
        let bytes = writable.as_deref().or(frozen.as_deref()).unwrap_or_default();
        tell(start, bytes.as_ptr().cast());
        tell(length, bytes.len());
        tell(is_in_place, frozen.as_ref().is_some_and(SharedBuffer::is_in_place).into());
        Ok(NW_OK)
    })
}

/// Lets go of a shared buffer. It goes back to its pool once every reader has done so, with no further call. NULL is
/// ignored.
///
/// Ownership: takes `buffer`.
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_shared_buffer_free(buffer: *mut nw_shared_buffer_t) {
    guard(|| {
        // SAFETY: it came from a box, and the caller gives it up.
        drop((!buffer.is_null()).then(|| unsafe { Box::from_raw(buffer) }));
        Ok(NW_OK)
    });
}
