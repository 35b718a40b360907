//! The ring's arithmetic, in mapped memory and over more laps than loom can explore.

use std::sync::Arc;

use proptest::{collection::vec, prelude::*, sample::select};

use super::specimens::{Frames, frame, frames};
use crate::{
    ring::{Assembler, Mapped, Placement, ReadOutcome, Reader, Writer, write_frame},
    sys::Mapping,
};

/// A writer, and what reads one record and says whether there was one.
fn ring(len: usize, slots: u32) -> (Writer<Mapped>, impl FnMut(&mut Frames) -> bool) {
    let placement = Placement { position_at: 0, at: 4096, len, slots };
    let mapping = Arc::new(Mapping::private(placement.at + len).unwrap());
    let (mut reader, mut assembler) = (Reader::new(Mapped::new(&mapping, placement)), Assembler::default());
    let read = move |frames: &mut Frames| {
        let step = assembler.step(&mut reader, frames).unwrap();
        reader.publish_if_due();
        !matches!(step, ReadOutcome::Empty)
    };
    (Writer::new(Mapped::new(&mapping, placement)), read)
}

proptest! {
    #![proptest_config(super::decoders::cases(100))]

    #[test]
    fn frames_of_any_length_pass_and_an_empty_ring_always_has_room(
        (len, slots) in select(&[(7680, 32), (4096 + 256, 4), (64 << 10, 128)][..]),
        steps in vec((prop_oneof![..70usize, 900..1500usize, ..20_000usize], ..3usize), ..60),
    ) {
        let ((mut writer, mut read), mut got) = (ring(len, slots), Frames::default());
        let sent = frames(&steps.iter().map(|&(len, _)| len).collect::<Vec<_>>());
        for ((header, payload), (_, reads)) in sent.iter().zip(steps) {
            let mut progress = 0;
            while !write_frame(&mut writer, *header, payload[..].into(), &mut progress) {
                prop_assert!(read(&mut got), "the writer waits for room, and the reader for a record");
            }
            (0..reads).for_each(|_| _ = read(&mut got));
        }
        while read(&mut got) {}
        prop_assert!(got.0 == sent && !writer.reader_lied());
    }
}

#[test]
fn marks_wrap_without_showing_a_stale_record() {
    const SLOTS: u32 = 2;
    let (mut writer, mut read) = ring(512, SLOTS);
    for number in 0..(SLOTS as usize) << 16 | 8 {
        let (sent, mut got) = (frame(number, 1), Frames::default());
        assert!(write_frame(&mut writer, sent.0, sent.1[..].into(), &mut 0));
        assert!(read(&mut got) && !read(&mut got));
        assert_eq!(got.0, [sent]);
    }
}
