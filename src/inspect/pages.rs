//! A snapshot as datagrams. Each page is asked for by number, so the endpoint keeps nothing between requests.
//!
//! Page 0 has all but the peers. Page `n + 1` has the peers from index `n` on, as many as fit. A page starts with the
//! version and the number of the next page, which is 0 after the last. A later version may add fields at the end of page
//! 0 and of each peer.

use std::time::Duration;

use super::{Counters, PastError, PeerSnapshot, Snapshot, WaitingOperation, lock::read_locked};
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
const ERROR_KINDS: [ErrorKind; 10] = {
    use ErrorKind::*;
    [System, Closed, Died, Unreachable, Refused, Protocol, Corrupt, Abandoned, TimedOut, InvalidInput]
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
                    body.counted(&write_peer(&PeerSnapshot::of(peer)));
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
}

fn read_summary(from: &mut Reader<'_>) -> Option<Snapshot> {
    Some(Snapshot {
        name: from.text()?,
        uptime: Duration::from_secs(from.word()?),
        operations: from.word()?,
        messages_held: from.word()?,
        bytes_held: from.word()?,
        strangers: from.word()?,
        waiting: read_list(from, |from| {
            Some(WaitingOperation {
                is_send: from.byte()? != 0,
                peer: Some(from.word()?).filter(|&bits| bits != 0).map(PeerId::from_bits),
                tag: from.word()?,
                age: Duration::from_secs(from.word()?),
            })
        })?,
        errors: read_list(from, |from| {
            Some(PastError { age: Duration::from_secs(from.word()?), error: read_error(from)? })
        })?,
        ..Snapshot::default()
    })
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
    record.0
}

fn read_peer(from: &mut Reader<'_>) -> Option<PeerSnapshot> {
    Some(PeerSnapshot {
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
    })
}

fn read_route(from: &mut Reader<'_>) -> Option<Route> {
    let kind = |from: &mut Reader<'_>| ROUTE_KINDS.get(usize::from(from.byte()?)).copied();
    let refusal = |from: &mut Reader<'_>| {
        Some(Refusal { kind: kind(from)?, reason: from.text()?, surprising: from.byte()? != 0 })
    };
    Some(Route { kind: kind(from)?, detail: from.text()?, refusals: read_list(from, refusal)? })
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
mod tests {
    use super::*;
    use crate::wire::recordings::{assert_recorded, recorded, with_later_field};
    use crate::{Peer, address::Identity, peer::Profile, stats::Activity};

    fn stats_of_many_peers() -> Stats {
        let stats = Stats::default();
        for index in (0..600).step_by(2) {
            let peer = Peer::new(PeerId::fresh(index), Identity([0; 16]));
            let refusals = vec![Refusal { kind: RouteKind::ShmFile, reason: "full ".repeat(200), surprising: true }];
            peer.0.route.set(Route { kind: RouteKind::Tcp, detail: "there".into(), refusals }).unwrap();
            peer.0.profile.set(Profile { host: "node".into(), pid: 7, name: "worker".into() }).unwrap();
            peer.0.ending.set(Error::new(ErrorKind::Died, "died")).unwrap();
            peer.0.traffic.bytes_received.add(index);
            stats.peers().insert(index as u32, peer);
        }
        stats.operation_began(0, Activity::Send, 4, 9.into());
        stats.seconds.set(3);
        stats.operation_began(1, Activity::Receive, u32::MAX, 10.into());
        (0..40).for_each(|_| stats.peer_failed(&Error::protocol("x".repeat(1400))));
        stats
    }

    #[test]
    fn pages_add_up_to_the_snapshot() {
        let (stats, mut seen, mut asked) = (stats_of_many_peers(), Snapshot::default(), vec![0]);
        while let Some(&page) = asked.last().filter(|&&page| page > 0 || asked.len() == 1) {
            let bytes = write(&stats, "server", page);
            assert!(bytes.len() <= LONGEST_PAGE);
            asked.push(read(&bytes, page, &mut seen).unwrap());
        }
        assert!(asked.len() > 5);
        assert_eq!(format!("{seen:?}"), format!("{:?}", Snapshot::of(&stats, "server")));
    }

    #[test]
    fn a_cut_summary_or_another_version_is_refused() {
        let mut bytes = write(&stats_of_many_peers(), "server", 0);
        assert!((0..bytes.len()).step_by(97).all(|end| read(&bytes[..end], 0, &mut Snapshot::default()).is_none()));
        bytes[0] += 1;
        assert_eq!(read(&bytes, 0, &mut Snapshot::default()), None);
    }

    #[test]
    fn the_recorded_pages_hold_with_or_without_later_fields() {
        let (id, seconds) = (PeerId::from_bits(0x5_0000_0006), Duration::from_secs);
        let refusals = vec![Refusal { kind: RouteKind::Rdma, reason: "down".into(), surprising: true }];
        let snapshot = Snapshot {
            name: "server".into(),
            uptime: seconds(9),
            operations: 1,
            messages_held: 2,
            bytes_held: 3,
            strangers: 4,
            waiting: vec![WaitingOperation { is_send: true, peer: Some(id), tag: 7, age: seconds(8) }],
            errors: vec![PastError { error: Error::new(ErrorKind::Died, "died"), age: seconds(5) }],
            peers: vec![PeerSnapshot {
                id,
                name: "client".into(),
                host: Some("a".into()),
                pid: Some(41),
                route: Some(Route { kind: RouteKind::Tcp, detail: "there".into(), refusals }),
                ending: Some(Error::new(ErrorKind::Closed, "closed")),
                counters: Counters {
                    messages_sent: 1,
                    bytes_sent: 2,
                    messages_received: 3,
                    bytes_received: 4,
                    bytes_pulled: 5,
                    messages_held: 6,
                    ..Counters::default()
                },
            }],
            ..Snapshot::default()
        };
        let (mut summary, peer) = (Writer::default(), write_peer(&snapshot.peers[0]));
        write_summary(&mut summary, &snapshot);
        assert_recorded("inspect.summary", &with_head(1, &summary.0));
        let last_page = |peer: &[u8]| with_head(0, &Writer::default().counted(peer).0);
        assert_recorded("inspect.peers", &last_page(&peer));

        let later = [with_later_field("inspect.summary"), last_page(&[&peer[..], b"later"].concat())];
        for [first, last] in [["inspect.summary", "inspect.peers"].map(recorded), later] {
            let mut seen = Snapshot::default();
            assert_eq!([read(&first, 0, &mut seen), read(&last, 1, &mut seen)], [Some(1), Some(0)]);
            assert_eq!(format!("{seen:?}"), format!("{snapshot:?}"));
        }
        let kinds = (0..=10).map(|number| read_error(&mut Reader(&[number, 0, 0])).unwrap().kind());
        use ErrorKind::*;
        assert!(kinds.eq([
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
            System
        ]));
    }
}
