//! A member's second endpoint, which is async. Its tasks talk to every other member's, and drop futures at any point.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use nearwire::{Address, AsyncEndpoint, Config, Error, Filter, Peer, Result, Tag};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::{dice::Dice, payloads::payload};

pub struct Service {
    number: u64,
    endpoint: AsyncEndpoint,
    progress: Arc<Progress>,
    talks: BTreeMap<u64, Talks>,
    server: JoinSet<Infallible>,
    runtime: Runtime,
}

#[derive(Default)]
struct Progress {
    /// The latest audit that this member has heard of.
    audit: AtomicU64,
    /// How many messages and replies have been checked since this was last taken.
    checked: AtomicUsize,
}

/// The tasks that talk to one member. Each runs until it fails.
struct Talks {
    talk: Arc<Talk>,
    tasks: JoinSet<Result<Infallible>>,
}

struct Talk {
    endpoint: AsyncEndpoint,
    progress: Arc<Progress>,
    own: u64,
    other: u64,
    peer: Peer,
    /// The latest audit that the other had heard of when it sent a message.
    heard: AtomicU64,
}

impl Service {
    pub fn start(number: u64) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        // Its segments have no names, which leaves the small /dev/shm to the first endpoints.
        let config = Config::from_env().unwrap().shm_dir(None);
        let endpoint = runtime.block_on(async { AsyncEndpoint::with_config(config) }).unwrap();
        let mut server = JoinSet::new();
        server.spawn_on(echo(endpoint.clone()), runtime.handle());
        Self { number, endpoint, progress: Arc::default(), talks: BTreeMap::new(), server, runtime }
    }

    pub fn address(&self) -> &Address {
        self.endpoint.address()
    }

    pub fn talk_to(&mut self, other: u64, address: &Address) {
        let (endpoint, progress) = (self.endpoint.clone(), self.progress.clone());
        let peer = endpoint.connect(address).unwrap();
        let talk = Arc::new(Talk { endpoint, progress, own: self.number, other, peer, heard: AtomicU64::new(0) });
        let mut tasks = JoinSet::new();
        tasks.spawn_on(talk.clone().send(), self.runtime.handle());
        tasks.spawn_on(talk.clone().receive(), self.runtime.handle());
        self.talks.insert(other, Talks { talk, tasks });
    }

    /// How tasks have ended, each with the member that it talked to. A task's panic goes on from here.
    pub fn endings(&mut self) -> Vec<(u64, Peer, Error)> {
        assert!(self.server.try_join_next().is_none(), "the server has panicked");
        let mut endings = Vec::new();
        self.talks.retain(|_, Talks { talk, tasks }| {
            while let Some(ended) = tasks.try_join_next() {
                let Err(error) = ended.unwrap();
                endings.push((talk.other, talk.peer.clone(), error));
            }
            !tasks.is_empty()
        });
        endings
    }

    pub fn begin_audit(&self, audit: u64) {
        self.progress.audit.store(audit, Relaxed);
    }

    /// Whether it has heard from every member that it still talks to, since both heard of the audit.
    pub fn passes_audit(&self) -> bool {
        self.talks.values().all(|it| it.talk.heard.load(Relaxed) >= self.progress.audit.load(Relaxed))
    }

    pub fn peers(&self) -> impl Iterator<Item = (u64, &Peer)> {
        self.talks.iter().map(|(&number, it)| (number, &it.talk.peer))
    }

    pub fn take_checked(&self) -> usize {
        self.progress.checked.swap(0, Relaxed)
    }

    pub fn close(mut self) -> Result<()> {
        self.runtime.block_on(async {
            for talks in self.talks.values_mut() {
                talks.tasks.shutdown().await;
            }
            self.server.shutdown().await;
            self.endpoint.close().await
        })
    }
}

async fn echo(endpoint: AsyncEndpoint) -> Infallible {
    loop {
        let call = endpoint.next_call().await.unwrap();
        endpoint.reply(call.responder, call.payload).unwrap();
    }
}

/// The send of such a message is dropped if it takes long, so the message may never come.
fn may_be_withdrawn(serial: u64) -> bool {
    serial % 4 == 3
}

fn up_to_ms(dice: &mut Dice, limit: usize) -> Duration {
    Duration::from_millis(dice.below(limit) as u64)
}

impl Talk {
    async fn send(self: Arc<Self>) -> Result<Infallible> {
        let (mut dice, mut serial) = (Dice(self.own << 32 ^ self.other), 0);
        loop {
            let bytes = payload(self.own, self.other, serial);
            let tag = Tag::new(serial).with_data(self.progress.audit.load(Relaxed));
            let send = self.endpoint.send(&self.peer, tag, bytes);
            if may_be_withdrawn(serial) {
                timeout(up_to_ms(&mut dice, 3), send).await.unwrap_or(Ok(()))?;
            } else {
                send.await?;
            }
            if let Ok(reply) = timeout(up_to_ms(&mut dice, 20), self.endpoint.call(&self.peer, 0, bytes)).await {
                assert!(reply? == bytes, "a wrong reply from {}", self.peer);
                self.progress.checked.fetch_add(1, Relaxed);
            }
            sleep(up_to_ms(&mut dice, 100)).await;
            serial += 1;
        }
    }

    async fn receive(self: Arc<Self>) -> Result<Infallible> {
        let (mut dice, mut next) = (Dice(self.other << 32 ^ self.own), 0);
        loop {
            let receive = self.endpoint.recv_vec(&self.peer, Filter::ANY);
            let Ok(received) = timeout(up_to_ms(&mut dice, 40), receive).await else { continue };
            let (bytes, status) = received?;
            let serial = status.tag().bits();
            assert!(
                serial == next || may_be_withdrawn(next) && serial == next + 1,
                "message {serial} came in place of {next}, from {}",
                self.peer
            );
            assert!(bytes == payload(self.other, self.own, serial), "wrong bytes in {status:?}, from {}", self.peer);
            self.heard.store(status.tag().data().unwrap(), Relaxed);
            self.progress.checked.fetch_add(1, Relaxed);
            next = serial + 1;
        }
    }
}
