//! Groups of ranks, and how one is made of another.

use std::{fmt, sync::Arc};

use super::Collective;
#[cfg(doc)]
use crate::Endpoint;
use crate::{
    Element, Error, ErrorKind, Peer, PeerId, Reduction, Result,
    engine::{
        Engine,
        collectives::{self, OwnGroup},
    },
    sys::host,
    wire::collective::Kind,
};

/// Peers in an order, this endpoint among them, that take part in collectives together. A peer's place is its *rank*.
///
/// [`Job::group`](crate::Job::group), [`Endpoint::group`], [`Endpoint::split_group`] and [`Endpoint::shrink_group`] give one. A clone is the
/// same group. Every rank must start the same collectives on a group in the same order, and they run in that order. Other
/// groups and the program's own messages never hold them up.
///
/// A collective that fails after it has started also fails its group, for good and on every rank.
///
/// ```
/// use nearwire::{Config, Job, Reduction};
///
/// let mut job = Job::with_config(Config::from_env()?.interfaces(["lo"]))?;
/// let (group, mut gradients) = (job.group(), vec![0.5_f32; 1000]);
/// job.endpoint().collective(group.allreduce(&mut gradients, Reduction::Average))?;
/// let [ranks] = job.endpoint().collective(group.allreduce([1_u64], Reduction::Sum))?;
/// assert_eq!((gradients[0], ranks), (0.5, group.size() as u64));
/// # Ok::<(), nearwire::Error>(())
/// ```
#[derive(Clone)]
pub struct Group(pub(super) Arc<OwnGroup>);

/// Its ranks.
impl Group {
    pub(crate) fn new(engine: &mut Engine, peers: Vec<PeerId>, nonce: Option<u64>) -> Result<Self> {
        collectives::make_group(engine, peers, nonce).map(|group| Self(Arc::new(group)))
    }

    /// This endpoint's rank, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.members.rank as usize
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.peers().len()
    }

    /// The peers, in the order of their ranks.
    #[inline]
    pub fn peers(&self) -> &[Peer] {
        &self.0.members.peers
    }

    /// The rank of a peer, such as the one that an error names. `None` if it is not in the group.
    pub fn rank_of(&self, peer: impl Into<PeerId>) -> Option<usize> {
        self.0.rank_of(peer.into())
    }
}

/// The collectives. A *block* is one rank's share of a buffer, and blocks lie in the order of the ranks. They are all
/// equally long, unless there are [`counts`](Collective::counts).
impl Group {
    #[inline]
    fn describe<T: Element, D>(&self, kind: Kind, data: D, root: usize) -> Collective<'_, T, D> {
        Collective::new(self, kind, data, Reduction::Sum, root)
    }

    /// Ends once every rank has entered it.
    #[inline]
    pub fn barrier(&self) -> Collective<'_, u8, &'static mut [u8]> {
        self.describe(Kind::Barrier, &mut [], 0)
    }

    /// Gives every rank's `data` the numbers of the root's.
    #[inline]
    pub fn broadcast<T: Element, D: AsMut<[T]>>(&self, data: D, root: usize) -> Collective<'_, T, D> {
        self.describe(Kind::Broadcast, data, root)
    }

    /// Combines all ranks' `data`, item by item, in the root's. The others' are left as they are.
    #[inline]
    pub fn reduce<T: Element, D: AsMut<[T]>>(
        &self,
        data: D,
        reduction: Reduction,
        root: usize,
    ) -> Collective<'_, T, D> {
        Collective::new(self, Kind::Reduce, data, reduction, root)
    }

    /// Combines all ranks' `data`, item by item. Every rank gets the same bits.
    #[inline]
    pub fn allreduce<T: Element, D: AsMut<[T]>>(&self, data: D, reduction: Reduction) -> Collective<'_, T, D> {
        Collective::new(self, Kind::Allreduce, data, reduction, 0)
    }

    /// Brings every rank's block to the root, whose `data` has room for them all. In place, the root's own block is in
    /// its place there, and each other rank's `data` is its block.
    #[inline]
    pub fn gather<T: Element, D: AsMut<[T]>>(&self, data: D, root: usize) -> Collective<'_, T, D> {
        self.describe(Kind::Gather, data, root)
    }

    /// Gives each rank's `data` its block of the root's input. In place, the root's `data` has all the blocks, and is left
    /// as it is.
    #[inline]
    pub fn scatter<T: Element, D: AsMut<[T]>>(&self, data: D, root: usize) -> Collective<'_, T, D> {
        self.describe(Kind::Scatter, data, root)
    }

    /// Brings every rank's block to every rank's `data`. In place, each rank's own block is in its place there.
    #[inline]
    pub fn allgather<T: Element, D: AsMut<[T]>>(&self, data: D) -> Collective<'_, T, D> {
        self.describe(Kind::Allgather, data, 0)
    }

    /// Combines all ranks' inputs, and gives each rank's `data` its block of the result. In place, `data` has all the
    /// blocks: the rank's own gets the result, and the others may hold anything afterwards.
    #[inline]
    pub fn reduce_scatter<T: Element, D: AsMut<[T]>>(&self, data: D, reduction: Reduction) -> Collective<'_, T, D> {
        Collective::new(self, Kind::ReduceScatter, data, reduction, 0)
    }

    /// Sends each rank its block of the input, and puts the block from each rank in `data`.
    #[inline]
    pub fn alltoall<T: Element, D: AsMut<[T]>>(&self, data: D) -> Collective<'_, T, D> {
        self.describe(Kind::Alltoall, data, 0)
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = format_args!("{:#x}", self.0.members.id);
        f.debug_struct("Group").field("id", &id).field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}

/// What one rank asks of a split: whether it has a colour, that colour, its key, and a nonce for a group that it leads.
type Wish = [u64; 4];

/// The allgather with which a group is split. [`finish_split`] takes its result.
pub(super) fn begin_split(group: &Group, color: Option<u64>, key: i64) -> Result<Collective<'_, u64, Vec<u64>>> {
    let nonce =
        host::random().map_err(|error| Error::new(ErrorKind::System, format!("cannot split a group: {error}")))?;
    let mut wishes = vec![Wish::default(); group.size()];
    wishes[group.rank()] = [color.is_some().into(), color.unwrap_or(0), key.cast_unsigned(), u64::from_le_bytes(nonce)];
    Ok(group.describe(Kind::Split, wishes.into_flattened(), 0))
}

pub(super) fn finish_split(engine: &mut Engine, group: &Group, wishes: &[u64]) -> Result<Option<Group>> {
    let wishes: &[Wish] = wishes.as_chunks().0;
    let [1, color, ..] = wishes[group.rank()] else { return Ok(None) };
    let mut ranks = Vec::from_iter((0..group.size()).filter(|&rank| wishes[rank][..2] == [1, color]));
    ranks.sort_by_key(|&rank| wishes[rank][2].cast_signed());
    let peers = ranks.iter().map(|&rank| group.peers()[rank].id()).collect();
    Group::new(engine, peers, Some(wishes[ranks[0]][3])).map(Some)
}

/// The search for a group of the ranks that still live.
///
/// Each rank tries the list of those that it does not know to be lost. Their meeting connects it to all of them, and fails
/// if any ends. So a rank that has missed a loss finds it, and tries again with the list that the others have.
pub(super) struct Survivors(Vec<Peer>);

impl Survivors {
    pub fn of(group: &Group) -> Self {
        Self(group.peers().to_vec())
    }

    pub fn next_attempt(&mut self, engine: &mut Engine) -> Result<Group> {
        self.0.retain(|peer| peer.ending().is_none());
        Group::new(engine, self.0.iter().map(Peer::id).collect(), None)
    }

    pub fn meeting(attempt: &Group) -> Collective<'_, u8, [u8; 0]> {
        attempt.describe(Kind::Shrink, [], 0)
    }

    /// Gives the error back unless it names a further rank that is lost.
    pub fn learn(&mut self, attempt: &Group, error: Error) -> Result<()> {
        let lost = error.peer().and_then(|peer| attempt.rank_of(peer)).filter(|&rank| rank != attempt.rank());
        lost.map(|rank| drop(self.0.remove(rank))).ok_or(error)
    }
}
