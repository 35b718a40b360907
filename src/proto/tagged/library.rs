//! What the library's own protocols need of this one. Their requests and answers are messages with reserved tags.

use super::{
    Message, OpId, Owner, Tagged,
    ops::{Ops, Stage},
};
use crate::{Error, Status, buffer::Buffer, stats::Activity};

impl Ops {
    /// Starts an operation that the RMA protocol will end.
    pub fn begin_access(&mut self, status: Status, owner: Owner) -> OpId {
        let slot = self.begin_as(Activity::Access, Stage::Accessing, status, owner);
        self.id(slot)
    }

    pub fn is_access(&self, id: OpId) -> bool {
        self.find(id).is_some_and(|slot| self[slot].stage == Stage::Accessing)
    }

    /// Gives the owner its buffer back.
    pub fn end_access(&mut self, id: OpId, buffer: Buffer, failure: Option<Error>) {
        let Some(slot) = self.find(id) else { return };
        self[slot].buffer = buffer;
        match failure {
            Some(error) => self.fail(slot, error),
            None => self.succeed(slot),
        }
    }
}

impl Tagged {
    #[inline]
    pub fn has_work_for_library(&self) -> bool {
        self.ops.has_ending_for_library() || !self.requests.is_empty()
    }

    /// The oldest request that has arrived. It counts as unexpected until it is received.
    pub fn next_request(&mut self) -> Option<Message> {
        self.requests.pop_front()
    }

    /// Takes the buffer of a send that has not left, which must then be cancelled, or of a receive that has not
    /// matched, which will then discard its message.
    pub fn take_back_buffer(&mut self, id: OpId) -> Option<Buffer> {
        let slot = self.ops.find(id).filter(|&slot| matches!(self.ops[slot].stage, Stage::Posted | Stage::Queued))?;
        Some(std::mem::take(&mut self.ops[slot].buffer))
    }

    pub fn is_closing(&self) -> bool {
        self.closing
    }

    pub fn has_checksums(&self, index: u32) -> bool {
        self.channels[index as usize].terms.checksum
    }
}
