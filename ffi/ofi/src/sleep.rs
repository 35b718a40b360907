//! Sleeping, and being woken by another thread.

use std::{
    ffi::c_int,
    sync::{Arc, Mutex},
    time::Duration,
};

pub use nearwire::internals::{
    lock,
    wait::{Doorbell, Moment, sleep_on},
};

/// Each sleeper has a doorbell of its own, so that none can clear another's.
#[derive(Default)]
pub struct Sleepers(Mutex<Vec<Arc<Doorbell>>>);

impl Sleepers {
    #[cold]
    pub fn wake(&self) {
        lock(&self.0).drain(..).for_each(|doorbell| doorbell.ring());
    }

    pub fn add(&self, doorbell: &Arc<Doorbell>) {
        let mut doorbells = lock(&self.0);
        // Also drops the doorbells of those who have given up.
        doorbells.retain(|other| !Arc::ptr_eq(other, doorbell) && Arc::strong_count(other) > 1);
        doorbell.clear();
        doorbells.push(doorbell.clone());
    }
}

/// When a call with this time-out in milliseconds gives up.
pub fn deadline(timeout: c_int) -> Option<Moment> {
    u64::try_from(timeout).ok().map(|milliseconds| Moment::now() + Duration::from_millis(milliseconds))
}
