//! The end of a region, or of its endpoint, under accesses.

use std::time::Duration;

use nearwire::{Access, ErrorKind, RegionRoute, Target};

use super::{LEN, content};
use crate::{
    pair::{fails, mentions},
    pattern,
    ways::scaled,
};

#[test]
fn a_closed_or_dropped_region_denies_accesses_and_its_view_stays() {
    pair!(
        |side| {
            for is_dropped in [false, true] {
                let region = side.share_pattern(1, LEN, Access::ReadWrite);
                side.offer(&region);
                if is_dropped {
                    drop(region)
                } else {
                    side.end.close_region(region).unwrap()
                }
                side.give(1, 0);
                side.meet();
            }
        },
        |side| {
            for _ in 0..2 {
                let remote = side.open_by_best_route();
                side.take(1, 0);
                mentions(fails(side.end.put(remote.at(0), &[0_u8; 8]), ErrorKind::Denied), &["closed"]);
                fails(side.end.get(remote.at(0), &mut [0_u8; 8]), ErrorKind::Denied);
                if let Some(view) = remote.view() {
                    let mut bytes = vec![0; LEN];
                    view.read(0, &mut bytes).unwrap();
                    pattern::check(1, LEN, &bytes);
                }
                side.meet();
            }
        },
    );
}

#[test]
fn exposed_memory_is_left_alone_once_it_is_closed_under_a_stream_of_puts() {
    pair!(
        |side| {
            let mut memory = vec![0_u8; LEN];
            for _ in 0..scaled(20) {
                // SAFETY: nothing else uses the memory until the region is closed.
                let region = unsafe { side.end.raw().expose(0, memory.as_mut_ptr(), LEN, Access::ReadWrite) }.unwrap();
                side.offer(&region);
                while region.view().load::<u8>(LEN / 4 - 1).unwrap() == 0 {
                    side.serve_for(Duration::from_millis(1));
                }
                side.end.close_region(region).unwrap();
                memory.fill(0);
                side.meet();
                assert!(memory == vec![0; LEN]);
            }
        },
        |side| {
            for _ in 0..scaled(20) {
                let remote = side.open_offer();
                assert_eq!(remote.route() == RegionRoute::Card, side.way.name == "rdma");
                let mut outcome = Ok(());
                while outcome.is_ok() {
                    let puts = [(); 3].map(|()| side.end.start_put(remote.at(0), vec![1; LEN / 4]));
                    outcome = puts
                        .map(|put| side.end.wait(put).unwrap().result)
                        .into_iter()
                        .try_for_each(|done| done.map(drop));
                }
                fails(outcome, ErrorKind::Denied);
                side.meet();
            }
        },
    );
}

#[test]
fn close_delivers_deferred_puts_and_later_accesses_fail() {
    pair!(
        |side| {
            let (mut end, peer) = side.fresh(|config| config);
            let region = end.create_region(LEN).unwrap();
            end.send(&peer, 0, &region.key().to_le_bytes()).unwrap();
            fails(end.recv_vec(&peer, 0), ErrorKind::Closed);
            pattern::check(1, 1000, &content(&region)[..1000]);
            mentions(
                fails(end.get(Target::new(&peer, 1, 0), &mut [0_u8]), ErrorKind::Closed),
                &["closed its endpoint"],
            );
        },
        |side| {
            let (mut end, peer) = side.fresh(|config| config);
            let mut key = [0; 8];
            end.recv(&peer, 0, &mut key).unwrap();
            let remote = end.open_region(&peer, u64::from_le_bytes(key)).unwrap();
            for (at, piece) in pattern::make(1, 1000).chunks(100).enumerate() {
                end.put_deferred(remote.at(100 * at as u64), piece).unwrap();
            }
            end.close().unwrap();
        },
    );
}

#[test]
fn a_revocation_does_not_wait_behind_its_owners_requests() {
    pair!(
        on ["shm"];
        |side| {
            let (region, key) = (side.end.create_region(8).unwrap(), side.hear_key());
            side.offer(&region);
            let get = side.end.start_get(Target::new(side.peer, key, 0), vec![0; 8 * LEN]);
            side.end.close_region(region).unwrap();
            side.give(1, 0);
            side.meet_idle();
            side.end.wait(get).unwrap().result.unwrap();
            side.meet();
        },
        |side| {
            let own = side.end.create_region(8 * LEN).unwrap();
            side.trade(own.key());
            let remote = side.open_by_best_route();
            side.take(1, 0);
            let put = side.end.start_put(remote.at(0), vec![1]);
            side.meet();
            fails(side.end.wait(put).unwrap().result, ErrorKind::Denied);
            side.meet();
        },
    );
}
