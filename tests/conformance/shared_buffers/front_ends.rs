//! Shared buffers from many threads, from tasks, and across a fork.

use std::thread;

use nearwire::{AsyncEndpoint, ErrorKind, SharedEndpoint};

use super::{LENDING, LIMIT, SOON, check, filled, hold, lend, limited};
use crate::{
    engine::forks::{drop_in_child, in_a_child},
    pair::{Side, fails, mentions},
    pattern,
    sizes::MIB,
    tasks::{or_drop, runtime},
    threads::on_threads,
    ways::scaled,
};

/// Two of these fill the pool, so that most takers wait.
const LEN: usize = 3 * MIB / 2;

#[test]
fn threads_share_a_pool_that_is_too_small_for_them() {
    pair!(
        |side| {
            let (end, peer) = limited(side);
            let end = SharedEndpoint::new(end);
            on_threads(|number| {
                for tag in (0..scaled(10) as u64).map(|round| round << 8 | number) {
                    let mut buffer = end.take_buffer(LEN).unwrap();
                    pattern::fill(tag, &mut buffer);
                    end.send_buffer(peer, tag, &buffer.freeze()).unwrap();
                }
            });
        },
        |side| {
            let (end, peer) = limited(side);
            let end = SharedEndpoint::new(end);
            on_threads(|number| {
                for tag in (0..scaled(10) as u64).map(|round| round << 8 | number) {
                    check(tag, LEN, &end.recv_buffer(peer, tag).unwrap().0);
                }
            });
        },
    );
}

#[test]
fn a_thread_that_waits_for_the_pool_hears_of_a_drop_an_interrupt_and_a_close() {
    let open = nearwire::Config::new().interfaces(["lo"]).pool_limit(LIMIT);
    let end = SharedEndpoint::with_config(open).unwrap();
    let after = |act: &mut dyn FnMut()| {
        thread::scope(|scope| {
            let waiter = scope.spawn(|| end.within(crate::ways::patience()).take_buffer(LIMIT));
            thread::sleep(SOON);
            act();
            waiter.join().unwrap()
        })
    };
    let mut first = end.take_buffer(1).ok();
    let mut second = after(&mut || drop(first.take())).unwrap();
    fails(after(&mut || end.interrupter().interrupt()), ErrorKind::Interrupted);
    fails(after(&mut || end.close().unwrap()), ErrorKind::Closed);
    second.fill(7);
    drop(second);
    assert_eq!(end.snapshot().pool_bytes, 0);
}

#[test]
fn tasks_lose_no_buffer_and_no_message_wherever_their_futures_are_dropped() {
    fn in_tokio(side: &mut Side<'_>, body: impl AsyncFnOnce(AsyncEndpoint, nearwire::PeerId)) {
        let (end, peer) = limited(side);
        runtime().block_on(async { body(AsyncEndpoint::new(end).unwrap(), peer).await });
    }
    pair!(
        |side| in_tokio(side, async |end, peer| {
            for tag in 0..scaled(60) as u64 {
                or_drop(tag, end.take_buffer(LEN)).await.transpose().unwrap();
                let mut buffer = end.take_buffer(LEN).await.unwrap();
                pattern::fill(tag, &mut buffer);
                end.send_buffer(peer, tag, &buffer.freeze()).await.unwrap();
            }
            let _all = end.take_buffer(LIMIT).await.unwrap();
            mentions(fails(end.take_buffer_within(1, SOON).await, ErrorKind::TimedOut), &["no peer holds"]);
        }),
        |side| in_tokio(side, async |end, peer| {
            let mut room = vec![0; LEN];
            for tag in 0..scaled(60) as u64 {
                let early = match tag % 2 {
                    0 => or_drop(tag, end.recv_buffer(peer, tag)).await.map(|it| it.unwrap().0.to_vec()),
                    _ => or_drop(tag, end.recv_vec(peer, tag)).await.map(|it| it.unwrap().0),
                };
                let bytes = match (early, tag % 5) {
                    (Some(bytes), _) => bytes,
                    (_, 0) => end.recv_vec(peer, tag).await.unwrap().0,
                    (_, 1) => end.recv(peer, tag, &mut room).await.map(|_| room.clone()).unwrap(),
                    (_, 2) => end.recv_claimed_vec(end.claim(peer, tag).await.unwrap()).await.unwrap().0,
                    (_, 3) => end.recv_claimed_buffer(end.claim(peer, tag).await.unwrap()).await.unwrap().0.to_vec(),
                    _ => end.recv_buffer(peer, tag).await.inspect(|it| check(tag, LEN, &it.0)).unwrap().0.to_vec(),
                };
                pattern::check(tag, LEN, &bytes);
            }
            fails(end.recv(peer, 0, &mut []).await, ErrorKind::Closed);
        }),
    );
}

#[test]
fn a_forked_child_gives_back_nothing_of_its_parents() {
    pair!(
        on LENDING;
        |side| {
            let (mut end, peer) = limited(side);
            let own = filled(&mut end, 2, MIB);
            lend(&mut end, peer, 1, 3 * MIB);
            let child = in_a_child(|| {
                fails(end.take_buffer(1), ErrorKind::InvalidInput);
                // SAFETY: this is the child, which ends next.
                unsafe { (drop_in_child(&own), drop_in_child(&end)) };
            });
            side.meet_idle();
            pattern::check(2, MIB, &own);
            mentions(fails(end.within(SOON).take_buffer(1), ErrorKind::TimedOut), &["holds 3 MiB"]);
            side.meet_idle();
            child.unwrap();
        },
        |side| {
            let (mut end, peer) = limited(side);
            let held = hold(&mut end, peer, 1, 3 * MIB);
            // SAFETY: this is the child, which ends next.
            in_a_child(|| unsafe { drop_in_child(&held) }).unwrap();
            side.meet_idle();
            side.meet_idle();
            check(1, 3 * MIB, &held);
        },
    );
}
