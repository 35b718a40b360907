//! Making and freeing groups.

use nearwire::{Group, PeerId};

use crate::{
    args::{Timeout, inputs, output, tell},
    error::{Failure, NW_OK, Result, nw_result_t},
    growing::{Growing, Output},
    ids::{NW_NO_GROUP, nw_group_t, nw_peer_t},
    state::{nw_endpoint_t, on, timed},
    tables::{GroupEntry, Tables},
};

/// As the colour of a split: this rank joins no group.
pub const NW_NO_COLOR: i64 = -1;

/// Who is who in a group. None of it changes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct nw_group_info_t {
    pub struct_size: u32,
    /// This endpoint's rank, from 0, and the number of ranks.
    pub rank: u32,
    pub size: u32,
    pub reserved: u32,
    /// The peer of each rank, this one's included.
    pub peers: *const nw_peer_t,
}

// SAFETY: it is such a struct.
unsafe impl Growing for nw_group_info_t {
    const FIRST_SIZE: usize = 24;
}

fn no_such_group() -> Failure {
    Failure::invalid("there is no such group: it was freed already, or is another endpoint's")
}

pub(crate) fn entry(tables: &mut Tables, group: nw_group_t) -> Result<&GroupEntry> {
    tables.groups.get(group).map(|entry| &*entry).ok_or_else(no_such_group)
}

/// A clone for a blocking call, during which another thread may free the handle.
pub(crate) fn held(endpoint: &nw_endpoint_t, group: nw_group_t) -> Result<Group> {
    endpoint.with(|_, tables| entry(tables, group).map(|entry| entry.group.clone()))
}

/// Runs the body of a call that gives the caller a group, or none.
///
/// # Safety
/// The header's rules for pointers and threads.
pub(crate) unsafe fn make(
    endpoint: *mut nw_endpoint_t,
    (handle, name): (*mut nw_group_t, &str),
    body: impl FnOnce(&nw_endpoint_t) -> Result<Option<Group>>,
) -> nw_result_t {
    // SAFETY: the caller's promise.
    unsafe {
        tell(handle, NW_NO_GROUP);
        on(endpoint, |it| {
            let handle = output(handle, name)?;
            if let Some(group) = body(it)? {
                let peers = group.peers().iter().map(|peer| peer.id().to_bits()).collect();
                handle.write(it.with(|_, tables| tables.groups.insert(GroupEntry { group, peers })));
            }
            Ok(NW_OK)
        })
    }
}

/// Makes a group of `count` peers, whose places in the list are their ranks. One must be this endpoint, as `nw_add_peers`
/// gives it for its own address.
///
/// It sends nothing. Each of the peers must make a group of the same list. If each makes several of one list, they are
/// paired in the order in which they were made.
///
/// Ownership: borrows `peers`. The endpoint has the group, until `*group` is freed or the endpoint closed. After an error
/// the new handle is `NW_NO_GROUP`, here and in the calls below.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_group_new(
    endpoint: *mut nw_endpoint_t,
    peers: *const nw_peer_t,
    count: usize,
    group: *mut nw_group_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        make(endpoint, (group, "group"), |it| {
            let peers = inputs(peers, count, "peers")?.iter().map(|&peer| PeerId::from_bits(peer));
            Ok(Some(it.alone(|endpoint| endpoint.group(peers))?))
        })
    }
}

/// Makes a group of the ranks that give the same `color`, in the order of their keys and then of their ranks.
///
/// It is a collective of `group`, and fails as `nw_collective` does. A colour is 0 or more, or else `NW_NO_COLOR`, for
/// which `*part` is `NW_NO_GROUP`.
///
/// Ownership: as `nw_group_new`.
/// Threads: as `nw_collective`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_group_split(
    endpoint: *mut nw_endpoint_t,
    group: nw_group_t,
    color: i64,
    key: i64,
    part: *mut nw_group_t,
    timeout: i64,
) -> nw_result_t {
    let split = |it: &nw_endpoint_t| {
        if color < NW_NO_COLOR {
            return Err(Failure::invalid(format!("`color` is {color}, and must be 0 or more, or NW_NO_COLOR")));
        }
        let (group, color) = (held(it, group)?, u64::try_from(color).ok());
        Ok(timed!(it, Timeout(timeout), split_group(&group, color, key))?)
    };
    // SAFETY: the header's rules for pointers and threads.
    unsafe { make(endpoint, (part, "part"), split) }
}

/// Makes a group of the ranks of `group` that still live, in their order. Each of those must call this.
///
/// It connects each to all the others. `group` may have failed, and further ranks may die meanwhile.
///
/// Ownership: as `nw_group_new`. `group` must still be freed.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_group_shrink(
    endpoint: *mut nw_endpoint_t,
    group: nw_group_t,
    survivors: *mut nw_group_t,
    timeout: i64,
) -> nw_result_t {
    let shrink = |it: &nw_endpoint_t| {
        let group = held(it, group)?;
        Ok(Some(timed!(it, Timeout(timeout), shrink_group(&group))?))
    };
    // SAFETY: the header's rules for pointers and threads.
    unsafe { make(endpoint, (survivors, "survivors"), shrink) }
}

/// Gives the rank, the size and the peers.
///
/// Ownership: the array of peers is the endpoint's, and lasts until `group` is freed or the endpoint closed.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_group_info(
    endpoint: *mut nw_endpoint_t,
    group: nw_group_t,
    info: *mut nw_group_info_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |it| {
            let info = Output::required(info, "info")?;
            it.with(|_, tables| {
                let GroupEntry { group, peers } = entry(tables, group)?;
                let (rank, size) = (group.rank() as u32, group.size() as u32);
                info.set(|| nw_group_info_t { struct_size: 0, rank, size, reserved: 0, peers: peers.as_ptr() });
                Ok(NW_OK)
            })
        })
    }
}

/// Gives a peer's rank in the group, such as that of `nw_last_peer`. A peer that is not in it gets `NW_ERR_INVALID`.
///
/// Ownership: nothing.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_group_rank_of(
    endpoint: *mut nw_endpoint_t,
    group: nw_group_t,
    peer: nw_peer_t,
    rank: *mut u32,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        on(endpoint, |it| {
            let (rank, found) = (output(rank, "rank")?, held(it, group)?.rank_of(PeerId::from_bits(peer)));
            rank.write(found.ok_or_else(|| Failure::invalid("the peer is not a rank of this group"))? as u32);
            Ok(NW_OK)
        })
    }
}

/// Frees a handle. It sends nothing, and the group's collectives that are under way go on. `NW_NO_GROUP` is ignored.
///
/// Ownership: takes `group`.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_group_free(endpoint: *mut nw_endpoint_t, group: nw_group_t) -> nw_result_t {
    let free = |it: &nw_endpoint_t| match group {
        NW_NO_GROUP => Ok(NW_OK),
        _ => it.with(|_, tables| tables.groups.remove(group)).map(|_| NW_OK).ok_or_else(no_such_group),
    };
    // SAFETY: the header's rules for pointers and threads.
    unsafe { on(endpoint, free) }
}
