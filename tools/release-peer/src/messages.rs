//! Tagged messages. Each scenario is a sender's part, followed by its receiver's.

use std::time::Instant;

use nearwire::{ErrorKind, Filter, RouteKind, Tag, raw::Part};

use crate::{PATIENCE, Result, assert_fails, is_set, pattern, side::Side};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// Longer than any route sends eagerly.
const RENDEZVOUS: usize = MIB + 1;
/// Either side of each limit: a ring's slot, `try_send`, and eager sends on shared memory and on TCP.
const SIZES: [usize; 12] = [0, 1, 32, 33, KIB, KIB + 1, 5000, 64 * KIB, 64 * KIB + 1, MIB, RENDEZVOUS, 2 * MIB + 7];
/// One of each kind: in the header, eager, and rendezvous.
const KINDS: [usize; 3] = [8, 3000, RENDEZVOUS];

fn numbered<const N: usize>(sizes: [usize; N]) -> impl DoubleEndedIterator<Item = (u64, usize)> {
    sizes.into_iter().enumerate().map(|(number, len)| (number as u64, len))
}

/// Uses every field of a tag, with and without its data.
fn full_tag(number: u64) -> Tag {
    let tag = Tag::new(0x8123_4567_89ab_cd00 + number).in_space(0x8765_4321);
    if number.is_multiple_of(2) { tag.with_data(!number) } else { tag }
}

pub fn send_each_size(side: &mut Side) -> Result<()> {
    let peer = side.peer.id();
    numbered(SIZES).try_for_each(|(number, len)| side.timed().send(peer, full_tag(number), pattern::of(number, len)))
}

pub fn receive_each_size(side: &mut Side) -> Result<()> {
    let peer = side.peer.id();
    for (number, len) in numbered(SIZES) {
        let mut buffer = vec![0; len];
        let status = side.timed().recv(peer, Filter::ANY, &mut buffer)?;
        assert_eq!((status.source(), status.tag(), status.len()), (peer, full_tag(number), len));
        pattern::check(number, len, &buffer);
    }
    Ok(())
}

pub fn send_ahead(side: &mut Side) -> Result<()> {
    let requests: Vec<_> = numbered(KINDS).map(|(tag, len)| side.start_giving(tag, len)).collect();
    side.finish_all(requests)
}

pub fn receive_backwards(side: &mut Side) -> Result<()> {
    numbered(KINDS).rev().try_for_each(|(tag, len)| side.take(tag, len))
}

pub fn send_too_much(side: &mut Side) -> Result<()> {
    numbered(KINDS).try_for_each(|(tag, len)| side.give(tag, len))
}

pub fn receive_too_little(side: &mut Side) -> Result<()> {
    let peer = side.peer.id();
    for (tag, len) in numbered(KINDS) {
        let mut buffer = vec![0; len / 8];
        assert_fails(side.timed().recv(peer, tag, &mut buffer), ErrorKind::Truncated);
        pattern::check(tag, len / 8, &buffer);
    }
    Ok(())
}

pub fn send_synchronously(side: &mut Side) -> Result<()> {
    for (tag, len) in numbered(KINDS) {
        let request = side.endpoint.start_send_sync(&side.peer, tag, pattern::of(tag, len).to_vec());
        side.take(tag, 0)?;
        assert!(side.endpoint.test(request)?.is_none(), "a synchronous send ended before it was matched");
        side.meet();
        side.finish(request)?;
    }
    Ok(())
}

pub fn match_late(side: &mut Side) -> Result<()> {
    let peer = side.peer.id();
    for (tag, len) in numbered(KINDS) {
        assert_eq!(side.timed().probe(peer, tag)?.len(), len);
        // An answer that came too early would be ahead of this on the link.
        side.give(tag, 0)?;
        side.meet();
        side.take(tag, len)?;
    }
    Ok(())
}

pub fn send_tracked(side: &mut Side) -> Result<()> {
    for (tag, len) in numbered(KINDS) {
        let part = Part { start: pattern::of(tag, len).as_ptr().cast_mut(), len };
        side.line.meet();
        // SAFETY: a send only reads its parts, and the pattern is static.
        unsafe { side.endpoint.raw().send_tracked(&side.peer, tag, &[part], tag) }?;
        side.endpoint.progress();
        assert!(!side.endpoint.raw().has_completion(), "a tracked send ended while its receiver made no call");
        side.line.meet();
        let completion = side.endpoint.raw().wait_completion(Instant::now() + PATIENCE).expect("a tracked send's end");
        assert_eq!(completion.context, tag);
        completion.result?;
        side.meet();
    }
    Ok(())
}

pub fn receive_tracked(side: &mut Side) -> Result<()> {
    for (tag, len) in numbered(KINDS) {
        side.line.meet();
        side.line.meet();
        side.take(tag, len)?;
        side.meet();
    }
    Ok(())
}

pub fn cancel_sends(side: &mut Side) -> Result<()> {
    let unmatched = [side.start_giving(1, RENDEZVOUS), side.endpoint.start_send_sync(&side.peer, 1, vec![0; 8])];
    let claimed = side.start_giving(2, RENDEZVOUS);
    side.meet();
    side.endpoint.cancel(claimed);
    for request in unmatched {
        side.endpoint.cancel(request);
        assert_fails(side.timed().wait(request)?.result, ErrorKind::Cancelled);
    }
    side.give(3, 0)?;
    side.finish_all([claimed])
}

pub fn miss_cancelled_sends(side: &mut Side) -> Result<()> {
    let peer = side.peer.id();
    let claimed = side.timed().claim(peer, 2)?;
    side.meet();
    side.take(3, 0)?;
    assert_eq!(side.endpoint.try_probe(peer, Filter::ANY)?, None, "a cancelled message is still there");
    pattern::check(2, RENDEZVOUS, &side.timed().recv_claimed_vec(claimed)?.0);
    Ok(())
}

/// Past a sender's first credit, which is 1,024 messages and 256 KiB, and past what it is given next.
const FLOOD: u64 = 2500;

fn flood_len(number: u64) -> usize {
    [8, 2000, 0, 100, 33][number as usize % 5]
}

pub fn flood(side: &mut Side) -> Result<()> {
    // The receiver makes no call yet, so the credit runs out.
    side.line.meet();
    let requests: Vec<_> = (0..FLOOD).map(|tag| side.start_giving(tag, flood_len(tag))).collect();
    side.line.meet();
    side.finish_all(requests)
}

pub fn drain(side: &mut Side) -> Result<()> {
    let peer = side.peer.id();
    side.line.meet();
    side.line.meet();
    for number in 0..FLOOD {
        let (bytes, status) = side.timed().recv_vec(peer, Filter::ANY)?;
        assert_eq!(status.tag().bits(), number, "a message is out of order");
        pattern::check(number, flood_len(number), &bytes);
    }
    Ok(())
}

fn can_read_senders_memory(side: &Side) -> bool {
    let kind = side.peer.route().map(|route| route.kind());
    matches!(kind, Some(RouteKind::ShmFile | RouteKind::Memfd)) && !is_set("NEARWIRE_CROSS_MEMORY", "off")
}

pub fn send_and_compute(side: &mut Side) -> Result<()> {
    if can_read_senders_memory(side) {
        let request = side.start_giving(1, 4 * MIB);
        // Until the receiver has seen the envelope, and then with no call until it has the payload.
        side.meet();
        side.line.meet();
        side.line.meet();
        side.finish(request)?;
    }
    Ok(())
}

pub fn read_senders_memory(side: &mut Side) -> Result<()> {
    let (peer, before) = (side.peer.id(), side.peer.counters().bytes_pulled);
    if can_read_senders_memory(side) {
        side.timed().probe(peer, 1)?;
        side.meet();
        side.line.meet();
        side.take(1, 4 * MIB)?;
        assert_eq!(side.peer.counters().bytes_pulled - before, 4 * MIB as u64);
        side.line.meet();
    } else {
        assert_eq!(before, 0, "the sender's memory has been read on a link that forbids it");
    }
    Ok(())
}

/// Few and short enough to be sent with no receive posted, whatever the receiver's budget.
const LAST_WORDS: [usize; 3] = [0, 8, 32];

pub fn send_and_close(mut side: Side) -> Result<()> {
    side.line.meet();
    numbered(LAST_WORDS).try_for_each(|(tag, len)| side.give(tag, len))?;
    side.endpoint.close_within(PATIENCE)
}

pub fn outlive_sender(mut side: Side) -> Result<()> {
    const NEVER_SENT: u64 = 99;
    side.line.meet();
    assert_fails(side.take(NEVER_SENT, 0), ErrorKind::Closed);
    numbered(LAST_WORDS).try_for_each(|(tag, len)| side.take(tag, len))?;
    assert_fails(side.give(0, 8), ErrorKind::Closed);
    side.endpoint.close_within(PATIENCE)
}
