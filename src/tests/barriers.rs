//! The barriers of a rank that sleeps often. Two cores cannot show their cost, so they are counted.

use std::{
    os::fd::AsFd,
    thread,
    time::{Duration, Instant},
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::{
    Config, Endpoint, Source, Transport,
    engine::barriers::{BARRIER_BURST, BARRIER_EVERY},
    sys::barrier,
};

#[test]
fn a_rank_that_sleeps_often_makes_few_barriers_and_misses_no_doorbell() {
    const SLEEPS: u32 = 8 * BARRIER_BURST;
    let open = || Endpoint::with_config(Config::new().interfaces(["lo"]).routes([Transport::Shm])).unwrap();
    let (mut sleeper, mut waker) = (open(), open());
    let (peer, patience) = (waker.connect(sleeper.address()).unwrap(), Duration::from_secs(30));
    let waking = thread::spawn(move || {
        for _ in 0..SLEEPS {
            waker.within(patience).send(&peer, 1, &[]).unwrap();
            waker.within(patience).recv(&peer, 1, &mut []).unwrap();
        }
    });
    let (began, before) = (Instant::now(), barrier::MADE.get());
    for _ in 0..SLEEPS {
        let message = loop {
            assert!(began.elapsed() < patience);
            if let Some(message) = sleeper.raw().claim(Source::Any, 1).unwrap() {
                break message;
            } else if sleeper.arm() {
                let mut ready = [PollFd::new(sleeper.as_fd(), PollFlags::POLLIN)];
                assert_eq!(poll(&mut ready, PollTimeout::try_from(patience).unwrap()), Ok(1), "a doorbell was lost");
            }
            sleeper.progress();
        };
        let source = sleeper.recv_claimed(message, &mut []).unwrap().source();
        // So that each round arms the link, however quick the next message is.
        assert!(sleeper.arm() || (0..1000).any(|_| sleeper.arm()));
        sleeper.send(source, 1, &[]).unwrap();
    }
    waking.join().unwrap();
    let (made, allowed) = (barrier::MADE.get() - before, began.elapsed().div_duration_f32(BARRIER_EVERY) as u32 + 2);
    assert!(made <= BARRIER_BURST + allowed, "{made} barriers in {:?}", began.elapsed());
    assert!(made >= BARRIER_BURST || !barrier::register(), "only {made} barriers");
}
