//! Ownership of an object that libibverbs made.

use std::{ffi::c_int, io, ptr::NonNull};

use crate::sys::fork::Birth;

/// Destroys its object when dropped, except in a forked child, where that would destroy the parent's.
pub struct Handle<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
    birth: Birth,
}

// SAFETY: every call into libibverbs is thread-safe.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Takes what a creating call just returned; null gives its `errno`.
    ///
    /// # Safety
    /// `destroy` must be the object's destructor, and the objects that it was made from must outlive the handle.
    pub unsafe fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T) -> c_int) -> io::Result<Self> {
        let object = NonNull::new(object).ok_or_else(io::Error::last_os_error)?;
        Ok(Handle { object, destroy, birth: Birth::now() })
    }

    pub fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }

    pub fn is_inherited(&self) -> bool {
        self.birth.is_inherited()
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        if !self.is_inherited() {
            // SAFETY: by the contract of `new`; nothing uses the object afterwards.
            unsafe { (self.destroy)(self.as_ptr()) };
        }
    }
}

/// Turns a verb's return value into a result. Most return the error number; some providers return -1 or negate it.
pub fn check(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code.saturating_abs())),
    }
}
