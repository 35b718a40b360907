//! The files of a pool, and which of them a new slot goes in.

use std::sync::{
    Arc, Mutex, Weak,
    atomic::{
        AtomicBool,
        Ordering::{Acquire, Release},
    },
};

use super::{
    Notify,
    arena::{Arena, Slot},
    lock,
};
use crate::sys::{
    host::page_size,
    segment::{self, SegmentResult},
};

/// The most files that a pool has open. Each is as long as those before it together, so few are ever needed.
pub(crate) const MOST_FILES: usize = 32;
const SHORTEST_FILE: usize = 16 << 20;

pub(super) struct Files {
    /// Each closes with its last slot. With them is the number of the latest.
    open: Mutex<(Vec<Weak<Arena>>, u64)>,
    has_closed_any: Arc<AtomicBool>,
    pub notify: Notify,
}

impl Files {
    pub fn new(notify: Notify) -> Self {
        Self { open: Mutex::default(), has_closed_any: Arc::default(), notify }
    }

    /// As [`Arena::carve`], in a new file if none has room. An error is worded to follow "this process".
    pub fn carve(&self, len: usize) -> SegmentResult<Slot> {
        let (open, latest) = &mut *lock(&self.open);
        open.retain(|file| file.strong_count() > 0);
        let mut total = 0;
        for arena in open.iter().filter_map(Weak::upgrade).filter(|arena| !arena.is_retired()) {
            if let Some(slot) = arena.carve(len) {
                return Ok(slot);
            }
            total += arena.len();
        }
        if open.len() == MOST_FILES {
            return Err(format!("has {MOST_FILES} files for its pool, in each of which a buffer is still in use"));
        }
        *latest += 1;
        let wanted = total.max(SHORTEST_FILE).min(segment::longest_file() as usize / page_size() * page_size());
        let (has_closed_any, notify) = (self.has_closed_any.clone(), self.notify.clone());
        let on_close = Arc::new(move || {
            has_closed_any.store(true, Release);
            notify();
        });
        let arena = Arena::shared(wanted.max(len.next_power_of_two()), *latest, on_close)?;
        open.push(Arc::downgrade(&arena));
        Ok(arena.carve(len).expect("a new file has room"))
    }

    /// Whether a file has closed since the last call.
    pub fn take_news(&self) -> bool {
        self.has_closed_any.swap(false, Acquire)
    }
}
