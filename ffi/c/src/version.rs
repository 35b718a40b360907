//! Which release this is.

use std::ffi::c_char;

/// The first number of this header's version.
pub const NW_VERSION_MAJOR: u32 = 0;
/// The second.
pub const NW_VERSION_MINOR: u32 = 2;
/// The third.
pub const NW_VERSION_PATCH: u32 = 0;

/// The version of the library that is loaded, as `NW_MAKE_VERSION` gives it.
///
/// Ownership: nothing.
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_version() -> u32 {
    NW_VERSION_MAJOR * 1_000_000 + NW_VERSION_MINOR * 1000 + NW_VERSION_PATCH
}

/// The same as text, such as "0.2.0".
///
/// Ownership: the text is static.
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_version_string() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[test]
fn the_numbers_are_the_crates() {
    assert_eq!(format!("{NW_VERSION_MAJOR}.{NW_VERSION_MINOR}.{NW_VERSION_PATCH}"), env!("CARGO_PKG_VERSION"));
}
