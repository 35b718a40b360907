//! Which links are polled.
//!
//! A hot link is polled on every round. A quiet one costs nothing: it has announced a nap, and its descriptor becomes
//! ready when it has something. So the cost of a round follows the busy peers, however many idle ones there are.

use std::{
    io,
    ops::{Index, IndexMut},
    sync::{Arc, atomic::AtomicU64},
    time::{Duration, Instant},
};

use crate::{
    connect::evidence::PeerProcess,
    ring::Sleeper,
    sys::{Doorbell, Interest, Poller, Socket, barrier, host::coarse_now},
    transport::{AnyLink, verbs::CompletionChannels},
};

pub(super) const MAIL: u64 = u64::MAX;
pub(super) const CARDS: u64 = MAIL - 1;
/// Up to this many links that are cheap to poll stay hot when idle.
const ALWAYS_HOT: usize = 4;
/// Beyond this many busy sockets, one `epoll_wait` is cheaper than a read of each.
const HOT_SOCKETS: u32 = 2;
/// Quiet links are looked at after this many rounds, or after this many in a row that found nothing.
const ROUNDS_PER_LOOK: u32 = 4096;
const IDLE_ROUNDS_PER_LOOK: u32 = 256;
/// Polling a socket takes as long as about this many rounds of shared memory.
const SOCKET_WEIGHT: u32 = 32;
const SHORTCUT_WEIGHT: u32 = 8;
const COUNTS_PER_GLANCE: u32 = 16;

#[derive(Default)]
pub(super) struct Slot {
    pub link: AnyLink,
    pub hot: bool,
    /// Whether anything has moved since the last upkeep.
    pub active: bool,
    /// Whether the peer has an address, and has not yet been dialled or linked.
    pub undialled: bool,
    /// Whether the link is in the list of those that may hold idle memory.
    trimmable: bool,
    pub socket: Option<Arc<Socket>>,
    pub witness: Option<Box<PeerProcess>>,
    /// Since when a receive has waited for this peer's data frames with none coming.
    pub stalled_since: Option<Instant>,
}

pub(super) struct Links {
    slots: Vec<Slot>,
    pub hot: Vec<u32>,
    /// What one round counts for. When it is `ROUNDS_PER_LOOK`, every round looks.
    weight: u32,
    rounds: u32,
    idle_rounds: u32,
    counts: u32,
    /// Whether the hot links have announced a nap.
    pub armed: bool,
    hot_sockets: u32,
    /// Whether more sockets are busy than can be hot.
    crowded_out: bool,
    /// How many links have a descriptor and are not hot.
    quiet: usize,
    trimmable: Vec<u32>,
    /// Sockets that are watched for room to write.
    blocked: Vec<u32>,
    /// Whether a barrier has failed, so that a wake-up may have been lost.
    pub may_miss_wakeups: bool,
    pub last_look: Duration,
    pub last_upkeep: Duration,
    pub poller: Poller,
    pub cards: CompletionChannels,
    pub scratch: Vec<u8>,
    /// A list of indices, kept for its capacity.
    pub spare_list: Vec<u32>,
}

impl Links {
    pub fn new(mail_bell: &Doorbell) -> io::Result<Self> {
        let poller = Poller::new()?;
        poller.add(mail_bell, MAIL, Interest::Input)?;
        Ok(Self {
            slots: Vec::new(),
            hot: Vec::new(),
            weight: ROUNDS_PER_LOOK,
            rounds: 0,
            idle_rounds: 0,
            counts: 0,
            armed: false,
            hot_sockets: 0,
            crowded_out: false,
            quiet: 0,
            trimmable: Vec::new(),
            blocked: Vec::new(),
            may_miss_wakeups: false,
            last_look: Duration::ZERO,
            last_upkeep: Duration::ZERO,
            poller,
            cards: CompletionChannels::default(),
            scratch: Vec::new(),
            spare_list: Vec::new(),
        })
    }

    pub fn count(&self) -> u32 {
        self.slots.len() as u32
    }

    pub fn add_slot(&mut self) {
        self.slots.push(Slot::default());
    }

    #[inline(always)]
    pub fn get_mut(&mut self, index: u32) -> Option<&mut Slot> {
        self.slots.get_mut(index as usize)
    }

    /// Spins until a hot ring has something. `None` if none has, if several have, or if a hot link is not a ring.
    #[inline(always)]
    pub fn await_ring(&self, spins: usize, must_stop: impl Fn() -> bool) -> Option<u32> {
        let ring = |index: u32| match &self.slots.get(index as usize)?.link {
            AnyLink::Shm(link) => Some(link),
            _ => None,
        };
        if let [index] = self.hot[..] {
            let link = ring(index)?;
            // A plain loop, because `any` stays a call, after which the ring's fields must be loaded again.
            for _ in 0..spins {
                if !link.is_empty() {
                    return Some(index);
                }
                if must_stop() {
                    break;
                }
            }
            return None;
        }
        for _ in 0..spins.div_ceil(self.hot.len().max(1)) {
            let mut found = None;
            for &index in &self.hot {
                // A full round serves them all, so that none starves.
                if !ring(index)?.is_empty() && found.replace(index).is_some() {
                    return None;
                }
            }
            if found.is_some() || must_stop() {
                return found;
            }
        }
        None
    }

    /// Counts a receive that makes no round. False if it must make one, to look at the quiet links.
    #[inline(always)]
    pub fn count_shortcut(&mut self) -> bool {
        self.add_rounds(SHORTCUT_WEIGHT);
        self.rounds < ROUNDS_PER_LOOK && self.weight < ROUNDS_PER_LOOK
    }

    #[inline(always)]
    pub fn link_and_scratch(&mut self, index: u32) -> (&mut AnyLink, &mut Vec<u8>) {
        (&mut self.slots[index as usize].link, &mut self.scratch)
    }

    pub fn is_linked(&self, index: u32) -> bool {
        !matches!(self[index].link, AnyLink::Absent)
    }

    pub fn attach(&mut self, index: u32, link: AnyLink, socket: Option<Arc<Socket>>) -> io::Result<()> {
        let watched = socket.as_deref().map_or(Ok(()), |socket| self.poller.add(socket, index.into(), Interest::Input));
        let watched = match &link {
            AnyLink::Rdma(link) => watched.and_then(|()| self.cards.adopt(link, index, &self.poller, CARDS)),
            _ => watched,
        };
        self.quiet += usize::from(socket.is_some());
        let slot = &mut self[index];
        (slot.link, slot.socket, slot.undialled) = (link, socket, false);
        self.heat(index);
        watched
    }

    /// Ends the link, so that neither side uses a buffer of this side's, and returns its socket.
    pub fn detach(&mut self, index: u32) -> Option<Arc<Socket>> {
        self.cool(|other, _| other == index);
        self.trimmable.retain(|&other| other != index);
        self.blocked.retain(|&other| other != index);
        let Slot { link, socket, .. } = std::mem::take(&mut self[index]);
        link.shut();
        socket.inspect(|socket| {
            self.quiet -= 1;
            self.poller.remove(&**socket);
        })
    }

    /// Notes that the link is busy, and makes it hot if it can be.
    #[inline(always)]
    pub fn heat(&mut self, index: u32) {
        let slot = &mut self[index];
        slot.active = true;
        if !slot.hot {
            self.make_hot(index);
        }
    }

    #[inline(never)]
    fn make_hot(&mut self, index: u32) {
        if !self.is_linked(index) {
            return;
        }
        let slot = &mut self.slots[index as usize];
        if !std::mem::replace(&mut slot.trimmable, true) {
            self.trimmable.push(index);
        }
        if slot.link.is_dear_to_poll() && self.hot_sockets == HOT_SOCKETS {
            self.crowded_out = true;
        } else {
            slot.hot = true;
            slot.link.disarm();
            self.hot_sockets += u32::from(slot.link.is_dear_to_poll());
            self.quiet -= usize::from(slot.socket.is_some());
            self.hot.push(index);
        }
        self.reweigh();
    }

    /// Makes the chosen hot links quiet. They must have announced a nap, and been polled since.
    pub fn cool(&mut self, mut chosen: impl FnMut(u32, &Slot) -> bool) {
        self.hot.retain(|&index| {
            let slot = &mut self.slots[index as usize];
            if chosen(index, slot) {
                slot.hot = false;
                self.hot_sockets -= u32::from(slot.link.is_dear_to_poll());
                self.quiet += usize::from(slot.socket.is_some());
            }
            slot.hot
        });
        self.reweigh();
    }

    fn reweigh(&mut self) {
        let always = self.crowded_out || self.hot.is_empty();
        self.weight = if always { ROUNDS_PER_LOOK } else { self.hot.len() as u32 + SOCKET_WEIGHT * self.hot_sockets };
    }

    /// Whether an idle link is worth the cost of making it quiet.
    pub fn is_worth_cooling(&self, index: u32) -> bool {
        self.hot.len() > ALWAYS_HOT || self[index].link.is_dear_to_poll() || self[index].socket.is_none()
    }

    /// Starts a new period in which links may show themselves active.
    pub fn forget_activity(&mut self) {
        self.hot.iter().for_each(|&index| self.slots[index as usize].active = false);
        self.crowded_out = false;
        self.reweigh();
    }

    #[inline]
    pub fn has_quiet(&self) -> bool {
        self.quiet > 0
    }

    #[inline(always)]
    fn add_rounds(&mut self, weight: u32) {
        self.rounds += weight;
        if self.has_quiet() && self.count_to_glance() {
            self.glance_at_clock();
        }
    }

    /// True once in a few calls, when the clock may be read.
    #[inline(always)]
    pub fn count_to_glance(&mut self) -> bool {
        self.counts = self.counts.wrapping_add(1);
        self.counts.is_multiple_of(COUNTS_PER_GLANCE)
    }

    /// A program that works long between its calls would take seconds to count enough rounds.
    #[inline(never)]
    fn glance_at_clock(&mut self) {
        if coarse_now() != self.last_look {
            self.rounds = ROUNDS_PER_LOOK;
        }
    }

    /// Counts a round, and says whether it is time to look at the quiet links.
    #[inline(always)]
    pub fn count_round(&mut self, moved: bool) -> bool {
        self.add_rounds(self.weight);
        self.idle_rounds = if moved { 0 } else { self.idle_rounds + self.weight };
        let due = self.rounds >= ROUNDS_PER_LOOK || self.idle_rounds >= IDLE_ROUNDS_PER_LOOK;
        if due {
            (self.rounds, self.idle_rounds) = (0, 0);
        }
        due
    }

    /// Announces a nap on these links, and fences. The caller must poll each of them once more.
    pub fn announce_naps(&mut self, indices: &[u32], wanting_room: &[u32], has_barrier: bool) {
        let mut needs_fence = false;
        for &index in indices {
            needs_fence |= self[index].link.arm(wanting_room.binary_search(&index).is_ok());
        }
        if needs_fence {
            self.may_miss_wakeups |= !Sleeper::fence::<AtomicU64, _>(|| !has_barrier || barrier::make());
        }
    }

    /// Until [`disarm`](Self::disarm), room to write on this link's socket is an event too.
    pub fn watch_for_room(&mut self, index: u32) {
        if self[index].link.is_dear_to_poll() {
            self.watch(index, Interest::InputOrRoom);
            self.blocked.push(index);
        }
    }

    pub fn disarm(&mut self) {
        self.armed = false;
        self.hot.iter().for_each(|&index| self.slots[index as usize].link.disarm());
        while let Some(index) = self.blocked.pop() {
            self.watch(index, Interest::Input);
        }
    }

    fn watch(&self, index: u32, interest: Interest) {
        if let Some(socket) = &self[index].socket {
            // Changing a registration allocates nothing, so it cannot fail.
            let _ = self.poller.change(&**socket, index.into(), interest);
        }
    }

    /// Gives back idle memory. True if some link holds more that it may give back later.
    pub fn trim(&mut self, now: Duration) -> bool {
        let mut holds_more = false;
        self.trimmable.retain(|&index| {
            let slot = &mut self.slots[index as usize];
            let holds = slot.link.trim(now);
            holds_more |= holds;
            slot.trimmable = holds || slot.hot;
            slot.trimmable
        });
        holds_more
    }
}

impl Index<u32> for Links {
    type Output = Slot;

    #[inline(always)]
    fn index(&self, index: u32) -> &Slot {
        &self.slots[index as usize]
    }
}

impl IndexMut<u32> for Links {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut Slot {
        &mut self.slots[index as usize]
    }
}
