//! The writing half of a TCP link. The background thread shares it, to send what a busy program leaves gathered.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crate::{buffer::Span, sys::Socket};

pub(super) struct WriteHalf(Mutex<Gathered>);

pub(super) struct Gathered {
    socket: Arc<Socket>,
    bytes: Vec<u8>,
    /// How many of `bytes` the kernel has.
    taken: usize,
    /// How many gathered bytes the kernel has taken in all.
    written: u64,
    /// As `written`, with the frames that were not gathered.
    pub bytes_written: u64,
    /// Whether writes are [corked](Socket::write_corked) until the next [push](Self::push).
    pub is_corked: bool,
}

impl WriteHalf {
    pub fn new(socket: Arc<Socket>) -> Self {
        let (bytes, taken, written, bytes_written, is_corked) = Default::default();
        Self(Mutex::new(Gathered { socket, bytes, taken, written, bytes_written, is_corked }))
    }

    pub fn lock(&self) -> MutexGuard<'_, Gathered> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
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

    /// Returns how many bytes were written beyond the gathered ones.
    fn account_for(&mut self, result: io::Result<usize>) -> usize {
        // The socket keeps its error for the reader.
        let len = result.unwrap_or(0);
        self.bytes_written += len as u64;
        let gathered = len.min(self.waiting());
        self.taken += gathered;
        self.written += gathered as u64;
        if self.waiting() == 0 {
            self.bytes.clear();
            self.taken = 0;
        }
        len - gathered
    }

    pub fn take_waiting(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)[std::mem::take(&mut self.taken)..].to_vec()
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
