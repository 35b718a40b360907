//! How threads take turns at an engine that moves only while somebody drives it.
//!
//! One waiting thread, the leader, drives the engine and sleeps on its descriptor. The others follow: each rests on an
//! alarm of its own. Nobody sleeps with the lock. Whoever lets go of it first makes three things true:
//!
//! 1. Each follower whose goal may have been reached is woken.
//! 2. If any thread follows, then one leads, or has been woken and so will come back to the lock.
//! 3. A sleeping leader is rung, because using the engine undoes its arming.
//!
//! The code is generic over the engine and the threads, so loom runs it as it ships.

use std::{
    ops::{Deref, DerefMut},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Instant,
};

pub(crate) trait Engine {
    /// What a follower waits for, in a form that another thread can check.
    type Goal: Copy;
    /// Differs from an earlier one if the engine has moved since, whoever drove it.
    type Mark: Copy + PartialEq;

    /// True if anything moved.
    fn turn(&mut self) -> bool;
    /// The turn before a wait gives up, which leaves nothing out.
    fn last_turn(&mut self);
    fn mark(&self) -> Self::Mark;
    fn has_reached(&mut self, goal: Self::Goal) -> bool;
    /// Prepares for [`Host::sleep`], and may bring `until` forward. False if something moved instead.
    fn arm(&mut self, until: &mut Option<Instant>) -> bool;
    /// False if a caller has taken away what the waiters lent their buffers to.
    fn is_intact(&self) -> bool;
}

/// Locks, wake-ups and the pace of waiting.
pub(crate) trait Host {
    type Mutex<T>;
    type Guard<'a, T: 'a>: DerefMut<Target = T>;
    /// Wakes one follower, once.
    type Alarm: Clone + PartialEq;
    /// A stretch in which nothing has moved.
    type Lull: Default;

    fn mutex<T>(value: T) -> Self::Mutex<T>;
    fn try_lock<T>(mutex: &Self::Mutex<T>) -> Option<Self::Guard<'_, T>>;
    fn lock<T>(mutex: &Self::Mutex<T>) -> Self::Guard<'_, T>;

    fn alarm() -> Self::Alarm;
    fn raise(alarm: &Self::Alarm);
    /// Returns once the alarm has been raised, or the deadline has passed.
    fn rest(alarm: &Self::Alarm, deadline: Option<Instant>);

    /// How many turns the leader takes before it lets go of the lock unasked.
    fn turns_per_pause() -> u32;
    /// Passes a little time. True if the lull has lasted long enough to sleep.
    fn pause(lull: &mut Self::Lull) -> bool;
    /// Gives the threads that want the lock a chance to take it.
    fn give_way(is_wanted: impl Fn() -> bool);

    /// Returns once the armed engine has work, the leader has been rung, or the time has come.
    fn sleep(&self, until: Option<Instant>);
    fn ring(&self);
}

pub(crate) struct Relay<E: Engine, H: Host> {
    state: H::Mutex<State<E, H>>,
    /// Threads that found the lock taken. Only a hint, which keeps a spinning leader from starving them.
    contenders: AtomicU32,
    host: H,
}

struct State<E: Engine, H: Host> {
    engine: E,
    leader: Leader,
    /// With no goal, any change will do.
    followers: Vec<(H::Alarm, Option<E::Goal>)>,
    /// Followers that have been taken off the list, and have not yet come back to the lock.
    woken: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Leader {
    Nobody,
    Awake,
    Asleep,
}

impl<E: Engine, H: Host> Relay<E, H> {
    pub fn new(engine: E, host: H) -> Self {
        let state = H::mutex(State { engine, leader: Leader::Nobody, followers: Vec::new(), woken: 0 });
        Self { state, contenders: AtomicU32::new(0), host }
    }

    #[inline]
    pub fn hold(&self) -> Hold<'_, E, H> {
        Hold { relay: self, guard: Some(self.lock()), leads: false, changed: true }
    }

    #[inline]
    fn lock(&self) -> H::Guard<'_, State<E, H>> {
        H::try_lock(&self.state).unwrap_or_else(|| self.contend())
    }

    #[cold]
    fn contend(&self) -> H::Guard<'_, State<E, H>> {
        self.contenders.fetch_add(1, Relaxed);
        let guard = H::lock(&self.state);
        self.contenders.fetch_sub(1, Relaxed);
        guard
    }

    /// Whether another thread waits for the lock.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.contenders.load(Relaxed) > 0
    }
}

/// One thread's use of the engine. It has the lock, except inside [`wait`](Self::wait).
pub(crate) struct Hold<'a, E: Engine, H: Host> {
    relay: &'a Relay<E, H>,
    guard: Option<H::Guard<'a, State<E, H>>>,
    leads: bool,
    /// Whether the followers with no goal must look again.
    changed: bool,
}

impl<E: Engine, H: Host> Hold<'_, E, H> {
    /// Waits until `look` finds something or the deadline passes. Given a goal, it need not look before that is reached.
    #[inline]
    pub fn wait<T>(
        &mut self,
        goal: Option<E::Goal>,
        deadline: Option<Instant>,
        mut look: impl FnMut(&mut E) -> Option<T>,
    ) -> Option<T> {
        let mut lull = H::Lull::default();
        self.changed = true;
        loop {
            let is_led = !self.leads && self.state().leader != Leader::Nobody;
            let mark = self.mark();
            let mut moved = false;
            // Even a follower takes a turn, since the leader may have lost its core.
            for _ in 0..if is_led { 1 } else { H::turns_per_pause() } {
                if let Some(found) = look(self) {
                    return Some(found);
                }
                moved |= self.turn();
                if self.relay.is_wanted() || (moved && !self.state().followers.is_empty()) {
                    break;
                }
            }
            let before_look = self.mark();
            if let Some(found) = look(self) {
                return Some(found);
            }
            moved |= self.mark() != mark;
            self.changed |= moved;
            if is_led {
                // A look that made progress may have missed what it brought, and nobody else would tell of that.
                let until = if self.mark() == before_look { deadline } else { Some(Instant::now()) };
                self.follow(goal, until);
            } else if self.lead(moved, &mut lull) {
                // Others have had the lock since the last look.
                if let Some(found) = look(self) {
                    return Some(found);
                }
                self.sleep(mark, deadline, &mut lull);
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                self.last_turn();
                return look(self);
            }
        }
    }

    fn follow(&mut self, goal: Option<E::Goal>, deadline: Option<Instant>) {
        let alarm = H::alarm();
        let due = self.take_due();
        self.state().followers.push((alarm.clone(), goal));
        self.release(due);
        H::rest(&alarm, deadline);
        self.retake();
        let state = self.state();
        match state.followers.iter().position(|(other, _)| *other == alarm) {
            Some(place) => drop(state.followers.remove(place)),
            None => state.woken -= 1,
        }
    }

    /// Lets the others in. True if it is time to sleep.
    fn lead(&mut self, moved: bool, lull: &mut H::Lull) -> bool {
        (self.leads, self.state().leader) = (true, Leader::Awake);
        let due = self.take_due();
        self.release(due);
        if moved {
            *lull = H::Lull::default();
        }
        let is_weary = !moved && H::pause(lull);
        H::give_way(|| self.relay.is_wanted());
        self.retake();
        is_weary
    }

    #[cold]
    fn sleep(&mut self, idle_since: E::Mark, mut until: Option<Instant>, lull: &mut H::Lull) {
        if self.mark() != idle_since || !self.arm(&mut until) {
            (self.changed, *lull) = (true, H::Lull::default());
            return;
        }
        let due = self.take_due();
        self.state().leader = Leader::Asleep;
        self.release(due);
        self.relay.host.sleep(until);
        self.retake();
        // A thread that is at work would otherwise have to ring, and wait out an arming, for each of its calls.
        if std::mem::replace(&mut self.state().leader, Leader::Awake) == Leader::Awake {
            *lull = H::Lull::default();
        }
    }

    /// Applies the three rules. The wake-ups wait until the lock is free, for the woken threads need it.
    fn take_due(&mut self) -> Due<H> {
        let changed = std::mem::take(&mut self.changed);
        let State { engine, leader, followers, woken } = self.state();
        let is_due = |(_, goal): &mut (_, Option<E::Goal>)| goal.map_or(changed, |goal| engine.has_reached(goal));
        let mut alarms: Vec<_> = followers.extract_if(.., is_due).map(|(alarm, _)| alarm).collect();
        if *leader == Leader::Nobody && *woken == 0 && alarms.is_empty() {
            // The latest follower is the likeliest to be awake still.
            alarms.extend(followers.pop().map(|(alarm, _)| alarm));
        }
        *woken += alarms.len();
        let ring = *leader == Leader::Asleep;
        if ring {
            *leader = Leader::Awake;
        }
        Due { alarms, ring }
    }

    #[inline(never)]
    fn hand_over(&mut self) {
        self.changed = true;
        let due = self.take_due();
        self.release(due);
    }

    fn release(&mut self, due: Due<H>) {
        self.unlock();
        due.alarms.iter().for_each(H::raise);
        if due.ring {
            self.relay.host.ring();
        }
    }

    #[inline]
    fn unlock(&mut self) {
        if self.guard.as_ref().is_some_and(|state| !state.engine.is_intact()) {
            self.seize_up();
        }
        self.guard = None;
    }

    /// A waiter's buffer may be in use by the endpoint that was taken, so the lock is kept and no waiter ever returns.
    #[cold]
    fn seize_up(&mut self) {
        std::mem::forget(self.guard.take());
        assert!(std::thread::panicking(), "a shared endpoint was swapped for another, and can never be used again");
    }

    fn retake(&mut self) {
        self.guard = Some(self.relay.lock());
    }

    #[inline]
    fn state(&mut self) -> &mut State<E, H> {
        self.guard.as_mut().expect("the lock is held")
    }
}

struct Due<H: Host> {
    alarms: Vec<H::Alarm>,
    ring: bool,
}

impl<E: Engine, H: Host> Deref for Hold<'_, E, H> {
    type Target = E;

    #[inline]
    fn deref(&self) -> &E {
        &self.guard.as_ref().expect("the lock is held").engine
    }
}

impl<E: Engine, H: Host> DerefMut for Hold<'_, E, H> {
    #[inline]
    fn deref_mut(&mut self) -> &mut E {
        &mut self.state().engine
    }
}

impl<E: Engine, H: Host> Drop for Hold<'_, E, H> {
    #[inline(always)]
    fn drop(&mut self) {
        let Some(state) = &mut self.guard else { return };
        if self.leads {
            state.leader = Leader::Nobody;
        }
        if state.followers.is_empty() && state.leader != Leader::Asleep { self.unlock() } else { self.hand_over() }
    }
}
