//! Registration of users' memory.
//!
//! Nothing here remembers an ordinary buffer: after `munmap`, the same address names other pages, and a cached
//! registration would move the old ones. An address leads to a registration only while somebody vouches for its pages.

use std::{
    collections::BTreeMap,
    io,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    sync::{Arc, Mutex},
};

use memmap2::{MmapOptions, MmapRaw};

use crate::{
    buffer::Span,
    lock::lock,
    log::log,
    stats::Stats,
    sys::{
        fork,
        verbs::{Access, Device, Registration, locked_memory_limit},
    },
};

/// Residences may overlap. A lookup tries this many of those that start before its address.
const SEARCH_DEPTH: usize = 8;

/// Bytes pinned for single transfers, regions and shared buffers, in the whole process.
static TRANSIENT: AtomicUsize = AtomicUsize::new(0);
static NEXT_RESIDENCE: AtomicUsize = AtomicUsize::new(0);
static HAS_USED_A_NIC: AtomicBool = AtomicBool::new(false);
/// Every live [`Residence`], with its end.
static RESIDENTS: Mutex<BTreeMap<Key, (usize, Arc<KeptRegistration>)>> = Mutex::new(BTreeMap::new());

/// A residence's first address, and a number of its own.
type Key = (usize, usize);

/// A range that is registered with a device at its first use there, and stays so. Transfers find it by a [`Residence`].
pub struct KeptRegistration {
    start: usize,
    len: usize,
    /// Whether it shares the allowance of transient pins.
    is_rationed: bool,
    /// Locked only under [`RESIDENTS`].
    pins: Mutex<Vec<Pin>>,
    /// Whether it has been refused for good, as memory is that is read-only or has a hole.
    is_unfit: AtomicBool,
}

impl KeptRegistration {
    /// The range is not touched yet. It shares the locked memory that single transfers may take.
    pub fn rationed(start: *mut u8, len: usize) -> Arc<Self> {
        Self::new(start, len, true)
    }

    fn new(start: *mut u8, len: usize, is_rationed: bool) -> Arc<Self> {
        Arc::new(Self { start: start as usize, len, is_rationed, pins: Mutex::default(), is_unfit: false.into() })
    }

    /// Has transfers within this part of the range use the registration. `None` if it is no part of it, or if the
    /// process uses no NIC and so should not pay for this.
    ///
    /// # Safety
    /// Until the result is dropped, the part must have the pages that it had when the range was first used.
    pub unsafe fn admit(self: &Arc<Self>, start: *mut u8, len: usize) -> Option<Residence> {
        let offset = (start as usize).checked_sub(self.start).filter(|_| HAS_USED_A_NIC.load(Relaxed))?;
        (offset.checked_add(len)? <= self.len).then(|| Residence::new(self.clone(), start as usize, len))
    }
}

/// While this lives, transfers within a range use a [`KeptRegistration`].
pub struct Residence(Key);

impl Residence {
    /// # Safety
    /// The range must keep its pages, and stay writable, until this is dropped.
    pub(crate) unsafe fn rationed(start: *mut u8, len: usize) -> Self {
        Self::new(KeptRegistration::rationed(start, len), start as usize, len)
    }

    fn new(kept: Arc<KeptRegistration>, start: usize, len: usize) -> Self {
        let (key, _no_fork) = ((start, NEXT_RESIDENCE.fetch_add(1, Relaxed)), fork::hold_off());
        lock(&RESIDENTS).insert(key, (start.saturating_add(len), kept));
        Self(key)
    }
}

impl Drop for Residence {
    fn drop(&mut self) {
        let no_fork = fork::hold_off();
        let entry = lock(&RESIDENTS).remove(&self.0);
        drop((no_fork, entry)); // Outside the lock.
    }
}

/// Zeroed memory with a [`Residence`], which goes before the pages do.
pub struct Resident(Residence, MmapRaw);

impl Resident {
    pub fn new(len: usize) -> io::Result<Resident> {
        let map = MmapRaw::from(MmapOptions::new().len(len).map_anon()?);
        Ok(Resident(
            Residence::new(KeptRegistration::new(map.as_mut_ptr(), len, false), map.as_ptr() as usize, len),
            map,
        ))
    }

    pub fn bytes(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.1.as_mut_ptr(), self.1.len())
    }

    pub fn is_registered(&self) -> bool {
        let _no_fork = fork::hold_off();
        lock(&RESIDENTS).get(&self.0.0).is_some_and(|(_, kept)| !lock(&kept.pins).is_empty())
    }
}

/// Keeps a range registered.
pub struct Pin {
    pub registration: Arc<Registration>,
    transient: usize,
}

impl Drop for Pin {
    fn drop(&mut self) {
        TRANSIENT.fetch_sub(self.transient, Relaxed);
    }
}

/// Registers memory with one device, and counts that for one endpoint. `None` means that it must be copied instead.
pub struct Registrar {
    device: Arc<Device>,
    stats: Arc<Stats>,
}

impl Registrar {
    pub fn new(device: Arc<Device>, stats: Arc<Stats>) -> Self {
        HAS_USED_A_NIC.store(true, Relaxed);
        Self { device, stats }
    }

    /// The lasting registration of a range that has a [`Residence`].
    pub fn resident(&self, span: Span<'_>) -> Option<Pin> {
        let (_no_fork, residents, start) = (fork::hold_off(), lock(&RESIDENTS), span.as_ptr() as usize);
        let mut before = residents.range(..=(start, usize::MAX)).rev().take(SEARCH_DEPTH).map(|(_, entry)| entry);
        let (_, kept) = before.find(|(end, kept)| start + span.len() <= *end && !kept.is_unfit.load(Relaxed))?;
        let mut pins = lock(&kept.pins);
        let place = pins.iter().position(|pin| Arc::ptr_eq(&pin.registration.device, &self.device));
        if place.is_none() {
            let (start, access) = (kept.start as *mut u8, Access::LOCAL_WRITE_REMOTE_READ);
            // SAFETY: the keys are used only for the parts that have a residence, whose maker vouches for them.
            let pin = unsafe { self.register(start, kept.len, access, kept.is_rationed) };
            pins.push(
                pin.inspect_err(|error| kept.is_unfit.store(error.kind() != io::ErrorKind::OutOfMemory, Relaxed))
                    .ok()?,
            );
        }
        Some(Pin { registration: pins[place.unwrap_or(pins.len() - 1)].registration.clone(), transient: 0 })
    }

    /// Registers a range for one transfer or one region.
    ///
    /// # Safety
    /// The range must stay allocated, and fit for the access, until the pin is dropped.
    pub unsafe fn transient(&self, span: Span<'_>, access: Access) -> Option<Pin> {
        // SAFETY: by this function's contract.
        unsafe { self.register(span.as_ptr().cast_mut(), span.len(), access, true) }.ok()
    }

    /// # Safety
    /// As for [`transient`](Self::transient).
    pub unsafe fn any(&self, span: Span<'_>, access: Access) -> Option<Pin> {
        // SAFETY: by this function's contract.
        self.resident(span).or_else(|| unsafe { self.transient(span, access.brief()) })
    }

    unsafe fn register(&self, start: *mut u8, len: usize, access: Access, is_rationed: bool) -> io::Result<Pin> {
        // Half the limit is left for pools, so that a transfer does not push a new peer onto TCP.
        let (allowance, transient) = (locked_memory_limit() / 2, if is_rationed { len } else { 0 });
        let within = |pinned: usize| pinned.checked_add(transient).filter(|&sum| sum <= allowance || !is_rationed);
        if !self.device.library.fork_keeps_pages() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        TRANSIENT.fetch_update(Relaxed, Relaxed, within).map_err(|_| io::ErrorKind::OutOfMemory)?;
        // SAFETY: the caller vouches for the range.
        match unsafe { Registration::new(&self.device, start, len, access) } {
            Ok(registration) => {
                self.stats.registrations.add(1);
                Ok(Pin { registration: Arc::new(registration), transient })
            }
            Err(error) => {
                TRANSIENT.fetch_sub(transient, Relaxed);
                log!(DEBUG, "cannot register {len} bytes for RDMA, so they are copied: {error}");
                Err(error)
            }
        }
    }
}
