//! One-sided calls from many threads, from many tasks, and while the owner computes.

use std::pin::pin;

use nearwire::{AsyncEndpoint, AtomicOp, Config, Endpoint, ErrorKind, RegionRoute, RemoteRegion, Target, Transport};
use tokio::task::JoinSet;

use crate::{
    pair::{Side, fails},
    pattern,
    tasks::{in_tokio, or_drop, plain, poll_once},
    threads::{on_threads, share},
    ways::scaled,
};

/// A region has two counters, and then a slice of this length for each worker.
const SLICE: usize = 100_000;
const WORKERS: u64 = 8;
const LEN: usize = 16 + WORKERS as usize * SLICE;

fn slice_of(worker: u64) -> u64 {
    16 + worker * SLICE as u64
}

fn assert_best_route(side: &Side<'_>, remote: &RemoteRegion) {
    let expected = match side.way.kind.transport() {
        Some(Transport::Shm) => RegionRoute::Mapped,
        _ if side.way.name == "rdma" => RegionRoute::Card,
        _ => RegionRoute::Messages,
    };
    assert_eq!(remote.route(), expected);
}

#[test]
fn eight_threads_access_a_region_whose_owner_only_waits() {
    fn play(side: &mut Side<'_>) {
        let ((shared, peer), rounds) = (share(side), scaled(20) as u64);
        let region = shared.create_region(LEN).unwrap();
        let key = side.trade_idle(region.key()).parse().unwrap();
        let remote = shared.open_region(peer, key).unwrap();
        assert_best_route(side, &remote);
        on_threads(|worker| {
            let (slice, mut read) = (remote.at(slice_of(worker)), vec![0_u8; SLICE]);
            for round in 0..rounds {
                let bytes = pattern::make(worker << 32 | round, SLICE);
                if round % 2 == 0 { shared.put(slice, &bytes) } else { shared.put_deferred(slice, &bytes) }.unwrap();
                shared.get(slice, &mut read).unwrap();
                assert!(read == bytes);
                shared.atomic(remote.at(0), AtomicOp::Add, &[1_u64]).unwrap();
                shared.atomic_deferred(remote.at(0), AtomicOp::Add, &[1_u64]).unwrap();
                let mut seen = shared.fetch_atomic(remote.at(8), AtomicOp::Load, 0_u64).unwrap();
                while let old = shared.compare_swap(remote.at(8), seen, seen + 1).unwrap()
                    && old != seen
                {
                    seen = old;
                }
            }
            fails(shared.get(remote.at(LEN as u64), &mut [0_u8]), ErrorKind::Denied);
        });
        shared.flush(peer).unwrap();
        shared.send(peer, 1, &[]).unwrap();
        shared.recv(peer, 1, &mut []).unwrap();
        assert_eq!([0, 8].map(|at| region.view().load::<u64>(at).unwrap()), [2, 1].map(|each| each * WORKERS * rounds));
        shared.close_region(region).unwrap();
        shared.send(peer, 2, &[]).unwrap();
        shared.recv(peer, 2, &mut []).unwrap();
        fails(shared.put(remote.at(0), &[1_u8]), ErrorKind::Denied);
        shared.send(peer, 3, &[]).unwrap();
        shared.recv(peer, 3, &mut []).unwrap();
    }
    pair!(on ["shm", "tcp", "rdma"]; play, play);
}

#[test]
fn closing_a_shared_endpoint_delivers_its_deferred_accesses() {
    pair!(
        on ["shm", "tcp"];
        |side| {
            let (shared, peer) = share(side);
            let target = Target::new(peer, side.trade_idle("").parse().unwrap(), 0);
            on_threads(|_| (0..50).for_each(|_| shared.atomic_deferred(target, AtomicOp::Add, &[1_u64]).unwrap()));
            shared.close().unwrap();
        },
        |side| {
            let (shared, peer) = share(side);
            let region = shared.create_region(8).unwrap();
            side.trade_idle(region.key());
            fails(shared.recv_vec(peer, 1), ErrorKind::Closed);
            assert_eq!(region.view().load::<u64>(0).unwrap(), WORKERS * 50);
        },
    );
}

#[test]
fn tasks_access_a_region_and_a_dropped_access_is_whole_or_nothing() {
    async fn work(end: AsyncEndpoint, remote: RemoteRegion, worker: u64) {
        let (slice, mut read, mut latest) = (remote.at(slice_of(worker)), vec![0_u8; SLICE], vec![0; SLICE]);
        for round in 0..scaled(20) as u64 {
            let (seed, bytes) = (worker << 32 | round, pattern::make(worker << 32 | round, SLICE));
            let was_dropped = or_drop(seed, end.put(slice, &bytes)).await.map(Result::unwrap).is_none();
            if or_drop(!seed, end.get(slice, &mut read)).await.map(Result::unwrap).is_none() {
                assert!(read == latest, "a dropped get wrote its buffer");
                end.get(slice, &mut read).await.unwrap();
            }
            assert!(read == bytes || (was_dropped && read == latest));
            latest.clone_from(&read);
            end.atomic(remote.at(0), AtomicOp::Add, &[1_u64]).await.unwrap();
            end.atomic_deferred(remote.at(0), AtomicOp::Add, &[1_u64]).await.unwrap();
            let mut seen = end.fetch_atomic(remote.at(8), AtomicOp::Load, 0_u64).await.unwrap();
            while let old = end.compare_swap(remote.at(8), seen, seen + 1).await.unwrap()
                && old != seen
            {
                seen = old;
            }
        }
    }
    fn play(side: &mut Side<'_>) {
        in_tokio(side, async |side, end, peer| {
            let region = end.create_region(LEN).await.unwrap();
            let remote = end.open_region(peer, side.trade_idle(region.key()).parse().unwrap()).await.unwrap();
            assert_best_route(side, &remote);
            JoinSet::from_iter((0..WORKERS).map(|worker| work(end.clone(), remote.clone(), worker))).join_all().await;
            end.flush(peer).await.unwrap();
            side.meet_idle();
            let counts = [0, 8].map(|at| region.view().load::<u64>(at).unwrap());
            assert_eq!(counts, [2, 1].map(|each| each * WORKERS * scaled(20) as u64));
            end.close_region(region).await.unwrap();
            end.send(peer, 1, &[]).await.unwrap();
            end.recv_vec(peer, 1).await.unwrap();
            fails(end.put(remote.at(0), &[1_u8]).await, ErrorKind::Denied);
            side.meet_idle();
        });
    }
    pair!(on ["shm", "tcp"]; play, play);
}

#[test]
fn a_dropped_flush_leaves_its_failure_for_the_next() {
    pair!(
        on ["shm", "tcp"];
        |side| in_tokio(side, async |side, end, peer| {
            let nowhere = Target::new(peer, 7, 0);
            end.put_deferred(nowhere, &[1_u8]).await.unwrap();
            {
                let mut flush = pin!(end.flush(peer));
                assert!(poll_once(flush.as_mut()).await.is_none());
                side.meet_idle();
                // It is behind the flush, which has therefore ended when it does.
                fails(end.get(nowhere, &mut [0_u8]).await, ErrorKind::Denied);
            }
            fails(end.flush(peer).await, ErrorKind::Denied);
            end.flush(peer).await.unwrap();
        }),
        |side| {
            let (mut end, peer) = plain(side);
            side.meet_idle();
            fails(end.recv_vec(peer, 1), ErrorKind::Closed);
        },
    );
}

#[test]
fn a_region_is_mapped_while_its_owner_computes_and_its_closing_is_heard() {
    pair!(
        on ["shm", "memfd", "shm-checksum"];
        |side| {
            // It makes no call until it closes a region, so the link too is news to it then.
            let (mut owner, _) = side.fresh(|config| config);
            let [closed, dropped, early] = [(); 3].map(|()| owner.create_region(4096).unwrap());
            [&closed, &dropped, &early].into_iter().for_each(|region| drop(side.trade_idle(region.key())));
            drop(early);
            side.meet_idle();
            side.meet_idle();
            assert_eq!(closed.view().load::<u64>(0).unwrap(), 7);
            owner.close_region(closed).unwrap();
            drop(dropped);
            let opener = owner.peers()[0].id();
            owner.send(opener, 1, &[]).unwrap();
            owner.recv(opener, 2, &mut []).unwrap();
        },
        |side| {
            let (mut end, owner) = side.fresh(|config| config);
            let [keys @ .., early] = [(); 3].map(|()| side.trade_idle("").parse().unwrap());
            side.meet_idle();
            let regions = keys.map(|key| end.open_region(&owner, key).unwrap());
            for region in &regions {
                assert_eq!(region.route(), nearwire::RegionRoute::Mapped);
                end.put(region.at(0), &[7_u64]).unwrap();
            }
            let soon = std::time::Duration::from_millis(50);
            fails(end.within(soon).open_region(&owner, early), ErrorKind::TimedOut);
            side.meet_idle();
            end.recv(&owner, 1, &mut []).unwrap();
            regions.iter().for_each(|region| drop(fails(end.put(region.at(0), &[8_u64]), ErrorKind::Denied)));
            fails(end.open_region(&owner, early), ErrorKind::Denied);
            end.send(&owner, 2, &[]).unwrap();
        },
    );
}

#[test]
fn no_region_is_handed_to_one_who_knows_its_key_and_a_peers_identity_but_not_the_links_token() {
    use std::{
        io::{Read, Write},
        os::{linux::net::SocketAddrExt, unix::net},
    };
    let [mut owner, mut peer] = [(); 2].map(|()| Endpoint::with_config(Config::new().interfaces(["lo"])).unwrap());
    let (region, linked) = (owner.create_region(8).unwrap(), peer.connect(owner.address()).unwrap());
    peer.within(crate::ways::patience()).open_region(&linked, region.key()).unwrap();
    let [owners, peers] = [&owner, &peer].map(|end| end.snapshot().identity.unwrap());
    let name = net::SocketAddr::from_abstract_name(format!("nearwire/{owners}")).unwrap();
    let mut socket = net::UnixStream::connect_addr(&name).unwrap();
    socket.set_read_timeout(Some(crate::ways::patience())).unwrap();
    let identity = u128::from_str_radix(&peers, 16).unwrap().to_be_bytes();
    socket.write_all(&[&b"NWIR\x09\0\x28\0"[..], &identity, &[0; 16], &region.key().to_le_bytes()].concat()).unwrap();
    assert_eq!(socket.read(&mut [0; 64]).unwrap(), 0);
    nearwire_testbed::eventually("it counts as a stranger", || owner.snapshot().strangers == 1);
}
