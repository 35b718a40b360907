//! Leader and followers: how threads take turns at an engine that moves only while somebody drives it.
//!
//! One waiting thread, the leader, drives the engine and sleeps on its descriptor. The others follow: each rests on an
//! alarm of its own. Nobody sleeps with the lock. Whoever lets go of it first makes three things true:
//!
//! 1. Each follower whose goal may have been reached, or that has been interrupted, is woken.
//! 2. If any thread follows, then one leads, or has been woken and so will come back to the lock.
//! 3. A sleeping leader's doorbell is rung, because using the engine undoes its arming.
//!
//! The code is generic over the engine and the threads, so loom runs it as it ships.

use std::{
    ops::{Deref, DerefMut},
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
};

use super::wait::{self, Stop, Waiter};
use crate::sys::Moment;

/// What the threads share.
pub(crate) trait Driven {
    /// What a thread waits for, in a form that another thread can check.
    type Goal: Copy;
    /// Differs from an earlier one if the engine has moved since, whoever drove it.
    type Mark: Copy + PartialEq;

    /// True if anything moved.
    fn round(&mut self) -> bool;
    /// See [`Waiter::last_round`].
    fn last_round(&mut self);
    fn mark(&self) -> Self::Mark;
    /// Whether a follower should look again, given whether anything `has_changed` since it last did.
    fn is_due(&self, goal: Self::Goal, has_changed: bool) -> bool;
    /// Whoever makes this true must then make the engine's descriptor ready.
    fn is_interrupted(&self, goal: Self::Goal) -> bool;
    /// Prepares for [`Threads::sleep`], and may bring `until` forward. False if something moved instead.
    fn arm(&mut self, until: &mut Option<Moment>) -> bool;
    /// False if a caller has taken away what the waiters lent their buffers to.
    fn is_intact(&self) -> bool;
    /// How much of long messages has moved since the last call.
    fn take_long_bytes(&mut self) -> usize {
        0
    }
}

/// Locks, wake-ups and the pace of waiting. A thread that `is_stand_in` should leave its core to the program.
pub(crate) trait Threads {
    type Mutex<T>;
    type Guard<'a, T: 'a>: DerefMut<Target = T>;
    /// Wakes one follower, once.
    type Alarm: Clone + PartialEq;
    /// A stretch in which nothing has moved.
    type Idle: Default;

    fn mutex<T>(value: T) -> Self::Mutex<T>;
    fn try_lock<T>(mutex: &Self::Mutex<T>) -> Option<Self::Guard<'_, T>>;
    fn lock<T>(mutex: &Self::Mutex<T>) -> Self::Guard<'_, T>;

    fn alarm() -> Self::Alarm;
    fn raise(alarm: &Self::Alarm);
    /// Returns once the alarm has been raised, or the deadline has passed.
    fn rest(alarm: &Self::Alarm, deadline: Option<Moment>, is_stand_in: bool);

    /// How many rounds the leader makes before it lets go of the lock unasked.
    fn rounds_per_pause() -> u32;
    /// Passes a little time. True if it has been idle long enough to sleep.
    fn pause(idle: &mut Self::Idle, is_stand_in: bool) -> bool;
    /// True if the stretch is to go on, since the peer will take time to use so many bytes.
    fn put_off_sleep(_idle: &mut Self::Idle, _long_bytes: usize) -> bool {
        false
    }
    /// Gives the threads that want the lock a chance to take it.
    fn give_way(is_wanted: impl Fn() -> bool);

    /// Returns once the armed engine has work, the leader's doorbell has rung, or the time has come.
    fn sleep(&self, until: Option<Moment>);
    fn ring(&self);
}

pub(crate) struct Group<E: Driven, H: Threads> {
    state: H::Mutex<State<E, H>>,
    /// Threads that found the lock taken. Only a hint, which keeps a spinning leader from starving them.
    contenders: AtomicU32,
    /// Whether the lock will [never be free again](Hold::seize_up).
    is_seized: AtomicBool,
    threads: H,
}

struct State<E: Driven, H: Threads> {
    engine: E,
    leader: Leader,
    followers: Vec<(H::Alarm, E::Goal)>,
    /// Followers that have been taken off the list, and have not yet come back to the lock.
    woken: usize,
    /// Counts the times that a thread has taken hold.
    holds: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Leader {
    Nobody,
    Awake,
    Asleep,
}

impl<E: Driven, H: Threads> Group<E, H> {
    pub fn new(engine: E, threads: H) -> Self {
        let state = H::mutex(State { engine, leader: Leader::Nobody, followers: Vec::new(), woken: 0, holds: 0 });
        Self { state, contenders: AtomicU32::new(0), is_seized: AtomicBool::new(false), threads }
    }

    #[inline]
    pub fn hold(&self) -> Hold<'_, E, H> {
        self.hold_by(self.lock())
    }

    /// `None` if another thread has the lock.
    pub fn try_hold(&self) -> Option<Hold<'_, E, H>> {
        H::try_lock(&self.state).map(|guard| self.hold_by(guard))
    }

    #[inline(always)]
    fn hold_by<'a>(&'a self, mut guard: H::Guard<'a, State<E, H>>) -> Hold<'a, E, H> {
        guard.holds = guard.holds.wrapping_add(1);
        Hold { group: self, guard: Some(guard), leads: false, changed: true }
    }

    /// For dropping, which must not block for good.
    pub fn hold_unless_seized(&self) -> Option<Hold<'_, E, H>> {
        (!self.is_seized.load(Relaxed)).then(|| self.hold())
    }

    /// `None` if the lock is taken, most likely by a thread that was not forked. Those that waited were not either.
    pub fn hold_in_forked_child(&self) -> Option<Hold<'_, E, H>> {
        let mut guard = H::try_lock(&self.state)?;
        (guard.leader, guard.woken) = (Leader::Nobody, 0);
        guard.followers.clear();
        Some(Hold { group: self, guard: Some(guard), leads: false, changed: true })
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

/// One thread's use of the engine. It has the lock, except inside a wait.
pub(crate) struct Hold<'a, E: Driven, H: Threads> {
    group: &'a Group<E, H>,
    guard: Option<H::Guard<'a, State<E, H>>>,
    leads: bool,
    /// Whether anything has changed since the followers were last told.
    changed: bool,
}

/// One wait of one thread.
struct Waiting<'h, 'a, E: Driven, H: Threads> {
    hold: &'h mut Hold<'a, E, H>,
    goal: E::Goal,
    is_stand_in: bool,
    idle: H::Idle,
    /// Whether another thread led when this pass began.
    is_led: bool,
    /// The engine's mark when this pass began, and after its latest round.
    marks: (E::Mark, E::Mark),
    has_just_moved: bool,
}

impl<E: Driven, H: Threads> Waiter for Waiting<'_, '_, E, H> {
    /// Even a follower makes a round, since the leader may have lost its core.
    #[inline]
    fn rounds_per_pause(&mut self) -> u32 {
        self.is_led = !self.hold.leads && self.hold.state().leader != Leader::Nobody;
        self.marks = (self.hold.mark(), self.hold.mark());
        if self.is_led { 1 } else { H::rounds_per_pause() }
    }

    #[inline]
    fn round(&mut self) -> bool {
        self.has_just_moved = self.hold.round();
        self.marks.1 = self.hold.mark();
        self.has_just_moved
    }

    #[inline]
    fn is_wanted(&self) -> bool {
        self.hold.group.is_wanted()
    }

    fn pause(&mut self, moved: bool, deadline: Option<Moment>) -> bool {
        let moved = moved || self.hold.mark() != self.marks.0;
        self.hold.changed |= moved;
        if !self.is_led {
            return self.hold.lead(moved, &mut self.idle, self.is_stand_in);
        }
        // A look that made progress may have missed what it brought, and nobody else would tell of that.
        let may_rest = self.hold.mark() == self.marks.1 && !self.hold.is_interrupted(self.goal);
        self.hold.follow(self.goal, if may_rest { deadline } else { Some(Moment::now()) }, self.is_stand_in);
        false
    }

    #[cold]
    fn sleep(&mut self, mut until: Option<Moment>) {
        if !self.is_stand_in && H::put_off_sleep(&mut self.idle, self.hold.take_long_bytes()) {
            return;
        }
        if self.hold.mark() != self.marks.0 || !self.hold.arm(&mut until) {
            (self.hold.changed, self.idle) = (true, H::Idle::default());
        // Arming may have cleared the doorbell of an interrupt. A thread that is at work would have to ring, and wait
        // out an arming, for each of its calls, so a doorbell starts the spinning anew.
        } else if !self.hold.is_interrupted(self.goal) && self.hold.sleep(until) {
            self.idle = H::Idle::default();
        }
    }

    #[inline]
    fn is_interrupted(&mut self) -> bool {
        self.hold.is_interrupted(self.goal)
    }

    fn last_round(&mut self) {
        self.hold.last_round();
    }
}

impl<'a, E: Driven, H: Threads> Hold<'a, E, H> {
    /// Runs the [wait loop](wait::wait), as the leader or as a follower.
    #[inline]
    pub fn wait_for<T>(
        &mut self,
        goal: E::Goal,
        deadline: Option<Moment>,
        mut look: impl FnMut(&mut E) -> Option<T>,
    ) -> Result<T, Stop> {
        wait::wait(&mut self.waiting(goal, false), deadline, |waiting| look(waiting.hold))
    }

    /// As [`wait_for`](Self::wait_for), at the pace of a stand-in, which hardly spins before it sleeps.
    pub fn wait_idly<T>(
        &mut self,
        goal: E::Goal,
        deadline: Option<Moment>,
        mut look: impl FnMut(&mut E) -> Option<T>,
    ) -> Result<T, Stop> {
        wait::wait(&mut self.waiting(goal, true), deadline, |waiting| look(waiting.hold))
    }

    /// Leads in the program's place. It returns when `goal` is due, or once another thread has used the engine and this
    /// one is either idle or in its way.
    pub fn stand_in(&mut self, goal: E::Goal) {
        let holds = self.state().holds;
        let _ = wait::wait(&mut self.waiting(goal, true), None, |waiting| {
            let state = waiting.hold.state();
            let is_needed = state.holds == holds || (waiting.has_just_moved && state.followers.is_empty());
            (!is_needed || state.engine.is_due(goal, false)).then_some(())
        });
    }

    /// How often threads have taken hold, as a count that wraps around.
    pub fn count(&mut self) -> u32 {
        self.state().holds
    }

    /// Whether another thread leads, and has not gone to sleep.
    pub fn is_driven(&mut self) -> bool {
        self.state().leader == Leader::Awake
    }

    /// Makes rounds for as long as they move anything, and no other thread leads, follows or wants the lock.
    pub fn help_out(&mut self) {
        if self.state().leader == Leader::Nobody && self.state().followers.is_empty() {
            // The next may be milliseconds away, so it must not pass the armed links over.
            self.last_round();
            while !self.group.is_wanted() && self.round() {}
        }
    }

    /// Lets go of the lock and the lead for the time of `work`, which may take hold of the engine itself.
    pub fn step_out<R>(&mut self, work: impl FnOnce() -> R) -> R {
        /// A panic must find the lock held, as whoever lent a buffer then ends its operation.
        struct Away<'h, 'a, E: Driven, H: Threads>(&'h mut Hold<'a, E, H>);
        impl<E: Driven, H: Threads> Drop for Away<'_, '_, E, H> {
            fn drop(&mut self) {
                self.0.retake();
                self.0.state().holds = self.0.state().holds.wrapping_add(1);
            }
        }
        if std::mem::take(&mut self.leads) {
            self.state().leader = Leader::Nobody;
        }
        self.hand_over();
        let _away = Away(self);
        work()
    }

    #[inline]
    fn waiting(&mut self, goal: E::Goal, is_stand_in: bool) -> Waiting<'_, 'a, E, H> {
        self.changed = true;
        let (idle, marks) = (H::Idle::default(), (self.mark(), self.mark()));
        Waiting { hold: self, goal, is_stand_in, idle, is_led: false, marks, has_just_moved: false }
    }

    fn follow(&mut self, goal: E::Goal, deadline: Option<Moment>, is_stand_in: bool) {
        let alarm = H::alarm();
        let due = self.take_due();
        self.state().followers.push((alarm.clone(), goal));
        self.release(due);
        H::rest(&alarm, deadline, is_stand_in);
        self.retake();
        let state = self.state();
        match state.followers.iter().position(|(other, _)| *other == alarm) {
            Some(place) => drop(state.followers.remove(place)),
            None => state.woken -= 1,
        }
    }

    /// Lets the others in. True if it is time to sleep.
    fn lead(&mut self, moved: bool, idle: &mut H::Idle, is_stand_in: bool) -> bool {
        (self.leads, self.state().leader) = (true, Leader::Awake);
        let due = self.take_due();
        self.release(due);
        if moved {
            *idle = H::Idle::default();
        }
        let is_time_to_sleep = !moved && H::pause(idle, is_stand_in);
        H::give_way(|| self.group.is_wanted());
        self.retake();
        is_time_to_sleep
    }

    /// The engine is armed. True if another thread has rung the doorbell.
    fn sleep(&mut self, until: Option<Moment>) -> bool {
        let due = self.take_due();
        self.state().leader = Leader::Asleep;
        self.release(due);
        self.group.threads.sleep(until);
        self.retake();
        std::mem::replace(&mut self.state().leader, Leader::Awake) == Leader::Awake
    }

    /// Applies the three rules. The wake-ups wait until the lock is free, for the woken threads need it.
    fn take_due(&mut self) -> Due<H> {
        let changed = std::mem::take(&mut self.changed);
        let State { engine, leader, followers, woken, .. } = self.state();
        let is_due = |&mut (_, goal): &mut (_, E::Goal)| engine.is_due(goal, changed) || engine.is_interrupted(goal);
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
            self.group.threads.ring();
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
        self.group.is_seized.store(true, Relaxed);
        std::mem::forget(self.guard.take());
        assert!(std::thread::panicking(), "a shared endpoint was swapped for another, and can never be used again");
    }

    fn retake(&mut self) {
        self.guard = Some(self.group.lock());
    }

    #[inline]
    fn state(&mut self) -> &mut State<E, H> {
        self.guard.as_mut().expect("the lock is held")
    }
}

struct Due<H: Threads> {
    alarms: Vec<H::Alarm>,
    ring: bool,
}

impl<E: Driven, H: Threads> Deref for Hold<'_, E, H> {
    type Target = E;

    #[inline]
    fn deref(&self) -> &E {
        &self.guard.as_ref().expect("the lock is held").engine
    }
}

impl<E: Driven, H: Threads> DerefMut for Hold<'_, E, H> {
    #[inline]
    fn deref_mut(&mut self) -> &mut E {
        &mut self.state().engine
    }
}

impl<E: Driven, H: Threads> Drop for Hold<'_, E, H> {
    #[inline(always)]
    fn drop(&mut self) {
        let Some(state) = &mut self.guard else { return };
        if self.leads {
            state.leader = Leader::Nobody;
        }
        if state.followers.is_empty() && state.leader != Leader::Asleep { self.unlock() } else { self.hand_over() }
    }
}
