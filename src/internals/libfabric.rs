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
