//! Routes, counters and endings.

use std::{ffi::c_char, net::IpAddr};

use nearwire::{Error, Peer, RouteKind};

use crate::{
    args::{give_text, output, outputs},
    connect::known,
    error::{Failure, NW_ERR_TRUNCATED, NW_OK, code_of, nw_result_t},
    growing::{Growing, Output},
    ids::nw_peer_t,
    state::{nw_endpoint_t, on},
};

/// A route that two peers can negotiate: an `NW_ROUTE_` number. Later versions may add some.
pub type nw_route_t = u32;
/// The peer has not connected.
pub const NW_ROUTE_NONE: nw_route_t = 0;
/// Shared memory, in a file in /dev/shm or the directory that replaces it.
pub const NW_ROUTE_SHM_FILE: nw_route_t = 1;
/// Shared memory, in a sealed memfd.
pub const NW_ROUTE_MEMFD: nw_route_t = 2;
/// RDMA verbs.
pub const NW_ROUTE_RDMA: nw_route_t = 3;
/// TCP.
pub const NW_ROUTE_TCP: nw_route_t = 4;
/// The peer is the endpoint itself.
pub const NW_ROUTE_LOOPBACK: nw_route_t = 5;

/// Which text `nw_peer_text` gives: an `NW_TEXT_` number.
pub type nw_text_t = u32;
/// The peer's "name" setting.
pub const NW_TEXT_NAME: nw_text_t = 1;
/// Its host name.
pub const NW_TEXT_HOST: nw_text_t = 2;
/// The route, its particulars, and why each better one was refused.
pub const NW_TEXT_ROUTE: nw_text_t = 3;
/// How it ended, or why it could not be reached.
pub const NW_TEXT_ENDING: nw_text_t = 4;
/// The reason with which either side disconnected the other.
pub const NW_TEXT_REASON: nw_text_t = 5;
/// The name in its certificate, for which an authority vouches.
pub const NW_TEXT_CERTIFIED_NAME: nw_text_t = 6;

/// An endpoint's state.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct nw_endpoint_info_t {
    pub struct_size: u32,
    /// The TCP port on which it listens, or 0 if it only dials.
    pub port: u32,
    /// Operations that have started and not ended.
    pub operations: u64,
    /// Messages that have arrived and wait for a receive, and the memory that their payloads take.
    pub messages_held: u64,
    pub bytes_held: u64,
    /// Connections that were dropped without having proved that they know the address or the key.
    pub strangers: u64,
    /// The memory in the other copies that nearwire keeps, such as calls and replies that have not left.
    pub bytes_kept: u64,
    /// Calls that have arrived, and that the program has not taken.
    pub calls_waiting: u64,
    /// Calls that the program has taken, and has neither answered nor dropped.
    pub calls_taken: u64,
    /// The memory that the pool of shared buffers has reserved, and the private memory of long `nw_recv_buffer` copies.
    pub pool_bytes: u64,
    pub recv_buffer_bytes: u64,
    /// How often it has registered the program's memory with an RDMA NIC.
    pub registrations: u64,
}

// SAFETY: it is such a struct.
unsafe impl Growing for nw_endpoint_info_t {
    const FIRST_SIZE: usize = 40;
}

/// A peer's state. A message counts, at its full length, when its envelope passes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct nw_peer_info_t {
    pub struct_size: u32,
    /// `NW_OK` until the peer has ended, and then how: `NW_ERR_CLOSED` if in order.
    pub ending: nw_result_t,
    pub route: nw_route_t,
    /// Its process id in its own namespace, or 0 until it has connected.
    pub pid: u32,
    pub messages_sent: u64,
    pub bytes_sent: u64,
    pub messages_received: u64,
    pub bytes_received: u64,
    /// The part of `bytes_received` that was read straight from the peer's memory.
    pub bytes_pulled: u64,
    /// Messages from the peer that wait for a receive.
    pub messages_held: u64,
    /// This peer's parts of the endpoint's `bytes_kept` and `calls_waiting`.
    pub bytes_kept: u64,
    pub calls_waiting: u64,
    /// The IP address at the other end of its connection, as this node's kernel sees it and `inet_ntop` takes it:
    /// `AF_INET` and 4 bytes, or `AF_INET6` and 16. All is 0 until it has connected, and for a local peer that needs no
    /// IP connection.
    pub ip_family: i32,
    pub ip_length: u32,
    pub ip: [u8; 16],
    /// The bytes of the shared buffers that it holds in place. One that it has freed counts for up to a second.
    pub bytes_lent: u64,
    /// How often its link has been resumed, or has moved between RDMA and TCP.
    pub resumptions: u64,
}

// SAFETY: it is such a struct.
unsafe impl Growing for nw_peer_info_t {
    const FIRST_SIZE: usize = 64;
}

fn peer_info(peer: &Peer) -> nw_peer_info_t {
    let counters = peer.counters();
    let (ip_family, octets): (_, &[u8]) = match peer.ip() {
        Some(IpAddr::V4(ip)) => (libc::AF_INET, &ip.octets()),
        Some(IpAddr::V6(ip)) => (libc::AF_INET6, &ip.octets()),
        None => (0, &[]),
    };
    let mut ip = [0; 16];
    ip[..octets.len()].copy_from_slice(octets);
    nw_peer_info_t {
        struct_size: 0,
        ending: peer.ending().map_or(NW_OK, code_of),
        route: match peer.route().map(|route| route.kind()) {
            Some(RouteKind::ShmFile) => NW_ROUTE_SHM_FILE,
            Some(RouteKind::Memfd) => NW_ROUTE_MEMFD,
            Some(RouteKind::Rdma) => NW_ROUTE_RDMA,
            Some(RouteKind::Tcp) => NW_ROUTE_TCP,
            Some(RouteKind::Loopback) => NW_ROUTE_LOOPBACK,
            _ => NW_ROUTE_NONE,
        },
        pid: peer.pid().unwrap_or(0),
        messages_sent: counters.messages_sent,
        bytes_sent: counters.bytes_sent,
        messages_received: counters.messages_received,
        bytes_received: counters.bytes_received,
        bytes_pulled: counters.bytes_pulled,
        messages_held: counters.messages_held,
        bytes_kept: counters.bytes_kept,
        calls_waiting: counters.calls_waiting,
        ip_family,
        ip_length: octets.len() as u32,
        ip,
        bytes_lent: counters.bytes_lent,
        resumptions: counters.resumptions,
    }
}

/// Gives the endpoint's port and counters.
///
/// Ownership: borrows `info`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_endpoint_info(endpoint: *mut nw_endpoint_t, info: *mut nw_endpoint_info_t) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            let (port, now, calls_taken) =
                endpoint.with(|endpoint, tables| (endpoint.address().port(), endpoint.snapshot(), tables.calls.len()));
            Output::required(info, "info")?.set(|| nw_endpoint_info_t {
                struct_size: 0,
                port: port.into(),
                operations: now.operations,
                messages_held: now.messages_held,
                bytes_held: now.bytes_held,
                strangers: now.strangers,
                bytes_kept: now.bytes_kept,
                calls_waiting: now.calls_waiting,
                calls_taken: calls_taken as u64,
                pool_bytes: now.pool_bytes,
                recv_buffer_bytes: now.recv_buffer_bytes,
                registrations: now.registrations,
            });
            Ok(NW_OK)
        })
    }
}

/// Lists every peer that the endpoint knows, those that ended lately included.
///
/// `*count` is how many there are. If that is more than `capacity`, the result is `NW_ERR_TRUNCATED`.
///
/// Ownership: borrows `peers`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_endpoint_peers(
    endpoint: *mut nw_endpoint_t,
    peers: *mut nw_peer_t,
    capacity: usize,
    count: *mut usize,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            let (room, all) = (outputs(peers, capacity, "peers")?, endpoint.with(|endpoint, _| endpoint.peers()));
            output(count, "count")?.write(all.len());
            room.iter_mut().zip(&all).for_each(|(place, peer)| *place = peer.id().to_bits());
            if all.len() > capacity {
                let text = format!("there are {} peers, and room for {capacity}", all.len());
                return Err(Failure::new(NW_ERR_TRUNCATED, text));
            }
            Ok(NW_OK)
        })
    }
}

/// Gives a peer's route, ending and counters, as far as the endpoint has noticed. It makes no progress.
///
/// Ownership: borrows `info`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_peer_info(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    info: *mut nw_peer_info_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            let peer = known(endpoint, peer)?;
            Output::required(info, "info")?.set(|| peer_info(&peer));
            Ok(NW_OK)
        })
    }
}

/// Writes one of a peer's texts, which is empty while it is not known.
///
/// What does not fit is cut off, with `NW_ERR_TRUNCATED`. The optional `needed` gets the capacity for all of it, with
/// its terminator.
///
/// Ownership: borrows `text` and `needed`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_peer_text(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    which: nw_text_t,
    text: *mut c_char,
    capacity: usize,
    needed: *mut usize,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            let peer = known(endpoint, peer)?;
            let value = match which {
                NW_TEXT_NAME => peer.name().map(String::from),
                NW_TEXT_CERTIFIED_NAME => peer.certified_name().map(String::from),
                NW_TEXT_HOST => peer.host().map(String::from),
                NW_TEXT_ROUTE => peer.route().map(ToString::to_string),
                NW_TEXT_ENDING => peer.ending().map(ToString::to_string),
                NW_TEXT_REASON => peer.ending().and_then(Error::reason).map(String::from),
                _ => return Err(Failure::invalid(format!("`which` is {which}, which is no NW_TEXT_ number"))),
            };
            give_text(&value.unwrap_or_default(), text, capacity, needed)
        })
    }
}
