//! The PEM files that the settings name. Each error says which setting, which file, and what is wrong with it.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use rustls::{
    RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use webpki::EndEntityCert;

use super::{explain::FOR_VERSION_3, names::common_name, revocations::Revocations};
use crate::{Error, Result, config::TlsFiles, log::printable};

const LONGEST_FILE: u64 = 64 << 20;

pub(super) struct Contents {
    pub own: CertifiedKey,
    pub roots: RootCertStore,
    pub revocations: Revocations,
}

pub(super) fn read(files: &TlsFiles, provider: &CryptoProvider) -> Result<Contents> {
    let (Some(certificate), Some(authority)) = (&files.cert, &files.ca) else {
        return Err(Error::invalid("certificates need both NEARWIRE_TLS_CERT and NEARWIRE_TLS_CA"));
    };
    let certificate = Pem::read("NEARWIRE_TLS_CERT", certificate)?;
    let key = files.key.as_deref().map(|key| Pem::read("NEARWIRE_TLS_KEY", key)).transpose()?;
    let own = own_chain(&certificate, key.as_ref(), provider)?;
    let authority = Pem::read("NEARWIRE_TLS_CA", authority)?;
    let roots_of = |certificates: Vec<CertificateDer<'_>>| {
        certificates.into_iter().try_fold(RootCertStore::empty(), |mut roots, it| match roots.add(it) {
            Ok(()) => Ok(roots),
            Err(error) => Err(authority.fault(&format!("has a bad certificate: {error}"))),
        })
    };
    let mut trusted = authority.all("certificate")?;
    let revocations = match &files.crl {
        Some(path) => revocations(&Pem::read("NEARWIRE_TLS_CRL", path)?, &roots_of(trusted.clone())?, &own)?,
        None => Revocations::default(),
    };
    trusted.retain(|it| !revocations.lists(it));
    if trusted.is_empty() {
        return Err(authority.fault("has only authorities that NEARWIRE_TLS_CRL has revoked"));
    }
    Ok(Contents { own, roots: roots_of(trusted)?, revocations })
}

/// The certificates may come in any order. The key tells which is this endpoint's.
fn own_chain(certificates: &Pem, key_file: Option<&Pem>, provider: &CryptoProvider) -> Result<CertifiedKey> {
    let mut chain: Vec<CertificateDer<'_>> = certificates.all("certificate")?;
    let keys = key_file.unwrap_or(certificates);
    if ["-----BEGIN ENCRYPTED", "Proc-Type: 4,ENCRYPTED"].iter().any(|mark| keys.text.contains(mark)) {
        return Err(keys.fault("has a key that needs a passphrase. `openssl pkey -in FILE` writes it without one"));
    }
    let wanted = if key_file.is_some() { "private key" } else { "private key, and NEARWIRE_TLS_KEY is not set" };
    let [key] = <[PrivateKeyDer<'_>; 1]>::try_from(keys.all(wanted)?).map_err(|_| keys.fault("has several keys"))?;
    let key = provider.key_provider.load_private_key(key).map_err(|_| {
        keys.fault(
            "has a key that is damaged, or is not RSA of 2,048 to 4,096 bits, ECDSA on P-256 or P-384, or Ed25519",
        )
    })?;
    let holds_key = |it: &CertificateDer<'_>| {
        EndEntityCert::try_from(it).map(|it| Some(it.subject_public_key_info()) == key.public_key())
    };
    let Some(own) = chain.iter().position(|it| holds_key(it) == Ok(true)) else {
        return Err(certificates.fault(&match holds_key(&chain[0]) {
            Ok(_) => format!("has no certificate for the key in {}", printable(&keys.path.to_string_lossy())),
            Err(webpki::Error::UnsupportedCertVersion) => {
                format!("has a certificate of X.509 version 1. {FOR_VERSION_3}")
            }
            Err(error) => format!("has a bad certificate: {error}"),
        }));
    };
    chain[..=own].rotate_right(1);
    Ok(CertifiedKey::new(chain, key))
}

/// A list from an issuer that is not known would shut nobody out, so it is taken for the wrong file.
fn revocations(file: &Pem, roots: &RootCertStore, own: &CertifiedKey) -> Result<Revocations> {
    let revocations = Revocations::parse(file.all("revocation list")?).map_err(|error| {
        file.fault(&format!(
            "has a list that cannot be used ({error}). It must be a full list of version 2, which `openssl ca -gencrl` \
             writes if its configuration names a `crlnumber` file"
        ))
    })?;
    let own_issuers = own.cert.iter().filter_map(|it| Some(EndEntityCert::try_from(it).ok()?.issuer().to_vec()));
    let known = Vec::from_iter(roots.roots.iter().map(|root| root.subject.to_vec()).chain(own_issuers));
    if let Some(unknown) = revocations.issuers().find(|issuer| !known.iter().any(|it| it == issuer)) {
        let name = printable(&common_name(unknown).unwrap_or_default());
        return Err(file.fault(&format!("has a list from \"{name}\", whose certificate is not in NEARWIRE_TLS_CA")));
    }
    Ok(revocations)
}

struct Pem {
    setting: &'static str,
    path: PathBuf,
    text: String,
}

impl Pem {
    fn read(setting: &'static str, path: &Path) -> Result<Self> {
        let (mut file, mut bytes) = (Self { setting, path: path.into(), text: String::new() }, Vec::new());
        // A pipe could not be read again, and opening one may block.
        if path.metadata().is_ok_and(|it| !it.is_file()) {
            return Err(file.fault("is not a regular file"));
        }
        File::open(path)
            .and_then(|it| it.take(LONGEST_FILE + 1).read_to_end(&mut bytes))
            .map_err(|error| file.fault(&format!("cannot be read: {error}")).caused_by(&error))?;
        if bytes.len() as u64 > LONGEST_FILE {
            return Err(file.fault("is longer than 64 MiB"));
        }
        // PEM is ASCII, so this drops a byte order mark and the padding of UTF-16.
        let text: String = bytes.into_iter().filter(|byte| (1..128).contains(byte)).map(char::from).collect();
        // The parser wants each marker on a line of its own, where pasting or `cat` may not have left it.
        let text =
            text.replace("-----BEGIN", "\n-----BEGIN").replace("-----END", "\n-----END").replace("----- ", "-----\n");
        file.text = text.split(['\r', '\n']).flat_map(|line| [line.trim(), "\n"]).collect();
        Ok(file)
    }

    /// At least one. Sections of other kinds are passed over.
    fn all<T: PemObject>(&self, wanted: &str) -> Result<Vec<T>> {
        let found: Vec<T> = T::pem_slice_iter(self.text.as_bytes())
            .collect::<Result<_, _>>()
            .map_err(|_| self.fault("is cut short or damaged"))?;
        let label = self.text.lines().find_map(|line| line.strip_prefix("-----BEGIN ")?.strip_suffix("-----"));
        match label {
            _ if !found.is_empty() => Ok(found),
            Some(label) => Err(self.fault(&format!("has no {wanted}. Its first section is {}", printable(label)))),
            None => Err(self.fault("is not PEM, as no line says -----BEGIN. `openssl` converts DER and PKCS #12")),
        }
    }

    fn fault(&self, what: &str) -> Error {
        Error::invalid(format!("{} names {}, which {what}", self.setting, printable(&self.path.to_string_lossy())))
    }
}
