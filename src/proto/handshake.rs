//! Who gets in, and how each side proves itself to the other.
//!
//! The dialler sends `Hello` and the listener `Challenge`, each with an identity and a fresh nonce. Then the dialler
//! sends its `Proof`, and only after checking that does the listener send its own.
//!
//! Within TLS, the proofs also cover that session's *binding*, so they are of no use to someone who stands between two
//! sessions. Each nonce is then a first proof, which keeps such a one from learning the dialler's introduction.

use hmac::{Hmac, Mac as _};
use sha2::Sha256;

use crate::{
    address::{Identity, Secret},
    wire::setup::{Intro, NEWEST_VERSION, Nonce, OLDEST_VERSION, Setup, Ticket, Verdict},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Dialler,
    Listener,
}

/// What two endpoints prove to resume their link. It is never sent.
pub(crate) type SessionKey = [u8; 32];

/// A listener's reason to turn a dialler away, worded to follow the listener's name.
pub(crate) struct Rejection(pub Verdict, pub String);

/// The reason for [`Verdict::Forgotten`].
pub(crate) const FORGOTTEN: &str = "has given the link up";

/// What a connection must have before the handshake. Both sides must want the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protection {
    None,
    Encrypted,
    Certified,
}

impl Protection {
    /// The ticket with which a dialler asks for it.
    pub fn ticket(self) -> Option<Ticket> {
        match self {
            Self::None => None,
            Self::Encrypted => Some(Ticket::Encryption),
            Self::Certified => Some(Ticket::Certificate),
        }
    }

    /// `ticket` is that of a connection's first message.
    pub fn admit(self, ticket: Ticket) -> Result<(), Rejection> {
        let asked = [Self::Encrypted, Self::Certified].into_iter().find(|it| it.ticket() == Some(ticket));
        let reason = match (self, asked.unwrap_or(Self::None)) {
            (needed, asked) if needed == asked => return Ok(()),
            (Self::Certified, _) => {
                "takes only peers that prove a name. Give the dialler NEARWIRE_TLS_CERT, NEARWIRE_TLS_KEY and \
                 NEARWIRE_TLS_CA, and upgrade a nearwire that lacks those"
            }
            (_, Self::Certified) => {
                "has no certificate. Give it NEARWIRE_TLS_CERT, NEARWIRE_TLS_KEY and NEARWIRE_TLS_CA"
            }
            (Self::Encrypted, _) => {
                "takes only encrypted connections. Set NEARWIRE_ENCRYPT=on on both sides, and upgrade a nearwire that \
                 lacks that"
            }
            (Self::None, _) => "does not encrypt. Set NEARWIRE_ENCRYPT=on on both sides",
        };
        Err(Rejection(Verdict::Refused, reason.into()))
    }
}

/// What a listener accepts.
pub(crate) struct Admission<'a> {
    pub secret: &'a Secret,
    pub key: Option<&'a [u8]>,
    /// Whether the listener was told which port to use, and so expects diallers that have no address.
    pub has_known_port: bool,
    /// Whether TLS has checked the dialler's certificate.
    pub is_certified: bool,
    /// Of the session that this endpoint has with the dialler's identity.
    pub session_key: Option<&'a SessionKey>,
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
            (Ticket::Session(target), _) if target == Identity::of(self.secret) => {
                let forgotten = || Rejection(Verdict::Forgotten, FORGOTTEN.into());
                self.session_key.map(|key| (version, &key[..])).ok_or_else(forgotten)
            }
            (Ticket::Secret(_) | Ticket::Session(_), _) => {
                Err(Rejection(Verdict::NotHere, "is another endpoint".into()))
            }
            (Ticket::Key, Some(key)) => Ok((version, key)),
            (Ticket::Key, None) => refuse("has no job key. Set the same NEARWIRE_KEY on both sides"),
            (Ticket::SameUser, None) if self.has_known_port && is_own_user => Ok((version, &[])),
            (Ticket::SameUser, None) => refuse(
                "has no job key, so it lets in only its own user on its own node. Set the same NEARWIRE_KEY on both sides",
            ),
            (Ticket::Certificate, None) if self.is_certified => Ok((version, &[])),
            (Ticket::SameUser | Ticket::Certificate, Some(_)) => {
                refuse("needs its job key. Set the same NEARWIRE_KEY on both sides")
            }
            _ => refuse("does not know the dialler's kind of proof. Upgrade the older nearwire"),
        }
    }
}

/// A secret of one TLS session.
#[derive(Clone, Copy)]
pub(crate) struct Binding(pub [u8; 32]);

impl Binding {
    /// The nonce by which a side shows that it has the key, and is at one end of this TLS session.
    pub fn nonce(self, key: &[u8], role: Role) -> Nonce {
        let mac = self.mac(key, role).finalize().into_bytes();
        std::array::from_fn(|at| mac[at])
    }

    pub fn is_shown_by(self, nonce: &Nonce, key: &[u8], role: Role) -> bool {
        self.mac(key, role).verify_truncated_left(nonce).is_ok()
    }

    fn mac(self, key: &[u8], role: Role) -> Hmac<Sha256> {
        keyed(key).chain_update(b"nearwire nonce").chain_update([role as u8]).chain_update(self.0)
    }
}

/// The secret that stands behind a seed which may be public.
pub(crate) fn secret_from(key: &[u8], seed: &Secret) -> Secret {
    let mac = keyed(key).chain_update(b"nearwire secret").chain_update(seed).finalize().into_bytes();
    std::array::from_fn(|at| mac[at])
}

fn keyed(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

/// Binds proofs to one connection: both nonces, both identities and the versions, as the bytes that were sent.
pub(crate) struct Transcript(Hmac<Sha256>);

impl Transcript {
    pub fn new(key: &[u8], hello: &[u8], challenge: &[u8]) -> Self {
        Self(keyed(key).chain_update(hello).chain_update(challenge))
    }

    pub fn within(self, session: Option<Binding>) -> Self {
        session.into_iter().fold(self, |Self(mac), Binding(secret)| Self(mac.chain_update(secret)))
    }

    /// Its label starts with no role, so it is no proof's MAC.
    pub fn session_key(&self) -> SessionKey {
        self.0.clone().chain_update(b"nearwire session").finalize().into_bytes().into()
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

    #[test]
    fn within_tls_a_proof_and_a_nonce_hold_for_one_session() {
        let (ours, other) = (Binding([1; 32]), Binding([2; 32]));
        let transcript = |session| Transcript::new(b"key", b"hello", b"challenge").within(session);
        let proof = transcript(Some(ours)).prove(Role::Dialler, &Intro::default());
        let holds =
            [Some(ours), Some(other), None].map(|session| transcript(session).verify(Role::Dialler, &proof).is_some());
        assert_eq!(holds, [true, false, false]);
        let nonce = ours.nonce(b"key", Role::Dialler);
        let tries = [
            (ours, b"key", Role::Dialler),
            (other, b"key", Role::Dialler),
            (ours, b"kez", Role::Dialler),
            (ours, b"key", Role::Listener),
        ];
        assert_eq!(
            tries.map(|(session, key, role)| session.is_shown_by(&nonce, key, role)),
            [true, false, false, false]
        );
    }
}
