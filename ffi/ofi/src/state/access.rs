//! Reads and writes, and what they share with atomics. Lists of ranges are cut into pieces that have one range a side.

use std::{ptr::null_mut, time::Duration};

use nearwire::{
    ErrorKind, Filter, PeerId, Source, Tag, Target,
    internals::libfabric::would_wait_for_nic,
    raw::{OpId, Part, Raw, Until},
};

use super::{
    Lent, Port, Request, Shared, Space,
    label::{Compound, Detail},
    report::Ticket,
    send::injected_copy,
};
use crate::{
    abi::*,
    errno::{Errno, Result, refuse},
};

#[derive(Clone, Copy)]
pub enum Transfer {
    Read,
    /// With the data for the target's completion queue, if there is any.
    Write(Option<u64>),
}

/// A range of the peer's, and the matching place in each of the local lists.
pub(super) struct Piece<const N: usize> {
    pub target: Target,
    pub len: usize,
    pub local: [*mut u8; N],
}

impl Port {
    pub fn transfer(
        &mut self,
        shared: &mut Shared,
        request: Request,
        transfer: Transfer,
        memory: Lent<'_>,
        targets: &[fi_rma_iov],
    ) -> Result {
        let (peer, mut compound) = (self.peer_to_access(shared, request, targets, true)?, Compound::default());
        let Transfer::Write(data) = transfer else {
            let pieces = cut(shared, peer, [Some(memory.parts())], targets)?;
            return self.launch(peer, Ticket::new(request, FI_READ), compound, pieces, |mut raw, piece, word| {
                // SAFETY: the memory is lent.
                unsafe { raw.get(piece.target, piece.local[0], piece.len, word) }
            });
        };
        let pieces = if request.flags & FI_INJECT == 0 {
            cut(shared, peer, [Some(memory.parts())], targets)?
        } else {
            compound.copy = injected_copy(memory)?;
            cut(shared, peer, [Some(&[Part { start: compound.copy.as_mut_ptr(), len: memory.len() }])], targets)?
        };
        // A message could overtake the write, so the notice follows only once that has landed.
        compound.notice = data.map(|data| (peer, Space::Written.tag(memory.len() as u64).with_data(data)));
        let until = if data.is_some() { Until::Remote } else { until(request) };
        self.launch(peer, Ticket::new(request, FI_WRITE), compound, pieces, |mut raw, piece, word| {
            // SAFETY: the memory is lent, or is a copy that lasts as long as the operation.
            unsafe { raw.put(piece.target, piece.local[0], piece.len, until, word) }
        })
    }

    /// An inject may be the caller's last call for a long time, so it does not queue behind a connection or a NIC.
    pub(super) fn peer_to_access(
        &mut self,
        shared: &Shared,
        request: Request,
        targets: &[fi_rma_iov],
        is_put: bool,
    ) -> Result<PeerId> {
        let (peer, endpoint) = (self.peer(shared, request.address)?, &mut self.endpoint);
        if request.flags & FI_INJECT == 0 {
            return Ok(peer);
        }
        let is_connecting = endpoint.peer(peer).is_some_and(|peer| peer.route().is_none())
            && endpoint.within(Duration::ZERO).establish(peer).is_err_and(|why| why.kind() == ErrorKind::TimedOut);
        let would_wait = |target: &fi_rma_iov| would_wait_for_nic(endpoint, Target::new(peer, target.key, 0), is_put);
        if is_connecting || targets.iter().any(would_wait) { Err(Errno::AGAIN) } else { Ok(peer) }
    }

    /// Starts each piece. With none, the operation only waits for its turn.
    pub(super) fn launch<const N: usize>(
        &mut self,
        peer: PeerId,
        ticket: Ticket,
        compound: Compound,
        pieces: Vec<Piece<N>>,
        start: impl Fn(Raw<'_>, Piece<N>, u64) -> nearwire::Result<OpId>,
    ) -> Result {
        let is_plain = pieces.len() <= 1 && compound.notice.is_none() && compound.copy.is_empty();
        let mut pieces = pieces.into_iter();
        let first = match pieces.next() {
            Some(first) => start(self.endpoint.raw(), first, ticket.word())?,
            None => self.endpoint.raw().flush(peer, ticket.word())?,
        };
        if is_plain {
            self.label(first, ticket, Detail::Outbound);
        } else {
            let key = self.compounds.insert(compound);
            self.label(first, ticket, Detail::Compound(key));
            let started = pieces.try_for_each(|piece| {
                let id = start(self.endpoint.raw(), piece, ticket.word())?;
                self.label(id, ticket, Detail::Compound(key));
                self.compounds[key].others += 1;
                Ok(())
            });
            self.compounds[key].failure = started.err();
        }
        self.accesses += 1;
        Ok(())
    }

    /// The last step of a write with completion data.
    pub(super) fn send_notice(&mut self, shared: &mut Shared, ticket: Ticket, peer: PeerId, tag: Tag) {
        // SAFETY: there is no memory.
        match unsafe { self.endpoint.raw().send(peer, tag, null_mut(), 0, ticket.word()) } {
            Ok(posted) => self.sent(shared, ticket, posted, Detail::Outbound),
            Err(error) => self.reporter.fail(shared, ticket.entry(), error.into()),
        }
    }

    /// Makes an entry for each notice that has arrived.
    pub(super) fn report_writes(&mut self, shared: &mut Shared) {
        while let Ok(Some(notice)) = self.endpoint.raw().claim(Source::Any, Filter::masked(Space::Written.tag(0), 0)) {
            let (status, ticket) = (notice.status(), Ticket { context: 0, flags: FI_RMA | FI_REMOTE_WRITE });
            let mut entry = ticket.entry_for(status, self.peers.place_of(status.source()));
            entry.fields.len = std::mem::take(&mut entry.fields.tag) as usize;
            self.reporter.announce(shared, entry);
            // It fails only where the claim would have.
            let _ = self.discard(notice);
        }
    }
}

pub(super) fn until(request: Request) -> Until {
    let level = request.flags & (FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE);
    if level == FI_INJECT_COMPLETE { Until::Local } else { Until::Remote }
}

/// Cuts wherever any list has a boundary. A list that is `None` gives null.
pub(super) fn cut<const N: usize>(
    shared: &Shared,
    peer: PeerId,
    lists: [Option<&[Part]>; N],
    targets: &[fi_rma_iov],
) -> Result<Vec<Piece<N>>> {
    let remote = targets.iter().fold(0, |len: usize, target| len.saturating_add(target.len));
    for list in lists.iter().flatten() {
        let local = list.iter().fold(0, |len: usize, part| len.saturating_add(part.len));
        if local != remote {
            return Err(refuse(
                FI_EINVAL,
                format_args!("the operation has {local} bytes here and {remote} at its target"),
            ));
        }
    }
    // With each list, how much of its first part has been used.
    let (mut cursors, mut pieces) = (lists.map(|list| list.map(|list| (list, 0))), Vec::new());
    for &target in targets {
        let mut done = 0;
        while done < target.len {
            let mut len = target.len - done;
            for (list, used) in cursors.iter_mut().flatten() {
                while *used == list[0].len {
                    (*list, *used) = (&list[1..], 0);
                }
                len = len.min(list[0].len - *used);
            }
            let local =
                cursors.map(|cursor| cursor.map_or(null_mut(), |(list, used)| list[0].start.wrapping_add(used)));
            let offset = shared.registry.offset(target).saturating_add(done as u64);
            pieces.push(Piece { target: Target::new(peer, target.key, offset), len, local });
            cursors.iter_mut().flatten().for_each(|(_, used)| *used += len);
            done += len;
        }
    }
    Ok(pieces)
}
