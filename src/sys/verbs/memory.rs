//! Registered memory.

use std::{
    ffi::c_int,
    fs, io,
    os::unix::fs::MetadataExt,
    sync::{Arc, OnceLock},
};

use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::sys::resource::{Resource, getrlimit};

use super::{abi, device::Device, handle::Handle};

/// What the NIC may do with registered memory, beyond reading it for this process.
#[derive(Clone, Copy)]
pub struct Access {
    flags: c_int,
    may_be_reordered: bool,
}

impl Access {
    pub const LOCAL_READ: Access = Access::new(0);
    pub const ALL: Access = Access::new(abi::ACCESS_LOCAL_WRITE | abi::ACCESS_REMOTE_READ | abi::ACCESS_REMOTE_WRITE);
    pub const LOCAL_WRITE: Access = Access::new(abi::ACCESS_LOCAL_WRITE);
    pub const REMOTE_READ: Access = Access::new(abi::ACCESS_REMOTE_READ);
    pub const LOCAL_WRITE_REMOTE_READ: Access = Access::new(abi::ACCESS_LOCAL_WRITE | abi::ACCESS_REMOTE_READ);

    /// PCIe may reorder the NIC's accesses, which is much quicker on AMD's CPUs. A completion still comes after
    /// its bytes. But a region's owner sees puts with no completion, and is promised their order.
    const fn new(flags: c_int) -> Self {
        Self { flags, may_be_reordered: flags & abi::ACCESS_REMOTE_WRITE == 0 }
    }

    /// For one transfer. With relaxed ordering, older NVIDIA NICs and kernels need a command to the firmware for each
    /// registration, so that is asked for only where it gains most.
    pub fn brief(self) -> Self {
        // Only AMD's CPUs have this extension.
        #[cfg(target_arch = "x86_64")]
        let is_amd = std::arch::is_x86_feature_detected!("sse4a");
        #[cfg(not(target_arch = "x86_64"))]
        let is_amd = false;
        Self { may_be_reordered: self.may_be_reordered && is_amd, ..self }
    }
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
            let (domain, relaxed) = (device.domain.as_ptr(), access.flags | abi::ACCESS_RELAXED_ORDERING);
            let region = match library.ibv_reg_mr_iova2.filter(|_| access.may_be_reordered) {
                Some(register) => register(domain, start.cast(), len, start as u64, relaxed),
                None => (library.ibv_reg_mr)(domain, start.cast(), len, access.flags),
            };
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

/// How many bytes this thread may lock: `RLIMIT_MEMLOCK`, unless the kernel waives that.
pub fn locked_memory_limit() -> usize {
    let limit = getrlimit(Resource::RLIMIT_MEMLOCK).map_or(0, |(soft, _)| soft.try_into().unwrap_or(usize::MAX));
    if limit < usize::MAX && may_lock_any_amount() { usize::MAX } else { limit }
}

/// `CAP_IPC_LOCK` counts only in the first user namespace, and so not in a rootless container.
fn may_lock_any_amount() -> bool {
    const VERSION_3: u32 = 0x2008_0522;
    const IPC_LOCK: u32 = 1 << 14;
    const FIRST_USER_NAMESPACE: u64 = 0xefff_fffd;
    // The first word of the sets has the low effective capabilities.
    let (mut header, mut sets) = ([VERSION_3, 0], [0_u32; 6]);
    // SAFETY: the two arrays have the layout of that version's structures.
    let has_capability =
        unsafe { libc::syscall(libc::SYS_capget, &raw mut header, &raw mut sets) } == 0 && sets[0] & IPC_LOCK != 0;
    static IS_IN_FIRST: OnceLock<bool> = OnceLock::new();
    has_capability
        && *IS_IN_FIRST
            .get_or_init(|| fs::metadata("/proc/self/ns/user").is_ok_and(|it| it.ino() == FIRST_USER_NAMESPACE))
}
