//! The reading half of a TCP link.

use std::io;

use super::{FILLER, mark_for};
use crate::{
    Error, Result,
    buffer::{Room, Span},
    sys::Socket,
    tls::Session,
    transport::Fault,
    wire::{Header, Inbox, WHOLE_FRAME, WholeFrames},
};

const SCRATCH_LEN: usize = 256 << 10;
/// Payloads longer than this are read straight into their buffer.
const LONG_PAYLOAD: usize = 16 << 10;
/// How much to read into the scratch buffer when a long payload is likely to come next.
const PEEK_LEN: usize = 2048;
const _: () = assert!(PEEK_LEN > Header::LEN + WHOLE_FRAME);

/// Where the bytes come from. The fuzzer supplies its own.
pub(crate) trait Stream {
    fn read(&self, bytes: &mut [u8]) -> io::Result<usize>;
    fn read_scattered(&self, parts: [Room<'_>; 2]) -> io::Result<usize>;
}

impl Stream for Socket {
    #[inline]
    fn read(&self, bytes: &mut [u8]) -> io::Result<usize> {
        self.read(bytes)
    }

    fn read_scattered(&self, parts: [Room<'_>; 2]) -> io::Result<usize> {
        self.read_scattered(parts)
    }
}

#[derive(Default)]
pub(crate) struct ReadHalf {
    /// The start of a header, or of a frame that must be delivered whole.
    carried: Vec<u8>,
    /// Payload bytes of the current frame that are still to come.
    remaining: usize,
    last_was_long: bool,
    pub bytes_read: u64,
}

impl ReadHalf {
    pub fn poll(&mut self, socket: &impl Stream, inbox: &mut impl Inbox, scratch: &mut Vec<u8>) -> Result<bool, Fault> {
        if scratch.is_empty() {
            *scratch = vec![0; SCRATCH_LEN];
        }
        let was_between_frames = self.remaining == 0;
        let moved = self.read(socket, inbox, scratch)?;
        // The rest of a payload is usually there already when its header is.
        if was_between_frames && self.remaining > 0 {
            self.read(socket, inbox, scratch)?;
        }
        Ok(moved)
    }

    fn read(&mut self, socket: &impl Stream, inbox: &mut impl Inbox, scratch: &mut [u8]) -> Result<bool, Fault> {
        let carried = self.carried.len();
        let room = if self.remaining > 0 && self.last_was_long { inbox.room() } else { None };
        let direct = room.as_ref().map_or(0, |room| room.len());
        let is_peek = self.last_was_long && (self.remaining == 0 || direct == self.remaining);
        let scratch = if is_peek { &mut scratch[..PEEK_LEN] } else { scratch };
        let result = match room {
            Some(room) => socket.read_scattered([room, (&mut *scratch).into()]),
            None => socket.read(&mut scratch[carried..]),
        };
        let Some(len) = self.count(result)? else { return Ok(false) };
        let direct = direct.min(len);
        if direct > 0 {
            self.remaining -= direct;
            inbox.filled(direct)?;
        }
        scratch[..carried].copy_from_slice(&self.carried);
        self.parse(&scratch[..carried + len - direct], inbox)?;
        Ok(true)
    }

    /// As [`poll`](Self::poll), on an encrypted connection. It leaves no whole record behind, which no descriptor would
    /// announce.
    #[inline(never)]
    pub fn poll_through(
        &mut self,
        session: &mut Session,
        socket: &impl Stream,
        inbox: &mut impl Inbox,
        scratch: &mut Vec<u8>,
    ) -> Result<bool, Fault> {
        scratch.resize(SCRATCH_LEN, 0);
        let Some(len) = self.count(socket.read(scratch))? else { return Ok(false) };
        session.open(&scratch[..len], |plain| match &self.carried[..] {
            [] => self.parse(plain, inbox),
            carried => self.parse(&[carried, plain].concat(), inbox),
        })?;
        Ok(true)
    }

    /// `None` if the read found nothing.
    #[inline(always)]
    fn count(&mut self, read: io::Result<usize>) -> Result<Option<usize>, Fault> {
        match read {
            Ok(0) => Err(Fault::Lost(None)),
            Ok(len) => {
                self.bytes_read += len as u64;
                Ok(Some(len))
            }
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => Ok(None),
            Err(error) => Err(Fault::Lost(Some(error))),
        }
    }

    fn parse(&mut self, mut bytes: &[u8], inbox: &mut impl Inbox) -> Result<()> {
        if self.remaining > 0 && !bytes.is_empty() {
            let piece;
            (piece, bytes) = bytes.split_at(self.remaining.min(bytes.len()));
            self.remaining -= piece.len();
            inbox.more(piece.into())?;
        }
        self.pass_expected(&mut bytes, inbox);
        while let Some((header, rest)) = bytes.split_first_chunk() {
            let header = Header::from_bytes(header);
            if header.mark() != mark_for(header) {
                return Err(Error::protocol("the bytes on its connection are not a frame, or changed on the way"));
            }
            if header.with_mark(0) == FILLER {
                bytes = rest;
                continue;
            }
            if rest.len() < header.len() && header.len() <= WHOLE_FRAME {
                break;
            }
            let piece;
            (piece, bytes) = rest.split_at(header.len().min(rest.len()));
            self.remaining = header.len() - piece.len();
            self.last_was_long = header.len() > LONG_PAYLOAD;
            inbox.frame(header, piece.into())?;
            self.pass_expected(&mut bytes, inbox);
        }
        self.carried.clear();
        self.carried.extend_from_slice(bytes);
        Ok(())
    }

    #[inline(never)]
    fn pass_expected(&mut self, bytes: &mut &[u8], inbox: &mut impl Inbox) {
        if !bytes.is_empty() && inbox.take_expected(&mut Unparsed(bytes)) {
            self.last_was_long = false;
        }
    }
}

/// Bytes that start with a frame.
struct Unparsed<'a, 'b>(&'a mut &'b [u8]);

/// Long frames are left to the parser, which learns from them how to read next.
impl WholeFrames for Unparsed<'_, '_> {
    #[inline(always)]
    fn take_first<R>(&mut self, take: impl FnOnce(Header, Span<'_>) -> Option<R>) -> Option<R> {
        let (header, rest) = self.0.split_first_chunk()?;
        let header = Header::from_bytes(header);
        let (payload, rest) = rest.split_at_checked(header.len())?;
        let is_plain = header.len() <= LONG_PAYLOAD && header.mark() == mark_for(header);
        is_plain.then(|| take(header, payload.into()))?.inspect(|_| *self.0 = rest)
    }
}
