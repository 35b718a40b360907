//! A result that a thread of its own will give, so that whoever waits for it can stop waiting.

use crate::lock;
use pyo3::prelude::*;
use std::{
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

const CHECK_SIGNALS_EVERY: Duration = Duration::from_millis(50);

/// What a thread of its own will give.
pub struct Promise<T> {
    state: Mutex<(Option<T>, Option<JoinHandle<()>>)>,
    is_kept: Condvar,
}

impl<T: Send + 'static> Promise<T> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), is_kept: Condvar::new() })
    }

    pub fn start(self: &Arc<Self>, name: &str, work: impl FnOnce() -> T + Send + 'static) -> std::io::Result<()> {
        let (promise, mut state) = (self.clone(), lock(&self.state));
        state.1 = Some(thread::Builder::new().name(name.into()).spawn(move || promise.keep(work()))?);
        Ok(())
    }

    pub fn keep(&self, value: T) {
        lock(&self.state).0 = Some(value);
        self.is_kept.notify_all();
    }

    /// Gives what `take` makes of the value, or `None` at the deadline. The thread has then ended, or goes on.
    pub fn wait<R>(&self, deadline: Instant, take: fn(&mut Option<T>) -> Option<R>) -> Option<R> {
        let left = deadline.saturating_duration_since(Instant::now());
        let waited = self.is_kept.wait_timeout_while(lock(&self.state), left, |state| state.0.is_none());
        let (value, thread) = &mut *waited.unwrap_or_else(PoisonError::into_inner).0;
        let value = take(value)?;
        thread.take().map(JoinHandle::join);
        Some(value)
    }

    /// As [`wait`](Self::wait), without the GIL. A signal handler that raises ends it.
    pub fn wait_for_python<R: Send>(
        &self,
        py: Python<'_>,
        deadline: Option<Instant>,
        take: fn(&mut Option<T>) -> Option<R>,
    ) -> PyResult<Option<R>> {
        loop {
            let next_check = Instant::now() + CHECK_SIGNALS_EVERY;
            let until = deadline.map_or(next_check, |deadline| deadline.min(next_check));
            match py.detach(|| self.wait(until, take)) {
                None if Some(until) != deadline => py.check_signals()?,
                found => return Ok(found),
            }
        }
    }
}
