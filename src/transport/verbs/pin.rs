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
    sys::verbs::{Access, Device, Registration, locked_memory_limit},
};

/// Bytes pinned for single transfers and for regions, in the whole process.
static TRANSIENT: AtomicUsize = AtomicUsize::new(0);
/// Every live [`Resident`], by its first address.
static RESIDENTS: Mutex<BTreeMap<usize, Entry>> = Mutex::new(BTreeMap::new());

struct Entry {
    len: usize,
    registrations: Vec<Arc<Registration>>,
}

fn residents() -> MutexGuard<'static, BTreeMap<usize, Entry>> {
    RESIDENTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Zeroed memory that is registered with a device at its first use there, and stays so.
pub struct Resident(MmapRaw);

impl Resident {
    pub fn new(len: usize) -> io::Result<Resident> {
        let map = MmapRaw::from(MmapOptions::new().len(len).map_anon()?);
        residents().insert(map.as_ptr() as usize, Entry { len, registrations: Vec::new() });
        Ok(Resident(map))
    }

    pub fn bytes(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.0.as_mut_ptr(), self.0.len())
    }

    pub fn is_registered(&self) -> bool {
        residents().get(&(self.0.as_ptr() as usize)).is_some_and(|entry| !entry.registrations.is_empty())
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        let entry = residents().remove(&(self.0.as_ptr() as usize));
        drop(entry); // Outside the lock, and before the pages go.
    }
}

/// Keeps a range registered.
pub struct Pin {
    pub registration: Arc<Registration>,
    transient: usize,
}

impl Pin {
    /// The lasting registration of a range inside a [`Resident`].
    pub fn resident(device: &Arc<Device>, span: Span<'_>) -> Option<Pin> {
        let mut residents = residents();
        let (&start, entry) = residents.range_mut(..=span.as_ptr() as usize).next_back()?;
        if span.as_ptr() as usize + span.len() > start + entry.len || !device.library.fork_keeps_pages() {
            return None;
        }
        let known = entry.registrations.iter().find(|known| Arc::ptr_eq(&known.device, device)).cloned();
        let registration = known.or_else(|| {
            // SAFETY: the entry, and the registration with it, goes before the mapping does.
            let made =
                unsafe { Registration::new(device, start as *mut u8, entry.len, Access::LOCAL_WRITE_REMOTE_READ) };
            entry.registrations.push(Arc::new(made.ok()?));
            entry.registrations.last().cloned()
        })?;
        Some(Pin { registration, transient: 0 })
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
