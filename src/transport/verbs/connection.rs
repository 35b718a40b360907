//! One reliable connection: packets out under credit, one-sided requests, and the count of what has completed.

use std::{
    collections::VecDeque,
    io,
    mem::ManuallyDrop,
    ops::Range,
    sync::{Arc, MutexGuard},
    time::{Duration, Instant},
};

use super::{
    credit::{CEILING, Window},
    nic::{Mailbox, Nic, QUEUE_DEPTH, RECEIVE, State, explain},
    packet::{Immediate, Kind, PACKET, RemoteBuffer},
    rails::Rail,
    watchdog::Watchdog,
};
use crate::{
    buffer::{Room, Span},
    sys::{
        Moment,
        verbs::{Path, QueuePair, abi},
    },
};

/// Requests in flight. The queue has room for a marker more.
const DEPTH: usize = QUEUE_DEPTH - 1;
/// In a burst, one request in this many asks for a completion.
const SIGNAL_EVERY: usize = 16;
/// The longest wait for a pair that has been stopped to flush its receives.
const DRAIN_WITHIN: Duration = Duration::from_millis(50);

/// A posted request.
struct Work {
    buffer: Option<u32>,
    /// The packets sent up to and including it.
    packets: u64,
    /// Where the buffer's bytes belong, if it is a read into one.
    copy_to: Option<(*mut u8, usize)>,
    /// The part of the buffer that holds a frame's bytes.
    stream: Range<usize>,
    /// The sequence numbers that are used up to and including it.
    sequence: u64,
}

pub struct Connection {
    pair: ManuallyDrop<QueuePair>,
    pub nic: Arc<Nic>,
    pub window: Window,
    /// The receive buffers that are posted, or whose completions have not been recycled.
    receives: VecDeque<u32>,
    /// The first thing that went wrong. Nothing is posted after it.
    pub fault: Option<String>,
    chain: Vec<(abi::SendWr, abi::Sge)>,
    in_flight: VecDeque<Work>,
    /// Requests that have completed. They do so in order, and each has its number as its identifier.
    pub completed: u64,
    unsignalled: usize,
    /// Whether anything was posted since the last poll.
    bursting: bool,
    pub packets_sent: u64,
    pub packets_received: u64,
    acknowledged_by_nic: u64,
    /// The peer's own count. It stands in for the NIC's when the peer leaves before a marker is answered.
    acknowledged_by_peer: u64,
    pub sequence: Sequence,
    /// The number on the wire of the peer's first packet.
    first_expected: u32,
    /// Whether a receive has been flushed. All that the pair had acknowledged comes before that.
    is_drained: bool,
    watchdog: Watchdog,
}

/// How the NIC numbers the packets of this side's requests: one for each MTU of a request or of a read's answer.
#[derive(Clone, Copy, Default)]
pub struct Sequence {
    pub mtu: usize,
    /// The number on the wire of the first packet. Those have 24 bits.
    pub first: u32,
    pub posted: u64,
    pub completed: u64,
}

impl Sequence {
    /// How many packets have taken effect at a peer that expects this number next. `None` if it cannot be right.
    pub fn executed(self, expected: u32) -> Option<u64> {
        let behind = (u64::from(self.first) + self.posted).wrapping_sub(expected.into()) % (1 << 24);
        (behind <= self.posted - self.completed).then(|| self.posted - behind)
    }
}

impl Connection {
    pub fn new(nic: &Arc<Nic>, rail: Rail) -> Result<Connection, String> {
        let name = &nic.device().name;
        let pair = QueuePair::new(&nic.queue, QUEUE_DEPTH, CEILING);
        let pair = pair.map_err(|error| explain(name, "create a queue pair", &error, 32 << 10))?;
        let mut state = nic.lock();
        let window = if rail == Rail::First { state.credit_pool.open() } else { Some(Window::default()) };
        let Some(window) = window else {
            let links = state.credit_pool.links();
            return Err(format!(
                "the receive buffers on {name} are shared out among {links} peers; they grow with `ulimit -l`, up to 128 MiB"
            ));
        };
        state.mailboxes.insert(pair.number, Mailbox::default());
        Ok(Connection {
            pair: ManuallyDrop::new(pair),
            nic: nic.clone(),
            window,
            receives: VecDeque::new(),
            fault: None,
            chain: Vec::new(),
            in_flight: VecDeque::new(),
            completed: 0,
            unsignalled: 0,
            bursting: false,
            packets_sent: 0,
            packets_received: 0,
            acknowledged_by_nic: 0,
            acknowledged_by_peer: 0,
            sequence: Sequence { mtu: PACKET, ..Sequence::default() },
            first_expected: 0,
            is_drained: false,
            watchdog: Watchdog::default(),
        })
    }

    pub fn pair(&self) -> &QueuePair {
        &self.pair
    }

    pub fn connect(&mut self, path: &Path, credits: u8) -> io::Result<()> {
        self.window.start(credits);
        (self.sequence.mtu, self.sequence.first) = (path.mtu as usize, path.send_sequence);
        (self.first_expected, self.watchdog) = (path.receive_sequence, Watchdog::new(path.timeout));
        self.pair.connect(path)?;
        let nic = self.nic.clone();
        self.post_receives(nic.lock())
    }

    /// The number of the next packet that the pair would have taken. Intel's driver gives the first for ever, which
    /// cannot be right after the probe.
    pub fn position(&self) -> Option<u32> {
        self.pair.receive_sequence().ok().filter(|&number| number != self.first_expected)
    }

    /// Makes the receives up to the window's size.
    fn post_receives(&mut self, mut state: MutexGuard<'_, State>) -> io::Result<()> {
        let (posted, free) = (self.receives.len(), &mut state.receive_buffers);
        self.receives.extend(free.drain(free.len() - (self.window.size() - posted)..));
        drop(state);
        let describe = |&number: &u32| (RECEIVE | u64::from(number), self.nic.describe_buffer(number, PACKET));
        // SAFETY: nothing reads a receive buffer between its posting and its completion, and the pool outlives the pair.
        unsafe { self.pair.post_receives(self.receives.range(posted..).map(describe)) }
    }

    pub fn acknowledged(&self) -> u64 {
        self.acknowledged_by_nic.max(self.acknowledged_by_peer)
    }

    fn has_room(&self) -> bool {
        self.in_flight.len() < DEPTH && self.fault.is_none()
    }

    pub fn can_post(&self) -> bool {
        self.has_room() && !self.nic.lock().send_buffers.is_empty()
    }

    pub fn can_send(&self) -> bool {
        self.window.sendable() > 0 && self.can_post()
    }

    fn take_buffer(&mut self) -> Option<u32> {
        if self.has_room() { self.nic.lock().send_buffers.pop() } else { None }
    }

    /// Adds a packet made of `head` and `body` to the chain, if there is a credit and a buffer for it.
    fn stage_with(&mut self, kind: Kind, head: &[u8], body: Span<'_>) -> bool {
        let len = head.len() + body.len();
        assert!(len <= PACKET);
        if kind != Kind::Credit && self.window.sendable() == 0 {
            return false;
        }
        let Some(buffer) = self.take_buffer() else { return false };
        let place = self.nic.buffer(buffer);
        // SAFETY: the buffer is ours until its request completes, and holds a packet.
        unsafe {
            Room::new(place, head.len()).fill(head.into());
            Room::new(place.add(head.len()), body.len()).fill(body);
        }
        self.packets_sent += 1;
        let request = abi::SendWr {
            opcode: abi::WR_SEND_WITH_IMM,
            imm_data: self.window.spend(kind, self.packets_received as u16).encode(),
            send_flags: if (1..=self.pair.max_inline).contains(&len) { abi::SEND_INLINE } else { 0 },
            ..Default::default()
        };
        self.push(request, self.nic.describe_buffer(buffer, len), Some(buffer));
        true
    }

    /// As [`stage_with`](Self::stage_with), for a packet of a frame. `head` is no part of its session's stream unless
    /// that `counts`.
    pub fn stage_frame(&mut self, kind: Kind, (head, counts): (&[u8], bool), body: Span<'_>) -> bool {
        let is_staged = self.stage_with(kind, head, body);
        if let Some(work) = self.in_flight.back_mut().filter(|_| is_staged) {
            work.stream = if counts { 0 } else { head.len() }..head.len() + body.len();
        }
        is_staged
    }

    /// The frames' bytes in the packets that the peer may lack.
    pub fn unacknowledged(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for Work { buffer, stream, .. } in self.in_flight.iter().filter(|work| work.packets > self.acknowledged()) {
            // SAFETY: the buffer is ours until its request is retired, and the NIC only reads that range.
            let span = buffer.map(|buffer| unsafe { Span::new(self.nic.buffer(buffer), stream.end) });
            span.inspect(|span| span.part(stream.start, usize::MAX).append_to(&mut bytes));
        }
        bytes
    }

    pub fn stage(&mut self, kind: Kind, bytes: &[u8]) -> bool {
        self.stage_with(kind, &[], bytes.into())
    }

    /// Adds an RDMA read or write to the chain. It is over when `completed` reaches the result.
    ///
    /// # Safety
    /// `local` must be registered under `key`, and left to the NIC until then or until the connection is dropped.
    pub unsafe fn stage_one_sided(
        &mut self,
        opcode: u32,
        local: *const u8,
        key: u32,
        remote: RemoteBuffer,
    ) -> Option<u64> {
        let buffer = self.take_buffer()?;
        let sge = abi::Sge { addr: local as u64, length: remote.len, lkey: key };
        Some(self.push(signalled(opcode, remote.address, remote.key), sge, Some(buffer)))
    }

    /// As [`stage_one_sided`](Self::stage_one_sided), for up to a packet of memory that is not registered.
    ///
    /// # Safety
    /// `local` must be fit for the access until it is over, or until the connection is dropped.
    pub unsafe fn stage_one_sided_copy(&mut self, opcode: u32, local: *mut u8, remote: RemoteBuffer) -> Option<u64> {
        let (buffer, len) = (self.take_buffer()?, remote.len as usize);
        assert!(len <= PACKET);
        let mut request = signalled(opcode, remote.address, remote.key);
        if opcode == abi::WR_RDMA_WRITE {
            // SAFETY: the buffer is ours and holds a packet, and the caller vouches for `local`.
            unsafe { Room::new(self.nic.buffer(buffer), len).fill(Span::new(local, len)) };
            request.send_flags |= if len <= self.pair.max_inline { abi::SEND_INLINE } else { 0 };
        }
        let ticket = self.push(request, self.nic.describe_buffer(buffer, len), Some(buffer));
        self.in_flight.back_mut()?.copy_to = (opcode == abi::WR_RDMA_READ).then_some((local, len));
        Some(ticket)
    }

    /// Reads a whole packet from the peer's probe page, which also shows that the path carries the MTU. Then tries the
    /// marker that ends a burst. That is over with the completion that has the result for its identifier.
    pub fn probe(&mut self, address: u64, key: u32) -> u64 {
        let page = &self.nic.probe_page;
        let sge = abi::Sge { addr: page.at(0) as u64, length: PACKET as u32, lkey: page.registration.local_key };
        self.push(signalled(abi::WR_RDMA_READ, address, key), sge, None);
        self.post();
        let last = self.push_marker();
        self.post();
        last
    }

    /// A write of nothing needs no key, no credit and no receive, yet the peer's NIC answers it. It must start a chain,
    /// or Broadcom's provider before rdma-core 50 gives it the length of the request before it.
    fn push_marker(&mut self) -> u64 {
        self.push(signalled(abi::WR_RDMA_WRITE, 0, 0), abi::Sge::default(), None)
    }

    fn push(&mut self, mut request: abi::SendWr, sge: abi::Sge, buffer: Option<u32>) -> u64 {
        self.sequence.posted += (sge.length as usize).div_ceil(self.sequence.mtu).max(1) as u64;
        let (packets, sequence) = (self.packets_sent, self.sequence.posted);
        self.in_flight.push_back(Work { buffer, packets, copy_to: None, stream: 0..0, sequence });
        request.wr_id = self.completed + self.in_flight.len() as u64;
        self.unsignalled += 1;
        if self.unsignalled == SIGNAL_EVERY || request.send_flags & abi::SEND_SIGNALED != 0 {
            request.send_flags |= abi::SEND_SIGNALED;
            self.unsignalled = 0;
        }
        self.chain.push((request, sge));
        request.wr_id
    }

    /// Hands the chain to the NIC. A lone chain ends signalled; the later ones of a burst wait for [`Self::flush`].
    pub fn post(&mut self) {
        let Some((last, _)) = self.chain.last_mut() else { return };
        if !std::mem::replace(&mut self.bursting, true) {
            last.send_flags |= abi::SEND_SIGNALED;
            self.unsignalled = 0;
        }
        // SAFETY: send buffers are held in `in_flight`, and the callers of `stage_one_sided` answer for the rest.
        if let Err(error) = unsafe { self.pair.post(&mut self.chain) } {
            self.fail(format!("refused a request: {error}"));
        }
        self.chain.clear();
    }

    /// Ends a burst: returns credits if the peer needs them, and makes sure that all in flight will be reported.
    pub fn flush(&mut self) {
        if self.window.must_grant() {
            self.stage(Kind::Credit, &[]);
        }
        if self.chain.is_empty() && self.unsignalled > 0 && self.fault.is_none() {
            self.push_marker();
        }
        self.bursting = false;
        self.post();
        self.bursting = false;
    }

    /// Swaps the empty `completions` for those that wait, and retires the ones that end our own requests.
    pub fn collect(&mut self, completions: &mut Vec<abi::Wc>) {
        let nic = &*self.nic;
        let mut state = nic.lock();
        nic.reap(&mut state);
        let mailbox = state.mailbox(self.pair.number);
        std::mem::swap(completions, &mut mailbox.completions);
        let failure = mailbox.failure.take();
        let done = last_completed(completions);
        while self.completed < done {
            let Some(work) = self.in_flight.pop_front() else { break };
            if let (Some(buffer), Some((local, len))) = (work.buffer, work.copy_to) {
                // SAFETY: the NIC has filled the buffer, and the caller of `stage_one_sided_copy` vouches for `local`.
                unsafe { Room::new(local, len).fill(Span::new(nic.buffer(buffer), len)) };
            }
            state.send_buffers.extend(work.buffer);
            (self.completed, self.acknowledged_by_nic) = (self.completed + 1, work.packets);
            self.sequence.completed = work.sequence;
        }
        let broken = failure.or_else(|| state.broken.clone());
        drop(state);
        if self.fault.is_none() {
            self.explain(first_error(completions), broken).into_iter().for_each(|what| self.fail(what));
        }
    }

    /// What [`collect`](Self::collect) would find wrong, or that the NIC has stalled. It leaves the completions where they are.
    pub fn look_for_fault(&mut self) {
        let mut state = self.nic.lock();
        self.nic.reap(&mut state);
        let mailbox = state.mailbox(self.pair.number);
        let (error, broken) = (first_error(&mailbox.completions), mailbox.failure.clone());
        let completed = last_completed(&mailbox.completions).max(self.completed);
        let broken = broken.or_else(|| state.broken.clone());
        drop(state);
        let due = self.completed + self.in_flight.len().saturating_sub(self.unsignalled.max(self.chain.len())) as u64;
        let stall = self.watchdog.look(completed, due, Moment::now());
        let broken =
            broken.or_else(|| stall.map(|time| format!("it has neither done nor failed a request for {time:?}")));
        self.explain(error, broken).into_iter().for_each(|what| self.fail(what));
    }

    fn explain(&self, error: Option<abi::Wc>, broken: Option<String>) -> Option<String> {
        if let Some(error) = error {
            let status = self.nic.device().library.status_in_words(error.status);
            let hint = match error.status {
                abi::WC_RETRY_EXC_ERR => "; the peer's NIC does not answer".into(),
                abi::WC_WR_FLUSH_ERR => {
                    broken.or_else(|| self.cause_of_flush()).map_or_else(String::new, |why| format!("; {why}"))
                }
                _ => String::new(),
            };
            return Some(format!("reports \"{status}\" (vendor code {:#x}){hint}", error.vendor_err));
        }
        broken.map(|why| format!("stopped working: {why}"))
    }

    /// A pair that fails while it answers its peer completes nothing with an error. It only flushes its requests.
    fn cause_of_flush(&self) -> Option<String> {
        let mut state = self.nic.lock();
        self.nic.poll_events(&mut state);
        state.mailbox(self.pair.number).failure.take().or_else(|| {
            let port = self.nic.device().ports().ok()?.into_iter().find(|port| !port.active)?;
            Some(format!("its port {} is down", port.number))
        })
    }

    /// Accounts for the immediate data of a packet that has arrived, and gives its kind and bytes.
    pub fn open(&mut self, completion: &abi::Wc) -> Result<(Kind, Span<'_>), &'static str> {
        let immediate = Immediate::decode(completion.imm_data).ok_or("a packet of unknown kind")?;
        self.window.receive(immediate)?;
        self.packets_received += 1;
        let acknowledged = self.acknowledged_by_peer;
        let acknowledged = acknowledged + u64::from(immediate.received.wrapping_sub(acknowledged as u16));
        if acknowledged > self.packets_sent {
            return Err("an acknowledgement of a packet that was never sent");
        }
        self.acknowledged_by_peer = acknowledged;
        let len = PACKET.min(completion.byte_len as usize);
        // SAFETY: the NIC is done with the buffer, and `recycle` cannot give it back while the span lives.
        Ok((immediate.kind, unsafe { Span::new(self.nic.buffer(completion.wr_id as u32), len) }))
    }

    /// Posts receives in place of those of `completions`. Only then may their credits go back to the peer.
    pub fn recycle(&mut self, completions: &mut Vec<abi::Wc>) {
        self.is_drained |= completions.iter().any(is_flushed_receive);
        if self.fault.is_none() && completions.iter().any(|done| done.wr_id & RECEIVE != 0) {
            let nic = self.nic.clone();
            let mut state = nic.lock();
            for done in completions.iter().filter(|done| done.wr_id & RECEIVE != 0) {
                let place = self.receives.iter().position(|&buffer| buffer == done.wr_id as u32);
                state.receive_buffers.extend(place.and_then(|place| self.receives.remove(place)));
            }
            state.credit_pool.adjust(&mut self.window);
            self.post_receives(state).unwrap_or_else(|error| self.fail(format!("refused a receive: {error}")));
        }
        completions.clear();
    }

    #[cold]
    fn fail(&mut self, what: String) {
        self.fault.get_or_insert(format!("{} {what}", self.nic.device().name));
    }

    /// Stops the pair, and waits, briefly, until every packet that it has acknowledged has its completion. False if
    /// that has not happened.
    pub fn halt(&mut self) -> bool {
        self.fail("was stopped".into());
        if self.pair.halt().is_err() {
            return false;
        }
        let (nic, deadline) = (&*self.nic, Instant::now() + DRAIN_WITHIN);
        let is_drained = |state: &mut State| {
            nic.poll_events(state);
            nic.reap(state);
            let waiting = &state.mailbox(self.pair.number).completions;
            let receives = waiting.iter().filter(|done| done.wr_id & RECEIVE != 0).count();
            receives == self.receives.len() || waiting.iter().any(is_flushed_receive) || state.broken.is_some()
        };
        while !self.is_drained && !is_drained(&mut nic.lock()) {
            if Instant::now() >= deadline {
                return false;
            }
            std::thread::yield_now();
        }
        true
    }
}

/// The number of the last request that has succeeded, or 0.
fn last_completed(completions: &[abi::Wc]) -> u64 {
    let is_one = |done: &&abi::Wc| done.wr_id & RECEIVE == 0 && done.status == abi::WC_SUCCESS;
    completions.iter().rev().find(is_one).map_or(0, |done| done.wr_id)
}

fn is_flushed_receive(done: &abi::Wc) -> bool {
    done.wr_id & RECEIVE != 0 && done.status != abi::WC_SUCCESS
}

/// A flush is only the result of another error, if there is one.
fn first_error(completions: &[abi::Wc]) -> Option<abi::Wc> {
    let errors = completions.iter().filter(|done| done.status != abi::WC_SUCCESS);
    errors.min_by_key(|done| done.status == abi::WC_WR_FLUSH_ERR).copied()
}

fn signalled(opcode: u32, remote_addr: u64, rkey: u32) -> abi::SendWr {
    abi::SendWr { opcode, send_flags: abi::SEND_SIGNALED, remote_addr, rkey, ..Default::default() }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.nic.device().is_inherited() {
            return;
        }
        // Under the lock, so that a new pair with the same number gets nothing that was meant for this one.
        let (mut state, no_events) = (self.nic.lock(), self.nic.device().hold_off_events());
        state.mailboxes.remove(&self.pair.number);
        // SAFETY: the pair is not used again.
        unsafe { ManuallyDrop::drop(&mut self.pair) };
        drop(no_events);
        self.nic.poll_events(&mut state);
        self.nic.reap(&mut state);
        state.receive_buffers.extend(&self.receives);
        state.send_buffers.extend(self.in_flight.iter().filter_map(|work| work.buffer));
        state.credit_pool.close(&self.window);
    }
}
