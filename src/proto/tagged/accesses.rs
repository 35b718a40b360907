//! What the protocol does for regions. Their requests and answers are messages with reserved tags, and an access is an
//! operation that the endpoint ends itself.

use super::{
    Message, OpId, Owner, Tagged,
    ops::{Ops, Stage},
};
use crate::{Error, Status, buffer::Buffer};

impl Ops {
    pub fn begin_access(&mut self, status: Status, buffer: Buffer, owner: Owner) -> OpId {
        let slot = self.begin(Stage::Accessing, status, owner);
        self[slot].buffer = buffer;
        self.id(slot)
    }

    pub fn is_access(&self, id: OpId) -> bool {
        self.find(id).is_some_and(|slot| self[slot].stage == Stage::Accessing)
    }

    pub fn buffer_of(&self, id: OpId) -> Option<&Buffer> {
        self.find(id).map(|slot| &self[slot].buffer)
    }

    pub fn end_access(&mut self, id: OpId, failure: Option<Error>) {
        match (self.find(id), failure) {
            (Some(slot), Some(error)) => self.fail(slot, error),
            (Some(slot), None) => self.succeed(slot),
            (None, _) => {}
        }
    }
}

impl Tagged {
    #[inline]
    pub fn has_work_for_regions(&self) -> bool {
        self.ops.has_ending_for_library() || !self.requests.is_empty()
    }

    /// The oldest request that has arrived. It counts as held until it is received.
    pub fn next_request(&mut self) -> Option<Message> {
        self.requests.pop_front()
    }

    /// Leaves a receive that has not matched with no buffer, so that it discards its message. False if it has matched.
    pub fn take_back_buffer(&mut self, id: OpId) -> bool {
        let slot = self.ops.find(id).filter(|&slot| self.ops[slot].stage == Stage::Posted);
        slot.inspect(|&slot| self.ops[slot].buffer.clear()).is_some()
    }

    pub fn has_checksums(&self, index: u32) -> bool {
        self.channels[index as usize].terms.checksum
    }
}
