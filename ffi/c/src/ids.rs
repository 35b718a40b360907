//! The numbers by which C names peers, requests, messages, calls, regions and groups.

use nearwire::{PeerId, Source};

/// Names a peer of one endpoint. It needs no freeing, and can be compared and hashed.
///
/// An endpoint remembers the latest 4,096 peers that have ended. It refuses older ones, and another endpoint's.
pub type nw_peer_t = u64;
/// No peer has this number.
pub const NW_NO_PEER: nw_peer_t = 0;
/// As a source: any peer, known yet or not. Such a receive does not fail when a peer ends.
pub const NW_ANY_PEER: nw_peer_t = u64::MAX;

#[inline(always)]
pub(crate) fn source_of(peer: nw_peer_t) -> Source {
    if peer == NW_ANY_PEER { Source::Any } else { Source::Peer(PeerId::from_bits(peer)) }
}

/// Names a non-blocking operation until it is collected: by `nw_test`, `nw_wait`, `nw_wait_any`, `nw_poll`
/// or `nw_wait_next`.
///
/// After that the number names nothing, and using it is an error.
pub type nw_request_t = u64;
/// No request has this number.
pub const NW_NO_REQUEST: nw_request_t = 0;

/// Names a message that a matched probe took out of matching, until it is received or refused.
pub type nw_message_t = u64;
/// No message has this number.
pub const NW_NO_MESSAGE: nw_message_t = 0;

/// Names a call or a notification that a server has taken, until it is answered or dropped.
pub type nw_call_t = u64;
/// No call has this number.
pub const NW_NO_CALL: nw_call_t = 0;

/// Names a region of an endpoint's own, or a peer's that it has opened, until that is closed.
pub type nw_region_t = u64;
/// No region has this number.
pub const NW_NO_REGION: nw_region_t = 0;

/// Names a group, until it is freed: peers in an order, this endpoint among them, that take part in collectives together.
pub type nw_group_t = u64;
/// No group has this number.
pub const NW_NO_GROUP: nw_group_t = 0;
