//! The bodies of the fuzz targets. Each panics if its input breaks a promise, and none opens a connection.

mod address;
mod collective;
mod frames;
mod handshake;
mod input;
mod ring;
mod session;
mod stream;
#[cfg(feature = "tls")]
mod tls;

pub use address::address;
pub use frames::frames;
pub use handshake::handshake;
#[cfg(test)]
pub(crate) use ring::link_in_one_process;
pub use ring::ring;
#[cfg(test)]
pub(crate) use session::Recorder;
pub use session::session;
#[cfg(feature = "tls")]
pub use tls::tls;

/// Text from outside must reach a terminal or a log only as text.
#[track_caller]
fn assert_printable(text: impl ToString) {
    let text = text.to_string();
    assert!(!text.contains(char::is_control), "{text:?}");
}
