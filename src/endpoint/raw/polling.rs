//! For a runtime that polls in a loop of its own, and never lets the endpoint wait.

use super::Raw;
use crate::{Filter, Message, Result, Source, Status};

impl Raw<'_> {
    /// Says whether cores are short, which the endpoint otherwise learns in its own waits. If they are, it reads large
    /// messages from their senders' memory rather than wait for those to run.
    pub fn set_crowded(&mut self, is_crowded: bool) {
        self.0.proto.prefers_pull = is_crowded;
    }

    /// Whether [`take_completion`](Self::take_completion) would give one.
    #[inline(always)]
    pub fn has_completion(&self) -> bool {
        self.0.proto.ops.has_completion()
    }

    /// As [`try_probe`](crate::Endpoint::try_probe), and makes no progress.
    pub fn probe(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Option<Status>> {
        let source = self.0.use_source(source.into())?;
        self.0.proto.probe(source, filter.into())
    }

    /// As [`try_claim`](crate::Endpoint::try_claim), and makes no progress.
    pub fn claim(&mut self, source: impl Into<Source>, filter: impl Into<Filter>) -> Result<Option<Message>> {
        let source = self.0.use_source(source.into())?;
        self.0.proto.claim(source, filter.into())
    }

    /// The [spaces](crate::Tag::in_space) in which a message has arrived and found no receive since the last call, as
    /// bit `space % 64` of a word. A loop that serves some space by probing need only probe when its bit is set.
    #[inline(always)]
    pub fn take_held_spaces(&mut self) -> u64 {
        std::mem::take(&mut self.0.proto.held_spaces)
    }
}
