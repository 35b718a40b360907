//! Who gets in, and how each side proves itself to the other.
//!
//! The dialler sends `Hello` and the listener `Challenge`, each with an identity and a fresh nonce. Then the dialler
//! sends its `Proof`, and only after checking that does the listener send its own.

use hmac::{Hmac, Mac as _};
use sha2::Sha256;

use crate::{
    address::{Identity, Secret},
    wire::setup::{Intro, NEWEST_VERSION, OLDEST_VERSION, Setup, Ticket, Verdict},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Dialler,
    Listener,
}

/// A listener's reason to turn a dialler away, worded to follow the listener's name.
pub(crate) struct Rejection(pub Verdict, pub String);

/// What a listener accepts.
pub(crate) struct Admission<'a> {
    pub secret: &'a Secret,
    pub key: Option<&'a [u8]>,
    /// Whether the listener was told which port to use, and so expects diallers that have no address.
    pub has_known_port: bool,
}

impl<'a> Admission<'a> {
    /// The version to speak, and what both proofs are keyed with. `is_own_user` is the kernel's word on the dialler.
    pub fn admit(&self, versions: (u8, u8), ticket: Ticket, is_own_user: bool) -> Result<(u8, &'a [u8]), Rejection> {
        let refuse = |reason: &str| Err(Rejection(Verdict::Refused, reason.into()));
        let (oldest, newest) = versions;
        let version = newest.min(NEWEST_VERSION);
        if version < oldest.max(OLDEST_VERSION) {
            return refuse(&format!(
                "speaks wire versions {OLDEST_VERSION} to {NEWEST_VERSION}, and the dialler {oldest} to {newest}. \
                 Upgrade the older nearwire"
            ));
        }
        match (ticket, self.key) {
            (Ticket::Secret(target), _) if target == Identity::of(self.secret) => Ok((version, self.secret)),
            (Ticket::Secret(_), _) => Err(Rejection(Verdict::NotHere, "is another endpoint".into())),
            (Ticket::Key, Some(key)) => Ok((version, key)),
            (Ticket::Key, None) => refuse("has no job key. Set the same NEARWIRE_KEY on both sides"),
            (Ticket::SameUser, None) if self.has_known_port && is_own_user => Ok((version, &[])),
            (Ticket::SameUser, None) => refuse(
                "has no job key, so it lets in only its own user on its own node. Set the same NEARWIRE_KEY on both sides",
            ),
            (Ticket::SameUser, Some(_)) => refuse("needs its job key. Set the same NEARWIRE_KEY on both sides"),
            (Ticket::Unknown(_), _) => refuse("does not know the dialler's kind of proof. Upgrade the older nearwire"),
        }
    }
}

/// Binds proofs to one connection: both nonces, both identities and the versions, as the bytes that were sent.
pub(crate) struct Transcript(Hmac<Sha256>);

impl Transcript {
    pub fn new(key: &[u8], hello: &[u8], challenge: &[u8]) -> Self {
        let mac = Hmac::new_from_slice(key).expect("HMAC takes a key of any length");
        Self(mac.chain_update(hello).chain_update(challenge))
    }

    fn mac(&self, role: Role, intro: &[u8]) -> Hmac<Sha256> {
        self.0.clone().chain_update([role as u8]).chain_update(intro)
    }

    pub fn prove(&self, role: Role, intro: &Intro) -> Setup {
        let intro = intro.encode();
        Setup::Proof { mac: self.mac(role, &intro).finalize().into_bytes().into(), intro }
    }

    /// The sender's introduction, if `message` is a valid proof by the side with that role.
    pub fn verify(&self, role: Role, message: &Setup) -> Option<Intro> {
        let Setup::Proof { mac, intro } = message else { return None };
        self.mac(role, intro).verify_slice(mac).ok()?;
        Intro::decode(intro)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_holds_for_one_key_one_connection_and_one_role() {
        let intro = Intro { transports: 5, ..Intro::default() };
        let proof = Transcript::new(b"key", b"hello", b"challenge").prove(Role::Dialler, &intro);
        let verify = |key, challenge, role| Transcript::new(key, b"hello", challenge).verify(role, &proof);
        assert_eq!(verify(b"key", b"challenge", Role::Dialler), Some(intro));
        assert_eq!(verify(b"kez", b"challenge", Role::Dialler), None);
        assert_eq!(verify(b"key", b"challengf", Role::Dialler), None);
        assert_eq!(verify(b"key", b"challenge", Role::Listener), None);
    }
}
