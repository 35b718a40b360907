//! The table of links, and which of them are polled. It keeps [rules](super) 1 to 3.
//!
//! An *active* link is polled on every round. An *inactive* one costs nothing: it is armed, and its descriptor becomes
//! ready when it has something. So the cost of a round follows the busy peers, however many idle ones there are.

use std::{
    sync::atomic::AtomicU64,
    time::{Duration, Instant},
};

use super::{barriers::BarrierBudget, cadence::WEIGHT_PER_SCAN, platform::Platform};
use crate::{
    ring::Sleeper,
    transport::{Fault, Link, Rings},
    wire::Inbox,
};

/// Up to this many links that are cheap to poll stay active when idle.
const ALWAYS_ACTIVE: usize = 4;
/// Beyond this many busy sockets, one `epoll_wait` is cheaper than a read of each.
const ACTIVE_SOCKETS: u32 = 2;
/// Polling a socket takes as long as polling about this many rings.
const SOCKET_WEIGHT: u32 = 32;

#[derive(Default)]
struct Slot<L> {
    link: L,
    is_active: bool,
    /// Whether anything has moved since the last upkeep.
    was_busy: bool,
    /// Whether the link is in the list of those that may hold idle memory.
    is_trimmable: bool,
    /// Since when a receive has waited for this peer's data frames with none coming.
    stalled_since: Option<Instant>,
}

pub(super) struct Links<P: Platform> {
    slots: Vec<Slot<P::Link>>,
    active: Vec<u32>,
    /// What one round counts for towards the next scan.
    weight: u32,
    active_sockets: u32,
    /// Whether more sockets are busy than can be active.
    has_too_many_sockets: bool,
    /// How many links have a descriptor and are not active.
    inactive: usize,
    /// How many of the places in `active` belong to links that have ended, at most.
    ended: usize,
    trimmable: Vec<u32>,
    /// Sockets that are watched for room to write.
    blocked: Vec<u32>,
    /// Whether a barrier has failed, so that a wake-up may have been lost.
    may_miss_wakeups: bool,
    barriers: BarrierBudget,
    /// Whether peers may skip their fences. That is so only while the budget has the barrier that this will cost.
    waives_fences: bool,
    scratch: Vec<u8>,
    pub platform: P,
}

/// The table.
impl<P: Platform> Links<P> {
    pub fn new(platform: P) -> Self {
        Self {
            slots: Vec::new(),
            active: Vec::new(),
            weight: WEIGHT_PER_SCAN,
            active_sockets: 0,
            has_too_many_sockets: false,
            inactive: 0,
            ended: 0,
            trimmable: Vec::new(),
            blocked: Vec::new(),
            may_miss_wakeups: false,
            barriers: BarrierBudget::default(),
            waives_fences: true,
            scratch: Vec::new(),
            platform,
        }
    }

    pub fn make_room_for(&mut self, index: u32) {
        self.slots.resize_with(self.slots.len().max(index as usize + 1), Slot::default);
    }

    #[inline]
    pub fn get(&self, index: u32) -> &P::Link {
        &self.slots[index as usize].link
    }

    /// The platform must be watching the link's descriptors.
    pub fn attach(&mut self, index: u32, link: P::Link) {
        if self.slots[index as usize].is_active {
            self.deactivate(|_| false);
        }
        self.inactive += usize::from(link.capabilities().has_descriptor);
        self.slots[index as usize].link = link;
        self.activate(index);
    }

    /// Ends the link, so that neither side uses a buffer of this side's.
    ///
    /// Its index stays in the lists until they are next swept, so that ending many links does not search them for each.
    pub fn detach(&mut self, index: u32) {
        let slot = &mut self.slots[index as usize];
        let mut link = std::mem::take(&mut slot.link);
        (slot.was_busy, slot.stalled_since) = (false, None);
        if slot.is_active {
            self.active_sockets -= u32::from(link.capabilities().is_costly_to_poll);
            self.ended += 1;
            if self.active.len() <= ALWAYS_ACTIVE + self.ended || 2 * self.ended >= self.active.len() {
                self.deactivate(|_| false);
            }
        } else {
            self.inactive -= usize::from(link.capabilities().has_descriptor);
        }
        self.platform.before_shutting(index, &mut link);
        link.shut();
        self.platform.forget(index);
    }

    /// Lets `change` give the link other descriptors and capabilities. It is active afterwards.
    pub fn change<R>(&mut self, index: u32, change: impl FnOnce(&mut P::Link, &mut P) -> R) -> R {
        if self.slots[index as usize].is_active {
            self.deactivate(|other| other == index);
        }
        let link = &mut self.slots[index as usize].link;
        self.inactive -= usize::from(link.capabilities().has_descriptor);
        let result = change(link, &mut self.platform);
        self.inactive += usize::from(link.capabilities().has_descriptor);
        self.activate(index);
        result
    }

    /// Takes the links out for good, with no word to the platform.
    pub fn take_all(&mut self) -> impl Iterator<Item = P::Link> {
        self.slots.iter_mut().map(|slot| std::mem::take(&mut slot.link))
    }

    /// Gives back idle memory. True if some link holds more that it may give back later.
    pub fn trim(&mut self, now: Duration) -> bool {
        let mut holds_more = false;
        self.trimmable.retain(|&index| {
            let slot = &mut self.slots[index as usize];
            let holds = slot.link.trim(now);
            holds_more |= holds;
            slot.is_trimmable = holds || slot.is_active;
            slot.is_trimmable
        });
        holds_more
    }
}

/// Using a link.
impl<P: Platform> Links<P> {
    /// Gives the link, and has it polled from now on. No other function hands out a link that is inactive. So whatever
    /// reads a control socket has activated its link, and a doorbell that is consumed there is not missed (rule 2).
    #[inline(always)]
    pub fn activate(&mut self, index: u32) -> &mut P::Link {
        if !self.slots[index as usize].is_active {
            self.add_to_active(index);
        }
        let slot = &mut self.slots[index as usize];
        slot.was_busy = true;
        &mut slot.link
    }

    #[cfg(test)]
    pub fn without_activating(&mut self, index: u32) -> &mut P::Link {
        &mut self.slots[index as usize].link
    }

    /// A socket that is left out stays ready for as long as it has bytes, and every round then scans.
    #[inline(never)]
    fn add_to_active(&mut self, index: u32) {
        let slot = &mut self.slots[index as usize];
        let capabilities = slot.link.capabilities();
        if !capabilities.is_connected {
            return;
        }
        if !std::mem::replace(&mut slot.is_trimmable, true) {
            self.trimmable.push(index);
        }
        if capabilities.is_costly_to_poll && self.active_sockets == ACTIVE_SOCKETS {
            self.has_too_many_sockets = true;
        } else {
            slot.is_active = true;
            slot.link.rings_mut().into_iter().for_each(|rings| rings.waive_fences(self.waives_fences));
            slot.link.disarm();
            self.active_sockets += u32::from(capabilities.is_costly_to_poll);
            self.inactive -= usize::from(capabilities.has_descriptor);
            self.active.push(index);
        }
        self.reweigh();
    }

    #[inline(always)]
    pub fn poll(&mut self, index: u32, inbox: &mut impl Inbox) -> Result<bool, Fault> {
        let slot = &mut self.slots[index as usize];
        let moved = slot.link.poll(inbox, &mut self.scratch)?;
        if moved {
            (slot.was_busy, slot.stalled_since) = (true, None);
        }
        Ok(moved)
    }

    pub fn drain(&mut self, index: u32, inbox: &mut impl Inbox) -> Result<bool, Fault> {
        let slot = &mut self.slots[index as usize];
        let moved = slot.link.drain(inbox, &mut self.scratch)?;
        slot.stalled_since.take_if(|_| moved);
        // A frame may have offered a file, which is read from the control socket (rule 2).
        #[cfg(test)]
        if self.platform.imports_without_activating() {
            return Ok(moved);
        }
        if moved {
            self.activate(index);
        }
        Ok(moved)
    }

    /// Serves a link whose descriptor is ready.
    pub fn on_ready(&mut self, index: u32, inbox: &mut impl Inbox) -> Result<bool, Fault> {
        let mut scratch = std::mem::take(&mut self.scratch);
        let served = self.activate(index).on_ready(inbox, &mut scratch);
        self.scratch = scratch;
        served
    }

    /// How long the link has brought nothing, counted from the first time that this was asked.
    pub fn stalled_for(&mut self, index: u32) -> Duration {
        let now = self.platform.precise_now();
        now - *self.slots[index as usize].stalled_since.get_or_insert(now)
    }

    /// The link's rings, if it has any and is active.
    #[inline(always)]
    pub fn active_rings(&mut self, index: u32) -> Option<&mut Rings> {
        let slot = self.slots.get_mut(index as usize).filter(|slot| slot.is_active)?;
        slot.was_busy = true;
        slot.link.rings_mut()
    }

    /// Spins until an active ring has something. `None` if none has, if several have, or if an active link has no ring.
    #[inline(always)]
    pub fn await_rings(&self, spins: usize, must_stop: impl Fn() -> bool) -> Option<u32> {
        let rings = |index: u32| self.slots.get(index as usize)?.link.rings();
        if let [index] = self.active[..] {
            let link = rings(index)?;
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
        for _ in 0..spins.div_ceil(self.active.len().max(1)) {
            let mut found = None;
            for &index in &self.active {
                // A full round serves them all, so that none starves.
                if !rings(index)?.is_empty() && found.replace(index).is_some() {
                    return None;
                }
            }
            if found.is_some() || must_stop() {
                return found;
            }
        }
        None
    }
}

/// The active links, and arming them.
impl<P: Platform> Links<P> {
    #[inline(always)]
    pub fn active(&self) -> &[u32] {
        &self.active
    }

    /// The next round will start with the active link at this place.
    pub fn start_next_round_at(&mut self, place: usize) {
        self.active.rotate_left(place);
    }

    #[inline(always)]
    pub fn has_inactive(&self) -> bool {
        self.inactive > 0
    }

    #[inline(always)]
    pub fn round_weight(&self) -> u32 {
        self.weight
    }

    fn reweigh(&mut self) {
        let always_scans = self.has_too_many_sockets || self.active.is_empty();
        let weight = self.active.len() as u32 + SOCKET_WEIGHT * self.active_sockets;
        self.weight = if always_scans { WEIGHT_PER_SCAN } else { weight };
    }

    pub fn may_miss_wakeups(&self) -> bool {
        self.may_miss_wakeups
    }

    pub fn was_busy(&self, index: u32) -> bool {
        self.slots[index as usize].was_busy
    }

    /// Starts a new period in which links may show themselves busy.
    pub fn forget_activity(&mut self) {
        self.active.iter().for_each(|&index| self.slots[index as usize].was_busy = false);
        self.has_too_many_sockets = false;
        self.reweigh();
    }

    /// Whether an idle link can be deactivated, and is worth the cost of that.
    pub fn may_deactivate(&self, index: u32) -> bool {
        let (link, is_one_of_many) = (self.get(index), self.active.len() > ALWAYS_ACTIVE);
        let is_worth_it =
            is_one_of_many || link.capabilities().is_costly_to_poll || !link.capabilities().has_descriptor;
        is_worth_it && !link.must_stay_active() && !self.may_miss_wakeups
    }

    /// Arms these links, and fences. The caller must poll each of them once more. `wanting_room` is sorted.
    pub fn arm(&mut self, indices: &[u32], wanting_room: &[u32]) {
        let (mut needs_fence, mut needs_barrier) = (false, false);
        for &index in indices {
            let link = &mut self.slots[index as usize].link;
            needs_fence |= link.arm(wanting_room.binary_search(&index).is_ok());
            needs_barrier |= link.rings_mut().is_some_and(Rings::take_barrier_debt);
        }
        if needs_barrier {
            let now = self.platform.now();
            self.barriers.spend(now);
            self.review_fences(now);
        }
        if needs_fence {
            self.may_miss_wakeups |= !Sleeper::fence::<AtomicU64, _>(|| !needs_barrier || self.platform.barrier());
        }
    }

    /// Waives the peers' fences, or ceases to, as the budget allows. It ceases only in [`arm`](Self::arm), whose barrier
    /// then settles the debts of all links.
    pub fn review_fences(&mut self, now: Duration) {
        let waives = self.barriers.allows_one(now);
        if std::mem::replace(&mut self.waives_fences, waives) == waives {
            return;
        }
        for &index in &self.active {
            let Some(rings) = self.slots[index as usize].link.rings_mut() else { continue };
            rings.waive_fences(waives);
            if !waives {
                rings.take_barrier_debt();
            }
        }
    }

    /// Stops polling the links that have ended, and the chosen ones. Each of those must have been armed, and have
    /// been polled since with nothing found.
    pub fn deactivate(&mut self, mut chosen: impl FnMut(u32) -> bool) {
        self.active.retain(|&index| {
            let slot = &mut self.slots[index as usize];
            let capabilities = slot.link.capabilities();
            if !capabilities.is_connected || chosen(index) {
                slot.is_active = false;
                self.active_sockets -= u32::from(capabilities.is_costly_to_poll);
                self.inactive += usize::from(capabilities.has_descriptor);
            }
            slot.is_active
        });
        self.ended = 0;
        self.reweigh();
    }

    /// Until [`disarm`](Self::disarm), room to write on this link's socket wakes a sleeper too.
    pub fn watch_for_room(&mut self, index: u32) {
        let link = self.activate(index);
        if link.capabilities().is_costly_to_poll && link.waits_for_room() {
            self.platform.watch_for_room(index, true);
            self.blocked.push(index);
        }
    }

    /// Disarms the active links. The others stay armed.
    pub fn disarm(&mut self) {
        self.active.iter().for_each(|&index| self.slots[index as usize].link.disarm());
        self.blocked.drain(..).for_each(|index| self.platform.watch_for_room(index, false));
    }
}
