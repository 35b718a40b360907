//! What the calls that start operations have in common.

use nearwire::{internals::libfabric::SHORTEST_REGISTERED, raw::Part};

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
    /// The memory and its descriptor, if a kept registration could serve it.
    registered: Option<(usize, Part)>,
}

impl Call {
    #[inline(always)]
    pub fn new(class: u64, address: fi_addr_t, context: Context) -> Self {
        Self { class, address, context, flags: Flags::Default, registered: None }
    }

    #[inline(always)]
    pub fn inject(class: u64, address: fi_addr_t) -> Self {
        Self { class, address, context: std::ptr::null_mut(), flags: Flags::Inject, registered: None }
    }

    #[inline(always)]
    pub fn with(self, flags: u64) -> Self {
        Self { flags: Flags::Given(flags), ..self }
    }

    #[inline(always)]
    pub fn described(self, descriptor: Desc, memory: Part) -> Self {
        let is_of_use = memory.len >= SHORTEST_REGISTERED && !descriptor.is_null();
        Self { registered: is_of_use.then_some((descriptor.addr(), memory)), ..self }
    }

    /// # Safety
    /// `descriptors` is null, or has one for each part.
    #[inline(always)]
    pub unsafe fn each_described(self, descriptors: Desc, parts: &[Part]) -> Self {
        match *parts {
            [part] if part.len >= SHORTEST_REGISTERED && !descriptors.is_null() => {
                self.described(descriptors.cast::<Desc>().read(), part)
            }
            _ => self,
        }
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
                let Self { class, address, context, registered, .. } = self;
                if let Some((descriptor, memory)) = registered {
                    port.residence = shared.admit(descriptor, memory);
                }
                let started = start(port, shared, Request { class, address, context: context as usize, flags });
                if registered.is_some() {
                    port.residence = None;
                }
                started
            },
        )
    }
}
