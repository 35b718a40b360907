//! The provider's part of a domain and of an endpoint, through which the other calls reach the state.

use std::sync::Arc;

use super::{
    eq,
    object::{Fabric, Member, Object},
};
use crate::{
    abi::*,
    background::Background,
    domain::Domain,
    state::{Port, Shared},
};

pub struct OpenDomain {
    /// With `FI_PROGRESS_AUTO`. Its thread borrows the domain, so it comes first, and is dropped first.
    pub background: Option<Background>,
    pub domain: Arc<Domain>,
    pub event_queue: eq::Binding,
    pub _fabric: Fabric,
}

impl Object for OpenDomain {
    type Face = fid_domain;
    const CLASS: usize = FI_CLASS_DOMAIN;
}

pub struct Ep(pub Member, pub eq::Binding);

impl Object for Ep {
    type Face = fid_ep;
    const CLASS: usize = FI_CLASS_EP;
}

impl Ep {
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut Port, &mut Shared) -> R) -> R {
        self.0.domain.with(
            #[inline(always)]
            |state| {
                state.just_drained = None;
                work(&mut state.ports[self.0.index], &mut state.shared)
            },
        )
    }
}
