//! Registered memory.

use std::{ffi::c_int, io, sync::Arc};

use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::sys::resource::{Resource, getrlimit};

use super::{abi, device::Device, handle::Handle};

/// What the NIC may do with registered memory, beyond reading it for this process.
#[derive(Clone, Copy)]
pub struct Access(c_int);

impl Access {
    pub const LOCAL_READ: Access = Access(0);
    pub const ALL: Access = Access(abi::ACCESS_LOCAL_WRITE | abi::ACCESS_REMOTE_READ | abi::ACCESS_REMOTE_WRITE);
    pub const LOCAL_WRITE: Access = Access(abi::ACCESS_LOCAL_WRITE);
    pub const REMOTE_READ: Access = Access(abi::ACCESS_REMOTE_READ);
    pub const LOCAL_WRITE_REMOTE_READ: Access = Access(abi::ACCESS_LOCAL_WRITE | abi::ACCESS_REMOTE_READ);
}

/// A range that is pinned and known to a device until this is dropped.
pub struct Registration {
    pub local_key: u32,
    pub remote_key: u32,
    _region: Handle<abi::Mr>,
    pub device: Arc<Device>,
}

impl Registration {
    /// # Safety
    /// The range must stay allocated, and fit for the access, for as long as its keys are in use.
    pub unsafe fn new(device: &Arc<Device>, start: *mut u8, len: usize, access: Access) -> io::Result<Self> {
        let library = device.library;
        // SAFETY: the kernel checks the range. The region is dropped before the device.
        unsafe {
            let region = (library.ibv_reg_mr)(device.domain.as_ptr(), start.cast(), len, access.0);
            let region = Handle::new(region, library.ibv_dereg_mr)?;
            let abi::Mr { lkey, rkey, .. } = *region.as_ptr();
            Ok(Registration { local_key: lkey, remote_key: rkey, _region: region, device: device.clone() })
        }
    }
}

/// Registered pages of the library's own, which a forked child does not get.
pub struct Pages {
    pub registration: Registration,
    map: Option<MmapRaw>,
}

impl Pages {
    pub fn new(device: &Arc<Device>, len: usize, access: Access) -> io::Result<Pages> {
        let map = MmapRaw::from(MmapOptions::new().len(len).map_anon()?);
        map.advise(Advice::DontFork)?;
        // SAFETY: the mapping is private, writable, and outlives the registration.
        let registration = unsafe { Registration::new(device, map.as_mut_ptr(), len, access) }?;
        Ok(Pages { registration, map: Some(map) })
    }

    pub fn at(&self, offset: usize) -> *mut u8 {
        self.map.as_ref().map_or(std::ptr::null_mut(), MmapRaw::as_mut_ptr).wrapping_add(offset)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if self.registration.device.is_inherited() {
            // The child never had these pages, and may have mapped something else in their place.
            std::mem::forget(self.map.take());
        }
    }
}

/// `RLIMIT_MEMLOCK`, in bytes.
pub fn locked_memory_limit() -> usize {
    getrlimit(Resource::RLIMIT_MEMLOCK).map_or(0, |(soft, _)| soft.try_into().unwrap_or(usize::MAX))
}
