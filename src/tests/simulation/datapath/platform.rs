//! The system under one endpoint: a virtual clock, a mailbox, and descriptors that stay ready until they are read.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use fastrand::Rng;

use super::{
    link::SimulatedLink,
    wire::{Transport, Wires},
};
use crate::{
    Error, ErrorKind, PeerId,
    engine::platform::{Platform, Ready},
};

const TICK_MILLISECONDS: u64 = 4;

/// What reaches the engine from other threads.
pub(super) enum Mail {
    HandleDropped { owner: PeerId, key: u64 },
    BackedOff { peer: u32 },
}

#[derive(Clone, Default)]
pub(super) struct Mailbox(Arc<Mutex<VecDeque<Mail>>>);

impl Mailbox {
    pub fn post(&self, mail: Mail) {
        self.0.lock().unwrap().push_back(mail);
    }

    pub fn take(&self) -> Option<Mail> {
        self.0.lock().unwrap().pop_front()
    }

    fn has_mail(&self) -> bool {
        !self.0.lock().unwrap().is_empty()
    }
}

pub(super) struct SimulatedPlatform {
    epoch: Instant,
    pub elapsed: Duration,
    pub mailbox: Mailbox,
    /// By peer index.
    pub watched: BTreeMap<u32, Wires>,
    watched_for_room: BTreeSet<u32>,
    pub imports_without_activating: bool,
    rng: Rng,
}

impl SimulatedPlatform {
    pub fn new(rng: Rng) -> Self {
        Self {
            epoch: Instant::now(),
            elapsed: Duration::ZERO,
            mailbox: Mailbox::default(),
            watched: BTreeMap::new(),
            watched_for_room: BTreeSet::new(),
            imports_without_activating: false,
            rng,
        }
    }

    /// The descriptors that would wake a sleeper.
    pub fn ready(&self) -> Vec<Ready> {
        let sockets = self.watched.iter().filter(|&(index, wires)| {
            let has_room = || self.watched_for_room.contains(index) && !wires.outgoing.borrow().pipe.is_full();
            wires.has_hung_up()
                || !wires.incoming.borrow().socket.is_empty()
                || (wires.transport == Transport::Socket && (wires.has_frames() || has_room()))
        });
        let mut ready: Vec<Ready> = sockets.map(|(&index, _)| Ready::Link(index)).collect();
        ready.extend(self.with_completions().next().map(|_| Ready::Nics));
        ready.extend(self.mailbox.has_mail().then_some(Ready::Mail));
        ready
    }

    fn with_completions(&self) -> impl Iterator<Item = u32> {
        let nics = self.watched.iter().filter(|(_, wires)| wires.transport == Transport::Nic);
        nics.filter(|(_, wires)| wires.has_frames() || wires.outgoing.borrow().has_completion).map(|(&index, _)| index)
    }
}

impl Platform for SimulatedPlatform {
    type Link = SimulatedLink;

    fn now(&self) -> Duration {
        Duration::from_millis(self.elapsed.as_millis() as u64 / TICK_MILLISECONDS * TICK_MILLISECONDS)
    }

    fn precise_now(&self) -> Instant {
        self.epoch + self.elapsed
    }

    /// It never blocks. The world does not run a sleeper until something is [ready](Self::ready).
    fn wait(&mut self, _: Option<Duration>, ready: &mut VecDeque<Ready>) {
        let mut found = self.ready();
        self.rng.shuffle(&mut found);
        ready.extend(found);
    }

    fn watch_for_room(&mut self, index: u32, is_wanted: bool) {
        match is_wanted {
            true => self.watched_for_room.insert(index),
            false => self.watched_for_room.remove(&index),
        };
    }

    fn arm_nics(&mut self) -> Vec<u32> {
        self.with_completions().collect()
    }

    fn barrier(&self) -> bool {
        true
    }

    fn explain_loss(&self, _: u32, _: Option<io::Error>, _: (u64, u64)) -> Error {
        Error::new(ErrorKind::Died, "died")
    }

    fn forget(&mut self, index: u32) {
        self.watched.remove(&index);
    }

    fn retry_export_later(&mut self, index: u32, is_retry: bool) -> bool {
        let may_retry = !is_retry || self.rng.bool();
        if may_retry {
            self.mailbox.post(Mail::BackedOff { peer: index });
        }
        may_retry
    }

    fn imports_without_activating(&self) -> bool {
        self.imports_without_activating
    }
}
