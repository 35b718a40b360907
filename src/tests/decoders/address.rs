//! An address, as text and as bytes.

use std::net::IpAddr;

use proptest::{collection::vec, prelude::*, sample::Index, sample::select};

use super::{any_text, is_harmless};
use crate::{Address, ErrorKind, Result};

fn ip() -> impl Strategy<Value = IpAddr> {
    prop_oneof![3 => any::<[u8; 4]>().prop_map(IpAddr::from), 1 => any::<[u8; 16]>().prop_map(IpAddr::from)]
}

pub(super) fn address() -> impl Strategy<Value = Address> {
    (any::<([u8; 16], u16)>(), vec(ip(), ..12)).prop_map(|((secret, port), ips)| Address::new(secret, port, ips))
}

fn is_refused(result: &Result<Address>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidInput && is_harmless(&error.to_string()))
}

proptest! {
    #![proptest_config(super::cases(500))]

    #[test]
    fn an_address_reads_back_from_bytes_and_from_text(
        address in address(),
        before in select(&["", " ", "\u{feff}"][..]),
        after in select(&["", "\n", "\r\n"][..]),
    ) {
        prop_assert_eq!(&Address::from_bytes(&address.to_bytes()).unwrap(), &address);
        let text = format!("{before}{address}{after}");
        prop_assert_eq!(&text.parse::<Address>().unwrap(), &address);
        prop_assert_eq!(&text.to_uppercase().parse::<Address>().unwrap(), &address);
    }

    #[test]
    fn the_best_candidates_are_kept_in_order(ips in vec(ip(), 2..14)) {
        let address = Address::new([0; 16], 1, ips.clone());
        let mut given = ips.iter();
        prop_assert!(address.candidates().starts_with(&ips[..2]));
        prop_assert!(address.candidates().iter().all(|kept| given.any(|ip| ip == kept)));
    }

    #[test]
    fn an_address_with_one_byte_changed_is_refused(address in address(), at in ..Address::LEN, change in 1..=255u8) {
        let mut bytes = address.to_bytes();
        bytes[at] ^= change;
        prop_assert!(is_refused(&Address::from_bytes(&bytes)));
    }

    #[test]
    fn an_address_with_one_character_changed_is_refused(address in address(), at: Index, letter in b'a'..=b'z') {
        let mut text = address.to_string().into_bytes();
        let is_changed = std::mem::replace(at.get_mut(&mut text), letter) != letter;
        prop_assert_eq!(is_refused(&String::from_utf8(text).unwrap().parse()), is_changed);
    }

    #[test]
    fn an_address_that_is_cut_short_is_never_taken_for_another(address in address(), len: Index) {
        let (text, bytes) = (address.to_string(), address.to_bytes());
        prop_assert!(is_refused(&Address::from_bytes(&bytes[..len.index(bytes.len())])));
        // Only zeros may be lost. The check digits let one other cut in 65,536 through, so a port and secret must do.
        let result = text[..len.index(text.len())].parse();
        prop_assert!(is_refused(&result) || result.is_ok_and(|read| read.to_bytes()[..24] == bytes[..24]));
    }

    #[test]
    fn only_display_shows_the_secret(address in address()) {
        let text = address.to_string();
        let error = format!("{text}!").parse::<Address>().unwrap_err();
        let shown = format!("{address:?} {error:?}");
        let forms = [&text[17..40], &format!("{:?}", address.secret()), &data_encoding::HEXLOWER.encode(address.secret())];
        prop_assert!(!forms.iter().any(|form| shown.contains(form)), "{}", shown);
    }

    #[test]
    fn any_bytes_are_refused_or_read_exactly(mut bytes: [u8; 64], count in 0..20u8) {
        (bytes[0], bytes[1]) = (1, count);
        let result = Address::from_bytes(&bytes);
        prop_assert!(is_refused(&result) || result.is_ok_and(|address| address.to_bytes() == bytes));
    }

    #[test]
    fn any_text_is_refused(start in select(&["", "nw-", "nw-ae"][..]), rest in any_text(120)) {
        let text = format!("{start}{rest}");
        prop_assert!(is_refused(&text.parse()));
    }
}

/// The check is linear, so what it catches in one address it catches in all.
#[test]
fn every_change_of_one_byte_or_one_character_is_caught() {
    let address = Address::new([7; 16], 7000, [IpAddr::from([1; 4]); 10]);
    for (at, change) in (0..Address::LEN).flat_map(|at| (1..=255).map(move |change| (at, change))) {
        let mut bytes = address.to_bytes();
        bytes[at] ^= change;
        assert!(Address::from_bytes(&bytes).is_err(), "byte {at} changed by {change:#x}");
    }
    let text = address.to_string();
    for (at, digit) in (0..text.len()).flat_map(|at| ('a'..='z').chain('2'..='7').map(move |digit| (at, digit))) {
        let changed = format!("{}{digit}{}", &text[..at], &text[at + 1..]);
        assert!(changed == text || changed.parse::<Address>().is_err(), "character {at} changed to {digit}");
    }
}
