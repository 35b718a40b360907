//! This side's calls to one peer, from their start to their replies.

use std::collections::BTreeMap;

use super::{Context, Host, Transfer, Transfers, WINDOW, decline};
use crate::{
    Error, ErrorKind, Payload, Peer, PeerId, Result, Status, Tag,
    buffer::Buffer,
    log::printable,
    proto::{Message, OpId, Owner, Tagged},
    stats::Pool,
    wire::{
        Decline, WHOLE_FRAME,
        rpc::{Envelope, Failure},
    },
};

/// A call or a notification that the program starts.
pub(crate) struct Outgoing<'a> {
    pub peer: PeerId,
    pub method: u32,
    pub wants_reply: bool,
    pub payload: Payload<'a>,
}

#[inline(always)]
pub(super) fn envelope(number: u64, method: u32, wants_reply: bool) -> Envelope {
    if wants_reply { Envelope::Call { number, method } } else { Envelope::Notification { method } }
}

struct Pending {
    id: OpId,
    method: u32,
    wants_reply: bool,
    /// The send that holds its bytes, until that has ended.
    send: Option<OpId>,
    /// The receive of its long reply.
    receive: Option<OpId>,
}

/// Both tables are by the calls' numbers, which rise. Trees give their memory back after a burst.
#[derive(Default)]
pub(super) struct Client {
    pending: BTreeMap<u64, Pending>,
    /// The payloads of the pending calls that wait for the connection or for room.
    unsent: BTreeMap<u64, Buffer>,
    unsent_notifications: usize,
    /// How many calls have set out, of which the server has not said that it has taken them.
    untaken: usize,
}

/// Starting.
impl Client {
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.untaken < WINDOW && self.unsent.is_empty()
    }

    #[inline(always)]
    pub fn count_launch(&mut self) {
        self.untaken += 1;
    }

    pub fn hear_of_taken(&mut self, count: u64) {
        self.untaken = self.untaken.saturating_sub(count as usize);
    }

    /// The operation's tag has the method in its bits, which `nearwire top` shows, and the number in its data.
    pub fn register(
        &mut self,
        tagged: &mut Tagged,
        peer: PeerId,
        (number, method, wants_reply): (u64, u32, bool),
        owner: Owner,
    ) -> OpId {
        let id = tagged.ops.begin_call(Status { peer, tag: Tag::new(method.into()).with_data(number), len: 0 }, owner);
        self.pending.insert(number, Pending { id, method, wants_reply, send: None, receive: None });
        id
    }

    pub fn begin(
        &mut self,
        cx: &mut Context<'_, impl Host>,
        transfers: &mut Transfers,
        number: u64,
        Outgoing { peer, method, wants_reply, payload }: Outgoing<'_>,
        owner: Owner,
    ) -> OpId {
        let id = self.register(cx.tagged, peer, (number, method, wants_reply), owner);
        if self.unsent.is_empty() && self.is_due(cx.tagged, peer.index) {
            self.launch(cx, transfers, peer.index, number, payload);
            return id;
        }
        match payload.into_buffer() {
            Ok(buffer) => {
                self.unsent.insert(number, buffer);
                self.unsent_notifications += usize::from(!wants_reply);
            }
            Err(error) => self.end(cx.tagged, number, Err(error)),
        }
        id
    }

    /// Whether the next call can be launched, be it only to fail.
    fn is_due(&self, tagged: &Tagged, index: u32) -> bool {
        let has_room = self.untaken < WINDOW && tagged.may_keep(index, Pool::Calls);
        tagged.peer(index).ending().is_some() || (has_room && tagged.is_extended(index).is_some())
    }

    pub fn advance(&mut self, cx: &mut Context<'_, impl Host>, transfers: &mut Transfers, index: u32) {
        while let Some(&number) = self.unsent.keys().next().filter(|_| self.is_due(cx.tagged, index)) {
            let buffer = self.take_unsent(number).unwrap_or_default();
            self.launch(cx, transfers, index, number, Payload::from_buffer(buffer));
        }
    }

    fn take_unsent(&mut self, number: u64) -> Option<Buffer> {
        let buffer = self.unsent.remove(&number)?;
        self.unsent_notifications -= usize::from(!self.pending[&number].wants_reply);
        Some(buffer)
    }

    fn launch(
        &mut self,
        cx: &mut Context<'_, impl Host>,
        transfers: &mut Transfers,
        index: u32,
        number: u64,
        payload: Payload<'_>,
    ) {
        let Some(call) = self.pending.get_mut(&number) else { return };
        let (peer, envelope) = (cx.tagged.peer(index), envelope(number, call.method, call.wants_reply));
        let sent = match peer.ending() {
            Some(ending) => Err(ending.clone()),
            None if cx.tagged.is_extended(index) != Some(true) => Err(has_no_calls(peer)),
            None => transfers.send(cx, (index, Transfer::Call(number)), envelope, payload),
        };
        self.untaken += usize::from(sent.is_ok());
        match sent {
            Ok(Some(send)) => call.send = Some(send),
            done => self.call_left(cx.tagged, number, done.map(drop)),
        }
    }

    pub fn have_notifications_set_out(&self) -> bool {
        self.unsent_notifications == 0
    }
}

/// Ending.
impl Client {
    pub fn call_left(&mut self, tagged: &mut Tagged, number: u64, result: Result<()>) {
        match self.pending.get_mut(&number) {
            // The link may report its failure after a reply has begun to come.
            Some(call) if call.wants_reply && (result.is_ok() || call.receive.is_some()) => call.send = None,
            _ => self.end(tagged, number, result.map(|()| Vec::new())),
        }
    }

    /// A reply to a call that has been given up is refused, so its sender frees it too.
    pub fn answer_arrived(&mut self, tagged: &mut Tagged, transfers: &mut Transfers, number: u64, message: Message) {
        let is_awaited = |call: &&mut Pending| call.wants_reply && call.receive.is_none();
        match self.pending.get_mut(&number).filter(is_awaited).filter(|_| !self.unsent.contains_key(&number)) {
            None => decline(tagged, message, Decline::ByProgram),
            Some(_) if tagged.has_settled(&message) => {
                let tag = message.status().tag;
                let answer = tagged.take_settled(message).map(|bytes| (tag, bytes));
                self.end_with_answer(tagged, number, answer);
            }
            Some(call) => call.receive = Some(transfers.receive(tagged, message, Transfer::Answer(number))),
        }
    }

    pub fn end_with_answer(&mut self, tagged: &mut Tagged, number: u64, answer: Result<(Tag, Vec<u8>)>) {
        let Some(status) = self.pending.get(&number).and_then(|call| tagged.ops.pending_call(call.id)) else { return };
        let result = answer.and_then(|(tag, bytes)| match Envelope::from_tag(tag) {
            Some(Envelope::Failure { cause, .. }) => {
                Err(failure(tagged.peer(status.peer.index), status.tag.bits, cause, &bytes))
            }
            _ => Ok(bytes),
        });
        self.end(tagged, number, result);
    }

    fn end(&mut self, tagged: &mut Tagged, number: u64, result: Result<Vec<u8>>) {
        if let Some(call) = self.pending.remove(&number) {
            tagged.ops.end_call(call.id, result);
        }
    }

    /// A send whose envelope has left goes on, because the server counts it and may be reading it.
    pub fn give_up(&mut self, tagged: &mut Tagged, transfers: &mut Transfers, number: u64, why: Error) {
        self.take_unsent(number);
        let Some(&Pending { send, receive, .. }) = self.pending.get(&number) else { return };
        if let Some(send) = send.filter(|&send| tagged.is_queued(send)) {
            tagged.cancel(send);
            self.untaken = self.untaken.saturating_sub(1);
        }
        receive.into_iter().for_each(|receive| transfers.abandon(tagged, receive, Decline::ByProgram));
        self.end(tagged, number, Err(why));
    }

    /// Notifications that have set out go on.
    pub fn begin_close(&mut self, tagged: &mut Tagged, transfers: &mut Transfers) {
        let is_over = |(&number, call): (&u64, &Pending)| (call.wants_reply || call.send.is_none()).then_some(number);
        for number in Vec::from_iter(self.pending.iter().filter_map(is_over)) {
            self.give_up(tagged, transfers, number, Error::cancelled());
        }
    }

    pub fn fail_all(self, tagged: &mut Tagged, ending: &Error) {
        self.pending.into_values().for_each(|call| tagged.ops.end_call(call.id, Err(ending.clone())));
    }
}

#[cold]
fn has_no_calls(peer: &Peer) -> Error {
    let message = format!("{peer} runs release 1 of nearwire, which has no calls. Upgrade it, or send it messages");
    Error::new(ErrorKind::Unsupported, message).concerning(peer.id())
}

#[cold]
fn failure(peer: &Peer, method: u64, cause: Failure, text: &[u8]) -> Error {
    let text = printable(&String::from_utf8_lossy(&text[..text.len().min(WHOLE_FRAME)]));
    let error = match cause {
        Failure::Code(code) => {
            let message = format!("{peer} answered a call of method {method} with error {code}: {text}");
            Error::new(ErrorKind::Remote, message).with_code(code)
        }
        Failure::Unanswered => {
            Error::new(ErrorKind::Remote, format!("{peer} did not answer a call of method {method}: {text}"))
        }
        Failure::Declined => {
            Error::new(ErrorKind::Declined, format!("{peer} refused a call of method {method}: {text}"))
        }
    };
    error.with_reason(&text).concerning(peer.id())
}
