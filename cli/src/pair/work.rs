//! The loops that both sides run. They are those of `benches/yardstick/mpi_pair.c` and `benches/iceoryx2`: change them
//! together.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nearwire::{Endpoint, Peer, Route, Source};
use serde_json::Value;

use super::buffer::{self, Buffer};
pub use super::windows::WINDOW;
use super::windows::Windows;

pub const LARGEST_MESSAGE: usize = 8 << 30;
const ROTATION: usize = 64 << 20;

const PING: u64 = 1;
pub(super) const BURST: u64 = 2;
pub(super) const BURST_ARRIVED: u64 = 3;
const HELLO: u64 = 4;
const ORDER: u64 = 5;
const READY: u64 = 6;
const TALK: u64 = 7;

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    PingPong,
    FreshPingPong,
    Window,
    /// A ping-pong in which each side checks every byte.
    Verify,
    Exchange,
    ColdPingPong,
}

/// Where the messages lie.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Buffers {
    /// In each program's own memory, so that they are copied
    #[default]
    Plain,
    /// In a buffer from the sender's pool, which a local receiver reads in place
    Shared,
}

/// How a window's operations are started.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Calls {
    /// The unsafe calls, all on one buffer, as the MPI programs have it
    #[default]
    Raw,
    /// A scope, in which each receive has a part of one buffer
    Scope,
    /// Requests, each of which owns a vector
    Requests,
}

/// What the leader tells its partner to do next. An empty message releases the partner.
#[derive(Clone, Copy)]
pub struct Order {
    pub work: Work,
    pub bytes: usize,
    pub rounds: u64,
}

impl Order {
    fn encode(self, buffers: Buffers, calls: Calls) -> [[u8; 8]; 3] {
        [self.work as u64 | (buffers as u64) << 8 | (calls as u64) << 16, self.bytes as u64, self.rounds]
            .map(u64::to_le_bytes)
    }

    fn decode(words: [[u8; 8]; 3]) -> Option<(Self, Buffers, Calls)> {
        let [work, bytes, rounds] = words.map(u64::from_le_bytes);
        let buffers = *[Buffers::Plain, Buffers::Shared].get((work >> 8) as u8 as usize)?;
        let calls = *[Calls::Raw, Calls::Scope, Calls::Requests].get((work >> 16) as usize)?;
        let work =
            *[Work::PingPong, Work::FreshPingPong, Work::Window, Work::Verify, Work::Exchange, Work::ColdPingPong]
                .get(work as u8 as usize)?;
        (bytes <= LARGEST_MESSAGE as u64).then_some((Self { work, bytes: bytes as usize, rounds }, buffers, calls))
    }
}

/// After an error, operations may still name the buffers: drop the side and use it no further.
pub struct Side {
    // First, so that it closes before the buffers are freed.
    endpoint: Endpoint,
    peer: Peer,
    leads: bool,
    /// The leader's choices.
    pub buffers: Buffers,
    pub calls: Calls,
    outgoing: Buffer,
    incoming: Buffer,
    /// Where in those the latest cold message lay.
    place: usize,
    vectors: Vec<Vec<u8>>,
}

impl Side {
    fn new(endpoint: Endpoint, peer: Peer, leads: bool) -> Self {
        Self {
            endpoint,
            peer,
            leads,
            buffers: Buffers::Plain,
            calls: Calls::Raw,
            outgoing: Buffer::default(),
            incoming: Buffer::default(),
            place: 0,
            vectors: Vec::new(),
        }
    }

    pub fn lead(mut endpoint: Endpoint, peer: Peer) -> Result<Self> {
        endpoint.send(&peer, HELLO, &[])?;
        endpoint.recv(&peer, READY, &mut [])?;
        Ok(Self::new(endpoint, peer, true))
    }

    pub fn await_leader(mut endpoint: Endpoint, within: Option<Duration>) -> Result<Self> {
        let leader = endpoint.within(within.unwrap_or(Duration::MAX)).recv(Source::Any, HELLO, &mut [])?.source();
        let peer = endpoint.peer(leader).context("the other side left at once")?;
        endpoint.send(&peer, READY, &[])?;
        Ok(Self::new(endpoint, peer, false))
    }

    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    pub fn endpoint(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }

    pub fn route(&self) -> &Route {
        self.peer.route().expect("a message has come from the peer")
    }

    /// Does as the leader orders, until it is [released](Self::release).
    pub fn follow(&mut self) -> Result<()> {
        let mut words = [[0; 8]; 3];
        while !self.endpoint.recv(&self.peer, ORDER, words.as_flattened_mut())?.is_empty() {
            let order;
            (order, self.buffers, self.calls) =
                Order::decode(words).context("the other side asked for work that this version does not know")?;
            self.reserve(order)?;
            self.endpoint.send(&self.peer, READY, &[])?;
            self.run(order, || ())?;
        }
        Ok(())
    }

    pub fn release(&mut self) -> Result<()> {
        Ok(self.endpoint.send(&self.peer, ORDER, &[])?)
    }

    pub fn close(self) -> Result<()> {
        Ok(self.endpoint.close()?)
    }

    pub fn say(&mut self, value: &Value) -> Result<()> {
        Ok(self.endpoint.send(&self.peer, TALK, value.to_string().as_bytes())?)
    }

    pub fn hear(&mut self) -> Result<Value> {
        let mut bytes = vec![0; 64 << 10];
        let len = self.endpoint.recv(&self.peer, TALK, &mut bytes)?.len();
        Ok(serde_json::from_slice(&bytes[..len])?)
    }

    /// How long all the rounds took.
    pub fn time(&mut self, order: Order) -> Result<Duration> {
        self.give(order)?;
        let start = Instant::now();
        self.run(order, || ())?;
        Ok(start.elapsed())
    }

    /// How long each round took, with one reading of the clock included.
    pub fn time_each(&mut self, order: Order) -> Result<Vec<Duration>> {
        let mut times = vec![Instant::now(); order.rounds as usize + 1];
        let mut places = times.iter_mut();
        let mut record = || places.next().into_iter().for_each(|place| *place = Instant::now());
        self.give(order)?;
        record();
        self.run(order, record)?;
        Ok(times.windows(2).map(|pair| pair[1] - pair[0]).collect())
    }

    /// Returns when both sides are ready, as a barrier would.
    fn give(&mut self, order: Order) -> Result<()> {
        self.reserve(order)?;
        self.endpoint.send(&self.peer, ORDER, order.encode(self.buffers, self.calls).as_flattened())?;
        self.endpoint.recv(&self.peer, READY, &mut [])?;
        Ok(())
    }

    fn reserve(&mut self, Order { work, bytes, .. }: Order) -> Result<()> {
        let bytes = match (work, self.calls) {
            (Work::Window, Calls::Requests) => {
                self.vectors.retain(|vector| vector.len() == bytes);
                return (self.vectors.len()..WINDOW)
                    .try_for_each(|_| buffer::vector(bytes).map(|it| self.vectors.push(it)));
            }
            (Work::Window, Calls::Scope) => WINDOW * bytes.max(1),
            (Work::ColdPingPong, _) => bytes.max(ROTATION),
            _ => bytes,
        };
        if self.buffers == Buffers::Plain && self.outgoing.len() < bytes.max(1) {
            let bytes = bytes.max(1 << 20);
            (self.outgoing, self.incoming) = (Buffer::new(bytes, 1)?, Buffer::new(bytes, 2)?);
        }
        Ok(())
    }

    fn run(&mut self, order: Order, after_round: impl FnMut()) -> Result<()> {
        match order.work {
            Work::PingPong => self.ping_pong(order, |_, _| (), |_, _| Ok(()), after_round),
            Work::FreshPingPong => {
                let produce = |bytes: &mut [u8], turn| buffer::mark_lines(bytes, turn as u8);
                self.ping_pong(order, produce, check_lines, after_round)
            }
            Work::Verify => {
                let consume = |bytes: &[u8], turn| match buffer::find_damage(bytes, turn) {
                    Some(at) => bail!("a message of {} bytes arrived damaged at byte {at}", bytes.len()),
                    None => Ok(()),
                };
                self.ping_pong(order, buffer::write_pattern, consume, after_round)
            }
            Work::ColdPingPong => self.cold_ping_pong(order),
            Work::Exchange => self.exchange(order),
            Work::Window => {
                let Self { endpoint, peer, leads, outgoing, incoming, .. } = self;
                let windows =
                    Windows { endpoint, peer: peer.id(), leads: *leads, bytes: order.bytes, count: order.rounds };
                match (self.buffers, self.calls) {
                    (Buffers::Shared, _) => windows.of_shared_buffers(),
                    (_, Calls::Raw) => windows.of_raw_calls(outgoing, incoming),
                    (_, Calls::Scope) => windows.of_scopes(outgoing, incoming),
                    (_, Calls::Requests) => windows.of_requests(&mut self.vectors),
                }
            }
        }
    }

    /// `produce` and `consume` get a number that differs from each message to the next.
    #[inline(never)]
    fn ping_pong(
        &mut self,
        Order { bytes, rounds, .. }: Order,
        produce: impl Fn(&mut [u8], u64),
        consume: impl Fn(&[u8], u64) -> Result<()>,
        mut after_round: impl FnMut(),
    ) -> Result<()> {
        let (endpoint, peer) = (&mut self.endpoint, self.peer.id());
        if self.buffers == Buffers::Shared {
            for turn in 0..2 * rounds {
                if (turn % 2 == 0) == self.leads {
                    let mut outgoing = endpoint.take_buffer(bytes)?;
                    produce(&mut outgoing, turn);
                    endpoint.send_buffer(peer, PING, &outgoing.freeze())?;
                } else {
                    consume(&endpoint.recv_buffer(peer, PING)?.0, turn)?;
                    after_round();
                }
            }
            return Ok(());
        }
        let (outgoing, incoming) = (&mut self.outgoing[..bytes], &mut self.incoming[..bytes]);
        for turn in 0..2 * rounds {
            if (turn % 2 == 0) == self.leads {
                produce(outgoing, turn);
                endpoint.send(peer, PING, outgoing)?;
            } else {
                endpoint.recv(peer, PING, incoming)?;
                consume(incoming, turn)?;
                after_round();
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn cold_ping_pong(&mut self, Order { bytes, rounds, .. }: Order) -> Result<()> {
        let (endpoint, peer, step) = (&mut self.endpoint, self.peer.id(), bytes.max(1).next_multiple_of(4096));
        for turn in 0..2 * rounds {
            if turn % 2 == 0 {
                self.place = if self.place + 2 * step > ROTATION { 0 } else { self.place + step };
            }
            if (turn % 2 == 0) == self.leads {
                buffer::mark_lines(&mut self.outgoing[self.place..][..bytes], turn as u8);
                endpoint.send(peer, PING, &self.outgoing[self.place..][..bytes])?;
            } else {
                endpoint.recv(peer, PING, &mut self.incoming[self.place..][..bytes])?;
                check_lines(&self.incoming[self.place..][..bytes], turn)?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn exchange(&mut self, Order { bytes, rounds, .. }: Order) -> Result<()> {
        let (outgoing, incoming, peer) = (&mut self.outgoing[..bytes], &mut self.incoming[..bytes], self.peer.id());
        for round in 0..rounds {
            buffer::mark_lines(outgoing, round as u8);
            self.endpoint
                .scope(|scope| scope.recv(peer, PING, incoming).and_then(|_| scope.send(peer, PING, outgoing)))?;
            check_lines(incoming, round)?;
        }
        Ok(())
    }
}

#[inline(always)]
fn check_lines(bytes: &[u8], turn: u64) -> Result<()> {
    ensure!(buffer::lines_are_marked(bytes, turn as u8), "a message of {} bytes arrived damaged", bytes.len());
    Ok(())
}
