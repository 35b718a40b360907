//! A snapshot as datagrams. Each page is asked for by number, so the endpoint keeps nothing between requests.
//!
//! Page 0 has all but the peers. Page `n + 1` has the peers from index `n` on, as many as fit. A page starts with the
//! version and the number of the next page, which is 0 after the last. A later version may add fields at the end of page
//! 0 and of each peer. The *additions* are such fields: release 1 neither writes nor reads them.

use std::time::Duration;

use super::{
    Counters, KeptBytes, OperationKind, PastError, PeerSnapshot, Snapshot, UnexpectedMessage, WaitingOperation,
    lock::read_locked,
};
use crate::{
    Error, ErrorKind, PeerId, Refusal, Route, RouteKind,
    stats::Stats,
    wire::codec::{Reader, Writer},
};

pub(super) const VERSION: u8 = 1;
/// A page takes no further peer once it is this long. A peer is under 16 KiB.
const FULL: usize = 32 << 10;
pub(super) const LONGEST_PAGE: usize = 64 << 10;

const ROUTE_KINDS: [RouteKind; 5] =
    [RouteKind::ShmFile, RouteKind::Memfd, RouteKind::Rdma, RouteKind::Tcp, RouteKind::Loopback];
/// The ways in which a peer ends. Any other kind travels as the first, and a later version's is read as that.
const ERROR_KINDS: [ErrorKind; 12] = {
    use ErrorKind::*;
    [
        System,
        Closed,
        Died,
        Unreachable,
        Refused,
        Protocol,
        Corrupt,
        Abandoned,
        TimedOut,
        InvalidInput,
        Disconnected,
        Reset,
    ]
};
/// A later version's is read as the first.
const OPERATION_KINDS: [OperationKind; 8] = {
    use OperationKind::*;
    [Internal, Send, Receive, Probe, Call, Access, Barrier, Collective]
};

pub(super) fn write(stats: &Stats, name: &str, page: u32) -> Vec<u8> {
    let mut body = Writer::default();
    let mut next = 0;
    if page == 0 {
        write_summary(&mut body, &Snapshot::without_peers(stats, name));
        next = 1;
    } else {
        read_locked(
            || stats.peers(),
            |peers| {
                for (&index, peer) in peers.range(page - 1..) {
                    if body.0.len() >= FULL {
                        next = index + 1;
                        break;
                    }
                    body.counted(&write_peer(&PeerSnapshot::of(stats, peer)));
                }
            },
        );
    }
    with_head(next, &body.0)
}

fn with_head(next: u32, body: &[u8]) -> Vec<u8> {
    [&[VERSION], &next.to_le_bytes()[..], body].concat()
}

/// Adds a page to `snapshot`, and gives the number of the next.
pub(super) fn read(bytes: &[u8], page: u32, snapshot: &mut Snapshot) -> Option<u32> {
    let mut reader = Reader(bytes.strip_prefix(&[VERSION])?);
    let next = u32::from_le_bytes(reader.fixed()?);
    if page == 0 {
        *snapshot = read_summary(&mut reader)?;
    }
    while page > 0 && !reader.0.is_empty() {
        snapshot.peers.push(read_peer(&mut Reader(reader.counted()?))?);
    }
    (next == 0 || next > page).then_some(next)
}

fn write_summary(out: &mut Writer, snapshot: &Snapshot) {
    out.text(&snapshot.name).word(snapshot.uptime.as_secs()).word(snapshot.operations);
    out.word(snapshot.messages_held).word(snapshot.bytes_held).word(snapshot.strangers);
    write_list(out, &snapshot.waiting, |out, operation| {
        out.byte(operation.is_send.into()).word(operation.peer.map_or(0, PeerId::to_bits));
        out.word(operation.tag).word(operation.age.as_secs());
    });
    write_list(out, &snapshot.errors, |out, past| write_error(out.word(past.age.as_secs()), &past.error));
    write_summary_additions(out, snapshot);
}

fn write_summary_additions(out: &mut Writer, snapshot: &Snapshot) {
    write_who(out, &snapshot.identity, snapshot.rank);
    out.word(snapshot.calls_waiting).word(snapshot.bytes_kept);
    write_list(out, &snapshot.kept.parts(), |out, &bytes| _ = out.word(bytes));
    for operation in &snapshot.waiting {
        out.byte(place(&OPERATION_KINDS, operation.kind)).fixed(&operation.space.to_le_bytes());
        out.word(operation.mask).fixed(&operation.space_mask.to_le_bytes());
    }
    write_list(out, &snapshot.unexpected, |out, message| {
        out.word(message.peer.to_bits()).word(message.tag).fixed(&message.space.to_le_bytes()).word(message.len);
        out.word(message.age.as_secs()).byte(u8::from(message.is_rendezvous) | u8::from(message.is_internal) << 1);
    });
    out.word(snapshot.pool_bytes)
        .word(snapshot.pool_limit)
        .word(snapshot.recv_buffer_bytes)
        .word(snapshot.registrations);
}

fn read_summary(from: &mut Reader<'_>) -> Option<Snapshot> {
    let mut snapshot = Snapshot {
        name: from.text()?,
        uptime: Duration::from_secs(from.word()?),
        operations: from.word()?,
        messages_held: from.word()?,
        bytes_held: from.word()?,
        strangers: from.word()?,
        waiting: read_list(from, |from| {
            let is_send = from.byte()? != 0;
            Some(WaitingOperation {
                is_send,
                peer: Some(from.word()?).filter(|&bits| bits != 0).map(PeerId::from_bits),
                tag: from.word()?,
                age: Duration::from_secs(from.word()?),
                kind: if is_send { OperationKind::Send } else { OperationKind::Receive },
                space: 0,
                mask: u64::MAX,
                space_mask: u32::MAX,
            })
        })?,
        errors: read_list(from, |from| {
            Some(PastError { age: Duration::from_secs(from.word()?), error: read_error(from)? })
        })?,
        ..Snapshot::default()
    };
    if !from.0.is_empty() {
        read_summary_additions(from, &mut snapshot)?;
    }
    Some(snapshot)
}

fn read_summary_additions(from: &mut Reader<'_>, snapshot: &mut Snapshot) -> Option<()> {
    (snapshot.identity, snapshot.rank) = read_who(from)?;
    (snapshot.calls_waiting, snapshot.bytes_kept) = (from.word()?, from.word()?);
    let kept = read_list(from, Reader::word)?;
    snapshot.kept = KeptBytes::from_parts(std::array::from_fn(|part| kept.get(part).copied().unwrap_or(0)));
    for operation in &mut snapshot.waiting {
        operation.kind = *OPERATION_KINDS.get(usize::from(from.byte()?)).unwrap_or(&OPERATION_KINDS[0]);
        operation.space = u32::from_le_bytes(from.fixed()?);
        (operation.mask, operation.space_mask) = (from.word()?, u32::from_le_bytes(from.fixed()?));
    }
    snapshot.unexpected = read_list(from, |from| {
        let (peer, tag, space) = (PeerId::from_bits(from.word()?), from.word()?, u32::from_le_bytes(from.fixed()?));
        let (len, age, flags) = (from.word()?, Duration::from_secs(from.word()?), from.byte()?);
        Some(UnexpectedMessage {
            peer,
            tag,
            space,
            len,
            age,
            is_rendezvous: flags & 1 != 0,
            is_internal: flags & 2 != 0,
        })
    })?;
    (snapshot.pool_bytes, snapshot.pool_limit, snapshot.recv_buffer_bytes) = (from.word()?, from.word()?, from.word()?);
    snapshot.registrations = from.word()?;
    Some(())
}

fn write_who(out: &mut Writer, identity: &Option<String>, rank: Option<usize>) {
    write_list(out, identity.as_slice(), |out, identity| _ = out.text(identity));
    write_list(out, rank.as_slice(), |out, &rank| _ = out.word(rank as u64));
}

fn read_who(from: &mut Reader<'_>) -> Option<(Option<String>, Option<usize>)> {
    Some((read_list(from, Reader::text)?.pop(), read_list(from, |from| from.word()?.try_into().ok())?.pop()))
}

fn write_peer(peer: &PeerSnapshot) -> Vec<u8> {
    let mut record = Writer::default();
    let out = &mut record;
    out.word(peer.id.to_bits()).text(&peer.name);
    write_list(out, peer.host.as_slice(), |out, host| _ = out.text(host));
    write_list(out, peer.pid.as_slice(), |out, &pid| _ = out.word(pid.into()));
    write_list(out, peer.route.as_slice(), |out, route| {
        out.byte(place(&ROUTE_KINDS, route.kind)).text(&route.detail);
        write_list(out, &route.refusals, |out, refusal| {
            out.byte(place(&ROUTE_KINDS, refusal.kind)).text(&refusal.reason).byte(refusal.surprising.into());
        });
    });
    write_list(out, peer.ending.as_slice(), write_error);
    let counters = &peer.counters;
    out.word(counters.messages_sent).word(counters.bytes_sent);
    out.word(counters.messages_received).word(counters.bytes_received);
    out.word(counters.bytes_pulled).word(counters.messages_held);
    write_who(out, &peer.identity, peer.rank);
    out.word(counters.calls_waiting).word(counters.bytes_kept).word(counters.bytes_lent).word(counters.resumptions);
    out.byte(peer.route.as_ref().is_some_and(Route::is_encrypted).into());
    record.0
}

fn read_peer(from: &mut Reader<'_>) -> Option<PeerSnapshot> {
    let mut peer = PeerSnapshot {
        id: PeerId::from_bits(from.word()?),
        name: from.text()?,
        host: read_list(from, Reader::text)?.pop(),
        pid: read_list(from, |from| from.word()?.try_into().ok())?.pop(),
        route: read_list(from, read_route)?.pop(),
        ending: read_list(from, read_error)?.pop(),
        counters: Counters {
            messages_sent: from.word()?,
            bytes_sent: from.word()?,
            messages_received: from.word()?,
            bytes_received: from.word()?,
            bytes_pulled: from.word()?,
            messages_held: from.word()?,
            ..Counters::default()
        },
        identity: None,
        rank: None,
    };
    if !from.0.is_empty() {
        (peer.identity, peer.rank) = read_who(from)?;
        (peer.counters.calls_waiting, peer.counters.bytes_kept) = (from.word()?, from.word()?);
        (peer.counters.bytes_lent, peer.counters.resumptions) = (from.word()?, from.word()?);
        let flags = from.byte()?;
        peer.route.iter_mut().for_each(|route| route.is_encrypted = flags & 1 != 0);
    }
    Some(peer)
}

fn read_route(from: &mut Reader<'_>) -> Option<Route> {
    let kind = |from: &mut Reader<'_>| ROUTE_KINDS.get(usize::from(from.byte()?)).copied();
    let refusal = |from: &mut Reader<'_>| Some(Refusal::new(kind(from)?, from.text()?, from.byte()? != 0));
    Some(Route::new(kind(from)?, from.text()?, read_list(from, refusal)?))
}

fn write_error(out: &mut Writer, error: &Error) {
    out.byte(place(&ERROR_KINDS, error.kind())).text(&error.to_string());
}

fn read_error(from: &mut Reader<'_>) -> Option<Error> {
    Some(Error::new(*ERROR_KINDS.get(usize::from(from.byte()?)).unwrap_or(&ERROR_KINDS[0]), from.text()?))
}

fn place<T: PartialEq>(table: &[T], value: T) -> u8 {
    table.iter().position(|entry| *entry == value).unwrap_or(0) as u8
}

fn write_list<T>(out: &mut Writer, items: &[T], write: impl Fn(&mut Writer, &T)) {
    out.fixed(&(items.len() as u16).to_le_bytes());
    items.iter().for_each(|item| write(out, item));
}

fn read_list<'a, T>(from: &mut Reader<'a>, read: impl Fn(&mut Reader<'a>) -> Option<T>) -> Option<Vec<T>> {
    (0..u16::from_le_bytes(from.fixed()?)).map(|_| read(from)).collect()
}

#[cfg(test)]
mod tests;
