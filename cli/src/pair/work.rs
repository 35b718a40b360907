//! The loops that both sides run. They are those of `benches/yardstick/mpi_pair.c` and `benches/iceoryx2`: change them
//! together.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nearwire::raw::Posted;
use nearwire::{Endpoint, Peer, Route, Source};
use serde_json::Value;

use super::buffer::{self, Buffer};

pub const WINDOW: usize = 64;
pub const LARGEST_MESSAGE: usize = 8 << 30;
const SHARED_WINDOW_BYTES: usize = 256 << 20;

const PING: u64 = 1;
const BURST: u64 = 2;
const BURST_ARRIVED: u64 = 3;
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

/// What the leader tells its partner to do next. An empty message releases the partner.
#[derive(Clone, Copy)]
pub struct Order {
    pub work: Work,
    pub bytes: usize,
    pub rounds: u64,
}

impl Order {
    fn encode(self, buffers: Buffers) -> [[u8; 8]; 3] {
        [self.work as u64 | (buffers as u64) << 8, self.bytes as u64, self.rounds].map(u64::to_le_bytes)
    }

    fn decode(words: [[u8; 8]; 3]) -> Option<(Self, Buffers)> {
        let [work, bytes, rounds] = words.map(u64::from_le_bytes);
        let buffers = *[Buffers::Plain, Buffers::Shared].get((work >> 8) as usize)?;
        let work = *[Work::PingPong, Work::FreshPingPong, Work::Window, Work::Verify].get(work as u8 as usize)?;
        (bytes <= LARGEST_MESSAGE as u64).then_some((Self { work, bytes: bytes as usize, rounds }, buffers))
    }
}

/// After an error, operations may still name the buffers: drop the side and use it no further.
pub struct Side {
    // First, so that it closes before the buffers are freed.
    endpoint: Endpoint,
    peer: Peer,
    leads: bool,
    /// The leader's choice.
    pub buffers: Buffers,
    outgoing: Buffer,
    incoming: Buffer,
}

impl Side {
    fn new(endpoint: Endpoint, peer: Peer, leads: bool) -> Self {
        Self {
            endpoint,
            peer,
            leads,
            buffers: Buffers::Plain,
            outgoing: Buffer::default(),
            incoming: Buffer::default(),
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
            (order, self.buffers) =
                Order::decode(words).context("the other side asked for work that this version does not know")?;
            self.reserve(order.bytes)?;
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
        self.reserve(order.bytes)?;
        self.endpoint.send(&self.peer, ORDER, order.encode(self.buffers).as_flattened())?;
        self.endpoint.recv(&self.peer, READY, &mut [])?;
        Ok(())
    }

    fn reserve(&mut self, bytes: usize) -> Result<()> {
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
                let consume = |bytes: &[u8], turn| {
                    ensure!(
                        buffer::lines_are_marked(bytes, turn as u8),
                        "a message of {} bytes arrived damaged",
                        bytes.len()
                    );
                    Ok(())
                };
                self.ping_pong(order, produce, consume, after_round)
            }
            Work::Verify => {
                let consume = |bytes: &[u8], turn| match buffer::find_damage(bytes, turn) {
                    Some(at) => bail!("a message of {} bytes arrived damaged at byte {at}", bytes.len()),
                    None => Ok(()),
                };
                self.ping_pong(order, buffer::write_pattern, consume, after_round)
            }
            Work::Window if self.buffers == Buffers::Shared => self.shared_windows(order),
            Work::Window => self.windows(order),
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
    fn windows(&mut self, Order { bytes, rounds, .. }: Order) -> Result<()> {
        let (endpoint, peer) = (&mut self.endpoint, self.peer.id());
        let (outgoing, incoming) = (self.outgoing[..bytes].as_ptr(), self.incoming[..bytes].as_mut_ptr());
        for _ in 0..rounds {
            // SAFETY: the buffers hold `bytes`, and nothing here touches or frees them until every operation has ended
            // or the endpoint has closed. The raw API lets operations share a buffer.
            unsafe {
                if self.leads {
                    window(endpoint, |endpoint| endpoint.raw().send(peer, BURST, outgoing, bytes, 0))?;
                    endpoint.recv(peer, BURST_ARRIVED, &mut [])?;
                } else {
                    window(endpoint, |endpoint| {
                        endpoint.raw().recv(peer, BURST, incoming, bytes, 0).map(Posted::Pending)
                    })?;
                    endpoint.send(peer, BURST_ARRIVED, &[])?;
                }
            }
        }
        Ok(())
    }

    /// Each message has a buffer of its own, so a window of long ones goes in parts that fit the pool.
    #[inline(never)]
    fn shared_windows(&mut self, Order { bytes, rounds, .. }: Order) -> Result<()> {
        let (endpoint, peer) = (&mut self.endpoint, self.peer.id());
        let part = (SHARED_WINDOW_BYTES / bytes.next_power_of_two()).clamp(1, WINDOW);
        for _ in 0..rounds {
            for _ in 0..WINDOW / part {
                for _ in 0..part {
                    if self.leads {
                        let outgoing = endpoint.take_buffer(bytes)?.freeze();
                        endpoint.start_send_buffer(peer, BURST, &outgoing);
                    } else {
                        endpoint.start_recv_buffer(peer, BURST);
                    }
                }
                for _ in 0..part {
                    endpoint.wait_any()?.result?;
                }
            }
            if self.leads {
                endpoint.recv(peer, BURST_ARRIVED, &mut [])?;
            } else {
                endpoint.send(peer, BURST_ARRIVED, &[])?;
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn window(endpoint: &mut Endpoint, post: impl Fn(&mut Endpoint) -> nearwire::Result<Posted>) -> Result<()> {
    let mut pending = 0;
    for _ in 0..WINDOW {
        pending += usize::from(matches!(post(endpoint)?, Posted::Pending(_)));
    }
    for _ in 0..pending {
        endpoint.raw().wait_completion(None).context("a wait without a deadline ended early")?.result?;
    }
    Ok(())
}
