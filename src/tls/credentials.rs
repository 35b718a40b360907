//! What an endpoint shows in TLS, and whom it believes.

use std::{
    fmt::Display,
    net::{IpAddr, Ipv4Addr},
    os::unix::fs::MetadataExt,
    sync::{Arc, Mutex},
};

use ring::{rand::SystemRandom, signature::Ed25519KeyPair};
use rustls::{
    ClientConfig, ClientConnection, ServerConfig, ServerConnection,
    client::Resumption,
    crypto::CryptoProvider,
    pki_types::{PrivateKeyDer, ServerName},
    server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage},
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};

use super::{
    Session, files, names,
    verifier::{Authorities, Wanted},
};
use crate::{
    Config, Error, ErrorKind, Result,
    config::TlsFiles,
    lock::lock,
    log::{first_time, log, printable},
};

pub(crate) struct Credentials {
    files: TlsFiles,
    loaded: Mutex<(Stamps, Arc<Roles>)>,
}

/// For each file, what changes when it is written or replaced.
type Stamps = Vec<Option<(u64, u64, i64, i64)>>;

struct Roles {
    listener: Arc<ServerConfig>,
    /// For a listener that is known by a secret.
    dialler: Arc<ClientConfig>,
    /// For one whose certificate must have the name that was dialled. It is absent without certificates.
    dialler_by_name: Option<Arc<ClientConfig>>,
    own_name: Option<String>,
}

impl Credentials {
    pub fn load(config: &Config) -> Result<Self> {
        let files = config.tls.clone();
        let stamps = stamps(&files);
        let roles = if files.is_any_set() { Roles::certified(&files) } else { Roles::anonymous() }?;
        Ok(Self { files, loaded: Mutex::new((stamps, Arc::new(roles))) })
    }

    pub fn own_name(&self) -> Option<String> {
        lock(&self.loaded).1.own_name.clone()
    }

    /// With certificates, the listener's must be valid for `host`. An error is worded to follow the listener's name.
    pub fn dial(&self, host: Option<&str>) -> Result<Session, String> {
        let roles = self.roles();
        let (config, name) = match roles.dialler_by_name.as_ref().zip(host) {
            Some((config, host)) => {
                let name = ServerName::try_from(host.split('%').next().unwrap_or(host).to_owned());
                (config, name.map_err(|_| format!("cannot have a certificate for the name {}", printable(host)))?)
            }
            None => (&roles.dialler, IpAddr::from(Ipv4Addr::UNSPECIFIED).into()),
        };
        ClientConnection::new(config.clone(), name).map(Session::new).map_err(cannot_start)
    }

    pub fn accept(&self) -> Result<Session, String> {
        ServerConnection::new(self.roles().listener.clone()).map(Session::new).map_err(cannot_start)
    }

    /// Reads the files again if one has changed, so that a service need not restart to renew or revoke a certificate.
    fn roles(&self) -> Arc<Roles> {
        let (mut loaded, now) = (lock(&self.loaded), stamps(&self.files));
        if now != loaded.0 {
            match Roles::certified(&self.files) {
                Ok(roles) => *loaded = (now, Arc::new(roles)),
                Err(error) => {
                    // A fault of the system's may pass with no change to the file.
                    let may_pass = error.raw_os_error().is_some();
                    if !may_pass || first_time(&error.to_string()) {
                        log!(WARN, "the certificates stay as they were, although a file has changed: {error}");
                    }
                    if !may_pass {
                        loaded.0 = now;
                    }
                }
            }
        }
        loaded.1.clone()
    }
}

fn stamps(files: &TlsFiles) -> Stamps {
    let found = files.paths().map(|path| path.metadata().ok());
    found.map(|file| file.map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))).collect()
}

/// It is deprecated for its lack of a post-quantum key exchange. `docs/design.md` says why it is used all the same.
#[allow(deprecated)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn cannot_start(error: rustls::Error) -> String {
    format!("could not be served, as TLS cannot start here: {error}")
}

fn unusable(error: impl Display) -> Error {
    Error::new(ErrorKind::System, format!("cannot prepare for TLS: {error}"))
}

impl Roles {
    fn anonymous() -> Result<Self> {
        let provider = provider();
        let key = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).map_err(|_| unusable("no random numbers"))?;
        let key = PrivateKeyDer::Pkcs8(key.as_ref().to_vec().into());
        let key = provider.key_provider.load_private_key(key).map_err(unusable)?;
        let public = key.public_key().ok_or_else(|| unusable("no public key"))?.to_vec();
        let own = AlwaysResolvesServerRawPublicKeys::new(Arc::new(CertifiedKey::new(vec![public.into()], key)));
        let listener = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[&TLS13]);
        let any_key = Wanted::AnyKey(provider.signature_verification_algorithms);
        Ok(Self {
            listener: without_resumption(
                listener.map_err(unusable)?.with_no_client_auth().with_cert_resolver(Arc::new(own)),
            ),
            dialler: dialler(&provider, any_key, None)?,
            dialler_by_name: None,
            own_name: None,
        })
    }

    fn certified(files: &TlsFiles) -> Result<Self> {
        let provider = provider();
        let files::Contents { own, roots, revocations } = files::read(files, &provider)?;
        let (own_name, own) = (names::of(&own.cert[0]), Arc::new(own.into()));
        let authorities = Arc::new(Authorities::new(roots, revocations, &provider).map_err(unusable)?);
        let listener = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[&TLS13]);
        let listener = listener.map_err(unusable)?.with_client_cert_verifier(authorities.clone());
        Ok(Self {
            dialler: dialler(&provider, Wanted::AnyName(authorities.clone()), Some(&own))?,
            dialler_by_name: Some(dialler(&provider, Wanted::DialledName(authorities), Some(&own))?),
            listener: without_resumption(listener.with_cert_resolver(own)),
            own_name,
        })
    }
}

/// A resumed session would not check the certificate again.
fn without_resumption(mut config: ServerConfig) -> Arc<ServerConfig> {
    (config.send_tls13_tickets, config.session_storage) = (0, Arc::new(NoServerSessionStorage {}));
    Arc::new(config)
}

fn dialler(
    provider: &Arc<CryptoProvider>,
    wanted: Wanted,
    own: Option<&Arc<SingleCertAndKey>>,
) -> Result<Arc<ClientConfig>> {
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[&TLS13]);
    let builder = builder.map_err(unusable)?.dangerous().with_custom_certificate_verifier(Arc::new(wanted));
    let mut config = match own {
        Some(own) => builder.with_client_cert_resolver(own.clone()),
        None => builder.with_no_client_auth(),
    };
    // The listener's name would travel in clear text.
    (config.enable_sni, config.resumption) = (false, Resumption::disabled());
    Ok(Arc::new(config))
}
