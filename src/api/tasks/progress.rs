//! The task that makes progress for an async endpoint, sleeps on its descriptor, and in the end closes it.

use std::{
    future::poll_fn,
    io,
    os::fd::{AsFd, OwnedFd},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::{
    io::{Interest, unix::AsyncFd},
    task,
    time::{Sleep, sleep},
};

use super::{
    closing::Closer,
    hub::{Hub, Locked},
};
use crate::{
    Endpoint,
    engine::{
        pacer::{COST_OF_SLEEP, Idle},
        wait::{self, Waiter},
    },
    sys::{Descriptor, Moment},
};

/// Other tasks run after this many rounds, or after the first that moves anything.
pub(super) const ROUNDS_PER_YIELD: u32 = 8;

/// One pass of the wait loop under the lock. It cannot sleep there, so it only notes that it should.
struct Pass<'a, 'h> {
    state: &'a mut Locked<'h>,
    idle: &'a mut Idle,
    /// Set once the engine is armed, to the time at which the sleep must end.
    sleep_until: Option<Option<Moment>>,
}

impl Waiter for Pass<'_, '_> {
    fn round(&mut self) -> bool {
        self.state.endpoint.engine.progress()
    }

    fn rounds_per_pause(&mut self) -> u32 {
        ROUNDS_PER_YIELD
    }

    fn pause(&mut self, moved: bool, _: Option<Moment>) -> bool {
        if moved | std::mem::take(&mut self.state.was_used) {
            *self.idle = Idle::default();
            return false;
        }
        self.idle.length(Instant::now()) >= COST_OF_SLEEP
    }

    fn sleep(&mut self, mut until: Option<Moment>) {
        if self.state.endpoint.engine.prepare_to_sleep(&mut until) {
            self.sleep_until = Some(until);
        } else {
            *self.idle = Idle::default();
        }
    }

    fn is_interrupted(&mut self) -> bool {
        false
    }
}

/// How a pass has ended.
enum Next {
    Yield,
    Woken,
    Close,
}

pub(super) struct ProgressTask {
    events: AsyncFd<Descriptor<OwnedFd>>,
    timer: Pin<Box<Sleep>>,
}

impl ProgressTask {
    pub fn new(endpoint: &Endpoint) -> io::Result<Self> {
        let descriptor = Descriptor::new(endpoint.as_fd().try_clone_to_owned()?)?;
        // SAFETY: a `Descriptor` keeps its number until it is dropped.
        let events = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?;
        Ok(Self { events, timer: Box::pin(sleep(Duration::ZERO)) })
    }

    pub fn spawn(mut self, hub: Arc<Hub>) {
        let closer = Closer { hub };
        task::spawn(async move {
            self.run(&closer.hub).await;
            task::spawn_blocking(move || drop(closer));
        });
    }

    /// Returns when closing begins.
    async fn run(&mut self, hub: &Hub) {
        let mut idle = Idle::default();
        loop {
            let mut has_passed = false;
            let next = poll_fn(|context| match std::mem::replace(&mut has_passed, true) {
                false => self.pass(hub, &mut idle, context),
                true => Poll::Ready(Next::Woken),
            });
            match next.await {
                Next::Yield => task::yield_now().await,
                Next::Woken => task::coop::consume_budget().await,
                Next::Close => return,
            }
        }
    }

    fn pass(&mut self, hub: &Hub, idle: &mut Idle, context: &mut Context<'_>) -> Poll<Next> {
        let Ok(mut state) = hub.lock_open() else { return Poll::Ready(Next::Close) };
        let mut pass = Pass { state: &mut state, idle, sleep_until: None };
        wait::pass(&mut pass, None, &mut |_| None::<()>);
        let sleep_until = pass.sleep_until;
        state.progress_task = sleep_until.map(|_| context.waker().clone());
        drop(state);
        sleep_until.map_or(Poll::Ready(Next::Yield), |until| self.poll_sleep(until, context).map(|()| Next::Woken))
    }

    fn poll_sleep(&mut self, until: Option<Moment>, context: &mut Context<'_>) -> Poll<()> {
        if let Some(until) = until {
            self.timer.as_mut().reset(tokio::time::Instant::now() + until.left());
            if self.timer.as_mut().poll(context).is_ready() {
                return Poll::Ready(());
            }
        }
        // Tokio hears only of changes, so its readiness may be cleared only when the descriptor is not readable.
        loop {
            let Ok(mut readiness) = ready!(self.events.poll_read_ready(context)) else { return Poll::Pending };
            let polled = poll(&mut [PollFd::new(self.events.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO);
            // After an error, or if the number is no longer the endpoint's, the answer would never change.
            if polled != Ok(1) || !self.events.get_ref().is_intact() {
                readiness.clear_ready();
            }
            if polled != Ok(0) {
                return Poll::Ready(());
            }
        }
    }
}
