//! One connection's TLS. The caller moves its bytes.

use std::io::{self, BufRead, Write};

use rustls::Connection;

use super::{explain, names, records::Records};
use crate::{Error, ErrorKind, Result};

const EXPORTER_LABEL: &[u8] = b"EXPORTER-nearwire";

pub(crate) struct Session {
    connection: Box<Connection>,
    records: Records,
}

impl Session {
    pub(super) fn new(connection: impl Into<Connection>) -> Self {
        let mut connection = Box::new(connection.into());
        // Callers seal a bounded piece, and no more until that has left.
        connection.set_buffer_limit(None);
        Self { connection, records: Records::default() }
    }

    pub fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    /// How many bytes may be read from the other side without passing the end of a record.
    pub fn wanted(&self) -> usize {
        self.records.wanted()
    }

    /// Encrypts these bytes, which then wait for [`write_to`](Self::write_to).
    pub fn seal(&mut self, plain: &[u8]) -> io::Result<()> {
        self.connection.writer().write_all(plain)
    }

    /// Writes all records that wait. After an error, the next call goes on with the rest.
    pub fn write_to(&mut self, output: &mut impl Write) -> io::Result<()> {
        while self.connection.wants_write() {
            if self.connection.write_tls(output)? == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
        }
        Ok(())
    }

    /// Takes bytes from the other side, and passes on the contents of each record that they complete. Nothing that could
    /// be passed on is kept. An error of its own is worded to follow the other side's name, and may leave an alert to write.
    pub fn open(&mut self, arrived: &[u8], mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let failed = |what| Error::new(ErrorKind::Protocol, what);
        let (mut sealed, altered) = arrived.split_at(self.records.pass(arrived, !self.connection.is_handshaking()));
        while !sealed.is_empty() {
            let outcome = match self.connection.read_tls(&mut sealed) {
                Ok(0) => return Err(failed("sent bytes after the end of its TLS session".into())),
                Ok(_) => self.connection.process_new_packets(),
                Err(error) => return Err(failed(format!("sent something that is not TLS: {error}"))),
            };
            // The records before a bad one are sound.
            let mut reader = self.connection.reader();
            while let Ok(plain @ [_, ..]) = reader.fill_buf() {
                let len = plain.len();
                take(plain)?;
                reader.consume(len);
            }
            outcome.map_err(|error| failed(explain::failure(&error)))?;
        }
        if altered.is_empty() { Ok(()) } else { Err(failed(explain::failure(&rustls::Error::DecryptError))) }
    }

    /// A secret that only the two ends of this TLS session have. `None` until its handshake is over.
    pub fn binding(&self, context: &[u8]) -> Option<[u8; 32]> {
        self.connection.export_keying_material([0; 32], EXPORTER_LABEL, Some(context)).ok()
    }

    /// The name in the other side's certificate.
    pub fn peer_name(&self) -> Option<String> {
        names::of(self.connection.peer_certificates()?.first()?)
    }
}
