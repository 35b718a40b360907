//! The writing half of a TCP link. The background thread shares it, to send what a busy program leaves gathered.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard},
};

use super::encrypter::{Encrypter, Output};
use crate::{buffer::Span, lock::lock, sys::Socket};

/// A long frame is encrypted in pieces of whole records, which stay in the cache until the kernel has them.
const PIECE: usize = 128 << 10;

pub(super) struct WriteHalf(Mutex<Gathered>);

pub(super) struct Gathered {
    socket: Arc<Socket>,
    bytes: Vec<u8>,
    /// How many of `bytes` the kernel has.
    taken: usize,
    /// How many gathered bytes the kernel has taken in all.
    written: u64,
    /// All that the kernel has taken, with the frames that were not gathered and with what TLS adds.
    pub bytes_written: u64,
    /// Whether writes are [corked](Socket::write_corked) until the next [push](Self::push).
    pub is_corked: bool,
    pub encrypter: Option<Encrypter>,
}

impl WriteHalf {
    pub fn new(socket: Arc<Socket>) -> Self {
        let (bytes, taken, written, bytes_written, is_corked, encrypter) = Default::default();
        Self(Mutex::new(Gathered { socket, bytes, taken, written, bytes_written, is_corked, encrypter }))
    }

    pub fn lock(&self) -> MutexGuard<'_, Gathered> {
        lock(&self.0)
    }
}

impl Gathered {
    pub fn waiting(&self) -> usize {
        self.bytes.len() - self.taken
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// Returns what [`written`](Self::written) will be once the kernel has this frame.
    pub fn gather(&mut self, header: &[u8], payload: Span<'_>) -> u64 {
        if self.taken > self.bytes.len() / 2 {
            self.bytes.drain(..std::mem::take(&mut self.taken));
        }
        self.bytes.extend_from_slice(header);
        payload.append_to(&mut self.bytes);
        self.written + self.waiting() as u64
    }

    pub fn write(&mut self) {
        if self.waiting() > 0 {
            let rest = &self.bytes[self.taken..];
            if let Some(encrypter) = &mut self.encrypter {
                let (socket, is_corked, bytes_written) = (&*self.socket, self.is_corked, &mut self.bytes_written);
                let len = encrypter.write(&mut Output { socket, is_corked, bytes_written }, rest);
                return self.note_taken(len);
            }
            let result = if self.is_corked { self.socket.write_corked(rest) } else { self.socket.write(rest) };
            self.account_for(result);
        }
    }

    /// Writes what is gathered, and has the kernel send what it has kept back.
    pub fn push(&mut self) {
        self.write();
        if std::mem::take(&mut self.is_corked) {
            self.socket.push();
        }
    }

    /// Writes what is gathered and then a frame, from where it lies. True once the kernel has all of the frame.
    pub fn write_with(&mut self, header: &[u8], payload: Span<'_>, progress: &mut usize) -> bool {
        let rest_of_header = Span::from(header).part(*progress, usize::MAX);
        let rest_of_payload = payload.part(progress.saturating_sub(header.len()), usize::MAX);
        let result = self.socket.write_gathered([self.bytes[self.taken..].into(), rest_of_header, rest_of_payload]);
        *progress += self.account_for(result);
        *progress == header.len() + payload.len()
    }

    /// As [`write_with`](Self::write_with), for TLS, which must have its own copy. Gives the ticket once the last piece is
    /// gathered.
    pub fn write_in_pieces(&mut self, header: &[u8], payload: Span<'_>, progress: &mut usize) -> Option<u64> {
        loop {
            if self.waiting() >= PIECE {
                self.write();
                if self.waiting() > 0 {
                    return None;
                }
            }
            let header_rest = header.get(*progress..).unwrap_or_default();
            let room = (PIECE - self.waiting()).saturating_sub(header_rest.len());
            let piece = payload.part(progress.saturating_sub(header.len()), room);
            let ticket = self.gather(header_rest, piece);
            *progress += header_rest.len() + piece.len();
            if *progress == header.len() + payload.len() {
                self.write();
                return Some(ticket);
            }
        }
    }

    /// Returns how many bytes were written beyond the gathered ones.
    fn account_for(&mut self, result: io::Result<usize>) -> usize {
        // The socket keeps its error for the reader.
        let len = result.unwrap_or(0);
        self.bytes_written += len as u64;
        let gathered = len.min(self.waiting());
        self.note_taken(gathered);
        len - gathered
    }

    fn note_taken(&mut self, len: usize) {
        self.taken += len;
        self.written += len as u64;
        if self.waiting() == 0 {
            self.bytes.clear();
            self.taken = 0;
        }
    }

    /// What the socket must still be given.
    pub fn take_waiting(&mut self) -> Vec<u8> {
        let waiting = &std::mem::take(&mut self.bytes)[std::mem::take(&mut self.taken)..];
        self.encrypter.as_mut().map_or_else(|| waiting.to_vec(), |encrypter| encrypter.take_records(waiting))
    }

    pub fn is_broken(&self) -> bool {
        self.socket.write_error().is_some()
    }

    /// Frees the buffer if it is empty. True if it was not.
    pub fn trim(&mut self) -> bool {
        if self.bytes.is_empty() {
            self.bytes = Vec::new();
        }
        !self.bytes.is_empty()
    }
}
