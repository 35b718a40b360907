//! The stream that arrives: counted on its way to the protocol, or stored until the program's next call.

use crate::{
    Error, ErrorKind, Result,
    buffer::{Room, Span},
    log::Size,
    wire::{Header, Inbox, Kind, WHOLE_FRAME, WholeFrames},
};

#[derive(Default)]
pub(super) struct Incoming {
    /// How much of the stream the protocol has.
    taken: u64,
    /// How much of the current payload it lacks.
    remaining: usize,
    /// The bytes that follow.
    stored: Vec<u8>,
    most_stored: usize,
    /// The peer's last frame. It comes after the stored bytes, even if those end within another.
    goodbye: Option<(Header, Vec<u8>)>,
    /// The position in the latest `Ack`.
    pub acknowledged: Option<u64>,
    pub owes_ack: bool,
}

impl Incoming {
    pub fn new(most_stored: usize) -> Self {
        Self { most_stored, ..Self::default() }
    }

    #[inline]
    pub fn taken(&self) -> u64 {
        self.taken
    }

    pub fn position(&self) -> u64 {
        self.taken + self.stored.len() as u64
    }

    pub fn has_goodbye(&self) -> bool {
        self.goodbye.is_some()
    }

    #[inline]
    pub fn counting<'a, I>(&'a mut self, inbox: &'a mut I) -> Counting<'a, I> {
        Counting { stream: self, inbox }
    }

    pub fn store(&mut self) -> Store<'_> {
        Store(self)
    }

    pub fn append(&mut self, bytes: Span<'_>) -> Result<()> {
        if self.stored.len() + bytes.len() > self.most_stored {
            let most = Size(self.most_stored as u64);
            let message =
                format!("was given up: its broken links have left more than {most} for this program's next call");
            return Err(Error::new(ErrorKind::Reset, message));
        }
        bytes.append_to(&mut self.stored);
        Ok(())
    }

    #[inline]
    pub fn deliver_stored(&mut self, inbox: &mut impl Inbox) -> Result<bool> {
        if self.stored.is_empty() && self.goodbye.is_none() { Ok(false) } else { self.parse_stored(inbox) }
    }

    /// A replay that was cut short may leave part of a header, or of a frame that must be delivered whole.
    #[cold]
    fn parse_stored(&mut self, inbox: &mut impl Inbox) -> Result<bool> {
        let stored = std::mem::take(&mut self.stored);
        let mut rest = &stored[..];
        let piece = rest.split_off(..self.remaining.min(rest.len())).unwrap_or_default();
        if !piece.is_empty() {
            self.counting(inbox).more(piece.into())?;
        }
        while let Some((header, after)) = rest.split_first_chunk() {
            let header = Header::from_bytes(header);
            if after.len() < header.len() && header.len() <= WHOLE_FRAME {
                break;
            }
            let piece;
            (piece, rest) = after.split_at(header.len().min(after.len()));
            self.counting(inbox).stream_frame(header, piece.into())?;
        }
        self.stored = rest.to_vec();
        self.goodbye.take().map_or(Ok(()), |(header, payload)| inbox.frame(header, payload[..].into()))?;
        Ok(rest.len() < stored.len())
    }
}

/// Stands between a link and the protocol.
pub(crate) struct Counting<'a, I> {
    stream: &'a mut Incoming,
    inbox: &'a mut I,
}

impl<I: Inbox> Counting<'_, I> {
    #[inline]
    fn stream_frame(&mut self, header: Header, first: Span<'_>) -> Result<()> {
        self.stream.taken += (Header::LEN + first.len()) as u64;
        self.stream.remaining = header.len() - first.len();
        self.inbox.frame(header, first)
    }

    #[inline]
    fn is_between_frames(&self) -> bool {
        self.stream.remaining == 0 && self.stream.stored.is_empty()
    }

    /// A link that came after a stored one may disagree with it.
    #[inline]
    fn count(&mut self, len: usize) -> Result<()> {
        self.stream.remaining = self.stream.remaining.checked_sub(len).ok_or_else(out_of_step)?;
        self.stream.taken += len as u64;
        Ok(())
    }
}

impl<I: Inbox> Inbox for Counting<'_, I> {
    #[inline(always)]
    fn take_expected(&mut self, frames: &mut impl WholeFrames) -> bool {
        self.is_between_frames() && self.inbox.take_expected(&mut Counted { frames, taken: &mut self.stream.taken })
    }

    #[inline]
    fn frame(&mut self, header: Header, first: Span<'_>) -> Result<()> {
        match header.kind() {
            Some(Kind::Ack) if header.len() == 0 => {
                self.stream.acknowledged = Some(header.arguments().0);
                self.stream.owes_ack |= header.option();
                Ok(())
            }
            Some(Kind::Rest) if header.len() != self.stream.remaining => Err(out_of_step()),
            Some(Kind::Rest) if first.len() == 0 => Ok(()),
            Some(Kind::Rest) => self.more(first),
            Some(Kind::Disconnect) if first.len() == header.len() => self.inbox.frame(header, first),
            _ if self.is_between_frames() => self.stream_frame(header, first),
            _ => Err(out_of_step()),
        }
    }

    fn more(&mut self, piece: Span<'_>) -> Result<()> {
        self.count(piece.len()).and_then(|()| self.inbox.more(piece))
    }

    fn room(&mut self) -> Option<Room<'_>> {
        self.inbox.room()
    }

    fn filled(&mut self, len: usize) -> Result<()> {
        self.count(len).and_then(|()| self.inbox.filled(len))
    }

    #[inline]
    fn is_sated(&self) -> bool {
        self.inbox.is_sated()
    }
}

struct Counted<'a, F> {
    frames: &'a mut F,
    taken: &'a mut u64,
}

impl<F: WholeFrames> WholeFrames for Counted<'_, F> {
    #[inline(always)]
    fn take_first<R>(&mut self, take: impl FnOnce(Header, Span<'_>) -> Option<R>) -> Option<R> {
        self.frames.take_first(
            #[inline(always)]
            |header, payload| take(header, payload).inspect(|_| *self.taken += (Header::LEN + payload.len()) as u64),
        )
    }
}

/// Stands in for the protocol. What it stores is checked when that is delivered.
pub(super) struct Store<'a>(&'a mut Incoming);

impl Inbox for Store<'_> {
    fn frame(&mut self, header: Header, first: Span<'_>) -> Result<()> {
        match header.kind() {
            Some(Kind::Ack) if header.len() == 0 => Ok(()),
            Some(Kind::Rest) => self.more(first),
            Some(Kind::Bye | Kind::Disconnect) if first.len() == header.len() => {
                first.append_to(&mut self.0.goodbye.insert((header, Vec::new())).1);
                Ok(())
            }
            _ => self.more(header.to_bytes()[..].into()).and_then(|()| self.more(first)),
        }
    }

    fn more(&mut self, piece: Span<'_>) -> Result<()> {
        self.0.append(piece)
    }

    fn room(&mut self) -> Option<Room<'_>> {
        None
    }

    fn filled(&mut self, _: usize) -> Result<()> {
        Err(out_of_step())
    }

    fn is_sated(&self) -> bool {
        false
    }
}

#[cold]
fn out_of_step() -> Error {
    Error::protocol("its frames do not go on where its last link broke")
}
