//! What nearwire itself reads of TLS: where records end, and the name in a certificate.

use super::{assert_printable, input::Input};
use crate::tls::{names, records::Records};

/// Records are found in the same places however the bytes are cut, and a name has no control character.
pub fn tls(bytes: &[u8]) {
    names::of(&bytes.into()).into_iter().for_each(assert_printable);
    names::common_name(bytes);
    let input = &mut Input(bytes);
    let (are_encrypted, step) = (input.flag(), 1 + input.size());
    let (mut at_once, mut by_steps, mut passed) = (Records::default(), Records::default(), 0);
    for piece in input.0.chunks(step) {
        let len = by_steps.pass(piece, are_encrypted);
        passed += len;
        assert!(by_steps.wanted() > 0);
        if len < piece.len() {
            break;
        }
    }
    assert_eq!((at_once.pass(input.0, are_encrypted), at_once.wanted()), (passed, by_steps.wanted()));
}
