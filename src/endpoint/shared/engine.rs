//! The endpoint, as the relay drives it.

use std::{sync::Arc, time::Instant};

use super::{host::is_crowded, relay::Engine};
use crate::{Endpoint, Error, ErrorKind, Filter, PeerId, Result, connect::Common, proto::OpId};

pub(super) struct Driven {
    pub endpoint: Endpoint,
    /// Whether some thread has begun to close the endpoint.
    pub closing: bool,
    /// Tells the endpoint from any that a caller puts in its place.
    original: Arc<Common>,
}

#[derive(Clone, Copy)]
pub(super) enum Goal {
    Ending(OpId),
    Message(Option<PeerId>, Filter),
}

impl Driven {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { original: endpoint.common.clone(), endpoint, closing: false }
    }

    #[inline]
    pub fn open(&mut self) -> Result<&mut Endpoint> {
        if self.closing { Err(closed_here()) } else { Ok(&mut self.endpoint) }
    }
}

#[cold]
pub(super) fn closed_here() -> Error {
    Error::new(ErrorKind::Closed, "this endpoint has been closed, through another of its handles")
}

impl Engine for Driven {
    type Goal = Goal;
    /// A call that starts an operation can end others without making progress.
    type Mark = (u32, bool);

    #[inline]
    fn turn(&mut self) -> bool {
        self.endpoint.proto.prefers_pull = is_crowded();
        self.endpoint.turn()
    }

    fn last_turn(&mut self) {
        self.endpoint.progress();
    }

    #[inline]
    fn mark(&self) -> Self::Mark {
        (self.endpoint.moves, self.endpoint.proto.ops.has_completion())
    }

    fn has_reached(&mut self, goal: Goal) -> bool {
        match goal {
            Goal::Ending(id) => !self.endpoint.proto.ops.is_pending(id),
            Goal::Message(source, filter) => {
                self.closing || !matches!(self.endpoint.proto.probe(source, filter), Ok(None))
            }
        }
    }

    fn arm(&mut self, until: &mut Option<Instant>) -> bool {
        let Some(limit) = self.endpoint.prepare_to_sleep() else { return false };
        *until = until.iter().copied().chain(limit.map(|limit| Instant::now() + limit)).min();
        true
    }

    #[inline]
    fn is_intact(&self) -> bool {
        Arc::ptr_eq(&self.original, &self.endpoint.common)
    }
}
