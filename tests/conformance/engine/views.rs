//! A region's bytes may be copied by several threads at once, and onto themselves.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use nearwire::{Config, Endpoint, Target, raw::Until};

use super::connected;
use crate::{
    pattern,
    sizes::KIB,
    threads::share,
    ways::{patience, scaled},
};

/// One for each way to copy.
const LENGTHS: [usize; 8] = [1, 3, 7, 16, 32, 500, 5 * KIB, 100 * KIB];
const LONGEST: usize = 100 * KIB;

#[test]
fn threads_on_a_view_and_the_thread_that_serves_its_region_see_only_bytes_that_were_written() {
    const OWNERS: [u8; 2] = [0x0f, 0xf0];
    const PEERS: u8 = 0x55;
    fn is_sound(bytes: &[u8]) -> bool {
        bytes.iter().all(|&byte| matches!(byte, 0 | 0x0f | 0xf0 | PEERS))
    }
    pair!(on ["shm", "tcp-checksum", "rdma"];
        |side| {
            let (shared, _) = share(side);
            shared.start_background_progress().unwrap();
            let (region, is_done) = (&shared.create_region(LONGEST).unwrap(), &AtomicBool::new(false));
            thread::scope(|scope| {
                for byte in OWNERS {
                    scope.spawn(move || {
                        for len in LENGTHS.into_iter().cycle().take_while(|_| !is_done.load(Relaxed)) {
                            let mut bytes = vec![byte; len];
                            region.view().write(0, &bytes).unwrap();
                            region.view().read(0, &mut bytes).unwrap();
                            assert!(is_sound(&bytes));
                        }
                    });
                }
                side.trade_idle(region.key());
                side.meet_idle();
                is_done.store(true, Relaxed);
            });
        },
        |side| {
            let (mut end, peer) = connected(side, |config| config);
            // The region is not opened, so its owner serves each access on every route.
            let target = Target::new(peer, side.trade_idle("").parse().unwrap(), 0);
            for len in LENGTHS.repeat(scaled(4)) {
                let mut bytes = vec![PEERS; len];
                end.put(target, &bytes).unwrap();
                end.get(target, &mut bytes).unwrap();
                assert!(is_sound(&bytes));
            }
            side.meet_idle();
        },
    );
}

#[test]
fn a_put_from_a_mapped_region_into_itself_moves_the_bytes() {
    let mut end = Endpoint::with_config(Config::new().interfaces(["lo"])).unwrap();
    let (region, me) = (end.create_region(LONGEST + 1).unwrap(), end.connect(&end.address().clone()).unwrap());
    let remote = end.within(patience()).open_region(&me, region.key()).unwrap();
    let view = remote.view().unwrap();
    for (len, (from, to)) in LENGTHS.into_iter().flat_map(|len| [(len, (0, 1)), (len, (1, 0))]) {
        let mut bytes = pattern::make(1, len);
        view.write(from, &bytes).unwrap();
        // SAFETY: the range is within the view, and nothing else uses it until the completion.
        unsafe { end.raw().put(remote.at(to as u64), view.as_ptr().add(from), len, Until::Remote, 0) }.unwrap();
        end.raw().wait_completion(std::time::Instant::now() + patience()).unwrap().result.unwrap();
        view.read(to, &mut bytes).unwrap();
        pattern::check(1, len, &bytes);
    }
}
