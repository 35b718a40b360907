//! Writing into a rank's own link, as a stray pointer would.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use nearwire_testbed::Process;

/// Places in the segment, for the client's side of the link. Its greeting has taken the first slot.
pub const NEXT_SLOT: usize = 8704 + 64;
pub const DATA: usize = 8704 + 32 * 64;
pub const CELL: usize = (1344 + 1216) << 10;
/// How far the client claims to have read.
pub const POSITION: usize = 512 + 128;

/// The one segment that the calling process shares.
pub struct Segment(std::ops::Range<usize>);

impl Segment {
    pub fn own() -> Self {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let shared: Vec<_> = maps.lines().filter(|line| line.contains(" rw-s ")).collect();
        let [line] = shared[..] else { panic!("expected one shared mapping: {shared:?}") };
        let mut bounds = line.split(['-', ' ']).map(|bound| usize::from_str_radix(bound, 16).unwrap());
        Self(bounds.next().unwrap()..bounds.next().unwrap())
    }

    fn word(&self, at: usize) -> &AtomicUsize {
        assert!(at.is_multiple_of(8) && at < self.0.len());
        // SAFETY: the word is aligned and in the mapping, which lasts as long as the rank's endpoint.
        unsafe { AtomicUsize::from_ptr(std::ptr::with_exposed_provenance_mut(self.0.start + at)) }
    }

    pub fn write(&self, at: usize, words: &[usize]) {
        words.iter().enumerate().for_each(|(index, &word)| self.word(at + 8 * index).store(word, SeqCst));
    }

    pub fn flip(&self, at: usize) {
        self.word(at).fetch_xor(1, SeqCst);
    }
}

/// Has the client send `len` bytes, which rings the server's doorbell, and then carry out `damage`.
pub fn send_and_damage(client: &mut Process, len: usize, damage: &str) {
    client.say(format_args!("send {len}"));
    client.say(damage);
    assert_eq!(client.ask("sync 0"), "done");
}

/// The order to write these words.
pub fn write(at: usize, words: &[u64]) -> String {
    words.iter().fold(format!("write {at}"), |line, word| format!("{line} {word}"))
}
