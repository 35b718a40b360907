//! Registered memory. It belongs to the domain, so each endpoint exposes it as a region with the same key.

use std::{
    collections::HashMap,
    ffi::c_int,
    sync::Arc,
    time::{Duration, Instant},
};

use nearwire::{
    Access, Region,
    internals::libfabric::{self, KeptRegistration, Residence},
    raw::Part,
};

use super::{Port, Shared, State, port::DISCARD_WITHIN};
use crate::{
    abi::*,
    errno::{Result, refuse},
};

/// With `FI_MR_BASIC` peers give addresses, and the provider picks keys. Each holds its range's start in these bits.
const START_BITS: u32 = 48;
/// How long an access that is under way may keep a closing region's memory in use, before its link is given up.
const RELEASE_WITHIN: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Registry {
    is_basic: bool,
    /// Whether the program has promised not to change the pages under a region.
    keeps_pages: bool,
    ranges: HashMap<u64, Range>,
    /// By descriptor. Only an operation that gives that uses one. Open MPI closes a region some time after its memory has
    /// been unmapped, so an address alone could lead to the old pages.
    kept: HashMap<usize, Arc<KeptRegistration>>,
}

#[derive(Clone, Copy)]
struct Range {
    start: usize,
    len: usize,
    access: Access,
}

impl Registry {
    pub fn new(mr_mode: c_int) -> Self {
        let is_basic = mr_mode == FI_MR_BASIC;
        Self { is_basic, keeps_pages: is_basic || mr_mode & FI_MR_ALLOCATED != 0, ..Self::default() }
    }

    /// The offset in a peer's region that an operation's address stands for.
    pub fn offset(&self, target: fi_rma_iov) -> u64 {
        if self.is_basic { target.addr.wrapping_sub(target.key % (1 << START_BITS)) } else { target.addr }
    }

    fn choose_key(&self, start: u64, requested: u64) -> Result<u64> {
        let is_free = |key: &u64| !self.ranges.contains_key(key);
        if !self.is_basic && requested == FI_KEY_NOTAVAIL {
            return Err(refuse(FI_EKEYREJECTED, "a memory key cannot be FI_KEY_NOTAVAIL"));
        } else if !self.is_basic {
            let in_use = || refuse(FI_ENOKEY, format_args!("the memory key {requested:#x} is in use in this domain"));
            return Some(requested).filter(is_free).ok_or_else(in_use);
        }
        let mut keys = (0..1 << (64 - START_BITS)).map(|serial: u64| serial << START_BITS | start);
        let key = keys.find(is_free).filter(|_| start >> START_BITS == 0);
        key.ok_or_else(|| refuse(FI_ENOKEY, format_args!("FI_MR_BASIC has no key for memory at {start:#x}")))
    }
}

impl State {
    /// The address by which peers name the first byte of registered memory.
    pub fn base_of(&self, memory: Part) -> u64 {
        if self.shared.registry.is_basic { memory.start as u64 } else { 0 }
    }

    /// Gives the descriptor with which local operations register the memory only once, or 0 if they cannot.
    pub fn keep_registered(&mut self, memory: Part) -> usize {
        let Registry { keeps_pages: true, kept, .. } = &mut self.shared.registry else { return 0 };
        let registration = KeptRegistration::rationed(memory.start, memory.len);
        let descriptor = Arc::as_ptr(&registration).addr();
        kept.insert(descriptor, registration);
        descriptor
    }

    pub fn forget_descriptor(&mut self, descriptor: usize) {
        self.shared.registry.kept.remove(&descriptor);
    }

    /// Opens memory to peers, and gives its key.
    ///
    /// # Safety
    /// What peers access of it must be fit for that until it is [deregistered](Self::deregister).
    pub unsafe fn register(&mut self, memory: Part, is_writable: bool, requested_key: u64) -> Result<u64> {
        let key = self.shared.registry.choose_key(memory.start as u64, requested_key)?;
        let access = if is_writable { Access::ReadWrite } else { Access::ReadOnly };
        let range = Range { start: memory.start.expose_provenance(), len: memory.len, access };
        self.shared.registry.ranges.insert(key, range);
        let mut enabled = self.ports.iter_mut().filter(|(_, port)| port.is_enabled);
        enabled.try_for_each(|(_, port)| port.expose(key, range)).map(|()| key).inspect_err(|_| self.deregister(key))
    }

    /// Takes out an endpoint that is to be closed. [`deregister`](Self::deregister) will not find it, so it lets go of
    /// all registered memory first.
    pub fn remove_port(&mut self, index: usize) -> Port {
        let (mut port, deadline) = (self.ports.remove(index), Instant::now() + DISCARD_WITHIN);
        for (_, region) in port.regions.drain() {
            // As below, the memory is free even if this fails.
            let _ = port.endpoint.until(deadline).close_region(region);
        }
        port
    }

    /// When this returns, no peer can touch the memory.
    pub fn deregister(&mut self, key: u64) {
        self.shared.registry.ranges.remove(&key);
        for (_, port) in &mut self.ports {
            if let Some(region) = port.regions.remove(&key) {
                // The memory is free even if this fails, and the peer's operations get the reason.
                let _ = port.endpoint.within(RELEASE_WITHIN).close_region(region);
            }
        }
    }
}

impl Shared {
    /// Lets an operation's memory use the registration that has this descriptor. Any other value is ignored, as programs
    /// may pass anything.
    ///
    /// # Safety
    /// The memory must be lent for as long as the result lasts.
    #[cold]
    pub unsafe fn admit(&self, descriptor: usize, memory: Part) -> Option<Residence> {
        // SAFETY: by naming the region, the program vouches that the memory has the pages that were registered.
        unsafe { self.registry.kept.get(&descriptor)?.admit(memory.start, memory.len) }
    }
}

impl Port {
    pub(super) fn expose_all(&mut self, registry: &Registry) -> Result {
        libfabric::set_up(&mut self.endpoint, registry.keeps_pages);
        registry.ranges.iter().try_for_each(|(&key, &range)| self.expose(key, range))
    }

    fn expose(&mut self, key: u64, Range { start, len, access }: Range) -> Result {
        let access = match self.caps & (FI_REMOTE_READ | FI_REMOTE_WRITE) {
            0 => return Ok(()),
            FI_REMOTE_READ => Access::ReadOnly,
            _ => access,
        };
        let start = std::ptr::with_exposed_provenance_mut(start);
        // SAFETY: whoever registered the memory vouches for it until the region is closed.
        let region: Region = unsafe { self.endpoint.raw().expose(key, start, len, access) }?;
        self.regions.insert(key, region);
        Ok(())
    }
}
