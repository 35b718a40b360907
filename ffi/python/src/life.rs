//! An endpoint from its opening to its close. The close runs on a thread, so that whoever waits for it can stop waiting.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use nearwire::ErrorKind;
use pyo3::prelude::*;

use crate::{
    arguments::Timeout,
    error::{self, Failure},
    front::{Front, Kind},
    lock, log,
    process::Process,
    promise::Promise,
};

pub struct Life {
    pub process: &'static Process,
    /// Calls hold the front only while they run, so a closed endpoint keeps no descriptor.
    open: Mutex<Option<(Arc<Front>, log::Writer)>>,
    closed: Arc<Promise<Result<(), Failure>>>,
}

impl Life {
    pub fn begin(front: Front, writer: log::Writer) -> Arc<Self> {
        let (process, open) = (Process::current(), Mutex::new(Some((Arc::new(front), writer))));
        let life = Arc::new(Self { process, open, closed: Promise::new() });
        process.add(&life);
        life
    }

    #[inline]
    pub fn front(&self) -> PyResult<Arc<Front>> {
        self.check_not_inherited()?;
        self.front_if_open().ok_or_else(error::closed)
    }

    /// It needs no GIL. `None` also in a forked child.
    #[inline]
    pub fn front_if_open(&self) -> Option<Arc<Front>> {
        if self.process.is_inherited() { None } else { lock(&self.open).as_ref().map(|(front, _)| front.clone()) }
    }

    #[inline]
    pub fn check_not_inherited(&self) -> PyResult<()> {
        let why = "this endpoint belongs to the process that forked this one. Open a new one";
        if self.process.is_inherited() { Err(error::of_kind(ErrorKind::InvalidInput, why)) } else { Ok(()) }
    }

    /// The GIL must not be held.
    pub fn begin_close(self: &Arc<Self>, timeout: Timeout) {
        let Some((front, writer)) = (!self.process.is_inherited()).then(|| lock(&self.open).take()).flatten() else {
            return;
        };
        let (life, parts) = (self.clone(), Arc::new(Mutex::new(Some((front, writer)))));
        let close = move || {
            let (front, writer) = lock(&parts).take().expect("only one thread closes");
            let result = front.close(timeout);
            drop((front, writer));
            life.process.remove(&life);
            result
        };
        if self.closed.start("nearwire-close", close.clone()).is_err() {
            self.closed.keep(close());
        }
    }

    /// How the close has ended, or `None` at the deadline. A forked child has nothing to close.
    pub fn await_close(&self, py: Python<'_>, deadline: Option<Instant>) -> PyResult<Option<Result<(), Failure>>> {
        match self.process.is_inherited() {
            true => Ok(Some(Ok(()))),
            false => self.closed.wait_for_python(py, deadline, |result| result.clone()),
        }
    }

    /// For an endpoint that is garbage. A close that takes long goes on, and the exit waits for it.
    pub fn abandon(self: &Arc<Self>) {
        if let Some(is_async) = self.front_if_open().map(|front| matches!(front.kind, Kind::Async(..))) {
            self.begin_close(Timeout::NONE);
            let patience = Duration::from_millis(if is_async { 20 } else { 1000 });
            self.closed.wait(Instant::now() + patience, |result| result.clone());
        }
    }
}
