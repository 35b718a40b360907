//! Sleep and wake: either the sleeper's last look finds what it waits for, or the waker rings.

use std::rc::Rc;

use loom::{
    sync::{Condvar, Mutex, atomic::AtomicU64},
    thread,
};

use super::{explore, frame, frames, push, ring};
use crate::ring::{Cause, Sleeper, Waker};

/// Announces a nap and takes the last look. True if that found nothing, so that the sleeper would now sleep.
fn would_sleep(sleeper: &mut Sleeper, word: &AtomicU64, wants_room: bool, look: impl FnOnce() -> bool) -> bool {
    sleeper.announce(word, wants_room);
    Sleeper::fence::<AtomicU64, _>(|| {});
    !look()
}

#[test]
fn a_reader_that_misses_a_record_is_rung() {
    explore(4, || {
        let ((mut writer, mut receiver), nap) = (ring(2, 256), Rc::new(AtomicU64::new(0)));
        let word = nap.clone();
        let reading = thread::spawn(move || would_sleep(&mut Sleeper::default(), &word, false, || receiver.poll()));
        assert!(push(&mut writer, &frame(0, 8)));
        let rung = Waker::new(false).must_ring(&*nap, Cause::Records);
        assert!(rung | !reading.join().unwrap(), "the reader sleeps on a record");
    });
}

#[test]
fn a_writer_that_misses_room_is_rung() {
    explore(4, || {
        let ((mut writer, mut receiver), nap) = (ring(2, 256), Rc::new(AtomicU64::new(0)));
        assert!(push(&mut writer, &frame(0, 8)) && !push(&mut writer, &frame(1, 8)));
        let word = nap.clone();
        let writing = thread::spawn(move || {
            would_sleep(&mut Sleeper::default(), &word, true, || push(&mut writer, &frame(1, 8)))
        });
        assert!(receiver.poll() && receiver.reader.publish_if_due());
        let rung = Waker::new(false).must_ring(&*nap, Cause::Room);
        assert!(rung | !writing.join().unwrap(), "the writer sleeps on room");
    });
}

#[test]
fn a_nap_is_rung_once_and_only_for_what_it_wants() {
    explore(0, || {
        let (mut sleeper, mut waker, word) = (Sleeper::default(), Waker::new(false), AtomicU64::new(0));
        let mut rings = || [Cause::Room, Cause::Records, Cause::Records].map(|cause| waker.must_ring(&word, cause));
        assert_eq!(rings(), [false; 3]);
        for wants_room in [false, false, true] {
            sleeper.announce(&word, wants_room);
            assert_eq!(rings(), [wants_room, !wants_room, false]);
        }
        sleeper.announce(&word, true);
        sleeper.retract(&word);
        assert_eq!(rings(), [false; 3]);
    });
}

/// One side's nap word, and its end of the socket.
#[derive(Default)]
struct Bed {
    nap: AtomicU64,
    is_rung: Mutex<bool>,
    bell: Condvar,
}

impl Bed {
    /// A ring that is missed leaves the sleeper here for good, which loom reports as a deadlock.
    fn sleep_until(&self, sleeper: &mut Sleeper, wants_room: bool, mut is_done: impl FnMut() -> bool) {
        let mut done = is_done();
        while !done {
            done = !would_sleep(sleeper, &self.nap, wants_room, &mut is_done);
            if !done {
                let mut is_rung = self.is_rung.lock().unwrap();
                while !std::mem::take(&mut *is_rung) {
                    is_rung = self.bell.wait(is_rung).unwrap();
                }
            }
            sleeper.retract(&self.nap);
        }
    }

    fn wake(&self, waker: &mut Waker, cause: Cause) {
        if waker.must_ring(&self.nap, cause) {
            *self.is_rung.lock().unwrap() = true;
            self.bell.notify_one();
        }
    }
}

#[test]
fn two_sides_that_sleep_rather_than_spin_never_both_sleep() {
    const LENS: [usize; 3] = [8, 40, 0];
    explore(2, || {
        let (mut writer, mut receiver) = ring(2, 256);
        let beds = Rc::new((Bed::default(), Bed::default()));
        let (writers, readers) = &*beds.clone();
        let writing = thread::spawn(move || {
            let ((writers, readers), mut sleeper, mut waker) = (&*beds, Sleeper::default(), Waker::new(false));
            for frame in frames(&LENS) {
                writers.sleep_until(&mut sleeper, true, || push(&mut writer, &frame));
                readers.wake(&mut waker, Cause::Records);
            }
        });
        let (mut sleeper, mut waker) = (Sleeper::default(), Waker::new(false));
        for _ in LENS {
            readers.sleep_until(&mut sleeper, false, || receiver.poll());
            if receiver.reader.publish_if_due() {
                writers.wake(&mut waker, Cause::Room);
            }
        }
        writing.join().unwrap();
        assert_eq!(receiver.frames.0, frames(&LENS));
    });
}
