//! The cells of a shared-memory link: who sends in them, and when their memory is freed.

use std::{
    fs::File,
    os::unix::fs::{FileExt, MetadataExt},
    time::Duration,
};

use proptest::{collection::vec, prelude::*};

use super::{
    decoders::recorded::ring::bytes_of,
    specimens::{Frames, frame},
};
use crate::{
    ErrorKind,
    internals::fuzz,
    ring::CELL_LEN,
    sys::{Mapping, host::coarse_now},
    transport::shm::{ShmLink, layout::FULL_LEN},
    wire::{Sent, recordings::assert_recorded},
};

/// As docs/formats.md has them: the first side's cell after its longest ring, and each side's small ring.
const FIRST_CELL: usize = (64 + 1216) << 10;
const FIRST_SMALL_RING: usize = 1024;
const SECOND_SMALL_RING: usize = 8704;

struct Pair {
    links: [ShmLink; 2],
    file: File,
    segment: Mapping,
    sent: usize,
    now: Duration,
}

impl Pair {
    fn new(has_cells: bool) -> Self {
        let (links, segment, file) = fuzz::link_in_one_process(FULL_LEN, has_cells);
        Self { links, segment, file, sent: 0, now: coarse_now() }
    }

    /// Gives the frame's number, and whether it lies in the first side's cell.
    fn send(&mut self, from: usize, len: usize) -> (usize, bool) {
        self.sent += 1;
        let (header, payload) = frame(self.sent, len);
        assert_eq!(self.links[from].send(header, payload[..].into(), &mut 0), Sent::Delivered);
        let mut start = [0; 8];
        self.file.read_exact_at(&mut start, FIRST_CELL as u64).unwrap();
        (self.sent, start == payload[..8])
    }

    fn receive(&mut self, at: usize, number: usize, len: usize) {
        let mut frames = Frames::default();
        self.links[at].drain(&mut frames).unwrap();
        assert!(frames.0 == [frame(number, len)]);
    }

    fn pass(&mut self, from: usize, len: usize) -> bool {
        let (number, is_in_cell) = self.send(from, len);
        self.receive(1 - from, number, len);
        is_in_cell
    }

    /// Lets the first side lie idle, and says whether it still has a bulk ring.
    fn idle(&mut self) -> bool {
        (0..2).for_each(|_| {
            self.now += Duration::from_secs(2);
            self.links[0].trim(self.now);
        });
        self.links[0].trim(self.now)
    }

    fn reserved(&self) -> u64 {
        self.file.metadata().unwrap().blocks() * 512
    }
}

#[test]
fn a_reply_goes_in_the_cell_that_has_just_come_and_a_stream_does_not() {
    let mut pair = Pair::new(true);
    assert!(pair.pass(0, CELL_LEN));
    for len in [1025, 4096, 4097, 4096 + 32, 4096 + 33, 16_387, CELL_LEN - 1, CELL_LEN] {
        assert!(pair.pass(1, len) && pair.pass(0, len), "{len} bytes");
    }
    assert!(!pair.pass(0, 4096) && !pair.pass(1, 1024) && pair.pass(1, 4096));
}

#[test]
fn the_recorded_cells_hold() {
    let mut pair = Pair::new(true);
    assert!(pair.pass(0, CELL_LEN) && pair.pass(1, 2048));
    let first_slot = |ring: usize| bytes_of(&pair.segment, ring..ring + 40);
    assert_recorded("ring.switch-with-cell", &first_slot(FIRST_SMALL_RING));
    assert_recorded("ring.in-cell", &first_slot(SECOND_SMALL_RING));
}

#[test]
fn a_peer_of_release_1_gets_no_cell() {
    let mut pair = Pair::new(false);
    assert!(!pair.pass(0, CELL_LEN) && !pair.pass(1, 2048));
}

#[test]
fn a_cell_that_the_peer_holds_is_freed_with_its_ring_and_not_used_again() {
    let mut pair = Pair::new(true);
    assert!(pair.pass(0, CELL_LEN) && pair.idle());
    pair.links[1].drain(&mut Frames::default()).unwrap();
    assert!(!pair.idle() && pair.reserved() <= 64 << 10);
    assert!(!pair.pass(1, 2048) && pair.reserved() <= 64 << 10);
}

#[test]
fn a_cell_that_is_on_its_way_back_is_freed_only_once_it_has_been_read() {
    let mut pair = Pair::new(true);
    assert!(pair.pass(0, CELL_LEN) && pair.idle());
    let (number, is_in_cell) = pair.send(1, 2048);
    pair.links[1].drain(&mut Frames::default()).unwrap();
    assert!(is_in_cell && pair.idle());
    pair.receive(0, number, 2048);
    assert!(!pair.pass(0, 2048), "a recalled cell was sent again");
    assert!(!pair.idle() && pair.reserved() <= 64 << 10);
}

#[test]
fn a_place_outside_the_senders_cells_is_a_protocol_error() {
    // As it was written; in the other cell, which is absent; and past the end.
    for (place, is_valid) in [(5, true), (7, false), (5 | (CELL_LEN as u64 - 1984), false)] {
        let mut pair = Pair::new(true);
        assert!(pair.pass(0, CELL_LEN) && pair.send(1, 2048).1);
        let word = pair.segment.word(SECOND_SMALL_RING + 32);
        assert_eq!(word.swap(place << 32 | 2048, std::sync::atomic::Ordering::Relaxed), 5 << 32 | 2048);
        let error = pair.links[0].drain(&mut Frames::default()).err();
        assert_eq!(error.map(|error| error.kind()), (!is_valid).then_some(ErrorKind::Protocol));
    }
}

proptest! {
    #![proptest_config(super::decoders::cases(100))]

    #[test]
    fn frames_pass_both_ways_while_rings_and_cells_come_and_go(
        steps in vec((..6u8, ..2u8, 200..=255u8, any::<[u8; 3]>()), ..200),
    ) {
        let bytes = steps.into_iter().flat_map(|(step, side, long, [low, high, seed])| {
            [step, side, long, low, high, seed].into_iter().take(if step < 3 { 6 } else { 2 })
        });
        fuzz::ring(&Vec::from_iter([1, 1].into_iter().chain(bytes)));
    }
}
