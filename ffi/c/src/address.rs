//! Addresses, as bytes and as text.

use std::{ffi::c_char, ptr};

use nearwire::Address;

use crate::{
    args::{self, give_text, input, output},
    error::{NW_OK, guard, nw_result_t},
};

/// The bytes in an address.
pub const NW_ADDRESS_SIZE: usize = 64;
/// Room for any address as text, with its terminator.
pub const NW_ADDRESS_TEXT_SIZE: usize = 128;
const _: () = assert!("nw-".len() + (Address::LEN * 8).div_ceil(5) < NW_ADDRESS_TEXT_SIZE);

/// Everything that another process needs to reach an endpoint. Its bytes can be copied to any node.
///
/// It holds a secret: whoever has it can connect. Keep it out of logs.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct nw_address_t {
    pub bytes: [u8; NW_ADDRESS_SIZE],
}

impl nw_address_t {
    pub(crate) fn of(address: &Address) -> Self {
        Self { bytes: address.to_bytes() }
    }

    pub(crate) fn decode(&self) -> nearwire::Result<Address> {
        Address::from_bytes(&self.bytes)
    }
}

/// Writes an address as text, secret included. `NW_ADDRESS_TEXT_SIZE` is enough for `capacity`.
///
/// Ownership: borrows its arguments.
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_address_format(
    address: *const nw_address_t,
    text: *mut c_char,
    capacity: usize,
) -> nw_result_t {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe { give_text(&input(address, "address")?.decode()?.to_string(), text, capacity, ptr::null_mut()) })
}

/// Reads an address from text. Spaces, line ends and quotes around it are ignored.
///
/// Ownership: borrows its arguments.
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_address_parse(text: *const c_char, address: *mut nw_address_t) -> nw_result_t {
    // SAFETY: the header's rules for pointers.
    guard(|| unsafe {
        output(address, "address")?.write(nw_address_t::of(&args::text(text, "text")?.parse()?));
        Ok(NW_OK)
    })
}
