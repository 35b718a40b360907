//! One peer's requests. They are served one at a time, which keeps them in order and bounds their memory.

use std::{
    collections::VecDeque,
    mem::take,
    sync::{
        Arc,
        atomic::{
            Ordering::{Acquire, SeqCst},
            fence,
        },
    },
};

use super::{Context, Host, Role, Sending, regions::Regions};
use crate::{
    ErrorKind, Message, View,
    buffer::Buffer,
    memory::{Denial, Need},
    proto::{Destination, Outcome, quota::QUANTUM},
    wire::rma::{Request, Verb, answer_tag},
};

#[derive(Default)]
pub(super) struct TargetQueue {
    requests: VecDeque<Message>,
    stage: Stage,
    /// The serial number of the region whose memory the current request uses.
    using: Option<u64>,
}

/// How far the current request has come.
#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    /// Its payload is coming in, or is being discarded.
    Receiving(Result<Request, Denial>),
    /// It is being applied piece by piece. `bytes` are its payload, or the copy that a get is making.
    Applying {
        request: Request,
        view: Arc<View>,
        bytes: Vec<u8>,
        done: usize,
    },
    /// It is an open, and the host cannot export the region yet.
    AwaitingExport {
        key: u64,
    },
    Answering,
}

impl TargetQueue {
    pub fn push(&mut self, request: Message) {
        self.requests.push_back(request);
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.stage, Stage::Idle) && self.requests.is_empty()
    }

    pub fn is_using(&self, serial: u64) -> bool {
        self.using == Some(serial)
    }

    /// Whether there is work that no message will announce.
    pub fn needs_polling(&self) -> bool {
        matches!(self.stage, Stage::Idle | Stage::Applying { .. }) && !self.is_idle()
    }

    pub fn forget_requests(&mut self) {
        self.requests.clear();
        if matches!(self.stage, Stage::AwaitingExport { .. }) {
            self.finish();
        }
    }

    /// Goes on until the request must wait or the quota is spent. True if anything moved.
    pub fn advance(&mut self, cx: &mut Context<'_, impl Host>, regions: &Regions, index: u32) -> bool {
        let mut moved = false;
        while self.needs_polling() && cx.has_quota() {
            match self.stage {
                Stage::Idle => self.receive_next(cx, regions, index),
                _ => self.apply_some(cx, index),
            }
            moved = true;
        }
        moved
    }

    fn receive_next(&mut self, cx: &mut Context<'_, impl Host>, regions: &Regions, index: u32) {
        let Some(message) = self.requests.pop_front() else { return };
        // An answer reads the region with plain loads, which the next access must not overtake.
        fence(Acquire);
        let (request, len) = (Request::from_tag(message.status().tag), message.status().len);
        let has_checksums = cx.tagged.has_checksums(index);
        let admitted = request.ok_or(Denial::Unsupported).and_then(|request| {
            self.destination_of(regions, request, len, has_checksums).map(|into| (Ok(request), into))
        });
        let (request, into) = admitted.unwrap_or_else(|denial| (Err(denial), Destination::Buffer(Buffer::default())));
        self.stage = Stage::Receiving(request);
        cx.receive(message, into, Role::Target { peer: index }.owner());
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
        mut bytes: Vec<u8>,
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
                Need::bytes(offset, len as usize, false)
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
        if verb == Verb::Get {
            if !cx.tagged.has_checksums(index) {
                self.answer(cx, index, view.lend(need));
                return Ok(());
            }
            // Others could write the region between the checksum and the copy.
            bytes = Buffer::zeroed(need.len as usize).ok_or(Denial::NoMemory)?.into_vec();
        }
        self.stage = Stage::Applying { request, view, bytes, done: 0 };
        Ok(())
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
            verb => {
                let (len, offset) = (bytes.len(), *offset + *done as u64);
                let end = len.min(*done + QUANTUM);
                let piece = &mut bytes[*done..end];
                cx.tagged.copied.add(piece.len());
                match verb {
                    Verb::Get => (len, len, view.get(offset, piece.into()).map(|()| end)),
                    _ => (len, 0, view.put(offset, piece[..].into()).map(|()| end)),
                }
            }
        };
        match reached {
            Ok(end) if end < len => *done = end,
            verdict => {
                bytes.truncate(answer_len);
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
        match cx.send(index, tag, answer.unwrap_or_default(), Role::Target { peer: index }.owner()) {
            Sending::Done(_) => self.finish(),
            Sending::Pending(_) => self.stage = Stage::Answering,
        }
    }

    fn finish(&mut self) {
        (self.stage, self.using) = (Stage::Idle, None);
    }
}
