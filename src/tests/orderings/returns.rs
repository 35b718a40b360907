//! Giving shared buffers back: the lender writes none that is still being read, and sleeps on none that has come back.

use std::{rc::Rc, sync::atomic::Ordering};

use loom::{cell::UnsafeCell, sync::atomic::AtomicU64, thread};

use super::{explore, spin_until};
use crate::memory::pool::ReturnWord;

impl ReturnWord for AtomicU64 {
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.swap(value, order)
    }

    fn fetch_or(&self, value: u64, order: Ordering) -> u64 {
        self.fetch_or(value, order)
    }
}

/// Two threads of one reader each read a buffer and drop it. Each says whether it rang the doorbell.
fn readers(shared: &Rc<(AtomicU64, [UnsafeCell<()>; 2])>) -> [thread::JoinHandle<bool>; 2] {
    [0, 1].map(|loan| {
        let shared = shared.clone();
        thread::spawn(move || {
            shared.1[loan].with(|_| {});
            shared.0.give_back(loan)
        })
    })
}

fn two_loans() -> Rc<(AtomicU64, [UnsafeCell<()>; 2])> {
    Rc::new((AtomicU64::new(0), [UnsafeCell::new(()), UnsafeCell::new(())]))
}

#[test]
fn each_buffer_comes_back_once_and_after_its_last_read() {
    explore(3, || {
        let (shared, mut back) = (two_loans(), 0);
        let readers = readers(&shared);
        spin_until(|| {
            let new = shared.0.collect(false);
            assert_eq!(new & back, 0, "a loan came back twice");
            (0..2).filter(|loan| new >> loan & 1 == 1).for_each(|loan| shared.1[loan].with_mut(|_| {}));
            back |= new;
            back == 0b11
        });
        assert_eq!(readers.map(|reader| reader.join().unwrap()), [false; 2], "a doorbell that nobody asked for");
    });
}

#[test]
fn a_lender_that_misses_a_buffer_gets_a_doorbell() {
    explore(4, || {
        let shared = two_loans();
        let readers = readers(&shared);
        // The second look may read a stale word, as one does that follows a doorbell.
        let first = shared.0.collect(true);
        let back = first | shared.0.collect(true);
        let rings = readers.into_iter().map(|reader| u32::from(reader.join().unwrap())).sum::<u32>();
        assert!(back == 0b11 || rings > 0, "the lender sleeps on a buffer");
        assert!(rings <= 2 - first.count_ones());
        assert_eq!(back | shared.0.collect(false), 0b11);
    });
}
