//! Reading the parts of an endpoint's stats that are behind a mutex.

use crate::sys::fork;

/// Passes the guard that `lock` gives to `read`. No fork begins meanwhile, because a child would inherit the mutex
/// locked, and its own snapshot would wait for ever.
pub(super) fn read_locked<G, R>(lock: impl FnOnce() -> G, read: impl FnOnce(&G) -> R) -> R {
    let _no_fork = fork::hold_off();
    let guard = lock();
    read(&guard)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forks_are_held_off_from_before_the_lock_until_after_the_unlock() {
        struct Guard;

        impl Drop for Guard {
            fn drop(&mut self) {
                assert!(fork::is_held_off());
            }
        }

        let lock = || fork::is_held_off().then(|| Guard).unwrap();
        assert!(read_locked(lock, |_| fork::is_held_off()));
    }
}
