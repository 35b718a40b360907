//! A server, a client whose link is to be damaged, and a bystander.

use nearwire::{Address, Endpoint, Peer, Source};
use nearwire_testbed::{DEADLINE, Process, Relay, Spawn, Test};

use crate::segment::Segment;

const GREETING: u64 = 0;
const MESSAGE: u64 = 1;

pub struct Scene {
    pub server: Process,
    pub client: Process,
    bystander: Process,
}

impl Scene {
    /// The client's link is in shared memory. `settings` are the client's.
    pub fn over_shm(settings: &[(&str, &str)]) -> Self {
        Self::start("shm", settings, |address| address.to_string())
    }

    /// The client's link is TCP, through a relay.
    pub fn over_tcp(settings: &[(&str, &str)]) -> (Self, Relay) {
        let mut relay = None;
        let scene = Self::start("tcp", settings, |address| relay.insert(Relay::to(address.port())).place.to_string());
        (scene, relay.unwrap())
    }

    fn start(route: &str, settings: &[(&str, &str)], place_of: impl FnOnce(&Address) -> String) -> Self {
        let spawn = |name| Spawn::new(name).env("NEARWIRE_KEY", "a test's key").env("NEARWIRE_ROUTES", route);
        let mut server = spawn("server").run(serve);
        let address: Address = server.read();
        let mut client = settings.iter().fold(spawn("client"), |spawn, (name, value)| spawn.env(name, value)).run(call);
        let mut bystander = spawn("bystander").run(call);
        for (rank, place) in [(&mut client, place_of(&address)), (&mut bystander, address.to_string())] {
            rank.say(place);
            server.expect(route);
            rank.expect("greeted");
        }
        Self { server, client, bystander }
    }

    /// The server receives from the client. Its answer is `right`, `wrong` or the error.
    pub fn receive(&mut self) -> String {
        self.server.ask("receive 0")
    }

    /// The client has failed with an error that starts and goes on so, and the bystander is still served.
    #[track_caller]
    pub fn assert_only_the_client_failed(mut self, outcome: &str, kind: &str, words: &str) {
        let is_right = outcome.starts_with(kind) && outcome.contains(words) && outcome.contains("\"client\"");
        assert!(is_right, "expected {kind} and {words:?}, and got: {outcome}");
        assert_eq!(self.receive(), outcome, "the ending lasts");
        self.bystander.say("send 200000");
        assert_eq!(self.server.ask("receive 1"), "right");
        self.server.say("close");
        self.server.finish();
    }
}

fn payload(len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).collect();
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

/// It reads its links only when told to, so a test can alter what waits in them.
fn serve(test: &mut Test) {
    let mut endpoint = Endpoint::open().unwrap();
    test.say(endpoint.address());
    let peers = [(); 2].map(|()| {
        let (_, status) = endpoint.within(DEADLINE).recv_vec(Source::Any, GREETING).unwrap();
        let peer = endpoint.peer(status.source()).unwrap();
        test.say(peer.route().unwrap().kind().transport().unwrap());
        peer
    });
    loop {
        let line = test.hear();
        match line.split_once(' ').map(|(verb, number)| (verb, &peers[number.parse::<usize>().unwrap()])) {
            Some(("receive", peer)) => test.say(match endpoint.within(DEADLINE).recv_vec(peer, MESSAGE) {
                Ok((bytes, _)) => if bytes == payload(bytes.len()) { "right" } else { "wrong" }.into(),
                Err(error) => format!("{error:?}"),
            }),
            Some(("probe", peer)) => test.say(endpoint.within(DEADLINE).probe(peer, MESSAGE).unwrap().len()),
            Some(("pulled", peer)) => test.say(peer.counters().bytes_pulled),
            Some(("flood", peer)) => {
                let mut sends = std::iter::repeat_with(|| endpoint.within(DEADLINE).send(peer, MESSAGE, &[0; 8]));
                test.say(format_args!("{:?}", sends.find_map(Result::err).unwrap()));
            }
            // The others are not in a call, so they would not answer a close.
            _ => return std::mem::forget(endpoint),
        }
    }
}

fn call(test: &mut Test) {
    let mut endpoint = Endpoint::open().unwrap();
    let place = test.hear();
    let server = match place.parse() {
        Ok(address) => endpoint.connect(&address).unwrap(),
        Err(_) => endpoint.within(DEADLINE).connect_to(&place).unwrap(),
    };
    endpoint.within(DEADLINE).send(&server, GREETING, &[]).unwrap();
    test.say("greeted");
    loop {
        let line = test.hear();
        let (verb, numbers) = line.split_once(' ').unwrap();
        let numbers: Vec<usize> = numbers.split(' ').map(|number| number.parse().unwrap()).collect();
        match (verb, &numbers[..]) {
            // The server may end the link before this is through.
            ("send", &[len]) => drop(endpoint.within(DEADLINE).send(&server, MESSAGE, &payload(len))),
            ("lend", &[len, changes]) => lend(test, &mut endpoint, &server, len, changes),
            ("write", &[at, ref words @ ..]) => Segment::own().write(at, words),
            ("flip", &[at]) => Segment::own().flip(at),
            ("sync", _) => test.say("done"),
            _ => panic!("cannot {line}"),
        }
    }
}

/// Starts a rendezvous send, changes some of its bytes, and makes no further call, so the server has to read them.
fn lend(test: &mut Test, endpoint: &mut Endpoint, server: &Peer, len: usize, changes: usize) {
    nearwire_testbed::Trap::allow();
    let start = payload(len).leak().as_mut_ptr();
    // SAFETY: the memory is never freed, and no reference covers it. Changing it is the mistake to be caught.
    unsafe {
        endpoint.raw().send(server, MESSAGE, start, len, 0).unwrap();
        start.add(len / 2).write_bytes(0xff, changes);
    }
    test.say("lent");
}
