//! Tokio's tasks on one endpoint, with futures dropped at every point.

use std::{
    collections::BTreeSet,
    future::poll_fn,
    pin::{Pin, pin},
    task::Poll,
    time::Duration,
};

use nearwire::{AsyncEndpoint, Config, Endpoint, ErrorKind, Event, Filter, PeerId, Source, Tag};
use tokio::{
    runtime::{Builder, Runtime},
    task::{JoinSet, yield_now},
    time::{sleep, timeout},
};

use crate::{
    pair::{Side, fails, mentions},
    pattern::{self, mix},
    sizes::MIB,
    threads::{await_all_asleep, some_length},
    ways::{patience, scaled},
};

const SOON: Duration = Duration::from_millis(20);

pub fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

/// Runs `body` with a new endpoint, connected to the other side's on the route under test.
pub fn in_tokio(side: &mut Side<'_>, body: impl AsyncFnOnce(&mut Side<'_>, AsyncEndpoint, PeerId)) {
    let (end, peer) = side.fresh(|config| config);
    runtime().block_on(async {
        let end = AsyncEndpoint::new(end).unwrap();
        end.establish(&peer).await.unwrap();
        side.assert_route(&peer);
        side.meet_idle();
        body(side, end, peer.id()).await;
    });
}

/// The other side of [`in_tokio`], for one that must make progress only when it is told to.
pub fn plain(side: &mut Side<'_>) -> (Endpoint, PeerId) {
    let (mut end, peer) = side.fresh(|config| config);
    end.establish(&peer).unwrap();
    side.meet_idle();
    (end, peer.id())
}

pub async fn poll_once<F: Future>(mut future: Pin<&mut F>) -> Option<F::Output> {
    match poll_fn(|context| Poll::Ready(future.as_mut().poll(context))).await {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

/// Drops the future, unless it ends first: after a few polls, or when it has been woken and before it is polled again.
pub async fn or_drop<F: Future>(seed: u64, future: F) -> Option<F::Output> {
    let (mut future, mut polls) = (pin!(future), 0);
    match mix(seed) % 4 {
        0 => {
            let output = poll_once(future).await;
            yield_now().await;
            output
        }
        1 => timeout(Duration::from_millis(1 + mix(!seed) % 20), future).await.ok(),
        2 => {
            poll_fn(|context| {
                polls += 1;
                if polls > 1 + mix(!seed) % 2 { Poll::Ready(None) } else { future.as_mut().poll(context).map(Some) }
            })
            .await
        }
        _ => Some(future.await),
    }
}

#[test]
fn a_thousand_tasks_with_random_drops_lose_and_repeat_no_message() {
    const EACH: u64 = 4;
    const TASKS_PER_TAG: u64 = 10;
    /// Half of the tasks compete for any message in space 0, and the others, ten to a tag, for those in space 1.
    fn filter_of(task: u64) -> (Tag, Filter) {
        let tag = Tag::new(task / 2 / TASKS_PER_TAG).in_space(task as u32 % 2);
        (tag, if task.is_multiple_of(2) { Filter::masked(tag, 0) } else { tag.into() })
    }
    async fn receive(end: AsyncEndpoint, peer: PeerId, task: u64) -> (Vec<u64>, u64) {
        let source = if task % 4 < 2 { Source::Any } else { peer.into() };
        let (mut numbers, mut drops) = (Vec::<u64>::new(), 0);
        while numbers.len() < EACH as usize {
            let seed = task << 32 | drops << 8 | numbers.len() as u64;
            let Some(received) = or_drop(seed, end.recv_vec(source, filter_of(task).1)).await else {
                drops += 1;
                continue;
            };
            let (bytes, status) = received.unwrap();
            let number = status.tag().data().unwrap();
            pattern::check(number, some_length(number), &bytes);
            assert!(!numbers.iter().any(|&old| old / EACH == number / EACH && old > number), "{number} was overtaken");
            numbers.push(number);
        }
        (numbers, drops)
    }
    async fn send(end: AsyncEndpoint, peer: PeerId, task: u64) {
        for number in task * EACH..(task + 1) * EACH {
            let (tag, bytes) = (filter_of(task).0.with_data(number), pattern::make(number, some_length(number)));
            match mix(!number) % 8 {
                0 => end.send_sync(peer, tag, bytes).await,
                1..4 => end.send(peer, tag, bytes).await,
                _ => end.send(peer, tag, &bytes).await,
            }
            .unwrap();
        }
    }
    fn play(side: &mut Side<'_>) {
        in_tokio(side, async |side, end, peer| {
            let tasks = scaled(1000) as u64;
            let receivers: JoinSet<_> = (0..tasks).map(|task| receive(end.clone(), peer, task)).collect();
            let senders: JoinSet<_> = (0..tasks).map(|task| send(end.clone(), peer, task)).collect();
            senders.join_all().await;
            let (numbers, drops): (Vec<_>, Vec<_>) = receivers.join_all().await.into_iter().unzip();
            let mut numbers = numbers.concat();
            numbers.sort_unstable();
            assert!(numbers.into_iter().eq(0..tasks * EACH), "a message was lost or repeated");
            assert!(drops.iter().sum::<u64>() > tasks / 20, "too few receives were dropped to show anything");
            side.meet_idle();
            assert_eq!(end.peer(peer).unwrap().counters().messages_received, tasks * EACH);
        });
    }
    pair!(on ["shm", "tcp"]; play, play);
}

#[test]
fn receives_dropped_at_random_keep_the_order_whatever_their_filters() {
    pair!(
        |side| in_tokio(side, async |_, end, peer| {
            let (mut waiting, mut seed) = (BTreeSet::from_iter(0..scaled(400) as u64), 0);
            while let Some(&oldest) = waiting.first() {
                seed += 1;
                let tag = mix(seed) % 3;
                let with_tag = waiting.iter().copied().find(|number| number % 3 == tag);
                let (filter, expected) = match with_tag.filter(|_| seed % 2 == 0) {
                    Some(number) => (tag.into(), number),
                    None => (Filter::ANY, oldest),
                };
                if let Some(received) = or_drop(!seed, end.recv_vec(peer, filter)).await {
                    let (bytes, status) = received.unwrap();
                    assert_eq!(status.tag().data(), Some(expected));
                    pattern::check(expected, bytes.len(), &bytes);
                    waiting.remove(&expected);
                }
            }
        }),
        |side| {
            let (mut end, peer) = plain(side);
            for number in 0..scaled(400) as u64 {
                let len = if number % 5 == 0 { 300_000 } else { some_length(number) };
                end.start_send(peer, Tag::new(number % 3).with_data(number), pattern::make(number, len));
            }
            crate::pair::all_succeed(&mut end, scaled(400));
        },
    );
}

#[test]
fn a_receive_dropped_after_its_match_leaves_the_message_in_its_place() {
    const LENS: [usize; 3] = [8, 2 * MIB, 8];
    pair!(
        on ["shm", "tcp"];
        |side| in_tokio(side, async |side, end, peer| {
            end.probe(peer, 2).await.unwrap();
            assert!(poll_once(pin!(end.recv_vec(peer, 1))).await.is_none());
            // The sender gets here only when the dropped receive has fetched its message.
            side.meet_idle();
            for (tag, len) in (0..).zip(LENS) {
                pattern::check(tag, len, &end.recv_vec(Source::Any, Filter::ANY).await.unwrap().0);
            }
        }),
        |side| {
            let (mut end, peer) = plain(side);
            for (tag, len) in (0..).zip(LENS) {
                end.start_send(peer, tag, pattern::make(tag, len));
            }
            crate::pair::all_succeed(&mut end, LENS.len());
            side.meet_idle();
        },
    );
}

#[test]
fn a_sender_that_stalls_in_mid_message_holds_up_no_other() {
    pair!(
        on ["shm-copy", "tcp"];
        |side| in_tokio(side, async |side, end, peer| {
            let me = end.connect(end.address()).unwrap();
            side.meet_idle();
            end.probe(peer, 1).await.unwrap();
            end.send(&me, 1, b"overtakes").await.unwrap();
            assert_eq!(end.recv_vec(Source::Any, 1).await.unwrap().0, b"overtakes");
            side.meet_idle();
            pattern::check(1, 2 * MIB, &end.recv_vec(peer, 1).await.unwrap().0);
        }),
        |side| {
            let (mut end, peer) = plain(side);
            let request = end.start_send(peer, 1, pattern::make(1, 2 * MIB));
            (0..2).for_each(|_| side.meet_idle());
            end.wait(request).unwrap().result.unwrap();
        },
    );
}

#[test]
fn a_dropped_send_arrives_whole_and_in_order_or_not_at_all() {
    const END: u64 = u64::MAX;
    pair!(
        on ["shm", "tcp"];
        |side| in_tokio(side, async |side, end, peer| {
            assert!(timeout(SOON, end.send_sync(peer, END - 1, b"withdrawn")).await.is_err());
            end.send(peer, END, &[]).await.unwrap();
            let mut sent = Vec::new();
            for number in 0..scaled(200) as u64 {
                let bytes = pattern::make(number, if number % 4 == 0 { MIB + 1 } else { some_length(number) });
                if let Some(result) = or_drop(number, end.send(peer, number, &bytes)).await {
                    sent.push(result.map(|()| number).unwrap());
                }
            }
            end.send(peer, END, &[]).await.unwrap();
            let arrived: Vec<u64> = side.trade_idle("").split(' ').map(|number| number.parse().unwrap()).collect();
            assert!(arrived.is_sorted_by(|one, next| one < next), "{arrived:?}");
            assert!(sent.iter().all(|number| arrived.contains(number)) && sent.len() < scaled(200));
        }),
        |side| {
            let (mut end, peer) = plain(side);
            end.recv(peer, END, &mut []).unwrap();
            let mut arrived = Vec::new();
            while let (bytes, status) = end.recv_vec(peer, Filter::ANY).unwrap()
                && status.tag().bits() != END
            {
                let number = status.tag().bits();
                pattern::check(number, if number % 4 == 0 { MIB + 1 } else { some_length(number) }, &bytes);
                arrived.push(number.to_string());
            }
            side.trade_idle(arrived.join(" "));
        },
    );
}

#[test]
fn no_wake_up_is_lost_as_the_driver_lingers_and_sleeps() {
    fn play(side: &mut Side<'_>) {
        in_tokio(side, async |side, end, peer| {
            for round in 0..scaled(1000) as u64 {
                if round.is_multiple_of(2) == side.is_first {
                    crate::cancel::dawdle(round, 200);
                    end.send(peer, round, &[]).await.unwrap();
                } else {
                    end.recv_vec(peer, round).await.unwrap();
                }
            }
        });
    }
    pair!(on ["shm", "tcp"]; play, play);
}

#[test]
fn idle_tasks_sleep_and_closing_ends_their_waits_and_the_peers() {
    fn wait_in_every_way(end: &AsyncEndpoint, peer: PeerId, words: &'static str) -> JoinSet<()> {
        let wait = |(tag, end): (u64, AsyncEndpoint)| async move {
            let result = match tag % 3 {
                0 => end.probe(peer, tag).await.map(drop),
                1 => end.recv_vec(peer, tag).await.map(drop),
                _ => end.recv_vec(peer, Filter::ANY).await.map(drop),
            };
            mentions(fails(result, ErrorKind::Closed), &[words]);
        };
        (0..30).zip(std::iter::repeat(end.clone())).map(wait).collect()
    }
    pair!(
        on ["shm", "tcp"];
        |side| in_tokio(side, async |_, end, peer| {
            let waiters = wait_in_every_way(&end, peer, "one of its handles");
            await_all_asleep();
            end.close().await.unwrap();
            waiters.join_all().await;
            fails(end.send(peer, 1, &[]).await, ErrorKind::Closed);
            end.close().await.unwrap();
        }),
        |side| in_tokio(side, async |_, end, peer| {
            let waiters = wait_in_every_way(&end, peer, "closed its endpoint in order");
            assert!(matches!(end.watch(None).await.unwrap(), Event::Arrived(arrived) if arrived.id() == peer));
            assert!(matches!(end.watch(Filter::ANY).await.unwrap(), Event::Ended(ended) if ended.id() == peer));
            waiters.join_all().await;
        }),
    );
}

fn open(config: Config) -> Endpoint {
    Endpoint::with_config(config.interfaces(["lo"])).unwrap()
}

#[test]
fn a_lone_receive_takes_a_local_message_in_its_first_poll_within_the_limit() {
    // With one thread, the progress task cannot run between a send and a poll.
    Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let end = AsyncEndpoint::new(open(Config::new().recv_limit(100))).unwrap();
        let mut sender = open(Config::new());
        let peer = sender.connect(end.address()).unwrap();
        let from = end.connect(sender.address()).unwrap();
        let mut at_once = [0; 2];
        for turn in 0..200 {
            let (bytes, mut buffer) = (pattern::make(turn, 100), [0; 100]);
            sender.within(patience()).send(&peer, 1, &bytes).unwrap();
            let mut receive = pin!(async {
                match turn % 2 {
                    0 => end.recv_vec(&from, 1).await.unwrap().0,
                    _ => end.recv(&from, 1, &mut buffer).await.map(|status| buffer[..status.len()].to_vec()).unwrap(),
                }
            });
            let first = poll_once(receive.as_mut()).await;
            at_once[turn as usize % 2] += usize::from(first.is_some());
            assert_eq!(if let Some(got) = first { got } else { timeout(patience(), receive).await.unwrap() }, bytes);
        }
        assert!(at_once.iter().all(|&count| count > 75), "{at_once:?} of 100 each");
        sender.within(patience()).send(&peer, 1, &[0; 101]).unwrap();
        let refused = timeout(patience(), end.recv_vec(&from, 1)).await.unwrap();
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::TooLarge);
    });
}

#[test]
fn a_woken_receive_that_is_dropped_or_left_unpolled_holds_up_no_other() {
    runtime().block_on(async {
        let end = AsyncEndpoint::new(open(Config::new())).unwrap();
        let me = end.connect(end.address()).unwrap().id();
        for is_dropped in [true, false] {
            let mut first = Some(Box::pin(end.recv_vec(me, 1)));
            assert!(poll_once(first.as_mut().unwrap().as_mut()).await.is_none());
            let other = end.clone();
            let second = tokio::spawn(async move { other.recv_vec(me, 1).await.unwrap().0 });
            sleep(SOON).await;
            end.send(me, 1, b"one").await.unwrap();
            sleep(SOON).await;
            match is_dropped {
                true => first = None,
                false => end.send(me, 1, b"two").await.unwrap(),
            }
            assert_eq!(timeout(patience(), second).await.expect("the second receive was not woken").unwrap(), b"one");
            drop(first);
        }
    });
}

#[test]
fn the_last_handle_or_the_runtimes_end_closes_the_endpoint() {
    let mut server = open(Config::new().key("sesame").port(0));
    let place = format!("127.0.0.1:{}", server.address().port());
    mentions(fails(AsyncEndpoint::new(open(Config::new())), ErrorKind::InvalidInput), &["tokio runtime"]);
    for keeps_handle in [false, true] {
        let first = runtime();
        let end = first.block_on(async {
            let end = AsyncEndpoint::new(open(Config::new().key("sesame"))).unwrap();
            let peer = end.connect_to(&place).await.unwrap();
            end.send(&peer, 1, b"last words").await.unwrap();
            end
        });
        let (bytes, status) = server.within(patience()).recv_vec(Source::Any, 1).unwrap();
        assert_eq!(bytes, b"last words");
        if keeps_handle {
            drop(first);
            fails(runtime().block_on(end.recv_vec(Source::Any, 1)), ErrorKind::Closed);
        } else {
            drop(end);
        }
        fails(server.within(patience()).recv_vec(status.source(), 1), ErrorKind::Closed);
    }
}
