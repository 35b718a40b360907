//! Hands the library's `tracing` events to a C function.

use std::{
    cell::Cell,
    ffi::{c_char, c_void},
    ptr,
    sync::{
        Once,
        atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst},
    },
};

use nearwire::{internals::log::forward_to, raw::Severity};

use crate::error::{Failure, NW_OK, guard, nw_result_t};

/// How much a line of the log matters: an `NW_LOG_` number.
pub type nw_log_level_t = u32;
/// Something has failed.
pub const NW_LOG_ERROR: nw_log_level_t = 1;
/// A peer has failed, or a route was refused unexpectedly.
pub const NW_LOG_WARN: nw_log_level_t = 2;
/// A route was chosen.
pub const NW_LOG_INFO: nw_log_level_t = 3;
/// Everything else.
pub const NW_LOG_DEBUG: nw_log_level_t = 4;

/// Takes one line of the log, which has no line end and lasts until the function returns.
///
/// It runs inside any call or on an endpoint's own thread, and on several at once. It must return soon, must not throw,
/// and may call only `nw_strerror` and the version calls.
pub type nw_log_callback_t =
    Option<unsafe extern "C" fn(context: *mut c_void, level: nw_log_level_t, line: *const c_char)>;

struct Sink {
    most: nw_log_level_t,
    callback: unsafe extern "C" fn(*mut c_void, nw_log_level_t, *const c_char),
    context: *mut c_void,
}

// Not a lock, which a forked child could inherit held. A thread counts itself before it loads the sink, so once the
// sink has been swapped and the count seen at 0, nobody has the old one.
static SINK: AtomicPtr<Sink> = AtomicPtr::new(ptr::null_mut());
static LOGGING: AtomicUsize = AtomicUsize::new(0);
thread_local!(static IS_LOGGING: Cell<bool> = const { Cell::new(false) });

pub(crate) fn forget_other_threads() {
    LOGGING.store(IS_LOGGING.get().into(), SeqCst);
}

fn forward(severity: Severity, mut line: String) {
    let level = match severity {
        Severity::Error => NW_LOG_ERROR,
        Severity::Warn => NW_LOG_WARN,
        Severity::Info => NW_LOG_INFO,
        _ => NW_LOG_DEBUG,
    };
    line.push('\0');
    let was_logging = IS_LOGGING.replace(true);
    LOGGING.fetch_add(1, SeqCst);
    // SAFETY: the sink is not freed while this thread is counted, and its owner vouches for the function.
    unsafe {
        if let Some(sink) = SINK.load(SeqCst).as_ref().filter(|sink| level <= sink.most) {
            (sink.callback)(sink.context, level, line.as_ptr().cast());
        }
    }
    LOGGING.fetch_sub(1, SeqCst);
    IS_LOGGING.set(was_logging);
}

/// Sends the process's log, from `NW_LOG_ERROR` down to `level`, to `callback`; or with NULL, to no callback.
///
/// `NEARWIRE_LOG` prints to standard error either way.
///
/// Ownership: keeps `callback` and `context` until the next such call returns. By then the old callback has returned
/// on every thread, so its code may be unloaded.
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_set_log_callback(
    level: nw_log_level_t,
    callback: nw_log_callback_t,
    context: *mut c_void,
) -> nw_result_t {
    guard(|| {
        if callback.is_some() && !(NW_LOG_ERROR..=NW_LOG_DEBUG).contains(&level) {
            return Err(Failure::invalid(format!("`level` is {level}, which is no NW_LOG_ number")));
        }
        if IS_LOGGING.get() {
            return Err(Failure::invalid("the log callback cannot be changed from inside itself"));
        }
        crate::fork::watch();
        static SUBSCRIBED: Once = Once::new();
        SUBSCRIBED.call_once(|| forward_to(forward));
        let sink = callback.map(|callback| Box::into_raw(Box::new(Sink { most: level, callback, context })));
        let old = SINK.swap(sink.unwrap_or(ptr::null_mut()), SeqCst);
        while LOGGING.load(SeqCst) > 0 {
            std::thread::yield_now();
        }
        if !old.is_null() {
            // SAFETY: it came from a box, and no thread has it any longer.
            drop(unsafe { Box::from_raw(old) });
        }
        Ok(NW_OK)
    })
}
