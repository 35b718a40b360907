//! Calls and notifications, on the server's side.

use std::{
    ffi::{c_char, c_void},
    ptr,
};

use nearwire::{Handlers, IncomingCall, Reply};

use crate::{
    args::{self, Timeout, inputs, null},
    error::{Failure, NW_AGAIN, NW_KEEP_CALL, NW_OK, Result, nw_result_t},
    growing::{self, Growing, Output},
    ids::{NW_NO_CALL, NW_NO_PEER, nw_call_t, nw_peer_t},
    malloc::start_of,
    state::{nw_endpoint_t, on, timed},
};

/// In an incoming call's `flags`: it is a notification, so a reply to it goes nowhere.
pub const NW_INCOMING_NOTIFICATION: u32 = 1;

/// A call or a notification that a server has taken.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct nw_incoming_call_t {
    pub struct_size: u32,
    /// The number that the client gave, which says what it wants.
    pub method: u32,
    /// What `nw_reply`, `nw_reply_error` or `nw_drop_call` takes.
    pub call: nw_call_t,
    /// The client.
    pub peer: nw_peer_t,
    /// The client's bytes, aligned as by `malloc`. The server may read and write them until it gives `call` back.
    pub payload: *mut c_void,
    pub length: usize,
    /// `NW_INCOMING_` bits.
    pub flags: u32,
    /// It is 0.
    pub reserved: u32,
}

// SAFETY: it is such a struct.
unsafe impl Growing for nw_incoming_call_t {
    const FIRST_SIZE: usize = 48;
}

const NONE: nw_incoming_call_t = nw_incoming_call_t {
    struct_size: 0,
    method: 0,
    call: NW_NO_CALL,
    peer: NW_NO_PEER,
    payload: ptr::null_mut(),
    length: 0,
    flags: 0,
    reserved: 0,
};

/// Serves one call for `nw_dispatch`. It may use the endpoint in any way but to close it, and must not throw.
///
/// It returns `NW_KEEP_CALL` to keep the call for later. After any other result, a call that it has not answered is dropped.
pub type nw_handler_t = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        endpoint: *mut nw_endpoint_t,
        incoming: *const nw_incoming_call_t,
    ) -> nw_result_t,
>;

/// Checks the caller's struct, and takes the last call out of it, so that no wait which finds nothing leaves one there.
///
/// # Safety
/// As for [`Output::required`].
pub(crate) unsafe fn cleared(incoming: *mut nw_incoming_call_t) -> Result<Output<nw_incoming_call_t>> {
    // SAFETY: the caller's promise.
    unsafe { Output::required(incoming, "incoming") }.inspect(|incoming| incoming.set(|| NONE))
}

pub(crate) fn hand_out(endpoint: &nw_endpoint_t, mut taken: IncomingCall, incoming: Output<nw_incoming_call_t>) {
    let (method, peer, length) = (taken.method, taken.source.to_bits(), taken.payload.len());
    let flags = if taken.responder.expects_reply() { 0 } else { NW_INCOMING_NOTIFICATION };
    let (payload, call) = (start_of(&mut taken.payload), endpoint.with(|_, tables| tables.calls.insert(taken)));
    incoming.set(|| nw_incoming_call_t { method, call, peer, payload, length, flags, ..NONE });
}

#[cold]
fn no_such_call() -> Failure {
    Failure::invalid("there is no such call: it was answered or dropped already, or is another endpoint's")
}

/// The call's payload is freed last, as the reply may be a part of it.
fn answer(endpoint: &nw_endpoint_t, call: nw_call_t, reply: Reply<'_>) -> Result {
    endpoint.with(|endpoint, tables| {
        let taken = tables.calls.remove(call).ok_or_else(no_such_call)?;
        endpoint.reply(taken.responder, reply)?;
        Ok(NW_OK)
    })
}

/// False if there is no such call.
fn drop_call(endpoint: &nw_endpoint_t, call: nw_call_t) -> bool {
    endpoint.with(|endpoint, tables| {
        let Some(taken) = tables.calls.remove(call) else { return false };
        let expects_reply = taken.responder.expects_reply();
        drop(taken);
        // The client hears of it in the next round, which the program need not make.
        if expects_reply {
            endpoint.progress();
        }
        true
    })
}

/// Waits for a call or a notification that has arrived whole, and takes it. Clients take turns.
///
/// `NW_AGAIN` means that none came within the time-out. A client that fails is never an error here.
///
/// Ownership: the caller gives `incoming->call` back once, also for a notification: by `nw_reply`, `nw_reply_error`,
/// `nw_drop_call` or `nw_dispatch`. That frees the payload. It is `NW_NO_CALL` unless one was taken.
/// Threads: the endpoint's. Each call goes to one thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_next_call(
    endpoint: *mut nw_endpoint_t,
    incoming: *mut nw_incoming_call_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |it| {
            let (incoming, block) = (cleared(incoming)?, || timed!(it, Timeout(timeout), next_call()));
            let Some(taken) = it.find(Timeout(timeout), block, |endpoint| Ok(endpoint.try_next_call()))? else {
                return Ok(NW_AGAIN);
            };
            hand_out(it, taken, incoming);
            Ok(NW_OK)
        })
    }
}

/// Answers a call, and never waits. Calls may be answered in any order.
///
/// What cannot leave at once is copied, and moves in this endpoint's later calls. It is no error if the client has given
/// the call up or has ended. While a client leaves too many replies untaken, its further calls are withheld.
///
/// Ownership: takes `call` unless the result is `NW_ERR_INVALID`. Borrows `buffer`, which may lie in the call's payload.
/// Threads: the endpoint's. It need not be the thread that took the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_reply(
    endpoint: *mut nw_endpoint_t,
    call: nw_call_t,
    buffer: *const c_void,
    length: usize,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe { on(endpoint, |it| answer(it, call, inputs(buffer.cast::<u8>(), length, "buffer")?.into())) }
}

/// As `nw_reply`, and the call fails with `NW_ERR_REMOTE`.
///
/// The client's `nw_last_code` is then `code`. Its `nw_last_reason` has the first 1,024 bytes of `reason`, which is
/// optional.
///
/// Ownership: takes `call`, and borrows `reason`.
/// Threads: as `nw_reply`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_reply_error(
    endpoint: *mut nw_endpoint_t,
    call: nw_call_t,
    code: u32,
    reason: *const c_char,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe { on(endpoint, |it| answer(it, call, Reply::error(code, args::reason(reason)))) }
}

/// Gives a call or a notification back with no answer. A client that waits gets `NW_ERR_REMOTE`, with no code.
///
/// Ownership: takes `call`.
/// Threads: as `nw_reply`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_drop_call(endpoint: *mut nw_endpoint_t, call: nw_call_t) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe { on(endpoint, |it| drop_call(it, call).then_some(NW_OK).ok_or_else(no_such_call)) }
}

/// Runs `handlers[incoming->method]` with `context`, on this thread, and gives its result unchanged. So a handler
/// that returns an error of its own sets no `nw_last_error`.
///
/// If that is NULL or past `count`, the client gets `NW_ERR_REMOTE` with no code, and this gives `NW_OK`.
///
/// Ownership: takes `incoming->call`, unless an argument is at fault or the handler keeps it. Borrows its arguments.
/// Threads: the endpoint's. Handlers on several threads run at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_dispatch(
    endpoint: *mut nw_endpoint_t,
    incoming: *const nw_incoming_call_t,
    handlers: *const nw_handler_t,
    count: usize,
    context: *mut c_void,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads. The handler runs while nothing here has the endpoint.
    unsafe {
        on(endpoint, |it| {
            if incoming.is_null() {
                return Err(null("incoming"));
            }
            let nw_incoming_call_t { call, method, .. } = growing::read(incoming)?;
            let handler = inputs(handlers, count, "handlers")?.get(method as usize).copied().flatten();
            let Some(handler) = handler else { return answer_unknown_method(it, call) };
            it.with(|_, tables| tables.calls.get(call).map(drop)).ok_or_else(no_such_call)?;
            let result = handler(context, endpoint, incoming);
            if result != NW_KEEP_CALL {
                // The handler may have forked or met a fault, so the endpoint is checked again.
                on(endpoint, |it| {
                    drop_call(it, call);
                    Ok(NW_OK)
                });
            }
            Ok(result)
        })
    }
}

/// In the words that a Rust server uses.
#[cold]
fn answer_unknown_method(endpoint: &nw_endpoint_t, call: nw_call_t) -> Result {
    let mut state = ();
    let reply = endpoint.with(|_, tables| Some(Handlers::new().run(&mut state, tables.calls.get(call)?)));
    answer(endpoint, call, reply.ok_or_else(no_such_call)?)
}
