//! One end of a simulated link. It arms and rings with the shipped [`Sleeper`] and [`Waker`].

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use fastrand::Rng;

use super::wire::{Signal, Transfer, Transport, Wires};
use crate::{
    Access, View,
    buffer::{Buffer, Room, Span},
    ring::{Cause, Fencing, Sleeper, Waker},
    tests::simulation::{pipe::Pipe, runner::Log},
    transport::{Capabilities, Export, Fault, Link},
    wire::{Control, Header, Inbox, Kind, Sent, Sink, rma::Method},
};

/// Holds nothing before a peer is linked, and after it has ended.
#[derive(Default)]
pub(super) struct SimulatedLink(Option<End>);

struct End {
    wires: Wires,
    has_checksums: bool,
    /// Out of 16, how often frames come just too late for a poll.
    lateness: u8,
    sleeper: Sleeper,
    waker: Waker,
    /// The inodes of the descriptors that have been read, and wait to be mapped.
    descriptors: Vec<u64>,
    rng: Rng,
    log: Log,
}

impl SimulatedLink {
    pub fn new(wires: Wires, has_checksums: bool, mut rng: Rng, log: Log) -> Self {
        let (lateness, sleeper, waker) = ([0, 3, 3, 15][rng.usize(..4)], Sleeper::default(), Waker::new(Fencing::Both));
        Self(Some(End { wires, has_checksums, lateness, sleeper, waker, descriptors: Vec::new(), rng, log }))
    }

    fn end(&mut self) -> &mut End {
        self.0.as_mut().expect("the peer has a link")
    }
}

impl End {
    fn is_ring(&self) -> bool {
        self.wires.transport == Transport::Ring
    }

    fn is_armed(&self) -> bool {
        self.wires.incoming.borrow().arm_word.load(Relaxed) != 0
    }

    fn wake(&mut self, cause: Cause) {
        let mut wire = self.wires.outgoing.borrow_mut();
        if self.is_ring() && self.waker.must_ring(&wire.arm_word, cause) {
            wire.socket.push_back(Signal::Doorbell);
            self.log.note(if cause == Cause::Room { "a doorbell was rung for room" } else { "a doorbell was rung" });
        }
    }

    fn write<R>(&mut self, write: impl FnOnce(&mut Pipe) -> R) -> R {
        let mut wire = self.wires.outgoing.borrow_mut();
        let before = wire.pipe.in_flight.len();
        let (result, has_written) = (write(&mut wire.pipe), wire.pipe.in_flight.len() > before);
        wire.pipe.launched.clear();
        drop(wire);
        if has_written {
            self.wake(Cause::Records);
        }
        result
    }

    /// Passes on up to `most` pieces. True if there was anything.
    fn read(&mut self, inbox: &mut impl Inbox, most: usize) -> Result<bool, Fault> {
        let mut moved = std::mem::take(&mut self.wires.outgoing.borrow_mut().has_completion);
        for _ in 0..most {
            let mut wire = self.wires.incoming.borrow_mut();
            let Some(piece) = wire.pipe.in_flight.pop_front() else { break };
            let taken = wire.pipe.hand_over(&piece, inbox, !self.has_checksums);
            taken.unwrap_or_else(|error| panic!("a sound frame got {error:?}"));
            wire.has_completion |= self.wires.transport == Transport::Nic;
            drop(wire);
            self.wake(Cause::Room);
            moved = true;
        }
        Ok(moved)
    }

    fn read_some(&mut self, inbox: &mut impl Inbox) -> Result<bool, Fault> {
        let most = [1, 2, 8][self.rng.usize(..3)];
        self.read(inbox, most)
    }

    /// As the kernel does, it stops after a descriptor. False if the socket is empty.
    fn read_socket(&mut self) -> bool {
        let socket = &mut self.wires.incoming.borrow_mut().socket;
        let was_empty = socket.is_empty();
        while let Some(signal) = socket.pop_front() {
            if let Signal::Descriptor(inode) = signal {
                self.descriptors.push(inode);
                break;
            }
        }
        !was_empty
    }

    /// Keeps a copy, because the receiver may still read when the sender has freed the payload.
    fn note_loan(&mut self, header: Header, payload: Span<'_>) {
        if let Ok(Control::Rts(_, rts)) = Control::decode(header, payload)
            && rts.address != 0
        {
            let mut bytes = Vec::new();
            // SAFETY: the RTS is only now leaving, so its send has not ended and still holds the payload.
            unsafe { Span::new(rts.address as *const u8, rts.len as usize) }.append_to(&mut bytes);
            self.wires.outgoing.borrow_mut().lent.push((rts.address, bytes));
        }
    }
}

impl Sink for SimulatedLink {
    fn send(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        let Some(end) = &mut self.0 else { return Sent::Blocked };
        let sent = end.write(|pipe| pipe.send(header, payload, progress));
        if header.is(Kind::Rts) && sent != Sent::Blocked {
            end.note_loan(header, payload);
        }
        sent
    }

    fn room_for_data(&mut self, wanted: usize) -> usize {
        self.end().write(|pipe| pipe.room_for_data(wanted))
    }

    fn delivered(&self) -> u64 {
        self.0.as_ref().map_or(0, |end| end.wires.outgoing.borrow().pipe.delivered())
    }

    fn is_narrow(&self) -> bool {
        self.0.as_ref().is_some_and(|end| end.is_ring() && end.wires.outgoing.borrow().pipe.is_narrow())
    }
}

impl Link for SimulatedLink {
    fn capabilities(&self) -> Capabilities {
        let transport = self.0.as_ref().map(|end| end.wires.transport);
        Capabilities {
            is_long: false,
            is_connected: transport.is_some(),
            has_descriptor: transport.is_some_and(|transport| transport != Transport::Loopback),
            is_costly_to_poll: transport == Some(Transport::Socket),
            is_one_sided: transport == Some(Transport::Nic),
            is_to_self: transport == Some(Transport::Loopback),
        }
    }

    fn poll(&mut self, inbox: &mut impl Inbox, scratch: &mut Vec<u8>) -> Result<bool, Fault> {
        let Some(end) = &mut self.0 else { return Ok(false) };
        if end.wires.transport == Transport::Socket {
            return self.on_ready(inbox, scratch);
        }
        // As if the frames came just after this poll, and so perhaps just before the link is armed.
        if end.is_ring() && !end.is_armed() && end.rng.u8(..16) < end.lateness {
            Ok(false)
        } else {
            end.read_some(inbox)
        }
    }

    fn drain(&mut self, inbox: &mut impl Inbox, _: &mut Vec<u8>) -> Result<bool, Fault> {
        let Some(end) = &mut self.0 else { return Ok(false) };
        if end.is_armed() && end.wires.has_frames() {
            end.log.note("an inactive ring was drained");
        }
        if end.is_ring() { end.read(inbox, usize::MAX) } else { end.read_some(inbox) }
    }

    fn on_ready(&mut self, inbox: &mut impl Inbox, _: &mut Vec<u8>) -> Result<bool, Fault> {
        let Some(end) = &mut self.0 else { return Ok(false) };
        while end.read_socket() {}
        if !end.wires.has_hung_up() {
            return end.read_some(inbox);
        }
        end.read(inbox, usize::MAX)?;
        end.log.note("a hang-up was noticed");
        Err(Fault::Lost(None))
    }

    fn flush(&mut self) -> Result<bool, Fault> {
        let has_gathered = self.0.as_mut().is_some_and(|end| {
            end.write(Pipe::flush);
            end.wires.outgoing.borrow().pipe.has_gathered()
        });
        Ok(has_gathered || self.must_stay_active())
    }

    fn must_stay_active(&self) -> bool {
        self.0.as_ref().is_some_and(|end| !end.wires.outgoing.borrow().transfers.is_empty())
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        let Some(end) = &mut self.0 else { return false };
        // Nobody would announce the end of a whim.
        end.wires.outgoing.borrow_mut().pipe.calm = true;
        if end.is_ring() {
            end.sleeper.announce(&end.wires.incoming.borrow().arm_word, wants_room);
        }
        end.is_ring()
    }

    fn disarm(&mut self) {
        let Some(end) = &mut self.0 else { return };
        end.wires.outgoing.borrow_mut().pipe.calm = false;
        end.sleeper.retract(&end.wires.incoming.borrow().arm_word);
    }

    fn trim(&mut self, _: Duration) -> bool {
        false
    }

    fn is_settled(&self) -> bool {
        self.0.as_ref().is_none_or(|end| !end.wires.outgoing.borrow().pipe.has_gathered())
    }

    fn shut(self) {
        self.0.inspect(|end| end.wires.outgoing.borrow_mut().pipe.shut = true);
    }

    fn read_peer(&self, address: u64, room: Room<'_>) -> io::Result<usize> {
        let Some(end) = self.0.as_ref().filter(|end| !end.wires.has_hung_up()) else { return Ok(0) };
        end.log.note("a payload was pulled");
        let (wire, len) = (end.wires.incoming.borrow(), room.len());
        let newest = wire
            .lent
            .iter()
            .rev()
            .find_map(|(start, bytes)| bytes.get(address.checked_sub(*start)? as usize..)?.get(..len));
        Ok(room.fill(newest.expect("only what was lent is read").into()))
    }

    fn export(&mut self, region: &mut Export, has_checksums: bool, may_retry: bool) -> Option<Method> {
        let End { wires, rng, log, .. } = self.end();
        let mut wire = wires.outgoing.borrow_mut();
        let place = wire.exported.len();
        wire.exported.push((Arc::downgrade(region.view()), region.view().as_ptr()));
        Some(match wires.transport {
            Transport::Ring if !may_retry && !wire.socket.is_empty() => {
                log.note("an export waited for a slow reader");
                return None;
            }
            Transport::Ring if !may_retry => {
                log.note("an export was given up");
                Method::Messages("cannot pass the region's descriptor".into())
            }
            Transport::Ring if rng.u8(..3) == 0 => return None,
            Transport::Ring => {
                wire.socket.push_back(Signal::Descriptor(place as u64));
                Method::File(place as u64)
            }
            Transport::Loopback => Method::File(0),
            Transport::Nic if !has_checksums => Method::Nic { address: 0, key: place as u32 },
            Transport::Nic | Transport::Socket => Method::Messages("has no other way".into()),
        })
    }

    fn map(&mut self, inode: u64, len: u64, access: Access) -> Result<Arc<View>, String> {
        let end = self.0.as_mut().ok_or("has no link any more")?;
        while !end.descriptors.contains(&inode) {
            if end.wires.incoming.borrow().socket.front() == Some(&Signal::Doorbell) {
                end.log.note("a doorbell was consumed with a descriptor");
            }
            assert!(end.read_socket(), "a region's descriptor comes before its description");
        }
        end.descriptors.retain(|&other| other != inode);
        if end.rng.u8(..12) == 0 {
            end.log.note("a mapping failed");
            return Err("cannot map the region".into());
        }
        end.log.note("a region was mapped");
        let start = end.wires.incoming.borrow().exported[inode as usize].1;
        // SAFETY: a region's memory lasts for the whole run, and no reference to it outlasts a step.
        Ok(Arc::new(unsafe { View::of_exposed(start, len as usize, access == Access::ReadWrite) }))
    }

    fn transfer(&mut self, address: u64, key: u32, writes: bool, buffer: Buffer) -> u64 {
        let wires = &self.end().wires;
        let region = wires.incoming.borrow().exported[key as usize].0.clone();
        let mut wire = wires.outgoing.borrow_mut();
        wire.transfers.push_back(Transfer { region, offset: address, writes, buffer });
        wire.transferred + wire.transfers.len() as u64
    }

    fn transferred(&self) -> u64 {
        self.0.as_ref().map_or(0, |end| end.wires.outgoing.borrow().transferred)
    }
}
