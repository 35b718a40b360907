//! Finding peers, and ending them.

use std::{ffi::c_char, time::Instant};

use nearwire::{Endpoint, Filter, Peer, PeerId};

use crate::{
    address::nw_address_t,
    args::{self, NW_FOREVER, Timeout, inputs, output, outputs, tell, text},
    error::{Failure, NW_ERR_INTERRUPTED, NW_ERR_TIMED_OUT, NW_OK, Result, nw_result_t},
    ids::{NW_NO_PEER, nw_peer_t},
    state::{nw_endpoint_t, on, timed},
};

pub(crate) fn known(endpoint: &nw_endpoint_t, peer: nw_peer_t) -> Result<Peer> {
    endpoint.with(|endpoint, _| endpoint.peer(PeerId::from_bits(peer))).ok_or_else(no_such_peer)
}

pub(crate) fn no_such_peer() -> Failure {
    Failure::invalid("this endpoint does not know the peer: it is another endpoint's, or ended long ago")
}

/// Any use of a peer starts its dial.
fn dial(endpoint: &mut Endpoint, peer: &Peer) {
    _ = endpoint.try_probe(peer, Filter::ANY);
}

fn establish(endpoint: &nw_endpoint_t, peer: &Peer, timeout: Timeout) -> Result {
    let look = |endpoint: &mut Endpoint| {
        dial(endpoint, peer);
        match (peer.route(), peer.ending()) {
            (None, Some(ending)) => Err(ending.clone()),
            (route, _) => Ok(route.map(drop)),
        }
    };
    match endpoint.find(timeout, || timed!(endpoint, timeout, establish(peer)).map(drop), look)? {
        Some(()) => Ok(NW_OK),
        None => Err(Failure::new(NW_ERR_TIMED_OUT, format!("the time-out passed while waiting for {peer} to connect"))),
    }
}

/// With no time-out, it does not dial.
unsafe fn add(
    endpoint: &nw_endpoint_t,
    addresses: *const nw_address_t,
    count: usize,
    peers: *mut nw_peer_t,
    results: *mut nw_result_t,
    timeout: Option<Timeout>,
) -> Result {
    // SAFETY: the header's rules for pointers.
    let (addresses, peers) = unsafe { (inputs(addresses, count, "addresses")?, outputs(peers, count, "peers")?) };
    let deadline = timeout.and_then(Timeout::deadline);
    let add_one = |address: &nw_address_t| {
        let address = address.decode()?;
        endpoint.with(|endpoint, _| {
            endpoint.connect(&address).inspect(|peer| timeout.iter().for_each(|_| dial(endpoint, peer)))
        })
    };
    // All are dialled before any is waited for.
    let added: Vec<_> = addresses.iter().map(add_one).collect();
    let (mut first_failure, mut failures, mut is_interrupted) = (None, 0, false);
    for (index, peer) in added.into_iter().enumerate() {
        peers[index] = peer.as_ref().map_or(NW_NO_PEER, |peer| peer.id().to_bits());
        let left = deadline.map_or(NW_FOREVER, |it| it.saturating_duration_since(Instant::now()).as_nanos() as i64);
        let outcome = peer.map_err(Failure::from).and_then(|peer| match timeout {
            // One interrupt ends the whole call.
            Some(_) if is_interrupted => {
                establish(endpoint, &peer, Timeout(0)).map_err(|failure| match failure.code() {
                    NW_ERR_TIMED_OUT if peer.ending().is_none() => {
                        Failure::new(NW_ERR_INTERRUPTED, "it was interrupted")
                    }
                    _ => failure,
                })
            }
            Some(_) => establish(endpoint, &peer, Timeout(left)),
            None => Ok(NW_OK),
        });
        if !results.is_null() {
            // SAFETY: there are `count` of them.
            unsafe { tell(results.add(index), outcome.as_ref().map_or_else(Failure::code, |&code| code)) };
        }
        if let Err(failure) = outcome {
            failures += 1;
            let is_the_interrupt = failure.code() == NW_ERR_INTERRUPTED && !is_interrupted;
            is_interrupted |= is_the_interrupt;
            if first_failure.is_none() || is_the_interrupt {
                first_failure = Some((index, failure));
            }
        }
    }
    match first_failure {
        None => Ok(NW_OK),
        Some((_, failure)) if count == 1 || is_interrupted => Err(failure),
        Some((index, failure)) => {
            Err(failure.after(&format!("{failures} of {count} addresses failed, first the one at index {index}: ")))
        }
    }
}

/// Gives a peer for each of `count` addresses, at once. Each connects on first use, a receive from it included.
///
/// An address gives the same peer each time, unless that could not be reached: then it gives a new one, to try again.
/// The optional `results` has a result for each, and the call returns the first that is an error. A malformed address
/// gives `NW_NO_PEER`.
///
/// Ownership: borrows the arrays.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_add_peers(
    endpoint: *mut nw_endpoint_t,
    addresses: *const nw_address_t,
    count: usize,
    peers: *mut nw_peer_t,
    results: *mut nw_result_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe { on(endpoint, |endpoint| add(endpoint, addresses, count, peers, results, None)) }
}

/// As `nw_add_peers`, and connects to them all now, side by side. The other endpoints need not be in a call.
///
/// A failure for one does not stop the others, and `nw_peer_text` explains each. A peer whose result is
/// `NW_ERR_TIMED_OUT` or `NW_ERR_INTERRUPTED` goes on connecting. A call that is interrupted gives that, whatever else
/// has failed.
///
/// Ownership: borrows the arrays.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_connect(
    endpoint: *mut nw_endpoint_t,
    addresses: *const nw_address_t,
    count: usize,
    peers: *mut nw_peer_t,
    results: *mut nw_result_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe { on(endpoint, |endpoint| add(endpoint, addresses, count, peers, results, Some(Timeout(timeout)))) }
}

/// Connects to the endpoint that listens at "host:port", and waits for one that has not started yet.
///
/// The listener has the "port" setting, and both have the same "key". With no key, only the same user on the same node
/// gets in. `*peer` is `NW_NO_PEER` after an error.
///
/// Ownership: borrows its arguments.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_connect_to(
    endpoint: *mut nw_endpoint_t,
    host_and_port: *const c_char,
    peer: *mut nw_peer_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            let peer = output(peer, "peer")?.write(NW_NO_PEER);
            let target = text(host_and_port, "host_and_port")?;
            *peer = timed!(endpoint, Timeout(timeout), connect_to(target))?.id().to_bits();
            Ok(NW_OK)
        })
    }
}

/// Connects to a peer now rather than on first use. After a time-out or an interrupt it goes on connecting.
///
/// Ownership: nothing.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_establish(endpoint: *mut nw_endpoint_t, peer: nw_peer_t, timeout: i64) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe { on(endpoint, |endpoint| establish(endpoint, &known(endpoint, peer)?, Timeout(timeout))) }
}

/// Ends a peer and frees its link, without waiting. It may connect again, as a new peer.
///
/// Its messages and calls that wait here are dropped. On both sides, operations that name the other fail with
/// `NW_ERR_DISCONNECTED`, and `nw_last_reason` then has the first 256 bytes of `reason`, which is optional. A peer of
/// release 1 sees a close or a death.
///
/// Ownership: borrows `reason`. The peer's requests must still be collected, and the calls taken from it answered or
/// dropped.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_disconnect(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    reason: *const c_char,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            endpoint.alone(|endpoint| endpoint.disconnect(PeerId::from_bits(peer), &args::reason(reason)))?;
            Ok(NW_OK)
        })
    }
}
