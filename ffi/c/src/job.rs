//! Jobs.

use std::{
    ffi::c_char,
    ptr,
    sync::{Mutex, TryLockError},
    time::Instant,
};

use nearwire::{Config, Group, Job, PeerId, Ranks};

use crate::{
    args::{Timeout, input, null, output, tell, text},
    config::{self, nw_config_t},
    endpoint::threads,
    error::{Failure, NW_OK, Result, guard, nw_result_t},
    group,
    growing::{Growing, Output},
    ids::{NW_NO_GROUP, nw_group_t, nw_peer_t},
    state::{Threads, nw_endpoint_t, on},
};

/// This process's part in a job: an endpoint, and a peer for each rank. Peers connect on first use.
pub struct nw_job_t {
    endpoint: nw_endpoint_t,
    peers: Vec<nw_peer_t>,
    group: Group,
    /// Held by the thread that is in the barrier, so the others read the copies above.
    ranks: Mutex<Ranks>,
}

impl nw_job_t {
    /// Apart, so that its copies of the endpoint are not on the stack while the ranks meet.
    #[inline(never)]
    fn new(job: Job, threads: Threads) -> Result<Box<Self>> {
        let (endpoint, ranks) = job.into_parts();
        let mut endpoint = nw_endpoint_t::new(endpoint, threads)?;
        endpoint.belongs_to_a_job = true;
        let peers: Vec<_> = ranks.peers().iter().map(|peer| peer.id().to_bits()).collect();
        Ok(Box::new(Self { endpoint, peers, group: ranks.group(), ranks: ranks.into() }))
    }
}

/// Who is who in a job. None of it changes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct nw_job_info_t {
    pub struct_size: u32,
    /// This process's rank, from 0, and the number of ranks.
    pub rank: u32,
    pub size: u32,
    pub reserved: u32,
    pub endpoint: *mut nw_endpoint_t,
    /// The peer of each rank, this one's included.
    pub peers: *const nw_peer_t,
}

// SAFETY: it is such a struct.
unsafe impl Growing for nw_job_info_t {
    const FIRST_SIZE: usize = 32;
}

unsafe fn open(
    config: *const nw_config_t,
    flags: u32,
    job: *mut *mut nw_job_t,
    join: impl FnOnce(Config) -> Result<Job>,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe {
        let job = output(job, "job")?.write(ptr::null_mut());
        let threads = threads(flags)?;
        *job = Box::into_raw(nw_job_t::new(join(config::or_from_env(config)?)?, threads)?);
        Ok(NW_OK)
    })
}

/// Joins the job that this process was started in, and waits for every other rank to do so.
///
/// It needs nothing more under `nearwire run`, or a launcher that speaks PMI-1. Under any other it needs
/// `NEARWIRE_ROOT` and `NEARWIRE_KEY`, and with none the job has one rank. If ranks are missing after the "timeout"
/// setting, it fails with `NW_ERR_TIMED_OUT` and lists them. `config` and `flags` are as for `nw_open`.
///
/// Ownership: copies `config`. The caller closes `*job`, which is NULL after an error.
/// Threads: any, while none changes the environment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_job_open(config: *const nw_config_t, flags: u32, job: *mut *mut nw_job_t) -> nw_result_t {
    // SAFETY: the header's rules for pointers.
    unsafe { open(config, flags, job, |config| Ok(Job::with_config(config)?)) }
}

/// As `nw_job_open`, as `rank` of `size` whatever the launcher says. Rank 0 listens at `root`, a "host:port".
///
/// Ownership: as `nw_job_open`. Borrows `root`.
/// Threads: any, while none changes the environment.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_job_join(
    config: *const nw_config_t,
    flags: u32,
    rank: u32,
    size: u32,
    root: *const c_char,
    job: *mut *mut nw_job_t,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers.
    unsafe {
        open(config, flags, job, |config| Ok(Job::join(config, rank as usize, size as usize, text(root, "root")?)?))
    }
}

/// Gives the rank, the size, the endpoint and the peers.
///
/// Ownership: the endpoint and the array of peers are the job's, and last until `nw_job_close`.
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_job_info(job: *mut nw_job_t, info: *mut nw_job_info_t) -> nw_result_t {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe {
        let nw_job_t { group, peers, .. } = input(job, "job")?;
        Output::required(info, "info")?.set(|| nw_job_info_t {
            struct_size: 0,
            rank: group.rank() as u32,
            size: peers.len() as u32,
            reserved: 0,
            endpoint: &raw mut (*job).endpoint,
            peers: peers.as_ptr(),
        });
        Ok(NW_OK)
    })
}

/// Gives the rank of a peer, such as a message's source. It fails if the peer is not in the job.
///
/// Ownership: borrows `rank`.
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_job_rank_of(job: *mut nw_job_t, peer: nw_peer_t, rank: *mut u32) -> nw_result_t {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe {
        let found = input(job, "job")?.group.rank_of(PeerId::from_bits(peer)).map(|rank| rank as u32);
        output(rank, "rank")?.write(found.ok_or_else(|| Failure::invalid("the peer is not a rank of this job"))?);
        Ok(NW_OK)
    })
}

/// Gives a new handle of the group of all the job's ranks, in their order. It is the same group each time.
///
/// Ownership: as `nw_group_new`, on the job's endpoint.
/// Threads: the endpoint's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_job_group(job: *mut nw_job_t, group: *mut nw_group_t) -> nw_result_t {
    // SAFETY: the header's rules for pointers and threads.
    unsafe {
        tell(group, NW_NO_GROUP);
        if job.is_null() {
            return null("job").record();
        }
        group::make(&raw mut (*job).endpoint, (group, "group"), |_| Ok(Some((*job).group.clone())))
    }
}

fn barrier(job: &nw_job_t, deadline: Option<Instant>) -> Result {
    let mut ranks = match job.ranks.try_lock() {
        Ok(ranks) => ranks,
        Err(TryLockError::Poisoned(ranks)) => ranks.into_inner(),
        Err(TryLockError::WouldBlock) => return Err(Failure::invalid("another thread of this rank is in the barrier")),
    };
    match job.endpoint.shared() {
        Some(shared) => ranks.barrier_shared(shared, deadline)?,
        None => job.endpoint.alone(|endpoint| ranks.barrier(endpoint, deadline))?,
    }
    Ok(NW_OK)
}

/// Waits until every rank has entered the barrier. No receive, probe or watch sees its messages.
///
/// If a rank ends instead of entering, it fails on all the others. After `NW_ERR_TIMED_OUT` or
/// `NW_ERR_INTERRUPTED` this rank still counts as having entered, and its next call goes on waiting in the same barrier.
///
/// Ownership: nothing.
/// Threads: the endpoint's, and one at a time in the barrier.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_job_barrier(job: *mut nw_job_t, timeout: i64) -> nw_result_t {
    if job.is_null() {
        return null("job").record();
    }
    // SAFETY: the header's rules for pointers and threads.
    unsafe { on(&raw mut (*job).endpoint, |_| barrier(&*job, Timeout(timeout).deadline())) }
}

/// Closes the endpoint as `nw_close` does, and tells the launcher that this rank is done. It is not a barrier. NULL is
/// ignored.
///
/// Ownership: takes `job` and its endpoint, even if it fails.
/// Threads: any, once no other is in a call on either.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_job_close(job: *mut nw_job_t) -> nw_result_t {
    guard(|| {
        if job.is_null() {
            return Ok(NW_OK);
        }
        // SAFETY: it came from a box, and the caller gives it up.
        let nw_job_t { endpoint, ranks, .. } = *unsafe { Box::from_raw(job) };
        // A forked child does not speak for its parent.
        let _done_last = if endpoint.is_inherited() { Err(std::mem::ManuallyDrop::new(ranks)) } else { Ok(ranks) };
        endpoint.close(None).map(|()| NW_OK)
    })
}
