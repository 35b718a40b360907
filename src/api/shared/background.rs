//! Background progress: a thread that leads whenever no call does.
//!
//! Handing the lead back and forth at each call would cost every call a wake-up. So once the program uses the endpoint,
//! the thread keeps away for a while, and only then looks whether it is needed. If the program is busy with calls, it only
//! moves what is ready. To wait for more could take the core from the very thread that is about to call.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use super::state::{Purpose, State, Threads};
use crate::{
    Error, ErrorKind, Result,
    sys::{host, limits},
};

const KEEP_AWAY_FOR: Duration = Duration::from_millis(1);
/// The program is busy if it has made this many calls since the last look.
const BUSY: u32 = 4;
/// Blocking calls leave nothing to move, and each look costs them some microseconds where no core is free.
const KEEP_FAR_AWAY_FOR: Duration = Duration::from_millis(4);

/// How long the thread keeps away. It is only a hint.
#[derive(Default)]
pub(super) struct Distance(AtomicU8);

impl Distance {
    /// An operation may have been started since the thread's last look.
    const WANTED: u8 = 0;
    const NEAR: u8 = 1;
    const FAR: u8 = 2;

    /// For a call that may leave an operation under way.
    #[inline]
    pub fn call_back(&self, state: &State) {
        if self.0.load(Relaxed) != Self::WANTED && self.0.swap(Self::WANTED, Relaxed) == Self::FAR {
            state.background.iter().for_each(|thread| thread.thread().unpark());
        }
    }

    fn next_pause(&self, is_busy: bool) -> Duration {
        let is_far = self.0.swap(Self::NEAR, Relaxed) != Self::WANTED
            && is_busy
            && self.0.compare_exchange(Self::NEAR, Self::FAR, Relaxed, Relaxed).is_ok();
        if is_far { KEEP_FAR_AWAY_FOR } else { KEEP_AWAY_FOR }
    }
}

/// `state` is the group's, under its lock.
pub(super) fn start(group: &Arc<Threads>, distance: &Arc<Distance>, state: &mut State) -> Result<()> {
    if state.background.is_none() {
        let (group, distance) = (group.clone(), distance.clone());
        let thread =
            host::spawn_without_signals("nearwire-progress", move || run(&group, &distance)).map_err(|error| {
                let message = format!("cannot start background progress: {}", limits::explain_thread_failure(&error));
                Error::new(ErrorKind::System, message).caused_by(&error)
            })?;
        state.background = Some(thread);
    }
    Ok(())
}

fn run(group: &Threads, distance: &Distance) {
    let mut holds = 0;
    loop {
        let mut is_busy = true;
        if let Some(mut hold) = group.try_hold() {
            is_busy = hold.count().wrapping_sub(holds) > BUSY || hold.is_driven();
            if is_busy {
                hold.help_out()
            } else {
                hold.stand_in(Purpose::Background)
            }
            if hold.is_background_over() {
                return;
            }
            holds = hold.count();
        }
        thread::park_timeout(distance.next_pause(is_busy));
    }
}

/// Ends the thread, if there is one. The caller must not have the lock.
pub(super) fn stop(group: &Threads) {
    let thread = group.hold_unless_seized().and_then(|mut hold| hold.background.take());
    if let Some(thread) = thread {
        thread.thread().unpark();
        // A panic there has been printed, and has left the endpoint whole.
        let _ = thread.join();
    }
}
