//! Result numbers, the thread's last explanation, and the guard that every call runs under.

use std::{
    any::Any,
    cell::{Cell, RefCell},
    ffi::c_char,
    panic::{AssertUnwindSafe, catch_unwind},
};

use nearwire::{Error, ErrorKind, PeerId};

use crate::ids::{NW_NO_PEER, nw_peer_t};

/// `NW_OK`, `NW_AGAIN` or an `NW_ERR_` number. The numbers never change, and later versions may add errors.
pub type nw_result_t = i32;

/// Success.
pub const NW_OK: nw_result_t = 0;
/// Not an error: there is nothing yet, and nothing has been lost. Call again.
pub const NW_AGAIN: nw_result_t = 1;
/// Only what a handler returns to `nw_dispatch`: it will answer the call later.
pub const NW_KEEP_CALL: nw_result_t = 2;
/// An argument, handle, address or setting is not valid.
pub const NW_ERR_INVALID: nw_result_t = -1;
/// The operation was withdrawn, and had no effect.
pub const NW_ERR_CANCELLED: nw_result_t = -2;
/// The time-out passed, and the call has given up.
pub const NW_ERR_TIMED_OUT: nw_result_t = -3;
/// The buffer was too short. It holds the start, and the status or the count has the full length.
pub const NW_ERR_TRUNCATED: nw_result_t = -4;
/// The peer closed its endpoint in order.
pub const NW_ERR_CLOSED: nw_result_t = -5;
/// The peer went away without closing.
pub const NW_ERR_DIED: nw_result_t = -6;
/// The peer's node does not answer.
pub const NW_ERR_UNREACHABLE: nw_result_t = -7;
/// Nothing listens there, the secret is wrong, or the two sides have no route in common.
pub const NW_ERR_REFUSED: nw_result_t = -8;
/// The peer sent something that no correct peer sends.
pub const NW_ERR_PROTOCOL: nw_result_t = -9;
/// A checksum shows that bytes changed on the way.
pub const NW_ERR_CORRUPT: nw_result_t = -10;
/// This side gave the link up, because a time-out passed while the peer still had a claim on a buffer.
pub const NW_ERR_ABANDONED: nw_result_t = -11;
/// The system refused a resource, such as memory, a descriptor or a thread. See `nw_last_errno`.
pub const NW_ERR_SYSTEM: nw_result_t = -12;
/// A region refused an access: the key is wrong, the range is out of bounds, or it is read-only or closed.
pub const NW_ERR_DENIED: nw_result_t = -13;
/// A fault in nearwire itself. The endpoint can only be closed, and keeps every buffer until then.
pub const NW_ERR_INTERNAL: nw_result_t = -14;
/// `nw_interrupt` ended the call. Nothing has been lost, unless that was a collective.
pub const NW_ERR_INTERRUPTED: nw_result_t = -15;
/// One side disconnected the other, and `nw_last_reason` says why.
pub const NW_ERR_DISCONNECTED: nw_result_t = -16;
/// The connection broke while the peer lived. The two can connect again.
pub const NW_ERR_RESET: nw_result_t = -17;
/// The receiver declined or discarded the message, or had no memory for it.
pub const NW_ERR_DECLINED: nw_result_t = -18;
/// The message is longer than the receiver's `NEARWIRE_RECV_LIMIT`, or the shared buffer than `NEARWIRE_POOL_LIMIT`.
pub const NW_ERR_TOO_LARGE: nw_result_t = -19;
/// The server answered a call with an error, or dropped it. See `nw_last_code` and `nw_last_reason`.
pub const NW_ERR_REMOTE: nw_result_t = -20;
/// The peer runs an earlier release, which lacks the feature.
pub const NW_ERR_UNSUPPORTED: nw_result_t = -21;
/// Two ranks called different collectives, or gave different types, lengths or roots.
pub const NW_ERR_MISMATCH: nw_result_t = -22;
/// A rank gave a collective up, which failed its group.
pub const NW_ERR_ABORTED: nw_result_t = -23;

/// What `nw_last_code` gives for an error that no server's program chose.
pub const NW_NO_CODE: i64 = -1;

/// Boxed, so that a result fits in registers.
pub(crate) struct Failure(Box<Detail>);

struct Detail {
    code: nw_result_t,
    text: String,
    errno: i32,
    /// The core's error, for a server's code and a program's reason.
    cause: Option<Error>,
}

pub(crate) type Result<T = nw_result_t> = std::result::Result<T, Failure>;

impl Failure {
    #[cold]
    pub fn new(code: nw_result_t, text: impl Into<String>) -> Self {
        Self(Box::new(Detail { code, text: text.into(), errno: 0, cause: None }))
    }

    #[cold]
    pub fn invalid(text: impl Into<String>) -> Self {
        Self::new(NW_ERR_INVALID, text)
    }

    /// The core gives no `errno` when it refuses to allocate.
    pub fn for_lack_of_memory(mut self) -> Self {
        if self.0.code == NW_ERR_SYSTEM {
            self.0.errno = libc::ENOMEM;
        }
        self
    }

    pub fn code(&self) -> nw_result_t {
        self.0.code
    }

    pub fn after(mut self, lead: &str) -> Self {
        self.0.text.insert_str(0, lead);
        self
    }

    /// Makes this the thread's last error.
    #[cold]
    pub fn record(self) -> nw_result_t {
        LAST_ERRNO.set(self.0.errno);
        LAST_TEXT.with_borrow_mut(|room| copy_text(&self.0.text, room));
        let cause = self.0.cause.as_ref();
        LAST_PEER.set(cause.and_then(Error::peer).map_or(NW_NO_PEER, PeerId::to_bits));
        LAST_CODE.set(cause.and_then(Error::code).map_or(NW_NO_CODE, i64::from));
        LAST_REASON.with_borrow_mut(|room| copy_text(cause.and_then(Error::reason).unwrap_or(""), room));
        self.0.code
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        let errno = error.raw_os_error().unwrap_or(0);
        Self(Box::new(Detail { code: code_of(&error), text: error.to_string(), errno, cause: Some(error) }))
    }
}

pub(crate) fn code_of(error: &Error) -> nw_result_t {
    match error.kind() {
        ErrorKind::InvalidInput => NW_ERR_INVALID,
        ErrorKind::Cancelled => NW_ERR_CANCELLED,
        ErrorKind::TimedOut => NW_ERR_TIMED_OUT,
        ErrorKind::Truncated => NW_ERR_TRUNCATED,
        ErrorKind::Closed => NW_ERR_CLOSED,
        ErrorKind::Died => NW_ERR_DIED,
        ErrorKind::Unreachable => NW_ERR_UNREACHABLE,
        ErrorKind::Refused => NW_ERR_REFUSED,
        ErrorKind::Protocol => NW_ERR_PROTOCOL,
        ErrorKind::Corrupt => NW_ERR_CORRUPT,
        ErrorKind::Abandoned => NW_ERR_ABANDONED,
        ErrorKind::System => NW_ERR_SYSTEM,
        ErrorKind::Denied => NW_ERR_DENIED,
        ErrorKind::Interrupted => NW_ERR_INTERRUPTED,
        ErrorKind::Disconnected => NW_ERR_DISCONNECTED,
        ErrorKind::Reset => NW_ERR_RESET,
        ErrorKind::Declined => NW_ERR_DECLINED,
        ErrorKind::TooLarge => NW_ERR_TOO_LARGE,
        ErrorKind::Remote => NW_ERR_REMOTE,
        ErrorKind::Unsupported => NW_ERR_UNSUPPORTED,
        ErrorKind::Mismatch => NW_ERR_MISMATCH,
        ErrorKind::Aborted => NW_ERR_ABORTED,
        _ => NW_ERR_INTERNAL,
    }
}

// Nothing here has a destructor, so it also serves `atexit` handlers, and does not keep a plug-in loaded.
thread_local! {
    static LAST_TEXT: RefCell<[u8; 4096]> = const { RefCell::new([0; 4096]) };
    static LAST_ERRNO: Cell<i32> = const { Cell::new(0) };
    static LAST_CODE: Cell<i64> = const { Cell::new(NW_NO_CODE) };
    static LAST_PEER: Cell<nw_peer_t> = const { Cell::new(NW_NO_PEER) };
    static LAST_REASON: RefCell<[u8; 2048]> = const { RefCell::new([0; 2048]) };
}

/// Copies the whole characters that fit, and a terminator. Says whether that was all.
pub(crate) fn copy_text(text: &str, room: &mut [u8]) -> bool {
    let Some(most) = room.len().checked_sub(1) else { return false };
    let len = (0..=most.min(text.len())).rfind(|&len| text.is_char_boundary(len)).unwrap_or(0);
    room[..len].copy_from_slice(&text.as_bytes()[..len]);
    room[len] = 0;
    len == text.len()
}

/// Runs the body of a call. No panic leaves it.
#[inline(always)]
pub(crate) fn guard(body: impl FnOnce() -> Result) -> nw_result_t {
    guard_or(|| (), body)
}

#[inline(always)]
pub(crate) fn guard_or(on_panic: impl FnOnce(), body: impl FnOnce() -> Result) -> nw_result_t {
    catch_unwind(AssertUnwindSafe(|| body().unwrap_or_else(Failure::record))).unwrap_or_else(|panic| {
        on_panic();
        record_panic(panic)
    })
}

#[cold]
fn record_panic(panic: Box<dyn Any + Send>) -> nw_result_t {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    let text = format!("nearwire has a fault, which is worth reporting: {}", text.unwrap_or("it panicked"));
    Failure::new(NW_ERR_INTERNAL, text).record()
}

/// The full explanation of this thread's last error: which peer, which step, the system's error, and what to change.
///
/// It is UTF-8 and never NULL. A call that succeeds leaves it alone.
///
/// Ownership: the library's. It lasts until this thread's next error, or its end.
/// Threads: any; each has its own.
#[unsafe(no_mangle)]
pub extern "C" fn nw_last_error() -> *const c_char {
    LAST_TEXT.with(|text| text.as_ptr().cast_const().cast())
}

/// The `errno` behind this thread's last error, or 0 if there was none.
///
/// Ownership: nothing.
/// Threads: any; each has its own.
#[unsafe(no_mangle)]
pub extern "C" fn nw_last_errno() -> i32 {
    LAST_ERRNO.get()
}

/// The peer that this thread's last error concerns, such as the rank that a group has lost. Otherwise `NW_NO_PEER`.
///
/// Ownership: nothing.
/// Threads: any; each has its own.
#[unsafe(no_mangle)]
pub extern "C" fn nw_last_peer() -> nw_peer_t {
    LAST_PEER.get()
}

/// The code that the server gave to `nw_reply_error`, if that was this thread's last error. Otherwise `NW_NO_CODE`.
///
/// Ownership: nothing.
/// Threads: any; each has its own.
#[unsafe(no_mangle)]
pub extern "C" fn nw_last_code() -> i64 {
    LAST_CODE.get()
}

/// The reason behind this thread's last error, if a call failed at its server or a peer was disconnected.
///
/// It is UTF-8, with control characters written as escapes. It is never NULL, and is empty after any other error.
///
/// Ownership: as `nw_last_error`.
/// Threads: any; each has its own.
#[unsafe(no_mangle)]
pub extern "C" fn nw_last_reason() -> *const c_char {
    LAST_REASON.with(|text| text.as_ptr().cast_const().cast())
}

/// A few words for a result, such as "peer died". Never NULL.
///
/// Ownership: the text is static.
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_strerror(result: nw_result_t) -> *const c_char {
    let text = match result {
        NW_OK => c"success",
        NW_AGAIN => c"nothing yet",
        NW_KEEP_CALL => c"call kept",
        NW_ERR_INVALID => c"invalid argument",
        NW_ERR_CANCELLED => c"cancelled",
        NW_ERR_TIMED_OUT => c"timed out",
        NW_ERR_TRUNCATED => c"buffer too short",
        NW_ERR_CLOSED => c"peer closed",
        NW_ERR_DIED => c"peer died",
        NW_ERR_UNREACHABLE => c"peer unreachable",
        NW_ERR_REFUSED => c"connection refused",
        NW_ERR_PROTOCOL => c"protocol broken",
        NW_ERR_CORRUPT => c"checksum mismatch",
        NW_ERR_ABANDONED => c"link given up",
        NW_ERR_SYSTEM => c"system error",
        NW_ERR_DENIED => c"access denied",
        NW_ERR_INTERNAL => c"internal fault",
        NW_ERR_INTERRUPTED => c"interrupted",
        NW_ERR_DISCONNECTED => c"disconnected",
        NW_ERR_RESET => c"connection reset",
        NW_ERR_DECLINED => c"message declined",
        NW_ERR_TOO_LARGE => c"message too large",
        NW_ERR_REMOTE => c"call failed",
        NW_ERR_UNSUPPORTED => c"peer too old",
        NW_ERR_MISMATCH => c"ranks disagree",
        NW_ERR_ABORTED => c"collective given up",
        _ => c"unknown result",
    };
    text.as_ptr()
}

#[test]
fn text_is_cut_between_characters() {
    let mut room = [9; 3];
    assert_eq!((copy_text("aé", &mut room), room), (false, [b'a', 0, 9]));
    assert_eq!((copy_text("é", &mut room), room), (true, [0xc3, 0xa9, 0]));
    assert!(!copy_text("", &mut []));
}
