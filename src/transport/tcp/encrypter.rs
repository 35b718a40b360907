//! Writing to a socket through TLS.

use std::io::{self, IoSlice, Write};

use crate::{sys::Socket, tls::Session};

pub(super) struct Encrypter {
    pub session: Session,
    /// How many bytes lie in the records that the kernel has not wholly taken.
    sealed: usize,
}

impl Encrypter {
    pub fn new(session: Session) -> Self {
        Self { session, sealed: 0 }
    }

    /// Says how many of `plain` the kernel has, which it has only with the whole of their records. So the next call must
    /// offer the rest again. If the socket fails, it keeps its error for the reader.
    pub fn write(&mut self, output: &mut Output<'_>, plain: &[u8]) -> usize {
        let mut written = 0;
        while written < plain.len() && self.write_records(output, &plain[written..]).is_ok() {
            written += std::mem::take(&mut self.sealed);
        }
        written
    }

    /// All that the socket still lacks of `plain`.
    pub fn take_records(&mut self, plain: &[u8]) -> Vec<u8> {
        let mut records = Vec::new();
        let _ = self.session.seal(&plain[std::mem::take(&mut self.sealed)..]);
        let _ = self.session.write_to(&mut records);
        records
    }

    /// If the session has failed and the socket has room, the peer learns why, and does not take it for a death.
    pub fn try_to_alert(&mut self, socket: &Socket) {
        let _ = self.session.write_to(&mut Output { socket, is_corked: false, bytes_written: &mut 0 });
    }

    fn write_records(&mut self, output: &mut Output<'_>, plain: &[u8]) -> io::Result<()> {
        if self.sealed == 0 {
            self.session.seal(plain)?;
            self.sealed = plain.len();
        }
        self.session.write_to(output)
    }
}

pub(super) struct Output<'a> {
    pub socket: &'a Socket,
    pub is_corked: bool,
    pub bytes_written: &'a mut u64,
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.socket.write_slices(parts, self.is_corked).inspect(|&len| *self.bytes_written += len as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
