//! What the libfabric provider needs beyond the raw calls: a NIC for registered memory, and labels on completions.

pub use crate::memory::{KeptRegistration, Residence};
use crate::{
    Endpoint, Target,
    proto::rma::Regime,
    raw::{Completion, OpId},
    transport::verbs,
};

/// No shorter transfer gains by a [`KeptRegistration`].
pub const SHORTEST_REGISTERED: usize = verbs::SHORTEST_REGISTERED;

/// Must come before the endpoint's first region. `keeps_pages` is the program's promise, of all that it registers.
pub fn set_up(endpoint: &mut Endpoint, keeps_pages: bool) {
    endpoint.engine.set_regime(if keeps_pages { Regime::OpenedByAccess } else { Regime::MessagesOnly });
}

/// Whether a short put or atomic would set out only in a later call, because of a NIC.
pub fn would_wait_for_nic(endpoint: &mut Endpoint, target: Target, is_put: bool) -> bool {
    endpoint.engine.would_wait_for_nic(target, is_put)
}

/// Whether a round could find nothing, because the endpoint has no link and no news of one.
#[inline(always)]
pub fn is_unlinked(endpoint: &Endpoint) -> bool {
    endpoint.engine.is_unlinked()
}

/// Looks at the active rings up to `spins` times, until one has something. It takes nothing.
#[inline(always)]
pub fn watch_rings(endpoint: &Endpoint, spins: usize) {
    endpoint.engine.watch_rings(spins);
}

/// The context, the status and the label of the oldest completion, if that is a success whose label `accepts` takes.
///
/// Unlike a `Completion` these have nothing to drop, so they stay in registers.
#[inline(always)]
pub fn take_success(endpoint: &mut Endpoint, accepts: impl FnOnce(u64) -> bool) -> Option<(u64, crate::Status, u64)> {
    endpoint.engine.ops().completions.pop_success(accepts)
}

/// How many bytes the endpoint has copied, as a count that wraps around. With this a loop of rounds can bound its copying.
#[inline(always)]
pub fn bytes_copied(endpoint: &mut Endpoint) -> usize {
    endpoint.engine.tagged().copied.total()
}

/// Gives the operation that was just started a second word of the caller's. It is 0 otherwise.
#[inline(always)]
pub fn set_label(endpoint: &mut Endpoint, operation: OpId, label: u64) {
    endpoint.engine.ops().set_label(operation, label);
}

/// Takes the oldest completion, with its operation's label.
#[inline(always)]
pub fn take_labelled(endpoint: &mut Endpoint) -> Option<(Completion, u64)> {
    endpoint.engine.ops().completions.pop()
}

/// The id, the context and the label of each operation whose completion is still to come.
pub fn operations(endpoint: &Endpoint) -> impl Iterator<Item = (OpId, u64, u64)> {
    endpoint.engine.table().awaiting_completion()
}
