//! Sessions of rustls alone, which believe anyone.

// These are ring's algorithms, as in the library.
#![allow(deprecated)]

use std::sync::Arc;

use ring::{rand::SystemRandom, signature::Ed25519KeyPair};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, Error, ServerConfig, ServerConnection, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::ring::sign::any_eddsa_type,
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::AlwaysResolvesServerRawPublicKeys,
    sign::CertifiedKey,
};

pub fn as_listener() -> ServerConnection {
    let key = any_eddsa_type(&Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).unwrap().as_ref().into()).unwrap();
    let own = CertifiedKey::new(vec![key.public_key().unwrap().to_vec().into()], key);
    let own = Arc::new(AlwaysResolvesServerRawPublicKeys::new(own.into()));
    ServerConnection::new(ServerConfig::builder().with_no_client_auth().with_cert_resolver(own).into()).unwrap()
}

pub fn as_dialler() -> ClientConnection {
    let config = ClientConfig::builder().dangerous().with_custom_certificate_verifier(Arc::new(Credulous));
    ClientConnection::new(config.with_no_client_auth().into(), "anyone".try_into().unwrap()).unwrap()
}

#[derive(Debug)]
struct Credulous;

type Der<'a> = CertificateDer<'a>;
type Verdict = Result<HandshakeSignatureValid, Error>;

impl ServerCertVerifier for Credulous {
    fn verify_server_cert(
        &self,
        _: &Der,
        _: &[Der],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &Der, _: &DigitallySignedStruct) -> Verdict {
        Err(Error::HandshakeNotComplete)
    }

    fn verify_tls13_signature(&self, _: &[u8], _: &Der, _: &DigitallySignedStruct) -> Verdict {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
