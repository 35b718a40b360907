//! The recorded bytes of format version 1, for tests. Each test that uses them has `recorded` in its name.

use data_encoding::HEXLOWER;

#[track_caller]
pub(crate) fn recorded(name: &str) -> Vec<u8> {
    let mut lines = include_str!("version-1.txt").lines();
    let first = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    let first = first.unwrap_or_else(|| panic!("nothing is recorded as {name}"));
    let hex: String = [first].into_iter().chain(lines.take_while(|line| line.starts_with(' '))).collect();
    HEXLOWER.decode(hex.replace(' ', "").as_bytes()).unwrap()
}

/// The recording with a field of a later release at its end.
#[track_caller]
pub(crate) fn with_later_field(name: &str) -> Vec<u8> {
    [&recorded(name)[..], b"later"].concat()
}

#[track_caller]
pub(crate) fn assert_recorded(name: &str, bytes: &[u8]) {
    assert_eq!(HEXLOWER.encode(bytes), HEXLOWER.encode(&recorded(name)), "the format of {name} has changed");
}
