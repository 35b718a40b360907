//! Operations between their start and their collection.
//!
//! The core reports endings in one queue. C also asks for them by name, so each operation's context word is its handle
//! in this table, and the caller's word is kept here.

use std::{collections::VecDeque, ffi::c_void, ptr, time::Duration};

use nearwire::{
    Endpoint, ErrorKind, Peer, PeerId,
    raw::{Completion, OpId, Raw},
};

use crate::{
    args::{NW_FOREVER, Timeout, tell},
    completion::nw_request_t,
    connect::{NW_NO_PEER, nw_peer_t},
    error::{Failure, NW_ERR_TIMED_OUT, NW_OK, Result},
    handles::Handles,
    state::{Tables, nw_endpoint_t},
    status::{Envelope, Outcome, Report},
};

/// How long past its time-out an operation may take to finish or be withdrawn, as in the Rust API.
const GRACE: Duration = Duration::from_secs(1);

pub(crate) enum Started {
    Done(Envelope),
    Pending(OpId),
}

enum Stage {
    Pending(OpId),
    Ended(Outcome),
}

struct Request {
    context: *mut c_void,
    /// False for a blocking call's, which nobody else may collect.
    is_public: bool,
    stage: Stage,
}

/// A request that has been collected.
pub(crate) struct Ended {
    pub request: nw_request_t,
    pub context: *mut c_void,
    pub outcome: Outcome,
}

#[derive(Default)]
pub(crate) struct Requests {
    table: Handles<Request>,
    /// In the order of ending. It may also hold some that were since collected by name.
    ended: VecDeque<nw_request_t>,
    /// Whether one has ended since this was last cleared.
    pub has_news: bool,
}

impl Requests {
    /// The context word for an operation that will be added next.
    #[inline(always)]
    pub fn next_handle(&self) -> nw_request_t {
        self.table.next()
    }

    #[inline(always)]
    pub fn add(&mut self, context: *mut c_void, is_public: bool, started: Started) -> nw_request_t {
        match started {
            Started::Pending(operation) => {
                self.table.insert(Request { context, is_public, stage: Stage::Pending(operation) })
            }
            Started::Done(envelope) => {
                let request = self.table.insert(Request { context, is_public, stage: Stage::Ended(Ok(envelope)) });
                if is_public {
                    self.list(request);
                }
                request
            }
        }
    }

    #[inline(always)]
    fn list(&mut self, request: nw_request_t) {
        if self.ended.len() > 2 * self.table.peak() {
            self.forget_collected();
        }
        self.ended.push_back(request);
        self.has_news = true;
    }

    #[cold]
    fn forget_collected(&mut self) {
        self.ended.retain(|&request| self.table.get(request).is_some());
    }

    #[inline(always)]
    pub fn end(&mut self, completion: Completion) {
        let Some(entry) = self.table.get(completion.context) else { return };
        entry.stage = Stage::Ended(completion.result.map(Envelope::from));
        if entry.is_public {
            self.list(completion.context);
        }
    }

    #[inline(always)]
    pub fn collect_as_it_ends(&mut self, Completion { context: request, result, .. }: Completion) -> Ended {
        let context = self.table.remove(request).map_or(ptr::null_mut(), |entry| entry.context);
        Ended { request, context, outcome: result.map(Envelope::from) }
    }

    /// Takes the core's completions, and makes no progress.
    #[inline(always)]
    pub fn gather(&mut self, endpoint: &mut Endpoint) {
        while let Some(completion) = endpoint.raw().take_completion() {
            self.end(completion);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// The request's operation, or `None` once that has ended.
    #[inline(always)]
    pub fn operation(&mut self, request: nw_request_t) -> Result<Option<OpId>> {
        match self.table.get(request) {
            Some(Request { stage: Stage::Pending(operation), .. }) => Ok(Some(*operation)),
            Some(_) => Ok(None),
            None => {
                Err(Failure::invalid("there is no such request: it was collected already, or is another endpoint's"))
            }
        }
    }

    /// `None` while the request is pending.
    #[inline(always)]
    pub fn collect(&mut self, request: nw_request_t) -> Option<Result<Ended>> {
        match self.operation(request) {
            Ok(Some(_)) => None,
            Ok(None) => {
                if self.ended.front() == Some(&request) {
                    self.ended.pop_front();
                }
                self.remove(request).map(Ok)
            }
            Err(failure) => Some(Err(failure)),
        }
    }

    #[inline(always)]
    pub fn collect_oldest(&mut self) -> Option<Ended> {
        loop {
            let request = self.ended.pop_front()?;
            if let Some(ended) = self.remove(request) {
                return Some(ended);
            }
        }
    }

    #[inline(always)]
    fn remove(&mut self, request: nw_request_t) -> Option<Ended> {
        let Request { context, stage: Stage::Ended(outcome), .. } = self.table.remove(request)? else { return None };
        Some(Ended { request, context, outcome })
    }
}

/// Starts an operation with the context word that it is given.
pub(crate) trait Start: FnOnce(Raw<'_>, &mut Tables, u64) -> Result<Started> {}
impl<F: FnOnce(Raw<'_>, &mut Tables, u64) -> Result<Started>> Start for F {}

#[inline(always)]
fn begin(
    endpoint: &mut Endpoint,
    tables: &mut Tables,
    context: *mut c_void,
    is_public: bool,
    start: impl Start,
) -> Result<nw_request_t> {
    let word = tables.requests.next_handle();
    let started = start(endpoint.raw(), tables, word)?;
    Ok(tables.requests.add(context, is_public, started))
}

impl nw_endpoint_t {
    /// Starts a request for the caller to collect.
    ///
    /// # Safety
    /// `request` is null or can be written.
    #[inline(always)]
    pub(crate) unsafe fn start(&self, context: *mut c_void, request: *mut nw_request_t, start: impl Start) -> Result {
        self.with(|endpoint, tables| {
            let opened = begin(endpoint, tables, context, true, start)?;
            // SAFETY: the caller's promise. Once the lock is free, another thread may collect the request and free this.
            unsafe { tell(request, opened) };
            Ok(NW_OK)
        })
    }

    /// Starts an operation, and returns when it has ended: by itself, or because of the time-out.
    ///
    /// `what` is worded to go before the peer's name.
    #[inline(never)]
    pub(crate) fn run(
        &self,
        what: &str,
        peer: nw_peer_t,
        timeout: Timeout,
        report: Report,
        start: impl Start,
    ) -> Result {
        let request = self.with(|endpoint, tables| begin(endpoint, tables, ptr::null_mut(), false, start))?;
        if let Some(ended) = self.await_requests(timeout, |requests| requests.collect(request)) {
            return report.outcome(ended?.outcome);
        }
        match self.withdraw(request)?.outcome {
            Err(error) if error.kind() == ErrorKind::Cancelled => {
                let known = self.with(|endpoint, _| endpoint.peer(PeerId::from_bits(peer)));
                let whom = known.as_ref().map_or_else(|| "any peer".into(), Peer::to_string);
                let failure = Failure::new(NW_ERR_TIMED_OUT, format!("the time-out passed for {what} {whom}"));
                Err(report.failure(known.map_or(NW_NO_PEER, |_| peer), failure))
            }
            outcome => report.outcome(outcome),
        }
    }

    #[cold]
    fn withdraw(&self, request: nw_request_t) -> Result<Ended> {
        let await_ending = |timeout| self.await_requests(Timeout(timeout), |requests| requests.collect(request));
        self.act_on(request, |mut raw, operation| raw.cancel(operation))?;
        if let Some(ended) = await_ending(GRACE.as_nanos() as i64) {
            return ended;
        }
        self.act_on(request, |mut raw, operation| raw.abandon(operation))?;
        await_ending(NW_FOREVER).expect("an open endpoint ends an abandoned operation")
    }

    /// Does nothing if the request has ended.
    pub(crate) fn act_on(&self, request: nw_request_t, act: impl FnOnce(Raw<'_>, OpId)) -> Result<()> {
        self.with(|endpoint, tables| {
            if let Some(operation) = tables.requests.operation(request)? {
                act(endpoint.raw(), operation);
            }
            Ok(())
        })
    }
}
