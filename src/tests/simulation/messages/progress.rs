//! Moving frames, in the way that an endpoint does. Only pending channels are pumped, so a forgotten mark is a hang.

use super::{
    ledger::{Place, Send, message_in},
    world::{Life, World},
};
use crate::{
    Error, ErrorKind,
    buffer::Span,
    proto::Pull,
    tests::simulation::{memory::Memory, pipe::Piece},
    wire::{Control, Credit, Kind},
};

impl World {
    /// Gives every endpoint a turn, but for one that is computing. True if anything moved.
    pub fn round(&mut self) -> bool {
        let mut moved = false;
        for node in 0..self.nodes.len() {
            if self.computing == Some(node) {
                // A link sends on by itself what it has gathered.
                let open = self.nodes[node].ends.iter_mut().filter(|end| !end.out.shut);
                moved |= open.fold(false, |moved, end| moved | end.out.flush());
                continue;
            }
            for other in 0..self.nodes.len() {
                moved |= self.poll(node, other, 4);
            }
            moved |= self.settle(node) | self.go_on_closing(node);
        }
        // A pipe may send on what it has gathered, and yet block the frame that it was offered.
        let has_mail = |node: usize, other: usize| {
            self.computing != Some(node)
                && !self.nodes[node].has_ended(other)
                && !self.nodes[other].ends[node].out.in_flight.is_empty()
        };
        moved || (0..self.nodes.len()).any(|node| (0..self.nodes.len()).any(|other| has_mail(node, other)))
    }

    pub fn poll_something(&mut self, node: usize) {
        let (other, pieces) = (self.any_node(), self.pick(&[1, 1, 2, 8]));
        self.poll(node, other, pieces);
    }

    fn connect(&mut self, node: usize, other: usize) -> bool {
        let node = &mut self.nodes[node];
        let is_new = !std::mem::replace(&mut node.ends[other].connected, true);
        if is_new {
            node.proto.connected(other as u32, node.ends[other].terms);
        }
        is_new
    }

    /// Takes in up to `pieces` pieces from `other`. True if anything moved.
    fn poll(&mut self, node: usize, other: usize, pieces: usize) -> bool {
        let mut moved = self.connect(node, other);
        for _ in 0..pieces {
            if self.nodes[node].has_ended(other) {
                break;
            }
            let pipe = &mut self.nodes[other].ends[node].out;
            match pipe.in_flight.pop_front() {
                Some(piece) => self.take_in(node, other, &piece),
                None if pipe.shut => self.end_link(node, other, Error::new(ErrorKind::Died, "died")),
                None => break,
            }
            moved = true;
        }
        moved
    }

    fn take_in(&mut self, node: usize, other: usize, piece: &Piece) {
        let (kind, len) = (piece.header.and_then(|header| header.kind()), piece.bytes.len());
        self.trace(format_args!("{node} takes in from {other}: {kind:?}, {len} bytes"));
        let may_skip = !self.nodes[node].ends[other].terms.checksum;
        let result = match self.nodes.get_disjoint_mut([node, other]) {
            Ok([to, from]) => from.ends[node].out.hand_over(piece, &mut to.proto.inbox(other as u32), may_skip),
            Err(_) => {
                let own = &mut self.nodes[node];
                own.ends[node].out.hand_over(piece, &mut own.proto.inbox(node as u32), may_skip)
            }
        };
        if let Err(error) = result {
            assert!(kind == Some(Kind::Bye) || error.kind() == ErrorKind::Corrupt, "a sound frame got {error:?}");
            return self.end_link(node, other, error);
        }
        if let Some(header) = piece.header {
            match Control::decode(header, piece.bytes[..].into()) {
                Ok(Control::Rts(_, offer)) => self.envelope_arrived(message_in(header), Some(offer.address)),
                Ok(Control::Withdraw { .. }) => self.withdrawal_arrived(message_in(header)),
                Ok(Control::Credit(Credit::Request { .. })) => self.note("a sender ran out of bytes"),
                Ok(Control::Credit(Credit::Blocked)) => self.note("a sender ran out of envelopes"),
                Ok(Control::Credit(Credit::Cancel)) => self.note("a request for credit was cancelled"),
                Ok(Control::Credit(Credit::Return { bytes: 1.., .. })) => self.note("bytes of credit were returned"),
                Ok(Control::Credit(Credit::Return { envelopes: 1.., .. })) => self.note("envelopes were returned"),
                _ if header.is(Kind::Data) => {
                    let (receive, offset) = header.arguments();
                    let last = std::mem::replace(&mut self.nodes[node].ends[other].last_data_for, receive);
                    if offset > 0 && last != receive {
                        self.note("payloads took turns");
                    }
                }
                _ if header.is(Kind::Eager) || header.is(Kind::Tracked) => {
                    self.nodes[node].ends[other].arriving = Some(message_in(header));
                    self.envelope_arrived(message_in(header), None);
                }
                _ => {}
            }
        }
        if let Some(message) = self.nodes[node].ends[other].arriving.take_if(|_| piece.ends_frame) {
            self.sends[message].is_all_there = true;
        }
        self.reap(node);
    }

    pub fn pump(&mut self, node: usize, other: usize) -> bool {
        let this = &mut self.nodes[node];
        let (pipe, index) = (&mut this.ends[other].out, other as u32);
        let mut moved = this.proto.pump(pipe, index);
        if !pipe.shut {
            moved |= pipe.flush();
            if pipe.has_gathered() {
                this.proto.mark_pending(index);
            }
        }
        moved |= this.proto.confirm(pipe, index);
        self.reap(node);
        moved
    }

    pub fn settle(&mut self, node: usize) -> bool {
        let mut due = Vec::new();
        self.nodes[node].proto.take_pending(&mut due);
        let mut moved = false;
        for other in due.into_iter().map(|index| index as usize) {
            while self.pull(node, other, false) {
                moved = true;
            }
            moved |= self.pump(node, other);
        }
        moved
    }

    pub fn pull_from_stalled_peer(&mut self, node: usize) {
        if let Some(other) = (0..self.nodes.len()).find(|&other| self.nodes[node].proto.may_pull_from(other as u32)) {
            self.pull(node, other, true);
            if self.one_in(3) {
                self.compute(other);
            }
        }
    }

    /// Reads one payload, in two halves, while its sender runs on. True if there was one.
    fn pull(&mut self, node: usize, other: usize, stalled: bool) -> bool {
        let index = other as u32;
        let Some(Pull { receive, address, offset, end, .. }) = self.nodes[node].proto.next_pull(index, stalled) else {
            return false;
        };
        let found = self.receives.iter().find(|it| it.at == node && it.id == receive && it.ending.is_none());
        let message = found.and_then(|it| it.message).expect("only a matched receive pulls");
        self.trace(format_args!("{node} pulls {offset}..{end} of #{message}"));
        assert_eq!(self.sends[message].offered_at, Some(address));
        assert!(end <= self.sends[message].len);
        let (mut bytes, middle) = (Vec::new(), self.rng.usize(offset..=end));
        for half in [offset..middle, middle..end] {
            self.let_sender_run(other, node);
            if self.sends[message].ending.is_some() {
                self.note("a pull read a reused buffer");
                bytes.extend(Memory::scribbled(half.len()).take_back());
            } else {
                // SAFETY: the range is within the payload of a send that has not ended.
                unsafe { Span::new((address as usize + half.start) as *const u8, half.len()) }.append_to(&mut bytes);
            }
        }
        let (revoked, refused, for_good) = (self.nodes[other].has_ended(node), self.one_in(12), self.rng.bool());
        let proto = &mut self.nodes[node].proto;
        proto.next_pull(index, stalled).expect("nothing has changed here").buffer.write(offset, bytes[..].into());
        if revoked || refused {
            proto.pull_failed(index, receive, for_good);
            self.note("a pull was refused");
        } else {
            self.poll(node, other, usize::MAX);
            self.let_sender_run(other, node);
            if self.nodes[node].proto.ops.is_pending(receive) && stalled {
                self.note("a pull won against data frames");
            }
            if let Err(error) = self.nodes[node].proto.pulled(index, receive, end) {
                self.end_link(node, other, error);
            }
        }
        self.reap(node);
        true
    }

    fn let_sender_run(&mut self, sender: usize, receiver: usize) {
        for _ in 0..if self.computing == Some(sender) { 0 } else { self.pick(&[0, 0, 1, 4]) } {
            let pieces = self.pick(&[0, 4]);
            self.poll(sender, receiver, pieces);
            self.pump(sender, receiver);
        }
    }

    /// Flips a bit of a payload that is on its way, if the link has checksums.
    pub fn tamper(&mut self, from: usize, to: usize) {
        let end = &mut self.nodes[from].ends[to];
        let pieces = end.out.in_flight.iter_mut().filter(|piece| !piece.bytes.is_empty());
        if let Some(piece) = pieces.last().filter(|_| end.terms.checksum) {
            let at = self.rng.usize(..piece.bytes.len());
            piece.bytes[at] ^= 1 << self.rng.u8(..8);
            self.nodes[to].ends[from].tampered = true;
            self.trace(format_args!("a bit flips between {from} and {to}"));
        }
    }

    pub fn end_link(&mut self, node: usize, other: usize, ending: Error) {
        if self.nodes[node].has_ended(other) {
            return;
        }
        self.trace(format_args!("{node} ends its link to {other}: {ending:?}"));
        if ending.kind() == ErrorKind::Corrupt {
            assert!(self.nodes[node].ends[other].tampered, "a sound payload got {ending:?}");
            self.note("a corrupt frame was caught");
        }
        // So that the first grant goes back to the budget.
        self.connect(node, other);
        let this = &mut self.nodes[node];
        let end = &mut this.ends[other];
        this.proto.confirm(&end.out, other as u32);
        end.cut_short = !matches!(ending.kind(), ErrorKind::Closed | ErrorKind::Died);
        end.out.shut = true;
        this.proto.end_peer(other as u32, ending);
        self.reap(node);
    }

    /// True if the close has come a step further.
    pub fn go_on_closing(&mut self, node: usize) -> bool {
        let (count, this) = (self.nodes.len(), &mut self.nodes[node]);
        let is_sending = |other: usize| this.proto.is_sending(other as u32);
        let is_unsettled = |other: usize| this.ends[other].out.has_gathered() && !this.has_ended(other);
        match this.life {
            Life::Closing if !(0..count).any(is_sending) => {
                this.life = Life::Leaving;
                let is_unfinished = |send: &Send| send.from == node && send.ending.is_none();
                assert!(!self.sends.iter().any(is_unfinished), "{node} would say goodbye before its sends have ended");
                for other in 0..count {
                    self.connect(node, other);
                    self.nodes[node].proto.say_bye(other as u32);
                }
            }
            Life::Leaving if !(0..count).any(|other| is_sending(other) || is_unsettled(other)) => self.vanish(node),
            _ => return false,
        }
        true
    }

    /// The end of a close, which is also what a kill or a time-out looks like to the others.
    pub fn vanish(&mut self, node: usize) {
        for other in 0..self.nodes.len() {
            self.end_link(node, other, Error::new(ErrorKind::Abandoned, "is out of reach"));
        }
        let this = &mut self.nodes[node];
        this.life = Life::Gone;
        let reported = this.proto.take_undelivered().is_some();
        assert_eq!(reported, this.lost_a_send_while_closing, "whether the close of {node} reports a lost send");
        if reported {
            self.note("a close reported a lost send");
        }
    }

    /// Notes which envelopes the node's links have begun to take.
    pub fn watch_links(&mut self, node: usize) {
        for other in 0..self.nodes.len() {
            let pipe = &mut self.nodes[node].ends[other].out;
            for message in pipe.launched.drain(..).map(message_in) {
                let send = &mut self.sends[message];
                assert_eq!((send.place, send.ending), (Place::Queued, None), "#{message} leaves twice, or too late");
                send.place = Place::OnItsWay;
            }
            if std::mem::take(&mut pipe.blocked_part_way) {
                self.note("a frame was blocked part-way");
            }
        }
    }
}
