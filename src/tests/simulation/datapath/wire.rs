//! What the two ends of a link share, and what the hardware does between them.

use std::{
    cell::RefCell,
    collections::VecDeque,
    rc::Rc,
    sync::{Weak, atomic::AtomicU64},
};

use fastrand::Rng;

use crate::{
    View,
    buffer::Buffer,
    tests::simulation::{pipe::Pipe, runner::Log},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Transport {
    /// As shared memory: a doorbell wakes the reader, and regions are mapped.
    Ring,
    /// As TCP: its descriptor is ready while it has frames, and messages serve regions.
    Socket,
    /// As RDMA: completions wake the reader, and the NIC does puts and gets.
    Nic,
    Loopback,
}

/// A byte on the control socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Signal {
    Doorbell,
    /// With the inode of a region's file.
    Descriptor(u64),
}

pub(super) struct Transfer {
    pub region: Weak<View>,
    pub offset: u64,
    pub writes: bool,
    pub buffer: Buffer,
}

/// One direction of a link.
pub(super) struct Wire {
    pub pipe: Pipe,
    pub socket: VecDeque<Signal>,
    /// The reader's.
    pub arm_word: AtomicU64,
    /// The regions that the writer has exported, and where each starts. A place in this list is an inode, or a NIC's key.
    pub exported: Vec<(Weak<View>, *mut u8)>,
    /// The address and a copy of each payload that the writer has lent, oldest first.
    pub lent: Vec<(u64, Vec<u8>)>,
    /// What the writer has given to its NIC, and how many of those are done.
    pub transfers: VecDeque<Transfer>,
    pub transferred: u64,
    /// Whether the writer's NIC has a completion that has not been polled.
    pub has_completion: bool,
}

/// A link's wires, as one end sees them. On a loopback they are one.
#[derive(Clone)]
pub(super) struct Wires {
    pub transport: Transport,
    pub outgoing: Rc<RefCell<Wire>>,
    pub incoming: Rc<RefCell<Wire>>,
}

impl Wires {
    pub fn new(transport: Transport, rng: &mut Rng) -> Self {
        let mut new_wire = || {
            let pipe = Pipe::new(rng.fork());
            let is_ring = matches!(transport, Transport::Ring | Transport::Loopback);
            Rc::new(RefCell::new(Wire {
                pipe: if is_ring { pipe.without_gathering() } else { pipe },
                socket: VecDeque::new(),
                arm_word: AtomicU64::new(0),
                exported: Vec::new(),
                lent: Vec::new(),
                transfers: VecDeque::new(),
                transferred: 0,
                has_completion: false,
            }))
        };
        let outgoing = new_wire();
        let incoming = if transport == Transport::Loopback { outgoing.clone() } else { new_wire() };
        Self { transport, outgoing, incoming }
    }

    /// As the other end sees them.
    pub fn reversed(&self) -> Self {
        Self { transport: self.transport, outgoing: self.incoming.clone(), incoming: self.outgoing.clone() }
    }

    pub fn has_frames(&self) -> bool {
        !self.incoming.borrow().pipe.in_flight.is_empty()
    }

    pub fn has_hung_up(&self) -> bool {
        self.incoming.borrow().pipe.shut
    }

    /// Whether either end has shut the link.
    pub fn is_broken(&self) -> bool {
        self.has_hung_up() || self.outgoing.borrow().pipe.shut
    }

    /// Lets this end's NIC do its next transfer. True if there was one.
    pub fn run_nic(&self, log: &Log) -> bool {
        if self.is_broken() {
            return false;
        }
        let mut wire = self.outgoing.borrow_mut();
        let Some(Transfer { region, offset, writes, mut buffer }) = wire.transfers.pop_front() else { return false };
        let region = region.upgrade().expect("a NIC reaches a region that is no longer exported");
        match writes {
            true => region.put(offset, buffer.span_at(0, usize::MAX)),
            false => region.get(offset, buffer.room_at(0, usize::MAX)),
        }
        .expect("a NIC is given only what it will not refuse");
        wire.transferred += 1;
        wire.has_completion = true;
        log.note("a NIC did a transfer");
        true
    }
}
