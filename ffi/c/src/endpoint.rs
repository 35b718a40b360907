//! Opening and closing.

use std::{ptr, time::Duration};

use nearwire::Endpoint;

use crate::{
    address::nw_address_t,
    args::{Timeout, known_flags, output},
    config::{self, nw_config_t},
    error::{Failure, NW_OK, guard, nw_result_t},
    state::{nw_endpoint_t, on},
};

/// A flag for opening: any number of threads may use the endpoint at once, and one that waits holds up no other.
/// Without it, no call takes a lock.
pub const NW_THREAD_SAFE: u32 = 1;

/// Opens an endpoint. `config` is optional, and NULL means the `NEARWIRE_*` variables. `flags` is 0 or
/// `NW_THREAD_SAFE`.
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
        let is_thread_safe = known_flags(flags, NW_THREAD_SAFE)? != 0;
        let opened = Endpoint::with_config(config::or_from_env(config)?)?;
        *endpoint = Box::into_raw(Box::new(nw_endpoint_t::new(opened, is_thread_safe)));
        Ok(NW_OK)
    })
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
/// Ownership: takes `endpoint` even if it fails, with its peers, requests, messages and regions. All lent memory is
/// the caller's again.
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
