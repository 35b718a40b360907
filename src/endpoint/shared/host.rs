//! The relay's threads, as the system provides them.

use std::{
    cell::RefCell,
    os::fd::{AsFd, AsRawFd, RawFd},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, TryLockError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, Thread},
    time::{Duration, Instant},
};

use super::relay::Host;
use crate::{
    Endpoint,
    endpoint::pacer::{Lull, Pace, Pacer},
    log::log,
    sys::{Doorbell, limits},
};

const TURNS_PER_PAUSE: u32 = 64;
/// A follower stays awake this long, since waking it from sleep costs about as much.
const FOLLOWER_PATIENCE: Duration = Duration::from_micros(50);
const SPINS_TO_GIVE_WAY: u32 = 64;
const NAP_WITHOUT_BELL: Duration = Duration::from_millis(2);

thread_local! {
    static PACER: RefCell<Pacer> = RefCell::default();
}

/// Whether this thread's waits have found cores to be short.
#[inline]
pub(super) fn is_crowded() -> bool {
    PACER.with_borrow(Pacer::is_crowded)
}

pub(super) struct System {
    /// The endpoint's descriptor, which lives as long as the relay.
    events: RawFd,
    bell: Option<Doorbell>,
}

impl System {
    pub fn new(endpoint: &Endpoint) -> Self {
        let bell = Doorbell::new().inspect_err(|error| {
            log!(WARN, "a shared endpoint will poll every {NAP_WITHOUT_BELL:?} when idle: {}", limits::explain(error));
        });
        Self { events: endpoint.as_fd().as_raw_fd(), bell: bell.ok() }
    }
}

/// It publishes nothing, as the woken thread takes the lock next. `unpark` makes the flag visible to `park`.
#[derive(Clone)]
pub(super) struct Alarm(Arc<(AtomicBool, Thread)>);

impl PartialEq for Alarm {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

#[derive(Default)]
pub(super) struct Idle(Lull);

impl Host for System {
    type Mutex<T> = Mutex<T>;
    type Guard<'a, T: 'a> = MutexGuard<'a, T>;
    type Alarm = Alarm;
    type Lull = Idle;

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
        mutex.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn alarm() -> Alarm {
        Alarm(Arc::new((AtomicBool::new(false), thread::current())))
    }

    fn raise(alarm: &Alarm) {
        let (is_raised, thread) = &*alarm.0;
        is_raised.store(true, Relaxed);
        thread.unpark();
    }

    fn rest(alarm: &Alarm, deadline: Option<Instant>) {
        let (start, mut lull, mut is_weary) = (Instant::now(), Idle::default(), false);
        while !alarm.0.0.load(Relaxed) {
            let now = Instant::now();
            match deadline.map(|deadline| deadline.saturating_duration_since(now)) {
                Some(Duration::ZERO) => return,
                _ if !is_weary => is_weary = now - start >= FOLLOWER_PATIENCE || Self::pause(&mut lull),
                Some(left) => thread::park_timeout(left),
                None => thread::park(),
            }
        }
    }

    #[inline]
    fn turns_per_pause() -> u32 {
        if is_crowded() { 1 } else { TURNS_PER_PAUSE }
    }

    fn pause(lull: &mut Idle) -> bool {
        matches!(PACER.with_borrow_mut(|pacer| pacer.glance(&mut lull.0)), Pace::Sleep)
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

    fn sleep(&self, until: Option<Instant>) {
        let left = until.map(|until| until.saturating_duration_since(Instant::now()));
        let limit = left.into_iter().chain(self.bell.is_none().then_some(NAP_WITHOUT_BELL)).min();
        let milliseconds = limit.map_or(-1, |limit| limit.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as i32);
        let bell = self.bell.as_ref().map_or(-1, |bell| bell.as_fd().as_raw_fd());
        let mut watched = [self.events, bell].map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
        // SAFETY: the array has that many entries. A failure, such as a signal, is only an early waking.
        unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as libc::nfds_t, milliseconds) };
        if watched[1].revents != 0 {
            self.bell.iter().for_each(Doorbell::clear);
        }
    }

    fn ring(&self) {
        self.bell.iter().for_each(Doorbell::ring);
    }
}
