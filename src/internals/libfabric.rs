//! What the libfabric provider needs to use a NIC for one-sided operations and for registered memory.

pub use crate::memory::{KeptRegistration, Residence};
use crate::{Endpoint, Target, proto::rma::Regime, transport::verbs};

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
