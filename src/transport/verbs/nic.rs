//! What all the links of one endpoint share on one device: the completion queue, the buffer pools and the credits.

use std::{
    io,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use foldhash::HashMap;

use super::{
    credit::{CEILING, CreditPool},
    packet::PACKET,
};
use crate::{
    lock::lock,
    memory::Registrar,
    stats::Stats,
    sys::{
        headroom,
        verbs::{Access, CompletionQueue, Device, Event, Pages, abi, locked_memory_limit},
    },
};

/// Marks a receive's identifier, whose other bits are its buffer's number.
pub const RECEIVE: u64 = 1 << 63;
/// The requests that a pair's send queue holds.
pub const QUEUE_DEPTH: usize = 64;
/// Completions taken from the NIC in one call.
const BATCH: usize = 32;
const FEWEST_RECEIVES: usize = 64;
/// A program that only polls never waits on the device's events, so one poll in this many asks for them.
const POLLS_PER_EVENT_CHECK: u32 = 1 << 16;

/// The bytes of all pools in the process.
static POOLED: AtomicUsize = AtomicUsize::new(0);

/// A pool's part of [`POOLED`].
struct Share(usize);

impl Share {
    fn new(bytes: usize) -> Self {
        POOLED.fetch_add(bytes, Relaxed);
        Self(bytes)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        POOLED.fetch_sub(self.0, Relaxed);
    }
}

/// One endpoint's resources on one device.
pub struct Nic {
    pub queue: Arc<CompletionQueue>,
    pub registrar: Registrar,
    /// The receive buffers, then the send buffers.
    pool: Pages,
    _share: Share,
    /// What peers read, and where we read theirs to, to prove a path. Its bytes mean nothing.
    pub probe_page: Pages,
    /// The endpoint's thread takes it for a few instructions at a time, and meets the background thread in set-up only.
    state: Mutex<State>,
}

pub struct State {
    pub credit_pool: CreditPool,
    /// Those that no pair has posted. There is one for each credit that is free.
    pub receive_buffers: Vec<u32>,
    /// Every request holds one until it completes, even if it needs no buffer. That bounds the completion queue.
    pub send_buffers: Vec<u32>,
    /// Completions that wait for their link, by queue pair.
    pub mailboxes: HashMap<u32, Mailbox>,
    /// The mailboxes that have had completions since the endpoint last looked.
    pending: Vec<u32>,
    /// Why the completion queue or the device stopped working.
    pub broken: Option<String>,
    polls: u32,
    batch: [abi::Wc; BATCH],
}

#[derive(Default)]
pub struct Mailbox {
    pub completions: Vec<abi::Wc>,
    /// The endpoint's name for the link, once it has one.
    pub owner: Option<u32>,
    /// What the device said of the pair in an event.
    pub failure: Option<String>,
    listed: bool,
}

impl Nic {
    /// The most receives that a NIC can have on a device with these limits, or why it can have none.
    pub fn most_receives(most: &abi::DeviceAttr) -> Result<usize, &'static str> {
        match (most.max_cqe / 4).max(0) as usize {
            _ if most.max_qp_rd_atom.min(most.max_qp_init_rd_atom) <= 0 => Err("it has no RDMA read"),
            receives if receives < FEWEST_RECEIVES || most.max_qp_wr < CEILING.max(QUEUE_DEPTH) as i32 => {
                Err("its queues are too short")
            }
            receives => Ok(receives),
        }
    }

    pub fn open(device: &Arc<Device>, stats: &Arc<Stats>) -> Result<Nic, String> {
        let (limit, most) = (locked_memory_limit(), Nic::most_receives(&device.attributes)?);
        // An eighth of what is left leaves room for transfers, for other endpoints and for other libraries.
        let receives = (limit.saturating_sub(POOLED.load(Relaxed)) / 8 / PACKET).clamp(FEWEST_RECEIVES, most.min(4096));
        let sends = receives / 4;
        let bytes = (receives + sends) * PACKET;
        let share = Share::new(bytes);
        // Registering faults the pages in, and past a cgroup's limit the kernel would kill for them.
        headroom::check_memory(bytes)
            .map_err(|why| format!("the buffers for {} do not fit, as it {why}", device.name))?;
        let failed = |step| move |error| explain(&device.name, step, &error, bytes + PACKET);
        let pool = Pages::new(device, bytes, Access::LOCAL_WRITE).map_err(failed("register buffers"))?;
        let probe_page =
            Pages::new(device, PACKET, Access::LOCAL_WRITE_REMOTE_READ).map_err(failed("register a page"))?;
        // A failing pair flushes every request: its receives, a marker for each send, and its probe.
        let queue =
            CompletionQueue::new(device, 2 * receives + 2 * sends).map_err(failed("create a completion queue"))?;
        let state = Mutex::new(State {
            credit_pool: CreditPool::new(receives),
            receive_buffers: (0..receives as u32).collect(),
            send_buffers: (receives as u32..(receives + sends) as u32).collect(),
            mailboxes: HashMap::default(),
            pending: Vec::new(),
            broken: None,
            polls: 0,
            batch: [abi::Wc { status: abi::WC_GENERAL_ERR, ..Default::default() }; BATCH],
        });
        let registrar = Registrar::new(device.clone(), stats.clone());
        Ok(Nic { queue: Arc::new(queue), registrar, pool, _share: share, probe_page, state })
    }

    pub fn device(&self) -> &Arc<Device> {
        &self.queue.device
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn buffer(&self, number: u32) -> *mut u8 {
        self.pool.at(number as usize * PACKET)
    }

    pub fn describe_buffer(&self, number: u32, len: usize) -> abi::Sge {
        abi::Sge { addr: self.buffer(number) as u64, length: len as u32, lkey: self.pool.registration.local_key }
    }

    /// Records the device's events. It makes a system call.
    pub fn poll_events(&self, state: &mut State) {
        self.queue.take_events().into_iter().for_each(|event| state.record_event(event));
    }

    /// Moves all completions from the NIC to their mailboxes.
    pub fn reap(&self, state: &mut State) {
        state.polls = state.polls.wrapping_add(1);
        if state.polls.is_multiple_of(POLLS_PER_EVENT_CHECK) {
            self.poll_events(state);
        }
        // Credits and send buffers come back only through the links, so this ends.
        loop {
            match self.reap_batch(state) {
                Ok(BATCH) => {}
                Ok(_) => return,
                Err(error) => return state.mark_broken(&error),
            }
        }
    }

    fn reap_batch(&self, state: &mut State) -> io::Result<usize> {
        let count = self.queue.poll(&mut state.batch)?;
        for entry in &mut state.batch[..count] {
            // Intel's provider before rdma-core 44 writes no status for most errors.
            let completion = abi::Wc { status: std::mem::replace(&mut entry.status, abi::WC_GENERAL_ERR), ..*entry };
            let Some(mailbox) = state.mailboxes.get_mut(&completion.qp_num) else { continue };
            mailbox.completions.push(completion);
            if !std::mem::replace(&mut mailbox.listed, true) {
                state.pending.push(completion.qp_num);
            }
        }
        Ok(count)
    }
}

impl State {
    pub fn mailbox(&mut self, queue_pair: u32) -> &mut Mailbox {
        self.mailboxes.entry(queue_pair).or_default()
    }

    pub fn take_pending(&mut self, owners: &mut Vec<u32>) {
        for queue_pair in self.pending.drain(..) {
            if let Some(mailbox) = self.mailboxes.get_mut(&queue_pair) {
                mailbox.listed = false;
                owners.extend(mailbox.owner);
            }
        }
    }

    fn record_event(&mut self, event: Event) {
        match event {
            Event::Fatal(why) => self.mark_broken(&why),
            Event::PairFailed(queue_pair, why) => {
                if let Some(mailbox) = self.mailboxes.get_mut(&queue_pair) {
                    mailbox.failure.get_or_insert(why);
                    self.pending.push(queue_pair);
                }
            }
        }
    }

    pub fn mark_broken(&mut self, error: &impl ToString) {
        if self.broken.is_none() {
            self.broken = Some(error.to_string());
            self.pending.extend(self.mailboxes.keys());
        }
    }
}

/// Words for a failure to get `bytes` or so from a device, with the cure if the cause may be locked memory.
pub fn explain(device: &str, step: &str, error: &io::Error, bytes: usize) -> String {
    let limit = locked_memory_limit();
    let mut words = format!("cannot {step} on {device}: {error}");
    if matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::EPERM)) && limit != usize::MAX {
        words += &format!(
            "; it needs {} KiB of locked memory, and RLIMIT_MEMLOCK is {} KiB for the whole process: \
             raise `ulimit -l` (in Docker, --ulimit memlock=-1), or give it CAP_IPC_LOCK",
            bytes.div_ceil(1024),
            limit / 1024
        );
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_is_held_to_each_of_its_limits() {
        let ample = abi::DeviceAttr {
            max_qp_wr: 128,
            max_cqe: 4000,
            max_qp_rd_atom: 1,
            max_qp_init_rd_atom: 1,
            ..Default::default()
        };
        let too_short = Err("its queues are too short");
        for (device, verdict) in [
            (ample, Ok(1000)),
            (abi::DeviceAttr { max_cqe: 256, ..ample }, Ok(64)),
            (abi::DeviceAttr { max_cqe: 255, ..ample }, too_short),
            (abi::DeviceAttr { max_qp_wr: 127, ..ample }, too_short),
            (abi::DeviceAttr { max_qp_init_rd_atom: 0, ..ample }, Err("it has no RDMA read")),
        ] {
            assert_eq!(Nic::most_receives(&device), verdict);
        }
    }
}
