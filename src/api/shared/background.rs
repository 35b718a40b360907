//! Background progress: a thread that leads whenever no call does.
//!
//! Handing the lead back and forth at each call would cost every call a wake-up. So once the program uses the endpoint,
//! the thread keeps away for a while, and only then looks whether it is needed. If the program is busy with calls, it only
//! moves what is ready. To wait for more could take the core from the very thread that is about to call.

use std::{sync::Arc, thread, time::Duration};

use super::state::{Purpose, State, Threads};
use crate::{
    Error, ErrorKind, Result,
    sys::{host, limits},
};

const KEEP_AWAY_FOR: Duration = Duration::from_millis(1);
/// The program is busy if it has made this many calls in that time.
const BUSY: u32 = 4;

/// `state` is the group's, under its lock.
pub(super) fn start(group: &Arc<Threads>, state: &mut State) -> Result<()> {
    if state.background.is_none() {
        let group = group.clone();
        let thread = host::spawn_without_signals("nearwire-progress", move || run(&group)).map_err(|error| {
            let message = format!("cannot start background progress: {}", limits::explain_thread_failure(&error));
            Error::new(ErrorKind::System, message).caused_by(&error)
        })?;
        state.background = Some(thread);
    }
    Ok(())
}

fn run(group: &Threads) {
    let mut holds = 0;
    loop {
        if let Some(mut hold) = group.try_hold() {
            if hold.count().wrapping_sub(holds) > BUSY {
                hold.help_out()
            } else {
                hold.stand_in(Purpose::Background)
            }
            if hold.is_background_over() {
                return;
            }
            holds = hold.count();
        }
        thread::park_timeout(KEEP_AWAY_FOR);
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
