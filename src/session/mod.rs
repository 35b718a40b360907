//! A session carries one peer's frames over a series of links, so that none is lost, repeated or reordered.
//!
//! Each direction is a *stream*: the headers and payloads of its frames, end to end. A *position* is a count of its bytes.
//! `Ack` and `Rest` headers are the session's own, and are not part of the stream.
//!
//! When a link breaks, each side stores what it still brings, and states its position. The other *replays* what it has
//! kept from there on. Only then do both take up the new link. If a frame was under way, the payload that its sender had
//! not copied follows there as a `Rest`.

#![forbid(unsafe_code)]

mod incoming;
mod kept;
mod outgoing;

use core::time::Duration;

use self::{incoming::Incoming, outgoing::Outgoing};
pub(crate) use outgoing::Unacknowledged;

use crate::{
    Error, Result,
    buffer::{Buffer, Span},
    wire::{Header, Inbox, Kind, LastFrame, Sent, Sink, WHOLE_FRAME},
};

/// What is left unacknowledged is acknowledged after about this long, and spare memory is freed.
const IDLE: Duration = Duration::from_secs(1);

/// An `Ack` that leaves with another frame costs no system call. Those go this much more often, so that the peer's copies
/// stay in its cache.
const FREE_ACKS: u64 = 64;

#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    /// No frame begins while this many bytes are kept.
    pub window: usize,
    /// An acknowledgement is due after this many bytes. It is less than the window.
    pub acknowledge_every: usize,
    /// The most bytes that one call copies. A frame that must be delivered whole has no more.
    pub quantum: usize,
    /// A longer eager payload is worth lending.
    pub longest_copy: usize,
    /// The most bytes that are stored for a program that makes no call.
    pub stored: usize,
}

impl Bounds {
    /// The store has room for a window and the longest frame, twice over.
    pub const USUAL: Self = Self {
        window: 16 << 20,
        acknowledge_every: 1 << 20,
        quantum: 1 << 20,
        longest_copy: 16 << 10,
        stored: 64 << 20,
    };
}

pub(crate) struct Session {
    outgoing: Outgoing,
    incoming: Incoming,
    acknowledge_every: u64,
    /// The position that the peer was last told.
    told: u64,
    /// Whether the next `Ack` asks for one in return.
    asks: bool,
    /// When it was last [tidied](Self::tidy), and how much had been taken in then.
    tidied: (Duration, u64),
}

/// On a link. `None` is one that has broken.
impl Session {
    /// A link `is_lossy` unless it can say, when it breaks, what its peer may lack.
    pub fn new(bounds: Bounds, is_lossy: bool) -> Self {
        Self {
            outgoing: Outgoing::new(bounds, is_lossy),
            incoming: Incoming::new(bounds.stored),
            acknowledge_every: bounds.acknowledge_every as u64,
            told: 0,
            asks: false,
            tidied: (Duration::ZERO, 0),
        }
    }

    /// As [`Sink::send`].
    #[inline]
    pub fn send(
        &mut self,
        link: Option<&mut impl Sink>,
        header: Header,
        payload: Span<'_>,
        progress: &mut usize,
    ) -> Sent {
        let Some(link) = link else { return self.outgoing.send_without_link(progress) };
        if *progress == 0 && self.incoming.taken() - self.told >= self.acknowledge_every / FREE_ACKS {
            return self.send_behind_ack(link, header, payload, progress);
        }
        self.outgoing.send(link, header, payload, progress)
    }

    #[inline(never)]
    fn send_behind_ack(
        &mut self,
        link: &mut impl Sink,
        header: Header,
        payload: Span<'_>,
        progress: &mut usize,
    ) -> Sent {
        let rides_along = self.outgoing.is_lossy() && payload.len() <= WHOLE_FRAME && link.put_ahead(self.ack());
        if !rides_along {
            self.acknowledge(link);
        }
        let sent = self.outgoing.send(link, header, payload, progress);
        if !self.outgoing.is_lossy() || (rides_along && sent != Sent::Blocked) {
            self.told = self.incoming.taken();
        }
        sent
    }

    /// As [`Sink::lend`]. It holds the payload until the ticket in its answer is delivered, or it [gives up](Self::give_up).
    pub fn lend(
        &mut self,
        link: Option<&mut impl Sink>,
        header: Header,
        payload: Buffer,
        progress: &mut usize,
    ) -> Sent {
        let Some(link) = link else { return self.outgoing.send_without_link(progress) };
        self.acknowledge(link);
        self.outgoing.lend(link, header, payload, progress)
    }

    /// Must be called again and again while a ticket waits.
    #[inline]
    pub fn copy_lent(&mut self) {
        self.outgoing.copy_lent();
    }

    pub fn delivered(&self, link: Option<&impl Sink>) -> u64 {
        self.outgoing.delivered(link)
    }

    /// Has `poll` pass a link's frames on to `inbox`. What is [stored](Self::deliver_stored) must have gone first.
    #[inline]
    pub fn receive<I: Inbox, R, E: From<Error>>(
        &mut self,
        inbox: &mut I,
        poll: impl FnOnce(&mut incoming::Counting<'_, I>) -> Result<R, E>,
    ) -> Result<R, E> {
        let polled = poll(&mut self.incoming.counting(inbox));
        if let Some(position) = self.incoming.acknowledged.take() {
            self.outgoing.release(position)?;
        }
        polled
    }

    /// True if there was anything.
    #[inline]
    pub fn deliver_stored(&mut self, inbox: &mut impl Inbox) -> Result<bool> {
        self.incoming.deliver_stored(inbox)
    }

    /// Sends an `Ack` if one is due. True if that has to wait.
    #[inline]
    pub fn acknowledge(&mut self, link: &mut impl Sink) -> bool {
        let is_due = self.incoming.taken() - self.told >= self.acknowledge_every || self.incoming.owes_ack;
        is_due && self.outgoing.is_lossy() && !self.send_ack(link)
    }

    fn ack(&self) -> Header {
        Header::new(Kind::Ack, 0, self.incoming.taken(), 0)
    }

    #[inline(never)]
    fn send_ack(&mut self, link: &mut impl Sink) -> bool {
        let header = self.ack().with_option(self.asks);
        let is_sent = !self.outgoing.is_mid_frame() && link.send(header, [][..].into(), &mut 0) != Sent::Blocked;
        if is_sent {
            (self.told, self.incoming.owes_ack, self.asks) = (self.incoming.taken(), false, false);
        }
        is_sent
    }

    /// Has the peer acknowledge all that has been sent, as soon as it has taken that in.
    pub fn ask_for_ack(&mut self) {
        (self.incoming.owes_ack, self.asks) = (true, true);
    }

    /// How many bytes are kept for lack of an acknowledgement.
    pub fn kept(&self) -> usize {
        self.outgoing.kept()
    }

    pub fn is_window_full(&self) -> bool {
        self.outgoing.is_window_full()
    }

    /// Lets both sides free what an idle session holds. [`acknowledge`](Self::acknowledge) should follow. True if there
    /// is more to do later.
    pub fn tidy(&mut self, now: Duration) -> bool {
        let is_untold = self.outgoing.is_lossy() && self.told < self.incoming.taken();
        if now.saturating_sub(self.tidied.0) < IDLE {
            return is_untold || self.outgoing.has_spare_memory();
        }
        let is_idle = std::mem::replace(&mut self.tidied, (now, self.incoming.taken())).1 == self.incoming.taken();
        self.incoming.owes_ack |= is_untold && is_idle;
        self.outgoing.free_spare_memory() | (is_untold && !is_idle)
    }

    /// The same frames, as the link must be given them.
    pub fn last_frames(&self, frames: &[LastFrame]) -> Vec<LastFrame> {
        frames.iter().filter_map(|frame| self.outgoing.as_link_has_it(frame)).collect()
    }
}

/// Between two links.
impl Session {
    /// Takes what a link brings that is no longer in use.
    pub fn store(&mut self) -> impl Inbox {
        self.incoming.store()
    }

    /// Whether the peer's last frame is among those that are stored.
    pub fn has_goodbye(&self) -> bool {
        self.incoming.has_goodbye()
    }

    /// The link is no longer in use. One that is not lossy says what it has left `unacknowledged`.
    pub fn link_broke(&mut self, link: &impl Sink, unacknowledged: Option<Unacknowledged>) {
        self.outgoing.link_broke(link, unacknowledged);
    }

    /// Whether an earlier link has finished the latest frame, which only [`send`](Self::send) can report.
    pub fn has_unreported_frame(&self) -> bool {
        self.outgoing.has_unreported_frame()
    }

    /// How much of the peer's stream is here.
    pub fn position(&self) -> u64 {
        self.incoming.position()
    }

    /// Up to `most` bytes for a peer that is at `position`. None once it needs no more.
    pub fn replay(&self, position: u64, most: usize) -> Result<Vec<u8>> {
        self.outgoing.replay(position, most)
    }

    pub fn replayed(&mut self, bytes: &[u8]) -> Result<()> {
        self.incoming.append(bytes.into())
    }

    /// Takes up a new link. The peer has had all of the replay, which ended at `position`.
    pub fn link_made(&mut self, position: u64, is_lossy: bool) {
        self.outgoing.link_made(position, is_lossy);
        self.incoming.owes_ack = true;
    }

    /// There will be no other link. A frame that the last one took whole counts as sent, as it does with no session.
    pub fn give_up(&mut self) {
        self.outgoing.give_up();
    }
}
