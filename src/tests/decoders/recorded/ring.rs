//! Every kind of record in a ring.

use std::{
    ops::Range,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use crate::{
    ring::{Assembler, Mapped, Placement, ReadOutcome, Reader, Record, Writer},
    sys::Mapping,
    tests::specimens::Frames,
    wire::{
        Header, Kind,
        recordings::{assert_recorded, recorded},
    },
};

const RING: Placement = Placement { position_at: 0, at: 64, len: 768, slots: 4 };

pub(in crate::tests) fn bytes_of(mapping: &Mapping, range: Range<usize>) -> Vec<u8> {
    range.step_by(8).flat_map(|at| mapping.word(at).load(Relaxed).to_le_bytes()).collect()
}

pub(super) fn fill(mapping: &Mapping, at: usize, bytes: &[u8]) {
    for (at, word) in (at..).step_by(8).zip(bytes.as_chunks().0) {
        mapping.word(at).store(u64::from_le_bytes(*word), Relaxed);
    }
}

#[test]
fn the_recorded_ring_holds() {
    let [written, read] = [(); 2].map(|()| Arc::new(Mapping::private(4096).unwrap()));
    let long: Vec<u8> = (0..60).collect();
    let (first, second) = (Header::new(Kind::Eager, 5, 7, 0), Header::new(Kind::Eager, 60, 8, 0));

    let mut writer = Writer::new(Mapped::new(&written, RING));
    for (record, header, piece) in [
        (Record::Whole, first, &b"hello"[..]),
        (Record::Head, second, &long[..20]),
        (Record::More, Header::new(Kind::Data, 40, 0, 0), &long[20..]),
        (Record::Switch, Header::new(Kind::Data, 0, 64 << 10, 0), &[]),
    ] {
        assert!(writer.push(record, header, piece.into()));
    }
    assert_recorded("ring", &bytes_of(&written, RING.at..RING.at + 384));

    fill(&read, RING.at, &recorded("ring"));
    let (mut reader, mut assembler, mut frames) =
        (Reader::new(Mapped::new(&read, RING)), Assembler::default(), Frames::default());
    let steps = [(); 5].map(|()| assembler.step(&mut reader, &mut frames).unwrap());
    assert!(matches!(
        steps,
        [
            ReadOutcome::Frame,
            ReadOutcome::Piece,
            ReadOutcome::Frame,
            ReadOutcome::Switch(0x1_0000, 0),
            ReadOutcome::Empty
        ]
    ));
    assert_eq!(frames.0, [(first, b"hello".to_vec()), (second, long)]);
    reader.publish();
    assert_recorded("ring.position", &bytes_of(&read, 0..8));
}
