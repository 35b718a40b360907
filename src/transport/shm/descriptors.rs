//! The files of regions, which travel on the control socket among the rings of the doorbell.

use std::{
    collections::VecDeque,
    fs::File,
    io,
    os::{fd::BorrowedFd, unix::fs::MetadataExt},
};

use socket2::Domain;

use super::ShmLink;
use crate::sys::{Socket, limits};

/// A peer cannot fill this process's table with descriptors that nobody asked for.
const KEPT: usize = 64;
/// The bound is for a peer that rings without pause.
const READS_PER_DRAIN: usize = 1024;

/// Files that have come, and wait for the message that says what they are.
#[derive(Default)]
pub(super) struct Descriptors(VecDeque<File>);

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
        self.0.extend(descriptor.and_then(Result::ok).map(File::from).filter(|_| self.0.len() < KEPT));
        Ok(len > 0)
    }

    fn take(&mut self, inode: u64) -> Option<File> {
        let place = self.0.iter().position(|file| file.metadata().is_ok_and(|found| found.ino() == inode))?;
        self.0.remove(place)
    }
}

impl ShmLink {
    /// False if the kernel has no room for it yet, and the caller `may_retry`. An error is worded to follow this
    /// process's name.
    pub fn pass_descriptor(&self, file: BorrowedFd<'_>, may_retry: bool) -> Result<bool, String> {
        if self.cold.socket.domain().ok() != Some(Domain::UNIX) {
            return Err("is in another network namespace, and so cannot pass the region's descriptor".into());
        }
        match self.cold.socket.write_with_descriptor(&[0], file) {
            Ok(_) => Ok(true),
            Err(error) if may_retry && matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ETOOMANYREFS)) => {
                Ok(false)
            }
            Err(error) => Err(format!("cannot pass the region's descriptor: {}", limits::explain(&error))),
        }
    }

    /// The file with this inode, which the peer has passed. An error is worded to follow this process's name.
    pub fn take_descriptor(&mut self, inode: u64) -> Result<File, String> {
        let (descriptors, socket) = (&mut self.cold.descriptors, &self.cold.socket);
        let mut reads = 0..READS_PER_DRAIN;
        loop {
            match descriptors.take(inode) {
                Some(file) => return Ok(file),
                None if reads.next().is_some() && descriptors.read(socket).unwrap_or(false) => {}
                None => {
                    return Err(format!(
                        "did not get the region's descriptor. Raise `ulimit -n`, and open at most {KEPT} regions at once"
                    ));
                }
            }
        }
    }
}
