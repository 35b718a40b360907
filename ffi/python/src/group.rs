//! Groups, and the ways to run their collectives.

use std::sync::Arc;

use pyo3::prelude::*;

use crate::{
    arguments::{Timeout, argument, number},
    collective::Arguments,
    endpoint::{Endpoint, Outcome},
    front::{self, perform},
    future::Future,
    request::{Request, Yield},
    values::Peer,
};

argument!(Color(u64) = |given| number(&given, "a color"));
argument!(Key(i64) = |given| number(&given, "a key"));

#[pyclass(module = "nearwire._native", frozen)]
pub struct Group(pub nearwire::Group);

#[pymethods]
impl Group {
    #[getter]
    fn rank(&self) -> usize {
        self.0.rank()
    }

    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    #[getter]
    fn peers(&self) -> Vec<Peer> {
        self.0.peers().iter().cloned().map(Peer::from).collect()
    }

    fn split(&self, py: Python<'_>, endpoint: &Endpoint, color: Option<Color>, key: Key, timeout: Timeout) -> Outcome {
        let (front, group, color) = (endpoint.life.front()?, self.0.clone(), color.map(|it| it.0));
        perform!(py, front, timeout, "a split", |end| end.split_group(&group, color, key.0), |it| it.map(Self))
    }

    fn shrink(&self, py: Python<'_>, endpoint: &Endpoint, timeout: Timeout) -> Outcome {
        let (front, group) = (endpoint.life.front()?, self.0.clone());
        perform!(py, front, timeout, "the survivors to meet", |end| end.shrink_group(&group), |it| Self(it))
    }

    /// `None` stands for a barrier, which has no arguments.
    fn run(&self, py: Python<'_>, endpoint: &Endpoint, collective: Option<Arguments>, timeout: Timeout) -> Outcome {
        let (front, group, within) = (endpoint.life.front()?, self.0.clone(), timeout.or_forever());
        let Some(collective) = collective else {
            return perform!(
                py, front, timeout, None,
                |end| end.collective(group.barrier()),
                async end.collective_within(group.barrier(), within).await,
                |_| None::<bool>
            );
        };
        let (plan, mut data, mut input) = collective.check(&group)?;
        let loan = matches!(front.kind, front::Kind::Async(..)).then(|| Arc::new(()));
        loan.iter().for_each(|loan| input.iter_mut().chain([&mut data.0]).for_each(|memory| memory.lend(loan)));
        let ran = perform!(
            py, front, timeout, None,
            |end| match &input {
                Some(input) => end.collective(plan.describe(&group, &mut data).input(input)),
                None => end.collective(plan.describe(&group, &mut data)),
            },
            async match input {
                Some(input) => end.collective_within(plan.describe(&group, data).input(input), within).await,
                None => end.collective_within(plan.describe(&group, data), within).await,
            },
            |_| None::<bool>
        );
        Future::note_loan(ran, py, loan)
    }

    fn start(
        &self,
        endpoint: &Bound<'_, Endpoint>,
        collective: Option<Arguments>,
        timeout: Timeout,
    ) -> PyResult<Request> {
        let checked = collective.map(|collective| collective.check(&self.0)).transpose()?;
        Request::start(endpoint, Yield::Nothing, |end| {
            let end = end.until(timeout.deadline());
            match checked {
                Some((plan, data, Some(input))) => end.start_collective(plan.describe(&self.0, data).input(input)),
                Some((plan, data, None)) => end.start_collective(plan.describe(&self.0, data)),
                None => end.start_collective(self.0.barrier()),
            }
        })
    }
}
