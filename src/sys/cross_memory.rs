//! Reading another process's memory.

use std::io;

use crate::buffer::Room;

/// A random word in a process's private memory. Reading it back shows that a pid still means that process.
///
/// Only its complement ever leaves the process. So a reader that is handed its own pid, as happens across pid
/// namespaces, cannot find the value in itself.
pub(crate) struct Cookie(Box<u64>);

/// What a peer needs to check a [`Cookie`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CookieRef {
    pub address: u64,
    pub complement: u64,
}

impl Cookie {
    pub fn new(random: u64) -> Self {
        Self(Box::new(random))
    }

    pub fn reference(&self) -> CookieRef {
        CookieRef { address: (&raw const *self.0).expose_provenance() as u64, complement: !*self.0 }
    }
}

/// The kernel moves at most 2 GiB a call.
const LONGEST_READ: usize = 1 << 30;

/// Fills the start of `room` from `address` in process `pid`, and says how much it filled.
///
/// The cookie is read in the same call, so both come from the same address space.
pub(crate) fn read(pid: i32, cookie: CookieRef, address: u64, room: Room<'_>) -> io::Result<usize> {
    let len = room.len().min(LONGEST_READ);
    let mut found = 0u64;
    let range = |start: *mut u8, len| libc::iovec { iov_base: start.cast(), iov_len: len };
    let local = [range((&raw mut found).cast(), 8), range(room.as_ptr(), len)];
    let remote = [range(cookie.address as *mut u8, 8), range(address as *mut u8, len)];
    // SAFETY: the local ranges are `found` and `room`. The kernel checks the remote ones.
    let read = unsafe { libc::process_vm_readv(pid, local.as_ptr(), 2, remote.as_ptr(), 2, 0) };
    match usize::try_from(read) {
        Err(_) => Err(io::Error::last_os_error()),
        Ok(read) if read < 8 || !found != cookie.complement => {
            Err(io::Error::other("its pid means another process here"))
        }
        Ok(read) => Ok(read - 8),
    }
}
