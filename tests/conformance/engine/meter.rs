//! Measures a call's work without a clock, by how much of a buffer it reads or writes.
//!
//! The buffer is a shared mapping, whose pages keep their content when they are taken out of the page table. The meter
//! takes them all out before a call, and counts those that are back after it.

use std::{fs::File, os::unix::fs::FileExt};

use nearwire::{RegionMemory, View};
use nix::unistd::{SysconfVar, sysconf};

use crate::sizes::{KIB, MIB};

/// The most that a call which does not wait may copy.
pub const BOUND: usize = 16 * MIB;
/// One page is looked at in each stretch of this length.
const GRAIN: usize = 64 * KIB;

pub struct Meter {
    start: *mut u8,
    len: usize,
    page: usize,
    page_table: File,
    total: usize,
    most: usize,
}

impl Meter {
    /// The memory must outlive the meter.
    pub fn of_memory(memory: &mut RegionMemory) -> Self {
        Self::new(memory.as_mut_ptr(), memory.len())
    }

    /// The view must be a mapping, and outlive the meter.
    pub fn of_view(view: &View) -> Self {
        Self::new(view.as_ptr(), view.len())
    }

    fn new(start: *mut u8, len: usize) -> Self {
        assert!(len > BOUND);
        let page = sysconf(SysconfVar::PAGE_SIZE).unwrap().unwrap() as usize;
        Self { start, len, page, page_table: File::open("/proc/self/pagemap").unwrap(), total: 0, most: 0 }
    }

    pub fn measure<R>(&mut self, call: impl FnOnce() -> R) -> R {
        // SAFETY: the range is a shared mapping, so its content stays.
        assert_eq!(unsafe { libc::madvise(self.start.cast(), self.len, libc::MADV_DONTNEED) }, 0);
        let result = call();
        let mut entries = vec![0; self.len / self.page * 8];
        self.page_table.read_exact_at(&mut entries, (self.start.addr() / self.page * 8) as u64).unwrap();
        let is_present = |entries: &&[u8]| u64::from_ne_bytes(entries[..8].try_into().unwrap()) >> 63 == 1;
        let touched = GRAIN * entries.chunks(GRAIN / self.page * 8).filter(is_present).count();
        (self.total, self.most) = (self.total + touched, self.most.max(touched));
        result
    }

    /// The calls went through the whole buffer, and none through too much of it.
    #[track_caller]
    pub fn check(self, what: &str) {
        // qemu-user does not take the pages out.
        if cfg!(target_arch = "aarch64") && std::env::var_os("QEMU_LD_PREFIX").is_some() {
            return;
        }
        assert!(self.total >= self.len, "{what}: the meter saw only {} of {} bytes", self.total, self.len);
        assert!(self.most <= BOUND, "{what}: one call went through {} KiB", self.most / KIB);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_meter_sees_reads_and_writes_and_changes_no_byte() {
    let mut memory = RegionMemory::new(BOUND + 4 * MIB).unwrap();
    let mut meter = Meter::of_memory(&mut memory);
    meter.measure(|| ());
    assert_eq!(meter.total, 0);
    meter.measure(|| memory[..4 * MIB].fill(1));
    assert!((4 * MIB..=6 * MIB).contains(&meter.total));
    let ones = meter.measure(|| memory.iter().step_by(KIB).filter(|&&byte| byte == 1).count());
    assert_eq!((ones, meter.most), (4 * KIB, memory.len()));
}
