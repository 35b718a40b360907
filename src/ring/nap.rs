//! How one side stops watching a link without missing what the other side does next.
//!
//! The sleeper announces a nap, fences, and looks once more. The waker publishes, fences, and reads the nap word. So
//! either the sleeper sees the publication, or the waker sees the nap and rings. A fence for every message is dear, so
//! the sleeper may pay for both with a barrier that interrupts the waker's CPU.

use std::sync::atomic::{
    Ordering::{Relaxed, SeqCst},
    compiler_fence,
};

use super::Word;

const WANTS_ROOM: u64 = 1;

#[derive(Default)]
pub(crate) struct Sleeper {
    naps: u64,
}

impl Sleeper {
    /// Each nap has a number of its own, so the waker can ring once a nap without writing to the sleeper's word.
    pub fn announce(&mut self, word: &impl Word, wants_room: bool) {
        self.naps += 1;
        word.store(self.naps << 1 | u64::from(wants_room), Relaxed);
    }

    /// Goes between announcing, on any number of links, and the last look. Pairs with the fence in
    /// [`Waker::must_ring`], or stands in for it through `barrier`.
    pub fn fence<W: Word, R>(barrier: impl FnOnce() -> R) -> R {
        W::fence(SeqCst);
        barrier()
    }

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
        let nap = word.load(Relaxed);
        let must = nap != 0 && nap != self.rung_for && (cause == Cause::Records || nap & WANTS_ROOM != 0);
        if must {
            self.rung_for = nap;
        }
        must
    }
}
