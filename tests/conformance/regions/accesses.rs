//! Puts, gets and atomics, on each kind of region.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use nearwire::{Access, AtomicOp, ErrorKind, RegionRoute, Scalar, Target, raw::Until};

use super::{LEN, content};
use crate::{
    pair::{Side, all_succeed, fails, mentions},
    pattern,
    ways::scaled,
};

const SIZES: [usize; 9] = [0, 1, 33, 1025, 4096, 4097, (16 << 10) + 1, (64 << 10) + 1, LEN - 3];
const SOON: Duration = Duration::from_millis(50);

/// Offers two regions, of which the other side opens the first, and serves them until that is done.
fn serve_two(side: &mut Side<'_>) {
    let regions = [(); 2].map(|()| side.end.create_region(LEN).unwrap());
    side.offer(&regions[0]);
    side.trade(regions[1].key());
    side.meet();
}

/// Runs `body` on an opened region, and then on one that is only named.
fn on_both(side: &mut Side<'_>, body: fn(&mut Side<'_>, &dyn Fn(u64) -> Target)) {
    let (remote, key, peer) = (side.open_by_best_route(), side.hear_key(), side.peer);
    body(side, &|offset| remote.at(offset));
    body(side, &|offset| Target::new(peer, key, offset));
    side.meet();
}

#[test]
fn puts_and_gets_move_exactly_their_bytes() {
    pair!(
        |side| {
            let region = side.end.create_region(LEN).unwrap();
            side.offer(&region);
            for len in SIZES {
                side.meet();
                let bytes = content(&region);
                pattern::check(len as u64, len, &bytes[3..3 + len]);
                assert!(bytes[..3].iter().chain(&bytes[3 + len..]).all(|&byte| byte == 0));
                region.view().write(3, &pattern::make(7, len)).unwrap();
                side.meet();
            }
            side.meet();
        },
        |side| {
            let remote = side.open_by_best_route();
            assert_eq!((remote.len(), remote.access()), (LEN as u64, Access::ReadWrite));
            for len in SIZES {
                side.end.put(remote.at(3), &pattern::make(len as u64, len)).unwrap();
                side.meet();
                side.meet();
                pattern::check(7, len, &side.get_vec(remote.at(3), len));
            }
            side.meet();
        },
    );
}

#[test]
fn accesses_take_effect_in_the_order_started() {
    pair!(serve_two, |side| on_both(side, |side, at| {
        for len in SIZES {
            let mut gets = Vec::new();
            for seed in 1..=3 {
                side.end.start_put(at(0), pattern::make(seed, len));
                gets.push((seed, side.end.start_get(at(0), vec![0; len])));
            }
            for (seed, get) in gets {
                pattern::check(seed, len, &side.end.wait(get).unwrap().buffer);
            }
            all_succeed(&mut side.end, 3);
        }
        for round in 0..scaled(200) as u64 {
            side.end.put_deferred(at(8), &[round]).unwrap();
            side.end.atomic_deferred(at(8), AtomicOp::Add, &[1_u64]).unwrap();
            assert_eq!(side.get_vec(at(8), 8), (round + 1).to_le_bytes());
        }
        side.end.flush(side.peer).unwrap();
    }));
}

#[test]
fn a_flush_makes_deferred_puts_visible() {
    pair!(
        |side| {
            let region = side.end.create_region(8 * scaled(5000)).unwrap();
            side.offer(&region);
            side.take(1, 0);
            assert!((0..scaled(5000)).all(|word| region.view().load::<u64>(8 * word).unwrap() == word as u64 + 1));
        },
        |side| {
            let remote = side.open_by_best_route();
            (0..remote.len() / 8).for_each(|word| side.end.put_deferred(remote.at(8 * word), &[word + 1]).unwrap());
            side.end.flush(side.peer).unwrap();
            side.give(1, 0);
        },
    );
}

#[test]
fn each_atomic_gives_the_old_number_and_leaves_the_new() {
    fn check<T: Scalar + PartialEq + std::fmt::Debug>(side: &mut Side<'_>, at: Target, cases: &[(T, AtomicOp, T, T)]) {
        for &(old, op, operand, new) in cases {
            side.end.put(at, &[old; 3]).unwrap();
            assert_eq!(side.end.fetch_atomic(at, op, operand).unwrap(), old);
            assert_eq!(side.end.fetch_atomic(at, AtomicOp::Load, T::default()).unwrap(), new, "{op:?}");
            assert_eq!(side.end.compare_swap(at, new, old).unwrap(), new);
            side.end.atomic(at, op, &[operand; 2]).unwrap();
            let mut found = [T::default(); 3];
            side.end.get(at, &mut found).unwrap();
            assert_eq!(found, [new, new, old], "{op:?}");
        }
    }
    pair!(serve_two, |side| on_both(side, |side, at| {
        use AtomicOp::*;
        macro_rules! integers {
            ($($type:ident)*) => {$(
                let (low, high) = ($type::MIN, $type::MAX);
                check::<$type>(side, at(16), &[
                    (high, Add, 2, low + 1), (high, Min, low, low), (low, Max, high, high), (5, Max, 3, 5),
                    (12, And, 10, 8), (12, Or, 10, 14), (12, Xor, 10, 6), (1, Swap, high, high),
                ]);
            )*};
        }
        integers!(i8 u8 i16 u16 i32 u32 i64 u64);
        check::<f32>(side, at(16), &[(1.5, Add, 2.25, 3.75), (1.0, Min, -2.0, -2.0), (-1.0, Max, f32::NAN, -1.0)]);
        check::<f64>(side, at(16), &[(1.5, Add, -2.25, -0.75), (-3.0, Max, -2.0, -2.0), (1.0, Swap, 0.5, 0.5)]);

        side.end.put(at(0), &[5_u32]).unwrap();
        assert_eq!([6_u32, 5].map(|expected| side.end.compare_swap(at(0), expected, 9).unwrap()), [5, 5]);
        assert_eq!(side.get_vec(at(0), 4), 9_u32.to_le_bytes());
        mentions(fails(side.end.fetch_atomic(at(0), Xor, 1.0_f32), ErrorKind::InvalidInput), &["integers"]);
        mentions(fails(side.end.atomic(at(0), CompareSwap, &[1_u8]), ErrorKind::InvalidInput), &["compare_swap"]);

        let many = vec![0.5_f32; 40_000];
        side.end.put(at(0), &many).unwrap();
        side.end.atomic(at(0), Add, &many).unwrap();
        let fetch = side.end.start_fetch_atomic(at(0), Add, &many);
        assert!(side.end.wait(fetch).unwrap().buffer == 1_f32.to_le_bytes().repeat(many.len()));
    }));
}

#[test]
fn started_atomics_take_effect_in_order_and_before_a_started_flush_ends() {
    pair!(serve_two, |side| on_both(side, |side, at| {
        let add = side.end.start_atomic(at(8), AtomicOp::Add, &[5_u32, 6]);
        let swaps = [4_u32, 5].map(|expected| side.end.start_compare_swap(at(8), expected, 10 * expected));
        let flush = side.end.start_flush(side.peer);
        let ended: Vec<_> = (0..4).map(|_| side.end.wait_any().unwrap()).collect();
        assert_eq!(Vec::from_iter(ended.iter().map(|ended| ended.request)), [add, swaps[0], swaps[1], flush]);
        assert!(ended.iter().all(|ended| ended.result.is_ok()), "{ended:?}");
        assert_eq!([&ended[1].buffer[..], &ended[2].buffer[..]], [5_u32.to_le_bytes(); 2]);
        assert_eq!(side.get_vec(at(8), 8), [50_u32, 6].map(u32::to_le_bytes).concat());
    }));
}

#[test]
fn a_denied_access_touches_nothing_and_the_link_lives_on() {
    pair!(
        |side| {
            let regions =
                [Access::ReadWrite, Access::ReadOnly, Access::Frozen].map(|access| side.share_pattern(1, LEN, access));
            for region in &regions {
                side.trade(region.key());
                side.offer(region);
                side.meet();
                pattern::check(1, LEN, &content(region));
            }
        },
        |side| {
            for is_writable in [true, false, false] {
                let (peer, key, end) = (side.peer, side.hear_key(), LEN as u64);
                let deny_all = |side: &mut Side<'_>| {
                    let denied = |result, words: &str| mentions(fails(result, ErrorKind::Denied), &[words, "pid"]);
                    for len in [8, 100_000] {
                        let mut bytes = vec![7_u8; len];
                        denied(side.end.put(Target::new(peer, !key, 0), &bytes), "no region has that key");
                        denied(side.end.get(Target::new(peer, !key, 0), &mut bytes), "no region has that key");
                        for offset in [end - 7, end + 1, u64::MAX - 3] {
                            denied(side.end.put(Target::new(peer, key, offset), &bytes), "has 1048576 bytes");
                            denied(side.end.get(Target::new(peer, key, offset), &mut bytes), "out of range");
                        }
                        assert!(bytes.iter().all(|&byte| byte == 7));
                        if !is_writable {
                            denied(side.end.put(Target::new(peer, key, 0), &bytes), "read-only");
                            denied(side.end.atomic(Target::new(peer, key, 0), AtomicOp::Add, &bytes), "read-only");
                        }
                    }
                    denied(
                        side.end.fetch_atomic(Target::new(peer, key, 4), AtomicOp::Load, 0_u64).map(drop),
                        "multiple",
                    );
                    let deferred = side.end.put_deferred(Target::new(peer, key, end), &[1_u8]);
                    denied(deferred.and_then(|()| side.end.flush(peer)), "out of range");
                    side.end.flush(peer).unwrap();
                    pattern::check(1, LEN, &side.get_vec(Target::new(peer, key, 0), LEN));
                };
                fails(side.end.open_region(peer, !key), ErrorKind::Denied);
                deny_all(side);
                let remote = side.open_by_best_route();
                deny_all(side);
                if let Some(view) = remote.view().filter(|_| !is_writable) {
                    fails(view.write(0, &[1_u8]), ErrorKind::Denied);
                    fails(view.fetch_atomic(0, AtomicOp::Add, 1_u8), ErrorKind::Denied);
                }
                side.meet();
            }
        },
    );
}

#[test]
fn all_of_the_address_space_can_be_exposed() {
    pair!(
        |side| {
            let mut memory = vec![0_u8; 5 * LEN];
            // SAFETY: the other side keeps to `memory`, which nothing else uses until the region is closed.
            let expose = |side: &mut Side<'_>| unsafe {
                side.end.raw().expose(0, std::ptr::null_mut(), usize::MAX, Access::ReadWrite)
            };
            let region = expose(side).unwrap();
            mentions(fails(expose(side), ErrorKind::InvalidInput), &["open already"]);
            side.trade(memory.as_mut_ptr().expose_provenance());
            side.meet();
            side.end.close_region(region).unwrap();
            assert_eq!(memory[1..9], 3_u64.to_le_bytes());
            pattern::check(2, 5 * LEN - 9, &memory[9..]);
        },
        |side| {
            let (address, peer) = (side.hear_key(), side.peer);
            let remote = side.end.open_region(peer, 0).unwrap();
            assert_eq!(remote.route(), RegionRoute::Messages);
            let bytes = pattern::make(2, 5 * LEN - 9);
            let mut raw = side.end.raw();
            // SAFETY: the bytes outlive the completions.
            unsafe { raw.put(remote.at(address + 9), bytes.as_ptr(), bytes.len(), Until::Local, 1) }.unwrap();
            raw.flush(peer, 2).unwrap();
            for context in [1, 2] {
                let completion = raw.wait_completion(None).unwrap();
                assert_eq!((completion.context, completion.result.is_ok()), (context, true));
            }
            assert_eq!(side.end.fetch_atomic(remote.at(address + 1), AtomicOp::Add, 3_u64).unwrap(), 0);
            assert!(side.get_vec(remote.at(address + 9), bytes.len()) == bytes);
            side.meet();
        },
    );
}

#[test]
fn only_messages_need_a_call_from_the_owner() {
    pair!(
        |side| {
            let region = side.share_pattern(1, LEN, Access::Frozen);
            pattern::check(1, LEN, region.view().as_bytes().unwrap());
            side.offer(&region);
            side.meet_idle();
            side.meet_idle();
            side.meet();
        },
        |side| {
            let remote = side.open_by_best_route();
            side.meet_idle();
            if remote.route() == RegionRoute::Messages {
                let mut bytes = [0_u8; 8];
                let late = fails(side.end.within(SOON).get(remote.at(0), &mut bytes), ErrorKind::TimedOut);
                mentions(late, &["a get of 8 bytes", "in a call"]);
                fails(side.end.within(SOON).flush(side.peer), ErrorKind::TimedOut);
            } else {
                pattern::check(1, LEN, &side.get_vec(remote.at(0), LEN));
                remote.view().inspect(|view| pattern::check(1, LEN, view.as_bytes().unwrap()));
            }
            side.meet_idle();
            pattern::check(1, 100, &side.get_vec(remote.at(0), 100));
            side.meet();
        },
    );
}

#[test]
fn a_wildcard_receive_sees_no_traffic_of_regions() {
    pair!(
        |side| {
            let any = side.end.start_recv_vec(nearwire::Source::Any, nearwire::Filter::ANY);
            serve_two(side);
            side.end.cancel(any);
            fails(side.end.wait(any).unwrap().result, ErrorKind::Cancelled);
            assert_eq!(side.end.snapshot().messages_held, 0);
        },
        |side| on_both(side, |side, at| {
            let any = side.end.start_recv_vec(side.peer, nearwire::Filter::ANY);
            side.end.put(at(0), &[1_u8; 100]).unwrap();
            assert_eq!(side.get_vec(at(99), 2), [1, 0]);
            assert!(side.end.test(any).unwrap().is_none());
            side.end.cancel(any);
            fails(side.end.wait(any).unwrap().result, ErrorKind::Cancelled);
        }),
    );
}

#[test]
fn a_put_that_races_the_owners_writes_is_not_corrupt() {
    pair!(
        |side| {
            let (region, is_done) = (side.end.create_region(LEN).unwrap(), AtomicBool::new(false));
            std::thread::scope(|threads| {
                threads.spawn(|| {
                    for at in (0..LEN).step_by(4096).cycle().take_while(|_| !is_done.load(Relaxed)) {
                        region.view().fetch_atomic(at, AtomicOp::Add, 1_u64).unwrap();
                    }
                });
                side.offer(&region);
                is_done.store(true, Relaxed);
            });
        },
        |side| {
            let target = Target::new(side.peer, side.hear_key(), 0);
            for _ in 0..scaled(10) {
                side.end.put(target, &vec![7_u8; LEN]).unwrap();
                assert_eq!(side.get_vec(target, LEN)[LEN - 1], 7);
            }
            side.meet();
        },
    );
}

/// A read of the sender's memory is found to be void only after it has written.
#[test]
fn a_put_is_never_read_from_its_senders_memory() {
    pair!(
        on ["shm"];
        |side| {
            let region = side.end.create_region(LEN).unwrap();
            side.offer(&region);
            side.serve_for(SOON);
            side.meet();
            side.meet();
            assert_eq!(side.counters().bytes_pulled, 0);
            pattern::check(1, LEN, &content(&region));
        },
        |side| {
            let target = Target::new(side.peer, side.hear_key(), 0);
            let put = side.end.start_put(target, pattern::make(1, LEN));
            (0..2).for_each(|_| side.meet_idle());
            side.end.wait(put).unwrap().result.unwrap();
            side.meet();
        },
    );
}
