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

use super::state::Hub;
use crate::Endpoint;

/// The driver stays awake this long after anything has happened, since sleeping and waking cost about as much.
const LINGER: Duration = Duration::from_micros(50);
/// It lets other tasks run after this many rounds, or after the first that moves anything.
const ROUNDS_PER_YIELD: usize = 8;

pub(super) struct Driver {
    events: AsyncFd<OwnedFd>,
    timer: Pin<Box<Sleep>>,
}

impl Driver {
    pub fn new(endpoint: &Endpoint) -> io::Result<Self> {
        let descriptor = endpoint.as_fd().try_clone_to_owned()?;
        // SAFETY: an `OwnedFd` stays open, and the same, until it is dropped.
        let events = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?;
        Ok(Self { events, timer: Box::pin(sleep(Duration::ZERO)) })
    }

    pub fn spawn(mut self, hub: Arc<Hub>) {
        let closer = Closer(hub);
        task::spawn(async move {
            self.run(&closer.0).await;
            task::spawn_blocking(move || drop(closer));
        });
    }

    /// Returns when closing begins.
    async fn run(&mut self, hub: &Hub) -> Option<()> {
        let mut busy_at = Instant::now();
        loop {
            let was_busy = {
                let mut state = hub.lock();
                let moved = state.progress(|endpoint| (0..ROUNDS_PER_YIELD).any(|_| endpoint.progress())).ok()?;
                moved | std::mem::take(&mut state.was_used)
            };
            if was_busy {
                busy_at = Instant::now();
            } else if busy_at.elapsed() >= LINGER {
                let mut has_tried = false;
                poll_fn(|context| match std::mem::replace(&mut has_tried, true) {
                    false => self.fall_asleep(hub, context),
                    true => Poll::Ready(()),
                })
                .await;
                if hub.lock().driver.take().is_none() {
                    // A future has woken it, or it did not sleep. Either way something is under way.
                    busy_at = Instant::now();
                }
                task::coop::consume_budget().await;
                continue;
            }
            task::yield_now().await;
        }
    }

    fn fall_asleep(&mut self, hub: &Hub, context: &mut Context<'_>) -> Poll<()> {
        let mut state = hub.lock();
        let Ok(Some(limit)) = state.drive(arm) else { return Poll::Ready(()) };
        state.driver = Some(context.waker().clone());
        drop(state);
        if let Some(limit) = limit {
            self.timer.as_mut().reset(tokio::time::Instant::now() + limit);
            if self.timer.as_mut().poll(context).is_ready() {
                return Poll::Ready(());
            }
        }
        // Tokio hears only of changes, so its readiness may be cleared only when the descriptor is not readable.
        loop {
            let Ok(mut readiness) = ready!(self.events.poll_read_ready(context)) else { return Poll::Pending };
            if poll(&mut [PollFd::new(self.events.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) != Ok(0) {
                return Poll::Ready(());
            }
            readiness.clear_ready();
        }
    }
}

fn arm(endpoint: &mut Endpoint) -> Option<Option<Duration>> {
    let limit = endpoint.prepare_to_sleep();
    endpoint.moves = endpoint.moves.wrapping_add(limit.is_none().into());
    limit
}

/// Closes the endpoint when dropped, which blocks. So that also happens if the runtime ends first, and drops its tasks.
struct Closer(Arc<Hub>);

impl Drop for Closer {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.begin_close(None);
        let Some((mut endpoint, deadline)) = state.to_close.take() else { return };
        drop(state);
        let result = endpoint.close_by(deadline);
        self.0.lock().finish_close(&mut endpoint, result);
    }
}
