//! The async calls that would copy much at once, cut into pieces so that they do not hold the loop up.

use nearwire::{AsyncEndpoint, Filter, Payload, PeerId, RemoteRegion, Result, Source, Status, Tag, internals::binding};
use tokio::{
    task::yield_now,
    time::{Instant, timeout_at},
};

use crate::{arguments::Timeout, gate::Gate, memory::Memory};

const PIECE: usize = 1 << 20;
/// A send of up to this much takes a copy, which frees its buffer at once.
const LONGEST_COPIED: usize = 64 << 10;

pub async fn send(end: &AsyncEndpoint, peer: PeerId, tag: Tag, mut parts: Vec<Memory>) -> Result<()> {
    match &parts[..] {
        [one] if one.len() <= LONGEST_COPIED => end.send(peer, tag, one.as_ref()).await,
        [_] => end.send_owned(peer, tag, parts.remove(0)).await,
        _ => end.send_parts(peer, tag, parts).await,
    }
}

/// A call outlives its caller's interest, so it is never given memory that may change.
pub fn payload(data: &mut Option<Memory>) -> Payload<'_> {
    match data.take_if(|data| data.is_constant()) {
        Some(constant) => constant.into(),
        None => data.as_ref().map_or(&[][..], Memory::as_ref).into(),
    }
}

/// Takes a long message only once it has been copied, so a task that is cancelled meanwhile loses nothing. The deadline
/// is for the message to come, and gives `None`.
///
/// The message may be longer than `room`, if the one that was copied has been discarded and the next stands in for it.
pub async fn recv_into(
    (end, gate): (&AsyncEndpoint, &Gate),
    (source, filter): (Source, Filter),
    room: &mut [u8],
    Timeout(timeout): Timeout,
) -> Result<Option<Status>> {
    let (deadline, place) = (timeout.map(|timeout| Instant::now() + timeout), gate.enter(source, filter));
    async fn by<T>(deadline: Option<Instant>, receive: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        match deadline {
            Some(deadline) => timeout_at(deadline, receive).await.ok().transpose(),
            None => receive.await.map(Some),
        }
    }
    if room.len() <= PIECE {
        return by(deadline, place.pass(end.recv(source, filter, room))).await;
    }
    loop {
        let Some((message, status)) = by(deadline, place.pass(binding::peek_buffer(end, source, filter))).await? else {
            return Ok(None);
        };
        let (sender, tag) = (status.source(), status.tag());
        if message.len() <= PIECE || message.len() > room.len() {
            return by(deadline, end.recv(sender, tag, room)).await;
        }
        let copying = place.begin_copy();
        for (from, to) in message.chunks(PIECE).zip(room[..message.len()].chunks_mut(PIECE)) {
            to.copy_from_slice(from);
            yield_now().await;
        }
        drop(copying);
        // Unless it has been discarded meanwhile.
        if matches!(end.try_probe(sender, tag), Ok(Some(_))) {
            let Some((taken, status)) = by(deadline, end.recv_buffer(sender, tag)).await? else { return Ok(None) };
            if taken.as_ptr() != message.as_ptr() {
                let len = taken.len().min(room.len());
                room[..len].copy_from_slice(&taken[..len]);
            }
            return Ok(Some(status));
        }
    }
}

/// The length of an access's pieces. One that will be denied stays whole, so that it touches nothing.
fn piece_of(region: &RemoteRegion, offset: u64, len: usize) -> Option<usize> {
    let fits = offset.checked_add(len as u64).is_some_and(|end| end <= region.len());
    (fits && len > 4 * PIECE).then_some(4 * PIECE)
}

pub async fn put(end: &AsyncEndpoint, region: &RemoteRegion, offset: u64, bytes: &[u8]) -> Result<()> {
    let Some(len) = piece_of(region, offset, bytes.len()) else { return end.put(region.at(offset), bytes).await };
    for (piece, at) in bytes.chunks(len).zip((offset..).step_by(len)) {
        end.put(region.at(at), piece).await?;
    }
    Ok(())
}

pub async fn get(end: &AsyncEndpoint, region: &RemoteRegion, offset: u64, room: &mut [u8]) -> Result<()> {
    let Some(len) = piece_of(region, offset, room.len()) else { return end.get(region.at(offset), room).await };
    for (piece, at) in room.chunks_mut(len).zip((offset..).step_by(len)) {
        end.get(region.at(at), piece).await?;
    }
    Ok(())
}
