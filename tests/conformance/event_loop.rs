//! An endpoint in the program's own `epoll`, where nothing but the descriptor ends a sleep.

use nearwire::{Endpoint, Filter, Source};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use crate::{
    cancel::dawdle,
    pair::Side,
    pattern,
    threads::some_length,
    ways::{patience, scaled},
};

/// More than stay active, so that some links are quiet when the loop sleeps.
const CLIENTS: usize = 6;

/// Passes a ball to and fro on each link, after pauses that straddle the other side's arming.
///
/// One side has an endpoint for each link, and the other has one for all. Each side has one `epoll`.
fn play(side: &mut Side<'_>) {
    let rounds = scaled(300) as u64;
    let mut ends: Vec<_> = (0..if side.is_first { 1 } else { CLIENTS }).map(|_| Endpoint::open().unwrap()).collect();
    let server = side.trade_idle(ends[0].address()).parse().unwrap();
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).unwrap();
    for (token, end) in (0..).zip(&mut ends) {
        epoll.add(&*end, EpollEvent::new(EpollFlags::EPOLLIN, token)).unwrap();
        if !side.is_first {
            let peer = end.connect(&server).unwrap();
            end.start_send(&peer, token * rounds, pattern::make(token * rounds, some_length(token * rounds)));
        }
        end.start_recv_vec(Source::Any, Filter::ANY);
    }
    let (mut endings, mut ready) = (0, Vec::from_iter(0..ends.len()));
    loop {
        ready.drain(..).for_each(|token| endings += serve(side, &mut ends[token], rounds));
        if endings == CLIENTS as u64 * rounds {
            break;
        }
        let mut events = [EpollEvent::empty(); CLIENTS];
        let count = epoll.wait(&mut events, EpollTimeout::try_from(patience() / 2).unwrap()).unwrap();
        assert!(count > 0, "a wake-up was lost after {endings} endings");
        ready.extend(events[..count].iter().map(|event| event.data() as usize));
    }
    side.meet_idle();
}

/// Returns each ball that has come, until the endpoint is armed. Gives the number of sends and receives that ended.
fn serve(side: &Side<'_>, end: &mut Endpoint, rounds: u64) -> u64 {
    let mut endings = 0;
    loop {
        let batch: Vec<_> = end.finished().collect();
        // A request that ends as it starts does not make the descriptor readable, so arming follows an empty batch.
        if batch.is_empty() && end.arm() {
            return endings;
        }
        for finished in batch {
            let status = finished.result.unwrap();
            let number = status.tag().bits();
            pattern::check(number, some_length(number), &finished.buffer);
            endings += 1;
            if (number % rounds).is_multiple_of(2) == side.is_first {
                side.assert_route(&end.peer(status.source()).unwrap());
                end.start_recv_vec(Source::Any, Filter::ANY);
                if (number + 1) % rounds != 0 {
                    dawdle(number, 100);
                    end.start_send(status.source(), number + 1, pattern::make(number + 1, some_length(number + 1)));
                }
            }
        }
    }
}

#[test]
fn no_wake_up_is_lost_between_two_epoll_loops() {
    pair!(on ["shm", "tcp", "rdma"]; play, play);
}
