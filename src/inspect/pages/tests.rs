use std::sync::Arc;

use super::*;
use crate::{
    Filter, Peer, Status, Tag,
    address::Identity,
    peer::Profile,
    stats::{Activity, JobRanks, Pool},
    wire::recordings::{assert_recorded, recorded},
};

/// Every list is as long as it can be.
fn stats_of_many_peers() -> Arc<Stats> {
    let stats = Stats::shared();
    for index in (0..600).step_by(2) {
        let peer = Peer::new(PeerId::fresh(index), Identity([index as u8; 16]));
        let refusals = vec![Refusal::new(RouteKind::ShmFile, "full ".repeat(200), true)];
        peer.0.route.set(Route::new(RouteKind::Tcp, "there".into(), refusals)).unwrap();
        peer.0.profile.set(Profile { host: "node".into(), pid: 7, name: "worker".into() }).unwrap();
        peer.0.ending.set(Error::new(ErrorKind::Reset, "reset")).unwrap();
        peer.0.traffic.bytes_received.add(index);
        peer.0.traffic.kept.add(Pool::Replies, index);
        peer.0.traffic.calls_waiting.add(index / 2);
        let status = Status { peer: peer.id(), tag: Tag::new(5).in_space(6), len: index };
        stats.message_kept(index as u32 / 2, &status, index % 4 == 0);
        stats.peers().insert(index as u32, peer);
    }
    stats.identity.get_or_init(|| Identity([1; 16]));
    stats.job.get_or_init(|| JobRanks { own: 1, by_identity: [(Identity([2; 16]), 0)].into_iter().collect() });
    stats.kept.add(Pool::Fetches, 11);
    stats.operation_began(0, Activity::Send, 4, Tag::new(9).in_space(3));
    stats.seconds.set(3);
    for slot in 1..300 {
        stats.operation_began(slot, Activity::Probe, u32::MAX, 10.into());
        stats.operation_accepts(slot, &Filter::masked(10.into(), slot.into()).with_space_mask(0xff));
    }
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
    assert_eq!((seen.operations, seen.waiting.len(), seen.messages_held, seen.unexpected.len()), (300, 256, 300, 256));
    assert_eq!(format!("{seen:?}"), format!("{:?}", Snapshot::of(&stats, "server")));
}

#[test]
fn a_cut_summary_or_another_version_is_refused() {
    let mut bytes = write(&stats_of_many_peers(), "server", 0);
    // A cut just before the additions leaves a page of release 1.
    let is_refused = |end: usize| {
        let mut seen = Snapshot::default();
        read(&bytes[..end], 0, &mut seen).is_none() || (seen.identity.is_none() && seen.errors.len() == 16)
    };
    assert!((0..bytes.len()).step_by(97).all(is_refused));
    bytes[0] += 1;
    assert_eq!(read(&bytes, 0, &mut Snapshot::default()), None);
}

/// What the recordings of release 1 hold.
fn snapshot_of_release_1() -> Snapshot {
    let (id, seconds) = (PeerId::from_bits(0x5_0000_0006), Duration::from_secs);
    let refusals = vec![Refusal::new(RouteKind::Rdma, "down".into(), true)];
    Snapshot {
        name: "server".into(),
        uptime: seconds(9),
        operations: 1,
        messages_held: 2,
        bytes_held: 3,
        strangers: 4,
        waiting: vec![WaitingOperation {
            is_send: true,
            peer: Some(id),
            tag: 7,
            age: seconds(8),
            kind: OperationKind::Send,
            space: 0,
            mask: u64::MAX,
            space_mask: u32::MAX,
        }],
        errors: vec![PastError { error: Error::new(ErrorKind::Died, "died"), age: seconds(5) }],
        peers: vec![PeerSnapshot {
            id,
            name: "client".into(),
            host: Some("a".into()),
            pid: Some(41),
            route: Some(Route::new(RouteKind::Tcp, "there".into(), refusals)),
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
            identity: None,
            rank: None,
        }],
        ..Snapshot::default()
    }
}

fn snapshot_with_additions() -> Snapshot {
    let mut snapshot = snapshot_of_release_1();
    let (operation, peer) = (&mut snapshot.waiting[0], &mut snapshot.peers[0]);
    (operation.kind, operation.space, operation.mask, operation.space_mask) = (OperationKind::Access, 10, 11, 12);
    (peer.identity, peer.rank, peer.counters.calls_waiting, peer.counters.bytes_kept) =
        (Some("cd".into()), Some(2), 7, 8);
    (peer.counters.bytes_lent, peer.counters.resumptions) = (20, 21);
    peer.route.as_mut().unwrap().is_encrypted = true;
    let (peer, age) = (peer.id, Duration::from_secs(16));
    Snapshot {
        identity: Some("ab".into()),
        rank: Some(3),
        unexpected: vec![UnexpectedMessage {
            peer,
            tag: 13,
            space: 14,
            len: 15,
            age,
            is_rendezvous: true,
            is_internal: false,
        }],
        bytes_kept: 21,
        kept: KeptBytes::from_parts([1, 2, 3, 4, 5, 6]),
        calls_waiting: 9,
        pool_bytes: 17,
        pool_limit: 18,
        recv_buffer_bytes: 19,
        registrations: 22,
        ..snapshot
    }
}

fn last_page(peer: &[u8]) -> Vec<u8> {
    with_head(0, &Writer::default().counted(peer).0)
}

#[track_caller]
fn assert_read_as([first, last]: [Vec<u8>; 2], snapshot: &Snapshot) {
    let mut seen = Snapshot::default();
    assert_eq!([read(&first, 0, &mut seen), read(&last, 1, &mut seen)], [Some(1), Some(0)]);
    assert_eq!(format!("{seen:?}"), format!("{snapshot:?}"));
}

#[test]
fn the_recorded_pages_of_release_1_are_read_and_begin_todays() {
    assert_read_as(["inspect.summary", "inspect.peers"].map(recorded), &snapshot_of_release_1());

    let (snapshot, mut summary) = (snapshot_with_additions(), Writer::default());
    write_summary(&mut summary, &snapshot);
    let summary = with_head(1, &summary.0);
    assert_recorded("inspect.summary-additions", summary.strip_prefix(&recorded("inspect.summary")[..]).unwrap());
    let old_peer = &recorded("inspect.peers")[last_page(&[]).len()..];
    assert_recorded("inspect.peer-additions", write_peer(&snapshot.peers[0]).strip_prefix(old_peer).unwrap());
}

#[test]
fn pages_are_read_with_or_without_later_fields() {
    let snapshot = snapshot_with_additions();
    let (mut summary, peer) = (Writer::default(), write_peer(&snapshot.peers[0]));
    write_summary(&mut summary, &snapshot);
    let summary = with_head(1, &summary.0);
    assert_read_as([summary.clone(), last_page(&peer)], &snapshot);
    assert_read_as([[&summary[..], b"later"].concat(), last_page(&[&peer[..], b"later"].concat())], &snapshot);
}

#[test]
fn the_recorded_numbers_of_kinds_hold() {
    let errors = (0..=12).map(|number| read_error(&mut Reader(&[number, 0, 0])).unwrap().kind());
    assert_eq!(
        format!("{:?}", Vec::from_iter(errors)),
        "[System, Closed, Died, Unreachable, Refused, Protocol, Corrupt, Abandoned, TimedOut, InvalidInput, \
         Disconnected, Reset, System]"
    );
    assert_eq!(format!("{OPERATION_KINDS:?}"), "[Internal, Send, Receive, Probe, Call, Access, Barrier, Collective]");
}
