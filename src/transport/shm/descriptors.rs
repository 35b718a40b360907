//! The files of regions, which travel on the control socket among the rings of the doorbell.

use std::{
    collections::VecDeque,
    fs::File,
    io,
    os::{fd::BorrowedFd, unix::fs::MetadataExt},
};

use socket2::Domain;

use super::ShmLink;
use crate::{
    memory::PeersFile,
    sys::{Socket, limits},
};

/// A peer cannot fill this process with mappings that nobody asked for. An origin has fewer opens under way.
const KEPT: usize = 64;
/// The bound is for a peer that rings without pause.
const READS_PER_DRAIN: usize = 1024;
/// The kernel charges under 1 KiB for each write that lies unread. More than this is not just a late doorbell.
const BACKLOG: usize = 2048;

/// Files that have come, by inode, and wait for the message that says what they are. Each is mapped and closed as it is
/// read, so any number of opens need only one free descriptor.
#[derive(Default)]
pub(super) struct Descriptors(VecDeque<(u64, Result<PeersFile, String>)>);

impl Descriptors {
    /// Reads until there is nothing more, and gives that last read. `Ok` means that the peer has hung up.
    pub fn drain(&mut self, socket: &Socket) -> io::Result<()> {
        for _ in 0..READS_PER_DRAIN {
            if !self.read(socket)? {
                return Ok(());
            }
        }
        Err(io::ErrorKind::WouldBlock.into())
    }

    fn read(&mut self, socket: &Socket) -> io::Result<bool> {
        let (len, descriptor) = socket.read_with_descriptor(&mut [0; 4096])?;
        if let Some(file) = descriptor.and_then(Result::ok).map(File::from).filter(|_| self.0.len() < KEPT)
            && let Ok(found) = file.metadata()
        {
            self.0.push_back((found.ino(), PeersFile::map(file, found.len())));
        }
        Ok(len > 0)
    }

    fn take(&mut self, inode: u64) -> Option<Result<PeersFile, String>> {
        let place = self.0.iter().position(|&(other, _)| other == inode)?;
        self.0.remove(place).map(|(_, file)| file)
    }
}

impl ShmLink {
    /// False if the kernel has no room for it yet, and either the caller `may_retry` or the peer has still to read
    /// earlier ones. An error is worded to follow this process's name.
    pub fn pass_descriptor(&self, file: BorrowedFd<'_>, may_retry: bool) -> Result<bool, String> {
        if self.cold.socket.domain().ok() != Some(Domain::UNIX) {
            return Err("is in another network namespace, and so cannot pass the region's descriptor".into());
        }
        match self.cold.socket.write_with_descriptor(&[0], file) {
            Ok(_) => Ok(true),
            Err(error)
                if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ETOOMANYREFS))
                    && (may_retry || self.cold.socket.unacknowledged() > BACKLOG) =>
            {
                Ok(false)
            }
            Err(error) => Err(format!("cannot pass the region's descriptor: {}", limits::explain(&error))),
        }
    }

    /// The file with this inode, which the peer has passed. An error is worded to follow this process's name.
    pub fn take_descriptor(&mut self, inode: u64) -> Result<PeersFile, String> {
        let (descriptors, socket) = (&mut self.cold.descriptors, &self.cold.socket);
        let mut reads = 0..READS_PER_DRAIN;
        loop {
            match descriptors.take(inode) {
                Some(file) => return file,
                None if reads.next().is_some() && descriptors.read(socket).unwrap_or(false) => {}
                None => return Err("did not get the region's descriptor. Raise `ulimit -n`".into()),
            }
        }
    }
}
