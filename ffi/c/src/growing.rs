//! Structs that start with their size, so that a program and the library need not be of one version.

use std::{any::type_name, marker::PhantomData, ptr, slice};

use crate::{
    args::null,
    error::{Failure, Result},
};

/// No struct will grow this far, so such a size was never set.
const LARGEST: usize = 1024;

/// # Safety
/// The type is `repr(C)`, has no padding, starts with a `u32` for its size, and is valid with any bytes.
pub(crate) unsafe trait Growing: Copy {
    /// Its size in the first release that had it.
    const FIRST_SIZE: usize;
}

/// # Safety
/// `pointer` points to such a struct.
#[inline(always)]
unsafe fn size_at<T: Growing>(pointer: *const T) -> Result<usize> {
    #[cold]
    fn unset(name: &str, size: usize) -> Failure {
        let name = name.rsplit(':').next().unwrap_or(name);
        Failure::invalid(format!("the `struct_size` of an {name} cannot be {size}. Start it with NW_INIT({name})"))
    }
    // SAFETY: the struct starts with its size.
    let size = unsafe { pointer.cast::<u32>().read() } as usize;
    let is_possible = size == size_of::<T>() || (T::FIRST_SIZE..=LARGEST).contains(&size) && size.is_multiple_of(8);
    if is_possible { Ok(size) } else { Err(unset(type_name::<T>(), size)) }
}

/// Reads the caller's struct. Fields that it lacks are 0, and those that this version lacks must be.
///
/// # Safety
/// `pointer` points to such a struct, which is as long as it says.
pub(crate) unsafe fn read<T: Growing>(pointer: *const T) -> Result<T> {
    // SAFETY: the caller's promise.
    let bytes = unsafe { slice::from_raw_parts(pointer.cast::<u8>(), size_at(pointer)?) };
    let (known, unknown) = bytes.split_at(bytes.len().min(size_of::<T>()));
    if unknown.iter().any(|&byte| byte != 0) {
        let version = env!("CARGO_PKG_VERSION");
        return Err(Failure::invalid(format!("a field is set that nearwire {version} lacks. Install a later version")));
    }
    // SAFETY: any bytes are valid, and no more are copied than either side has.
    unsafe {
        let mut value = std::mem::zeroed::<T>();
        ptr::copy_nonoverlapping(known.as_ptr(), (&raw mut value).cast(), known.len());
        Ok(value)
    }
}

/// The caller's struct, or array of them. It is checked before the call does anything, so that no result is lost.
#[derive(Clone, Copy)]
pub(crate) struct Output<T> {
    /// Null if the caller does not want it.
    start: *mut u8,
    size: usize,
    of: PhantomData<T>,
}

impl<T: Growing> Output<T> {
    pub const UNWANTED: Self = Self { start: ptr::null_mut(), size: 0, of: PhantomData };

    /// # Safety
    /// `pointer` is null, or points to such a struct, which is as long as it says and outlasts the result.
    #[inline(always)]
    pub unsafe fn optional(pointer: *mut T) -> Result<Self> {
        // SAFETY: the caller's promise.
        let size = if pointer.is_null() { 0 } else { unsafe { size_at(pointer) }? };
        Ok(Self { start: pointer.cast(), size, of: PhantomData })
    }

    /// `None` for a struct of any other size.
    ///
    /// # Safety
    /// As for [`optional`](Self::optional).
    #[inline(always)]
    pub unsafe fn of_this_version(pointer: *mut T) -> Option<Self> {
        // SAFETY: the struct starts with its size.
        let fits = pointer.is_null() || unsafe { pointer.cast::<u32>().read() } as usize == size_of::<T>();
        fits.then_some(Self { start: pointer.cast(), size: size_of::<T>(), of: PhantomData })
    }

    /// # Safety
    /// As for [`optional`](Self::optional).
    #[inline(always)]
    pub unsafe fn required(pointer: *mut T, name: &str) -> Result<Self> {
        // SAFETY: the caller's promise.
        if pointer.is_null() { Err(null(name)) } else { unsafe { Self::optional(pointer) } }
    }

    /// # Safety
    /// The struct starts an array that has this element.
    #[inline(always)]
    pub unsafe fn element(self, index: usize) -> Self {
        Self { start: self.start.wrapping_add(index * self.size), ..self }
    }

    /// Fills in the fields that the caller has. Those that this version lacks become 0.
    #[inline(always)]
    pub fn set(self, value: impl FnOnce() -> T) {
        if self.start.is_null() {
            return;
        }
        // SAFETY: there are `size` bytes at `start`, and they start with a `u32`.
        unsafe {
            if self.size == size_of::<T>() {
                self.start.cast::<T>().write(value());
            } else {
                self.set_other_version(value());
            }
            self.start.cast::<u32>().write(self.size as u32);
        }
    }

    #[cold]
    fn set_other_version(self, value: T) {
        // SAFETY: there are `size` bytes at `start`, and no more are copied than either side has.
        unsafe {
            self.start.write_bytes(0, self.size);
            ptr::copy_nonoverlapping((&raw const value).cast(), self.start, self.size.min(size_of::<T>()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // SAFETY: numbers, of which the first is the size.
    unsafe impl Growing for [u32; 4] {
        const FIRST_SIZE: usize = 8;
    }

    #[test]
    fn a_program_from_before_a_struct_grew_is_served_within_its_size() {
        let mut old = [8, 1, 7, 7];
        // SAFETY: the array is longer than it says.
        unsafe {
            assert_eq!(read(&raw const old).ok(), Some([8, 1, 0, 0]));
            Output::optional(&raw mut old).ok().unwrap().set(|| [0, 2, 3, 4]);
        }
        assert_eq!(old, [8, 2, 7, 7]);
    }
}
