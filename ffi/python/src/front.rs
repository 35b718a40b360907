//! The Rust endpoint under a Python one, and how a call on it blocks.

use std::{
    cell::Cell,
    collections::HashMap,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
};

use nearwire::{AsyncEndpoint, ErrorKind, Finished, PeerId, Ranks, SharedEndpoint, SharedTimed, internals::binding};
use pyo3::prelude::*;
use tokio::{runtime, task::AbortHandle};

use crate::{
    arguments::Timeout,
    callback::call_in_package,
    error::{self, Failure},
    gate::Gate,
    lock,
    process::Process,
    values::{Event, Peer, Status},
};

pub struct Front {
    pub kind: Kind,
    /// After the endpoint, as dropping them tells the launcher that this rank is done.
    ranks: Mutex<Option<Ranks>>,
    /// Requests that `wait_next` has collected. `None` marks one that was dropped just then.
    pub strays: Mutex<HashMap<nearwire::Request, Option<Finished>>>,
    pub gate: Gate,
    is_closing: AtomicBool,
}

pub enum Kind {
    Blocking(SharedEndpoint),
    /// Python's loop polls its futures. The runtime has only the task that makes progress, and the timers.
    Async(AsyncEndpoint, Runtime),
}

pub struct Runtime {
    pub handle: runtime::Handle,
    thread: Mutex<Option<(AbortHandle, JoinHandle<()>)>>,
}

impl Runtime {
    fn start() -> std::io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let (handle, stopped) = (runtime.handle().clone(), runtime.spawn(std::future::pending::<()>()));
        let stop = stopped.abort_handle();
        let thread =
            thread::Builder::new().name("nearwire-progress".into()).spawn(move || _ = runtime.block_on(stopped))?;
        Ok(Self { handle, thread: Mutex::new(Some((stop, thread))) })
    }

    fn stop(&self) {
        if let Some((stop, thread)) = lock(&self.thread).take() {
            stop.abort();
            let _ = thread.join();
        }
    }
}

/// The job's ranks, for the time of one barrier.
pub struct InBarrier<'a>(&'a Front, Option<Ranks>);

impl InBarrier<'_> {
    pub fn ranks(&mut self) -> &mut Ranks {
        self.1.as_mut().expect("they are put back only by the drop")
    }
}

impl Drop for InBarrier<'_> {
    fn drop(&mut self) {
        *lock(&self.0.ranks) = self.1.take();
    }
}

/// Makes a call that both kinds of endpoint have, and that does not wait.
macro_rules! either {
    ($front:expr, |$end:ident| $call:expr) => {
        match &$front.kind {
            $crate::front::Kind::Blocking($end) => $call,
            $crate::front::Kind::Async($end, _) => $call,
        }
    };
}
pub(crate) use either;

/// Why a call gave no result. It becomes an exception once the GIL is back.
pub enum Fault {
    Failed(Failure),
    ClosedHere,
    /// A call that the Rust API gives no deadline of its own did not get this.
    Late(&'static str),
    Python(PyErr),
}

impl From<PyErr> for Fault {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl Fault {
    /// A new one each time.
    pub fn exception(&self, py: Python<'_>) -> PyErr {
        match self {
            Self::Failed(failure) => failure.clone().into(),
            Self::ClosedHere => error::closed(),
            Self::Late(what) => error::of_kind(ErrorKind::TimedOut, format_args!("the deadline passed for {what}")),
            Self::Python(error) => {
                call_in_package(py, ("copy", "copy"), (error.value(py),)).map_or_else(|it| it, PyErr::from_value)
            }
        }
    }
}

impl From<Fault> for PyErr {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Python(error) => error,
            fault => Python::attach(|py| fault.exception(py)),
        }
    }
}

thread_local! {
    /// What a signal handler has raised in this thread's blocked call.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

fn has_a_handler_raised() -> bool {
    Python::attach(|py| py.check_signals()).map_err(|error| RAISED.set(Some(error))).is_err()
}

/// Makes blocking calls without the GIL. On the main thread, signal handlers run while they wait.
#[inline]
pub fn block<T: Send>(
    py: Python<'_>,
    endpoint: &SharedEndpoint,
    timeout: Timeout,
    call: impl FnOnce(SharedTimed<'_>) -> Result<T, Fault> + Send,
) -> PyResult<T> {
    let timed = endpoint.until(timeout.deadline());
    let timed =
        if Process::current().is_main_thread() { binding::interruptible(timed, has_a_handler_raised) } else { timed };
    let result = py.detach(|| call(timed));
    RAISED.take().map_or_else(|| Ok(result?), Err)
}

impl Front {
    pub fn new(endpoint: nearwire::Endpoint, ranks: Option<Ranks>, is_async: bool) -> PyResult<Self> {
        let kind = if is_async {
            let runtime = Runtime::start().map_err(|error| error::system("start the thread for asyncio", &error))?;
            let entered = runtime.handle.enter();
            let endpoint = AsyncEndpoint::new(endpoint).map_err(Failure::from)?;
            drop(entered);
            Kind::Async(endpoint, runtime)
        } else {
            let endpoint = SharedEndpoint::new(endpoint);
            endpoint.start_background_progress().map_err(Failure::from)?;
            Kind::Blocking(endpoint)
        };
        Ok(Self {
            kind,
            ranks: ranks.into(),
            strays: Mutex::default(),
            gate: Gate::default(),
            is_closing: AtomicBool::new(false),
        })
    }

    /// It blocks.
    pub fn close(&self, Timeout(timeout): Timeout) -> Result<(), Failure> {
        self.is_closing.store(true, Relaxed);
        let result = match &self.kind {
            Kind::Blocking(end) => timeout.map_or_else(|| end.close(), |timeout| end.close_within(timeout)),
            Kind::Async(end, runtime) => {
                let result = match timeout {
                    Some(timeout) => runtime.handle.block_on(end.close_within(timeout)),
                    None => runtime.handle.block_on(end.close()),
                };
                runtime.stop();
                result
            }
        };
        result.map_err(|error| self.failure(error))
    }

    pub fn enter_barrier(&self) -> PyResult<InBarrier<'_>> {
        let ranks = lock(&self.ranks).take();
        let ranks = ranks.ok_or_else(|| error::invalid("another thread or task is in the job's barrier"))?;
        Ok(InBarrier(self, Some(ranks)))
    }

    pub fn blocking(&self) -> PyResult<&SharedEndpoint> {
        match &self.kind {
            Kind::Blocking(endpoint) => Ok(endpoint),
            Kind::Async(..) => Err(error::invalid("an endpoint for asyncio has tasks, and no requests")),
        }
    }
}

/// Results as Python gets them. These may take the endpoint's lock.
impl Front {
    #[inline]
    pub fn peer(&self, id: PeerId) -> Peer {
        Peer { id, record: either!(self, |end| end.peer(id)) }
    }

    #[inline]
    pub fn status(&self, status: nearwire::Status) -> Status {
        Status { status, source: self.peer(status.source()) }
    }

    pub fn event(&self, event: nearwire::Event) -> Event {
        match event {
            nearwire::Event::Arrived(peer) => Event { kind: "arrived", peer: peer.into(), status: None },
            nearwire::Event::Ended(peer) => Event { kind: "ended", peer: peer.into(), status: None },
            nearwire::Event::Message(status) => {
                let status = self.status(status);
                Event { kind: "message", peer: status.source.clone(), status: Some(status) }
            }
            other => unreachable!("the library of the same version has no {other:?}"),
        }
    }

    fn failure(&self, error: nearwire::Error) -> Failure {
        Failure { peer: error.peer().map(|id| self.peer(id)), error }
    }

    #[cold]
    pub fn fault(&self, error: nearwire::Error) -> Fault {
        let is_from_closing =
            matches!((error.kind(), error.peer()), (ErrorKind::Closed, None) | (ErrorKind::Cancelled, _));
        if is_from_closing && self.is_closing.load(Relaxed) {
            Fault::ClosedHere
        } else {
            Fault::Failed(self.failure(error))
        }
    }

    /// Makes a call that does not wait.
    pub fn run<T: Send>(&self, py: Python<'_>, call: impl FnOnce() -> nearwire::Result<T> + Send) -> PyResult<T> {
        Ok(py.detach(|| call().map_err(|error| self.fault(error)))?)
    }
}

/// Makes a call that waits, and turns its result into Python's by `$convert`. An async endpoint gives a future of that.
///
/// The short form is for a call that both kinds of endpoint spell alike. `$what` names it in an async time-out, and is `None`
/// if the future minds the deadline itself.
macro_rules! perform {
    ($py:expr, $front:ident, $timeout:expr, $what:expr, |$end:ident| $call:expr, |$value:pat_param| $convert:expr) => {
        $crate::front::perform!($py, $front, $timeout, $what, |$end| $call, async $call.await, |$value| $convert)
    };
    (
        $py:expr, $front:ident, $timeout:expr, $what:expr, |$end:ident| $blocking:expr, async $future:expr,
        |$value:pat_param| $convert:expr
    ) => {
        match &$front.kind {
            $crate::front::Kind::Blocking(endpoint) => {
                let output = $crate::front::block($py, endpoint, $timeout, |$end| match $blocking {
                    Ok($value) => Ok($convert),
                    Err(error) => Err($front.fault(error)),
                });
                pyo3::IntoPyObjectExt::into_py_any(output?, $py)
            }
            $crate::front::Kind::Async(endpoint, runtime) => {
                let ($end, runtime) = (endpoint.clone(), runtime.handle.clone());
                let work = async move {
                    match $future {
                        Ok($value) => Ok($convert),
                        Err(error) => Err($front.fault(error)),
                    }
                };
                $crate::future::Future::of($py, runtime, ($timeout, Option::from($what)), work)
            }
        }
    };
}
pub(crate) use perform;
