//! Progress, event loops, and peers that come and go.

use std::{
    ffi::c_int,
    os::fd::{AsFd, AsRawFd},
    ptr,
};

use nearwire::{Event, Filter, Finished, Next, Operation, Peer, Tag, internals::binding};

use crate::{
    args::{Timeout, output, tell},
    error::{Failure, NW_AGAIN, NW_OK, nw_result_t},
    ids::NW_NO_REQUEST,
    request::deliver,
    serve::{self, nw_incoming_call_t},
    state::{nw_endpoint_t, on, timed},
    status::{Envelope, Report, nw_status_t, nw_tag_t},
};

/// What `nw_watch` or `nw_wait_next` found: an `NW_EVENT_` number. Later versions may add some, which are safe to ignore.
pub type nw_event_t = u32;
/// Nothing.
pub const NW_EVENT_NONE: nw_event_t = 0;
/// The status's peer has connected, whichever side dialled.
pub const NW_EVENT_ARRIVED: nw_event_t = 1;
/// The status's peer has ended. Its result says how, and `nw_last_error` explains.
pub const NW_EVENT_ENDED: nw_event_t = 2;
/// The message with this status waits to be received.
pub const NW_EVENT_MESSAGE: nw_event_t = 3;
/// A call or a notification from the status's peer has been taken. Only `nw_wait_next` gives this and those below.
pub const NW_EVENT_CALL: nw_event_t = 4;
/// The status's request has ended and been collected. It was a send.
pub const NW_EVENT_SEND_DONE: nw_event_t = 5;
/// The same for a receive.
pub const NW_EVENT_RECV_DONE: nw_event_t = 6;
/// The same for a call or a notification.
pub const NW_EVENT_CALL_DONE: nw_event_t = 7;
/// The same for an access to a region, a flush, or the opening of a region.
pub const NW_EVENT_ACCESS_DONE: nw_event_t = 8;
/// The same for a collective.
pub const NW_EVENT_COLLECTIVE_DONE: nw_event_t = 9;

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
            let filter = filter(tag.as_ref(), mask.as_ref());
            let block = || timed!(endpoint, Timeout(timeout), watch(filter));
            let found = endpoint.find(Timeout(timeout), block, |it| Ok(it.try_watch(filter)))?;
            let kind = *event.write(found.map_or(NW_EVENT_NONE, |found| report_event(&found, report)));
            Ok(if kind == NW_EVENT_NONE { NW_AGAIN } else { NW_OK })
        })
    }
}

fn filter(tag: Option<&nw_tag_t>, mask: Option<&nw_tag_t>) -> Option<Filter> {
    tag.map(|tag| mask.map_or(tag.tag().into(), |&mask| tag.under(mask)))
}

fn report_event(event: &Event, report: Report) -> nw_event_t {
    let of = |peer: &Peer| Envelope { peer: peer.id().to_bits(), ..Envelope::default() };
    let (kind, envelope, ending) = match event {
        Event::Arrived(peer) => (NW_EVENT_ARRIVED, of(peer), None),
        Event::Ended(peer) => (NW_EVENT_ENDED, of(peer), peer.ending()),
        Event::Message(status) => (NW_EVENT_MESSAGE, Envelope::from(*status), None),
        _ => return NW_EVENT_NONE,
    };
    let result = ending.map_or(NW_OK, |ending| Failure::from(ending.clone()).record());
    report.set(|| envelope.status(result, NW_NO_REQUEST, ptr::null_mut()));
    kind
}

/// The one wait of a service: for a request to end, for what `nw_next_call` would take, or for what `nw_watch` would find.
///
/// The three take turns, and a peer's calls come between its arrival and its ending. `tag` and `mask` are as for
/// `nw_watch`. `NW_OK` means that `*event` says what was found, even if that is a failure: `status` then has the result,
/// and `nw_last_error` explains it. `NW_AGAIN` means that the time-out passed.
///
/// Ownership: as `nw_poll` for a request, which is collected, and as `nw_next_call` for a call. Borrows its arguments.
/// Threads: the endpoint's. Each request, call, arrival and ending goes to one thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_wait_next(
    endpoint: *mut nw_endpoint_t,
    tag: *const nw_tag_t,
    mask: *const nw_tag_t,
    event: *mut nw_event_t,
    status: *mut nw_status_t,
    incoming: *mut nw_incoming_call_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(event, NW_EVENT_NONE);
        on(endpoint, |it| {
            let (event, report) = (output(event, "event")?, Report::required(status, "status")?);
            let (incoming, filter) = (serve::cleared(incoming)?, filter(tag.as_ref(), mask.as_ref()));
            let block = || timed!(it, Timeout(timeout), wait_next(filter));
            let found = it.find(Timeout(timeout), block, |endpoint| Ok(endpoint.try_wait_next(filter)))?;
            let kind = *event.write(match found {
                Some(Next::Event(found)) => report_event(&found, report),
                Some(Next::Finished(ended)) => report_request(it, ended, report),
                Some(Next::Call(call)) => {
                    let (peer, tag, length) = (call.source.to_bits(), Tag::new(call.method.into()), call.payload.len());
                    report.set(|| Envelope { peer, tag, length }.status(NW_OK, NW_NO_REQUEST, ptr::null_mut()));
                    serve::hand_out(it, call, incoming);
                    NW_EVENT_CALL
                }
                _ => NW_EVENT_NONE,
            });
            Ok(if kind == NW_EVENT_NONE { NW_AGAIN } else { NW_OK })
        })
    }
}

fn report_request(it: &nw_endpoint_t, ended: Finished, report: Report) -> nw_event_t {
    let kind = match ended.operation {
        Operation::Send => NW_EVENT_SEND_DONE,
        Operation::Receive => NW_EVENT_RECV_DONE,
        Operation::Call => NW_EVENT_CALL_DONE,
        Operation::Collective => NW_EVENT_COLLECTIVE_DONE,
        _ => NW_EVENT_ACCESS_DONE,
    };
    it.with(|_, tables| deliver(it, tables, ended, report)).unwrap_or_else(Failure::record);
    kind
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
/// has just moved, or that a request has ended since the last `nw_arm`: look again, and arm again. A message, call or event
/// that has already come does not count, so look for those, as with `nw_wait_next`, in the last call before this one.
///
/// An endpoint with `NW_BACKGROUND_PROGRESS` is refused, as its thread would take what the program sleeps for.
///
/// Ownership: nothing.
/// Threads: the endpoint's. Any other call on the endpoint undoes the arming, whichever thread makes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_arm(endpoint: *mut nw_endpoint_t) -> nw_result_t {
    let arm = |endpoint: &mut nearwire::Endpoint| !binding::take_kept_news(endpoint) && endpoint.arm();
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
