//! The [leader's and followers'](super::leader) locks and wake-ups, as the system provides them.

use std::{
    cell::RefCell,
    sync::{
        Arc, Mutex, MutexGuard, TryLockError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, Thread},
    time::{Duration, Instant},
};

use super::{
    leader::Threads,
    pacer::{COST_OF_SLEEP, Idle, Pacer},
};
use crate::{
    connect::Common,
    lock::lock,
    log::log,
    sys::{
        Doorbell, Moment, limits,
        poller::{SLEEP_WHEN_BLIND, sleep_on},
    },
};

const SPINS_TO_GIVE_WAY: u32 = 64;

thread_local! {
    static PACER: RefCell<Pacer> = RefCell::default();
}

/// Whether this thread's waits have found cores to be short.
#[inline]
pub(crate) fn is_oversubscribed() -> bool {
    PACER.with_borrow(Pacer::is_oversubscribed)
}

pub(crate) struct SystemThreads {
    common: Arc<Common>,
    doorbell: Option<Doorbell>,
}

impl SystemThreads {
    pub fn new(common: Arc<Common>) -> Self {
        let doorbell = Doorbell::new().inspect_err(|error| {
            log!(WARN, "a shared endpoint will poll every {SLEEP_WHEN_BLIND:?} when idle: {}", limits::explain(error));
        });
        Self { common, doorbell: doorbell.ok() }
    }
}

/// It publishes nothing, as the woken thread takes the lock next. `unpark` makes the flag visible to `park`.
#[derive(Clone)]
pub(crate) struct Alarm(Arc<(AtomicBool, Thread)>);

impl PartialEq for Alarm {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Threads for SystemThreads {
    type Mutex<T> = Mutex<T>;
    type Guard<'a, T: 'a> = MutexGuard<'a, T>;
    type Alarm = Alarm;
    type Idle = Idle;

    fn mutex<T>(value: T) -> Mutex<T> {
        Mutex::new(value)
    }

    /// A caller's panic comes between calls on the endpoint and leaves it whole, so poison means nothing here.
    #[inline]
    fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
        match mutex.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        lock(mutex)
    }

    fn alarm() -> Alarm {
        Alarm(Arc::new((AtomicBool::new(false), thread::current())))
    }

    fn raise(alarm: &Alarm) {
        let (is_raised, thread) = &*alarm.0;
        is_raised.store(true, Relaxed);
        thread.unpark();
    }

    fn rest(alarm: &Alarm, deadline: Option<Moment>, is_stand_in: bool) {
        let (start, mut idle, mut is_time_to_park) = (Instant::now(), Idle::default(), is_stand_in);
        while !alarm.0.0.load(Relaxed) {
            let now = Instant::now();
            match deadline.map(Moment::left) {
                Some(Duration::ZERO) => return,
                _ if !is_time_to_park => {
                    is_time_to_park = now - start >= COST_OF_SLEEP || Self::pause(&mut idle, false)
                }
                Some(left) => thread::park_timeout(left),
                None => thread::park(),
            }
        }
    }

    #[inline]
    fn rounds_per_pause() -> u32 {
        PACER.with_borrow(|pacer| pacer.rounds_per_pause(&Idle::default()))
    }

    fn pause(idle: &mut Idle, is_stand_in: bool) -> bool {
        if is_stand_in {
            idle.length(Instant::now()) >= COST_OF_SLEEP
        } else {
            PACER.with_borrow_mut(|pacer| pacer.pause(idle))
        }
    }

    fn put_off_sleep(idle: &mut Idle, long_bytes: usize) -> bool {
        PACER.with_borrow(|pacer| pacer.put_off_sleep(idle, long_bytes))
    }

    fn give_way(is_wanted: impl Fn() -> bool) {
        for _ in 0..SPINS_TO_GIVE_WAY {
            if !is_wanted() {
                return;
            }
            std::hint::spin_loop();
        }
        thread::yield_now();
    }

    fn sleep(&self, until: Option<Moment>) {
        let doorbell = self.doorbell.as_ref().map_or(-1, Doorbell::descriptor);
        let until = until.into_iter().chain((doorbell < 0).then(|| Moment::now() + SLEEP_WHEN_BLIND)).min();
        sleep_on(&[self.common.sleepers_descriptor(), doorbell], until);
        self.doorbell.iter().for_each(Doorbell::clear);
    }

    fn ring(&self) {
        self.doorbell.iter().for_each(Doorbell::ring);
    }
}
