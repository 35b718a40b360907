//! The calls of an endpoint. Those that wait give their result, or on an async endpoint a future of it.

use std::{io::IoSlice, sync::Arc};

use nearwire::{Access, ErrorKind, Next, RegionMemory, SharedTimed};
use pyo3::{IntoPyObjectExt, prelude::*, types::PyString};

use crate::{
    arguments::{Label, Length, Method, Sender, Timeout, To, Wanted, choice, config, number},
    buffer::Buffer,
    call::Call,
    claim::Claim,
    error::{self, Failure},
    front::{Fault, Front, Kind, either, perform},
    future::Future,
    group::Group,
    life::Life,
    log,
    memory::{Memory, Parts, Room},
    pieces,
    region::{OwnRegion, PeersRegion},
    request::{self, Request, Yield},
    values::{Address, Counters, Event, Peer, Route, Status, counters_of},
};

pub type Outcome = PyResult<Py<PyAny>>;
pub type Settings<'py> = Vec<(String, Bound<'py, PyAny>)>;

/// Whatever needs an endpoint to stay open holds this object, as it closes once it is garbage.
#[pyclass(module = "nearwire._native", frozen)]
pub struct Endpoint {
    pub life: Arc<Life>,
    address: nearwire::Address,
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        Python::attach(|py| py.detach(|| self.life.abandon()));
    }
}

impl Endpoint {
    pub fn of(
        endpoint: nearwire::Endpoint,
        ranks: Option<nearwire::Ranks>,
        is_async: bool,
        log: log::Writer,
    ) -> PyResult<Self> {
        let address = endpoint.address().clone();
        Ok(Self { life: Life::begin(Front::new(endpoint, ranks, is_async)?, log), address })
    }
}

#[derive(IntoPyObject)]
enum CallOrEvent {
    Call(Call),
    Event(Event),
}

#[pymethods]
impl Endpoint {
    // Opening and closing

    #[new]
    fn new(py: Python<'_>, settings: Settings<'_>, is_async: bool) -> PyResult<Self> {
        let (log, config) = (log::Writer::new(py)?, config(settings)?);
        py.detach(|| Self::of(nearwire::Endpoint::with_config(config).map_err(Failure::from)?, None, is_async, log))
    }

    fn begin_close(&self, py: Python<'_>, timeout: Timeout) {
        py.detach(|| self.life.begin_close(timeout));
    }

    /// False if the close goes on.
    fn await_close(&self, py: Python<'_>, timeout: Timeout) -> PyResult<bool> {
        Ok(self.life.await_close(py, timeout.deadline())?.transpose()?.is_some())
    }

    #[getter]
    fn closed(&self) -> bool {
        self.life.front_if_open().is_none()
    }

    #[getter]
    fn address(&self) -> Address {
        Address(self.address.clone())
    }

    fn counters(&self, py: Python<'_>) -> PyResult<Counters> {
        let front = self.life.front()?;
        let snapshot = front.run(py, || match &front.kind {
            Kind::Blocking(end) => Ok(end.snapshot()),
            Kind::Async(end, _) => end.snapshot(),
        });
        Ok(counters_of(&snapshot?))
    }

    // Peers

    fn connect(&self, py: Python<'_>, to: &Bound<'_, PyAny>, timeout: Timeout) -> Outcome {
        let front = self.life.front()?;
        if let Some(name) = to.cast::<PyString>().ok().map(ToString::to_string).filter(|text| text.contains(':')) {
            return perform!(py, front, timeout, "a connection", |end| end.connect_to(&name), |peer| Peer::from(peer));
        }
        let Address(address) = Address::new(to).inspect_err(|error| {
            let _ = error.add_note(py, "`connect` takes an endpoint's address, or \"host:port\".");
        })?;
        Peer::from(front.run(py, || either!(front, |end| end.connect(&address)))?).into_py_any(py)
    }

    fn establish(&self, py: Python<'_>, peer: To, timeout: Timeout) -> Outcome {
        let front = self.life.front()?;
        perform!(py, front, timeout, "a connection", |end| end.establish(peer.0), |route| Route(route))
    }

    fn disconnect(&self, py: Python<'_>, peer: To, reason: &str) -> PyResult<()> {
        let front = self.life.front()?;
        front.run(py, || either!(front, |end| end.disconnect(peer.0, reason)))
    }

    fn peers(&self, py: Python<'_>) -> PyResult<Vec<Peer>> {
        let front = self.life.front()?;
        Ok(py.detach(|| either!(front, |end| end.peers())).into_iter().map(Peer::from).collect())
    }

    fn watch(&self, py: Python<'_>, messages: Option<Wanted>, timeout: Timeout) -> Outcome {
        let (front, messages) = (self.life.front()?, messages.map(|it| it.0));
        perform!(py, front, timeout, "an event", |end| end.watch(messages), |event| front.event(event))
    }

    fn barrier(&self, py: Python<'_>, timeout: Timeout) -> Outcome {
        let front = self.life.front()?;
        let block = |end: SharedTimed<'_>, ranks: &mut nearwire::Ranks, shared| {
            match end.wait_for(|endpoint| ranks.poll_barrier(endpoint)) {
                // That says whom it waits for.
                Err(error) if error.kind() == ErrorKind::TimedOut => {
                    ranks.barrier_shared(shared, std::time::Instant::now())
                }
                outcome => outcome?,
            }
        };
        perform!(
            py, front, timeout, "the job's barrier",
            |end| block(end, front.enter_barrier()?.ranks(), front.blocking()?),
            async front.enter_barrier()?.ranks().barrier_async(&end).await,
            |()| None::<bool>
        )
    }

    // Messages

    fn send(&self, py: Python<'_>, peer: To, mut data: Parts, tag: Label, timeout: Timeout) -> Outcome {
        let front = self.life.front()?;
        let loan = matches!(front.kind, Kind::Async(..)).then(|| data.lend());
        let sent = perform!(
            py, front, timeout, "a send",
            |end| match &data.0[..] {
                [one] => end.send(peer.0, tag.0, one.as_ref()),
                many => end.send_vectored(peer.0, tag.0, &Vec::from_iter(many.iter().map(|it| IoSlice::new(it.as_ref())))),
            },
            async pieces::send(&end, peer.0, tag.0, data.0).await,
            |()| None::<bool>
        );
        Future::note_loan(sent, py, loan)
    }

    fn send_sync(&self, py: Python<'_>, peer: To, data: Memory, tag: Label, timeout: Timeout) -> Outcome {
        let front = self.life.front()?;
        perform!(py, front, timeout, "a send", |end| end.send_sync(peer.0, tag.0, data.as_ref()), |()| None::<bool>)
    }

    fn recv(&self, py: Python<'_>, source: Sender, tag: Wanted, timeout: Timeout) -> Outcome {
        let front = self.life.front()?;
        perform!(
            py, front, timeout, "a receive",
            |end| end.recv_buffer(source.0, tag.0),
            async front.gate.enter(source.0, tag.0).pass(end.recv_buffer(source.0, tag.0)).await,
            |(buffer, status)| (Buffer::private(buffer)?, front.status(status))
        )
    }

    fn recv_into(&self, py: Python<'_>, mut buffer: Room, source: Sender, tag: Wanted, timeout: Timeout) -> Outcome {
        let (front, room) = (self.life.front()?, buffer.0.len());
        perform!(
            py, front, timeout, None,
            |end| end.recv(source.0, tag.0, buffer.as_mut()).map(Some),
            async pieces::recv_into((&end, &front.gate), (source.0, tag.0), buffer.as_mut(), timeout).await,
            |status| front.status(check_fits(status.ok_or(Fault::Late("a receive"))?, room)?)
        )
    }

    fn probe(&self, py: Python<'_>, source: Sender, tag: Wanted, timeout: Timeout) -> Outcome {
        let front = self.life.front()?;
        perform!(py, front, timeout, "a probe", |end| end.probe(source.0, tag.0), |status| front.status(status))
    }

    fn try_probe(&self, py: Python<'_>, source: Sender, tag: Wanted) -> PyResult<Option<Status>> {
        let front = self.life.front()?;
        front.run(py, || {
            let found = match &front.kind {
                Kind::Blocking(end) => end.try_with(|end| end.try_probe(source.0, tag.0))?,
                Kind::Async(end, _) => end.try_probe(source.0, tag.0),
            };
            Ok(found?.map(|status| front.status(status)))
        })
    }

    fn claim(this: &Bound<'_, Self>, source: Sender, tag: Wanted, timeout: Timeout) -> Outcome {
        let (py, front, endpoint) = (this.py(), this.get().life.front()?, this.clone().unbind());
        perform!(
            py, front, timeout, "a claim",
            |end| end.claim(source.0, tag.0),
            async front.gate.enter(source.0, tag.0).pass(end.claim(source.0, tag.0)).await,
            |message| Claim::new(endpoint, &front, message)
        )
    }

    fn discard(&self, py: Python<'_>, source: Sender, tag: Wanted) -> PyResult<usize> {
        let front = self.life.front()?;
        front.run(py, || either!(front, |end| end.discard(source.0, tag.0)))
    }

    // Requests

    fn start_send(this: &Bound<'_, Self>, peer: To, data: Parts, tag: Label) -> PyResult<Request> {
        Request::start(this, Yield::Nothing, |end| end.start_send_parts(peer.0, tag.0, data.0))
    }

    fn start_recv(this: &Bound<'_, Self>, source: Sender, tag: Wanted) -> PyResult<Request> {
        Request::start(this, Yield::Message, |end| end.start_recv_buffer(source.0, tag.0))
    }

    fn start_recv_into(this: &Bound<'_, Self>, buffer: Room, source: Sender, tag: Wanted) -> PyResult<Request> {
        Request::start(this, Yield::Status, |end| end.start_recv_owned(source.0, tag.0, buffer))
    }

    fn start_call(this: &Bound<'_, Self>, peer: To, method: Method, data: Memory) -> PyResult<Request> {
        Request::start(this, Yield::Reply, |end| end.start_call(peer.0, method.0, pieces::payload(&mut Some(data))))
    }

    // Calls

    fn call(&self, py: Python<'_>, peer: To, method: Method, data: Memory, timeout: Timeout) -> Outcome {
        let (front, mut data) = (self.life.front()?, Some(data));
        perform!(py, front, timeout, "a call", |end| end.call(peer.0, method.0, pieces::payload(&mut data)), |reply| {
            Buffer::from(reply)
        })
    }

    fn notify(&self, py: Python<'_>, peer: To, method: Method, data: Memory, timeout: Timeout) -> Outcome {
        let (front, mut data) = (self.life.front()?, Some(data));
        perform!(
            py,
            front,
            timeout,
            "a notification",
            |end| end.notify(peer.0, method.0, pieces::payload(&mut data)),
            |()| { None::<bool> }
        )
    }

    fn next_call(this: &Bound<'_, Self>, timeout: Timeout) -> Outcome {
        let (py, front, endpoint) = (this.py(), this.get().life.front()?, this.clone().unbind());
        perform!(py, front, timeout, "a call to come", |end| end.next_call(), |call| Call::new(endpoint, &front, call))
    }

    fn wait_next(this: &Bound<'_, Self>, messages: Option<Wanted>, timeout: Timeout) -> Outcome {
        let (py, front, endpoint) = (this.py(), this.get().life.front()?, this.clone().unbind());
        let messages = messages.map(|it| it.0);
        perform!(
            py, front, timeout, "a call or an event",
            |end| loop {
                match end.wait_next(messages) {
                    Ok(Next::Finished(finished)) => request::keep_stray(&front, finished),
                    other => break other,
                }
            },
            async end.wait_next(messages).await,
            |next| match next {
                Next::Call(call) => CallOrEvent::Call(Call::new(endpoint, &front, call)),
                Next::Event(event) => CallOrEvent::Event(front.event(event)),
                other => unreachable!("an async endpoint has no requests, but gave {other:?}"),
            }
        )
    }

    // Shared buffers

    fn take_buffer(&self, py: Python<'_>, len: Length, timeout: Timeout) -> Outcome {
        let front = self.life.front()?;
        perform!(
            py, front, timeout, None,
            |end| end.take_buffer(len.0),
            async end.take_buffer_within(len.0, timeout.or_forever()).await,
            |buffer| Buffer::from(buffer)
        )
    }

    fn send_buffer(&self, py: Python<'_>, peers: Vec<To>, buffer: &Buffer, tag: Label, timeout: Timeout) -> Outcome {
        let (front, buffer) = (self.life.front()?, buffer.freeze(py)?);
        let peers = Vec::from_iter(peers.iter().map(|peer| peer.0));
        perform!(py, front, timeout, "a send", |end| end.send_buffer_to_all(peers, tag.0, &buffer), |()| None::<bool>)
    }

    fn recv_buffer(&self, py: Python<'_>, source: Sender, tag: Wanted, timeout: Timeout) -> Outcome {
        let front = self.life.front()?;
        perform!(
            py, front, timeout, "a receive",
            |end| end.recv_buffer(source.0, tag.0),
            async front.gate.enter(source.0, tag.0).pass(end.recv_buffer(source.0, tag.0)).await,
            |(buffer, status)| (Buffer::from(buffer), front.status(status))
        )
    }

    // Regions and groups

    /// It blocks on either kind of endpoint, for as long as the pages take.
    fn create_region(&self, py: Python<'_>, len: Length, content: Option<Memory>, access: &str) -> PyResult<OwnRegion> {
        let front = self.life.front()?;
        let choices = [("read-write", Access::ReadWrite), ("read-only", Access::ReadOnly), ("frozen", Access::Frozen)];
        let access = choice("a region's access", access, &choices)?;
        let region = front.run(py, || {
            let mut memory = RegionMemory::new(content.as_ref().map_or(len.0, Memory::len))?;
            content.iter().for_each(|content| memory.copy_from_slice(content.as_ref()));
            either!(front, |end| end.share_region(memory, access))
        });
        OwnRegion::new(py, region?, access)
    }

    fn open_region(this: &Bound<'_, Self>, peer: To, key: &Bound<'_, PyAny>, timeout: Timeout) -> Outcome {
        let (py, front, endpoint) = (this.py(), this.get().life.front()?, this.clone().unbind());
        let key = number(key, "a region's key")?;
        perform!(py, front, timeout, "a region to open", |end| end.open_region(peer.0, key), |region| PeersRegion {
            endpoint,
            owner: front.peer(peer.0),
            region
        })
    }

    fn group(&self, py: Python<'_>, peers: Vec<To>) -> PyResult<Group> {
        let front = self.life.front()?;
        front.run(py, || either!(front, |end| end.group(peers.iter().map(|peer| peer.0)))).map(Group)
    }
}

fn check_fits(status: nearwire::Status, room: usize) -> PyResult<nearwire::Status> {
    let cut =
        || error::of_kind(ErrorKind::Truncated, format_args!("{} bytes did not fit a buffer of {room}", status.len()));
    if status.len() <= room { Ok(status) } else { Err(cut()) }
}
