//! Serving peers' requests. Each peer's are served one at a time, which keeps them in order and bounds their memory.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{
            Ordering::{Acquire, SeqCst},
            fence,
        },
    },
    time::Instant,
};

use super::{
    Errand,
    request::{RegionRequest, Verb, answer_tag},
};
use crate::{
    Endpoint, ErrorKind, Message, View,
    buffer::Buffer,
    connect::Command,
    memory::{Denial, Need},
    proto::{Destination, Outcome, Owner},
};

#[derive(Default)]
pub(super) struct Desk {
    requests: VecDeque<Message>,
    step: Step,
    /// The memory that the step's operation uses.
    view: Option<Arc<View>>,
}

#[derive(Default)]
enum Step {
    #[default]
    Idle,
    /// The request's payload is coming in, or is being passed over.
    Receiving(Result<RegionRequest, Denial>),
    /// The kernel has had no room for the descriptor of the region that is being opened.
    BackingOff {
        key: u64,
        since: Instant,
    },
    Answering,
}

impl Desk {
    pub fn is_using(&self, view: &Arc<View>) -> bool {
        self.view.as_ref().is_some_and(|used| Arc::ptr_eq(used, view))
    }

    fn is_backing_off(&self) -> bool {
        matches!(self.step, Step::BackingOff { .. })
    }
}

/// An answer's payload, and the region that it lies in, if it does.
type Payload = (Buffer, Option<Arc<View>>);

impl Endpoint {
    pub(super) fn take_request(&mut self, request: Message) {
        let (index, tag) = (request.status().peer.index, request.status().tag);
        let known = RegionRequest::from_tag(tag);
        // A revocation must take effect before any later message is received, so it waits behind nothing.
        if let Some(RegionRequest { verb: Verb::Revoke, key, offset }) = known {
            self.pass_over(request);
            return self.revocation_arrived(index, key, offset);
        }
        // A later version's notice expects no answer, and would take one for that of its next request.
        if known.is_none() && tag.is_expendable() {
            return self.pass_over(request);
        }
        let desk = self.regions.desks.entry(index).or_default();
        desk.requests.push_back(request);
        if matches!(desk.step, Step::Idle) {
            self.receive_next_request(index);
        }
    }

    fn pass_over(&mut self, request: Message) {
        let _ = self.begin_claimed(request, Destination::Buffer(Buffer::default()), Owner::NOBODY);
    }

    /// Called when the protocol has let go of every message that waits.
    pub(in crate::endpoint) fn forget_requests(&mut self) {
        self.regions.desks.retain(|_, desk| !desk.is_backing_off());
        self.regions.desks.values_mut().for_each(|desk| desk.requests.clear());
    }

    fn enter(&mut self, index: u32, step: Step, view: Option<Arc<View>>) {
        let desk = self.regions.desks.entry(index).or_default();
        (desk.step, desk.view) = (step, view);
    }

    fn receive_next_request(&mut self, index: u32) {
        // An answer reads the region with plain loads, which the next access must not overtake.
        fence(Acquire);
        let Some(message) = self.regions.desks.get_mut(&index).and_then(|desk| desk.requests.pop_front()) else {
            self.enter(index, Step::Idle, None);
            if !self.links.is_linked(index) {
                self.regions.desks.remove(&index);
            }
            return;
        };
        let request = RegionRequest::from_tag(message.status().tag).ok_or(Denial::Unsupported);
        let (request, into, view) =
            match request.and_then(|request| self.place_for(index, request, message.status().len)) {
                Ok((into, view)) => (request, into, view),
                Err(denial) => (Err(denial), Destination::Buffer(Buffer::default()), None),
            };
        self.enter(index, Step::Receiving(request), view);
        let receiving = self.begin_claimed(message, into, Errand::Serving { peer: index }.owner());
        receiving.expect("a request stays until it is received or forgotten");
    }

    fn place_for(
        &self,
        index: u32,
        request: RegionRequest,
        len: usize,
    ) -> Result<(Destination, Option<Arc<View>>), Denial> {
        match request.verb {
            Verb::Put => {
                let need = Need::bytes(request.offset, len, true);
                let view = self.admit(request.key, need)?;
                if self.proto.has_checksums(index) {
                    // The bytes must be checked before they land, and where nobody else writes.
                    return Ok((Destination::NewVec, None));
                }
                // SAFETY: the desk keeps the view until the receive has ended.
                Ok((Destination::Buffer(unsafe { view.lend(need) }?), Some(view)))
            }
            Verb::Atomic { update, .. } if update.is_whole(len) => {
                self.admit(request.key, update.need(request.offset, len)).map(|_| (Destination::NewVec, None))
            }
            Verb::Get if len == size_of::<u64>() => Ok((Destination::NewVec, None)),
            Verb::Open | Verb::Release if len == 0 => Ok((Destination::NewVec, None)),
            _ => Err(Denial::Unsupported),
        }
    }

    /// The desk's operation has ended.
    pub(super) fn resume_serving(&mut self, index: u32, outcome: Outcome) {
        let step = self.regions.desks.get_mut(&index).map(|desk| std::mem::take(&mut desk.step));
        let answer = match (step, outcome.result) {
            (Some(Step::Receiving(Err(denial))), _) => Err(denial).into(),
            (Some(Step::Receiving(Ok(request))), Ok(_)) => {
                self.perform(index, request, outcome.buffer.into_vec()).transpose()
            }
            (Some(Step::Receiving(_)), Err(error)) if error.kind() == ErrorKind::System => Err(Denial::NoMemory).into(),
            _ => None,
        };
        self.conclude(index, answer);
    }

    /// Sends the answer, if the request has one now, and goes on to the next request unless this one is still open.
    fn conclude(&mut self, index: u32, answer: Option<Result<Payload, Denial>>) {
        if let Some(answer) = answer {
            let tag = answer_tag(answer.as_ref().map(drop).map_err(|&denial| denial));
            let (payload, view) = answer.unwrap_or_default();
            if self.send_for_regions(index, tag, payload, Errand::Serving { peer: index }.owner()).is_some() {
                return self.enter(index, Step::Answering, view);
            }
        } else if self.regions.desks.get(&index).is_some_and(Desk::is_backing_off) {
            return;
        }
        self.receive_next_request(index);
    }

    /// `None` while it backs off. After the time-out it settles for messages, so that no open waits for ever.
    fn answer_open(&mut self, index: u32, key: u64, since: Instant) -> Result<Option<Payload>, Denial> {
        let waited = since.elapsed();
        let description = self.describe_region(index, key, waited < self.common.config.timeout)?;
        if description.is_none() {
            self.enter(index, Step::BackingOff { key, since }, None);
            self.common.commands.post(Command::BackOff { peer: index, waited });
        }
        Ok(description.map(|description| (description.encode().into(), None)))
    }

    /// Takes up the peer's open again, if that is backing off.
    pub(in crate::endpoint) fn retry_open(&mut self, index: u32) {
        let Some(&Desk { step: Step::BackingOff { key, since }, .. }) = self.regions.desks.get(&index) else { return };
        self.enter(index, Step::Idle, None);
        let answer = if self.links.is_linked(index) { self.answer_open(index, key, since).transpose() } else { None };
        self.conclude(index, answer);
        self.serve_regions();
    }

    /// `None` for a request that has no answer, or none yet.
    fn perform(&mut self, index: u32, request: RegionRequest, mut payload: Vec<u8>) -> Result<Option<Payload>, Denial> {
        let RegionRequest { verb, key, offset } = request;
        match verb {
            Verb::Put if payload.is_empty() => fence(SeqCst),
            Verb::Put => {
                let bytes = std::mem::take(&mut payload);
                self.admit(key, Need::bytes(offset, bytes.len(), true))?.put(offset, bytes[..].into())?;
            }
            Verb::Get => {
                let len = u64::from_le_bytes(payload.try_into().map_err(|_| Denial::Unsupported)?);
                return self.bytes_to_answer_with(index, key, Need::bytes(offset, len as usize, false)).map(Some);
            }
            Verb::Atomic { update, fetches } => {
                self.admit(key, update.need(offset, payload.len()))?.update(offset, update, &mut payload)?;
                payload.truncate(if fetches { update.target_len(payload.len()) } else { 0 });
            }
            Verb::Open => return self.answer_open(index, key, Instant::now()),
            Verb::Release | Verb::Revoke => {
                self.release_arrived(index, key, offset);
                return Ok(None);
            }
        }
        Ok(Some((payload.into(), None)))
    }

    fn bytes_to_answer_with(&self, index: u32, key: u64, need: Need) -> Result<Payload, Denial> {
        let view = self.admit(key, need)?;
        // SAFETY: the desk keeps the view until the send has ended.
        let bytes = unsafe { view.lend(need) }?;
        if self.proto.has_checksums(index) {
            // Others may write the region between the checksum and the copy.
            return Ok((bytes.packed().ok_or(Denial::NoMemory)?, None));
        }
        Ok((bytes, Some(view)))
    }
}
