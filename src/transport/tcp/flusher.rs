//! Sends a gathered burst whose program has gone off to compute, and the end of a corked one.

use std::{
    sync::{Arc, Mutex, MutexGuard, Weak},
    time::Duration,
};

use super::writer::WriteHalf;
use crate::{lock::lock, sys::Doorbell};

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
    writers: Vec<Weak<WriteHalf>>,
    ticks_left: u32,
}

impl Flusher {
    pub fn new(doorbell: Arc<Doorbell>) -> Self {
        Self { state: Mutex::default(), doorbell }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn watch(&self, writer: &Arc<WriteHalf>) {
        let mut state = self.state();
        if state.writers.last().is_none_or(|last| last.as_ptr() != Arc::as_ptr(writer)) {
            state.writers.push(Arc::downgrade(writer));
        }
        if std::mem::replace(&mut state.ticks_left, TICKS_AFTER_A_BURST) == 0 {
            drop(state);
            self.doorbell.ring();
        }
    }

    /// When the next tick is due. `None` if none is until the doorbell rings.
    pub fn pause(&self) -> Option<Duration> {
        let state = self.state();
        if state.ticks_left > 0 { Some(TICK) } else { (!state.writers.is_empty()).then_some(SLOW_TICK) }
    }

    pub fn tick(&self) {
        let mut writers = {
            let mut state = self.state();
            state.ticks_left = state.ticks_left.saturating_sub(1);
            std::mem::take(&mut state.writers)
        };
        writers.sort_by_key(Weak::as_ptr);
        writers.dedup_by_key(|writer| writer.as_ptr());
        writers.retain(|writer| {
            writer.upgrade().is_some_and(|writer| {
                let mut gathered = writer.lock();
                gathered.push();
                gathered.waiting() > 0 && !gathered.is_broken()
            })
        });
        self.state().writers.append(&mut writers);
    }
}
