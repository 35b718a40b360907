//! How one side stops watching a link without missing what the other side does next.
//!
//! The sleeper arms the link by storing its arm word, fences, and polls once more. The waker publishes, fences, and reads
//! that word. So either the sleeper sees the publication, or the waker sees that the link is armed and rings the doorbell.
//! A fence for every message is costly, so the sleeper may pay for both with a barrier that interrupts the waker's CPU.

use std::sync::atomic::{
    Ordering::{Relaxed, SeqCst},
    compiler_fence,
};

use super::Word;

const WANTS_ROOM: u64 = 1;

#[derive(Default)]
pub(crate) struct Sleeper {
    generation: u64,
}

impl Sleeper {
    /// Arms the link. Each arming has a new number, so the waker can ring once for each without writing to this word.
    pub fn announce(&mut self, word: &impl Word, wants_room: bool) {
        self.generation += 1;
        word.store(self.generation << 1 | u64::from(wants_room), Relaxed);
    }

    /// Goes between arming any number of links and the last poll. Pairs with the fence in
    /// [`Waker::must_ring`], or stands in for it through `barrier`.
    pub fn fence<W: Word, R>(barrier: impl FnOnce() -> R) -> R {
        W::fence(SeqCst);
        barrier()
    }

    /// Disarms the link.
    pub fn retract(&self, word: &impl Word) {
        word.store(0, Relaxed);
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
    sleeper_pays: bool,
}

impl Waker {
    /// `sleeper_pays` only if the sleeper's barrier is known to reach this process.
    pub fn new(sleeper_pays: bool) -> Self {
        Self { rung_for: 0, sleeper_pays }
    }

    #[inline(always)]
    pub fn must_ring<W: Word>(&mut self, word: &W, cause: Cause) -> bool {
        if self.sleeper_pays {
            compiler_fence(SeqCst);
        } else {
            W::fence(SeqCst);
        }
        let armed = word.load(Relaxed);
        let must = armed != 0 && armed != self.rung_for && (cause == Cause::Records || armed & WANTS_ROOM != 0);
        if must {
            self.rung_for = armed;
        }
        must
    }
}
