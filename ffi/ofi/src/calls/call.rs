//! What the calls that start operations have in common.

use super::{handles::Ep, object::Object};
use crate::{
    abi::*,
    errno::{Result, check_flags},
    state::{Port, Request, Shared},
};

/// Where an operation's flags come from.
#[derive(Clone, Copy)]
enum Flags {
    /// The endpoint's defaults.
    Default,
    /// The argument of a `msg` call.
    Given(u64),
    /// Never an entry. A one-sided operation keeps the endpoint's level of completion, for its counter.
    Inject,
}

/// One operation, as far as all kinds are alike.
#[derive(Clone, Copy)]
pub struct Call {
    class: u64,
    address: fi_addr_t,
    context: Context,
    flags: Flags,
}

impl Call {
    #[inline(always)]
    pub fn new(class: u64, address: fi_addr_t, context: Context) -> Self {
        Self { class, address, context, flags: Flags::Default }
    }

    #[inline(always)]
    pub fn inject(class: u64, address: fi_addr_t) -> Self {
        Self { class, address, context: std::ptr::null_mut(), flags: Flags::Inject }
    }

    #[inline(always)]
    pub fn with(self, flags: u64) -> Self {
        Self { flags: Flags::Given(flags), ..self }
    }

    /// Starts the operation with the flags of the endpoint's `side`, which is `FI_SEND` or `FI_RECV`.
    #[inline(always)]
    pub unsafe fn start(
        self,
        fid: Fid,
        side: u64,
        start: impl FnOnce(&mut Port, &mut Shared, Request) -> Result,
    ) -> Result {
        Ep::of(fid).with(
            #[inline(always)]
            |port, shared| {
                let is_send = side == FI_SEND && self.class & (FI_MSG | FI_TAGGED) != 0;
                let side = if side == FI_SEND { &port.reporter.transmit } else { &port.reporter.receive };
                let flags = match self.flags {
                    Flags::Default if is_send => side.flags(None) & !side.one_sided_only,
                    Flags::Default => side.flags(None),
                    Flags::Given(flags) => {
                        check_flags(
                            flags,
                            !(FI_FENCE | FI_TRIGGER | FI_MULTICAST | FI_COMMIT_COMPLETE),
                            "the provider",
                        )?;
                        side.flags(Some(flags))
                    }
                    Flags::Inject if is_send => FI_INJECT,
                    Flags::Inject => side.defaults & !FI_COMPLETION | FI_INJECT,
                };
                let Self { class, address, context, .. } = self;
                start(port, shared, Request { class, address, context: context as usize, flags })
            },
        )
    }
}
