//! nearwire's errors as the exceptions of `nearwire._errors`.

use std::fmt::Display;

use nearwire::ErrorKind;
use pyo3::{exceptions::PySystemExit, prelude::*, types::PyTuple};

use crate::{
    callback::call_in_package,
    process::Process,
    values::{Peer, Status},
};

/// An error and the peer that it names, which takes the endpoint to look up.
#[derive(Clone)]
pub struct Failure {
    pub error: nearwire::Error,
    pub peer: Option<Peer>,
}

impl From<nearwire::Error> for Failure {
    fn from(error: nearwire::Error) -> Self {
        Self { error, peer: None }
    }
}

impl From<Failure> for PyErr {
    fn from(Failure { error, peer }: Failure) -> Self {
        let status = error.status().zip(peer.clone()).map(|(status, source)| Status { status, source });
        make((
            name_of(error.kind()),
            error.to_string(),
            error.raw_os_error(),
            peer,
            status,
            error.code(),
            error.reason(),
        ))
    }
}

/// As `docs/python.md` lists it: `TimedOut` is `timed_out`.
fn name_of(kind: ErrorKind) -> String {
    let mut name = String::new();
    for letter in format!("{kind:?}").chars() {
        name.extend((letter.is_uppercase() && !name.is_empty()).then_some('_'));
        name.push(letter.to_ascii_lowercase());
    }
    name
}

fn make(
    arguments: impl for<'py> IntoPyObject<'py, Target = PyTuple, Output = Bound<'py, PyTuple>, Error = PyErr>,
) -> PyErr {
    Python::attach(|py| {
        let made = call_in_package(py, ("nearwire._errors", "make"), arguments);
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

pub fn of_kind(kind: ErrorKind, message: impl Display) -> PyErr {
    make((name_of(kind), message.to_string()))
}

pub fn invalid(message: impl Display) -> PyErr {
    of_kind(ErrorKind::InvalidInput, message)
}

/// At exit a daemon thread ends with no traceback.
pub fn closed() -> PyErr {
    match Process::current().is_left_behind() {
        true => PySystemExit::new_err(()),
        false => make(("endpoint_closed", "this endpoint has been closed")),
    }
}

pub fn system(what: &str, error: &std::io::Error) -> PyErr {
    make((name_of(ErrorKind::System), format!("cannot {what}: {error}"), error.raw_os_error()))
}
