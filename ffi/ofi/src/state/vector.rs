//! Address vectors. Both kinds are tables.

use std::collections::BTreeSet;

use nearwire::Address;

use super::State;
use crate::{
    abi::*,
    errno::{Errno, Result, refuse},
};

#[derive(Default)]
pub struct Vector {
    addresses: Vec<Option<Address>>,
    vacant: BTreeSet<usize>,
}

impl Vector {
    pub fn get(&self, at: fi_addr_t) -> Result<&Address> {
        self.addresses.get(at as usize).and_then(Option::as_ref).ok_or_else(|| missing(at))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (fi_addr_t, &Address)> {
        (0..).zip(&self.addresses).filter_map(|(at, address)| Some((at, address.as_ref()?)))
    }
}

fn missing(at: fi_addr_t) -> Errno {
    refuse(FI_EINVAL, format_args!("the address vector has no entry {at:#x}. Use what fi_av_insert gave"))
}

impl State {
    /// Puts the address in the lowest free place.
    pub fn insert_address(&mut self, index: usize, address: Address) -> fi_addr_t {
        let vector = &mut self.shared.vectors[index];
        let at = vector.vacant.pop_first().unwrap_or_else(|| {
            vector.addresses.push(None);
            vector.addresses.len() - 1
        });
        for (_, port) in self.ports.iter_mut().filter(|(_, port)| port.vector == Some(index)) {
            port.notice_address(at as fi_addr_t, &address);
        }
        vector.addresses[at] = Some(address);
        at as fi_addr_t
    }

    pub fn remove_address(&mut self, index: usize, at: fi_addr_t) -> Result {
        let vector = &mut self.shared.vectors[index];
        vector.addresses.get_mut(at as usize).and_then(Option::take).ok_or_else(|| missing(at))?;
        vector.vacant.insert(at as usize);
        let bound = self.ports.iter_mut().filter(|(_, port)| port.vector == Some(index));
        bound.for_each(|(_, port)| port.peers.forget(at));
        Ok(())
    }
}
