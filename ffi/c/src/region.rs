//! Making, opening and closing regions.

use std::{
    ffi::{c_char, c_void},
    ptr,
};

use nearwire::{Access, PeerId, RegionMemory, RegionRoute, raw::Raw};

use crate::{
    args::{Timeout, give_text, output, tell},
    error::{Failure, NW_OK, Result, nw_result_t},
    growing::{Growing, Output},
    ids::{NW_NO_PEER, NW_NO_REGION, NW_NO_REQUEST, nw_peer_t, nw_region_t, nw_request_t},
    one_sided,
    request::{Start, start_request},
    state::{nw_endpoint_t, on, timed},
    tables::{RegionEntry, Tables},
};

/// What peers may do with a region: an `NW_ACCESS_` number.
pub type nw_access_t = u32;
/// Nothing, as it has not been shared yet.
pub const NW_ACCESS_NONE: nw_access_t = 0;
/// Read and write it.
pub const NW_ACCESS_READ_WRITE: nw_access_t = 1;
/// Read it. Only its owner may write it.
pub const NW_ACCESS_READ_ONLY: nw_access_t = 2;
/// Read it, and the kernel lets nobody write it, not even its owner.
pub const NW_ACCESS_FROZEN: nw_access_t = 3;

/// How accesses reach a region: an `NW_REGION_` number.
pub type nw_region_route_t = u32;
/// It is this endpoint's own.
pub const NW_REGION_OWN: nw_region_route_t = 1;
/// It is mapped here, and its owner takes no part.
pub const NW_REGION_MAPPED: nw_region_route_t = 2;
/// The RDMA NIC does puts and gets. Messages serve atomics.
pub const NW_REGION_CARD: nw_region_route_t = 3;
/// Its owner's endpoint serves each access, when it makes progress.
pub const NW_REGION_MESSAGES: nw_region_route_t = 4;

/// What is known of a region.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct nw_region_info_t {
    pub struct_size: u32,
    pub access: nw_access_t,
    pub route: nw_region_route_t,
    pub reserved: u32,
    /// `NW_NO_PEER` for the endpoint's own.
    pub owner: nw_peer_t,
    /// What a peer needs to reach it, or 0 until it has been shared.
    pub key: u64,
    pub length: u64,
    /// Its bytes in this process, if it is the endpoint's own or mapped, and otherwise NULL. A peer's may be written
    /// only if it is `NW_ACCESS_READ_WRITE`.
    pub start: *mut c_void,
}

// SAFETY: it is such a struct.
unsafe impl Growing for nw_region_info_t {
    const FIRST_SIZE: usize = 48;
}

impl RegionEntry {
    fn info(&mut self) -> nw_region_info_t {
        let (access, route, owner, key, length, start) = match self {
            Self::Reserved(it) => (NW_ACCESS_NONE, NW_REGION_OWN, NW_NO_PEER, 0, it.len() as u64, it.as_mut_ptr()),
            Self::Own(it, access) => {
                (encode(*access), NW_REGION_OWN, NW_NO_PEER, it.key(), it.view().len() as u64, it.view().as_ptr())
            }
            Self::Opened(it, key) => {
                let route = match it.route() {
                    RegionRoute::Mapped => NW_REGION_MAPPED,
                    RegionRoute::Card => NW_REGION_CARD,
                    _ => NW_REGION_MESSAGES,
                };
                let start = it.view().map_or(ptr::null_mut(), |view| view.as_ptr());
                (encode(it.access()), route, it.peer().to_bits(), *key, it.len(), start)
            }
        };
        nw_region_info_t { struct_size: 0, access, route, reserved: 0, owner, key, length, start: start.cast() }
    }
}

fn encode(access: Access) -> nw_access_t {
    match access {
        Access::ReadWrite => NW_ACCESS_READ_WRITE,
        Access::Frozen => NW_ACCESS_FROZEN,
        _ => NW_ACCESS_READ_ONLY,
    }
}

fn decode(access: nw_access_t) -> Result<Access> {
    match access {
        NW_ACCESS_READ_WRITE => Ok(Access::ReadWrite),
        NW_ACCESS_READ_ONLY => Ok(Access::ReadOnly),
        NW_ACCESS_FROZEN => Ok(Access::Frozen),
        _ => Err(Failure::invalid(format!("`access` is {access}, not NW_ACCESS_READ_WRITE, _READ_ONLY or _FROZEN"))),
    }
}

fn no_such_region() -> Failure {
    Failure::invalid("there is no such region: it was closed already, or is another endpoint's")
}

/// `keep` gets the region as soon as the operation has started.
fn opening(peer: nw_peer_t, key: u64, keep: impl FnOnce(RegionEntry)) -> impl Start {
    move |mut raw: Raw<'_>, word| {
        let (opened, operation) = raw.open_region(PeerId::from_bits(peer), key, word)?;
        keep(RegionEntry::Opened(opened, key));
        Ok(operation)
    }
}

/// Reserves `length` zero bytes for a region, from a page boundary on. They are private until `nw_region_share`.
///
/// They do not count against /dev/shm, and using them raises no SIGBUS. If the machine or the cgroup lacks them, the
/// error gives the bytes needed and free. `nw_region_info` gives their start.
///
/// Ownership: the endpoint has the memory, until `*region` or the endpoint is closed. After an error `*region` is
/// `NW_NO_REGION`, here and in the calls below.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_region_reserve(
    endpoint: *mut nw_endpoint_t,
    length: usize,
    region: *mut nw_region_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(region, NW_NO_REGION);
        on(endpoint, |endpoint| {
            let (region, memory) = (output(region, "region")?, RegionMemory::new(length)?);
            region.write(endpoint.with(|_, tables| tables.regions.insert(RegionEntry::Reserved(memory))));
            Ok(NW_OK)
        })
    }
}

/// Opens reserved memory to peers under a random key, which `nw_region_info` gives. Local peers can map it.
///
/// `NW_ACCESS_FROZEN` moves it, so ask for its start again.
///
/// Ownership: an error other than `NW_ERR_INVALID` closes `region`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_region_share(
    endpoint: *mut nw_endpoint_t,
    region: nw_region_t,
    access: nw_access_t,
) -> nw_result_t {
    let share = |endpoint: &mut nearwire::Endpoint, tables: &mut Tables| {
        let decoded = decode(access)?;
        if !matches!(tables.regions.get(region).ok_or_else(no_such_region)?, RegionEntry::Reserved(_)) {
            return Err(Failure::invalid("only a region from nw_region_reserve can be shared, and only once"));
        }
        tables.regions.replace(region, |entry| match entry {
            RegionEntry::Reserved(memory) => {
                endpoint.share_region(memory, decoded).map(|shared| RegionEntry::Own(shared, decoded))
            }
            other => Ok(other),
        })?;
        Ok(NW_OK)
    };
    // SAFETY: the header's rules for pointers and threads.
    unsafe { on(endpoint, |endpoint| endpoint.with(share)) }
}

/// Opens the program's own memory to peers, under a key of its choice. Peers cannot map it, and it cannot be frozen.
///
/// The range may be any, even `SIZE_MAX` bytes from NULL on, which makes offsets addresses. Whatever part of it peers
/// access must be fit for that.
///
/// Ownership: peers may use the memory until `*region` or the endpoint is closed.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_region_expose(
    endpoint: *mut nw_endpoint_t,
    key: u64,
    start: *mut c_void,
    length: usize,
    access: nw_access_t,
    region: *mut nw_region_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads, and the comment above.
    unsafe {
        tell(region, NW_NO_REGION);
        on(endpoint, |endpoint| {
            let (region, decoded) = (output(region, "region")?, decode(access)?);
            endpoint.with(|endpoint, tables| {
                let exposed = endpoint.raw().expose(key, start.cast(), length, decoded)?;
                region.write(tables.regions.insert(RegionEntry::Own(exposed, decoded)));
                Ok(NW_OK)
            })
        })
    }
}

/// Opens a peer's region, so that accesses to it take the best route: a mapping, the NIC, or messages.
///
/// The owner must make progress to answer. Accesses work without this too, and are then served by messages.
///
/// Ownership: the caller closes `*region`. A mapping lasts until then, even if its owner has closed it or died.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_region_open(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    key: u64,
    region: *mut nw_region_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(region, NW_NO_REGION);
        on(endpoint, |endpoint| {
            let (region, mut opened) = (output(region, "region")?, None);
            one_sided::access(
                endpoint,
                "opening a region of",
                peer,
                timeout,
                opening(peer, key, |entry| opened = Some(entry)),
            )?;
            region.write(opened.map_or(NW_NO_REGION, |entry| endpoint.with(|_, tables| tables.regions.insert(entry))));
            Ok(NW_OK)
        })
    }
}

/// Starts an `nw_region_open`. See `nw_isend` for `context` and `request`.
///
/// Ownership: the caller closes `*region` however the request ends. It is empty until that has succeeded.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_region_iopen(
    endpoint: *mut nw_endpoint_t,
    peer: nw_peer_t,
    key: u64,
    region: *mut nw_region_t,
    context: *mut c_void,
    request: *mut nw_request_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(region, NW_NO_REGION);
        tell(request, NW_NO_REQUEST);
        on(endpoint, |endpoint| {
            let region = output(region, "region")?;
            endpoint.with(|endpoint, tables| {
                let keep = |entry| _ = region.write(tables.regions.insert(entry));
                start_request(endpoint, context, request, opening(peer, key, keep))
            })
        })
    }
}

/// Gives a region's key, length, route and start.
///
/// Ownership: borrows `info`. Its `start` is valid until `region` or the endpoint is closed.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_region_info(
    endpoint: *mut nw_endpoint_t,
    region: nw_region_t,
    info: *mut nw_region_info_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            let found = endpoint.with(|_, tables| tables.regions.get(region).map(RegionEntry::info));
            let found = found.ok_or_else(no_such_region)?;
            Output::required(info, "info")?.set(|| found);
            Ok(NW_OK)
        })
    }
}

/// Writes why messages serve a peer's region, or an empty text if they do not. The rest is as for `nw_peer_text`.
///
/// Ownership: borrows `text` and `needed`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_region_refusal(
    endpoint: *mut nw_endpoint_t,
    region: nw_region_t,
    text: *mut c_char,
    capacity: usize,
    needed: *mut usize,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            endpoint.with(|_, tables| match tables.regions.get(region).ok_or_else(no_such_region)? {
                RegionEntry::Opened(opened, _) => {
                    give_text(opened.refusal().unwrap_or_default(), text, capacity, needed)
                }
                _ => give_text("", text, capacity, needed),
            })
        })
    }
}

/// Closes a region of the endpoint's own, so that peers' later accesses are denied; or lets go of a peer's.
///
/// It waits only for exposed memory, until no peer can touch that. At the time-out it gives up the link of each peer
/// that still could, and fails with `NW_ERR_ABANDONED`.
///
/// Ownership: takes `region` even if it fails. Exposed memory is the caller's again, and any other is unmapped.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_region_close(
    endpoint: *mut nw_endpoint_t,
    region: nw_region_t,
    timeout: i64,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |endpoint| {
            let entry = endpoint.with(|_, tables| tables.regions.remove(region)).ok_or_else(no_such_region)?;
            if let RegionEntry::Own(own, _) = entry {
                timed!(endpoint, Timeout(timeout), close_region(own))?;
            }
            Ok(NW_OK)
        })
    }
}
