//! The latest bytes of a stream: copies, and payloads that are still lent.

use std::collections::VecDeque;

use crate::buffer::{Buffer, Span};

const CHUNK: usize = 64 << 10;

enum Bytes {
    Copy(Vec<u8>),
    /// With the ticket that must wait for it. The segments before it may have copies of its start.
    Lent(Buffer, u64),
}

struct Segment {
    end: u64,
    bytes: Bytes,
}

impl Segment {
    fn from(&self, position: u64) -> Span<'_> {
        let whole = match &self.bytes {
            Bytes::Copy(bytes) => bytes[..].into(),
            Bytes::Lent(buffer, _) => buffer.span_at(0, usize::MAX),
        };
        whole.part(whole.len() - (self.end - position) as usize, usize::MAX)
    }
}

#[derive(Default)]
pub(super) struct Kept {
    segments: VecDeque<Segment>,
    /// No segment before this one is lent.
    first_lent: usize,
    /// The latest to be freed is used first, as it may still be in the cache.
    spare: Vec<Vec<u8>>,
    start: u64,
    end: u64,
    /// How many segments are lent.
    lent: usize,
}

impl Kept {
    pub fn start(&self) -> u64 {
        self.start
    }

    #[inline]
    pub fn end(&self) -> u64 {
        self.end
    }

    #[inline]
    pub fn len(&self) -> usize {
        (self.end - self.start) as usize
    }

    #[inline]
    pub fn append(&mut self, bytes: Span<'_>) {
        match self.segments.back_mut() {
            Some(Segment { end, bytes: Bytes::Copy(last) }) if last.len() + bytes.len() <= last.capacity() => {
                bytes.append_to(last);
                self.end += bytes.len() as u64;
                *end = self.end;
            }
            _ => self.append_in_new_chunks(bytes),
        }
    }

    /// A new chunk has no more room to spare than what is kept already, so that an idle link holds little.
    #[inline(never)]
    fn append_in_new_chunks(&mut self, bytes: Span<'_>) {
        for offset in (0..bytes.len()).step_by(CHUNK) {
            let (piece, mut chunk) = (bytes.part(offset, CHUNK), self.spare.pop().unwrap_or_default());
            let is_after_loan = matches!(self.segments.back(), Some(Segment { bytes: Bytes::Lent(..), .. }));
            chunk.reserve_exact(piece.len().max(if is_after_loan { 0 } else { self.len().min(CHUNK) }));
            piece.append_to(&mut chunk);
            self.end += piece.len() as u64;
            self.segments.push_back(Segment { end: self.end, bytes: Bytes::Copy(chunk) });
        }
    }

    /// Appends the last `len` bytes of a payload, without copying them yet.
    pub fn append_lent(&mut self, payload: Buffer, len: usize, ticket: u64) {
        if self.lent == 0 {
            self.first_lent = self.segments.len();
        }
        (self.end, self.lent) = (self.end + len as u64, self.lent + 1);
        self.segments.push_back(Segment { end: self.end, bytes: Bytes::Lent(payload, ticket) });
    }

    /// The ticket of the oldest payload that is still lent.
    #[inline]
    pub fn oldest_loan(&self) -> Option<u64> {
        match self.segments.get(self.first_lent).filter(|_| self.lent > 0)?.bytes {
            Bytes::Lent(_, ticket) => Some(ticket),
            Bytes::Copy(_) => None,
        }
    }

    /// Copies the next piece of that payload, and says how long it was.
    pub fn copy_lent(&mut self) -> usize {
        let place = self.first_lent;
        let Some(lent) = self.segments.get(place).filter(|_| self.lent > 0) else { return 0 };
        let from = place.checked_sub(1).map_or(self.start, |before| self.segments[before].end);
        let (piece, mut chunk) = (lent.from(from).part(0, CHUNK), self.spare.pop().unwrap_or_default());
        chunk.reserve_exact(piece.len());
        piece.append_to(&mut chunk);
        let (len, end) = (piece.len(), from + piece.len() as u64);
        if end == lent.end {
            self.segments.remove(place);
            self.lent -= 1;
        }
        self.segments.insert(place, Segment { end, bytes: Bytes::Copy(chunk) });
        self.find_first_lent();
        len
    }

    fn find_first_lent(&mut self) {
        while self.lent > 0 && matches!(self.segments[self.first_lent].bytes, Bytes::Copy(_)) {
            self.first_lent += 1;
        }
    }

    /// Forgets all before `position`. If that is past the end, the next bytes belong there.
    pub fn release(&mut self, position: u64) {
        (self.start, self.end) = (self.start.max(position), self.end.max(position));
        let count = self.segments.iter().take_while(|segment| segment.end <= position).count();
        self.first_lent = self.first_lent.saturating_sub(count);
        for Segment { bytes, .. } in self.segments.drain(..count) {
            match bytes {
                Bytes::Copy(mut chunk) => {
                    chunk.clear();
                    self.spare.push(chunk);
                }
                Bytes::Lent(..) => self.lent -= 1,
            }
        }
        self.find_first_lent();
    }

    /// Some of the bytes from `position` on, which is not before the start.
    pub fn from(&self, position: u64) -> Span<'_> {
        let place = self.segments.partition_point(|segment| segment.end <= position);
        self.segments.get(place).map_or([][..].into(), |segment| segment.from(position))
    }

    pub fn has_spare_memory(&self) -> bool {
        !self.spare.is_empty()
    }

    /// Frees half, so that a stream which goes on loses little by it.
    pub fn free_spare_memory(&mut self) {
        self.spare.drain(..self.spare.len().div_ceil(2));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_what_a_plain_vector_would() {
        let (mut rng, mut kept, mut stream, mut start) = (fastrand::Rng::with_seed(1), Kept::default(), Vec::new(), 0);
        let noise: Vec<u8> = std::iter::repeat_with(|| rng.u8(..)).take(4 * CHUNK).collect();
        for _ in 0..1000 {
            let most = [1, 100, CHUNK, 3 * CHUNK][rng.usize(..4)];
            let bytes = &noise[rng.usize(..CHUNK)..][..rng.usize(..=most)];
            match rng.u8(..3) {
                0 if !bytes.is_empty() => kept.append_lent([b"acknowledged", bytes].concat().into(), bytes.len(), 0),
                _ => kept.append(bytes.into()),
            }
            (0..rng.u8(..3)).for_each(|_| _ = kept.copy_lent());
            stream.extend_from_slice(bytes);
            if rng.u8(..3) == 0 {
                start = rng.usize(start..=stream.len() + most);
                kept.release(start as u64);
                stream.resize(stream.len().max(start), 0);
            }
            assert_eq!((kept.start(), kept.end()), (start as u64, stream.len() as u64));
            let position = rng.usize(start..=stream.len());
            let mut piece = Vec::new();
            kept.from(position as u64).append_to(&mut piece);
            assert!(stream[position..].starts_with(&piece) && piece.is_empty() == (position == stream.len()));
            assert_eq!(
                kept.oldest_loan().is_some(),
                kept.segments.iter().any(|it| matches!(it.bytes, Bytes::Lent(..)))
            );
        }
    }
}
