//! Sends.

use std::{ffi::c_void, slice};

use libc::iovec;
use nearwire::{
    PeerId, Tag,
    raw::{Part, Raw},
};

use crate::{
    args::{self, Timeout, inputs, known_flags, part, tell},
    direct,
    error::{Failure, NW_AGAIN, NW_OK, Result, nw_result_t},
    growing::{self, Growing},
    ids::{NW_NO_REQUEST, nw_peer_t, nw_request_t},
    request::{Start, operation_of},
    state::{nw_endpoint_t, on, out_of_line, timed},
    status::{Report, nw_tag_t},
};

/// A flag for a send: it ends only once a receive has matched it.
pub const NW_SEND_SYNC: u32 = 1;
/// A flag for a send: `data` goes with the message.
pub const NW_SEND_DATA: u32 = 2;
/// The longest message that `nw_try_send` takes.
pub const NW_TRY_SEND_LIMIT: usize = 1024;
const _: () = assert!(NW_TRY_SEND_LIMIT <= nearwire::Endpoint::TRY_SEND_LIMIT);

/// What is unusual about a send. Most sends give NULL.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct nw_send_options_t {
    pub struct_size: u32,
    /// `NW_SEND_` bits.
    pub flags: u32,
    /// 64 bits that reach the receiver's status, and take no part in matching.
    pub data: u64,
}

// SAFETY: it is such a struct.
unsafe impl Growing for nw_send_options_t {
    const FIRST_SIZE: usize = 16;
}

#[derive(Clone, Copy)]
pub(crate) struct Send {
    peer: PeerId,
    pub tag: Tag,
    pub is_sync: bool,
}

impl Send {
    #[inline(always)]
    pub unsafe fn new(peer: nw_peer_t, tag: nw_tag_t, options: *const nw_send_options_t) -> Result<Self> {
        let mut send = Self { peer: PeerId::from_bits(peer), tag: tag.tag(), is_sync: false };
        if !options.is_null() {
            // SAFETY: the header's rules for pointers.
            let options = unsafe { growing::read(options) }?;
            send.is_sync = known_flags(options.flags, NW_SEND_SYNC | NW_SEND_DATA)? & NW_SEND_SYNC != 0;
            if options.flags & NW_SEND_DATA != 0 {
                send.tag = send.tag.with_data(options.data);
            }
        }
        Ok(send)
    }

    /// # Safety
    /// The parts are lent until the operation ends.
    #[inline(always)]
    unsafe fn of(self, parts: &[Part]) -> impl Start {
        let Self { peer, tag, is_sync } = self;
        // SAFETY: the caller's promise.
        move |mut raw: Raw<'_>, word| unsafe {
            match *parts {
                _ if is_sync => raw.send_sync(peer, tag, parts, word),
                [Part { start, len }] => raw.send(peer, tag, start, len, word).map(operation_of),
                _ => raw.send_vectored(peer, tag, parts, word),
            }
        }
    }

    unsafe fn run(self, endpoint: &nw_endpoint_t, parts: &[Part], timeout: Timeout) -> Result {
        // SAFETY: the operation ends within `run`.
        endpoint.run(timeout, Report::UNWANTED, unsafe { self.of(parts) })
    }
}

/// Sends a message. When this succeeds, the message needs no further call from this side to arrive.
///
/// One of up to 64 KiB does not wait for its receive while the receiver has budget left. A longer one may, so two
/// peers must not both send one before either receives. `options` is optional.
///
/// When the time-out passes, the send is withdrawn. One that is too far along gets another second, and then its link
/// is given up with `NW_ERR_ABANDONED`. Every blocking operation does the same.
///
/// Ownership: borrows `buffer` and `options`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_send(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    tag: nw_tag_t,
    buffer: *const c_void,
    length: usize,
    options: *const nw_send_options_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        if options.is_null()
            && let Some(result) = direct::send(endpoint, peer, tag, buffer, length, Timeout(timeout))
        {
            return result;
        }
        send_in_general(endpoint, peer, tag, buffer, length, options, timeout)
    }
}

#[inline(never)]
unsafe extern "C" fn send_in_general(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    tag: nw_tag_t,
    buffer: *const c_void,
    length: usize,
    options: *const nw_send_options_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            let (send, part, timeout) = (Send::new(peer, tag, options)?, part(buffer, length)?, Timeout(timeout));
            if send.is_sync {
                return send.run(endpoint, &[part], timeout);
            }
            let bytes = slice::from_raw_parts(part.start, part.len);
            timed!(endpoint, timeout, send(send.peer, send.tag, bytes))?;
            Ok(NW_OK)
        })
    }
}

/// As `nw_send`, of `count` parts in order as one message.
///
/// Ownership: borrows `parts`, their memory and `options`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_sendv(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    tag: nw_tag_t,
    parts: *const iovec,
    count: usize,
    options: *const nw_send_options_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            Send::new(peer, tag, options)?.run(endpoint, args::parts(parts, count)?, Timeout(timeout))
        })
    }
}

/// Starts an `nw_send`. `context` comes back in its status. `request` is optional, since `nw_poll` needs none.
///
/// If this succeeds, the request ends exactly once and must be collected, even if the message has already gone. If it
/// fails, nothing was started and `*request` is `NW_NO_REQUEST`. The same holds for every call that starts a request.
///
/// Ownership: lends `buffer`, and borrows `options`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_isend(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    tag: nw_tag_t,
    buffer: *const c_void,
    length: usize,
    options: *const nw_send_options_t,
    context: *mut c_void,
    request: *mut nw_request_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        if options.is_null()
            && let Some(result) = direct::isend(endpoint, peer, tag, buffer, length, context, request)
        {
            return result;
        }
        out_of_line(move || {
            tell(request, NW_NO_REQUEST);
            on(endpoint, |it| it.start(context, request, Send::new(peer, tag, options)?.of(&[part(buffer, length)?])))
        })
    }
}

/// Starts an `nw_sendv`.
///
/// Ownership: lends the memory of the parts, and borrows `parts` and `options`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_isendv(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    tag: nw_tag_t,
    parts: *const iovec,
    count: usize,
    options: *const nw_send_options_t,
    context: *mut c_void,
    request: *mut nw_request_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(request, NW_NO_REQUEST);
        on(endpoint, |it| it.start(context, request, Send::new(peer, tag, options)?.of(args::parts(parts, count)?)))
    }
}

/// Sends up to `NW_TRY_SEND_LIMIT` bytes if they can leave at once, with no request and no `NW_SEND_SYNC`.
///
/// `NW_AGAIN` means that the peer is still connecting or the link is full, and that nothing was sent.
/// If the receiver's budget is spent, the bytes wait here in a copy, and move in this side's later calls.
///
/// Ownership: borrows `buffer` and `options`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_try_send(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    tag: nw_tag_t,
    buffer: *const c_void,
    length: usize,
    options: *const nw_send_options_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            let (send, bytes) = (Send::new(peer, tag, options)?, inputs(buffer.cast(), length, "buffer")?);
            if send.is_sync {
                return Err(Failure::invalid("nw_try_send cannot wait for a match. Give NW_SEND_SYNC to nw_isend"));
            }
            let tried = endpoint.with(|endpoint, _| endpoint.try_send(send.peer, send.tag, bytes))?;
            Ok(if tried.is_sent() { NW_OK } else { NW_AGAIN })
        })
    }
}
