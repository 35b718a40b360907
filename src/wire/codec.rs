//! Fields to bytes and back.

use crate::log::printable;

/// Longer text is cut, so that a message stays within its limit.
const LONGEST_TEXT: usize = 1500;

#[inline]
pub(super) fn words_to_bytes(words: [u64; 4]) -> [u8; 32] {
    let mut bytes = [0; 32];
    for (place, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
        *place = word.to_le_bytes();
    }
    bytes
}

#[inline]
pub(super) fn bytes_to_words(bytes: &[u8; 32]) -> [u64; 4] {
    std::array::from_fn(|at| u64::from_le_bytes(bytes.as_chunks().0[at]))
}

#[derive(Default)]
pub(crate) struct Writer(pub Vec<u8>);

impl Writer {
    pub fn fixed(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn byte(&mut self, value: u8) -> &mut Self {
        self.fixed(&[value])
    }

    pub fn word(&mut self, value: u64) -> &mut Self {
        self.fixed(&value.to_le_bytes())
    }

    pub fn counted(&mut self, bytes: &[u8]) -> &mut Self {
        self.fixed(&(bytes.len() as u16).to_le_bytes()).fixed(bytes)
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.counted(&text.as_bytes()[..text.len().min(LONGEST_TEXT)])
    }
}

/// Each read gives `None` if the bytes run out. Bytes left at the end are fields of a later version.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn fixed<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.fixed().map(u8::from_le_bytes)
    }

    pub fn word(&mut self) -> Option<u64> {
        self.fixed().map(u64::from_le_bytes)
    }

    pub fn counted(&mut self) -> Option<&'a [u8]> {
        let len = u16::from_le_bytes(self.fixed()?);
        self.0.split_off(..usize::from(len))
    }

    pub fn text(&mut self) -> Option<String> {
        self.counted().map(|bytes| printable(&String::from_utf8_lossy(bytes)))
    }
}
