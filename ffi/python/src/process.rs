//! What a process has one of. A forked child starts anew, and never looks at its parent's.

use std::{
    collections::HashMap,
    ptr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicPtr, Ordering::*},
    },
};

use pyo3::prelude::*;

use crate::{arguments::Timeout, error::Failure, life::Life, lock, log};

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

#[derive(Default)]
pub struct Process {
    /// The endpoints that have not finished closing, by where they lie.
    open: Mutex<HashMap<usize, Arc<Life>>>,
    pub log: log::Queue,
    main_thread: libc::pthread_t,
    is_exiting: AtomicBool,
}

impl Process {
    #[inline]
    pub fn current() -> &'static Self {
        // SAFETY: only `begin_process` stores one, and it frees none.
        unsafe { CURRENT.load(Acquire).as_ref() }.expect("the package begins the process when it is imported")
    }

    #[inline]
    pub fn is_inherited(&self) -> bool {
        !ptr::eq(self, CURRENT.load(Relaxed))
    }

    /// Whether this is the thread on which Python runs signal handlers.
    #[inline]
    pub fn is_main_thread(&self) -> bool {
        // SAFETY: it always succeeds.
        self.main_thread == unsafe { libc::pthread_self() }
    }

    /// Whether this is a daemon thread, and the exit has begun.
    pub fn is_left_behind(&self) -> bool {
        self.is_exiting.load(Relaxed) && !self.is_main_thread()
    }

    pub fn add(&self, life: &Arc<Life>) {
        lock(&self.open).insert(Arc::as_ptr(life) as usize, life.clone());
    }

    pub fn remove(&self, life: &Life) {
        lock(&self.open).remove(&(ptr::from_ref(life) as usize));
    }
}

/// Called at import, and in each forked child.
#[pyfunction]
pub fn begin_process(main_thread: libc::pthread_t) {
    CURRENT.store(Box::into_raw(Box::new(Process { main_thread, ..Process::default() })), Release);
    log::subscribe();
}

/// Whether any endpoint is opening, open or closing.
#[pyfunction]
pub fn has_endpoints() -> bool {
    Process::current().log.has_writers()
}

/// Closes every endpoint at once, for the exit. It gives the failures.
#[pyfunction]
pub fn close_all(py: Python<'_>, timeout: Timeout) -> PyResult<Vec<String>> {
    let process = Process::current();
    process.is_exiting.store(true, Relaxed);
    let open = Vec::from_iter(lock(&process.open).values().cloned());
    py.detach(|| open.iter().for_each(|life| life.begin_close(timeout)));
    // One that was closing already may have a longer time-out.
    let deadline = timeout.deadline().map(|deadline| deadline + std::time::Duration::from_secs(1));
    let mut failures = Vec::new();
    for life in open {
        failures.extend(life.await_close(py, deadline)?.and_then(Result::err).map(|it: Failure| it.error.to_string()));
    }
    Ok(failures)
}
