//! The life of this endpoint's own regions: shared, opened by peers, closed, released.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;

use super::Host;
use crate::{
    Access, Error, Result, View,
    memory::{Denial, Need},
    wire::rma::{Description, Method},
};

#[derive(Default)]
pub(super) struct Regions {
    /// By key.
    open: HashMap<u64, Region>,
    /// By serial number, those that are closed and that a peer's NIC may still reach.
    closed: HashMap<u64, Region>,
    /// The key of each region that a peer holds open, by the peer's index and the serial number.
    held: BTreeMap<(u32, u64), u64>,
    last_serial: u64,
    /// Whether the program may change the pages under them.
    pub may_move: bool,
}

struct Region {
    serial: u64,
    access: Access,
    view: Arc<View>,
    /// How often each peer has opened it, by the peer's index. Each open is matched by one release.
    holders: BTreeMap<u32, usize>,
    /// Those of them that have a NIC's key.
    nic_holders: BTreeSet<u32>,
}

impl Regions {
    pub fn add(&mut self, key: u64, view: Arc<View>, access: Access) -> Result<u64> {
        if self.open.contains_key(&key) {
            return Err(Error::invalid(format!("a region with the key {key:#x} is open already")));
        }
        self.last_serial += 1;
        let (holders, nic_holders) = Default::default();
        self.open.insert(key, Region { serial: self.last_serial, access, view, holders, nic_holders });
        Ok(self.last_serial)
    }

    /// The region's serial number and bytes, if a peer may use them so.
    pub fn admit(&self, key: u64, need: Need) -> Result<(u64, Arc<View>), Denial> {
        let region = self.open.get(&key).ok_or(Denial::NoSuchKey)?;
        region.view.check(Need { writes: false, ..need })?;
        if need.writes && region.access != Access::ReadWrite {
            return Err(Denial::ReadOnly);
        }
        Ok((region.serial, region.view.clone()))
    }

    /// Lets a peer open a region. `None`, with nothing changed, if the host cannot export it yet.
    pub fn describe(
        &mut self,
        host: &mut impl Host,
        index: u32,
        key: u64,
        has_checksums: bool,
        is_retry: bool,
    ) -> Result<Option<Description>, Denial> {
        let Region { serial, access, view, holders, nic_holders } = self.open.get_mut(&key).ok_or(Denial::NoSuchKey)?;
        let method = match self.may_move {
            true => Some(Method::Messages("has not promised to keep its pages (FI_MR_ALLOCATED)".into())),
            false => host.export(index, *serial, has_checksums, is_retry),
        };
        Ok(method.map(|method| {
            *holders.entry(index).or_default() += 1;
            nic_holders.extend(matches!(method, Method::Nic { .. }).then_some(index));
            self.held.insert((index, *serial), key);
            Description { serial: *serial, len: view.len() as u64, access: *access, method }
        }))
    }

    /// Gives the region's serial number, and the peers that hold it open.
    pub fn close(&mut self, host: &mut impl Host, key: u64) -> Option<(u64, Vec<u32>)> {
        let region = self.open.remove(&key)?;
        let (serial, holders) = (region.serial, Vec::from_iter(region.holders.keys().copied()));
        self.closed.insert(serial, region);
        self.unexport_if_released(host, serial);
        Some((serial, holders))
    }

    fn open_or_closed(&mut self, key: u64, serial: u64) -> Option<&mut Region> {
        self.open.get_mut(&key).filter(|region| region.serial == serial).or(self.closed.get_mut(&serial))
    }

    pub fn release(&mut self, host: &mut impl Host, index: u32, key: u64, serial: u64) {
        let Some(opens) = self.open_or_closed(key, serial).and_then(|it| it.holders.get_mut(&index)) else { return };
        *opens -= 1;
        if *opens == 0 {
            self.remove_holder(host, index, key, serial);
        }
    }

    pub fn forget_holder(&mut self, host: &mut impl Host, index: u32) {
        while let Some((&(_, serial), &key)) = self.held.range((index, 0)..=(index, u64::MAX)).next() {
            self.remove_holder(host, index, key, serial);
        }
    }

    pub fn remove_holder(&mut self, host: &mut impl Host, index: u32, key: u64, serial: u64) {
        self.held.remove(&(index, serial));
        if let Some(region) = self.open_or_closed(key, serial) {
            region.holders.remove(&index);
            region.nic_holders.remove(&index);
        }
        self.unexport_if_released(host, serial);
    }

    /// A NIC that refused an access would break its link, so a closed region stays registered until it is released.
    fn unexport_if_released(&mut self, host: &mut impl Host, serial: u64) {
        if self.closed.get(&serial).is_some_and(|region| region.nic_holders.is_empty()) {
            for index in self.closed.remove(&serial).into_iter().flat_map(|region| region.holders.into_keys()) {
                self.held.remove(&(index, serial));
            }
            host.unexport(serial);
        }
    }

    pub fn nic_holders_of_closed(&self, serial: u64) -> impl Iterator<Item = u32> {
        self.closed.get(&serial).into_iter().flat_map(|region| region.nic_holders.iter().copied())
    }
}
