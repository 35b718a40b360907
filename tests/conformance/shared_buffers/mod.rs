//! Shared buffers: in place where the route can lend them, and the same bytes by copy on every other.

mod endings;
mod front_ends;
mod messages;
mod pool;

use std::time::Duration;

use nearwire::{Config, Endpoint, PeerId, SharedBuffer};

use crate::{pair::Side, pattern, sizes::MIB, ways::Way};

const SOON: Duration = Duration::from_millis(20);
/// The limit of the pools that [`limited`] makes.
const LIMIT: usize = 4 * MIB;
/// The routes that lend, for what only they do.
const LENDING: [&str; 2] = ["shm", "memfd"];

fn filled(end: &mut Endpoint, seed: u64, len: usize) -> SharedBuffer {
    let mut buffer = end.take_buffer(len).unwrap();
    pattern::fill(seed, &mut buffer);
    buffer.freeze()
}

/// Sends the pattern that belongs to `tag`, and keeps no handle.
#[track_caller]
fn lend(end: &mut Endpoint, peer: PeerId, tag: u64, len: usize) {
    let buffer = filled(end, tag, len);
    end.send_buffer(peer, tag, &buffer).unwrap();
}

/// Receives and checks what [`lend`] sent, and that it came as the route should bring it.
#[track_caller]
fn hold(end: &mut Endpoint, peer: PeerId, tag: u64, len: usize) -> SharedBuffer {
    let (buffer, status) = end.recv_buffer(peer, tag).unwrap();
    assert_eq!((status.source(), status.tag().bits(), status.len()), (peer, tag, len));
    check(tag, len, &buffer);
    buffer
}

#[track_caller]
fn check(seed: u64, len: usize, buffer: &SharedBuffer) {
    assert_eq!((buffer.is_in_place(), buffer.as_ptr().addr() % 64), (Way::of_this_rank().lends_buffers(), 0));
    pattern::check(seed, len, buffer);
}

/// Another endpoint on each side, with a small pool, connected on the route under test.
fn limited(side: &mut Side<'_>) -> (Endpoint, PeerId) {
    let (mut end, peer) = side.fresh(|config: Config| config.pool_limit(LIMIT));
    end.establish(&peer).unwrap();
    side.assert_route(&peer);
    side.meet_idle();
    (end, peer.id())
}

/// Takes the whole pool and writes over it, so that a buffer which was used again while it is held would show.
#[track_caller]
fn scribble(end: &mut Endpoint, len: usize) {
    let mut all =
        Vec::from_iter((0..LIMIT / len).map(|_| end.within(crate::ways::patience() / 2).take_buffer(len).unwrap()));
    all.iter_mut().for_each(|buffer| buffer.fill(0xee));
}

/// The pools' files that this process maps, with or without leave to write them. Links' segments are shorter.
fn mapped_files(permissions: &str) -> usize {
    let is_pool = |line: &&str| {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let len = usize::from_str_radix(end, 16).unwrap() - usize::from_str_radix(start, 16).unwrap();
        line.contains("memfd:nearwire") && line.contains(permissions) && len >= 16 * MIB
    };
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().filter(is_pool).count()
}
