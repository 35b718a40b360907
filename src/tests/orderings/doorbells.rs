//! Sleep and wake: either the sleeper's last poll finds what it waits for, or the waker rings the doorbell.

use std::rc::Rc;

use loom::{
    sync::{Condvar, Mutex, atomic::AtomicU64},
    thread,
};

use super::{explore, frame, frames, push, ring};
use crate::ring::{Cause, Fencing, Sleeper, Waker};

/// Arms the link and polls once more. True if that found nothing, so that the sleeper would now sleep.
fn would_sleep(sleeper: &mut Sleeper, word: &AtomicU64, wants_room: bool, look: impl FnOnce() -> bool) -> bool {
    sleeper.announce(word, wants_room);
    Sleeper::fence::<AtomicU64, _>(|| {});
    !look()
}

#[test]
fn a_reader_that_misses_a_record_gets_a_doorbell() {
    explore(4, || {
        let ((mut writer, mut receiver), arm_word) = (ring(2, 256), Rc::new(AtomicU64::new(0)));
        let word = arm_word.clone();
        let reading = thread::spawn(move || would_sleep(&mut Sleeper::default(), &word, false, || receiver.poll()));
        assert!(push(&mut writer, &frame(0, 8)));
        let rang = Waker::new(Fencing::Both).must_ring(&*arm_word, Cause::Records);
        assert!(rang | !reading.join().unwrap(), "the reader sleeps on a record");
    });
}

#[test]
fn a_writer_that_misses_room_gets_a_doorbell() {
    explore(4, || {
        let ((mut writer, mut receiver), arm_word) = (ring(2, 256), Rc::new(AtomicU64::new(0)));
        assert!(push(&mut writer, &frame(0, 8)) && !push(&mut writer, &frame(1, 8)));
        let word = arm_word.clone();
        let writing = thread::spawn(move || {
            would_sleep(&mut Sleeper::default(), &word, true, || push(&mut writer, &frame(1, 8)))
        });
        assert!(receiver.poll() && receiver.reader.publish_if_due());
        let rang = Waker::new(Fencing::Both).must_ring(&*arm_word, Cause::Room);
        assert!(rang | !writing.join().unwrap(), "the writer sleeps on room");
    });
}

#[test]
fn an_armed_link_gets_one_doorbell_and_only_for_what_it_wants() {
    explore(0, || {
        let (mut sleeper, mut waker, word) = (Sleeper::default(), Waker::new(Fencing::Both), AtomicU64::new(0));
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

/// Loom has no barrier, so this is a link that has never waived the fence, and so must not need one.
#[test]
fn a_reader_that_waives_no_fence_needs_no_barrier() {
    explore(4, || {
        let ((mut writer, mut receiver), arm_word) = (ring(2, 256), Rc::new(AtomicU64::new(0)));
        let (word, mut sleeper) = (arm_word.clone(), Sleeper::new(Fencing::AsWaived));
        sleeper.waive(&*word, false);
        let reading = thread::spawn(move || (would_sleep(&mut sleeper, &word, false, || receiver.poll()), sleeper));
        assert!(push(&mut writer, &frame(0, 8)));
        let rang = Waker::new(Fencing::AsWaived).must_ring(&*arm_word, Cause::Records);
        let (sleeps, mut sleeper) = reading.join().unwrap();
        assert!((rang || !sleeps) && !sleeper.take_debt());
    });
}

#[test]
fn a_barrier_is_owed_once_for_each_time_that_the_fence_was_waived() {
    explore(0, || {
        let (mut sleeper, word) = (Sleeper::new(Fencing::AsWaived), AtomicU64::new(0));
        let debts = [true, true, false, false, true].map(|waives| {
            sleeper.waive(&word, waives);
            sleeper.retract(&word);
            assert!(!Waker::new(Fencing::AsWaived).must_ring(&word, Cause::Records));
            sleeper.announce(&word, false);
            sleeper.waive(&word, true);
            assert!(Waker::new(Fencing::AsWaived).must_ring(&word, Cause::Records));
            sleeper.take_debt()
        });
        assert_eq!(debts, [true, true, false, false, true]);
        assert_eq!([Fencing::Both, Fencing::Sleeper].map(|it| Sleeper::new(it).take_debt()), [false, true]);
    });
}

/// One side's arm word, and its end of the socket.
#[derive(Default)]
struct Side {
    arm_word: AtomicU64,
    has_rung: Mutex<bool>,
    doorbell: Condvar,
}

impl Side {
    /// A lost doorbell leaves the sleeper here for good, which loom reports as a deadlock.
    fn sleep_until(&self, sleeper: &mut Sleeper, wants_room: bool, mut is_done: impl FnMut() -> bool) {
        let mut done = is_done();
        while !done {
            done = !would_sleep(sleeper, &self.arm_word, wants_room, &mut is_done);
            if !done {
                let mut has_rung = self.has_rung.lock().unwrap();
                while !std::mem::take(&mut *has_rung) {
                    has_rung = self.doorbell.wait(has_rung).unwrap();
                }
            }
            sleeper.retract(&self.arm_word);
        }
    }

    fn wake(&self, waker: &mut Waker, cause: Cause) {
        if waker.must_ring(&self.arm_word, cause) {
            *self.has_rung.lock().unwrap() = true;
            self.doorbell.notify_one();
        }
    }
}

#[test]
fn two_sides_that_sleep_rather_than_spin_never_both_sleep() {
    const LENS: [usize; 3] = [8, 40, 0];
    explore(2, || {
        let (mut writer, mut receiver) = ring(2, 256);
        let sides = Rc::new((Side::default(), Side::default()));
        let (writers, readers) = &*sides.clone();
        let writing = thread::spawn(move || {
            let ((writers, readers), mut sleeper, mut waker) = (&*sides, Sleeper::default(), Waker::new(Fencing::Both));
            for frame in frames(&LENS) {
                writers.sleep_until(&mut sleeper, true, || push(&mut writer, &frame));
                readers.wake(&mut waker, Cause::Records);
            }
        });
        let (mut sleeper, mut waker) = (Sleeper::default(), Waker::new(Fencing::Both));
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
