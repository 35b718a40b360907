//! Locking a mutex.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poison, because closing must still work after a panic.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
