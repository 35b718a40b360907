//! A process that dials and calls as the test tells it, and answers its peers' calls meanwhile.

use std::time::Duration;

use nearwire::{Address, Endpoint, Peer, Result};
use nearwire_testbed::{DEADLINE, Process, Spawn, Test};

const ECHO: u32 = 1;
const WHO_AM_I: u32 = 2;
pub const PAYLOAD: &str = "the weights of a private model";

pub struct Actor {
    pub process: Process,
    pub address: Address,
}

pub fn spawn(name: &str) -> Spawn {
    Spawn::new(name).env("NEARWIRE_NAME", name).env("NEARWIRE_ROUTES", "tcp").env("NEARWIRE_LOG", "warn")
}

impl Actor {
    pub fn start(spawn: Spawn) -> Self {
        let mut process = spawn.run(act);
        Self { address: process.read(), process }
    }

    pub fn place(&self, host: &str) -> String {
        format!("{host}:{}", self.address.port())
    }

    /// The listener's certified name and the route, or the error. `callee` is an address or `host:port`.
    pub fn dial(&mut self, callee: impl ToString) -> String {
        self.process.ask(format_args!("dial {}", callee.to_string()))
    }

    /// Has the peer that it dialled last give so many bytes back. "echoed", or the error.
    pub fn echo(&mut self, len: usize) -> String {
        self.process.ask(format_args!("echo {len}"))
    }

    /// The certified name by which that peer knows this one.
    pub fn name_at_peer(&mut self) -> String {
        self.process.ask("who -")
    }
}

fn act(test: &mut Test) {
    let (mut endpoint, mut peer) = (Endpoint::open().unwrap(), None);
    test.say(endpoint.address());
    loop {
        if let Some(order) = test.try_hear() {
            let outcome = obey(&mut endpoint, &mut peer, &order);
            test.say(outcome.unwrap_or_else(|error| format!("{error:?}")));
        }
        if let Ok(call) = endpoint.within(Duration::from_millis(2)).next_call() {
            let name = endpoint.peer(call.source).unwrap().certified_name().unwrap_or("nobody").as_bytes().to_vec();
            let _ = endpoint.reply(call.responder, if call.method == ECHO { call.payload } else { name });
        }
    }
}

fn obey(endpoint: &mut Endpoint, peer: &mut Option<Peer>, order: &str) -> Result<String> {
    match (order.split_once(' ').unwrap(), &*peer) {
        (("dial", callee), _) => {
            let peer = peer.insert(match callee.parse() {
                Ok(address) => endpoint.connect(&address)?,
                Err(_) => endpoint.within(DEADLINE / 2).connect_to(callee)?,
            });
            let route = endpoint.within(DEADLINE / 2).establish(&*peer)?;
            Ok(format!("linked to {} by {route}", peer.certified_name().unwrap_or("nobody")))
        }
        (("echo", len), Some(peer)) => {
            let bytes = Vec::from_iter(PAYLOAD.bytes().cycle().take(len.parse().unwrap()));
            assert!(endpoint.within(DEADLINE / 2).call(peer, ECHO, &bytes[..])? == bytes);
            Ok("echoed".into())
        }
        (("who", _), Some(peer)) => Ok(String::from_utf8(endpoint.call(peer, WHO_AM_I, &[][..])?).unwrap()),
        _ => panic!("no such order: {order}"),
    }
}
