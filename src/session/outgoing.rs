//! The stream that leaves.
//!
//! On a lossy link each frame is copied once the link has it, and only as far as it has not been acknowledged by then. It
//! counts as blocked until that is done, so its payload stays in place. A long eager payload may be *lent* instead. It is
//! then copied only when there is nothing to send, so in a stream most are acknowledged first.

use super::{Bounds, kept::Kept};
use crate::{
    Error, ErrorKind, Result,
    buffer::{Buffer, Span},
    wire::{Header, Kind, LastFrame, Sent, Sink},
};

/// What the peer may lack of all that a link was given.
#[derive(Default)]
pub(crate) struct Unacknowledged {
    pub bytes: Vec<u8>,
    /// How much of a begun frame's payload follows those.
    pub unsent: usize,
}

/// How far the latest frame has come.
#[derive(Clone, Copy)]
enum Stage {
    Done,
    /// The link is taking the frame, or a `Rest` of this many bytes. `progress` is the link's own note.
    Sending {
        rest: Option<usize>,
        progress: usize,
    },
    /// The link has given this answer.
    Copying(Sent),
}

pub(super) struct Outgoing {
    bounds: Bounds,
    is_lossy: bool,
    kept: Kept,
    /// The position at which the latest frame ends.
    end: u64,
    stage: Stage,
    /// Each link counts its tickets from 0. The session's count on from this.
    first_ticket: u64,
    last_ticket: u64,
    /// What the last link had delivered when it broke.
    delivered: u64,
    /// Whether a frame has moved since [`copy_lent`](Self::copy_lent) was last called.
    has_moved: bool,
}

impl Outgoing {
    pub fn new(bounds: Bounds, is_lossy: bool) -> Self {
        let (kept, end, first_ticket, last_ticket, delivered, has_moved) = Default::default();
        Self { bounds, is_lossy, kept, end, stage: Stage::Done, first_ticket, last_ticket, delivered, has_moved }
    }

    #[inline]
    pub fn is_lossy(&self) -> bool {
        self.is_lossy
    }

    pub fn kept(&self) -> usize {
        self.kept.len()
    }

    #[inline]
    pub fn is_window_full(&self) -> bool {
        self.kept.len() >= self.bounds.window && matches!(self.stage, Stage::Done)
    }

    pub fn is_mid_frame(&self) -> bool {
        matches!(self.stage, Stage::Sending { progress: 1.., .. })
    }

    /// `progress` counts the calls that have moved the frame on.
    #[inline]
    pub fn send(&mut self, link: &mut impl Sink, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        if *progress > 0 {
            let sent = self.go_on(link, header, payload, progress);
            return if sent == Sent::Blocked { sent } else { self.copy(sent, payload) };
        }
        let mut links_progress = 0;
        let sent = if self.is_window_full() { Sent::Blocked } else { link.send(header, payload, &mut links_progress) };
        if sent == Sent::Blocked && links_progress == 0 {
            return sent;
        }
        self.end += (Header::LEN + payload.len()) as u64;
        if self.is_lossy {
            self.kept.append(header.to_bytes()[..].into());
        }
        *progress = 1;
        if sent == Sent::Blocked {
            self.stage = Stage::Sending { rest: None, progress: links_progress };
            return sent;
        }
        let sent = self.renumber(sent);
        if self.is_worth_lending(header) {
            self.stage = Stage::Copying(sent);
            return Sent::Blocked;
        }
        self.copy(sent, payload)
    }

    #[inline]
    fn is_worth_lending(&self, header: Header) -> bool {
        header.len() > self.bounds.longest_copy && self.is_lossy && header.is_users_eager()
    }

    /// As [`send`](Self::send). It holds the payload until the ticket in its answer is delivered.
    pub fn lend(&mut self, link: &mut impl Sink, header: Header, payload: Buffer, progress: &mut usize) -> Sent {
        let bytes = payload.span_at(0, usize::MAX);
        if !self.is_worth_lending(header) {
            return self.send(link, header, bytes, progress);
        }
        if *progress == 0 {
            self.send(link, header, bytes, progress);
            if !matches!(self.stage, Stage::Copying(_)) {
                return Sent::Blocked;
            }
        }
        let (sent, lacking) = (self.go_on(link, header, bytes, progress), (self.end - self.kept.end()) as usize);
        if sent == Sent::Blocked {
            return sent;
        }
        self.stage = Stage::Done;
        if lacking == 0 {
            return sent;
        }
        // A link that has delivered this frame has delivered all before it, so its later tickets can move up by one.
        if sent == Sent::Delivered {
            (self.first_ticket, self.last_ticket) = (self.first_ticket + 1, self.last_ticket + 1);
        }
        self.kept.append_lent(payload, lacking, self.last_ticket);
        Sent::Buffered(self.last_ticket)
    }

    /// Copies some of what is lent, unless there has been better to do.
    #[inline]
    pub fn copy_lent(&mut self) {
        let mut copied = 0;
        if self.kept.oldest_loan().is_some() && !std::mem::take(&mut self.has_moved) {
            while copied < self.bounds.quantum
                && let len @ 1.. = self.kept.copy_lent()
            {
                copied += len;
            }
        }
    }

    /// Gives the link's answer to a frame that is begun.
    #[inline(never)]
    fn go_on(&mut self, link: &mut impl Sink, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        let sent = match &mut self.stage {
            Stage::Sending { rest, progress: links_progress } => {
                let (before, (header, part)) = (*links_progress, rest_of(header, payload, *rest));
                let sent = link.send(header, part, links_progress);
                if sent == Sent::Blocked {
                    *progress += usize::from(*links_progress != before);
                    self.has_moved |= *links_progress != before;
                    return sent;
                }
                self.renumber(sent)
            }
            Stage::Copying(sent) => *sent,
            Stage::Done => unreachable!("a frame that has left is not offered again"),
        };
        (*progress, self.has_moved) = (*progress + 1, true);
        sent
    }

    /// Whether the latest frame needs no more of any link, and still counts as blocked.
    pub fn has_unreported_frame(&self) -> bool {
        matches!(self.stage, Stage::Copying(_)) && self.kept.end() == self.end
    }

    /// Nothing is added to what is kept, because the replay may be over.
    #[cold]
    pub fn send_without_link(&mut self, progress: &mut usize) -> Sent {
        match self.stage {
            Stage::Copying(sent) if *progress > 0 && self.has_unreported_frame() => {
                self.stage = Stage::Done;
                sent
            }
            _ => Sent::Blocked,
        }
    }

    #[inline]
    fn renumber(&mut self, sent: Sent) -> Sent {
        let Sent::Buffered(ticket) = sent else { return sent };
        self.last_ticket = self.first_ticket + ticket;
        Sent::Buffered(self.last_ticket)
    }

    #[inline]
    fn copy(&mut self, sent: Sent, payload: Span<'_>) -> Sent {
        if self.is_lossy {
            let lacking = (self.end - self.kept.end()) as usize;
            self.kept.append(payload.part(payload.len() - lacking, self.bounds.quantum));
            if lacking > self.bounds.quantum {
                self.stage = Stage::Copying(sent);
                return Sent::Blocked;
            }
        }
        self.stage = Stage::Done;
        sent
    }

    pub fn delivered(&self, link: Option<&impl Sink>) -> u64 {
        let delivered = link.map_or(self.delivered, |link| self.first_ticket + link.delivered());
        self.kept.oldest_loan().map_or(delivered, |ticket| delivered.min(ticket - 1))
    }

    pub fn release(&mut self, position: u64) -> Result<()> {
        if !self.is_lossy {
            return Err(Error::protocol("it sent an acknowledgement on a link that has none"));
        }
        self.check(position).map(|()| self.kept.release(position))
    }

    fn check(&self, position: u64) -> Result<()> {
        if position > self.end {
            return Err(Error::protocol(format_args!("it says that it has {position} bytes of {}", self.end)));
        }
        Ok(())
    }

    pub fn has_spare_memory(&self) -> bool {
        self.kept.has_spare_memory()
    }

    /// True if some is left.
    pub fn free_spare_memory(&mut self) -> bool {
        self.kept.free_spare_memory();
        self.has_spare_memory()
    }

    /// `None` for a begun frame of which the link needs no more.
    pub fn as_link_has_it(&self, (header, payload, progress): &LastFrame) -> Option<LastFrame> {
        let (rest, progress) = match self.stage {
            _ if *progress == 0 => (None, 0),
            Stage::Sending { rest, progress } => (rest, progress),
            _ => return None,
        };
        let (header, part) = rest_of(*header, payload[..].into(), rest);
        Some((header, payload[payload.len() - part.len()..].to_vec(), progress))
    }

    pub fn link_broke(&mut self, link: &impl Sink, unacknowledged: Option<Unacknowledged>) {
        self.delivered = self.first_ticket + link.delivered();
        let Some(Unacknowledged { bytes, unsent }) = unacknowledged else { return };
        let unsent = if let Stage::Sending { rest: Some(rest), progress: 0 } = self.stage { rest } else { unsent };
        self.kept.release(self.end - (unsent + bytes.len()) as u64);
        self.kept.append(bytes[..].into());
        if self.kept.start() == self.end && !matches!(self.stage, Stage::Done) {
            self.stage = Stage::Copying(Sent::Delivered);
        }
    }

    pub fn replay(&self, position: u64, most: usize) -> Result<Vec<u8>> {
        self.check(position)?;
        if position < self.kept.start() {
            let lost = self.kept.start() - position;
            let message = format!("cannot resume its link: it lacks {lost} bytes that its side had acknowledged");
            return Err(Error::new(ErrorKind::Reset, message));
        }
        let mut bytes = Vec::new();
        self.kept.from(position).part(0, most).append_to(&mut bytes);
        Ok(bytes)
    }

    pub fn link_made(&mut self, position: u64, is_lossy: bool) {
        // What the peer has only stored still counts against the window, so that its store stays bounded.
        if !is_lossy || position > self.kept.end() {
            self.kept.release(position);
        }
        (self.is_lossy, self.first_ticket, self.delivered) = (is_lossy, self.last_ticket, self.last_ticket);
        self.stage = match (self.stage, (self.end - position) as usize) {
            (Stage::Done, _) => Stage::Done,
            (_, 0) => Stage::Copying(Sent::Delivered),
            (_, rest) => Stage::Sending { rest: Some(rest), progress: 0 },
        };
    }

    pub fn give_up(&mut self) {
        self.kept.release(self.end);
    }
}

fn rest_of(header: Header, payload: Span<'_>, rest: Option<usize>) -> (Header, Span<'_>) {
    rest.map_or((header, payload), |len| (Header::new(Kind::Rest, len, 0, 0), payload.part(payload.len() - len, len)))
}
