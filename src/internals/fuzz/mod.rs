//! The bodies of the fuzz targets. Each panics if its input breaks a promise, and none opens a connection.

mod address;
mod collective;
mod frames;
mod handshake;
mod input;
mod ring;
mod stream;

pub use address::address;
pub use frames::frames;
pub use handshake::handshake;
pub use ring::ring;

/// Text from outside must reach a terminal or a log only as text.
#[track_caller]
fn assert_printable(text: impl ToString) {
    let text = text.to_string();
    assert!(!text.contains(char::is_control), "{text:?}");
}
