//! A client of the store, which behaves well or badly as the test tells it.

use std::time::{Duration, Instant};

use nearwire::{Error, ErrorKind, Payload, Peer, Request, Result};
use nearwire_testbed::{DEADLINE, Test};
use nix::sys::signal::{Signal, raise};

use crate::store::{
    LEARNING_RATE, LONGEST_CALL, LOOK_UP, MALFORMED, NO_SUCH_ROW, ROWS, Row, Store, UPDATE, initial_row,
};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const ROW: usize = size_of::<Row>();
pub const LONGEST: usize = 32 * MIB;
/// Of replies. They lie on either side of each limit: a ring's slot, the shortcut, and an eager message on shared memory
/// and on TCP. The call for the longest is the longest that a server takes.
pub const SIZES: [usize; 11] =
    [0, ROW, 2 * ROW, KIB, KIB + ROW, 64 * KIB, 64 * KIB + ROW, MIB, MIB + ROW, 4 * MIB + ROW, LONGEST];
/// A look-up goes round this many rows of a shard, which nobody updates.
const CYCLE: usize = 1009;
/// More calls than a server lets wait.
const BURST: usize = 1500;

struct Client {
    store: Store,
    /// The shards that it uses.
    shards: Vec<usize>,
    is_busy: bool,
    /// The look-ups that a server's end has failed, since the test last asked.
    failures: u32,
    /// Each with its shard and the length of its reply.
    started: Vec<(Request, usize, usize)>,
}

pub fn obey(test: &mut Test) {
    let servers: Vec<_> = test.hear().split(' ').map(String::from).collect();
    let store = Store::open(&servers, DEADLINE).unwrap();
    let mut client = Client { store, shards: vec![0, 1], is_busy: false, failures: 0, started: Vec::new() };
    loop {
        let line = client.await_command(test);
        let mut words = line.split(' ');
        let (command, numbers) = (words.next().unwrap(), Vec::from_iter(words.map(|word| word.parse().unwrap())));
        match (command, &numbers[..]) {
            ("keep-busy", _) => (client.shards, client.is_busy) = (numbers, true),
            ("rest" | "go-on", []) => client.is_busy = command == "go-on",
            ("check", []) => client.check(),
            ("count-failures", []) => {
                client.look_up_once();
                test.say(std::mem::take(&mut client.failures));
                continue;
            }
            ("abandon", &[shard]) => client.abandon(shard),
            ("crash", &[shard, len]) => client.crash(shard, len),
            ("time-out", &[shard]) => client.time_out(shard),
            ("stall", &[shard]) => client.stall(shard),
            ("wake", []) => client.wake(),
            ("mourn", []) => client.mourn(),
            ("dial-in-vain", &[shard]) => client.dial_in_vain(shard),
            ("make-mistakes", []) => client.make_mistakes(),
            ("close", []) => {
                client.store.endpoint.close().unwrap();
                return test.say("done");
            }
            _ => panic!("there is no command {line:?}"),
        }
        test.say("done");
    }
}

fn cycle(shard: usize) -> Vec<u32> {
    (0..CYCLE).map(|at| (2 * at + shard) as u32).collect()
}

/// The ids for a reply of this length.
fn ids_for(shard: usize, len: usize) -> Vec<u32> {
    let mut ids = cycle(shard).repeat(len / ROW / CYCLE + 1);
    ids.truncate(len / ROW);
    ids
}

#[track_caller]
fn check_reply(shard: usize, len: usize, reply: &[u8]) {
    let rows: Vec<_> = cycle(shard).into_iter().map(initial_row).collect();
    let right: &[u8] = bytemuck::cast_slice(&rows);
    assert_eq!(reply.len(), len);
    assert!(reply.chunks(right.len()).all(|part| right.starts_with(part)), "a reply of {len} bytes has wrong rows");
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, kind: ErrorKind) -> Error {
    let Err(error) = result else { panic!("it succeeded, and should have failed as {kind:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    error
}

/// Behaving well.
impl Client {
    /// A client that has stalled makes no progress meanwhile.
    fn await_command(&mut self, test: &mut Test) -> String {
        while self.started.is_empty() {
            if let Some(line) = test.try_hear() {
                return line;
            }
            if self.is_busy {
                self.look_up_once();
            }
            self.store.endpoint.progress();
            std::thread::sleep(Duration::from_millis(2));
        }
        test.hear()
    }

    fn look_up(&mut self, count: usize) -> Result<()> {
        let id = |_| (2 * fastrand::usize(..CYCLE) + self.shards[fastrand::usize(..self.shards.len())]) as u32;
        let ids: Vec<_> = (0..count).map(id).collect();
        let rows = self.store.look_up(&ids)?;
        assert!(rows.into_iter().eq(ids.into_iter().map(initial_row)), "a look-up of {count} ids gave wrong rows");
        Ok(())
    }

    fn look_up_once(&mut self) {
        let looked_up = self.look_up(64 << fastrand::u32(..5));
        if looked_up.is_err() {
            assert_fails(looked_up, ErrorKind::Died);
            self.failures += 1;
        }
    }

    /// Its server has taken all of its earlier calls once this has its replies.
    fn check(&mut self) {
        assert_eq!(self.failures, 0, "a look-up has failed, though its servers live");
        [1, 100, 5000].into_iter().for_each(|count| self.look_up(count).unwrap());

        // Rows that no other client updates while this one does.
        let own = 2 * (CYCLE + self.shards.len() + 2 * usize::from(self.is_busy));
        let ids: Vec<_> = self.shards.iter().map(|shard| (own + shard) as u32).collect();
        let before = self.store.look_up(&ids).unwrap();
        self.store.update(&ids, &vec![[4.0; 8]; ids.len()]).unwrap();
        let after: Vec<_> = before.iter().map(|row| row.map(|weight| weight - 4.0 * LEARNING_RATE)).collect();
        assert_eq!(self.store.look_up(&ids).unwrap(), after);
    }
}

/// Behaving badly.
impl Client {
    fn server(&mut self, shard: usize) -> Peer {
        self.store.server(shard).unwrap()
    }

    fn start(&mut self, shard: usize, len: usize, patience: Duration) -> Request {
        let (server, ids) = (self.server(shard), Payload::from_owner(ids_for(shard, len)));
        self.store.endpoint.within(patience).start_call(&server, LOOK_UP, ids)
    }

    /// Returns as soon as the reply has begun to come. Of a long one, a few MiB at most have then been copied.
    fn start_until_answered(&mut self, shard: usize, len: usize) -> Request {
        let server = self.server(shard);
        // Replies keep their order, so none is on its way after this.
        self.store.endpoint.within(DEADLINE).call(&server, LOOK_UP, "").unwrap();
        let (before, request) = (server.counters(), self.start(shard, len, DEADLINE));
        let is_answered = || {
            let now = server.counters();
            now.messages_received > before.messages_received && now.bytes_received >= before.bytes_received + len as u64
        };
        let deadline = Instant::now() + DEADLINE;
        while !is_answered() {
            assert!(Instant::now() < deadline, "no reply of {len} bytes came");
            if !self.store.endpoint.progress() {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
        request
    }

    fn finish(&mut self, request: Request) -> Result<Vec<u8>> {
        let call = self.store.endpoint.within(DEADLINE).wait(request).unwrap();
        call.result.map(|_| call.buffer)
    }

    /// Cancels a call of each size at once, and another when its reply has begun to come.
    fn abandon(&mut self, shard: usize) {
        for len in SIZES {
            let early = self.start(shard, len, DEADLINE);
            self.store.endpoint.cancel(early);
            assert_fails(self.finish(early), ErrorKind::Cancelled);

            let late = self.start_until_answered(shard, len);
            self.store.endpoint.cancel(late);
            match self.finish(late) {
                Ok(reply) if len < LONGEST => check_reply(shard, len, &reply),
                other => drop(assert_fails(other, ErrorKind::Cancelled)),
            }
        }
    }

    fn crash(&mut self, shard: usize, len: usize) {
        let _ = self.start_until_answered(shard, len);
        // This one's reply is never read, however short it is.
        let _ = self.start(shard, len.min(MIB + ROW), DEADLINE);
        raise(Signal::SIGKILL).unwrap();
    }

    /// The server is stopped.
    fn time_out(&mut self, shard: usize) {
        let brief = Duration::from_millis(5);
        let sizes = SIZES.into_iter().chain([ROW; BURST]);
        for request in Vec::from_iter(sizes.map(|len| self.start(shard, len, brief))) {
            assert_fails(self.finish(request), ErrorKind::TimedOut);
        }
        // The other shard's reply may come, and must not be left behind.
        self.store.patience = brief;
        assert_fails(self.look_up(1000), ErrorKind::TimedOut);
        self.store.patience = DEADLINE;
        assert!(self.server(shard).ending().is_none(), "a deadline has cost the link");
    }

    fn stall(&mut self, shard: usize) {
        self.started = vec![(self.start_until_answered(shard, LONGEST), shard, LONGEST)];
        for len in SIZES.into_iter().filter(|&len| len < LONGEST) {
            let request = self.start(shard, len, DEADLINE);
            self.started.push((request, shard, len));
        }
    }

    fn wake(&mut self) {
        for (request, shard, len) in std::mem::take(&mut self.started) {
            check_reply(shard, len, &self.finish(request).unwrap());
        }
    }

    /// The server was killed while this client stalled.
    fn mourn(&mut self) {
        for (request, ..) in std::mem::take(&mut self.started) {
            assert_fails(self.finish(request), ErrorKind::Died);
        }
    }

    /// The server is gone.
    fn dial_in_vain(&mut self, shard: usize) {
        self.store.patience = Duration::from_millis(2);
        for _ in 0..50 {
            assert_fails(self.store.look_up(&[shard as u32]), ErrorKind::TimedOut);
        }
        self.store.patience = DEADLINE;
    }

    fn make_mistakes(&mut self) {
        let error = assert_fails(self.store.update(&[0, ROWS], &[[1.0; 8]; 2]), ErrorKind::Remote);
        assert_eq!((error.code(), error.reason()), (Some(NO_SUCH_ROW), Some("shard 0 has no row 100000")));
        assert_eq!(self.store.look_up(&[0]).unwrap(), [initial_row(0)], "half of an update was applied");

        let server = self.server(0);
        let mut call = |method, bytes: &[u8]| self.store.endpoint.within(DEADLINE).call(&server, method, bytes);
        assert_eq!(assert_fails(call(LOOK_UP, &1_u32.to_ne_bytes()), ErrorKind::Remote).code(), Some(NO_SUCH_ROW));
        for method in [LOOK_UP, UPDATE] {
            assert_eq!(call(method, &[]).unwrap(), []);
            assert_eq!(assert_fails(call(method, &[0; 5]), ErrorKind::Remote).code(), Some(MALFORMED));
        }
        assert_eq!(assert_fails(call(99, &[]), ErrorKind::Remote).code(), None);
        assert_fails(call(LOOK_UP, &vec![0; LONGEST_CALL + 4]), ErrorKind::Declined);

        let sent = self.store.endpoint.within(DEADLINE).send_sync(&server, 7, b"no call");
        assert_eq!(assert_fails(sent, ErrorKind::Disconnected).reason(), Some("the store takes only calls"));
        self.check();
    }
}
