//! A link of any transport. An enum, so that a small message meets no dynamic dispatch.

use std::{io, sync::Arc, time::Duration};

use super::{
    Capabilities, Fault, Link, Loopback, ResumableLink, Rings, Sizes,
    carrier::Carrier,
    shm::{self, ShmLink},
    tcp::{self},
    verbs::{self, Exposure, Transfer, VerbsLink},
};
use crate::{
    Access, View,
    buffer::{Buffer, Room, Span},
    memory::{
        Shared,
        pool::{PoolFile, Returns},
    },
    wire::{Header, Inbox, Kind, LastFrame, Sent, Sink, rma::Method},
};

#[derive(Default)]
#[repr(u8)]
pub(crate) enum AnyLink {
    Shm(ShmLink),
    Network(Carrier),
    Resumable(ResumableLink),
    Loopback(Loopback),
    /// Not yet connected, or ended.
    #[default]
    Absent,
}

/// One of this endpoint's regions, with what links need to let their peers reach it.
pub(crate) struct Export {
    /// Before `memory`, so that no NIC knows the memory when that goes.
    exposure: Exposure,
    memory: Shared,
    access: Access,
}

impl Export {
    pub fn new(memory: Shared, access: Access) -> Self {
        Self { exposure: Exposure::default(), memory, access }
    }

    pub fn view(&self) -> &Arc<View> {
        &self.memory.view
    }
}

impl Sink for AnyLink {
    #[inline(always)]
    fn send(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        match self {
            Self::Shm(link) => link.send(header, payload, progress),
            _ => self.send_other(header, payload, progress),
        }
    }

    #[inline]
    fn lend(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        match self {
            Self::Resumable(link) => link.lend(header, payload, progress),
            _ => self.send(header, payload, progress),
        }
    }

    fn room_for_data(&mut self, wanted: usize) -> usize {
        match self {
            Self::Shm(link) => link.room_for_data(wanted),
            _ => wanted,
        }
    }

    fn delivered(&self) -> u64 {
        match self {
            Self::Network(link) => link.delivered(),
            Self::Resumable(link) => link.delivered(),
            Self::Shm(_) | Self::Loopback(_) | Self::Absent => 0,
        }
    }

    fn is_narrow(&self) -> bool {
        matches!(self, Self::Loopback(_)) || self.rings().is_some_and(ShmLink::is_narrow)
    }

    fn pass_file(&mut self, file: &PoolFile) -> Option<(u64, Returns)> {
        self.rings()?.pass_pool_file(file)
    }
}

impl AnyLink {
    /// Takes the link, if it is of a kind that can carry a session.
    pub fn take_carrier(&mut self) -> Option<Carrier> {
        match std::mem::take(self) {
            Self::Network(link) => Some(link),
            other => {
                *self = other;
                None
            }
        }
    }

    pub fn resumable(&mut self) -> Option<&mut ResumableLink> {
        if let Self::Resumable(link) = self { Some(link) } else { None }
    }

    /// For a link that has just been negotiated.
    pub fn sizes(&self) -> Sizes {
        match self {
            Self::Network(Carrier::Tcp(_)) => tcp::SIZES,
            Self::Network(Carrier::Rdma(_)) => verbs::SIZES,
            _ => shm::SIZES,
        }
    }

    /// Works on the link, if its completions are announced by a NIC's descriptors as well as by its socket.
    pub fn on_nic<R>(&mut self, work: impl FnOnce(&mut VerbsLink) -> R) -> Option<R> {
        match self {
            Self::Network(Carrier::Rdma(link)) => Some(work(link)),
            Self::Resumable(link) => link.on_nic(work),
            _ => None,
        }
    }

    /// Sends the last of `frames`, which ends the link, and waits for nothing. Any before it is one that the link has
    /// begun. Gives the bytes that remain to be written, if the socket must stay open until the peer has them.
    pub fn send_last(&mut self, frames: &[LastFrame]) -> Option<Vec<u8>> {
        let (header, payload, _) = frames.last()?;
        match self {
            Self::Resumable(link) => return link.send_last(frames),
            Self::Network(link) if link.on_nic().is_none() || header.is(Kind::Disconnect) => {
                return link.send_last(frames);
            }
            Self::Shm(link) if header.is(Kind::Disconnect) => link.send_last(*header, payload),
            // Release 1 reads frames nowhere else, so it gets this one only if there is room.
            _ if frames.len() == 1 => drop(self.send(*header, payload[..].into(), &mut 0)),
            _ => {}
        }
        None
    }

    #[inline(never)]
    fn send_other(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        match self {
            Self::Network(link) => link.send(header, payload, progress),
            Self::Resumable(link) => link.send(header, payload, progress),
            Self::Loopback(link) => link.send(header, payload, progress),
            Self::Shm(_) | Self::Absent => Sent::Blocked,
        }
    }

    /// Apart, so that shared memory is reached by one comparison and not by a jump table.
    #[inline(never)]
    fn poll_other(&mut self, inbox: &mut impl Inbox, scratch: &mut Vec<u8>) -> Result<bool, Fault> {
        match self {
            Self::Network(link) => link.poll(inbox, scratch, false),
            Self::Resumable(link) => link.poll(inbox, scratch, false),
            Self::Loopback(link) => Ok(link.poll(inbox)?),
            Self::Shm(_) | Self::Absent => Ok(false),
        }
    }
}

impl Link for AnyLink {
    #[inline]
    fn capabilities(&self) -> Capabilities {
        let none = Capabilities::default();
        match self {
            Self::Shm(_) => Capabilities { is_connected: true, has_descriptor: true, ..none },
            Self::Network(link) => link.capabilities(),
            Self::Resumable(link) => link.capabilities(),
            Self::Loopback(_) => Capabilities { is_connected: true, is_to_self: true, ..none },
            Self::Absent => none,
        }
    }

    #[inline(always)]
    fn poll(&mut self, inbox: &mut impl Inbox, scratch: &mut Vec<u8>) -> Result<bool, Fault> {
        match self {
            Self::Shm(link) => Ok(link.poll(inbox)?),
            _ => self.poll_other(inbox, scratch),
        }
    }

    fn drain(&mut self, inbox: &mut impl Inbox, scratch: &mut Vec<u8>) -> Result<bool, Fault> {
        match self {
            Self::Shm(link) => Ok(link.drain(inbox)?),
            _ => self.poll_other(inbox, scratch),
        }
    }

    fn on_ready(&mut self, inbox: &mut impl Inbox, scratch: &mut Vec<u8>) -> Result<bool, Fault> {
        match self {
            Self::Shm(link) => link.on_ready(inbox),
            Self::Network(link) => link.poll(inbox, scratch, true),
            Self::Resumable(link) => link.poll(inbox, scratch, true),
            _ => self.poll_other(inbox, scratch),
        }
    }

    #[inline]
    fn flush(&mut self) -> Result<bool, Fault> {
        match self {
            Self::Shm(link) => Ok(link.check_reader().map(|()| false)?),
            Self::Network(link) => link.flush(),
            Self::Resumable(link) => link.flush(),
            Self::Loopback(_) | Self::Absent => Ok(false),
        }
    }

    fn must_stay_active(&self) -> bool {
        match self {
            Self::Network(Carrier::Rdma(link)) => link.has_work_left(),
            Self::Resumable(link) => link.on_nic(|link| link.has_work_left()).unwrap_or(false),
            _ => false,
        }
    }

    fn waits_for_room(&self) -> bool {
        !matches!(self, Self::Resumable(link) if link.is_window_full())
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        self.rings_mut().map(|link| link.arm(wants_room)).is_some()
    }

    fn disarm(&mut self) {
        self.rings_mut().into_iter().for_each(ShmLink::disarm);
    }

    fn trim(&mut self, now: Duration) -> bool {
        match self {
            Self::Shm(link) => link.trim(now),
            Self::Network(link) => link.trim(),
            Self::Resumable(link) => link.trim(now),
            Self::Loopback(_) | Self::Absent => false,
        }
    }

    fn is_settled(&self) -> bool {
        match self {
            Self::Network(link) => link.is_settled(),
            Self::Resumable(link) => link.is_settled(),
            Self::Shm(_) | Self::Loopback(_) | Self::Absent => true,
        }
    }

    fn progress_count(&self) -> u64 {
        match self {
            Self::Shm(link) => link.progress_count(),
            Self::Network(link) => link.progress_count(),
            Self::Resumable(link) => link.progress_count(),
            Self::Loopback(link) => link.progress_count(),
            Self::Absent => 0,
        }
    }

    fn shut(self) {
        self.rings().into_iter().for_each(ShmLink::revoke);
    }

    #[inline(always)]
    fn rings(&self) -> Option<&Rings> {
        if let Self::Shm(link) = self { Some(link) } else { None }
    }

    #[inline(always)]
    fn rings_mut(&mut self) -> Option<&mut Rings> {
        if let Self::Shm(link) = self { Some(link) } else { None }
    }

    fn read_peer(&self, address: u64, room: Room<'_>) -> io::Result<usize> {
        match self {
            Self::Loopback(link) => Ok(link.read_peer(address, room)),
            _ => self.rings().ok_or(io::ErrorKind::Unsupported)?.read_peer(address, room),
        }
    }

    fn export(&mut self, region: &mut Export, has_checksums: bool, may_retry: bool) -> Option<Method> {
        let Export { exposure, memory: Shared { view, file }, access } = region;
        let method = match (self, file) {
            (Self::Shm(link), Ok(file)) => {
                link.pass_descriptor(file, "region's", may_retry).transpose()?.map(Method::File)
            }
            (Self::Shm(_) | Self::Loopback(_), Err(why)) => Err(why.clone()),
            (Self::Loopback(_), Ok(_)) => Ok(Method::File(0)),
            (link, _) if link.capabilities().is_costly_to_poll => Err("is reached over TCP".into()),
            (link, _) if !link.capabilities().is_one_sided => Err("is not on the RDMA path with which it began".into()),
            _ if has_checksums => {
                Err("has a link with NEARWIRE_CHECKSUM, which a NIC's own accesses would bypass".into())
            }
            (link, _) => link
                // SAFETY: the export keeps the view for as long as the exposure, which is writable only if the view is.
                .on_nic(|link| unsafe { link.expose(exposure, view.whole(), *access == Access::ReadWrite) })
                .unwrap_or_else(|| Err("had just lost its RDMA link".into()))
                .map(|key| Method::Nic { address: view.as_ptr() as u64, key }),
        };
        Some(method.unwrap_or_else(Method::Messages))
    }

    fn map(&mut self, inode: u64, len: u64, access: Access) -> Result<Arc<View>, String> {
        if matches!(self, Self::Absent) {
            return Err("lost its link before it could map the region".into());
        }
        let link = self.rings_mut().ok_or("was offered a file over a link that cannot pass one")?;
        View::of_peers_file(link.take_descriptor(inode, "region's")?, len, access).map(Arc::new)
    }

    fn transfer(&mut self, address: u64, key: u32, writes: bool, buffer: Buffer) -> u64 {
        self.on_nic(|link| link.transfer(Transfer { address, key, writes }, buffer)).unwrap_or(u64::MAX)
    }

    fn transferred(&self) -> u64 {
        match self {
            Self::Network(Carrier::Rdma(link)) => link.transferred(),
            Self::Resumable(link) => link.transferred(),
            _ => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_that_has_ended_says_so_when_asked_to_map() {
        let refusal = AnyLink::Absent.map(1, 4096, Access::ReadWrite).err();
        assert_eq!(refusal.as_deref(), Some("lost its link before it could map the region"));
    }
}
