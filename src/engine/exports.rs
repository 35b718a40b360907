//! What RMA asks of the links: to export this endpoint's regions, to import its peers', and to transfer by a NIC.

use std::time::Duration;

use foldhash::HashMap;

use super::{links::Links, platform::Platform};
use crate::{
    buffer::Buffer,
    proto::rma::{Host, Path},
    transport::{Export, Link},
    wire::rma::{Description, Method},
};

/// By the regions' serial numbers.
pub(super) type Exports = HashMap<u64, Export>;

pub(crate) struct RmaHost<'a, P: Platform> {
    pub(super) links: &'a mut Links<P>,
    pub(super) exports: &'a mut Exports,
}

impl<P: Platform> Host for RmaHost<'_, P> {
    type Link = P::Link;

    fn link(&mut self, index: u32) -> &mut P::Link {
        self.links.activate(index)
    }

    fn is_local(&self, index: u32) -> bool {
        let capabilities = self.links.get(index).capabilities();
        !capabilities.is_costly_to_poll && !capabilities.is_one_sided
    }

    fn is_connected(&self, index: u32) -> bool {
        self.links.get(index).capabilities().is_connected
    }

    fn fetch(&mut self, index: u32, key: u64) {
        self.links.platform.fetch_region(index, key);
    }

    fn now(&self) -> Duration {
        self.links.platform.now()
    }

    fn export(&mut self, index: u32, serial: u64, has_checksums: bool, is_retry: bool) -> Option<Method> {
        let region = self.exports.get_mut(&serial).expect("an open region has an export");
        let method = self.links.activate(index).export(region, has_checksums, true);
        if method.is_some() || self.links.platform.retry_export_later(index, is_retry) {
            return method;
        }
        let method = self.links.activate(index).export(region, has_checksums, false);
        // The peer is slow to read, which is no reason to settle for messages. The time-out starts again.
        if method.is_none() {
            self.links.platform.retry_export_later(index, false);
        }
        method
    }

    fn unexport(&mut self, serial: u64) {
        self.exports.remove(&serial);
    }

    fn import(&mut self, index: u32, owner: &str, description: &Description) -> Result<Path, String> {
        let (Description { serial, len, access, method }, capabilities) =
            (description, self.links.get(index).capabilities());
        match *method {
            Method::Messages(ref why) => Err(format!("{owner} {why}")),
            Method::Nic { address, key } if capabilities.is_one_sided => Ok(Path::Nic { address, key }),
            Method::Nic { .. } => Err(format!("{owner} offered a NIC's key over a link that has no NIC")),
            Method::File(_) if capabilities.is_to_self => {
                Ok(Path::Mapped(self.exports.get(serial).ok_or("it has been closed")?.view().clone()))
            }
            #[cfg(test)]
            Method::File(inode) if self.links.platform.imports_without_activating() => {
                self.links.without_activating(index).map(inode, *len, *access).map(Path::Mapped)
            }
            // The descriptor travels among the doorbells, so reading it may consume one.
            Method::File(inode) => match self.links.activate(index).map(inode, *len, *access) {
                Ok(view) => Ok(Path::Mapped(view)),
                Err(why) => Err(format!("this process {why}")),
            },
        }
    }

    fn transfer(&mut self, index: u32, address: u64, key: u32, writes: bool, buffer: &Buffer) -> u64 {
        let lent = self.rest_of(buffer, 0);
        self.links.activate(index).transfer(address, key, writes, lent)
    }

    fn rest_of(&self, buffer: &Buffer, offset: usize) -> Buffer {
        let bytes = buffer.span_at(offset, usize::MAX);
        // SAFETY: RMA keeps the buffer, and leaves it alone, until the transfer or the send is done or the link has ended.
        unsafe { Buffer::lent(bytes.as_ptr(), bytes.len()) }
    }

    fn transferred(&self, index: u32) -> Option<u64> {
        let link = self.links.get(index);
        link.capabilities().is_one_sided.then(|| link.transferred())
    }
}
