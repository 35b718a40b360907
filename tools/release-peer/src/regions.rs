//! Regions. Each scenario is an owner's part, followed by its user's.

use nearwire::{Access, AtomicOp, ErrorKind, RegionMemory, RegionRoute, RemoteRegion, Result, Target};

use crate::{assert_fails, pattern, side::Side};

/// The numbers that atomics work on come first, and then the bytes of puts and gets.
const DATA: u64 = 64;
/// In a header, eager, and rendezvous on every route. The last stays in the region.
const SIZES: [usize; 4] = [1, 32, 5000, LONGEST];
const LONGEST: usize = (1 << 20) + 1;
const LEN: usize = DATA as usize + LONGEST;
const CLOSED: u64 = 1;

/// Each operation on one `i64` that starts at 0: its operand, and what it leaves.
const ATOMICS: [(AtomicOp, i64, i64); 8] = [
    (AtomicOp::Add, 12, 12),
    (AtomicOp::Swap, 10, 10),
    (AtomicOp::Min, -4, -4),
    (AtomicOp::Max, 6, 6),
    (AtomicOp::And, 3, 2),
    (AtomicOp::Or, 11, 11),
    (AtomicOp::Xor, 6, 13),
    (AtomicOp::Load, 0, 13),
];

fn trade_keys(side: &mut Side, key: u64) -> u64 {
    side.trade(key).parse().expect("a key")
}

fn open(side: &mut Side, key: u64) -> Result<RemoteRegion> {
    let peer = side.peer.id();
    let region = side.timed().open_region(peer, key)?;
    assert_eq!(region.route(), side.region_route, "{:?}", region.refusal());
    Ok(region)
}

pub fn own(side: &mut Side) -> Result<()> {
    let region = side.endpoint.create_region(LEN)?;
    trade_keys(side, region.key());
    side.meet();
    let (view, mut bytes) = (region.view(), vec![0; LONGEST]);
    view.read(DATA as usize, &mut bytes)?;
    pattern::check(LONGEST as u64, LONGEST, &bytes);
    assert_eq!((view.load::<i64>(0)?, view.load::<f64>(8)?, view.load::<u64>(16)?), (-1, 1.5, 77));
    assert_eq!((view.load::<u16>(24)?, view.load::<u16>(26)?), (2, 600));
    side.timed().close_region(region)?;
    side.give(CLOSED, 0)
}

pub fn open_and_access(side: &mut Side) -> Result<()> {
    let (peer, key) = (side.peer.id(), trade_keys(side, 0));
    assert_fails(side.timed().open_region(peer, !key), ErrorKind::Denied);
    let region = open(side, key)?;
    assert_eq!((region.len(), region.access()), (LEN as u64, Access::ReadWrite));
    access(side, |offset| region.at(offset))
}

/// Messages serve these accesses on every link.
pub fn access_by_key(side: &mut Side) -> Result<()> {
    let (peer, key) = (side.peer.id(), trade_keys(side, 0));
    side.timed().put_deferred(Target::new(peer, !key, 0), &[0_u8])?;
    assert_fails(side.timed().flush(peer), ErrorKind::Denied);
    access(side, |offset| Target::new(peer, key, offset))
}

fn access(side: &mut Side, at: impl Fn(u64) -> Target) -> Result<()> {
    let peer = side.peer.id();
    for len in SIZES {
        let mut bytes = vec![0; len];
        side.timed().put(at(DATA), pattern::of(len as u64, len))?;
        side.timed().get(at(DATA), &mut bytes)?;
        pattern::check(len as u64, len, &bytes);
    }
    let mut before = 0;
    for (op, operand, after) in ATOMICS {
        assert_eq!(side.timed().fetch_atomic(at(0), op, operand)?, before, "before {op:?}");
        before = after;
    }
    assert_eq!(side.timed().compare_swap(at(0), before + 1, 5)?, before);
    assert_eq!(side.timed().compare_swap(at(0), before, -1)?, before);
    side.timed().atomic(at(8), AtomicOp::Add, &[1.5_f64])?;
    assert_fails(side.timed().get(at(LEN as u64 - 1), &mut [0_u8; 2]), ErrorKind::Denied);
    assert_fails(side.timed().fetch_atomic(at(1), AtomicOp::Add, 1_u64), ErrorKind::Denied);

    side.timed().put_deferred(at(16), &[77_u64])?;
    for _ in 0..2 {
        side.timed().atomic_deferred(at(24), AtomicOp::Add, &[1_u16, 300])?;
    }
    side.timed().flush(peer)?;
    side.meet();
    side.take(CLOSED, 0)?;
    assert_fails(side.timed().put(at(0), &[0_u8]), ErrorKind::Denied);
    Ok(())
}

pub fn own_frozen(side: &mut Side) -> Result<()> {
    let mut memory = RegionMemory::new(5000)?;
    memory.as_mut_slice().copy_from_slice(pattern::of(1, 5000));
    let region = side.endpoint.share_region(memory, Access::Frozen)?;
    trade_keys(side, region.key());
    side.meet();
    side.timed().close_region(region)
}

pub fn read_frozen(side: &mut Side) -> Result<()> {
    let key = trade_keys(side, 0);
    let (region, mut bytes) = (open(side, key)?, vec![0; 5000]);
    assert_eq!(region.access(), Access::Frozen);
    side.timed().get(region.at(0), &mut bytes)?;
    pattern::check(1, 5000, &bytes);
    let in_place = region.view().and_then(|view| view.as_bytes());
    assert_eq!(in_place, (side.region_route == RegionRoute::Mapped).then_some(&bytes[..]));
    assert_fails(side.timed().put(region.at(0), &[0_u8]), ErrorKind::Denied);
    side.meet();
    Ok(())
}

/// Each has three accesses and a message.
const ROUNDS: u64 = 800;

/// Both sides start more accesses than a link has credit for, with tagged messages among them, before either waits.
///
/// Releases may differ in which credit an access is charged to. If the two sides count differently, this stalls or one
/// reports a protocol error.
pub fn cross_fire(side: &mut Side, is_dialler: bool, is_opened: bool) -> Result<()> {
    if has_low_envelope_cap() {
        // Two peers of release 1 deadlock if each one's requests fill the other's cap, so the sides take turns.
        let turns = if is_dialler { [(ROUNDS, 0), (0, ROUNDS)] } else { [(0, ROUNDS), (ROUNDS, 0)] };
        turns.into_iter().try_for_each(|(ours, theirs)| fire(side, is_opened, ours, theirs))
    } else {
        fire(side, is_opened, ROUNDS, ROUNDS)
    }
}

fn has_low_envelope_cap() -> bool {
    std::env::var_os("NEARWIRE_ENVELOPES").is_some()
}

fn fire(side: &mut Side, is_opened: bool, our_rounds: u64, their_rounds: u64) -> Result<()> {
    const SLOT: u64 = 200;
    let len = |round: u64| [8, SLOT as usize][round as usize % 2];

    let ours = side.endpoint.create_region((DATA + ROUNDS * SLOT) as usize)?;
    let (peer, key) = (side.peer.id(), trade_keys(side, ours.key()));
    let theirs = is_opened.then(|| open(side, key)).transpose()?;
    let at = |offset| theirs.as_ref().map_or(Target::new(peer, key, offset), |region| region.at(offset));
    let post = |side: &mut Side| (0..their_rounds).map(|_| side.endpoint.start_recv_vec(peer, 1)).collect::<Vec<_>>();
    // In release 1, accesses wait behind unreceived messages that have reached the cap. Below it they must pass them.
    let posted = has_low_envelope_cap().then(|| post(side));
    side.meet();
    side.line.meet();

    let start_round = |round| {
        let (endpoint, slot, payload) = (&mut side.endpoint, at(DATA + round * SLOT), pattern::of(round, len(round)));
        [
            endpoint.start_put(slot, payload.to_vec()),
            endpoint.start_get(slot, vec![0; payload.len()]),
            endpoint.start_fetch_atomic(at(0), AtomicOp::Add, &[1_u64]),
            endpoint.start_send(peer, 1, payload.to_vec()),
        ]
    };
    let rounds: Vec<_> = (0..our_rounds).map(start_round).collect();
    let flush = side.endpoint.start_flush(peer);
    side.line.meet();
    side.finish(flush)?;

    for (round, receive) in (0..).zip(posted.unwrap_or_else(|| post(side))) {
        pattern::check(round, len(round), &side.finish(receive)?);
    }
    for (round, [put, get, add, send]) in (0..).zip(rounds) {
        side.finish_all([put, send])?;
        pattern::check(round, len(round), &side.finish(get)?);
        assert_eq!(side.finish(add)?, round.to_ne_bytes(), "an atomic is out of order");
    }
    side.meet();
    assert_eq!(ours.view().load::<u64>(0)?, their_rounds);
    side.timed().close_region(ours)
}
