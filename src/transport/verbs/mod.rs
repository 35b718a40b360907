//! The RDMA link: a reliable connection over InfiniBand or RoCE. `docs/rdma.md` describes the protocol.

mod connection;
mod credit;
mod inbound;
mod locality;
mod nic;
mod nics;
mod outbound;
mod packet;
pub(crate) mod path;
pub(crate) mod rails;
pub(crate) mod report;
pub(crate) mod setup;
pub(crate) mod survey;
mod timings;
mod transfers;
mod watchdog;

use std::{io, sync::Arc};

pub(crate) use nics::{CompletionChannels, Nics};
pub(crate) use timings::SHORTEST_REGISTERED;
pub(crate) use transfers::{Exposure, InDoubt, Transfer};

use self::{
    inbound::Inbound,
    outbound::Outbound,
    packet::{Kind, RemoteBuffer},
    rails::{Rail, Rails},
    transfers::Transfers,
};
use super::{Fault, Sizes};
use crate::{
    Error, ErrorKind, Result,
    buffer::Span,
    log::printable,
    session::Unacknowledged,
    sys::{Socket, verbs::abi},
    wire::{self, Header, Inbox, Sent},
};

/// The eager limit is the least that any route has. RDMA reads drain at the end of each data frame, and other frames
/// wait for it.
pub(super) const SIZES: Sizes = Sizes { eager: 64 << 10, data_frame: 16 << 20, long_data_frame: 16 << 20 };

/// On the control connection, this byte comes before a last frame. No text starts with it.
const LAST_FRAME: u8 = 0;

/// Tells which NIC each side uses, by the key and the address of its probe page.
pub(crate) type NicPair = [(u32, u64); 2];

pub(crate) struct VerbsLink {
    /// Dropped first: the NICs stop before anything that they used is unpinned.
    rails: Rails,
    outbound: Outbound,
    inbound: Inbound,
    transfers: Transfers,
    chunk: usize,
    completions: Vec<abi::Wc>,
    nics: NicPair,
    /// Tells of the peer's end, with its NIC's error if that was the cause.
    control: Arc<Socket>,
    /// Found, and not yet reported.
    ending: Option<Fault>,
}

// SAFETY: the raw pointers in a link's requests are used only inside the call that sets them.
unsafe impl Send for VerbsLink {}

impl VerbsLink {
    fn new(rails: Rails, chunk: usize, nics: NicPair, control: Arc<Socket>) -> Self {
        let (outbound, inbound, transfers) = (Outbound::new(chunk), Inbound::default(), Transfers::new());
        Self { rails, outbound, inbound, transfers, chunk, completions: Vec::new(), nics, control, ending: None }
    }

    pub fn nics(&self) -> NicPair {
        self.nics
    }

    pub fn send(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        let sent = self.outbound.stage(&mut self.rails, header, payload, progress);
        self.rails.first.post();
        sent
    }

    /// The frame goes on the control connection, which needs no credit and outlasts the queue pair. Gives the bytes
    /// that remain to be written there.
    pub fn send_last(&self, header: Header, payload: &[u8]) -> Vec<u8> {
        let mut bytes = [&[LAST_FRAME][..], &header.to_bytes(), payload].concat();
        bytes.split_off(self.control.write(&bytes).unwrap_or(0))
    }

    pub fn delivered(&self) -> u64 {
        self.rails.first.acknowledged()
    }

    pub fn poll(&mut self, inbox: &mut impl Inbox) -> Result<bool, Fault> {
        let moved = self.take_in(inbox);
        self.flush().map(|_| moved)
    }

    pub fn on_ready(&mut self, inbox: &mut impl Inbox) -> Result<bool, Fault> {
        let moved = self.take_in_with_control(inbox);
        self.flush().map(|_| moved)
    }

    fn take_in_with_control(&mut self, inbox: &mut impl Inbox) -> bool {
        let mut words = [0; 512];
        let read = self.control.read(&mut words);
        let moved = self.take_in(inbox);
        let gone = match read {
            Ok(0) => Some(Fault::Lost(None)),
            Ok(len) if words[0] == LAST_FRAME => Some(take_last_frame(&words[1..len], inbox)),
            Ok(len) => {
                let why = printable(&String::from_utf8_lossy(&words[..len]));
                Some(Error::new(ErrorKind::Unreachable, format!("gave up its RDMA link, because there {why}")).into())
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            Err(error) => Some(Fault::Lost(Some(error))),
        };
        // If the peer is gone, that is the cause of whatever the NIC says.
        self.ending = self.ending.take().or(gone);
        moved
    }

    /// Whether the NIC has given the link up. Any thread may ask, as it takes nothing in.
    pub fn has_failed(&mut self) -> bool {
        self.rails.look_for_fault();
        self.rails.first.fault.is_some()
    }

    /// Stops the NIC, passes on all that it has acknowledged, and says what was wrong with the link.
    pub fn stop(&mut self, inbox: &mut impl Inbox) -> Option<Fault> {
        let own = self.has_failed().then(|| self.announce_fault()).flatten();
        let earlier = self.ending.take().or(own);
        self.rails.halt();
        if earlier.as_ref().is_some_and(|fault| !fault.is_link_failure()) {
            return earlier;
        }
        self.take_in_with_control(inbox);
        let later = self.ending.take();
        if matches!(later, Some(Fault::Ended(_))) { later } else { earlier.or(later) }
    }

    /// For a link that has been stopped.
    pub fn unacknowledged(&self) -> Unacknowledged {
        Unacknowledged { bytes: self.rails.first.unacknowledged(), unsent: self.outbound.unsent() }
    }

    /// For a link that has been stopped: the number of the next packet that its NIC would have taken.
    pub fn nic_position(&self) -> Option<u32> {
        self.rails.first.position()
    }

    fn announce_fault(&self) -> Option<Fault> {
        // A peer that disconnects destroys its queue pair, which the NIC may report before the reason is read.
        let why = self.rails.first.fault.as_ref().filter(|_| self.control.peek_byte() != Some(LAST_FRAME))?;
        // The peer's NIC may have seen nothing, and the peer would take the hang-up for a death.
        let _ = self.control.write(why.as_bytes());
        Some(Error::new(ErrorKind::Unreachable, format!("cannot be reached over RDMA: {why}")).into())
    }

    /// True if the link [has work left](Self::has_work_left).
    pub fn flush(&mut self) -> Result<bool, Fault> {
        if self.transfers.is_busy() {
            self.transfers.advance(&mut self.rails.first, self.chunk);
        }
        if self.ending.is_none() {
            self.outbound.end_trial(&self.rails.first);
            self.rails.first.flush();
            self.ending = self.announce_fault();
        }
        // A frame that the peer has read to its end is a send that succeeded, and only `send` can say so.
        self.ending.take_if(|_| !self.outbound.is_read()).map_or(Ok(self.has_work_left()), Err)
    }

    /// Whether the link must be polled even if it has no completion, as when it waits for another's send buffer.
    pub fn has_work_left(&self) -> bool {
        self.rails.first.window.must_grant()
            || self.inbound.is_reading()
            || self.transfers.is_busy()
            || self.ending.is_some()
    }

    pub fn progress_count(&self) -> u64 {
        self.rails.first.completed + self.rails.first.packets_received
    }

    pub fn is_settled(&self) -> bool {
        self.rails.first.acknowledged() == self.rails.first.packets_sent
    }

    /// Says whether anything happened.
    fn take_in(&mut self, inbox: &mut impl Inbox) -> bool {
        if self.ending.is_some() {
            return false;
        }
        let mut completions = std::mem::take(&mut self.completions);
        self.rails.first.collect(&mut completions);
        let any = !completions.is_empty();
        let is_packet = |done: &&abi::Wc| done.wr_id & nic::RECEIVE != 0 && done.status == abi::WC_SUCCESS;
        let received = completions.iter().filter(is_packet).try_for_each(|packet| self.receive(packet, inbox));
        self.rails.first.recycle(&mut completions);
        if self.inbound.is_reading() {
            self.rails.collect_second(&mut completions);
        }
        self.completions = completions;
        match received.and_then(|()| self.inbound.advance(&mut self.rails, inbox)) {
            Ok(advanced) => any | advanced,
            Err(error) => {
                self.ending = Some(error.into());
                true
            }
        }
    }

    fn receive(&mut self, completion: &abi::Wc, inbox: &mut impl Inbox) -> Result<()> {
        let (kind, packet) = self.rails.first.open(completion).map_err(Error::protocol)?;
        match kind {
            Kind::Credit => Ok(()),
            Kind::First => self.inbound.first(packet, inbox),
            Kind::More => self.inbound.more(packet, inbox),
            Kind::Advertise | Kind::AdvertiseSecond => {
                let remote = packet.to_array().map(RemoteBuffer::decode);
                let rail = if kind == Kind::Advertise { Rail::First } else { Rail::Second };
                self.inbound.queue_read(remote, rail, self.rails.count(), self.chunk)
            }
            Kind::ReadDone | Kind::ReadDeclined => {
                let taken = packet.to_array().map_or(usize::MAX, |bytes| u32::from_le_bytes(bytes) as usize);
                self.outbound.answered(taken, kind == Kind::ReadDeclined).map_err(Error::protocol)
            }
        }
    }
}

fn take_last_frame(bytes: &[u8], inbox: &mut impl Inbox) -> Fault {
    let frame = bytes.split_first_chunk().map(|(header, payload)| (Header::from_bytes(header), payload));
    let frame = frame.filter(|(header, payload)| header.is(wire::Kind::Disconnect) && header.len() == payload.len());
    frame
        .and_then(|(header, payload)| inbox.frame(header, payload.into()).err())
        .map_or(Fault::Lost(None), Fault::Ended)
}
