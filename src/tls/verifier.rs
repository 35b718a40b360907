//! Checking the other side's certificate. rustls does the work, and this adds to it or leaves the host name out.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible, RootCertStore,
    SignatureScheme,
    client::{
        VerifierBuilderError, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

use super::revocations::Revocations;

type Certificate<'a> = CertificateDer<'a>;
type Signed = Result<HandshakeSignatureValid, Error>;

/// As a verifier, it is a listener's.
#[derive(Debug)]
pub(super) struct Authorities {
    of_listeners: Arc<WebPkiServerVerifier>,
    of_diallers: Arc<dyn ClientCertVerifier>,
    revocations: Revocations,
}

impl Authorities {
    pub fn new(
        roots: RootCertStore,
        revocations: Revocations,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Self, VerifierBuilderError> {
        let roots = Arc::new(roots);
        let of_listeners = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone());
        let of_diallers = WebPkiClientVerifier::builder_with_provider(roots, provider.clone());
        // An authority that has no list has revoked nothing.
        Ok(Self {
            of_listeners: of_listeners.with_crls(revocations.encoded()).allow_unknown_revocation_status().build()?,
            of_diallers: of_diallers.with_crls(revocations.encoded()).allow_unknown_revocation_status().build()?,
            revocations,
        })
    }

    fn check_lists(&self, leaf: &Certificate<'_>, chain: &[Certificate<'_>]) -> Result<(), Error> {
        let is_revoked = self.revocations.lists(leaf) || chain.iter().any(|it| self.revocations.lists(it));
        if is_revoked { Err(CertificateError::Revoked.into()) } else { Ok(()) }
    }
}

impl ClientCertVerifier for Authorities {
    fn verify_client_cert(
        &self,
        leaf: &Certificate<'_>,
        chain: &[Certificate<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let verified = self.of_diallers.verify_client_cert(leaf, chain, now)?;
        self.check_lists(leaf, chain).map(|()| verified)
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &Certificate<'_>, _: &DigitallySignedStruct) -> Signed {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(&self, message: &[u8], leaf: &Certificate<'_>, proof: &DigitallySignedStruct) -> Signed {
        self.of_diallers.verify_tls13_signature(message, leaf, proof)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.of_diallers.supported_verify_schemes()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }
}

/// What a dialler wants of a listener.
#[derive(Debug)]
pub(super) enum Wanted {
    /// A bare key, and any will do.
    AnyKey(WebPkiSupportedAlgorithms),
    /// For a listener that is known by a secret.
    AnyName(Arc<Authorities>),
    DialledName(Arc<Authorities>),
}

impl ServerCertVerifier for Wanted {
    fn verify_server_cert(
        &self,
        leaf: &Certificate<'_>,
        chain: &[Certificate<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Self::AnyName(authorities) | Self::DialledName(authorities) = self {
            match (self, authorities.of_listeners.verify_server_cert(leaf, chain, name, ocsp, now)) {
                // rustls checks the name last. The tests of each other fault hold it to that.
                (Self::AnyName(_), Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. }))) => {
                }
                (_, outcome) => _ = outcome?,
            }
            authorities.check_lists(leaf, chain)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &Certificate<'_>, _: &DigitallySignedStruct) -> Signed {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(&self, message: &[u8], leaf: &Certificate<'_>, proof: &DigitallySignedStruct) -> Signed {
        match self {
            Self::AnyKey(known) => verify_tls13_signature_with_raw_key(message, &leaf.as_ref().into(), proof, known),
            Self::AnyName(it) | Self::DialledName(it) => it.of_listeners.verify_tls13_signature(message, leaf, proof),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        match self {
            Self::AnyKey(known) => known.supported_schemes(),
            Self::AnyName(it) | Self::DialledName(it) => it.of_listeners.supported_verify_schemes(),
        }
    }

    fn requires_raw_public_keys(&self) -> bool {
        matches!(self, Self::AnyKey(_))
    }
}
