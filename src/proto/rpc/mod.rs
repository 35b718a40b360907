//! Calls: requests that a program answers, and notifications that it only takes. `docs/services.md` describes them.
//!
//! Neither side ever waits for the other with a buffer of the program's. What cannot leave at once is owned, so a call can
//! be given up at any moment, and a reply never blocks.
//!
//! | what could grow | its bound |
//! |---|---|
//! | Calls that a server's program has not taken | [`WINDOW`] a peer. Later ones wait at the client, where a deadline frees them. |
//! | Calls that are leaving | [`Pool::Calls`]. Later ones wait likewise. |
//! | Long calls that a server has fetched | [`Pool::Fetches`]. Later ones stay with the client. |
//! | Replies that are leaving | [`Pool::Replies`]. The client's next calls are withheld from the program meanwhile. |

mod client;
mod server;

use std::collections::VecDeque;

pub(crate) use client::Outgoing;
use foldhash::HashMap;
pub use server::Reply;
pub(crate) use server::Taken;

use self::{client::Client, server::Server};
use super::{
    Attempt, Destination, Message, Notify, OpId, Outcome, Owner, Protocol, SendMode, Tagged, grown, tagged::Spare,
};
use crate::{
    Error, Payload, PeerId, Result, Status,
    stats::Pool,
    wire::{Decline, Header, Sink, WholeFrames, rpc::Envelope},
};

/// A quarter of the credit for reserved tags. So calls that wait for the program never hold up replies or accesses.
const WINDOW: usize = 1024;

/// What calls need of the links.
pub(crate) trait Host {
    type Link: Sink;

    /// The link on which a message is about to be sent.
    fn link(&mut self, index: u32) -> &mut Self::Link;
}

/// What one of this protocol's own sends or receives is for.
#[derive(Clone, Copy)]
enum Transfer {
    /// The client's call with this number is leaving.
    Call(u64),
    /// The reply to it is coming.
    Answer(u64),
    /// The call at this place in the server's queue is coming.
    Fetch(u64),
    /// A message of the server's is leaving.
    Reply,
}

/// What one call into this protocol works with.
pub(crate) struct Context<'a, H> {
    pub tagged: &'a mut Tagged,
    pub host: &'a mut H,
}

/// The sends and receives that have not ended, each with its peer's index.
#[derive(Default)]
struct Transfers(HashMap<OpId, (u32, Transfer)>);

const OWNER: Owner = Owner { notify: Notify::Rpc, context: 0 };

impl Transfers {
    /// Sends a message, and says which operation holds its bytes if the link has not taken them.
    fn send(
        &mut self,
        cx: &mut Context<'_, impl Host>,
        (index, transfer): (u32, Transfer),
        envelope: Envelope,
        payload: Payload<'_>,
    ) -> Result<Option<OpId>> {
        let (tag, len) = (envelope.to_tag(), payload.len());
        let attempt = cx.tagged.attempt_send(cx.host.link(index), index, tag, payload.span());
        if attempt != Attempt::Nothing {
            cx.tagged.copied.add(len);
        }
        let status = Status { peer: cx.tagged.peer(index).id(), tag, len };
        let id = match attempt {
            Attempt::Delivered => return Ok(None),
            // A notification ends only when it needs no further call.
            Attempt::Buffered(ticket) if !tag.is_expendable() => cx.tagged.await_ticket(status, OWNER, ticket),
            Attempt::Buffered(_) => {
                cx.tagged.mark_pending(index);
                return Ok(None);
            }
            Attempt::Nothing | Attempt::Begun(_) => {
                let buffer = match payload.into_buffer() {
                    Err(error) if attempt == Attempt::Nothing => return Err(error),
                    copied => copied.expect("there is memory for an eager message"),
                };
                let pool = if matches!(transfer, Transfer::Reply) { Pool::Replies } else { Pool::Calls };
                let buffer = cx.tagged.keep(index, pool, buffer);
                cx.tagged.send(status, buffer, SendMode::Standard, OWNER, attempt)
            }
        };
        self.0.insert(id, (index, transfer));
        Ok(Some(id))
    }

    /// Starts to receive a message that has not all come.
    fn receive(&mut self, tagged: &mut Tagged, message: Message, transfer: Transfer) -> OpId {
        let index = message.status().peer.index;
        let id = tagged.receive_claimed(message, Destination::NewVec, OWNER).expect("the message is this endpoint's");
        self.0.insert(id, (index, transfer));
        id
    }

    /// Frees a receive, and has its sender stop.
    fn abandon(&mut self, tagged: &mut Tagged, id: OpId, why: Decline) {
        self.0.remove(&id);
        tagged.abandon_receive(id, why);
    }
}

fn decline(tagged: &mut Tagged, message: Message, why: Decline) {
    tagged.decline_because(message, why).expect("the message is this endpoint's");
}

#[derive(Default)]
pub(crate) struct Rpc {
    /// By peer index: this side as that peer's client, and as its server.
    clients: Vec<Client>,
    servers: Vec<Server>,
    /// The peers whose oldest call may be ready for the program. They take turns.
    ready: VecDeque<u32>,
    transfers: Transfers,
    last_number: u64,
    pub spare: Spare,
}

/// Making progress.
impl Rpc {
    /// Acts on the messages that have arrived and the transfers that have ended. True if there were any.
    #[inline(never)]
    pub fn serve(&mut self, cx: &mut Context<'_, impl Host>) -> bool {
        let mut moved = false;
        loop {
            let index = if let Some(message) = cx.tagged.next_request(Protocol::Rpc) {
                Some(self.take_message(cx.tagged, message))
            } else if let Some((id, _, outcome)) = cx.tagged.ops.next_ending(Protocol::Rpc) {
                self.end_transfer(cx.tagged, id, outcome)
            } else {
                return moved;
            };
            index.into_iter().for_each(|index| self.advance(cx, index));
            moved = true;
        }
    }

    fn take_message(&mut self, tagged: &mut Tagged, message: Message) -> u32 {
        let Status { peer: PeerId { index, .. }, tag, .. } = message.status();
        match Envelope::from_tag(tag) {
            Some(Envelope::Call { .. } | Envelope::Notification { .. }) => {
                grown(&mut self.servers, index).push(tagged, message);
            }
            Some(Envelope::Reply { number } | Envelope::Failure { number, .. }) => {
                grown(&mut self.clients, index).answer_arrived(tagged, &mut self.transfers, number, message);
            }
            Some(Envelope::Taken { count }) => {
                grown(&mut self.clients, index).hear_of_taken(count);
                decline(tagged, message, Decline::ByProgram);
            }
            None => decline(tagged, message, Decline::ByProgram),
        }
        index
    }

    fn end_transfer(&mut self, tagged: &mut Tagged, id: OpId, Outcome { result, buffer }: Outcome) -> Option<u32> {
        let (index, transfer) = self.transfers.0.remove(&id)?;
        match transfer {
            Transfer::Call(number) => grown(&mut self.clients, index).call_left(tagged, number, result.map(drop)),
            Transfer::Answer(number) => {
                let answer = result.map(|status| (status.tag, buffer.into_vec()));
                grown(&mut self.clients, index).end_with_answer(tagged, number, answer);
            }
            Transfer::Fetch(place) => grown(&mut self.servers, index).fetched(place, result.map(|_| buffer)),
            Transfer::Reply => {}
        }
        Some(index)
    }

    /// Does whatever has become possible with one peer, and lets that leave.
    pub fn advance(&mut self, cx: &mut Context<'_, impl Host>, index: u32) {
        if let Some(client) = self.clients.get_mut(index as usize) {
            client.advance(cx, &mut self.transfers, index);
        }
        if let Some(server) = self.servers.get_mut(index as usize)
            && server.advance(cx, &mut self.transfers, index)
            && !std::mem::replace(&mut server.is_listed, true)
        {
            self.ready.push_back(index);
        }
        if cx.tagged.has_frames_for(index) {
            cx.tagged.pump(cx.host.link(index), index);
        }
    }

    /// Must come once the peer's tagged operations have ended. Its calls that have arrived stay.
    pub fn end_peer(&mut self, cx: &mut Context<'_, impl Host>, index: u32) {
        self.serve(cx);
        if let Some((client, ending)) =
            self.clients.get_mut(index as usize).zip(cx.tagged.peer(index).ending().cloned())
        {
            std::mem::take(client).fail_all(cx.tagged, &ending);
        }
        self.advance(cx, index);
    }

    /// Whether every notification is with the tagged protocol, which sees it through a close.
    pub fn have_notifications_set_out(&self) -> bool {
        self.clients.iter().all(Client::have_notifications_set_out)
    }

    /// Cancels this side's calls, and forgets its peers'. The tagged protocol must begin to close next.
    pub fn begin_close(&mut self, cx: &mut Context<'_, impl Host>) {
        self.serve(cx);
        for index in 0..self.clients.len().max(self.servers.len()) as u32 {
            grown(&mut self.clients, index).begin_close(cx.tagged, &mut self.transfers);
            self.discard_calls_from(cx.tagged, index);
        }
    }
}

/// The client's side.
impl Rpc {
    /// The shortcut for a short call. If `write` has put it in the link, this gives its number, and the caller must
    /// [await its reply](Self::await_reply) before any frame is taken in.
    #[inline(always)]
    pub fn call_directly(
        &mut self,
        tagged: &mut Tagged,
        index: u32,
        (method, wants_reply, len): (u32, bool, usize),
        write: impl FnOnce(Header) -> bool,
    ) -> Option<u64> {
        let (client, number) = (self.clients.get_mut(index as usize)?, self.last_number + 1);
        let tag = client::envelope(number, method, wants_reply).to_tag();
        (client.has_room() && tagged.send_reserved_directly(index, tag, len, write)).then(|| {
            client.count_launch();
            self.last_number = number;
            number
        })
    }

    /// Takes the first frame if it is the short reply to that call.
    #[inline(always)]
    pub fn take_reply_directly(
        &mut self,
        tagged: &mut Tagged,
        index: u32,
        frames: &mut impl WholeFrames,
        number: u64,
    ) -> Option<Vec<u8>> {
        let is_it = |tag| (Envelope::from_tag(tag) == Some(Envelope::Reply { number })).then_some(());
        tagged.receive_for_calls_directly(index, frames, &mut self.spare, is_it).map(|((), bytes)| bytes)
    }

    /// Makes the operation for a call that has left [directly](Self::call_directly).
    pub fn await_reply(&mut self, tagged: &mut Tagged, peer: PeerId, method: u32, number: u64, owner: Owner) -> OpId {
        grown(&mut self.clients, peer.index).register(tagged, peer, (number, method, true), owner)
    }

    pub fn begin(&mut self, cx: &mut Context<'_, impl Host>, call: Outgoing<'_>, owner: Owner) -> OpId {
        self.last_number += 1;
        let index = call.peer.index;
        let id = grown(&mut self.clients, index).begin(cx, &mut self.transfers, self.last_number, call, owner);
        self.advance(cx, index);
        id
    }

    /// Ends a pending call at once. It is not sent if it has not left, and its reply is refused.
    pub fn give_up(&mut self, cx: &mut Context<'_, impl Host>, id: OpId, why: Error) {
        if let Some(Status { peer, tag, .. }) = cx.tagged.ops.pending_call(id) {
            grown(&mut self.clients, peer.index).give_up(cx.tagged, &mut self.transfers, tag.data, why);
            self.advance(cx, peer.index);
        }
    }
}

/// The server's side.
impl Rpc {
    /// Whether [`take`](Self::take) may find a call.
    #[inline]
    pub fn has_calls(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The oldest call of the peer whose turn it is.
    pub fn take(&mut self, cx: &mut Context<'_, impl Host>) -> Option<Taken> {
        loop {
            let index = self.ready.pop_front()?;
            self.servers[index as usize].is_listed = false;
            if let Some(taken) = self.take_from(cx, index) {
                return Some(taken);
            }
        }
    }

    pub fn take_from(&mut self, cx: &mut Context<'_, impl Host>, index: u32) -> Option<Taken> {
        let taken = self.servers.get_mut(index as usize)?.take(cx.tagged, index);
        self.advance(cx, index);
        taken
    }

    /// Takes the first frame if it is a short call that [`take`](Self::take) would give next.
    #[inline(always)]
    pub fn take_directly(&mut self, tagged: &mut Tagged, index: u32, frames: &mut impl WholeFrames) -> Option<Taken> {
        self.servers.get_mut(index as usize)?.take_directly(tagged, index, frames, &mut self.spare)
    }

    /// Never waits. If the reply cannot be copied, the client is told that there is none.
    pub fn reply(&mut self, cx: &mut Context<'_, impl Host>, index: u32, number: u64, reply: Reply<'_>) -> Result<()> {
        let sent = server::send_reply(cx, &mut self.transfers, index, number, reply);
        self.advance(cx, index);
        sent
    }

    /// Drops the calls that wait, with no reply. It is for a close, or for a peer that has ended.
    pub fn discard_calls_from(&mut self, tagged: &mut Tagged, index: u32) {
        if let Some(server) = self.servers.get_mut(index as usize) {
            server.discard(tagged, &mut self.transfers, index);
        }
    }
}
