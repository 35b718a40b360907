//! The latest bytes of a stream.

use std::collections::VecDeque;

use crate::buffer::Span;

const CHUNK: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Kept {
    /// All but the last are full.
    chunks: VecDeque<Vec<u8>>,
    /// The latest to be freed is used first, as it may still be in the cache.
    spare: Vec<Vec<u8>>,
    /// The position of the first chunk.
    base: u64,
    start: u64,
    end: u64,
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
        self.end += bytes.len() as u64;
        match self.chunks.back_mut().filter(|last| last.len() + bytes.len() <= CHUNK) {
            Some(last) => bytes.append_to(last),
            None => self.append_across_chunks(bytes),
        }
    }

    #[inline(never)]
    fn append_across_chunks(&mut self, mut bytes: Span<'_>) {
        while bytes.len() > 0 {
            match self.chunks.back_mut().filter(|last| last.len() < CHUNK) {
                Some(last) => {
                    let piece = bytes.part(0, CHUNK - last.len());
                    last.reserve_exact(piece.len());
                    piece.append_to(last);
                    bytes = bytes.part(piece.len(), usize::MAX);
                }
                None => self.chunks.push_back(self.spare.pop().unwrap_or_default()),
            }
        }
    }

    /// Forgets all before `position`. If that is past the end, the next bytes belong there.
    pub fn release(&mut self, position: u64) {
        (self.start, self.end) = (self.start.max(position), self.end.max(position));
        while let Some(mut chunk) = self.chunks.pop_front_if(|first| self.base + first.len() as u64 <= position) {
            self.base += chunk.len() as u64;
            chunk.clear();
            self.spare.push(chunk);
        }
        if self.chunks.is_empty() {
            self.base = self.end;
        }
    }

    /// Some of the bytes from `position` on, which is not before the start.
    pub fn from(&self, position: u64) -> &[u8] {
        let offset = (position - self.base) as usize;
        self.chunks.get(offset / CHUNK).and_then(|chunk| chunk.get(offset % CHUNK..)).unwrap_or_default()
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
            kept.append(bytes.into());
            stream.extend_from_slice(bytes);
            if rng.u8(..3) == 0 {
                start = rng.usize(start..=stream.len() + most);
                kept.release(start as u64);
                stream.resize(stream.len().max(start), 0);
            }
            assert_eq!((kept.start(), kept.end()), (start as u64, stream.len() as u64));
            let position = rng.usize(start..=stream.len());
            let piece = kept.from(position as u64);
            assert!(stream[position..].starts_with(piece) && piece.is_empty() == (position == stream.len()));
            assert!(kept.chunks.len() <= kept.len() / CHUNK + 2);
        }
    }
}
