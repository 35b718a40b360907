//! Addresses, as text and as bytes.

use std::net::IpAddr;

use super::{assert_printable, input::Input};
use crate::{Address, ErrorKind, Result};

/// Reads the input as text and as bytes. As few such inputs pass the check digits, also builds an address and edits it.
pub fn address(bytes: &[u8]) {
    check(String::from_utf8_lossy(bytes).parse());
    check(Address::from_bytes(bytes));

    let input = &mut Input(bytes);
    let (secret, port) = (input.array(), u16::from_le_bytes(input.array()));
    let candidates = (0..input.below(12)).map(|_| match input.flag() {
        true => IpAddr::from(input.array::<16>()),
        false => IpAddr::from(input.array::<4>()),
    });
    let address = Address::new(secret, port, candidates);
    check(Ok(address.clone()));

    let mut text = address.to_string().into_bytes();
    let start = input.below(text.len());
    let end = start + input.below(text.len() - start + 1);
    text.splice(start..end, input.bytes().iter().copied());
    check(String::from_utf8_lossy(&text).parse());
}

fn check(parsed: Result<Address>) {
    match parsed {
        Ok(address) => {
            assert_eq!(Address::from_bytes(&address.to_bytes()).unwrap(), address);
            for text in [address.to_string(), format!(" {address}\r\n").to_uppercase()] {
                assert_eq!(text.parse::<Address>().unwrap(), address);
            }
        }
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert_printable(error);
        }
    }
}
