//! Hints that let cache misses overlap.

/// Starts to fetch the first and the last line of a value that will soon be changed.
#[inline(always)]
pub(crate) fn prefetch<T>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    prefetch_to_write(start);
    prefetch_to_write(start.wrapping_add(size_of::<T>().saturating_sub(1)));
}

#[inline(always)]
pub(crate) fn prefetch_to_write(line: *const u8) {
    // SAFETY: a prefetch is only a hint, and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
    }
}
