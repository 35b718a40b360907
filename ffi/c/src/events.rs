//! Progress, event loops, and peers that come and go.

use std::{
    ffi::c_int,
    os::fd::{AsFd, AsRawFd},
    ptr,
};

use nearwire::Event;

use crate::{
    args::{Timeout, output, tell},
    error::{Failure, NW_AGAIN, NW_OK, nw_result_t},
    ids::NW_NO_REQUEST,
    state::{nw_endpoint_t, on, timed},
    status::{Envelope, Report, nw_status_t, nw_tag_t},
};

/// What `nw_watch` found: an `NW_EVENT_` number. Later versions may add some, which are safe to ignore.
pub type nw_event_t = u32;
/// Nothing.
pub const NW_EVENT_NONE: nw_event_t = 0;
/// The status's peer has connected, whichever side dialled.
pub const NW_EVENT_ARRIVED: nw_event_t = 1;
/// The status's peer has ended. Its result says how, and `nw_last_error` explains.
pub const NW_EVENT_ENDED: nw_event_t = 2;
/// The message with this status waits to be received.
pub const NW_EVENT_MESSAGE: nw_event_t = 3;

/// Moves what can be moved now. `NW_AGAIN` means that nothing did. Every call that tests or waits does this itself.
///
/// Ownership: nothing.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_progress(endpoint: *mut nw_endpoint_t) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe { on(endpoint, |it| Ok(if it.with(|endpoint, _| endpoint.progress()) { NW_OK } else { NW_AGAIN })) }
}

/// Waits for a peer to arrive or end, or for a message from anyone that `tag` and `mask` accept.
///
/// `tag` is optional, and NULL leaves messages out. `mask` is optional, and NULL is `NW_MATCH_EXACT`. A peer's arrival
/// comes before its messages, and its ending after them. As with a probe, a message is reported until it has been
/// received. Of arrivals and endings, the latest 8,192 are kept. `NW_AGAIN` means that the time-out passed.
///
/// Ownership: borrows its arguments.
/// Threads: the endpoint's. Each arrival and ending goes to one thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_watch(
    endpoint: *mut nw_endpoint_t,
    tag: *const nw_tag_t,
    mask: *const nw_tag_t,
    event: *mut nw_event_t,
    status: *mut nw_status_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(event, NW_EVENT_NONE);
        on(endpoint, |endpoint| {
            let (event, report) = (output(event, "event")?, Report::required(status, "status")?);
            let filter = tag.as_ref().map(|tag| mask.as_ref().map_or(tag.tag().into(), |&mask| tag.under(mask)));
            let block = || timed!(endpoint, Timeout(timeout), watch(filter));
            let found = endpoint.find(Timeout(timeout), block, |it| Ok(it.try_watch(filter)))?;
            let of = |peer: &nearwire::Peer| Envelope { peer: peer.id().to_bits(), ..Envelope::default() };
            let (kind, envelope, ending) = match &found {
                Some(Event::Arrived(peer)) => (NW_EVENT_ARRIVED, of(peer), None),
                Some(Event::Ended(peer)) => (NW_EVENT_ENDED, of(peer), peer.ending()),
                Some(Event::Message(status)) => (NW_EVENT_MESSAGE, Envelope::from(*status), None),
                _ => return Ok(NW_AGAIN),
            };
            let result = ending.map_or(NW_OK, |ending| Failure::from(ending.clone()).record());
            event.write(kind);
            report.set(|| envelope.status(result, NW_NO_REQUEST, ptr::null_mut()));
            Ok(NW_OK)
        })
    }
}

/// Gives a descriptor for `poll` or `epoll`, to be used with `nw_arm`.
///
/// Ownership: the endpoint's, and the same until it closes. Do not read or close it.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_endpoint_fd(endpoint: *mut nw_endpoint_t, fd: *mut c_int) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            output(fd, "fd")?.write(endpoint.with(|endpoint, _| endpoint.as_fd().as_raw_fd()));
            Ok(NW_OK)
        })
    }
}

/// Prepares for the program to sleep on the endpoint's descriptor.
///
/// After `NW_OK`, the descriptor becomes readable as soon as there is anything to do. `NW_AGAIN` means that something
/// has just moved, or that a request has ended since the last `nw_arm`: look again, and arm again. A message or event
/// that has already come does not count, so make the probe or `nw_watch` the last call before this one.
///
/// An endpoint with `NW_BACKGROUND_PROGRESS` is refused, as its thread would take what the program sleeps for.
///
/// Ownership: nothing.
/// Threads: the endpoint's. Any other call on the endpoint undoes the arming, whichever thread makes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_arm(endpoint: *mut nw_endpoint_t) -> nw_result_t {
    let arm = |endpoint: &mut nearwire::Endpoint| !endpoint.raw().take_kept_news() && endpoint.arm();
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            if endpoint.has_background_progress {
                return Err(Failure::invalid(
                    "nw_arm does not go with NW_BACKGROUND_PROGRESS. Sleep in nw_poll instead",
                ));
            }
            Ok(if endpoint.with(|endpoint, _| arm(endpoint)) { NW_OK } else { NW_AGAIN })
        })
    }
}
