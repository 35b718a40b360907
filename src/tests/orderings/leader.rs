//! Threads that share an endpoint: progress is always in somebody's hands, and no wake-up is lost.
//!
//! The wait loop and the group are the shipped ones. The engine is a toy that keeps the endpoint's contract: letters arrive only when it is
//! driven, and its descriptor tells of one only if it has been armed and not used since. No wait here spins, so a
//! mistake leaves a thread asleep for good, which loom reports as a deadlock.

use std::rc::Rc;

use loom::{
    sync::{Condvar, Mutex, MutexGuard},
    thread::{self, JoinHandle},
};

use super::explore;
use crate::{
    engine::{
        leader::{Driven, Group, Threads},
        wait::Stop,
    },
    sys::Moment,
};

/// Each letter is a bit.
type Letter = u8;

/// The peers and the kernel.
#[derive(Default)]
struct Outside {
    wire: Mutex<Wire>,
    changed: Condvar,
}

#[derive(Default)]
struct Wire {
    letters: Letter,
    is_armed: bool,
    is_readable: bool,
    is_rung: bool,
    is_interrupted: bool,
}

impl Outside {
    /// In two steps, as the real one. The next round clears its doorbell.
    fn interrupt(&self) {
        self.wire.lock().unwrap().is_interrupted = true;
        self.wire.lock().unwrap().is_readable = true;
        self.changed.notify_all();
    }

    fn post(&self, letter: Letter) {
        let mut wire = self.wire.lock().unwrap();
        wire.letters |= letter;
        wire.is_readable |= wire.is_armed;
        self.changed.notify_all();
    }
}

struct Toy {
    outside: Rc<Outside>,
    arrived: Letter,
    /// As in the endpoint, this counts the progress that looks make, and not the wait loop's own rounds.
    moves: u32,
    /// Asking takes a lock, which would multiply the orders that the other models explore.
    can_be_interrupted: bool,
}

impl Toy {
    fn has_reached(&self, letter: Letter) -> bool {
        self.arrived & letter != 0
    }

    fn take_in(&mut self, arms: bool) -> bool {
        let mut wire = self.outside.wire.lock().unwrap();
        let letters = std::mem::take(&mut wire.letters);
        (wire.is_armed, wire.is_readable) = (arms && letters == 0, false);
        self.arrived |= letters;
        letters != 0
    }
}

impl Driven for Toy {
    /// With no letter, any change will do.
    type Goal = Option<Letter>;
    type Mark = u32;

    fn round(&mut self) -> bool {
        self.take_in(false)
    }

    fn last_round(&mut self) {
        self.round();
    }

    fn mark(&self) -> u32 {
        self.moves
    }

    fn is_due(&self, goal: Option<Letter>, has_changed: bool) -> bool {
        goal.map_or(has_changed, |letter| self.has_reached(letter))
    }

    fn is_interrupted(&self, _: Option<Letter>) -> bool {
        self.can_be_interrupted && self.outside.wire.lock().unwrap().is_interrupted
    }

    fn arm(&mut self, _: &mut Option<Moment>) -> bool {
        !self.take_in(true)
    }

    fn is_intact(&self) -> bool {
        true
    }
}

#[derive(Clone, Default)]
struct Alarm(Rc<(Mutex<bool>, Condvar)>);

impl PartialEq for Alarm {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

/// Every deadline here has passed already.
struct Loom(Rc<Outside>);

impl Threads for Loom {
    type Mutex<T> = Mutex<T>;
    type Guard<'a, T: 'a> = MutexGuard<'a, T>;
    type Alarm = Alarm;
    type Idle = ();

    fn mutex<T>(value: T) -> Mutex<T> {
        Mutex::new(value)
    }

    fn try_lock<T>(_: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
        None
    }

    fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }

    fn alarm() -> Alarm {
        Alarm::default()
    }

    fn raise(alarm: &Alarm) {
        *alarm.0.0.lock().unwrap() = true;
        alarm.0.1.notify_one();
    }

    fn rest(alarm: &Alarm, deadline: Option<Moment>, _: bool) {
        let mut is_raised = alarm.0.0.lock().unwrap();
        while !*is_raised && deadline.is_none() {
            is_raised = alarm.0.1.wait(is_raised).unwrap();
        }
    }

    fn rounds_per_pause() -> u32 {
        1
    }

    fn pause((): &mut (), _: bool) -> bool {
        true
    }

    fn give_way(_: impl Fn() -> bool) {}

    fn sleep(&self, until: Option<Moment>) {
        let mut wire = self.0.wire.lock().unwrap();
        while !std::mem::take(&mut wire.is_rung) && !wire.is_readable && until.is_none() {
            wire = self.0.changed.wait(wire).unwrap();
        }
    }

    fn ring(&self) {
        self.0.wire.lock().unwrap().is_rung = true;
        self.0.changed.notify_all();
    }
}

#[derive(Clone)]
struct World {
    outside: Rc<Outside>,
    group: Rc<Group<Toy, Loom>>,
}

/// How a thread waits for its letter.
#[derive(Clone, Copy)]
enum Style {
    WithGoal,
    ForAnything,
    /// Its look drives the engine, and only after it has looked.
    Driving,
}

impl World {
    fn new() -> Self {
        let outside = Rc::new(Outside::default());
        let group = Group::new(
            Toy { outside: outside.clone(), arrived: 0, moves: 0, can_be_interrupted: false },
            Loom(outside.clone()),
        );
        Self { outside, group: Rc::new(group) }
    }

    fn wait(&self, letter: Letter, style: Style, deadline: Option<Moment>) -> Result<(), Stop> {
        let goal = matches!(style, Style::WithGoal).then_some(letter);
        self.group.hold().wait_for(goal, deadline, |toy| {
            let found = toy.has_reached(letter).then_some(());
            if found.is_none() && matches!(style, Style::Driving) {
                toy.moves += u32::from(toy.round());
            }
            found
        })
    }

    fn waiter(&self, letter: Letter, style: Style) -> JoinHandle<()> {
        let world = self.clone();
        thread::spawn(move || world.wait(letter, style, None).expect("a wait with no deadline finds its letter"))
    }
}

/// The second letter comes only once the first has been received, so whoever led then must have handed over.
fn two_waiters(preemptions: usize, styles: [Style; 2]) {
    for order in [[0, 1], [1, 0]] {
        explore(preemptions, move || {
            let world = World::new();
            let mut waiters = [0, 1].map(|number| Some(world.waiter(1 << number, styles[number])));
            for number in order {
                world.outside.post(1 << number);
                waiters[number].take().unwrap().join().unwrap();
            }
        });
    }
}

#[test]
fn a_leader_wakes_a_follower_for_its_goal_and_hands_over_when_it_leaves() {
    two_waiters(3, [Style::WithGoal; 2]);
}

#[test]
fn a_follower_with_no_goal_is_woken_by_any_progress() {
    two_waiters(3, [Style::ForAnything, Style::WithGoal]);
}

#[test]
fn progress_that_a_look_makes_is_missed_by_nobody() {
    two_waiters(2, [Style::Driving; 2]);
    two_waiters(2, [Style::Driving, Style::ForAnything]);
}

#[test]
fn a_short_call_that_disarms_or_takes_in_a_letter_wakes_the_sleeper() {
    for style in [Style::WithGoal, Style::ForAnything] {
        explore(3, move || {
            let world = World::new();
            let (waiter, caller) = (world.waiter(1, style), world.clone());
            let caller = thread::spawn(move || caller.group.hold().round());
            world.outside.post(1);
            waiter.join().unwrap();
            caller.join().unwrap();
        });
    }
}

#[test]
fn a_short_call_wakes_the_follower_whose_wait_it_ends() {
    explore(3, || {
        let world = World::new();
        let waiters = [world.waiter(1, Style::WithGoal), world.waiter(2, Style::ForAnything)];
        for (waiter, letter) in waiters.into_iter().zip([1, 2]).rev() {
            world.group.hold().arrived |= letter;
            waiter.join().unwrap();
        }
    });
}

#[test]
fn a_successor_whose_deadline_has_passed_hands_over_in_turn() {
    explore(2, || {
        let world = World::new();
        let (first, last, hasty) = (world.waiter(1, Style::WithGoal), world.waiter(2, Style::WithGoal), world.clone());
        let hasty =
            thread::spawn(move || assert_eq!(hasty.wait(4, Style::WithGoal, Some(Moment::now())), Err(Stop::Deadline)));
        world.outside.post(1);
        first.join().unwrap();
        hasty.join().unwrap();
        world.outside.post(2);
        last.join().unwrap();
    });
}

#[test]
fn an_interrupt_ends_the_leaders_wait_and_the_followers() {
    explore(2, || {
        let world = World::new();
        world.group.hold().can_be_interrupted = true;
        let waiters = [1, 2].map(|letter| {
            let world = world.clone();
            thread::spawn(move || assert_eq!(world.wait(letter, Style::WithGoal, None), Err(Stop::Interrupt)))
        });
        world.outside.interrupt();
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
    });
}

#[test]
fn a_stand_in_that_makes_way_leaves_no_waiter_without_a_leader() {
    explore(3, || {
        let world = World::new();
        let (waiter, background) = (world.waiter(1, Style::WithGoal), world.clone());
        let background = thread::spawn(move || background.group.hold().stand_in(Some(2)));
        world.outside.post(1);
        waiter.join().unwrap();
        world.group.hold().arrived |= 2;
        background.join().unwrap();
    });
}
