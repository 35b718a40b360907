//! Queues the library's `tracing` events for a Python thread, as those that log must not wait for the GIL.

use std::{
    fmt::{self, Write},
    sync::{Condvar, Mutex, PoisonError},
};

use pyo3::prelude::*;
use tracing::{Event, Level, Metadata, Subscriber, field::Field, span};

use crate::{callback::call_in_package, error, lock, process::Process};

const MOST_RECORDS: usize = 4096;
/// The levels of `logging`.
const DEBUG: u8 = 10;
const INFO: u8 = 20;
const WARNING: u8 = 30;
const ERROR: u8 = 40;

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    has_news: Condvar,
}

#[derive(Default)]
struct State {
    records: Vec<(u8, String)>,
    dropped: usize,
    writers: usize,
    has_reader: bool,
}

impl Queue {
    pub fn has_writers(&self) -> bool {
        lock(&self.state).writers > 0
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.has_news.notify_one();
    }
}

/// An endpoint's claim on the thread that reads the queue, which ends with the last.
pub struct Writer(&'static Queue);

impl Writer {
    pub fn new(py: Python<'_>) -> PyResult<Self> {
        let process = Process::current();
        if process.is_left_behind() {
            return Err(error::closed());
        }
        let (writer, mut had_reader) = (Self(&process.log), false);
        writer.0.change(|state| {
            state.writers += 1;
            had_reader = std::mem::replace(&mut state.has_reader, true);
        });
        if !had_reader {
            let started = call_in_package(py, ("nearwire._process", "start_logging"), ());
            started.inspect_err(|_| writer.0.change(|state| state.has_reader = false))?;
        }
        Ok(writer)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.0.change(|state| state.writers -= 1);
    }
}

/// Waits for records. There are none once no endpoint is left, and the reader must then end.
#[pyfunction]
pub fn next_records(py: Python<'_>) -> Vec<(u8, String)> {
    let queue = &Process::current().log;
    py.detach(|| {
        let waited = queue.has_news.wait_while(lock(&queue.state), |it| it.records.is_empty() && it.writers > 0);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        let (mut records, dropped) = (std::mem::take(&mut state.records), std::mem::take(&mut state.dropped));
        records.extend(
            (dropped > 0).then(|| (WARNING, format!("{dropped} lines of the log came too fast, and are lost"))),
        );
        state.has_reader = !records.is_empty();
        records
    })
}

/// The module has a copy of `tracing` to itself, so only a forked child finds a subscriber, which is this one.
pub fn subscribe() {
    let _ = tracing::subscriber::set_global_default(Forwarder);
}

struct Forwarder;

impl Subscriber for Forwarder {
    fn event(&self, event: &Event<'_>) {
        let level = match *event.metadata().level() {
            Level::ERROR => ERROR,
            Level::WARN => WARNING,
            Level::INFO => INFO,
            _ => DEBUG,
        };
        let mut line = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| _ = write!(line, "{value:?}"));
        Process::current().log.change(|state| match state.records.len() {
            MOST_RECORDS => state.dropped += 1,
            _ => state.records.push((level, line)),
        });
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
