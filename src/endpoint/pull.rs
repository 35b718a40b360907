//! Reading large messages straight from a local sender's memory.

use std::{
    io,
    time::{Duration, Instant},
};

use super::Endpoint;
use crate::{
    log::{first_time, log},
    proto::Pull,
    transport::{AnyLink, Fault, shm::ShmLink},
};

/// A sender that is in the library, or only asleep in it, answers well within this.
const STALL: Duration = Duration::from_micros(300);
/// A pull is slower than the ring, so a long payload waits longer: a nanosecond for this many bytes.
const BYTES_PER_NANOSECOND: usize = 16;

impl Endpoint {
    /// Called when a receive waits for this peer's data frames and none has come.
    #[inline(never)]
    pub(super) fn pull_if_stalled(&mut self, index: u32) -> bool {
        let now = Instant::now();
        let patience = STALL + Duration::from_nanos((self.proto.next_fetch_len(index) / BYTES_PER_NANOSECOND) as u64);
        now - *self.links[index].stalled_since.get_or_insert(now) >= patience && self.pull_stalled(index)
    }

    pub(super) fn pull_stalled(&mut self, index: u32) -> bool {
        self.pull(index, true).unwrap_or_else(|fault| self.lose(index, fault))
    }

    /// Reads the payloads that are due. If the sender has `stalled`, reads one of those that were asked of it.
    pub(super) fn pull(&mut self, index: u32, stalled: bool) -> Result<bool, Fault> {
        let slot = &mut self.links[index];
        let AnyLink::Shm(link) = &mut slot.link else { return Ok(false) };
        let mut moved = false;
        while !(moved && stalled)
            && let Some(pull) = self.proto.next_pull(index, stalled)
        {
            let receive = pull.receive;
            moved = true;
            match read_all(link, pull) {
                Ok(true) => {
                    if link.drain(&mut self.proto.inbox(index))? {
                        slot.stalled_since = None;
                    }
                    self.proto.pulled(index, receive)?;
                }
                Ok(false) => self.proto.pull_failed(index, receive, false),
                Err(error) => {
                    if first_time(&format!("pull: {error}")) {
                        log!(
                            INFO,
                            "cannot read the memory of {}: {error}. Large messages are copied through shared memory \
                             instead, and move only while their sender is in a nearwire call",
                            self.proto.peer(index)
                        );
                    }
                    self.proto.pull_failed(index, receive, true);
                }
            }
        }
        Ok(moved)
    }
}

/// False if some of the bytes are not there to be read.
fn read_all(link: &ShmLink, Pull { address, mut offset, end, buffer, .. }: Pull<'_>) -> io::Result<bool> {
    while offset < end {
        match link.read_peer(address.wrapping_add(offset as u64), buffer.room_at(offset, end - offset))? {
            0 => return Ok(false),
            len => offset += len,
        }
    }
    Ok(true)
}
