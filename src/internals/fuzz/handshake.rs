//! Set-up messages, and who gets in.

use super::{assert_printable, input::Input};
use crate::{
    address::{Identity, Secret},
    proto::handshake::{Admission, Rejection, Role, Transcript},
    wire::setup::{Intro, NEWEST_VERSION, OLDEST_VERSION, PREFIX_LEN, SegmentOffer, Setup, Ticket},
};

const SECRET: Secret = *b"a secret of 16 b";
const KEY: &[u8] = b"the job's key";

/// Decodes the input as each kind of message, offers any `Hello` to every kind of listener, and alters a proof.
pub fn handshake(bytes: &[u8]) {
    check_message(bytes);
    let input = &mut Input(bytes);
    let (kind, alteration) = (input.below(13) as u8, input.array());
    let body = input.take(u16::MAX.into());
    let magic = &Setup::Accept.encode()[..4];
    check_message(&[magic, &[kind, 0], &(body.len() as u16).to_le_bytes(), body].concat());
    if let Some(intro) = Intro::decode(body) {
        assert_printable(format_args!("{} {}", intro.profile, intro.boot_id));
        intro.refusals.iter().for_each(assert_printable);
        check_proof(&intro, alteration);
    }
    if let Some(offer) = SegmentOffer::decode(body) {
        assert_printable(offer.directory + &offer.name);
    }
}

fn check_message(bytes: &[u8]) {
    let Some(message) = Setup::decode(bytes) else { return };
    let again = Setup::decode(&message.encode()).expect("what was decoded can be passed on");
    match &message {
        // Escapes may lengthen text until it is cut.
        Setup::Reject { reason, .. } => return assert_printable(reason),
        Setup::Refuse(refusal) => return assert_printable(refusal),
        &Setup::Hello { oldest, newest, ticket, .. } => {
            [ticket, Ticket::Secret(Identity::of(&SECRET)), Ticket::Session(Identity::of(&SECRET))]
                .into_iter()
                .for_each(|it| check_admission(oldest, newest, it));
        }
        _ => assert_eq!(Transcript::new(KEY, b"hello", b"challenge").verify(Role::Dialler, &message), None),
    }
    assert_eq!(again, message);
}

fn check_admission(oldest: u8, newest: u8, ticket: Ticket) {
    for settings in 0..32 {
        let [has_key, has_known_port, is_own_user, is_certified] = [1, 2, 4, 8].map(|bit| settings & bit != 0);
        let session_key = (settings & 16 != 0).then_some(&[7; 32]);
        let admission =
            Admission { secret: &SECRET, key: has_key.then_some(KEY), has_known_port, is_certified, session_key };
        match admission.admit((oldest, newest), ticket, is_own_user) {
            Ok((version, key)) => {
                assert!((oldest..=newest).contains(&version) && (OLDEST_VERSION..=NEWEST_VERSION).contains(&version));
                let needs_no_secret = (is_certified || is_own_user && has_known_port) && !has_key;
                let is_right = match ticket {
                    Ticket::Session(_) => session_key.is_some_and(|it| key == it),
                    _ => key == SECRET || (key == KEY && has_key) || needs_no_secret,
                };
                assert!(is_right, "a stranger could get in");
            }
            Err(Rejection(_, reason)) => assert_printable(reason),
        }
    }
}

/// Changing any byte of a proof's body makes it worthless.
fn check_proof(intro: &Intro, [low, high, change]: [u8; 3]) {
    let transcript = Transcript::new(KEY, b"hello", b"challenge");
    let proof = transcript.prove(Role::Dialler, intro);
    assert!(transcript.verify(Role::Dialler, &proof).is_some());
    let mut bytes = proof.encode();
    let body = &mut bytes[PREFIX_LEN..];
    body[usize::from(u16::from_le_bytes([low, high])) % body.len()] ^= change.max(1);
    assert_eq!(Setup::decode(&bytes).and_then(|altered| transcript.verify(Role::Dialler, &altered)), None);
}
