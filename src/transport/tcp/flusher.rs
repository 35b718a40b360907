//! Sends a gathered burst whose program has gone off to compute.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use super::outlet::Outlet;
use crate::sys::Doorbell;

const TICK: Duration = Duration::from_millis(1);
/// For sockets that are full.
const SLOW_TICK: Duration = Duration::from_millis(20);
/// The ticks go on for a while after a burst, so that the next one costs no system call to start them.
const TICKS_AFTER_A_BURST: u32 = 8;

pub(crate) struct Flusher {
    state: Mutex<State>,
    /// Wakes the thread that calls [`tick`](Self::tick).
    doorbell: Arc<Doorbell>,
}

#[derive(Default)]
struct State {
    outlets: Vec<Weak<Outlet>>,
    ticks_left: u32,
}

impl Flusher {
    pub fn new(doorbell: Arc<Doorbell>) -> Self {
        Self { state: Mutex::default(), doorbell }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn watch(&self, outlet: &Arc<Outlet>) {
        let mut state = self.state();
        if state.outlets.last().is_none_or(|last| last.as_ptr() != Arc::as_ptr(outlet)) {
            state.outlets.push(Arc::downgrade(outlet));
        }
        if std::mem::replace(&mut state.ticks_left, TICKS_AFTER_A_BURST) == 0 {
            drop(state);
            self.doorbell.ring();
        }
    }

    /// When the next tick is due. `None` if none is until the bell rings.
    pub fn pause(&self) -> Option<Duration> {
        let state = self.state();
        if state.ticks_left > 0 { Some(TICK) } else { (!state.outlets.is_empty()).then_some(SLOW_TICK) }
    }

    pub fn tick(&self) {
        let mut outlets = {
            let mut state = self.state();
            state.ticks_left = state.ticks_left.saturating_sub(1);
            std::mem::take(&mut state.outlets)
        };
        outlets.sort_by_key(Weak::as_ptr);
        outlets.dedup_by_key(|outlet| outlet.as_ptr());
        outlets.retain(|outlet| {
            outlet.upgrade().is_some_and(|outlet| {
                let mut gathered = outlet.lock();
                gathered.write();
                gathered.waiting() > 0 && !gathered.is_broken()
            })
        });
        self.state().outlets.append(&mut outlets);
    }
}
