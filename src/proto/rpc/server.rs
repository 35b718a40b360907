//! One peer's calls to this side, from their arrival to their replies.

use std::collections::VecDeque;

use super::{Context, Host, Transfer, Transfers, WINDOW, decline};
use crate::{
    Payload, PeerId, Result, Tag,
    buffer::Buffer,
    log::{first_time, log},
    proto::{Message, OpId, Tagged, tagged::Spare},
    stats::Pool,
    wire::{
        Decline, WHOLE_FRAME, WholeFrames,
        rpc::{Envelope, Failure},
    },
};

/// The client hears how many calls were taken once there are this many.
const TAKEN_PER_REPORT: usize = WINDOW / 4;

/// What a server answers: bytes, or an [error](Self::error). Whatever converts to a [`Payload`] converts to one,
/// and so does a `Result` of that or a reply.
#[derive(Debug)]
pub struct Reply<'a> {
    payload: Payload<'a>,
    failure: Option<Failure>,
}

impl Reply<'_> {
    /// Fails the call with [`Remote`](crate::ErrorKind::Remote). The client's error has `code` as its
    /// [`code`](crate::Error::code), and up to 1 KiB of `text` as its [`reason`](crate::Error::reason).
    pub fn error(code: u32, text: impl ToString) -> Self {
        Self::failure(Failure::Code(code), text.to_string())
    }

    /// For a call that the program has not answered.
    pub(crate) fn none(why: impl Into<String>) -> Self {
        Self::failure(Failure::Unanswered, why.into())
    }

    fn failure(cause: Failure, text: String) -> Self {
        let mut text = text.into_bytes();
        text.truncate(WHOLE_FRAME);
        Self { payload: text.into(), failure: Some(cause) }
    }

    #[inline(always)]
    pub(crate) fn envelope(&self, number: u64) -> Envelope {
        self.failure.map_or(Envelope::Reply { number }, |cause| Envelope::Failure { number, cause })
    }

    #[inline(always)]
    pub(crate) fn payload(&self) -> &Payload<'_> {
        &self.payload
    }
}

impl<'a, P: Into<Payload<'a>>> From<P> for Reply<'a> {
    #[inline]
    fn from(payload: P) -> Self {
        Self { payload: payload.into(), failure: None }
    }
}

impl<'a, P: Into<Payload<'a>>> From<std::result::Result<P, Reply<'a>>> for Reply<'a> {
    fn from(result: std::result::Result<P, Reply<'a>>) -> Self {
        result.map_or_else(|error| error, Self::from)
    }
}

/// A call or a notification, as the program gets it.
pub(crate) struct Taken {
    pub source: PeerId,
    pub method: u32,
    /// `None` for a notification.
    pub number: Option<u64>,
    pub bytes: Vec<u8>,
}

/// A call's method, and its number unless it is a notification.
#[inline(always)]
fn method_and_number(tag: Tag) -> Option<(u32, Option<u64>)> {
    match Envelope::from_tag(tag)? {
        Envelope::Call { number, method } => Some((method, Some(number))),
        Envelope::Notification { method } => Some((method, None)),
        _ => None,
    }
}

struct Waiting {
    method: u32,
    number: Option<u64>,
    body: Body,
}

enum Body {
    /// It is among the unexpected messages, and so within the budget.
    Stored(Message),
    Fetching(OpId),
    Fetched(Result<Buffer>),
}

#[derive(Default)]
pub(super) struct Server {
    /// Oldest first.
    waiting: VecDeque<Waiting>,
    /// The place of the oldest, counted from the peer's first call.
    first_place: u64,
    /// How many of the oldest need no fetch, or have theirs.
    started: usize,
    /// How many were taken since the client was last told.
    unreported: usize,
    /// Whether the peer is in the list of those that may have a call ready.
    pub is_listed: bool,
}

impl Server {
    pub fn push(&mut self, tagged: &Tagged, message: Message) {
        let Some((method, number)) = method_and_number(message.status().tag) else { return };
        tagged.peer(message.status().peer.index).0.traffic.calls_waiting.add(1);
        tagged.stats().calls_waiting.add(1);
        self.waiting.push_back(Waiting { method, number, body: Body::Stored(message) });
    }

    fn pop(&mut self, tagged: &Tagged, index: u32) -> Option<Waiting> {
        let call = self.waiting.pop_front()?;
        if self.waiting.is_empty() {
            self.waiting.shrink_to(16);
        }
        tagged.peer(index).0.traffic.calls_waiting.sub(1);
        tagged.stats().calls_waiting.sub(1);
        (self.first_place, self.started) = (self.first_place + 1, self.started.saturating_sub(1));
        self.unreported += 1;
        Some(call)
    }

    pub fn fetched(&mut self, place: u64, result: Result<Buffer>) {
        self.waiting[(place - self.first_place) as usize].body = Body::Fetched(result);
    }

    /// True if the oldest call is ready for the program.
    pub fn advance(&mut self, cx: &mut Context<'_, impl Host>, transfers: &mut Transfers, index: u32) -> bool {
        self.fetch(cx.tagged, transfers, index);
        while let Some(Waiting { body: Body::Fetched(Err(error)), number, .. }) = self.waiting.front() {
            let (error, number) = (error.clone(), *number);
            self.pop(cx.tagged, index);
            if cx.tagged.peer(index).ending().is_none() && first_time("refused call") {
                log!(WARN, "a call was refused: {error}");
            }
            if let Some(number) = number {
                let _ = send_reply(cx, transfers, index, number, Reply::failure(Failure::Declined, error.to_string()));
            }
            self.fetch(cx.tagged, transfers, index);
        }
        if cx.tagged.peer(index).ending().is_some() {
            self.unreported = 0;
        } else if self.unreported >= TAKEN_PER_REPORT {
            let taken = Envelope::Taken { count: std::mem::take(&mut self.unreported) as u64 };
            let _ = transfers.send(cx, (index, Transfer::Reply), taken, Vec::new().into());
        }
        self.is_ready(cx.tagged, index)
    }

    /// Starts to fetch the calls that have not all come, in order, so that the oldest always has room.
    fn fetch(&mut self, tagged: &mut Tagged, transfers: &mut Transfers, index: u32) {
        while let Some(Waiting { body, .. }) = self.waiting.get_mut(self.started) {
            let Body::Stored(message) = body else { unreachable!("only the started calls are fetched") };
            let (has_settled, is_over_limit) = (tagged.has_settled(message), tagged.is_over_limit(message.status()));
            if !has_settled && !is_over_limit && !tagged.may_keep(index, Pool::Fetches) {
                return;
            }
            if (!has_settled || is_over_limit)
                && let Body::Stored(message) = std::mem::replace(body, Body::Fetched(Ok(Buffer::default())))
            {
                let id = transfers.receive(tagged, message, Transfer::Fetch(self.first_place + self.started as u64));
                tagged.keep_buffer_of(id, Pool::Fetches);
                *body = Body::Fetching(id);
            }
            self.started += 1;
        }
    }

    /// A client that does not take its replies gets no more, and holds up nobody else.
    fn is_ready(&self, tagged: &Tagged, index: u32) -> bool {
        self.waiting.front().is_some_and(|Waiting { number, body, .. }| {
            let is_here = self.started > 0 && matches!(body, Body::Stored(_) | Body::Fetched(Ok(_)));
            is_here && (number.is_none() || tagged.may_keep(index, Pool::Replies))
        })
    }

    /// It drops the calls that their sender's end has cut short.
    pub fn take(&mut self, tagged: &mut Tagged, index: u32) -> Option<Taken> {
        let has_ended = tagged.peer(index).ending().is_some();
        loop {
            let is_due = has_ended || self.is_ready(tagged, index);
            let Waiting { method, number, body } = is_due.then(|| self.pop(tagged, index))??;
            let bytes = match body {
                Body::Stored(message) => tagged.take_settled(message),
                Body::Fetched(buffer) => buffer.map(Buffer::into_vec),
                Body::Fetching(_) => unreachable!("a peer's end ends its fetches"),
            };
            if let Ok(bytes) = bytes {
                return Some(Taken { source: tagged.peer(index).id(), method, number, bytes });
            }
        }
    }

    /// It leaves the call after which a report is due to the full path.
    #[inline(always)]
    pub fn take_directly(
        &mut self,
        tagged: &mut Tagged,
        index: u32,
        frames: &mut impl WholeFrames,
        spare: &mut Spare,
    ) -> Option<Taken> {
        if !self.waiting.is_empty() || self.unreported + 1 >= TAKEN_PER_REPORT || !tagged.may_keep(index, Pool::Replies)
        {
            return None;
        }
        let ((method, number), bytes) = tagged.receive_for_calls_directly(index, frames, spare, method_and_number)?;
        self.unreported += 1;
        Some(Taken { source: tagged.peer(index).id(), method, number, bytes })
    }

    pub fn discard(&mut self, tagged: &mut Tagged, transfers: &mut Transfers, index: u32) {
        while let Some(call) = self.pop(tagged, index) {
            match call.body {
                Body::Stored(message) => decline(tagged, message, Decline::Closing),
                Body::Fetching(id) => transfers.abandon(tagged, id, Decline::Closing),
                Body::Fetched(_) => {}
            }
        }
        self.unreported = 0;
    }
}

pub(super) fn send_reply(
    cx: &mut Context<'_, impl Host>,
    transfers: &mut Transfers,
    index: u32,
    number: u64,
    reply: Reply<'_>,
) -> Result<()> {
    if cx.tagged.peer(index).ending().is_some() || cx.tagged.has_said_bye(index) {
        return Ok(());
    }
    let mut send = |it: Reply<'_>| transfers.send(cx, (index, Transfer::Reply), it.envelope(number), it.payload);
    send(reply).map(drop).inspect_err(|error| drop(send(Reply::none(error.to_string()))))
}
