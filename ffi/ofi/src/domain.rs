//! A domain's state, and who may use it.

use std::{
    cell::{RefCell, UnsafeCell},
    sync::{
        Arc, Mutex, MutexGuard, TryLockError,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

use nearwire::raw::Backoff;

use crate::{
    sleep::{Doorbell, Sleepers, lock},
    state::State,
};

pub struct Domain {
    state: UnsafeCell<State>,
    /// `None` under `FI_THREAD_DOMAIN`, unless there is a progress thread.
    lock: Option<Mutex<()>>,
    /// How many threads wait for the lock. Like the next, it only tells the progress thread when to stand back.
    contenders: AtomicU32,
    /// Whether the program has made progress itself since this was last taken.
    was_polled: AtomicBool,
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
        let (contenders, was_polled) = Default::default();
        Self { state: UnsafeCell::new(state), lock, contenders, was_polled, sleepers: Sleepers::default(), api_version }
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
        let _guard =
            self.lock.as_ref().map(|mutex| mutex.try_lock().unwrap_or_else(|failed| self.contend(mutex, failed)));
        // SAFETY: see `Sync`. No code in `state` knows the domain, so this is the only reference.
        work(unsafe { &mut *self.state.get() })
    }

    #[cold]
    fn contend<'a>(&self, mutex: &'a Mutex<()>, failed: TryLockError<MutexGuard<'a, ()>>) -> MutexGuard<'a, ()> {
        if let TryLockError::Poisoned(poisoned) = failed {
            return poisoned.into_inner();
        }
        self.contenders.fetch_add(1, Relaxed);
        let guard = lock(mutex);
        self.contenders.fetch_sub(1, Relaxed);
        guard
    }

    pub fn is_contended(&self) -> bool {
        self.contenders.load(Relaxed) != 0
    }

    #[inline(always)]
    pub fn note_poll(&self) {
        self.was_polled.store(true, Relaxed);
    }

    pub fn was_polled(&self) -> bool {
        self.was_polled.load(Relaxed)
    }

    pub fn take_polled(&self) -> bool {
        self.was_polled.swap(false, Relaxed)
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
        self.note_poll();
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
