//! Puts, gets and flushes.

use std::ffi::c_void;

use nearwire::{
    PeerId, Target,
    raw::{Part, Raw, Until},
};

use crate::{
    args::{Timeout, known_flags, part, tell},
    connect::known,
    error::{Failure, NW_ERR_TIMED_OUT, Result, nw_result_t},
    ids::{NW_NO_REQUEST, nw_peer_t, nw_request_t},
    request::Start,
    state::{nw_endpoint_t, on},
    status::Report,
};

/// A flag for a put or an atomic: it ends as soon as its buffer is free, and a flush gives any later failure. Without
/// it, it ends when it has taken effect.
pub const NW_DEFERRED: u32 = 1;

pub(crate) fn until(flags: u32) -> Result<Until> {
    Ok(if known_flags(flags, NW_DEFERRED)? == 0 { Until::Remote } else { Until::Local })
}

pub(crate) fn target(peer: nw_peer_t, key: u64, offset: u64) -> Target {
    Target::new(PeerId::from_bits(peer), key, offset)
}

/// Runs an access as a blocking call. `what` is worded to go before the peer's name.
pub(crate) fn access(endpoint: &nw_endpoint_t, what: &str, peer: nw_peer_t, timeout: i64, start: impl Start) -> Result {
    endpoint.run(Timeout(timeout), Report::UNWANTED, start).map_err(|failure| {
        let late = (failure.code() == NW_ERR_TIMED_OUT).then(|| known(endpoint, peer).ok()).flatten();
        // A peer that has ended has its own explanation.
        late.filter(|owner| owner.ending().is_none()).map_or(failure, |owner| {
            let text = format!("the time-out passed for {what} {owner}, which serves it only while it makes progress");
            Failure::new(NW_ERR_TIMED_OUT, text)
        })
    })
}

/// # Safety
/// The memory is lent until the operation ends.
unsafe fn put(target: Target, Part { start, len }: Part, until: Until) -> impl Start {
    // SAFETY: the caller's promise.
    move |mut raw: Raw<'_>, word| unsafe { raw.put(target, start, len, until, word) }
}

/// # Safety
/// The memory is lent until the operation ends.
unsafe fn get(target: Target, Part { start, len }: Part) -> impl Start {
    // SAFETY: the caller's promise.
    move |mut raw: Raw<'_>, word| unsafe { raw.get(target, start, len, word) }
}

fn flush(peer: nw_peer_t) -> impl Start {
    move |mut raw: Raw<'_>, word| raw.flush(PeerId::from_bits(peer), word)
}

/// Writes `length` bytes at `offset` in the peer's region that has `key`. `flags` is 0 or `NW_DEFERRED`.
///
/// Accesses to one peer take effect in the order in which they were started. A message may overtake one that has not
/// taken effect. One that is refused gives `NW_ERR_DENIED` and touches nothing, and the link lives on.
///
/// Ownership: borrows `buffer`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_put(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    key: u64,
    offset: u64,
    buffer: *const c_void,
    length: usize,
    flags: u32,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            let start = put(target(peer, key, offset), part(buffer, length)?, until(flags)?);
            access(endpoint, "a put to", peer, timeout, start)
        })
    }
}

/// Starts an `nw_put`. See `nw_isend` for `context` and `request`. An access's status has no tag that means anything.
///
/// Ownership: lends `buffer`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_iput(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    key: u64,
    offset: u64,
    buffer: *const c_void,
    length: usize,
    flags: u32,
    context: *mut c_void,
    request: *mut nw_request_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(request, NW_NO_REQUEST);
        on(endpoint, |it| {
            it.start(context, request, put(target(peer, key, offset), part(buffer, length)?, until(flags)?))
        })
    }
}

/// Reads `length` bytes from `offset` in the peer's region that has `key`.
///
/// Ownership: borrows `buffer`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_get(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    key: u64,
    offset: u64,
    buffer: *mut c_void,
    length: usize,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            let start = get(target(peer, key, offset), part(buffer, length)?);
            access(endpoint, "a get from", peer, timeout, start)
        })
    }
}

/// Starts an `nw_get`.
///
/// Ownership: lends `buffer`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_iget(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    key: u64,
    offset: u64,
    buffer: *mut c_void,
    length: usize,
    context: *mut c_void,
    request: *mut nw_request_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(request, NW_NO_REQUEST);
        on(endpoint, |it| it.start(context, request, get(target(peer, key, offset), part(buffer, length)?)))
    }
}

/// Waits until all earlier accesses to the peer have taken effect. It gives the first failure of a deferred one.
///
/// Ownership: nothing.
/// Threads: the endpoint's. It covers the accesses of all threads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_flush(endpoint: *mut nw_endpoint_t, peer: nw_peer_t, timeout: i64) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe { on(endpoint, |it| access(it, "a flush of", peer, timeout, flush(peer))) }
}

/// Starts an `nw_flush`.
///
/// Ownership: nothing.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_iflush(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    context: *mut c_void,
    request: *mut nw_request_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(request, NW_NO_REQUEST);
        on(endpoint, |endpoint| endpoint.start(context, request, flush(peer)))
    }
}
