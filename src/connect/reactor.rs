//! Runs the background thread's tasks, so that each handshake can be written as a sequence of steps.
//!
//! A task is polled again when any descriptor that it watches changes, or when its earliest deadline passes. So every
//! wait is a loop that tries its operation first, and early wake-ups are harmless.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeSet, HashMap, VecDeque},
    future::poll_fn,
    io,
    os::fd::AsFd,
    pin::Pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use crate::sys::{Doorbell, Interest, Moment, Poller, Socket};

pub(super) type TaskId = u64;
pub(super) type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

struct Task {
    future: Boxed<'static, ()>,
    wake_at: Option<Moment>,
}

pub(super) struct Reactor {
    poller: Poller,
    tasks: RefCell<HashMap<TaskId, Task>>,
    timers: RefCell<BTreeSet<(Moment, TaskId)>>,
    /// With each task, whether a descriptor woke it.
    ready: RefCell<VecDeque<(TaskId, bool)>>,
    last_id: Cell<TaskId>,
    running: Cell<(TaskId, bool)>,
    wake_running_at: Cell<Option<Moment>>,
}

impl Reactor {
    pub fn new(poller: Poller) -> Self {
        let (tasks, timers, ready, last_id, running, wake_running_at) = Default::default();
        Self { poller, tasks, timers, ready, last_id, running, wake_running_at }
    }

    pub fn spawn(&self, future: impl Future<Output = ()> + 'static) -> TaskId {
        let id = self.last_id.get() + 1;
        self.last_id.set(id);
        self.tasks.borrow_mut().insert(id, Task { future: Box::pin(future), wake_at: None });
        self.ready.borrow_mut().push_back((id, false));
        id
    }

    /// Drops a task other than the running one.
    pub fn cancel(&self, id: TaskId) {
        drop(self.take(id));
    }

    /// Has a task look again at whatever it waits for.
    pub fn wake(&self, id: TaskId) {
        self.ready.borrow_mut().push_back((id, false));
    }

    pub fn cancel_all(&self) {
        drop(self.tasks.take());
    }

    pub fn running(&self) -> TaskId {
        self.running.get().0
    }

    /// Wakes the running task on changes of `fd`, until that is closed or forgotten.
    pub fn watch(&self, fd: impl AsFd, interest: Interest) -> io::Result<()> {
        self.poller.add(fd, self.running(), interest)
    }

    /// As [`watch`](Self::watch). The kernel may be short of memory or of watches for a while, so this tries for `patience`.
    pub async fn watch_within(&self, socket: &Socket, interest: Interest, patience: Duration) -> io::Result<()> {
        let (give_up, mut backoff) = (Moment::now() + patience, Backoff::new());
        loop {
            match self.watch(socket, interest) {
                Err(error)
                    if matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::ENOSPC)) && !give_up.has_passed() =>
                {
                    backoff.wait(self).await;
                }
                watched => return watched,
            }
        }
    }

    pub fn forget(&self, socket: &Socket) {
        if socket.is_intact() {
            self.poller.remove(socket);
        }
    }

    pub fn forget_doorbell(&self, doorbell: &Doorbell) {
        self.poller.remove(doorbell);
    }

    /// Lets other tasks run, until a watched descriptor changes or at most until `deadline`. True for a descriptor.
    pub async fn pause(&self, deadline: Option<Moment>) -> bool {
        self.wake_running_at.set([self.wake_running_at.get(), deadline].into_iter().flatten().min());
        let mut paused = false;
        poll_fn(|_| if std::mem::replace(&mut paused, true) { Poll::Ready(()) } else { Poll::Pending }).await;
        self.running.get().1
    }

    pub async fn sleep(&self, duration: Duration) {
        let until = Moment::now() + duration;
        while !until.has_passed() {
            self.pause(Some(until)).await;
        }
    }

    /// Waits for something to happen, and runs the tasks that it concerns.
    pub fn turn(&self) -> io::Result<()> {
        let next_timer = self.timers.borrow().first().map_or(Duration::MAX, |(at, _)| at.left());
        let timeout = if self.ready.borrow().is_empty() { next_timer } else { Duration::ZERO };
        let woken = self.poller.wait(timeout)?.map(|id| (id, true));
        let now = Moment::now();
        let mut ready = self.ready.take();
        ready.extend(woken);
        ready.extend(self.timers.borrow().iter().take_while(|(at, _)| *at <= now).map(|&(_, id)| (id, false)));
        ready.into_iter().for_each(|(id, by_descriptor)| self.run(id, by_descriptor));
        Ok(())
    }

    fn run(&self, id: TaskId, by_descriptor: bool) {
        let Some(mut task) = self.take(id) else { return };
        self.running.set((id, by_descriptor));
        let outcome = step(&mut task.future);
        task.wake_at = self.wake_running_at.take();
        if outcome.is_pending() {
            self.timers.borrow_mut().extend(task.wake_at.map(|at| (at, id)));
            self.tasks.borrow_mut().insert(id, task);
        }
    }

    fn take(&self, id: TaskId) -> Option<Task> {
        let task = self.tasks.borrow_mut().remove(&id)?;
        if let Some(at) = task.wake_at {
            self.timers.borrow_mut().remove(&(at, id));
        }
        Some(task)
    }
}

/// Runs a future of the running task's for a step. What it waits for wakes that task.
pub(super) fn step<T>(future: &mut Boxed<'_, T>) -> Poll<T> {
    future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
}

/// The result of whichever ends first.
pub(super) async fn either<T>(mut first: Boxed<'_, T>, mut second: Boxed<'_, T>) -> T {
    poll_fn(|_| if let Poll::Ready(result) = step(&mut first) { Poll::Ready(result) } else { step(&mut second) }).await
}

/// The first success, or if all fail, every failure.
pub(super) async fn race<T, E>(mut runners: Vec<Boxed<'_, Result<T, E>>>) -> Result<T, Vec<E>> {
    let mut failures = Vec::new();
    poll_fn(|_| {
        let mut next = 0;
        while let Some(runner) = runners.get_mut(next) {
            match step(runner) {
                Poll::Pending => next += 1,
                Poll::Ready(Ok(winner)) => return Poll::Ready(Ok(winner)),
                Poll::Ready(Err(failure)) => {
                    failures.push(failure);
                    drop(runners.remove(next));
                }
            }
        }
        if runners.is_empty() { Poll::Ready(Err(std::mem::take(&mut failures))) } else { Poll::Pending }
    })
    .await
}

/// Waits that grow, with jitter so that many diallers do not all retry at once.
pub(super) struct Backoff(Duration);

impl Backoff {
    const SHORTEST: Duration = Duration::from_millis(1);
    const LONGEST: Duration = Duration::from_millis(500);

    pub fn new() -> Self {
        Self(Self::SHORTEST)
    }

    /// For a caller that keeps only the time that it has waited. Each pause doubles that.
    pub fn pause_after(waited: Duration) -> Duration {
        waited.clamp(Self::SHORTEST, Self::LONGEST)
    }

    pub async fn wait(&mut self, reactor: &Reactor) {
        let [jitter] = crate::sys::host::random().unwrap_or_default();
        reactor.sleep(self.0.mul_f32(0.5 + f32::from(jitter) / 256.0)).await;
        self.0 = (2 * self.0).min(Self::LONGEST);
    }
}
