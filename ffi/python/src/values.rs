//! The small immutable classes.

use std::{
    collections::BTreeMap,
    hash::{Hash, Hasher},
};

use nearwire::{PeerId, inspect::Snapshot};
use pyo3::{
    prelude::*,
    types::{PyBytes, PyString, PyType},
};

use crate::{
    arguments::{number, wrong_type},
    error::Failure,
};

/// What another endpoint needs to connect to this one, made from its text or its 64 bytes.
///
/// `str` and `bytes` give those, and it can be pickled. All three hold its secret, and `repr` does not.
#[pyclass(module = "nearwire", frozen, eq, hash)]
#[derive(PartialEq, Eq, Hash)]
pub struct Address(pub nearwire::Address);

#[pymethods]
impl Address {
    #[new]
    pub fn new(value: &Bound<'_, PyAny>) -> PyResult<Self> {
        let parsed = match (value.cast::<Self>(), value.cast::<PyString>(), value.cast::<PyBytes>()) {
            (Ok(address), ..) => Ok(address.get().0.clone()),
            (_, Ok(text), _) => text.to_str()?.parse(),
            (.., Ok(bytes)) => nearwire::Address::from_bytes(bytes.as_bytes()),
            _ => return Err(wrong_type(value, "an address must be an Address, a str or bytes")),
        };
        Ok(Self(parsed.map_err(Failure::from)?))
    }

    /// The TCP port at which the endpoint listens.
    #[getter]
    fn port(&self) -> u16 {
        self.0.port()
    }

    /// The IP addresses at which a peer tries it.
    #[getter]
    fn candidates(&self) -> Vec<String> {
        self.0.candidates().iter().map(ToString::to_string).collect()
    }

    fn __bytes__<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.0.to_bytes())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (String,)) {
        (py.get_type::<Self>(), (self.0.to_string(),))
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("<nearwire.{:?}>", self.0)
    }
}

/// Another endpoint, as a destination and a source. It can be compared and hashed.
///
/// What it has said about itself is None until it has connected.
#[pyclass(module = "nearwire", frozen, eq, hash)]
#[derive(Clone)]
pub struct Peer {
    pub id: PeerId,
    /// `None` if the endpoint had forgotten it, or was closing.
    pub record: Option<nearwire::Peer>,
}

impl From<nearwire::Peer> for Peer {
    fn from(peer: nearwire::Peer) -> Self {
        Self { id: peer.id(), record: Some(peer) }
    }
}

impl PartialEq for Peer {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Hash for Peer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

/// The named fields, by their names.
macro_rules! fields {
    ($from:expr; $($field:ident),*) => { BTreeMap::from([$((stringify!($field), $from.$field)),*]) };
}

pub type Counters = BTreeMap<&'static str, u64>;

pub fn counters_of(snapshot: &Snapshot) -> Counters {
    fields!(snapshot; operations, messages_held, bytes_held, bytes_kept, calls_waiting, pool_bytes, recv_buffer_bytes, strangers,
        registrations)
}

#[pymethods]
impl Peer {
    /// The `name` setting that it gave.
    #[getter]
    fn name(&self) -> Option<&str> {
        self.record.as_ref()?.name()
    }

    /// The name in its certificate, for which an authority vouches. None without the `tls_cert` setting.
    #[getter]
    fn certified_name(&self) -> Option<&str> {
        self.record.as_ref()?.certified_name()
    }

    /// The host name that it gave.
    #[getter]
    fn host(&self) -> Option<&str> {
        self.record.as_ref()?.host()
    }

    /// Its process id, in its own namespace.
    #[getter]
    fn pid(&self) -> Option<u32> {
        self.record.as_ref()?.pid()
    }

    /// The IP address at the other end of its connection. None for a local peer that needs no such connection.
    #[getter]
    fn ip(&self) -> Option<String> {
        Some(self.record.as_ref()?.ip()?.to_string())
    }

    /// How messages reach it.
    #[getter]
    fn route(&self) -> Option<Route> {
        self.record.as_ref()?.route().cloned().map(Route)
    }

    /// How it ended, such as a PeerClosed or a PeerDied. None while it lives.
    #[getter]
    fn ending<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyAny>> {
        let error = self.record.as_ref()?.ending()?.clone();
        Some(PyErr::from(Failure { error, peer: Some(self.clone()) }).into_value(py).into_bound(py).into_any())
    }

    /// The messages and bytes that have gone to it and come from it, and what is kept for it.
    #[getter]
    fn counters(&self) -> Counters {
        let counters = self.record.as_ref().map(nearwire::Peer::counters);
        counters.map_or_else(Counters::new, |counters| {
            fields!(counters; messages_sent, bytes_sent, messages_received, bytes_received, bytes_pulled, messages_held,
                bytes_kept, calls_waiting, bytes_lent, resumptions)
        })
    }

    pub fn __str__(&self) -> String {
        self.record.as_ref().map_or_else(|| "a peer that has ended".into(), ToString::to_string)
    }

    fn __repr__(&self) -> String {
        let has_ended = self.record.as_ref().is_none_or(|peer| peer.ending().is_some());
        let state =
            if has_ended { "ended".into() } else { self.route().map_or("not connected".into(), |it| it.transport()) };
        format!("<nearwire.Peer: {}, {state}>", self.__str__())
    }
}

/// How messages reach a peer. `str` gives all of it as one line.
#[pyclass(module = "nearwire", frozen, eq)]
#[derive(PartialEq)]
pub struct Route(pub nearwire::Route);

#[pymethods]
impl Route {
    /// "shm", "rdma", "tcp", or "loopback" for the endpoint itself.
    #[getter]
    fn transport(&self) -> String {
        self.0.kind().transport().map_or_else(|| self.0.kind().to_string(), |transport| transport.to_string())
    }

    /// The particulars, for people: the directory, the device or the addresses.
    #[getter]
    fn detail(&self) -> &str {
        self.0.detail()
    }

    /// Whether messages on this route go through TLS.
    #[getter]
    fn encrypted(&self) -> bool {
        self.0.is_encrypted()
    }

    /// Why each better route was not taken.
    #[getter]
    fn refusals(&self) -> Vec<String> {
        self.0.refusals().iter().map(ToString::to_string).collect()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("<nearwire.Route: {}>", self.0)
    }
}

fn optional<'py, T: FromPyObjectOwned<'py>>(given: Option<Bound<'py, PyAny>>, what: &str) -> PyResult<Option<T>> {
    given.map(|given| number(&given, what)).transpose()
}

/// A tag in full: 64 `bits` and a 32-bit `space`, which are matched, and 64 bits of `data`, which are only delivered.
///
/// A plain int is a tag in space 0.
#[pyclass(module = "nearwire", frozen, eq, hash)]
#[derive(PartialEq, Eq, Hash)]
pub struct Tag(pub nearwire::Tag);

#[pymethods]
impl Tag {
    #[new]
    #[pyo3(signature = (bits, *, space=None, data=None))]
    fn new(bits: Bound<'_, PyAny>, space: Option<Bound<'_, PyAny>>, data: Option<Bound<'_, PyAny>>) -> PyResult<Self> {
        let tag = nearwire::Tag::new(number(&bits, "a tag")?).in_space(optional(space, "a space")?.unwrap_or(0));
        Ok(Self(optional(data, "a tag's data")?.map_or(tag, |data| tag.with_data(data))))
    }

    fn __repr__(&self) -> String {
        let data = self.0.data().map_or_else(String::new, |data| format!(", data={data}"));
        format!("nearwire.Tag({}, space={}{data})", self.0.bits(), self.0.space())
    }
}

/// Accepts the tags that agree with `bits` wherever `mask` has a 1, and with `space` wherever `space_mask` has one.
///
/// Like a plain int, `bits` are compared in full and in space 0 unless you say otherwise. `Filter(space=9)` accepts a whole
/// space, and `Filter()` every tag.
#[pyclass(module = "nearwire", frozen)]
pub struct Filter {
    pub filter: nearwire::Filter,
    text: String,
}

#[pymethods]
impl Filter {
    #[new]
    #[pyo3(signature = (bits=None, *, mask=None, space=None, space_mask=None))]
    fn new(
        bits: Option<Bound<'_, PyAny>>,
        mask: Option<Bound<'_, PyAny>>,
        space: Option<Bound<'_, PyAny>>,
        space_mask: Option<Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let names_a_space = bits.is_some() || mask.is_some() || space.is_some();
        let space_mask = optional(space_mask, "a space's mask")?.unwrap_or(if names_a_space { u32::MAX } else { 0 });
        let mask = optional(mask, "a mask")?.unwrap_or(if bits.is_some() { u64::MAX } else { 0 });
        let (bits, space) = (optional(bits, "a tag")?.unwrap_or(0), optional(space, "a space")?.unwrap_or(0));
        let filter =
            nearwire::Filter::masked(nearwire::Tag::new(bits).in_space(space), mask).with_space_mask(space_mask);
        let text = format!("nearwire.Filter({bits:#x}, mask={mask:#x}, space={space}, space_mask={space_mask:#x})");
        Ok(Self { filter, text })
    }

    fn __repr__(&self) -> &str {
        &self.text
    }
}

/// A message's envelope.
#[pyclass(module = "nearwire", frozen)]
#[derive(Clone)]
pub struct Status {
    pub status: nearwire::Status,
    /// The peer that sent it.
    #[pyo3(get)]
    pub source: Peer,
}

#[pymethods]
impl Status {
    /// The tag's 64 bits.
    #[getter]
    fn tag(&self) -> u64 {
        self.status.tag().bits()
    }

    /// The tag's space.
    #[getter]
    fn space(&self) -> u32 {
        self.status.tag().space()
    }

    /// The tag's data, if the sender gave any.
    #[getter]
    fn data(&self) -> Option<u64> {
        self.status.tag().data()
    }

    /// The message's length.
    #[getter]
    fn nbytes(&self) -> usize {
        self.status.len()
    }

    pub fn __repr__(&self) -> String {
        format!(
            "<nearwire.Status: {} bytes with {:?} from {}>",
            self.nbytes(),
            self.status.tag(),
            self.source.__str__()
        )
    }
}

/// News of a peer.
#[pyclass(module = "nearwire", frozen, get_all)]
pub struct Event {
    /// "arrived", "ended" or "message". After "ended", `peer.ending` says how.
    pub kind: &'static str,
    /// Whom it concerns.
    pub peer: Peer,
    /// The envelope of the message that waits, if that is the news.
    pub status: Option<Status>,
}

#[pymethods]
impl Event {
    fn __repr__(&self) -> String {
        format!("<nearwire.Event: {}, {}>", self.kind, self.peer.__str__())
    }
}
