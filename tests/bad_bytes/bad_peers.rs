//! A peer that sends what no correct peer sends fails with a protocol error, and the others go on.

use crate::{
    ranks::Scene,
    segment::{NEXT_SLOT, POSITION, send_and_damage, write},
};

const EAGER: u64 = 1;
const RTS: u64 = 2;
const CTS: u64 = 3;
const DATA: u64 = 4;
const FIN: u64 = 5;
const WITHDRAW: u64 = 6;
const WITHDRAWN: u64 = 7;
const DECLINED: u64 = 8;
const CREDIT_REQUEST: u64 = 9;
const CREDIT: u64 = 10;

/// The marks of a ring's first lap.
const WHOLE: u64 = 4;
const HEAD: u64 = 5;
const MORE: u64 = 6;
const SWITCH: u64 = 7;

/// A header without its mark, and a payload.
fn frame(kind: u64, len: u64, arguments: [u64; 2], payload: &[u64]) -> Vec<u64> {
    [&[kind << 16 | len << 32, 0], &arguments[..], payload].concat()
}

/// Frames that are bad on any link, with words of their errors.
fn bad_frames() -> Vec<(Vec<u64>, &'static str)> {
    let nowhere = 1 << 30;
    vec![
        (frame(200, 0, [0, 0], &[]), "no frame has kind 200"),
        (frame(CREDIT, 8, [0, 0], &[0]), "no frame has kind 10 and 8 bytes"),
        (frame(RTS, 32, [1, 0], &[u64::MAX, 0, 0, 0]), "which no process can hold"),
        (frame(CTS, 8, [nowhere, 0], &[1]), "an RTS that is not open"),
        (frame(WITHDRAWN, 0, [nowhere, 0], &[]), "an RTS that is not open"),
        (frame(DECLINED, 0, [nowhere, 0], &[]), "operation 0x40000000, which is out of range"),
        (frame(FIN, 0, [nowhere, 0], &[]), "operation 0x40000000, which is out of range"),
        (frame(DATA, 8, [nowhere, 0], &[0]), "operation 0x40000000, which is out of range"),
        (frame(CREDIT, 0, [u64::MAX, 0], &[]), "bytes is out of range"),
        (frame(CREDIT, 0, [0, 1 << 40], &[]), "envelopes is out of range"),
        (frame(CREDIT_REQUEST, 0, [u64::MAX, 0], &[]), "bytes is out of range"),
    ]
}

fn marked(mark: u64, mut frame: Vec<u64>) -> Vec<u64> {
    frame[0] |= mark;
    frame
}

/// On TCP, the mark is a check of the header.
fn as_stream(frames: impl IntoIterator<Item = Vec<u64>>) -> Vec<u8> {
    let words = frames.into_iter().flat_map(|frame| {
        let folded = frame[..4].iter().fold(0x6e77, |sum: u64, word| sum.rotate_left(5) ^ word);
        marked(folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48, frame)
    });
    words.flat_map(u64::to_le_bytes).collect()
}

fn random_words(seed: u64, count: usize) -> Vec<u64> {
    let next = |word: &u64| Some((word ^ word >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9).wrapping_add(1));
    std::iter::successors(Some(seed), next).skip(2).take(count).collect()
}

#[track_caller]
fn assert_ring_fails(words: &[u64], error: &str) {
    let mut scene = Scene::over_shm(&[]);
    send_and_damage(&mut scene.client, 0, &write(NEXT_SLOT, words));
    let outcome = scene.receive();
    scene.assert_only_the_client_failed(&outcome, "Protocol", error);
}

#[track_caller]
fn assert_stream_fails(bytes: Vec<u8>, error: &str) {
    let (mut scene, relay) = Scene::over_tcp(&[]);
    relay.replace(bytes);
    scene.client.say("send 0");
    let outcome = scene.receive();
    scene.assert_only_the_client_failed(&outcome, "Protocol", error);
}

#[test]
fn random_bytes_fail_their_peer() {
    for seed in 1..=3 {
        let words = random_words(seed, 900);
        assert_ring_fails(&words, "its ring is corrupt");
        assert_stream_fails(words.iter().flat_map(|word| word.to_le_bytes()).collect(), "not a frame");
        assert_ring_fails(&[&[words[0] & !0xffff | WHOLE], &words[1..]].concat(), "its ring is corrupt");
    }
}

#[test]
fn bad_records_in_a_ring_fail_their_peer() {
    let records = [
        (WHOLE, frame(EAGER, 5000, [1, 0], &[]), "a length of 0x1388"),
        (HEAD, frame(EAGER, 100, [1, 0], &[101]), "a length of 0x65"),
        (HEAD, frame(EAGER, 1 << 31, [1, 0], &[64]), "without the credit for it"),
        (MORE, frame(DATA, 8, [0, 0], &[0]), "do not add up"),
        (SWITCH, frame(DATA, 0, [1 << 30, 0], &[]), "a bulk ring of 1073741824 bytes"),
        (SWITCH, frame(DATA, 0, [0, 0], &[]), "a bulk ring of 0 bytes"),
    ];
    for (mark, frame, error) in records {
        assert_ring_fails(&marked(mark, frame), error);
    }
}

#[test]
fn bad_frames_in_a_ring_fail_their_peer() {
    for (frame, error) in bad_frames() {
        assert_ring_fails(&marked(WHOLE, frame), error);
    }
}

#[test]
fn bad_frames_on_a_connection_fail_their_peer() {
    for (frame, error) in bad_frames() {
        assert_stream_fails(as_stream([frame]), error);
    }
    assert_stream_fails(as_stream([frame(EAGER, 1 << 31, [1, 0], &[])]), "without the credit for it");
}

#[test]
fn a_position_past_what_was_written_fails_its_peer() {
    let mut scene = Scene::over_shm(&[]);
    scene.client.say(write(POSITION, &[1 << 20]));
    assert_eq!(scene.client.ask("sync 0"), "done");
    let outcome = scene.server.ask("flood 0");
    scene.assert_only_the_client_failed(&outcome, "Protocol", "a position past what was written");
}

#[test]
fn a_peer_that_never_reads_cannot_make_answers_pile_up() {
    let pair = [frame(RTS, 32, [7, 0], &[100, 0, 0, 0]), frame(WITHDRAW, 8, [7, 0], &[0])];
    // Far more answers than the sockets between the two can hold.
    let flood = as_stream(pair).repeat(600_000);
    assert_stream_fails(flood, "credit that had not been sent");
}
