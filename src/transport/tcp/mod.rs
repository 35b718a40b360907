//! The link over a TCP connection: each frame is its header and then its payload.

mod bursts;
mod encrypter;
mod flusher;
pub(crate) mod reader;
mod writer;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

pub(crate) use flusher::Flusher;

use self::{bursts::Bursts, encrypter::Encrypter, reader::ReadHalf, writer::WriteHalf};
use super::{Fault, Sizes};
use crate::{
    buffer::Span,
    sys::Socket,
    tls::Session,
    wire::{Header, Inbox, LastFrame, Sent},
};

pub(super) const SIZES: Sizes = Sizes { eager: 1 << 20, data_frame: 4 << 20, long_data_frame: 4 << 20 };
/// Up to this length, copying a payload costs less than a system call of its own.
const LONGEST_GATHERED: usize = 16 << 10;
const GATHER_LIMIT: usize = 128 << 10;
/// With a round trip this long, the flusher's tick adds little to a message's time. So frames that follow each other closely
/// share segments, as Nagle's algorithm would have it, even if each is a write of its own. Otherwise a stream of short
/// blocking sends fills the path with packets.
const LONG_ROUND_TRIP: Duration = Duration::from_millis(10);
const CORK_GAP: Duration = Duration::from_micros(100);
/// A gathered frame costs a blocking send a round. So while the kernel does the gathering, only one in this many tries it.
const CORKED_WRITES_PER_GATHER: u8 = 16;

/// A header of zeros is a filler, which the reader passes over.
pub(crate) const FILLER: Header = Header([0; 4]);
/// On AMD's Zen 3 the kernel copies at a third of its speed if the destination lies less than 32 bytes further into its
/// page than the source. A write tends to start a page of the kernel's, and a large allocation starts 16 bytes into its
/// own. So fillers move a long payload well past both.
const FILLERS_BEFORE_A_LONG_FRAME: usize = 7;

pub(crate) struct TcpLink {
    socket: Arc<Socket>,
    reader: ReadHalf,
    writer: Arc<WriteHalf>,
    flusher: Arc<Flusher>,
    bursts: Bursts,
    /// On a long link, when the last short frame was sent.
    last_frame: Option<Instant>,
    corked_writes: u8,
    may_hold_bytes: bool,
    sent_since_trim: bool,
    /// The session is in the writer, whose lock guards it. This spares a plain link that lock when it reads.
    is_encrypted: bool,
    /// A frame that leaves with the next short one.
    ahead: Option<Header>,
}

/// The link's mark in a header is a check of the rest, so that a stream which has lost its place is caught at once.
#[inline]
pub(crate) fn mark_for(header: Header) -> u16 {
    let folded = header.with_mark(0).0.iter().fold(0x6e77, |sum: u64, word| sum.rotate_left(5) ^ word);
    (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16
}

#[inline]
fn marked(header: Header) -> [u8; Header::LEN] {
    header.with_mark(mark_for(header)).to_bytes()
}

#[inline]
fn after_fillers(header: [u8; Header::LEN]) -> [[u8; Header::LEN]; FILLERS_BEFORE_A_LONG_FRAME + 1] {
    let mut headers = [marked(FILLER); FILLERS_BEFORE_A_LONG_FRAME + 1];
    headers[FILLERS_BEFORE_A_LONG_FRAME] = header;
    headers
}

impl TcpLink {
    pub fn new(socket: Arc<Socket>, flusher: Arc<Flusher>) -> Self {
        let writer = Arc::new(WriteHalf::new(socket.clone()));
        let (reader, bursts, corked_writes, may_hold_bytes, sent_since_trim) = Default::default();
        let last_frame = (socket.round_trip() >= LONG_ROUND_TRIP).then(Instant::now);
        Self {
            socket,
            reader,
            writer,
            flusher,
            bursts,
            last_frame,
            corked_writes,
            may_hold_bytes,
            sent_since_trim,
            is_encrypted: false,
            ahead: None,
        }
    }

    /// Before any frame has passed.
    pub fn encrypt(&mut self, session: Session) {
        (self.writer.lock().encrypter, self.is_encrypted) = (Some(Encrypter::new(session)), true);
    }

    pub fn send(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        let header = marked(header);
        let mut writer = self.writer.lock();
        self.sent_since_trim = true;
        if payload.len() > LONGEST_GATHERED && self.is_encrypted {
            let ticket = writer.write_in_pieces(after_fillers(header).as_flattened(), payload, progress);
            let is_all_written = writer.waiting() == 0;
            drop(writer);
            return ticket.map_or(Sent::Blocked, |it| if is_all_written { Sent::Delivered } else { self.buffered(it) });
        }
        if payload.len() > LONGEST_GATHERED {
            return if writer.write_with(after_fillers(header).as_flattened(), payload, progress) {
                Sent::Delivered
            } else {
                Sent::Blocked
            };
        }
        if writer.waiting() >= GATHER_LIMIT {
            writer.write();
            if writer.waiting() > 0 {
                return Sent::Blocked;
            }
            self.bursts.note_write();
        }
        if let Some(last) = &mut self.last_frame
            && std::mem::replace(last, Instant::now()).elapsed() < CORK_GAP
            && !std::mem::replace(&mut writer.is_corked, true)
        {
            self.flusher.watch(&self.writer);
        }
        let is_first = writer.waiting() == 0;
        if let Some(ahead) = self.ahead {
            self.ahead = None;
            writer.gather(&marked(ahead), [][..].into());
        }
        let ticket = writer.gather(&header, payload);
        self.bursts.count_frame();
        if is_first {
            self.corked_writes = (self.corked_writes + 1) % CORKED_WRITES_PER_GATHER * u8::from(writer.is_corked);
            if self.corked_writes > 0 || !self.bursts.should_wait() {
                writer.write();
                self.bursts.note_write();
                if writer.waiting() == 0 {
                    return Sent::Delivered;
                }
            }
            drop(writer);
            return self.buffered(ticket);
        }
        Sent::Buffered(ticket)
    }

    pub fn put_ahead(&mut self, header: Header) {
        self.ahead = Some(header);
    }

    /// Sees to it that what is gathered leaves, with or without a further call.
    fn buffered(&mut self, ticket: u64) -> Sent {
        self.may_hold_bytes = true;
        self.flusher.watch(&self.writer);
        Sent::Buffered(ticket)
    }

    /// Writes these frames as far as the kernel takes them, and gives up all that is left to write.
    pub fn send_last(&mut self, frames: &[LastFrame]) -> Vec<u8> {
        let mut writer = self.writer.lock();
        for (header, payload, progress) in frames {
            // Only a long frame is ever begun, and its progress counts its fillers.
            let headers = after_fillers(marked(*header));
            let headers = headers.as_flattened();
            let skipped = if *progress == 0 { headers.len() - Header::LEN } else { *progress };
            let (of_headers, of_payload) = (skipped.min(headers.len()), skipped.saturating_sub(headers.len()));
            writer.gather(&headers[of_headers..], payload[of_payload..].into());
        }
        writer.push();
        writer.take_waiting()
    }

    pub fn is_long(&self) -> bool {
        self.last_frame.is_some()
    }

    pub fn delivered(&self) -> u64 {
        self.writer.lock().written()
    }

    pub fn flush(&mut self) -> bool {
        self.bursts.end_run();
        if self.may_hold_bytes {
            let mut writer = self.writer.lock();
            writer.write();
            self.may_hold_bytes = writer.waiting() > 0;
        }
        self.may_hold_bytes
    }

    #[inline(never)]
    pub fn poll(&mut self, inbox: &mut impl Inbox, scratch: &mut Vec<u8>) -> Result<bool, Fault> {
        self.bursts.end_run();
        let polled = match self.is_encrypted.then(|| self.writer.lock()).as_mut().and_then(|it| it.encrypter.as_mut()) {
            Some(encrypter) => {
                let polled = self.reader.poll_through(&mut encrypter.session, &*self.socket, inbox, scratch);
                polled.inspect_err(|_| encrypter.try_to_alert(&self.socket))
            }
            None => self.reader.poll(&*self.socket, inbox, scratch),
        };
        polled.map_err(|fault| match fault {
            Fault::Lost(None) => Fault::Lost(self.socket.write_error()),
            fault => fault,
        })
    }

    pub fn trim(&mut self) -> bool {
        std::mem::take(&mut self.sent_since_trim) || self.writer.lock().trim()
    }

    pub fn progress_count(&self) -> u64 {
        // Under the lock, so that no write falls between the two counts.
        let writer = self.writer.lock();
        (self.reader.bytes_read + writer.bytes_written).wrapping_sub(self.socket.unacknowledged() as u64)
    }

    /// Closing with unread input resets the connection, which drops whatever the peer's kernel has not acknowledged.
    pub fn is_settled(&self) -> bool {
        self.writer.lock().waiting() == 0 && self.socket.unacknowledged() == 0
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Read, net::TcpListener};

    use socket2::Domain;

    use super::*;
    use crate::{Tag, sys::Doorbell, wire::Kind};

    /// The segments that a burst of frames makes, each frame with a write of its own.
    fn segments_of_a_burst(is_long: bool) -> u32 {
        const FRAMES: usize = 200;
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = Arc::new(Socket::new(Domain::IPV4).unwrap());
        let _in_progress = socket.connect(&listener.local_addr().unwrap().into());
        let mut peer = listener.accept().unwrap().0;
        socket.set_tcp_nodelay(true).unwrap();
        let flusher = Arc::new(Flusher::new(Arc::new(Doorbell::new().unwrap())));
        let mut link = TcpLink::new(socket.clone(), flusher.clone());
        assert!(!link.is_long());
        for _ in 0..FRAMES {
            // No gap is too long, however slowly this runs.
            link.last_frame = is_long.then(|| Instant::now() + Duration::from_secs(60));
            link.send(Header::envelope(Kind::Eager, 0, Tag::new(1)), [][..].into(), &mut 0);
            assert!(!link.flush());
        }
        flusher.tick();
        assert!(!link.writer.lock().is_corked);
        peer.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        peer.read_exact(&mut [0; FRAMES * Header::LEN]).unwrap();
        socket.tcp_info().tcpi_data_segs_out
    }

    #[test]
    fn a_burst_shares_segments_only_on_a_long_link() {
        let [short, long] = [false, true].map(segments_of_a_burst);
        assert!(4 * long <= short, "{long} segments on a long link, and {short} on a short one");
    }
}
