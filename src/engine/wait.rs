//! The wait loop. Every blocking call runs it, and so do the async endpoint's task, background progress and the provider.
//!
//! The loop fixes the order of looking, making progress and sleeping. A [`Waiter`] says how one kind of caller does
//! each of those. The loop names no engine and no lock, so loom runs it as it ships.

use crate::sys::Moment;

/// One caller's way to make progress and to pass time, for the length of one wait.
pub trait Waiter {
    /// Makes one round of progress. True if anything moved.
    fn round(&mut self) -> bool;

    /// How many rounds in a row may find nothing before a [`pause`](Self::pause).
    fn rounds_per_pause(&mut self) -> u32;

    /// Whether another thread waits for this one to pause.
    #[inline(always)]
    fn is_wanted(&self) -> bool {
        false
    }

    /// Lets others run. True if nothing has `moved` for so long that it is time to sleep.
    fn pause(&mut self, moved: bool, deadline: Option<Moment>) -> bool;

    /// Arms the links, and sleeps until there may be work or the deadline passes. If arming finds work, it returns.
    fn sleep(&mut self, deadline: Option<Moment>);

    /// Whether the wait is to end early.
    fn is_interrupted(&mut self) -> bool;

    /// The round before a wait gives up, which must leave no link out.
    fn last_round(&mut self) {
        self.round();
    }
}

/// Why a wait ended with nothing found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Its deadline passed.
    Deadline,
    /// It was [interrupted](Waiter::is_interrupted).
    Interrupt,
}

/// Makes progress until `look` finds something.
#[inline(always)]
pub fn wait<W: Waiter, T>(
    waiter: &mut W,
    deadline: Option<Moment>,
    mut look: impl FnMut(&mut W) -> Option<T>,
) -> Result<T, Stop> {
    loop {
        if let Some(found) = pass(waiter, deadline, &mut look) {
            return Ok(found);
        }
        let stop = if deadline.is_some_and(Moment::has_passed) {
            Stop::Deadline
        } else if waiter.is_interrupted() {
            Stop::Interrupt
        } else {
            continue;
        };
        waiter.last_round();
        return look(waiter).ok_or(stop);
    }
}

/// The body of the loop. A task that must not block calls it directly, and awaits between two passes.
///
/// A look comes between each round and the pause or sleep after it, so nothing that has ended is slept on.
#[inline(always)]
pub(crate) fn pass<W: Waiter, T>(
    waiter: &mut W,
    deadline: Option<Moment>,
    look: &mut impl FnMut(&mut W) -> Option<T>,
) -> Option<T> {
    let (mut rounds_left, mut moved) = (waiter.rounds_per_pause(), false);
    loop {
        if let Some(found) = look(waiter) {
            return Some(found);
        }
        if rounds_left == 0 {
            break;
        }
        moved = waiter.round();
        rounds_left = if moved || waiter.is_wanted() { 0 } else { rounds_left - 1 };
    }
    if waiter.pause(moved, deadline) {
        // Other threads may have had the engine during the pause.
        if let Some(found) = look(waiter) {
            return Some(found);
        }
        waiter.sleep(deadline);
    }
    None
}
