//! The files of regions and of pools, which travel on the control socket among the rings of the doorbell.

use std::{
    collections::VecDeque,
    fs::File,
    io,
    os::{fd::AsFd, unix::fs::MetadataExt},
    sync::Arc,
};

use socket2::Domain;

use super::{ShmLink, layout::Side};
use crate::{
    Access, View,
    log::{first_time, log},
    memory::{
        PeersFile,
        pool::{BorrowedFile, PoolFile, Returns},
    },
    sys::{Socket, limits, segment::Segment},
    wire::FileOffer,
};

/// A peer cannot fill this process with mappings that nobody asked for. An origin has fewer opens under way,
/// and a pool fewer files.
const KEPT: usize = 128;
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
    /// Gives the file's inode. `None` if the kernel has no room for it yet, and either the caller `may_retry` or the peer
    /// has still to read earlier ones. An error is worded to follow this process's name, and says `whose` file it is.
    pub fn pass_descriptor(&self, file: &Segment, whose: &str, may_retry: bool) -> Result<Option<u64>, String> {
        let file = file.file();
        if !file.is_intact() {
            return Err(format!("has closed the {whose} descriptor"));
        }
        if self.cold.socket.domain().ok() != Some(Domain::UNIX) {
            return Err(format!("is in another network namespace, and so cannot pass the {whose} descriptor"));
        }
        match self.cold.socket.write_with_descriptor(&[0], file.as_fd()) {
            Ok(_) => Ok(Some(file.metadata().map_or(0, |found| found.ino()))),
            Err(error)
                if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ETOOMANYREFS))
                    && (may_retry || self.cold.socket.unacknowledged() > BACKLOG) =>
            {
                Ok(None)
            }
            Err(error) => Err(format!("cannot pass the {whose} descriptor: {}", limits::explain(&error))),
        }
    }

    /// The file with this inode, which the peer has passed. An error is worded to follow this process's name.
    pub fn take_descriptor(&mut self, inode: u64, whose: &str) -> Result<PeersFile, String> {
        let (descriptors, socket) = (&mut self.cold.descriptors, &self.cold.socket);
        let mut reads = 0..READS_PER_DRAIN;
        loop {
            match descriptors.take(inode) {
                Some(file) => return file,
                None if reads.next().is_some() && descriptors.read(socket).unwrap_or(false) => {}
                None => return Err(format!("did not get the {whose} descriptor. Raise `ulimit -n`")),
            }
        }
    }

    /// See [`Sink::pass_file`](crate::wire::Sink::pass_file).
    pub fn pass_pool_file(&self, file: &PoolFile) -> Option<(u64, Returns)> {
        let passed = self.pass_descriptor(&file.segment, "pool's", true).unwrap_or_else(|why| {
            if first_time(&why) {
                log!(WARN, "a shared buffer is copied to a local peer, as this process {why}");
            }
            None
        });
        passed.map(|inode| (inode, self.returns_of(self.side.other())))
    }

    /// An error is worded to follow this process's name.
    pub(super) fn map_pool_file(&mut self, offer: FileOffer) -> Result<Arc<BorrowedFile>, String> {
        let view = View::of_peers_file(self.take_descriptor(offer.inode, "pool's")?, offer.len, Access::ReadOnly)?;
        Ok(BorrowedFile::new(view, self.returns_of(self.side)))
    }

    fn returns_of(&self, reader: Side) -> Returns {
        Returns::new(self.mapping.clone(), reader.returns_at(), Arc::downgrade(&self.cold.socket))
    }
}
