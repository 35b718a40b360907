//! How a reader gives a buffer back: by a bit in the link's segment, from any thread and with no call to its endpoint.
//!
//! Each word has a bit for each of 63 loans, and one by which the lender asks for a doorbell. Every change is a
//! read-modify-write of that one word. So either the lender finds the loan's bit or the reader finds the request, with no
//! fence.

use std::sync::{
    Arc, Weak,
    atomic::{
        AtomicU64,
        Ordering::{self, Acquire, Relaxed, Release},
    },
};

use crate::{
    buffer::prefetch_to_write,
    sys::{Mapping, Socket, fork::Birth},
};

pub(super) const WORDS: usize = 8;
pub(super) const LOANS_PER_WORD: usize = 63;
/// The most buffers that one peer holds in place. Further ones are copied.
pub(super) const MOST_LOANS: usize = WORDS * LOANS_PER_WORD;
const WANTED: u64 = 1 << LOANS_PER_WORD;
/// The two directions' words alternate, so that a dialogue moves one cache line and not two.
const STRIDE: usize = 16;

/// Loom supplies its own.
pub(crate) trait ReturnWord {
    fn load(&self, order: Ordering) -> u64;
    fn swap(&self, value: u64, order: Ordering) -> u64;
    fn fetch_or(&self, value: u64, order: Ordering) -> u64;

    /// The reader has made its last read of this loan. True if it must ring the doorbell.
    #[inline]
    fn give_back(&self, bit: usize) -> bool {
        self.fetch_or(1 << bit, Release) == WANTED
    }

    /// The loans that have come back since the last call. If `is_wanted`, the next one will ring the doorbell.
    #[inline]
    fn collect(&self, is_wanted: bool) -> u64 {
        let rest = if is_wanted { WANTED } else { 0 };
        if self.load(Relaxed) == rest { 0 } else { self.swap(rest, Acquire) & !WANTED }
    }
}

impl ReturnWord for AtomicU64 {
    #[inline]
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    #[inline]
    fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.swap(value, order)
    }

    #[inline]
    fn fetch_or(&self, value: u64, order: Ordering) -> u64 {
        self.fetch_or(value, order)
    }
}

/// The words of one direction of a link. They outlive the link.
pub(crate) struct Returns {
    segment: Arc<Mapping>,
    at: usize,
    doorbell: Weak<Socket>,
    birth: Birth,
}

impl Returns {
    pub fn new(segment: Arc<Mapping>, at: usize, doorbell: Weak<Socket>) -> Self {
        Self { segment, at, doorbell, birth: Birth::now() }
    }

    #[inline]
    pub(super) fn word(&self, word: usize) -> &AtomicU64 {
        self.segment.word(self.at + STRIDE * word)
    }

    /// A hint that the loan will soon be given back.
    #[inline]
    pub(super) fn prepare(&self, loan: usize) {
        prefetch_to_write(self.word(loan / LOANS_PER_WORD).as_ptr().cast());
    }

    /// A forked child gives nothing back, as its parent still reads.
    #[inline]
    pub(super) fn give_back(&self, loan: usize) {
        if !self.birth.is_inherited() && self.word(loan / LOANS_PER_WORD).give_back(loan % LOANS_PER_WORD) {
            // A full socket already holds a doorbell.
            self.doorbell.upgrade().inspect(|socket| drop(socket.write(&[0])));
        }
    }
}
