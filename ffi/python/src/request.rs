//! Operations that a blocking endpoint starts now, and that the program waits for later.

use std::sync::{Arc, Mutex, OnceLock};

use nearwire::{ErrorKind, Finished, SharedEndpoint, internals::binding};
use pyo3::{IntoPyObjectExt, prelude::*};

use crate::{
    arguments::Timeout,
    buffer::Buffer,
    endpoint::{Endpoint, Outcome},
    error::invalid,
    front::{Fault, Front, block},
    lock,
};

/// What a request gives if it succeeds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Yield {
    Nothing,
    Status,
    Message,
    Reply,
}

#[derive(IntoPyObject)]
enum Value {
    Status(crate::values::Status),
    Message((Buffer, crate::values::Status)),
    Reply(Buffer),
}

#[pyclass(module = "nearwire._native", frozen)]
pub struct Request {
    endpoint: Py<Endpoint>,
    /// Its own handle, since a request can be collected once the endpoint has closed.
    front: Arc<Front>,
    id: nearwire::Request,
    yields: Yield,
    /// From its collection until it has become `outcome`.
    finished: Mutex<Option<Finished>>,
    /// Not an exception, whose traceback would hold this request where the garbage collector cannot see that.
    outcome: OnceLock<Result<Py<PyAny>, Fault>>,
}

/// Keeps a request that `wait_next` has collected for whoever waits for that.
pub fn keep_stray(front: &Front, finished: Finished) {
    let mut strays = lock(&front.strays);
    if strays.remove(&finished.request).is_none() {
        strays.insert(finished.request, Some(finished));
    }
}

impl Request {
    pub fn start(
        endpoint: &Bound<'_, Endpoint>,
        yields: Yield,
        start: impl FnOnce(&mut nearwire::Endpoint) -> nearwire::Request + Send,
    ) -> PyResult<Self> {
        let front = endpoint.get().life.front()?;
        let shared = front.blocking()?;
        let id = front.run(endpoint.py(), || shared.try_with(start))?;
        let (finished, outcome) = Default::default();
        Ok(Self { endpoint: endpoint.clone().unbind(), front, id, yields, finished, outcome })
    }

    fn shared(&self) -> PyResult<&SharedEndpoint> {
        self.endpoint.get().life.check_not_inherited().and_then(|()| self.front.blocking())
    }

    /// True once the request has ended. Another thread may have collected it, and not yet have said so.
    fn collect(&self, endpoint: &mut nearwire::Endpoint) -> bool {
        match binding::collect_owned(endpoint, binding::id_of(self.id)) {
            Ok(None) => return false,
            Ok(finished) => *lock(&self.finished) = finished,
            Err(_) => {}
        }
        true
    }

    /// The request has ended.
    fn settle(&self, py: Python<'_>) -> &Result<Py<PyAny>, Fault> {
        loop {
            if let Some(outcome) = self.outcome.get() {
                return outcome;
            }
            let value = py.detach(|| {
                let finished = lock(&self.finished).take();
                let finished = finished.or_else(|| lock(&self.front.strays).remove(&self.id).flatten());
                finished.map(|finished| self.value_of(finished)).or_else(|| {
                    std::thread::yield_now();
                    None
                })
            });
            if let Some(value) = value {
                let _ = self.outcome.set(value.and_then(|value| Ok(value.into_py_any(py)?)));
            }
        }
    }

    fn value_of(&self, mut finished: Finished) -> Result<Option<Value>, Fault> {
        let status = self.front.status(finished.result.clone().map_err(|error| self.front.fault(error))?);
        Ok(match self.yields {
            Yield::Nothing => None,
            Yield::Status => Some(Value::Status(status)),
            Yield::Reply => Some(Value::Reply(finished.buffer.into())),
            Yield::Message => {
                let buffer = finished.take_shared().map_or_else(|| Ok(finished.buffer.into()), Buffer::private);
                Some(Value::Message((buffer?, status)))
            }
        })
    }
}

#[pymethods]
impl Request {
    /// For its `repr`, which must not wait for the lock.
    #[getter]
    fn operation(&self) -> String {
        let what = match self.yields {
            Yield::Nothing => "a send or a collective",
            Yield::Status | Yield::Message => "a receive",
            Yield::Reply => "a call",
        };
        format!("{what}{}", if self.outcome.get().is_some() { ", done" } else { "" })
    }

    fn wait(&self, py: Python<'_>, timeout: Timeout) -> Outcome {
        if self.outcome.get().is_none() {
            block(py, self.shared()?, timeout, |end| {
                match end.wait(self.id) {
                    Ok(finished) => *lock(&self.finished) = Some(finished),
                    // It has been collected.
                    Err(error) if error.kind() == ErrorKind::InvalidInput => {}
                    Err(error) => return Err(self.front.fault(error)),
                }
                Ok(())
            })?;
        }
        self.settle(py).as_ref().map(|value| value.clone_ref(py)).map_err(|fault| fault.exception(py))
    }

    fn done(&self, py: Python<'_>) -> PyResult<bool> {
        if self.outcome.get().is_none() {
            let shared = self.shared()?;
            let look = |end: &mut nearwire::Endpoint| self.collect(end) || (end.progress() && self.collect(end));
            if py.detach(|| shared.with(look)) {
                self.settle(py);
            }
        }
        Ok(self.outcome.get().is_some())
    }

    fn cancel(&self, py: Python<'_>) -> PyResult<()> {
        let shared = self.shared()?;
        py.detach(|| shared.with(|end| end.cancel(self.id)));
        Ok(())
    }
}

/// A receive that nobody can collect is withdrawn. Anything else goes on.
impl Drop for Request {
    fn drop(&mut self) {
        if self.outcome.get().is_some()
            || lock(&self.finished).is_some()
            || self.endpoint.get().life.process.is_inherited()
        {
            return;
        }
        let (front, id, is_receive) = (&self.front, self.id, matches!(self.yields, Yield::Status | Yield::Message));
        let Ok(shared) = front.blocking() else { return };
        let forget = |end: &mut nearwire::Endpoint| {
            if is_receive {
                end.cancel(id);
            }
            end.forget(id)
        };
        Python::attach(|py| {
            py.detach(|| {
                if !shared.with(forget) {
                    let mut strays = lock(&front.strays);
                    strays.remove(&id).or_else(|| strays.insert(id, None));
                }
            });
        });
    }
}

/// The place of a request that has ended.
#[pyfunction]
pub fn wait_any(py: Python<'_>, requests: Vec<Py<Request>>, timeout: Timeout) -> PyResult<usize> {
    let first = requests.first().ok_or_else(|| invalid("there is no request to wait for"))?.get();
    if requests.iter().any(|request| !Arc::ptr_eq(&request.get().front, &first.front)) {
        return Err(invalid("the requests belong to different endpoints"));
    }
    block(py, first.shared()?, timeout, |end| {
        let found = end.wait_for(|end| requests.iter().position(|request| request.get().collect(end)));
        found.map_err(|error| match error.kind() {
            ErrorKind::TimedOut => Fault::Late("any of the requests"),
            _ => first.front.fault(error),
        })
    })
}
