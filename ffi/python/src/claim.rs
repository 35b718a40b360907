//! A message that a matched probe has taken out of matching.

use std::sync::Mutex;

use nearwire::Message;
use pyo3::prelude::*;

use crate::{
    arguments::Timeout,
    buffer::Buffer,
    endpoint::{Endpoint, Outcome},
    error::invalid,
    front::{Front, block, either, perform},
    lock,
    memory::Room,
    values::Status,
};

#[pyclass(module = "nearwire._native", frozen)]
pub struct Claim {
    endpoint: Py<Endpoint>,
    #[pyo3(get)]
    status: Status,
    message: Mutex<Option<Message>>,
}

impl Claim {
    pub fn new(endpoint: Py<Endpoint>, front: &Front, message: Message) -> Self {
        Self { endpoint, status: front.status(message.status()), message: Some(message).into() }
    }

    fn take(&self) -> PyResult<Message> {
        lock(&self.message).take().ok_or_else(|| invalid("the message has been received or declined already"))
    }
}

#[pymethods]
impl Claim {
    fn recv(&self, py: Python<'_>, timeout: Timeout) -> Outcome {
        let (front, message) = (self.endpoint.get().life.front()?, self.take()?);
        perform!(py, front, timeout, None, |end| end.recv_claimed_buffer(message), |(it, _)| Buffer::private(it)?)
    }

    /// For a blocking endpoint. A buffer that is too short leaves the message claimed.
    fn recv_into(&self, py: Python<'_>, mut buffer: Room, timeout: Timeout) -> PyResult<()> {
        let (front, len, room) = (self.endpoint.get().life.front()?, self.status.status.len(), buffer.0.len());
        if len > room {
            return Err(invalid(format_args!("the message has {len} bytes, and the buffer has room for {room}")));
        }
        let (shared, message) = (front.blocking()?, self.take()?);
        block(py, shared, timeout, |end| {
            end.recv_claimed(message, buffer.as_mut()).map(drop).map_err(|it| front.fault(it))
        })
    }

    fn decline(&self, py: Python<'_>) -> PyResult<()> {
        let (front, message) = (self.endpoint.get().life.front()?, self.take()?);
        front.run(py, || either!(front, |end| end.decline(message)))
    }
}

/// Or it would keep its share of the budget, and its sender waiting.
impl Drop for Claim {
    fn drop(&mut self) {
        let message = lock(&self.message).take();
        if let Some((message, front)) = message.zip(self.endpoint.get().life.front_if_open()) {
            let _ = Python::attach(|py| py.detach(|| either!(front, |end| end.decline(message))));
        }
    }
}
