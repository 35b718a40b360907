//! Joining a job. That takes as long as its slowest rank, so a thread does it, and Python can stop waiting.

use std::sync::{Arc, Mutex};

use nearwire::Job;
use pyo3::prelude::*;

use crate::{
    arguments::{Length, Timeout, config},
    endpoint::{Endpoint, Settings},
    error::{self, Failure, invalid},
    group::Group,
    lock, log,
    promise::Promise,
};

#[pyclass(module = "nearwire._native", frozen)]
pub struct Joining {
    joined: Arc<Promise<nearwire::Result<Job>>>,
    log: Mutex<Option<log::Writer>>,
    is_async: bool,
}

#[pymethods]
impl Joining {
    /// `place` is the rank, the size and the root, if the environment is not to give them.
    #[new]
    fn new(
        py: Python<'_>,
        settings: Settings<'_>,
        is_async: bool,
        place: Option<(Length, Length, String)>,
    ) -> PyResult<Self> {
        let (log, config, joined) = (log::Writer::new(py)?, config(settings)?, Promise::new());
        let join = move || match place {
            Some((Length(rank), Length(size), root)) => Job::join(config, rank, size, &root),
            None => Job::with_config(config),
        };
        joined.start("nearwire-join", join).map_err(|cause| error::system("start a thread to join the job", &cause))?;
        Ok(Self { joined, log: Some(log).into(), is_async })
    }

    /// False if the joining goes on.
    fn wait(&self, py: Python<'_>, timeout: Timeout) -> PyResult<bool> {
        Ok(self.joined.wait_for_python(py, timeout.deadline(), |job| job.as_ref().map(drop))?.is_some())
    }

    fn finish(&self, py: Python<'_>) -> PyResult<(Endpoint, Group)> {
        let log = lock(&self.log).take().ok_or_else(|| invalid("the job has been taken"))?;
        let job = self.joined.wait_for_python(py, None, Option::take)?.expect("there is no deadline");
        let (endpoint, ranks) = job.map_err(Failure::from)?.into_parts();
        let group = Group(ranks.group());
        Ok((py.detach(|| Endpoint::of(endpoint, Some(ranks), self.is_async, log))?, group))
    }
}
