//! A call that a peer has made.

use std::sync::Mutex;

use nearwire::{Reply, Responder};
use pyo3::{prelude::*, sync::PyOnceLock};

use crate::{
    arguments::number,
    buffer::Buffer,
    callback::call_in_package,
    endpoint::Endpoint,
    error::invalid,
    front::{Front, either},
    lock,
    memory::Memory,
    pieces,
    values::Peer,
};

/// A call or a notification that a peer has made. Answer it once, now or later, from any thread.
///
/// No answer waits for the client. If the call is dropped instead, the client gets a RemoteError.
#[pyclass(module = "nearwire", name = "IncomingCall", frozen)]
pub struct Call {
    endpoint: Py<Endpoint>,
    /// The peer that made it.
    #[pyo3(get)]
    source: Peer,
    /// The number that says what the client wants.
    #[pyo3(get)]
    method: u32,
    /// False for a notification, whose answer goes nowhere.
    #[pyo3(get)]
    expects_reply: bool,
    /// Until Python first asks for them.
    bytes: Mutex<Vec<u8>>,
    data: PyOnceLock<Py<Buffer>>,
    responder: Mutex<Option<Responder>>,
}

impl Call {
    pub fn new(endpoint: Py<Endpoint>, front: &Front, call: nearwire::IncomingCall) -> Self {
        let nearwire::IncomingCall { source, method, payload: bytes, responder, .. } = call;
        let (source, expects_reply, data) = (front.peer(source), responder.expects_reply(), PyOnceLock::new());
        Self { endpoint, source, method, expects_reply, bytes: bytes.into(), data, responder: Some(responder).into() }
    }

    fn answer(&self, py: Python<'_>, reply: Reply<'_>) -> PyResult<()> {
        let front = self.endpoint.get().life.front()?;
        let responder = lock(&self.responder).take().ok_or_else(|| invalid("the call has been answered already"))?;
        front.run(py, || either!(front, |end| end.reply(responder, reply)))
    }
}

#[pymethods]
impl Call {
    /// The bytes that the client gave. `payload.load()` gives the value of a `call_object`.
    #[getter]
    fn payload(&self, py: Python<'_>) -> PyResult<&Py<Buffer>> {
        self.data.get_or_try_init(py, || {
            let bytes = std::mem::take(&mut *lock(&self.bytes));
            Py::new(py, Buffer::from(bytes))
        })
    }

    /// Answers with the bytes of a buffer or a tensor, which is free again when this returns.
    #[pyo3(signature = (data=None))]
    fn reply(&self, py: Python<'_>, mut data: Option<Memory>) -> PyResult<()> {
        self.answer(py, pieces::payload(&mut data).into())
    }

    /// Answers a `call_object`, with anything that can be pickled.
    fn reply_object(&self, py: Python<'_>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.reply(py, Some(call_in_package(py, ("nearwire._objects", "dumps"), (value,))?.extract()?))
    }

    /// Answers with an error. The client's RemoteError has this `code` and `reason`.
    fn reply_error(&self, py: Python<'_>, code: &Bound<'_, PyAny>, reason: &str) -> PyResult<()> {
        self.answer(py, Reply::error(number(code, "a code")?, reason))
    }

    fn __repr__(&self) -> String {
        format!("<nearwire.IncomingCall of method {} from {}>", self.method, self.source.__str__())
    }
}
