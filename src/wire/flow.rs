//! The contract between the protocol and a link.

use std::sync::Arc;

use super::{FileOffer, Header};
use crate::{
    Result,
    buffer::{Room, Span},
    memory::pool::{BorrowedFile, PoolFile, Returns},
};

/// A link takes a payload of up to this many bytes whole or not at all, and delivers it in one piece.
pub(crate) const WHOLE_FRAME: usize = 1024;

/// The most bytes of a reason for disconnecting. Every link can carry this much past whatever fills it.
pub(crate) const LONGEST_REASON: usize = 256;

/// A frame that must still cross a link that is ending: its header, its payload, and the link's note of its progress.
pub(crate) type LastFrame = (Header, Vec<u8>, usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sent {
    /// The frame will arrive with no further call.
    Delivered,
    /// The link has its own copy. The frame counts as delivered once [`Sink::delivered`] reaches this ticket.
    Buffered(u64),
    /// There is no room. If `progress` is not 0 the frame is begun, and must be the next to be offered.
    Blocked,
}

/// What became of the puts and gets that a NIC had been given when its link broke. They count from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Interruption {
    /// This many are done.
    pub done: u64,
    /// If the next is a put, this many of its bytes have taken effect.
    pub written: usize,
    /// The puts up to this one may have taken effect or not, because the peer's NIC has not said how far it came.
    pub unknown: u64,
}

/// The sending half of a link.
pub(crate) trait Sink {
    /// `progress` starts at 0, and is the link's own note of how far it has come with this frame.
    fn send(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent;

    /// As [`send`](Self::send), for a payload that stays in place until the ticket in the answer has been delivered, or the
    /// link has ended. Until then the link may do without a copy.
    #[inline(always)]
    fn lend(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        self.send(header, payload, progress)
    }

    /// Has a frame with no payload leave in one write with the next [whole](WHOLE_FRAME) one, in place of any that waits
    /// for that. False if the link cannot.
    fn put_ahead(&mut self, _: Header) -> bool {
        false
    }

    /// How many of `wanted` bytes the next data frame should carry. 0 if it must wait, and let other frames pass.
    fn room_for_data(&mut self, wanted: usize) -> usize {
        wanted
    }

    /// The highest ticket that has been delivered.
    fn delivered(&self) -> u64;

    /// Whether a large payload would go faster if the receiver read it from this process's memory.
    fn is_narrow(&self) -> bool;

    /// Passes a file of the pool to the peer. Gives its inode, and the words by which the peer gives buffers back. `None`
    /// if the link cannot do that now.
    fn pass_file(&mut self, _: &PoolFile) -> Option<(u64, Returns)> {
        None
    }
}

/// The frames at the front of a link, as far as each lies there in one piece.
pub(crate) trait WholeFrames {
    /// Offers the first, which stays in the link if `take` gives `None`.
    fn take_first<R>(&mut self, take: impl FnOnce(Header, Span<'_>) -> Option<R>) -> Option<R>;

    /// Offers some of them in turn. The first that is refused stays in the link.
    #[inline(always)]
    fn take_while(&mut self, mut take: impl FnMut(Header, Span<'_>) -> bool) {
        while self
            .take_first(
                #[inline(always)]
                |header, payload| take(header, payload).then_some(()),
            )
            .is_some()
        {}
    }
}

/// Where a link puts what it receives. An error ends the link.
pub(crate) trait Inbox {
    /// A shortcut for [`frame`](Self::frame), between frames: takes those that need no thought. True if there were any.
    fn take_expected(&mut self, _: &mut impl WholeFrames) -> bool {
        false
    }

    /// A frame starts. `first` is its payload, or the start of it.
    fn frame(&mut self, header: Header, first: Span<'_>) -> Result<()>;

    /// The payload goes on.
    fn more(&mut self, piece: Span<'_>) -> Result<()>;

    /// The place for the payload's next bytes, for a link that can put them there itself. `None` if they are not
    /// wanted.
    fn room(&mut self) -> Option<Room<'_>>;

    /// As [`room`](Self::room), if a plain copy is as good there as one by [`more`](Self::more).
    fn plain_room(&mut self) -> Option<Room<'_>> {
        None
    }

    /// The link has written this many bytes to [`room`](Self::room), or passed them over if there was none.
    fn filled(&mut self, len: usize) -> Result<()>;

    /// A link that can pass files calls this after each frame. If that offered one, `map` gets it, or says why this
    /// process cannot.
    fn take_file(&mut self, _map: impl FnOnce(FileOffer) -> Result<Arc<BorrowedFile>, String>) {}

    /// How many payload bytes it has been given.
    fn bytes_taken(&self) -> usize {
        0
    }

    /// Whether the last waiting receive has just been served. Further frames are better left in the link, where the
    /// next receive can take them with one copy.
    fn is_sated(&self) -> bool;
}
