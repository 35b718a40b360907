//! Collecting requests: by name, or in the order in which they ended.

use nearwire::{Endpoint, internals::binding, raw::OpId};

use crate::{
    args::{NW_FOREVER, Timeout, inputs, output, tell},
    direct,
    error::{Failure, NW_AGAIN, NW_OK, nw_result_t},
    ids::{NW_NO_REQUEST, nw_request_t},
    request::{collect, no_such_request},
    state::{nw_endpoint_t, on, out_of_line},
    status::{Report, nw_status_t},
};

/// Waits for a request to end, collects it, and returns its result. `status` is optional.
///
/// `NW_AGAIN` means that the time-out passed. After that or `NW_ERR_INTERRUPTED`, the request goes on.
///
/// Ownership: collecting gives the request's memory back to the caller. Borrows `status`.
/// Threads: the endpoint's. It need not be the thread that started the request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_wait(
    endpoint: *mut nw_endpoint_t,
    request: nw_request_t,
    status: *mut nw_status_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        if let Some(result) = direct::wait(endpoint, request, status, Timeout(timeout)) {
            return result;
        }
        out_of_line(move || {
            on(endpoint, |it| {
                let report = Report::optional(status)?;
                let ended =
                    it.wait_for(Timeout(timeout), |endpoint, tables| collect(it, (endpoint, tables), request, report))?;
                ended.map_or(Ok(NW_AGAIN), |ended| ended?)
            })
        })
    }
}

/// `nw_wait` with a time-out of 0.
///
/// Ownership: as `nw_wait`.
/// Threads: as `nw_wait`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_test(
    endpoint: *mut nw_endpoint_t,
    request: nw_request_t,
    status: *mut nw_status_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe { nw_wait(endpoint, request, status, 0) }
}

/// As `nw_wait`, for any one of `count` requests. Those that are `NW_NO_REQUEST` are skipped. At least one must remain.
///
/// `*index` is the place of the request that was collected, or `count` if none was.
///
/// Ownership: as `nw_wait`. Borrows `requests`.
/// Threads: as `nw_wait`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_wait_any(
    endpoint: *mut nw_endpoint_t,
    requests: *const nw_request_t,
    count: usize,
    index: *mut usize,
    status: *mut nw_status_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(index, count);
        on(endpoint, |it| {
            let (index, report) = (output(index, "index")?, Report::optional(status)?);
            let named = inputs(requests, count, "requests")?.iter().enumerate().filter(|(_, it)| **it != NW_NO_REQUEST);
            if named.clone().next().is_none() {
                return Err(Failure::invalid("there is no request to wait for"));
            }
            let found = it.wait_for(Timeout(timeout), |endpoint, tables| {
                named
                    .clone()
                    .find_map(|(place, &request)| Some((place, collect(it, (endpoint, tables), request, report)?)))
            })?;
            let Some((place, ended)) = found else { return Ok(NW_AGAIN) };
            let ended = ended.map_err(|failure| failure.after(&format!("at index {place}, ")))?;
            index.write(place);
            ended
        })
    }
}

/// Collects up to `capacity` requests in the order in which they ended, and waits if there is none yet.
///
/// `NW_OK` means that `*count` is at least 1, and each status has its own `result`. One that failed is always the last
/// of its batch, and `nw_last_error` explains it. `NW_AGAIN` means that none ended within the time-out. Only the first
/// status needs `NW_INIT`.
///
/// Ownership: collecting gives each request's memory back to the caller. Borrows `statuses`.
/// Threads: the endpoint's. It collects the requests of all threads, but never takes from a blocking call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_poll(
    endpoint: *mut nw_endpoint_t,
    statuses: *mut nw_status_t,
    capacity: usize,
    count: *mut usize,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(count, 0);
        on(endpoint, |it| {
            if capacity == 0 {
                return Err(Failure::invalid("`capacity` is 0, so nothing could be collected"));
            }
            let (count, first) = (output(count, "count")?.write(0), Report::required(statuses, "statuses")?);
            if timeout == NW_FOREVER
                && it.shared().is_none()
                && it.with(|endpoint, _| binding::kept_count(endpoint) == 0)
            {
                return Err(Failure::invalid("there is no request to wait for"));
            }
            let found = it.wait_for(Timeout(timeout), |endpoint, tables| {
                while *count < capacity
                    && let Some(oldest) = binding::oldest_kept(endpoint)
                    && let Some(Ok(result)) = collect(it, (endpoint, tables), oldest.to_bits(), first.element(*count))
                {
                    *count += 1;
                    if let Err(failure) = result {
                        failure.record();
                        break;
                    }
                }
                (*count > 0).then_some(NW_OK)
            })?;
            Ok(found.unwrap_or(NW_AGAIN))
        })
    }
}

/// Withdraws a request if that is still possible. It then ends with `NW_ERR_CANCELLED`, and otherwise as it would have.
///
/// A receive can be withdrawn until it matches, and a send until it starts to leave. A rendezvous send that waits
/// unmatched at its receiver is withdrawn when that agrees, which it does in its next call. A call to a peer can always
/// be given up, though its server may still run it. To cancel a collective fails its group.
///
/// Ownership: the request must still be collected, and its memory stays lent until then.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_cancel(endpoint: *mut nw_endpoint_t, request: nw_request_t) -> nw_result_t {
    let cancel = |endpoint: &mut Endpoint, operation| {
        binding::is_kept(endpoint, operation)
            .then(|| endpoint.raw().cancel(operation))
            .map(|()| NW_OK)
            .ok_or_else(no_such_request)
    };
    // SAFETY: the header's rules for pointers and threads.
    unsafe { on(endpoint, |it| it.with(|endpoint, _| cancel(endpoint, OpId::from_bits(request)))) }
}
