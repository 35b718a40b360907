//! Closing an async endpoint, which blocks a thread.

use super::{
    hub::{Hub, Locked},
    progress::ROUNDS_PER_YIELD,
};
use crate::{
    engine::{
        Engine, close,
        driver::{Driver, Goal, HasEngine},
        wait::{self, Stop, Waiter},
    },
    sys::{Moment, poller::sleep_on},
};
use std::{sync::Arc, time::Duration};

/// A close sleeps this long at a time. Futures that are dropped meanwhile use the engine, and cannot wake it.
const CLOSING_SLEEP: Duration = Duration::from_millis(1);

/// Closes the endpoint when dropped, which blocks. So that also happens if the runtime ends first, and drops its tasks.
pub(super) struct Closer {
    pub hub: Arc<Hub>,
}

impl Drop for Closer {
    fn drop(&mut self) {
        self.hub.begin_close(None);
        let Ok(mut state) = self.hub.lock() else { return };
        let Some(deadline) = state.close_by.take() else { return };
        let mut closing = Closing { hub: &self.hub, state: Some(state) };
        let result = close::finish(&mut closing, deadline);
        let state = &mut **closing.state.as_mut().expect("the lock is held");
        state.closed = Some(result);
        state.due.extend(state.closers.drain().map(|(_, waker)| waker));
    }
}

/// The closing thread's hold on the engine. It lets go between rounds, so that futures get their outcomes.
struct Closing<'h> {
    hub: &'h Hub,
    state: Option<Locked<'h>>,
}

impl HasEngine for Closing<'_> {
    fn engine(&mut self) -> &mut Engine {
        &mut self.state.as_mut().expect("the lock is held").endpoint.engine
    }
}

impl Driver for Closing<'_> {
    fn wait<T>(
        &mut self,
        _: Goal,
        deadline: Option<Moment>,
        mut look: impl FnMut(&mut Engine) -> Option<T>,
    ) -> Result<T, Stop> {
        wait::wait(self, deadline, |closing| look(closing.engine()))
    }
}

impl Closing<'_> {
    fn unlocked(&mut self, pass_time: impl FnOnce()) {
        self.state = None;
        pass_time();
        self.state = self.hub.lock().ok();
    }
}

impl Waiter for Closing<'_> {
    fn round(&mut self) -> bool {
        self.engine().progress()
    }

    fn rounds_per_pause(&mut self) -> u32 {
        ROUNDS_PER_YIELD
    }

    fn pause(&mut self, moved: bool, _: Option<Moment>) -> bool {
        self.unlocked(std::thread::yield_now);
        !moved
    }

    fn sleep(&mut self, _: Option<Moment>) {
        if self.engine().prepare_to_sleep(&mut None) {
            let events = self.engine().common().sleepers_descriptor();
            self.unlocked(|| _ = sleep_on(&[events], Moment::after(CLOSING_SLEEP)));
        }
    }

    fn is_interrupted(&mut self) -> bool {
        false
    }
}
