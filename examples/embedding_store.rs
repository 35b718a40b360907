//! A table of embeddings, sharded over servers and trained by any number of clients. Either may stop, crash or be started
//! again at any time. `docs/services.md` explains the calls.
//!
//!     export NEARWIRE_KEY=$(head -c 24 /dev/urandom | base64)
//!     NEARWIRE_PORT=7000 embedding_store serve 0 2 &
//!     NEARWIRE_PORT=7001 embedding_store serve 1 2 &
//!     seq 16 | xargs -P 16 -I {} embedding_store train localhost:7000 localhost:7001

use std::{env, error::Error, time::Duration};

use bytemuck::Pod;
use nearwire::{Config, Endpoint, ErrorKind, Event, Filter, Finished, Handlers, Next, Payload, Peer, Reply};

pub const ROWS: u32 = 100_000;
pub type Row = [f32; 8];

/// Takes ids, and gives their rows.
pub const LOOK_UP: u32 = 1;
/// Takes a gradient for each id: the id, and then the bits of eight numbers.
pub const UPDATE: u32 = 2;
pub const MALFORMED: u32 = 400;
pub const NO_SUCH_ROW: u32 = 404;

/// It also bounds a reply, which is at most eight times as long as its call.
pub const LONGEST_CALL: usize = 4 << 20;
pub const LEARNING_RATE: f32 = 0.5;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match &arguments[..] {
        [role, index, count] if role == "serve" => serve(index.parse()?, count.parse()?),
        [role, servers @ ..] if role == "train" && !servers.is_empty() => train(servers),
        _ => Err("usage: embedding_store serve INDEX COUNT | train HOST:PORT...".into()),
    }
}

/// Stands for a checkpoint: a server starts from these rows.
pub fn initial_row(id: u32) -> Row {
    let x = id as f32;
    [x, x + 1.0, x + 2.0, x + 3.0, -x, 1.0 - x, 2.0 - x, 3.0 - x]
}

/// Copies a payload, whose bytes need not be aligned for `T`. `None` if it ends within an item.
pub fn decode<T: Pod>(bytes: &[u8]) -> Option<Vec<T>> {
    bytes.len().is_multiple_of(size_of::<T>()).then(|| bytemuck::pod_collect_to_vec(bytes))
}

/// The rows whose ids leave `index` when they are divided by `count`.
struct Shard {
    index: u32,
    count: u32,
    rows: Vec<Row>,
}

impl Shard {
    fn place_of(&self, id: u32) -> Result<usize, Reply<'static>> {
        if id >= ROWS || id % self.count != self.index {
            return Err(Reply::error(NO_SUCH_ROW, format!("shard {} has no row {id}", self.index)));
        }
        Ok((id / self.count) as usize)
    }

    fn look_up(&self, call: &[u8]) -> Result<Payload<'static>, Reply<'static>> {
        let ids = decode(call).ok_or_else(|| Reply::error(MALFORMED, "an id has 4 bytes"))?;
        let mut rows = Vec::with_capacity(ids.len());
        for id in ids {
            rows.push(self.rows[self.place_of(id)?]);
        }
        Ok(Payload::from_owner(rows))
    }

    /// Applies every gradient, or none.
    fn update(&mut self, call: &[u8]) -> Result<(), Reply<'static>> {
        let updates: Vec<[u32; 9]> = decode(call).ok_or_else(|| Reply::error(MALFORMED, "an update has 36 bytes"))?;
        let places = updates.iter().map(|&[id, ..]| self.place_of(id)).collect::<Result<Vec<_>, _>>()?;
        for (place, [_, gradient @ ..]) in places.into_iter().zip(updates) {
            for (weight, bits) in self.rows[place].iter_mut().zip(gradient) {
                *weight -= LEARNING_RATE * f32::from_bits(bits);
            }
        }
        Ok(())
    }
}

/// Never waits for any one client, so none can hold up another.
pub fn serve(index: u32, count: u32) -> Result<(), Box<dyn Error>> {
    if index >= count {
        return Err(format!("there is no shard {index} among {count}").into());
    }
    let mut shard = Shard { index, count, rows: (index..ROWS).step_by(count as usize).map(initial_row).collect() };
    let handlers = Handlers::new()
        .on(LOOK_UP, |shard: &mut Shard, call| shard.look_up(&call.payload).into())
        .on(UPDATE, |shard, call| shard.update(&call.payload).into());

    let mut endpoint = Endpoint::with_config(Config::from_env()?.recv_limit(LONGEST_CALL))?;
    println!("shard {index} of {count} listens on port {}", endpoint.address().port());
    loop {
        match endpoint.wait_next(Filter::ANY)? {
            Next::Call(mut call) => {
                let reply = handlers.run(&mut shard, &mut call);
                endpoint.reply(call.responder, reply)?;
            }
            // A message that nobody receives would be kept for ever.
            Next::Event(Event::Message(status)) => {
                endpoint.disconnect(status.source(), "the store takes only calls")?
            }
            Next::Event(Event::Ended(client)) => client.ending().into_iter().for_each(|ending| println!("{ending}")),
            _ => {}
        }
    }
}

/// A client of all the shards.
pub struct Store {
    pub endpoint: Endpoint,
    /// How long each connection and each call may take.
    pub patience: Duration,
    /// By shard, its `host:port` and the server that was last found there.
    servers: Vec<(String, Option<Peer>)>,
}

impl Store {
    pub fn open(servers: &[String], patience: Duration) -> nearwire::Result<Self> {
        let endpoint = Endpoint::with_config(Config::from_env()?.listen(false))?;
        Ok(Self { endpoint, patience, servers: servers.iter().map(|place| (place.clone(), None)).collect() })
    }

    /// Connects if need be. A server that has been started again is a new peer at the same place.
    pub fn server(&mut self, shard: usize) -> nearwire::Result<Peer> {
        match &mut self.servers[shard] {
            (_, Some(peer)) if peer.ending().is_none() => Ok(peer.clone()),
            (place, known) => Ok(known.insert(self.endpoint.within(self.patience).connect_to(place)?).clone()),
        }
    }

    pub fn look_up(&mut self, ids: &[u32]) -> nearwire::Result<Vec<Row>> {
        let replies = self.fan_out(LOOK_UP, ids.iter().map(|&id| [id]))?;
        let mut rows: Vec<_> = replies.iter().map(|reply| decode(reply).unwrap_or_default().into_iter()).collect();
        Ok(ids.iter().map(|&id| rows[id as usize % replies.len()].next().expect("a row for each id")).collect())
    }

    /// After a failure, any of the shards may have applied its part.
    pub fn update(&mut self, ids: &[u32], gradients: &[Row]) -> nearwire::Result<()> {
        let encode = |(&id, gradient): (&u32, &Row)| {
            let mut update = [id; 9];
            update[1..].copy_from_slice(&gradient.map(f32::to_bits));
            update
        };
        self.fan_out(UPDATE, ids.iter().zip(gradients).map(encode)).map(drop)
    }

    /// Sends each item to the shard of the id that it starts with, to all shards at once. Gives the replies by shard.
    fn fan_out<const N: usize>(
        &mut self,
        method: u32,
        items: impl Iterator<Item = [u32; N]>,
    ) -> nearwire::Result<Vec<Vec<u8>>> {
        let count = self.servers.len();
        let mut parts = vec![Vec::new(); count];
        items.for_each(|item| parts[item[0] as usize % count].extend_from_slice(&item));

        let mut calls = Vec::new();
        for (shard, part) in parts.into_iter().enumerate().filter(|(_, part)| !part.is_empty()) {
            calls.push((shard, self.server(shard)?, Payload::from_owner(part)));
        }
        let start =
            |(shard, server, part)| (shard, self.endpoint.within(self.patience).start_call(&server, method, part));
        let requests: Vec<_> = calls.into_iter().map(start).collect();

        // A request keeps its reply until it is collected, so the first error must not skip the others.
        let mut replies: Vec<_> = (0..count).map(|_| Ok(Vec::new())).collect();
        for (shard, request) in requests {
            replies[shard] = self.endpoint.wait(request).and_then(Finished::into_bytes);
        }
        replies.into_iter().collect()
    }
}

/// Pulls a few random rows towards zero. A step that fails is skipped, as it may have been applied.
fn train(servers: &[String]) -> Result<(), Box<dyn Error>> {
    let mut store = Store::open(servers, Duration::from_secs(5))?;
    let ids: Vec<_> = (0..64).map(|_| fastrand::u32(..ROWS)).collect();
    let (mut steps, mut largest) = (0, 0.0);
    while steps < 40 {
        // The gradient of half a row's squared length is that row.
        match store.look_up(&ids).and_then(|rows| store.update(&ids, &rows).map(|()| rows)) {
            Ok(rows) => {
                (steps, largest) = (steps + 1, rows.as_flattened().iter().fold(0.0, |most, x| x.abs().max(most)))
            }
            Err(error) if matches!(error.kind(), ErrorKind::Remote | ErrorKind::Refused) => return Err(error.into()),
            Err(error) => eprintln!("a step was skipped: {error}"),
        }
    }
    println!("after {steps} steps, the largest weight is {largest:.3}");
    Ok(store.endpoint.close()?)
}
