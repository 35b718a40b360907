//! An endpoint's collectives, joined to the sends and receives that carry them out.

use nearwire::PeerId;
use nearwire::inspect::{OperationKind, Snapshot, WaitingCollective, WaitingOperation};

/// The collectives that the endpoint lists for a group.
pub fn of_group(snapshot: &Snapshot, group: u64) -> impl Iterator<Item = WaitingCollective> {
    snapshot.waiting.iter().filter_map(WaitingOperation::collective).filter(move |it| it.group == group)
}

/// Whether an earlier collective of its group must end first. The numbers wrap around.
pub fn is_queued(snapshot: &Snapshot, collective: WaitingCollective) -> bool {
    of_group(snapshot, collective.group).any(|other| collective.number.wrapping_sub(other.number).cast_signed() > 0)
}

/// Whether it is a send or a receive of a collective that the endpoint lists.
pub fn is_transfer(snapshot: &Snapshot, operation: &WaitingOperation) -> bool {
    operation.kind == OperationKind::Internal && of_group(snapshot, operation.tag).next().is_some()
}

/// The peers with which the group's running collective has a transfer under way, each once.
pub fn awaited(snapshot: &Snapshot, group: u64) -> Vec<PeerId> {
    let transfers = snapshot.waiting.iter().filter(|it| it.kind == OperationKind::Internal && it.tag == group);
    let mut peers: Vec<_> = transfers.filter_map(|transfer| transfer.peer).collect();
    peers.sort_by_key(|peer| peer.to_bits());
    peers.dedup();
    peers
}
