//! What a program holds of a call that it serves, and the deadlines of the calls that it does not wait for.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fmt,
    sync::{Arc, Weak},
};

use crate::{
    Error, PeerId, Result,
    connect::{Command, Common, Report},
    proto::{OpId, Ops, rpc::Taken},
    sys::{Moment, fork::Birth},
};

/// A call or a notification that a peer has made. [`Endpoint::next_call`](crate::Endpoint::next_call) gives one.
#[derive(Debug)]
#[non_exhaustive]
pub struct IncomingCall {
    /// Who made it.
    pub source: PeerId,
    /// The number that the client gave, which says what it wants.
    pub method: u32,
    /// Its payload.
    pub bytes: Vec<u8>,
    /// What [`reply`](crate::Endpoint::reply) needs.
    pub responder: Responder,
}

impl IncomingCall {
    #[inline(always)]
    pub(super) fn new(Taken { source, method, number, bytes }: Taken, engine: Weak<Common>, birth: Birth) -> Self {
        Self { source, method, bytes, responder: Responder { engine, birth, client: source, number } }
    }
}

/// The right to answer one call, now or later and from any thread. Replies may go in any order.
///
/// If it is dropped instead, as by a panic, the call fails with [`Remote`](crate::ErrorKind::Remote) when the endpoint next
/// makes progress. So no client waits for a reply that will never come.
pub struct Responder {
    engine: Weak<Common>,
    birth: Birth,
    client: PeerId,
    /// `None` for a notification, and once the call has been answered.
    number: Option<u64>,
}

impl Responder {
    /// False for a notification. A reply to one goes nowhere.
    pub fn expects_reply(&self) -> bool {
        self.number.is_some()
    }

    /// The client and the call's number, if the call expects a reply. The caller must then send one.
    #[inline(always)]
    pub(super) fn take(&mut self, engine: &Arc<Common>) -> Result<Option<(PeerId, u64)>> {
        if self.number.is_some() && self.engine.as_ptr() != Arc::as_ptr(engine) {
            return Err(Error::invalid("the call was made to another endpoint"));
        }
        Ok(self.number.take().map(|number| (self.client, number)))
    }
}

impl Drop for Responder {
    #[inline]
    fn drop(&mut self) {
        if let Some(number) = self.number.filter(|_| !self.birth.is_inherited())
            && let Some(engine) = self.engine.upgrade()
        {
            engine.reports.post(Report::CallDropped { client: self.client, number });
        }
    }
}

impl fmt::Debug for Responder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Responder").field("expects_reply", &self.expects_reply()).finish_non_exhaustive()
    }
}

/// The connection manager rings an alarm at the earliest, so a round reads no clock for them.
#[derive(Default)]
pub(super) struct Deadlines {
    /// With the bits of the calls' ids. Calls that have ended are swept out whenever the heap has doubled.
    heap: BinaryHeap<Reverse<(Moment, u64)>>,
    len_after_sweep: usize,
    alarm: Option<Moment>,
}

impl Deadlines {
    pub fn add(&mut self, ops: &Ops, common: &Common, id: OpId, deadline: Moment) {
        if self.heap.len() >= 2 * self.len_after_sweep.max(32) {
            self.heap.retain(|&Reverse((_, id))| ops.is_pending(OpId::from_bits(id)));
            self.heap.shrink_to(2 * self.heap.len().max(32));
            self.len_after_sweep = self.heap.len();
        }
        self.heap.push(Reverse((deadline, id.to_bits())));
        self.set_alarm(common, deadline);
    }

    fn set_alarm(&mut self, common: &Common, at: Moment) {
        if self.alarm.is_none_or(|alarm| at < alarm) {
            self.alarm = Some(at);
            common.commands.post(Command::Alarm(at));
        }
    }

    /// Follows the alarm. Gives the pending calls that are late, and sets the alarm for the next.
    pub fn take_late(&mut self, ops: &Ops, common: &Common) -> Vec<OpId> {
        let (now, mut late) = (Moment::now(), Vec::new());
        self.alarm = None;
        while let Some(&Reverse((deadline, id))) = self.heap.peek() {
            let id = Some(OpId::from_bits(id)).filter(|&id| ops.is_pending(id));
            if id.is_some() && deadline > now {
                self.set_alarm(common, deadline);
                break;
            }
            late.extend(id);
            self.heap.pop();
        }
        late
    }
}
