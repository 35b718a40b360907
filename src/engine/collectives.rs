//! What a handle of a group holds of the engine, and the engine's side of a collective: starting it, and its deadline.

use std::sync::{Arc, OnceLock};

use sha2::{Digest, Sha256};

use super::{
    Engine, Started,
    call::Call,
    check_not_inherited,
    driver::{Driver, Goal},
    grace::Grace,
    unknown_peer,
    wait::Stop,
    weak::WeakEngine,
};
use crate::{
    Error, Peer, PeerId, Result, Transport,
    buffer::{Buffer, Operands},
    connect::{Common, Report},
    proto::{
        OpId, Owner,
        collective::{HeadStart, Members, Shape},
    },
    sys::{Moment, host},
};

/// With more ranks than cores, the shortcut gives the others this many turns to enter before it leaves the wait to a run.
const MOST_TURNS: u32 = 32;

/// One of the engine's groups. Dropping it tells the engine, on whatever thread that is.
pub(crate) struct OwnGroup {
    pub members: Members,
    /// Made at the first use, as most groups never need it.
    ranks: OnceLock<foldhash::HashMap<PeerId, usize>>,
    engine: WeakEngine,
}

impl OwnGroup {
    pub fn rank_of(&self, peer: PeerId) -> Option<usize> {
        self.ranks.get_or_init(|| self.members.peers.iter().map(Peer::id).zip(0..).collect()).get(&peer).copied()
    }
}

impl Drop for OwnGroup {
    fn drop(&mut self) {
        self.engine.post(|_| Report::GroupDropped { slot: self.members.slot });
    }
}

/// See [`Collectives::make_group`](crate::proto::collective::Collectives::make_group) for `nonce`.
pub(crate) fn make_group(engine: &mut Engine, peers: Vec<PeerId>, nonce: Option<u64>) -> Result<OwnGroup> {
    check_not_inherited(engine.birth)?;
    // Groups that have been dropped give their memory back.
    engine.count_call_and_read_mail();
    let peers: Arc<[Peer]> =
        peers.into_iter().map(|id| engine.peer(id).cloned().ok_or_else(unknown_peer)).collect::<Result<_>>()?;
    let mut seen = foldhash::HashSet::default();
    if let Some(twice) = peers.iter().find(|peer| !seen.insert(peer.0.identity)) {
        return Err(Error::invalid(format!("cannot make a group: {twice} is in the list twice")));
    }
    let rank = peers.iter().position(|peer| peer.0.identity == engine.common().identity).ok_or_else(|| {
        Error::invalid(
            "cannot make a group: this endpoint is not in the list. Connecting to its own address gives its peer",
        )
    })?;
    let node = node_of(engine.common());
    let members = engine.path.with_collectives(|all, cx| all.make_group(cx, (peers, rank), nonce, node))?;
    Ok(OwnGroup { members, ranks: OnceLock::new(), engine: WeakEngine::new(engine) })
}

/// A word that is the same for endpoints that will find each other over shared memory. If it errs, that only costs speed.
fn node_of(common: &Common) -> u64 {
    let digest = match common.config.transports & Transport::Shm.bit() {
        0 => Sha256::digest(common.identity.0),
        _ => Sha256::digest(host::boot_id() + &host::network_namespace()),
    };
    u64::from_le_bytes(std::array::from_fn(|at| digest[at]))
}

#[inline(always)]
fn check_usable(engine: &Engine, group: &OwnGroup) -> Result<()> {
    #[cold]
    fn anothers() -> Error {
        Error::invalid("the group is another endpoint's")
    }
    check_not_inherited(engine.birth)?;
    engine.check_open()?;
    if !group.engine.is(engine) {
        return Err(anothers());
    }
    engine.path.collectives().check_room(&group.members)
}

/// A collective that is ready to start.
pub(crate) struct Prepared<'a> {
    pub group: &'a OwnGroup,
    pub shape: Shape,
    pub operands: Operands,
}

/// The operation keeps `buffer` for its owner. With a deadline, it fails then whether anybody waits for it or not.
pub(crate) fn begin(
    engine: &mut Engine,
    prepared: Prepared<'_>,
    (buffer, owner): (Buffer, Owner),
    deadline: Option<Moment>,
) -> Started {
    if let Err(error) = check_usable(engine, prepared.group) {
        return Err((error, buffer));
    }
    let id = go_on(engine, prepared, HeadStart::NONE, (buffer, owner));
    deadline.inspect(|&deadline| engine.deadlines.add(&engine.path.tagged.ops, engine.peers.common(), id, deadline));
    Ok(id)
}

fn go_on(engine: &mut Engine, prepared: Prepared<'_>, head_start: HeadStart, keeping: (Buffer, Owner)) -> OpId {
    let Prepared { group, shape, operands } = prepared;
    let id =
        engine.path.with_collectives(|all, cx| all.begin(cx, &group.members, (shape, operands, head_start), keeping));
    engine.conclude(true);
    engine.count_call_and_read_mail();
    id
}

/// Follows a collective's deadline, and each later alarm that this sets. After the [roll call], its transfers get the
/// grace of any operation that is too far along to be withdrawn.
///
/// [roll call]: crate::proto::collective::Collectives::deadline_passed
#[cold]
pub(super) fn pass_deadline(engine: &mut Engine, id: OpId) {
    let pause = engine.path.with_collectives(|all, cx| all.deadline_passed(cx, id));
    let next = pause.and_then(Moment::after).or_else(|| {
        let (mut grace, peers) =
            (engine.graces.remove(&id).unwrap_or(Grace::after(None)), engine.path.peers_holding(id));
        grace.look(&engine.path, peers).into_iter().for_each(|index| engine.give_up_link(index));
        let next = grace.next_look;
        engine.graces.insert(id, grace);
        next
    });
    let ops = &engine.path.tagged.ops;
    engine.graces.retain(|&id, _| ops.is_pending(id));
    next.filter(|_| ops.is_pending(id)).inspect(|&next| engine.deadlines.add(ops, engine.peers.common(), id, next));
    engine.conclude(true);
}

impl<D: Driver> Call<D> {
    /// `must_stop` cuts short the moment for which the shortcut watches the rings.
    #[inline(always)]
    pub fn collective(&mut self, mut prepared: Prepared<'_>, must_stop: impl Fn() -> bool) -> Result<()> {
        let (engine, Prepared { group, shape, operands }) = (self.engine(), &mut prepared);
        check_usable(engine, group)?;
        let (may_take_shortcut, mut turns) = (engine.may_take_shortcut(), 0..MOST_TURNS);
        let pause = || turns.next().is_some() && engine.pacer.pass_turn();
        let head_start = match may_take_shortcut {
            true => engine.path.open_directly(&group.members, shape, operands, (must_stop, pause)),
            false => Some(HeadStart::NONE),
        };
        let Some(head_start) = head_start else {
            engine.conclude(false);
            return Ok(());
        };
        self.collective_in_full(prepared, head_start)
    }

    #[inline(never)]
    fn collective_in_full(&mut self, prepared: Prepared<'_>, head_start: HeadStart) -> Result<()> {
        self.lending(|call| {
            let id = go_on(call.engine(), prepared, head_start, (Buffer::default(), Owner::KEEP));
            let goal = call.goal(Some(id));
            match call.await_ending(id, goal, call.deadline) {
                Err(Stop::Deadline) => {
                    pass_deadline(call.engine(), id);
                    let _ = call.await_ending(id, Goal { interrupts: None, ..goal }, None);
                }
                Err(Stop::Interrupt) => call.cut_short(id, Stop::Interrupt)?,
                Ok(()) => {}
            }
            call.complete(id).map(drop)
        })
    }
}
