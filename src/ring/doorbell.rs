//! How one side stops watching a link without missing what the other side does next.
//!
//! The sleeper arms the link by storing its arm word, fences, and polls once more. The waker publishes, fences, and reads
//! that word. So either the sleeper sees the publication, or the waker sees that the link is armed and rings the doorbell.
//! A fence for every message is costly, so the sleeper may pay for both with a barrier that interrupts the waker's CPU.
//! It says so by the value that its word has while the link is not armed.

use std::sync::atomic::{
    Ordering::{Relaxed, SeqCst},
    compiler_fence,
};

use super::Word;

const WANTS_ROOM: u64 = 1;
/// In place of 0: the link is not armed, and the waker needs no fence. No arming has this value.
const WAIVED: u64 = 1;

/// Who pays for the two fences.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Fencing {
    /// Each side, as one of them lacks the barrier.
    #[default]
    Both,
    /// The sleeper, always. Release 1 knows no other way to use the barrier.
    Sleeper,
    /// The sleeper, for as long as it [waives](Sleeper::waive) the waker's fence.
    AsWaived,
}

#[derive(Default)]
pub(crate) struct Sleeper {
    generation: u64,
    fencing: Fencing,
    is_armed: bool,
    waives: bool,
    /// Whether the waker may have skipped a fence since the last barrier.
    owes_barrier: bool,
}

impl Sleeper {
    pub fn new(fencing: Fencing) -> Self {
        Self { fencing, ..Self::default() }
    }

    /// Arms the link. Each arming has a new number, so the waker can ring once for each without writing to this word.
    pub fn announce(&mut self, word: &impl Word, wants_room: bool) {
        (self.generation, self.is_armed) = (self.generation + 1, true);
        word.store(self.generation << 1 | u64::from(wants_room), Relaxed);
    }

    /// Whether the waker may skip its fence, from now or from when the link is next disarmed.
    pub fn waive(&mut self, word: &impl Word, waives: bool) {
        self.waives = waives && self.fencing == Fencing::AsWaived;
        if !self.is_armed {
            self.retract(word);
        }
    }

    /// Whether a barrier must follow. The link is armed, or has just ceased to waive.
    pub fn take_debt(&mut self) -> bool {
        std::mem::take(&mut self.owes_barrier) || self.fencing == Fencing::Sleeper
    }

    /// Goes between arming any number of links and the last poll. Pairs with the fence in
    /// [`Waker::must_ring`], or stands in for it through `barrier`.
    pub fn fence<W: Word, R>(barrier: impl FnOnce() -> R) -> R {
        W::fence(SeqCst);
        barrier()
    }

    /// Disarms the link.
    pub fn retract(&mut self, word: &impl Word) {
        (self.is_armed, self.owes_barrier) = (false, self.owes_barrier | self.waives);
        word.store(if self.waives { WAIVED } else { 0 }, Relaxed);
    }
}

/// What the waker has just published.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    Records,
    Room,
}

pub(crate) struct Waker {
    rung_for: u64,
    /// The value of the word at which there is nothing to do, not even a fence.
    quiet: u64,
}

impl Waker {
    pub fn new(fencing: Fencing) -> Self {
        let quiet = match fencing {
            Fencing::Both => u64::MAX,
            Fencing::Sleeper => 0,
            Fencing::AsWaived => WAIVED,
        };
        Self { rung_for: 0, quiet }
    }

    #[inline(always)]
    pub fn must_ring<W: Word>(&mut self, word: &W, cause: Cause) -> bool {
        compiler_fence(SeqCst);
        word.load(Relaxed) != self.quiet && self.must_ring_after_fence(word, cause)
    }

    #[inline(never)]
    fn must_ring_after_fence<W: Word>(&mut self, word: &W, cause: Cause) -> bool {
        W::fence(SeqCst);
        let armed = word.load(Relaxed);
        let must = armed > WAIVED && armed != self.rung_for && (cause == Cause::Records || armed & WANTS_ROOM != 0);
        if must {
            self.rung_for = armed;
        }
        must
    }
}
