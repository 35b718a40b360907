//! Opening, interrupting and closing.

use std::{ptr, time::Duration};

use nearwire::Endpoint;

use crate::{
    address::nw_address_t,
    args::{Timeout, known_flags, output},
    config::{self, nw_config_t},
    error::{Failure, NW_OK, Result, guard, nw_result_t},
    state::{Threads, nw_endpoint_t, on},
};

/// A flag for opening: any number of threads may use the endpoint at once, and one that waits holds up no other.
/// Without it, no call takes a lock.
pub const NW_THREAD_SAFE: u32 = 1;
/// A flag for opening, which implies `NW_THREAD_SAFE`: a thread of the endpoint's moves messages and serves regions
/// while the program makes no call. It blocks all signals, sleeps when there is nothing to do, and ends at closing.
pub const NW_BACKGROUND_PROGRESS: u32 = 4;

pub(crate) fn threads(flags: u32) -> Result<Threads> {
    Ok(match known_flags(flags, NW_THREAD_SAFE | NW_BACKGROUND_PROGRESS)? {
        0 => Threads::One,
        NW_THREAD_SAFE => Threads::Many,
        _ => Threads::ManyAndBackground,
    })
}

/// Opens an endpoint. `config` is optional, and NULL means the `NEARWIRE_*` variables. `flags` is 0,
/// `NW_THREAD_SAFE` or `NW_BACKGROUND_PROGRESS`.
///
/// Ownership: copies `config`. The caller closes `*endpoint`, which is NULL after an error.
/// Threads: any, while none changes the environment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_open(
    config: *const nw_config_t,
    flags: u32,
    endpoint: *mut *mut nw_endpoint_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe {
        let endpoint = output(endpoint, "endpoint")?.write(ptr::null_mut());
        let threads = threads(flags)?;
        let opened = Endpoint::with_config(config::or_from_env(config)?)?;
        *endpoint = Box::into_raw(Box::new(nw_endpoint_t::new(opened, threads)?));
        Ok(NW_OK)
    })
}

/// Ends every call that is blocked on the endpoint with `NW_ERR_INTERRUPTED`, or if none is, the next that blocks.
///
/// Nothing is lost. A blocking operation is withdrawn, and has had no effect. One that is too far along finishes and
/// gives its own result, and the interrupt is left for the next call. A request, a dial or a barrier that was waited
/// for goes on. A blocking collective is the exception: it fails its group. Closing is not interrupted. Interrupts do
/// not add up.
///
/// It changes neither `errno` nor the thread's last error. NULL is ignored, and so is the call in a forked child.
///
/// Ownership: nothing.
/// Threads: any, with or without `NW_THREAD_SAFE`, and signal handlers; until the call that closes `endpoint` begins.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_interrupt(endpoint: *mut nw_endpoint_t) {
    // SAFETY: the endpoint is null or open, and `errno` is this thread's.
    unsafe {
        let errno = *libc::__errno_location();
        endpoint.as_ref().inspect(|endpoint| endpoint.interrupt());
        *libc::__errno_location() = errno;
    }
}

unsafe fn close(endpoint: *mut nw_endpoint_t, timeout: Option<Duration>) -> nw_result_t {
    guard(|| {
        // SAFETY: it is null or open.
        match unsafe { endpoint.as_ref() }.map(|endpoint| endpoint.belongs_to_a_job) {
            None => Ok(NW_OK),
            Some(true) => Err(Failure::invalid("this endpoint is a job's, and stays open. Call nw_job_close")),
            // SAFETY: it came from a box, and the caller gives it up.
            Some(false) => unsafe { Box::from_raw(endpoint) }.close(timeout).map(|()| NW_OK),
        }
    })
}

/// Closes in order: cancels receives, finishes sends, and waits until each peer's side has everything.
///
/// It waits up to the "timeout" setting, and fails if anything may not have been delivered. A process that exits
/// without closing may lose its last messages. NULL is ignored, and a job's endpoint is refused.
///
/// Ownership: takes `endpoint` even if it fails, with its peers, requests, messages, calls, regions and groups. All
/// lent memory is the caller's again.
/// Threads: any, once no other is in a call on `endpoint`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_close(endpoint: *mut nw_endpoint_t) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe { close(endpoint, None) }
}

/// As `nw_close`, with a time-out of its own.
///
/// Ownership: as `nw_close`.
/// Threads: as `nw_close`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_close_within(endpoint: *mut nw_endpoint_t, timeout: i64) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe { close(endpoint, Some(Timeout(timeout).duration())) }
}

/// Gives what another endpoint needs to connect to this one.
///
/// Ownership: `*address` is a copy.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_endpoint_address(endpoint: *mut nw_endpoint_t, address: *mut nw_address_t) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            output(address, "address")?.write(endpoint.with(|endpoint, _| nw_address_t::of(endpoint.address())));
            Ok(NW_OK)
        })
    }
}
