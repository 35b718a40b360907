//! One peer's requests. They take effect one at a time, which keeps them in order.
//!
//! For a near origin, a payload goes straight into the region or out of it, and the next request waits for that. For a
//! [far](super::distance) one that would cost a round trip each time. So later payloads are
//! [fetched ahead](super::backlog), a get is answered from a copy, and the next request does not wait for an answer.

use std::{
    collections::BTreeSet,
    mem::take,
    sync::{
        Arc,
        atomic::{
            Ordering::{Acquire, SeqCst},
            fence,
        },
    },
};

use super::{
    Context, Host, Role, Sending, WINDOW,
    backlog::{Backlog, Waiting},
    context::LONGEST_COPY,
    distance::Distance,
    regions::Regions,
};
use crate::{
    ErrorKind, Message, View,
    buffer::Buffer,
    memory::{Denial, Need},
    proto::{Destination, Outcome, quota::QUANTUM},
    stats::Pool,
    wire::rma::{Request, Verb, answer_tag},
};

#[derive(Default)]
pub(super) struct TargetQueue {
    pub backlog: Backlog,
    stage: Stage,
    /// The serial number of the region whose memory the current request uses.
    using: Option<u64>,
    /// What `using` was when it was last [recorded](Self::record_use).
    recorded_use: Option<u64>,
    distance: Distance,
    /// The answers that are still being sent, though the queue has gone on.
    detached_answers: usize,
    /// Whether the quota ran out with more to fetch ahead.
    is_cut_short: bool,
}

/// How far the current request has come.
#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    /// Its payload is coming in, or is being discarded.
    Receiving(Result<Request, Denial>),
    /// It is being applied piece by piece. `bytes` are its payload.
    Applying {
        request: Request,
        view: Arc<View>,
        bytes: Vec<u8>,
        done: usize,
    },
    /// It is a get, whose bytes are being copied out piece by piece.
    Copying {
        view: Arc<View>,
        offset: u64,
        copy: Buffer,
        done: usize,
    },
    /// It is a get, and earlier answers hold the room for its copy.
    AwaitingRoom {
        key: u64,
        need: Need,
    },
    /// It is an open, and the host cannot export the region yet.
    AwaitingExport {
        key: u64,
    },
    Answering,
}

impl TargetQueue {
    pub fn is_idle(&self) -> bool {
        matches!(self.stage, Stage::Idle) && self.backlog.is_empty() && self.detached_answers == 0
    }

    /// Brings this peer's entry up to date, in a set of regions' serial numbers with the peers that use them.
    pub fn record_use(&mut self, users: &mut BTreeSet<(u64, u32)>, index: u32) {
        if let Some(serial) = std::mem::replace(&mut self.recorded_use, self.using) {
            users.remove(&(serial, index));
        }
        users.extend(self.using.map(|serial| (serial, index)));
    }

    /// Whether there is work that no message will announce.
    pub fn needs_polling(&self) -> bool {
        self.can_go_on() || self.is_cut_short
    }

    fn can_go_on(&self) -> bool {
        match self.stage {
            Stage::Idle => self.backlog.has_next(),
            Stage::Applying { .. } | Stage::Copying { .. } => true,
            _ => false,
        }
    }

    pub fn forget_requests(&mut self) {
        self.backlog.clear();
        if matches!(self.stage, Stage::AwaitingExport { .. } | Stage::AwaitingRoom { .. }) {
            self.finish();
        }
    }

    /// Goes on until the request must wait or the quota is spent. True if anything moved.
    pub fn advance(&mut self, cx: &mut Context<'_, impl Host>, regions: &mut Regions, index: u32) -> bool {
        // This comes first, as a payload that is asked for late leaves the link idle.
        let mut moved = self.is_cut_short;
        if moved {
            self.backlog.fetch_ahead(cx, regions, &mut self.distance, index);
        }
        while self.can_go_on() && cx.has_quota() {
            match self.stage {
                Stage::Idle => self.serve_next(cx, regions, index),
                Stage::Copying { .. } => self.copy_some(cx, index),
                _ => self.apply_some(cx, index),
            }
            moved = true;
        }
        self.is_cut_short = !self.backlog.fetch_ahead(cx, regions, &mut self.distance, index);
        moved
    }

    fn serve_next(&mut self, cx: &mut Context<'_, impl Host>, regions: &mut Regions, index: u32) {
        // An answer reads the region with plain loads, which the next access must not overtake.
        fence(Acquire);
        match self.backlog.pop() {
            Some(Waiting::Unreceived(message)) => self.receive(cx, regions, index, message),
            Some(Waiting::Fetched(request, outcome)) => {
                self.stage = Stage::Receiving(Ok(request));
                self.resume(cx, regions, index, *outcome);
            }
            Some(Waiting::Fetching(_)) | None => unreachable!("the backlog has a next request"),
        }
    }

    fn receive(&mut self, cx: &mut Context<'_, impl Host>, regions: &Regions, index: u32, message: Message) {
        let (request, len) = (Request::from_tag(message.status().tag), message.status().len);
        let has_checksums = cx.tagged.has_checksums(index);
        let admitted = request.ok_or(Denial::Unsupported).and_then(|request| {
            self.destination_of(regions, request, len, has_checksums).map(|into| (Ok(request), into))
        });
        let (request, into) = admitted.unwrap_or_else(|denial| (Err(denial), Destination::Buffer(Buffer::default())));
        self.stage = Stage::Receiving(request);
        if !cx.tagged.has_settled(&message) {
            self.distance.begin_wait(cx.host, index, len);
        }
        cx.receive(message, into, Role::Serving.owner(index));
    }

    fn destination_of(
        &mut self,
        regions: &Regions,
        Request { verb, key, offset }: Request,
        len: usize,
        has_checksums: bool,
    ) -> Result<Destination, Denial> {
        match verb {
            Verb::Put => {
                let need = Need::bytes(offset, len, true);
                let (serial, view) = regions.admit(key, need)?;
                // With checksums the bytes must be checked before they land, and where nobody else writes.
                if !has_checksums {
                    self.using = Some(serial);
                    return view.lend(need).map(Destination::Buffer);
                }
            }
            Verb::Atomic { update, .. } if update.is_whole(len) => drop(regions.admit(key, update.need(offset, len))?),
            Verb::Get if len == size_of::<u64>() => {}
            Verb::Open | Verb::Release if len == 0 => {}
            _ => return Err(Denial::Unsupported),
        }
        Ok(Destination::NewVec)
    }

    /// The receive of the request, or the send of its answer, has ended.
    pub fn resume(&mut self, cx: &mut Context<'_, impl Host>, regions: &mut Regions, index: u32, outcome: Outcome) {
        let stage = take(&mut self.stage);
        self.using = None;
        self.distance.end_wait(cx.host);
        let verdict = match (stage, outcome.result) {
            (Stage::Receiving(Err(denial)), _) => Err(denial),
            (Stage::Receiving(Ok(request)), Ok(_)) => {
                self.begin(cx, regions, index, request, outcome.buffer.into_vec())
            }
            (Stage::Receiving(_), Err(error)) if error.kind() == ErrorKind::System => Err(Denial::NoMemory),
            _ => Ok(()),
        };
        verdict.unwrap_or_else(|denial| self.answer(cx, index, Err(denial)));
    }

    /// Begins to serve a request whose payload is here. A denial is left for the caller to send.
    fn begin(
        &mut self,
        cx: &mut Context<'_, impl Host>,
        regions: &mut Regions,
        index: u32,
        request: Request,
        bytes: Vec<u8>,
    ) -> Result<(), Denial> {
        let Request { verb, key, offset } = request;
        let need = match verb {
            // Its bytes have gone straight into the region.
            Verb::Put if bytes.is_empty() => {
                fence(SeqCst);
                self.answer(cx, index, Ok(Buffer::default()));
                return Ok(());
            }
            Verb::Put => Need::bytes(offset, bytes.len(), true),
            Verb::Get => {
                let len = u64::from_le_bytes(bytes[..].try_into().map_err(|_| Denial::Unsupported)?);
                return self.begin_get(cx, regions, index, key, Need::bytes(offset, len as usize, false));
            }
            Verb::Atomic { update, .. } => update.need(offset, bytes.len()),
            Verb::Open => return self.open(cx, regions, index, key, false),
            Verb::Release | Verb::Revoke => {
                regions.release(cx.host, index, key, offset);
                return Ok(());
            }
        };
        let (serial, view) = regions.admit(key, need)?;
        self.using = Some(serial);
        self.stage = Stage::Applying { request, view, bytes, done: 0 };
        Ok(())
    }

    fn begin_get(
        &mut self,
        cx: &mut Context<'_, impl Host>,
        regions: &Regions,
        index: u32,
        key: u64,
        need: Need,
    ) -> Result<(), Denial> {
        let ((serial, view), len) = (regions.admit(key, need)?, need.len as usize);
        let wants_copy = self.distance.is_far() && len <= LONGEST_COPY;
        let copy = match wants_copy.then(|| cx.room_for_copy(index, len)) {
            Some(Some(copy)) => {
                self.distance.note_copy(len);
                copy
            }
            Some(None) if self.detached_answers > 0 => {
                self.stage = Stage::AwaitingRoom { key, need };
                return Ok(());
            }
            // Others could write the region between the checksum and the copy.
            _ if cx.tagged.has_checksums(index) => Buffer::zeroed(len).ok_or(Denial::NoMemory)?,
            _ => {
                self.using = Some(serial);
                self.answer(cx, index, view.lend(need));
                return Ok(());
            }
        };
        (self.stage, self.using) = (Stage::Copying { view, offset: need.offset, copy, done: 0 }, Some(serial));
        Ok(())
    }

    fn copy_some(&mut self, cx: &mut Context<'_, impl Host>, index: u32) {
        let Stage::Copying { view, offset, copy, done } = &mut self.stage else { return };
        let len = QUANTUM.min(copy.len() - *done);
        let verdict = view.get(*offset + *done as u64, copy.room_at(*done, len));
        cx.tagged.copied.add(len);
        *done += len;
        if verdict.is_err() || *done == copy.len() {
            // It is counted again if the answer is detached.
            let answer = verdict.map(|()| take(copy).into_vec().into());
            self.using = None;
            self.answer(cx, index, answer);
        }
    }

    fn apply_some(&mut self, cx: &mut Context<'_, impl Host>, index: u32) {
        let Stage::Applying { request: Request { verb, offset, .. }, view, bytes, done } = &mut self.stage else {
            return;
        };
        let (len, answer_len, reached) = match *verb {
            Verb::Atomic { update, fetches } => {
                let len = update.target_len(bytes.len());
                (len, if fetches { len } else { 0 }, cx.update_some((view, *offset), update, bytes, *done))
            }
            _ => {
                let (len, offset) = (bytes.len(), *offset + *done as u64);
                let end = len.min(*done + QUANTUM);
                cx.tagged.copied.add(end - *done);
                (len, 0, view.put(offset, bytes[*done..end].into()).map(|()| end))
            }
        };
        match reached {
            Ok(end) if end < len => *done = end,
            verdict => {
                bytes.truncate(answer_len);
                // The answer may wait for long, and only its length is counted.
                bytes.shrink_to_fit();
                let answer = verdict.map(|_| take(bytes).into());
                self.using = None;
                self.answer(cx, index, answer);
            }
        }
    }

    fn open(
        &mut self,
        cx: &mut Context<'_, impl Host>,
        regions: &mut Regions,
        index: u32,
        key: u64,
        is_retry: bool,
    ) -> Result<(), Denial> {
        if cx.ending(index).is_none() {
            match regions.describe(cx.host, index, key, cx.tagged.has_checksums(index), is_retry)? {
                Some(description) => self.answer(cx, index, Ok(description.encode().into())),
                None => self.stage = Stage::AwaitingExport { key },
            }
        }
        Ok(())
    }

    pub fn retry_open(&mut self, cx: &mut Context<'_, impl Host>, regions: &mut Regions, index: u32) {
        if let Stage::AwaitingExport { key } = self.stage {
            self.finish();
            self.open(cx, regions, index, key, true).unwrap_or_else(|denial| self.answer(cx, index, Err(denial)));
        }
    }

    fn answer(&mut self, cx: &mut Context<'_, impl Host>, index: u32, answer: Result<Buffer, Denial>) {
        let tag = answer_tag(answer.as_ref().map(drop).map_err(|&denial| denial));
        let payload = answer.unwrap_or_default();
        let len = payload.len();
        let Sending::Pending(id) = cx.send(index, tag, payload, Role::Serving.owner(index)) else {
            return self.finish();
        };
        let may_detach = self.distance.is_far() && self.using.is_none() && self.detached_answers < WINDOW;
        if may_detach && cx.tagged.may_copy_access(index, len) {
            cx.tagged.keep_buffer_of(id, Pool::Accesses);
            cx.tagged.ops.set_context(id, Role::DetachedAnswer.owner(index).context);
            self.detached_answers += 1;
            return self.finish();
        }
        // Behind other answers, the wait would say nothing of the link.
        if self.detached_answers == 0 {
            self.distance.begin_wait(cx.host, index, len);
        }
        self.stage = Stage::Answering;
    }

    /// The send's buffer must have been freed.
    pub fn detached_answer_ended(&mut self, cx: &mut Context<'_, impl Host>, regions: &Regions, index: u32) {
        self.detached_answers -= 1;
        if let Stage::AwaitingRoom { key, need } = self.stage {
            self.finish();
            self.begin_get(cx, regions, index, key, need).unwrap_or_else(|denial| self.answer(cx, index, Err(denial)));
        }
    }

    fn finish(&mut self) {
        (self.stage, self.using) = (Stage::Idle, None);
    }
}
