//! A domain's state, and who may use it.

use std::{
    cell::{RefCell, UnsafeCell},
    sync::{Arc, Mutex},
};

use nearwire::raw::Backoff;

use crate::{
    sleep::{Doorbell, Sleepers, lock},
    state::State,
};

pub struct Domain {
    state: UnsafeCell<State>,
    /// `None` under `FI_THREAD_DOMAIN`.
    lock: Option<Mutex<()>>,
    pub sleepers: Sleepers,
    /// The version of libfabric that the program was written for.
    pub api_version: u32,
}

// SAFETY: the state is reached under the lock, or as the caller of `new` promised.
unsafe impl Sync for Domain {}

impl Domain {
    /// # Safety
    /// Unless it `is_locked`, one thread at a time may use the domain.
    pub unsafe fn new(state: State, is_locked: bool, api_version: u32) -> Self {
        let lock = is_locked.then(Mutex::default);
        Self { state: UnsafeCell::new(state), lock, sleepers: Sleepers::default(), api_version }
    }

    /// Runs `work`, which must not block or come back here. Any use disarms the endpoints, so sleepers are woken.
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut State) -> R) -> R {
        self.without_waking(
            #[inline(always)]
            |state| {
                self.wake_sleepers(state);
                work(state)
            },
        )
    }

    #[inline(always)]
    pub fn without_waking<R>(&self, work: impl FnOnce(&mut State) -> R) -> R {
        let _guard = self.lock.as_ref().map(lock);
        // SAFETY: see `Sync`. No code in `state` knows the domain, so this is the only reference.
        work(unsafe { &mut *self.state.get() })
    }

    /// Has the next use of the domain ring this doorbell.
    pub fn add_sleeper(&self, state: &mut State, doorbell: &Arc<Doorbell>) {
        state.has_sleepers = true;
        self.sleepers.add(doorbell);
    }

    #[inline(always)]
    pub fn wake_sleepers(&self, state: &mut State) {
        if state.has_sleepers {
            state.has_sleepers = false;
            self.sleepers.wake();
        }
    }

    /// As [`with`](Self::with), for a call that programs spin on. It yields the core when such calls find nothing.
    #[inline(always)]
    pub fn poll<R>(&self, work: impl FnOnce(&mut State) -> R) -> R {
        let (result, is_idle) = self.with(
            #[inline(always)]
            |state| (work(state), state.has_idled()),
        );
        if is_idle {
            self.give_way();
        }
        result
    }

    #[cold]
    pub fn give_way(&self) {
        thread_local!(static BACKOFF: RefCell<Backoff> = RefCell::default());
        BACKOFF.with_borrow_mut(|backoff| {
            backoff.give_way();
            self.without_waking(|state| state.pace_by(backoff));
        });
    }
}
