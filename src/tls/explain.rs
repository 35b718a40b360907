//! What went wrong in TLS, and what to change.

use rustls::{AlertDescription as Alert, CertificateError as Bad, Error, pki_types::UnixTime};

use crate::log::printable;

const FOR_BOTH: &str = "A listener's needs the extended key usage serverAuth, and a dialler's clientAuth";
const FOR_A_CHAIN: &str =
    "If an intermediate authority has, its certificate must be in the holder's NEARWIRE_TLS_CERT too";
const SIGNATURES: &str = "An authority must sign with RSA in PKCS #1 and SHA-2, with ECDSA on P-256 or P-384 and SHA-256 \
                          or SHA-384, or with Ed25519";
pub(super) const FOR_VERSION_3: &str =
    "Issue it again with an extension such as subjectAltName, which makes it version 3";

/// Worded to follow the other side's name.
pub(super) fn failure(error: &Error) -> String {
    match error {
        Error::InvalidCertificate(fault) => format!("has a certificate {}", certificate(fault)),
        Error::AlertReceived(alert) => refusal(*alert),
        Error::NoCertificatesPresented => "has shown no certificate".into(),
        Error::InvalidCertRevocationList(fault) => format!(
            "has a certificate that cannot be checked, as its authority has not signed the list in NEARWIRE_TLS_CRL, \
             or may not: {fault:?}"
        ),
        Error::DecryptError | Error::InvalidMessage(_) | Error::PeerSentOversizedRecord => {
            "sent bytes that fail TLS's check: something on the way has altered, repeated or dropped some".into()
        }
        error => format!("broke the rules of TLS: {}", printable(&error.to_string())),
    }
}

fn certificate(fault: &Bad) -> String {
    match fault {
        Bad::ExpiredContext { time, not_after } => {
            format!("that expired {} ago. Renew it, or check this node's clock", between(*not_after, *time))
        }
        Bad::NotValidYetContext { time, not_before } => {
            format!("that is not valid for another {}. Check this node's clock", between(*time, *not_before))
        }
        Bad::Revoked => "that NEARWIRE_TLS_CRL has revoked".into(),
        Bad::UnknownIssuer => format!("that no authority in NEARWIRE_TLS_CA has issued. {FOR_A_CHAIN}"),
        Bad::BadSignature => "that no authority in NEARWIRE_TLS_CA has signed, though one has its issuer's name. Or \
                              NEARWIRE_TLS_CRL has a list from another authority of that name"
            .into(),
        Bad::NotValidForNameContext { expected, presented } => format!(
            "that is not valid for the name {}: its subjectAltName has {}. Dial it by one of its names, or add this one",
            expected.to_str(),
            if presented.is_empty() { "none".into() } else { printable(&presented.join(", ").replace('"', "")) }
        ),
        Bad::InvalidPurpose | Bad::InvalidPurposeContext { .. } => format!("that is for another purpose. {FOR_BOTH}"),
        Bad::Other(other) => match other.0.downcast_ref() {
            Some(webpki::Error::CaUsedAsEndEntity) => "that is an authority's. Have the authority issue it one".into(),
            Some(webpki::Error::UnsupportedCertVersion) => format!("of X.509 version 1. {FOR_VERSION_3}"),
            _ => format!("that is not valid: {}", printable(&other.to_string())),
        },
        Bad::UnsupportedSignatureAlgorithmContext { .. }
        | Bad::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            format!("whose signature is of a kind that is not accepted. {SIGNATURES}")
        }
        fault => format!("that is not valid: {}", printable(&fault.to_string())),
    }
}

fn refusal(alert: Alert) -> String {
    let why = match alert {
        Alert::CertificateExpired => "it has expired or is not yet valid. Renew it, or check both nodes' clocks".into(),
        Alert::CertificateRevoked => "it has been revoked".into(),
        Alert::UnknownCA => format!("no authority in the peer's NEARWIRE_TLS_CA has issued it. {FOR_A_CHAIN}"),
        Alert::DecryptError => {
            format!("no authority of the peer's has signed it in a way that is accepted. {SIGNATURES}")
        }
        Alert::UnsupportedCertificate => format!("it is for another purpose. {FOR_BOTH}"),
        Alert::BadCertificate => "it is not valid for the name that was dialled, or is malformed".into(),
        Alert::CertificateUnknown => "it is not valid, as an authority's own is not. The peer's log says why".into(),
        Alert::BadRecordMac => return "got bytes that something on the way had altered".into(),
        alert => return format!("ended TLS with the alert {alert:?}"),
    };
    format!("refused this endpoint's certificate: {why}")
}

fn between(earlier: UnixTime, later: UnixTime) -> String {
    match later.as_secs().saturating_sub(earlier.as_secs()) {
        seconds @ ..7_200 => format!("{} min", seconds.div_ceil(60)),
        seconds @ ..172_800 => format!("{} hours", seconds / 3_600),
        seconds => format!("{} days", seconds / 86_400),
    }
}
