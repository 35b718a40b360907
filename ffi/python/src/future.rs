//! A Rust future that asyncio's loop polls. Cancelling a task drops it, so it loses only what that would in Rust.

use std::{
    os::fd::{AsFd, AsRawFd, RawFd},
    pin::Pin,
    sync::{Arc, Mutex, Weak},
    task::{Context, Poll, Wake},
};

use nix::sys::eventfd::{EfdFlags, EventFd};
use pyo3::{IntoPyObjectExt, prelude::*};
use tokio::runtime::Handle;

use crate::{
    arguments::Timeout,
    error::{self, invalid},
    front::Fault,
    lock,
    process::Process,
};

/// Tells a loop which of its futures to poll again.
#[pyclass(module = "nearwire._native", frozen)]
pub struct Doorbell(Arc<DoorbellState>);

struct DoorbellState {
    due: Mutex<Vec<u64>>,
    descriptor: EventFd,
}

#[pymethods]
impl Doorbell {
    #[new]
    fn new() -> PyResult<Self> {
        let descriptor = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .map_err(|errno| error::system("make a doorbell for asyncio", &errno.into()))?;
        Ok(Self(Arc::new(DoorbellState { due: Mutex::default(), descriptor })))
    }

    fn fileno(&self) -> RawFd {
        self.0.descriptor.as_fd().as_raw_fd()
    }

    /// The tickets of the futures that have been woken.
    fn take(&self) -> Vec<u64> {
        // First, so that a ticket which this misses rings again.
        let _ = self.0.descriptor.read();
        std::mem::take(&mut lock(&self.0.due))
    }
}

/// A waker that outlives its loop keeps no descriptor.
struct Ticket(Weak<DoorbellState>, u64);

impl Wake for Ticket {
    fn wake(self: Arc<Self>) {
        let Some(bell) = self.0.upgrade() else { return };
        let mut due = lock(&bell.due);
        due.push(self.1);
        let is_first = due.len() == 1;
        drop(due);
        if is_first {
            let _ = bell.descriptor.write(1);
        }
    }
}

type Output = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;
type Work = Pin<Box<dyn std::future::Future<Output = Result<Output, Fault>> + Send>>;

#[pyclass(module = "nearwire._native", frozen)]
pub struct Future {
    /// Only the task that awaits it takes this lock.
    work: Mutex<Option<Work>>,
    runtime: Handle,
    loan: Mutex<Weak<()>>,
    process: &'static Process,
}

impl Future {
    pub fn of<T: for<'py> IntoPyObject<'py> + Send + 'static>(
        py: Python<'_>,
        runtime: Handle,
        (Timeout(timeout), what): (Timeout, Option<&'static str>),
        work: impl std::future::Future<Output = Result<T, Fault>> + Send + 'static,
    ) -> PyResult<Py<PyAny>> {
        let work = Box::pin(async move {
            let value = match timeout.zip(what) {
                Some((timeout, what)) => tokio::time::timeout(timeout, work).await.map_err(|_| Fault::Late(what))?,
                None => work.await,
            }?;
            Ok(Box::new(|py: Python<'_>| value.into_py_any(py)) as Output)
        });
        Self { work: Mutex::new(Some(work)), runtime, loan: Mutex::default(), process: Process::current() }
            .into_py_any(py)
    }

    /// If a call has given a future, that learns of the memory which was [lent](crate::memory::Memory::lend) to it.
    pub fn note_loan(given: PyResult<Py<PyAny>>, py: Python<'_>, loan: Option<Arc<()>>) -> PyResult<Py<PyAny>> {
        if let (Ok(given), Some(loan)) = (&given, loan) {
            *lock(&given.bind(py).cast::<Self>()?.get().loan) = Arc::downgrade(&loan);
        }
        given
    }
}

#[pymethods]
impl Future {
    /// Gives the result, or else this future, whose `ticket` the doorbell will then get.
    fn poll(this: &Bound<'_, Self>, doorbell: &Doorbell, ticket: u64) -> PyResult<Py<PyAny>> {
        let (future, waker) = (this.get(), Arc::new(Ticket(Arc::downgrade(&doorbell.0), ticket)).into());
        let polled = this.py().detach(|| {
            let (_entered, mut work) = (future.runtime.enter(), lock(&future.work));
            let polled = work.as_mut()?.as_mut().poll(&mut Context::from_waker(&waker));
            work.take_if(|_| polled.is_ready());
            Some(polled)
        });
        match polled.ok_or_else(|| invalid("the call has ended"))? {
            Poll::Ready(output) => output?(this.py()),
            Poll::Pending => Ok(this.clone().into_any().unbind()),
        }
    }

    fn cancel(&self, py: Python<'_>) {
        py.detach(|| {
            let work = lock(&self.work).take();
            if self.process.is_inherited() { std::mem::forget(work) } else { drop(work) }
        });
    }

    /// Whether the engine may still use a buffer of the caller's.
    fn is_lending(&self) -> bool {
        lock(&self.loan).strong_count() > 0
    }
}

impl Drop for Future {
    fn drop(&mut self) {
        if lock(&self.work).is_some() {
            Python::attach(|py| self.cancel(py));
        }
    }
}
