//! The ring: what is written is read, whole and in order, and is not overwritten before that.

use loom::thread;

use super::{Receiver, explore, frame, frames, memory::Watched, push, ring, spin_until};
use crate::{
    ring::{ReadOutcome, Record, Writer, write_frame},
    wire::{Header, Inbox, Kind, WholeFrames},
};

fn stream(slots: u32, data_len: u32, lens: &'static [usize]) {
    stream_by(Receiver::step, slots, data_len, lens);
}

fn stream_by(step: fn(&mut Receiver) -> ReadOutcome, slots: u32, data_len: u32, lens: &'static [usize]) {
    explore(2, move || {
        let (mut writer, mut receiver) = ring(slots, data_len);
        let writing = thread::spawn(move || {
            for (header, payload) in frames(lens) {
                let mut progress = 0;
                spin_until(|| write_frame(&mut writer, header, payload[..].into(), &mut progress));
            }
            assert!(!writer.reader_lied());
        });
        while receiver.frames.0 != frames(lens) {
            match step(&mut receiver) {
                ReadOutcome::Empty => thread::yield_now(),
                _ => drop(receiver.reader.publish_if_due()),
            }
        }
        writing.join().unwrap();
        assert!(!receiver.poll());
    });
}

#[test]
fn runs_of_whole_frames_are_read_as_safely() {
    fn take_run(Receiver { reader, frames, .. }: &mut Receiver) -> ReadOutcome {
        let before = frames.0.len();
        reader.take_while(|header, payload| frames.frame(header, payload).is_ok());
        if frames.0.len() > before { ReadOutcome::Frame } else { ReadOutcome::Empty }
    }
    stream_by(take_run, 2, 256, &[32, 0, 5]);
    stream_by(take_run, 8, 256, &[8, 64, 33, 1, 64, 40, 50]);
}

#[test]
fn slots_are_reused_only_after_they_were_read() {
    stream(2, 256, &[32, 0, 5]);
    stream(4, 256, &[1, 32, 8, 17, 3]);
}

#[test]
fn the_data_area_is_reused_only_after_it_was_read() {
    stream(8, 256, &[64, 33, 50, 64, 40]);
}

#[test]
fn a_piece_that_skips_the_end_of_the_data_area_waits_for_the_start() {
    stream(8, 512, &[0, 64, 128, 128, 128, 100]);
}

#[test]
fn a_frame_longer_than_the_ring_arrives_in_pieces() {
    stream(8, 2048, &[2100]);
}

#[test]
fn a_bulk_ring_is_given_back_only_after_the_reader_has_left_it() {
    explore(3, || {
        let memory = Watched::new(2, 256);
        let (mut writer, mut receiver) = (Writer::new(memory.clone()), Receiver::new(memory.clone()));
        let writing = thread::spawn(move || {
            assert!(push(&mut writer, &frame(0, 40)));
            let switch = Header::new(Kind::Data, 0, 7, 0);
            assert!(writer.push(Record::Switch, switch, [][..].into()), "the last slot is kept for a switch");
            spin_until(|| writer.is_drained());
            memory.wipe();
        });
        spin_until(|| receiver.poll());
        receiver.reader.publish_if_due();
        spin_until(|| matches!(receiver.step(), ReadOutcome::Switch(7, _)));
        receiver.reader.publish();
        writing.join().unwrap();
        assert_eq!(receiver.frames.0, frames(&[40]));
    });
}
