//! Who is who in a job.

use std::{fmt, time::Instant};

use super::{barrier::Barrier, pmi::Pmi};
#[cfg(feature = "tokio")]
use crate::AsyncEndpoint;
use crate::{Endpoint, Error, ErrorKind, Group, Peer, PeerId, Result, SharedEndpoint, engine::check_not_inherited};

/// A [`Job`](crate::Job) without its endpoint. Dropping it tells the launcher that this rank is done.
pub struct Ranks {
    group: Group,
    barrier: Barrier,
    _launcher: Option<Pmi>,
}

impl Ranks {
    pub(super) fn new(group: Group, launcher: Option<Pmi>) -> Self {
        Self { group, barrier: Barrier::default(), _launcher: launcher }
    }

    /// See [`Job::rank`](crate::Job::rank).
    pub fn rank(&self) -> usize {
        self.group.rank()
    }

    /// See [`Job::size`](crate::Job::size).
    pub fn size(&self) -> usize {
        self.group.size()
    }

    /// See [`Job::peer`](crate::Job::peer).
    pub fn peer(&self, rank: usize) -> Result<PeerId> {
        let no_such_rank = || Error::invalid(format!("there is no rank {rank}: the job has 0 to {}", self.size() - 1));
        self.peers().get(rank).map(Peer::id).ok_or_else(no_such_rank)
    }

    /// The peers, in the order of their ranks.
    pub fn peers(&self) -> &[Peer] {
        self.group.peers()
    }

    /// See [`Job::group`](crate::Job::group).
    pub fn group(&self) -> Group {
        self.group.clone()
    }

    /// See [`Job::rank_of`](crate::Job::rank_of).
    pub fn rank_of(&self, peer: impl Into<PeerId>) -> Option<usize> {
        self.group.rank_of(peer)
    }

    /// [`Job::barrier`](crate::Job::barrier) on the job's endpoint, with a deadline or with none.
    pub fn barrier(&mut self, endpoint: &mut Endpoint, deadline: impl Into<Option<Instant>>) -> Result<()> {
        let outcome = endpoint.until(deadline).wait_for(|endpoint| self.poll_barrier(endpoint));
        outcome.map_err(|error| self.explain(error))?
    }

    /// As [`barrier`](Self::barrier), once the job's endpoint is shared. It holds up no other thread.
    pub fn barrier_shared(&mut self, endpoint: &SharedEndpoint, deadline: impl Into<Option<Instant>>) -> Result<()> {
        let outcome = endpoint.until(deadline).wait_for(|endpoint| self.poll_barrier(endpoint));
        // Closing ends the wait too, and is no other rank's fault.
        outcome.map_err(|error| self.explain(error))?.map_err(|error| endpoint.try_with(|_| ()).err().unwrap_or(error))
    }

    /// Says whom the barrier waits for, if the wait ended at its deadline.
    fn explain(&self, error: Error) -> Error {
        if error.kind() == ErrorKind::TimedOut {
            self.barrier.timed_out(self.group.rank(), self.group.peers())
        } else {
            error
        }
    }

    /// As [`barrier`](Self::barrier), once the job's endpoint is async. It needs the `tokio` feature.
    ///
    /// # If dropped
    /// Once polled, this rank counts as having entered, and its next call goes on waiting in the same barrier.
    #[cfg(feature = "tokio")]
    pub async fn barrier_async(&mut self, endpoint: &AsyncEndpoint) -> Result<()> {
        endpoint.wait_for(|endpoint| self.poll_barrier(endpoint)).await?
    }

    /// Enters the barrier or goes on with it, and gives its outcome once it is over. The call after that enters the next.
    ///
    /// It neither waits nor makes progress: call it again whenever the endpoint has made some.
    pub fn poll_barrier(&mut self, endpoint: &mut Endpoint) -> Option<Result<()>> {
        let engine = &mut endpoint.engine;
        if let Err(error) = check_not_inherited(engine.birth()) {
            return Some(Err(error));
        }
        if engine.peer(self.peers()[self.rank()].id()).is_none() {
            return Some(Err(Error::invalid("this is not the job's endpoint")));
        }
        self.barrier.poll(engine, self.group.rank(), self.group.peers())
    }
}

impl fmt::Debug for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ranks").field("rank", &self.rank()).field("size", &self.size()).finish_non_exhaustive()
    }
}
