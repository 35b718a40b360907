//! The yardstick's TCP rows on a link that can be resumed, beside the same on a plain one. Both use loopback.
//!
//! The two take turns in short rounds between the same two processes, so that they meet the same machine. The cost is the
//! median of the rounds' ratios.

use std::time::{Duration, Instant};

use nearwire::{Config, Endpoint, PeerId, Transport, raw::Posted};
use nearwire_testbed::{Spawn, Test};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Work {
    /// The sender writes every cache line, and the receiver checks every one.
    Latency,
    /// Non-blocking sends, of which every [`WINDOW`] get one answer.
    Window,
    /// The same with blocking sends. The yardstick has no such row.
    Blocking,
}

/// With a message's length, and how many exchanges make a round.
const ROWS: [(Work, usize, usize); 13] = {
    use Work::*;
    [
        (Latency, 8, 200),
        (Latency, 256, 200),
        (Latency, 4 << 10, 200),
        (Latency, 64 << 10, 100),
        (Latency, 1 << 20, 10),
        (Latency, 64 << 20, 1),
        (Window, 8, 100),
        (Window, 256, 100),
        (Window, 4 << 10, 40),
        (Window, 64 << 10, 5),
        (Window, 1 << 20, 1),
        (Blocking, 64 << 10, 5),
        (Blocking, 1 << 20, 1),
    ]
};
const WINDOW: usize = 64;
const ROUNDS: usize = 61;

struct Side {
    endpoint: Endpoint,
    peer: PeerId,
    leads: bool,
}

impl Side {
    fn new(test: &mut Test, leads: bool, resume: Duration) -> Self {
        let config = Config::from_env().unwrap().routes([Transport::Tcp]).resume(resume);
        let mut endpoint = Endpoint::with_config(config).unwrap();
        test.say(endpoint.address());
        let peer = endpoint.connect(&test.read()).unwrap().id();
        assert_eq!(endpoint.establish(peer).unwrap().detail().contains("resumable"), !resume.is_zero());
        Self { endpoint, peer, leads }
    }

    fn pass(&mut self, sends: bool, bytes: &mut [u8], mark: u8) {
        if sends {
            bytes.iter_mut().step_by(64).for_each(|byte| *byte = mark);
            self.endpoint.send(self.peer, 0, bytes).unwrap();
        } else {
            self.endpoint.recv(self.peer, 0, bytes).unwrap();
            assert!(bytes.iter().step_by(64).all(|&byte| byte == mark));
        }
    }

    fn window(&mut self, is_blocking: bool, bytes: &mut [u8]) {
        let (Self { endpoint, peer, leads }, mut pending) = (&mut *self, 0);
        for _ in 0..WINDOW {
            let (start, len) = (bytes.as_mut_ptr(), bytes.len());
            match (*leads, is_blocking) {
                (true, true) => endpoint.send(*peer, 0, bytes).unwrap(),
                (false, true) => _ = endpoint.recv(*peer, 0, bytes).unwrap(),
                (true, false) => {
                    // SAFETY: the bytes are left alone until every operation has ended.
                    let posted = unsafe { endpoint.raw().send(*peer, 0, start, len, 0) }.unwrap();
                    pending += usize::from(matches!(posted, Posted::Pending(_)));
                }
                (false, false) => {
                    // SAFETY: as above. The raw calls let operations share a buffer.
                    unsafe { endpoint.raw().recv(*peer, 0, start, len, 0) }.unwrap();
                    pending += 1;
                }
            }
        }
        (0..pending).for_each(|_| _ = endpoint.raw().wait_completion(None).unwrap().result.unwrap());
        self.pass(!self.leads, &mut [], 0);
    }

    /// The microseconds that a message takes.
    fn round(&mut self, work: Work, bytes: &mut [u8], exchanges: usize) -> f64 {
        // The other link has been in use meanwhile, and this one may have been put to sleep.
        [self.leads, !self.leads].into_iter().for_each(|sends| self.pass(sends, &mut [], 0));
        let start = Instant::now();
        for mark in (0..exchanges).map(|number| number as u8) {
            match work {
                Work::Latency => [(self.leads, mark), (!self.leads, !mark)]
                    .into_iter()
                    .for_each(|(sends, mark)| self.pass(sends, bytes, mark)),
                _ => self.window(work == Work::Blocking, bytes),
            }
        }
        start.elapsed().as_secs_f64() * 1e6 / (exchanges * if work == Work::Latency { 2 } else { WINDOW }) as f64
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    *values.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1
}

fn rank(test: &mut Test) {
    let leads = test.read();
    let mut sides = [Duration::ZERO, Duration::from_secs(30)].map(|resume| Side::new(test, leads, resume));
    for (work, len, exchanges) in ROWS {
        let mut bytes = vec![1; len];
        let times =
            Vec::from_iter((0..ROUNDS).map(|_| sides.each_mut().map(|side| side.round(work, &mut bytes, exchanges))));
        let picks: [fn(&[f64; 2]) -> f64; 3] = [|it| it[0], |it| it[1], |it| it[1] / it[0]];
        let [plain, resumable, cost] = picks.map(|pick| median(times.iter().map(pick).collect()));
        test.say(format_args!("{:8}{len:9} {plain:12.2} {resumable:12.2} {cost:8.2}", format!("{work:?}")));
    }
}

fn main() {
    let [mut first, mut second] = ["first", "second"].map(|name| Spawn::new(name).run(rank));
    first.say(true);
    second.say(false);
    for _ in 0..2 {
        let addresses = (first.hear(), second.hear());
        first.say(addresses.1);
        second.say(addresses.0);
    }
    println!("{:17} {:>12} {:>12} {:>8}", "us a message", "plain", "resumable", "cost");
    ROWS.iter().for_each(|_| println!("{}", first.hear()));
    [first, second].into_iter().for_each(|rank| drop(rank.finish()));
}
