//! Queues the library's `tracing` events for a Python thread, as those that log must not wait for the GIL.

use std::sync::{Condvar, Mutex, PoisonError};

use nearwire::{internals::log::forward_to, raw::Severity};
use pyo3::prelude::*;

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

pub fn subscribe() {
    forward_to(|severity, line| {
        let level = match severity {
            Severity::Error => ERROR,
            Severity::Warn => WARNING,
            Severity::Info => INFO,
            _ => DEBUG,
        };
        Process::current().log.change(|state| match state.records.len() {
            MOST_RECORDS => state.dropped += 1,
            _ => state.records.push((level, line)),
        });
    });
}
