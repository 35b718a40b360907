//! Registration of users' memory.
//!
//! Nothing here remembers an ordinary buffer: after `munmap`, the same address names other pages, and a cached
//! registration would move the old ones. Only memory that nearwire itself maps and unmaps stays registered.

use std::{
    collections::BTreeMap,
    io,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use memmap2::{MmapOptions, MmapRaw};

use crate::{
    buffer::Span,
    log::log,
    sys::{
        fork,
        verbs::{Access, Device, Registration, locked_memory_limit},
    },
};

/// Bytes pinned for single transfers, regions and shared buffers, in the whole process.
static TRANSIENT: AtomicUsize = AtomicUsize::new(0);
/// Every live [`Residence`], by its first address.
static RESIDENTS: Mutex<BTreeMap<usize, Entry>> = Mutex::new(BTreeMap::new());

struct Entry {
    len: usize,
    /// Whether it shares the allowance of transient pins, as the program has not asked for its registration.
    is_rationed: bool,
    pins: Vec<Pin>,
}

fn residents() -> MutexGuard<'static, BTreeMap<usize, Entry>> {
    RESIDENTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While this lives, a range is registered with a device at its first use there, and stays so.
pub struct Residence(usize);

impl Residence {
    /// # Safety
    /// The range must keep its pages, and stay writable, until this is dropped.
    pub unsafe fn rationed(start: *mut u8, len: usize) -> Self {
        Self::new(start, len, true)
    }

    fn new(start: *mut u8, len: usize, is_rationed: bool) -> Self {
        let _no_fork = fork::hold_off();
        residents().insert(start as usize, Entry { len, is_rationed, pins: Vec::new() });
        Self(start as usize)
    }
}

impl Drop for Residence {
    fn drop(&mut self) {
        let no_fork = fork::hold_off();
        let entry = residents().remove(&self.0);
        drop((no_fork, entry)); // Outside the lock.
    }
}

/// Zeroed memory with a [`Residence`], which goes before the pages do.
pub struct Resident(Residence, MmapRaw);

impl Resident {
    pub fn new(len: usize) -> io::Result<Resident> {
        let map = MmapRaw::from(MmapOptions::new().len(len).map_anon()?);
        Ok(Resident(Residence::new(map.as_mut_ptr(), len, false), map))
    }

    pub fn bytes(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.1.as_mut_ptr(), self.1.len())
    }

    pub fn is_registered(&self) -> bool {
        residents().get(&self.0.0).is_some_and(|entry| !entry.pins.is_empty())
    }
}

/// Keeps a range registered.
pub struct Pin {
    pub registration: Arc<Registration>,
    transient: usize,
}

impl Pin {
    /// The lasting registration of a range that has a [`Residence`].
    pub fn resident(device: &Arc<Device>, span: Span<'_>) -> Option<Pin> {
        let (_no_fork, mut residents) = (fork::hold_off(), residents());
        let (&start, entry) = residents.range_mut(..=span.as_ptr() as usize).next_back()?;
        if span.as_ptr() as usize + span.len() > start + entry.len || !device.library.fork_keeps_pages() {
            return None;
        }
        if !entry.pins.iter().any(|pin| Arc::ptr_eq(&pin.registration.device, device)) {
            let (start, access) = (start as *mut u8, Access::LOCAL_WRITE_REMOTE_READ);
            // SAFETY: the entry, and the pin with it, goes before the pages do.
            entry.pins.push(unsafe {
                match entry.is_rationed {
                    true => Pin::transient(device, Span::new(start, entry.len), access)?,
                    false => Pin::of(Registration::new(device, start, entry.len, access).ok()?.into()),
                }
            });
        }
        let pin = entry.pins.iter().find(|pin| Arc::ptr_eq(&pin.registration.device, device))?;
        Some(Pin::of(pin.registration.clone()))
    }

    fn of(registration: Arc<Registration>) -> Pin {
        Pin { registration, transient: 0 }
    }

    /// Registers a range for one transfer. `None` means that it must be copied instead.
    ///
    /// # Safety
    /// The range must stay allocated, and fit for the access, until the pin is dropped.
    pub unsafe fn transient(device: &Arc<Device>, span: Span<'_>, access: Access) -> Option<Pin> {
        // Half the limit is left for pools, so that a transfer does not push a new peer onto TCP.
        let allowance = locked_memory_limit() / 2;
        let within = |pinned: usize| pinned.checked_add(span.len()).filter(|&sum| sum <= allowance);
        if !device.library.fork_keeps_pages() || TRANSIENT.fetch_update(Relaxed, Relaxed, within).is_err() {
            return None;
        }
        // SAFETY: by this function's contract.
        match unsafe { Registration::new(device, span.as_ptr().cast_mut(), span.len(), access) } {
            Ok(registration) => Some(Pin { registration: Arc::new(registration), transient: span.len() }),
            Err(error) => {
                TRANSIENT.fetch_sub(span.len(), Relaxed);
                log!(DEBUG, "cannot register {} bytes for RDMA, so they are copied: {error}", span.len());
                None
            }
        }
    }

    /// # Safety
    /// As for [`Pin::transient`].
    pub unsafe fn any(device: &Arc<Device>, span: Span<'_>, access: Access) -> Option<Pin> {
        // SAFETY: by this function's contract.
        Pin::resident(device, span).or_else(|| unsafe { Pin::transient(device, span, access) })
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        TRANSIENT.fetch_sub(self.transient, Relaxed);
    }
}
