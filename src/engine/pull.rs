//! Reading rendezvous payloads straight from a local sender's memory.

use std::{io, time::Duration};

use super::{links::Links, platform::Platform};
use crate::{
    log::{first_time, log},
    proto::{Pull, Tagged},
    transport::{Fault, Link},
};

/// A sender that is in the library, or only asleep in it, answers well within this.
const STALL: Duration = Duration::from_micros(300);
/// A pull is slower than the ring, so a long payload waits longer: a nanosecond for this many bytes.
const BYTES_PER_NANOSECOND: usize = 16;

/// Whether a receive has waited so long for this peer's data frames that the peer must be computing.
pub(super) fn has_stalled(tagged: &Tagged, links: &mut Links<impl Platform>, index: u32) -> bool {
    let patience = STALL + Duration::from_nanos((tagged.next_rendezvous_len(index) / BYTES_PER_NANOSECOND) as u64);
    links.stalled_for(index) >= patience
}

/// Reads the payloads that are due, up to a quota. If the sender has `stalled`, reads one piece of those for which it
/// has had a CTS. True if there was any.
pub(super) fn pull(
    tagged: &mut Tagged,
    links: &mut Links<impl Platform>,
    index: u32,
    stalled: bool,
) -> Result<bool, Fault> {
    let (mut moved, quota) = (false, tagged.copied.quota());
    while let Some(piece) = tagged.next_pull(index, stalled) {
        let Pull { receive, end, is_last, .. } = piece;
        moved = true;
        match read(links.get(index), piece) {
            Ok(true) => {
                if is_last {
                    links.drain(index, &mut tagged.inbox(index))?;
                }
                tagged.pulled(index, receive, end)?;
            }
            Ok(false) => tagged.pull_failed(index, receive, false),
            Err(error) => {
                if first_time(&format!("pull: {error}")) {
                    log!(
                        INFO,
                        "cannot read the memory of {}: {error}. Large messages are copied through shared memory \
                         instead, and move only while their sender is in a nearwire call",
                        tagged.peer(index)
                    );
                }
                tagged.pull_failed(index, receive, true);
            }
        }
        if stalled || tagged.copied.has_spent(quota) {
            tagged.mark_pending(index);
            break;
        }
    }
    Ok(moved)
}

/// False if some of the bytes are not there to be read.
fn read(link: &impl Link, Pull { address, mut offset, end, buffer, .. }: Pull<'_>) -> io::Result<bool> {
    while offset < end {
        match link.read_peer(address.wrapping_add(offset as u64), buffer.room_at(offset, end - offset))? {
            0 => return Ok(false),
            len => offset += len,
        }
    }
    Ok(true)
}
