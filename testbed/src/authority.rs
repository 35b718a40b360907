//! Certificates as OpenSSL makes them, in a folder that goes with the authority.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::{Spawn, skip};

/// The `openssl` command that prints a key on the curve P-256.
pub const P_256: &str = "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256";
/// The extension that lets a listener be dialled as `localhost`.
pub const LOCALHOST: &str = "subjectAltName=DNS:localhost";
/// The dates of a certificate that is valid now.
pub const A_DAY: &str = "-days 1";
const SETTINGS: &str = "[ca]\ndefault_ca=own\n[own]\ndatabase=index\nserial=serial\ncrlnumber=crlnumber\nnew_certs_dir=.\n\
                        certificate=ca.pem\nprivate_key=ca.key\ndefault_md=default\ndefault_crl_days=1\nunique_subject=no\n\
                        policy=any\n[any]\norganizationName=optional\ncommonName=optional\n";

/// A certificate authority. Dropping it removes all that it has issued.
pub struct Authority(PathBuf);

/// The files of one endpoint.
#[derive(Clone)]
pub struct Files {
    /// Its certificate.
    pub cert: PathBuf,
    /// Its private key.
    pub key: PathBuf,
    /// The authority that it trusts.
    pub ca: PathBuf,
}

impl Files {
    /// Names the files in the settings of a process.
    pub fn give_to(&self, spawn: Spawn) -> Spawn {
        spawn.env("NEARWIRE_TLS_CERT", &self.cert).env("NEARWIRE_TLS_KEY", &self.key).env("NEARWIRE_TLS_CA", &self.ca)
    }
}

impl Authority {
    /// Skips the test without OpenSSL.
    pub fn new(name: &str) -> Option<Self> {
        Command::new("openssl").arg("version").output().inspect_err(|_| skip("it needs openssl")).ok()?;
        let root = Self::empty();
        root.openssl(&format!("{P_256} -out ca.key"));
        root.openssl(&format!("req -x509 -key ca.key -subj /CN={name} -days 1 -out ca.pem"));
        Some(root)
    }

    fn empty() -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!("nearwire-authority-{}-{}", std::process::id(), MADE.fetch_add(1, Relaxed));
        let authority = Self(std::env::temp_dir().join(name));
        fs::create_dir_all(&authority.0).unwrap();
        for (name, text) in [("settings", SETTINGS), ("index", ""), ("serial", "01"), ("crlnumber", "01")] {
            authority.write(name, text);
        }
        authority
    }

    /// An authority whose certificate this one has signed.
    pub fn intermediate(&self, name: &str) -> Self {
        let (own, below) = (self.issue(name, "basicConstraints=critical,CA:TRUE"), Self::empty());
        below.write("ca.pem", fs::read(own.cert).unwrap());
        below.write("ca.key", fs::read(own.key).unwrap());
        below
    }

    /// A certificate with `name` as its common name. `extensions` are lines of OpenSSL's configuration.
    pub fn issue(&self, name: &str, extensions: &str) -> Files {
        self.issue_with(name, &format!("/O=tests/CN={name}"), [P_256, A_DAY], extensions)
    }

    /// `keygen` is the command that prints its key, and `dates` are options of `openssl ca`.
    pub fn issue_with(&self, name: &str, subject: &str, [keygen, dates]: [&str; 2], extensions: &str) -> Files {
        let key = self.write(&format!("{name}.key"), self.openssl(keygen));
        self.write("extensions", extensions);
        self.openssl(&format!("req -new -key {name}.key -subj {subject} -out request"));
        self.openssl(&format!("ca -config settings -batch -extfile extensions {dates} -in request -out {name}.pem"));
        Files { cert: self.path(&format!("{name}.pem")), key, ca: self.path("ca.pem") }
    }

    /// Gives the list of all that it has revoked, which is always the same file.
    pub fn revoke(&self, names: &[&str]) -> PathBuf {
        names.iter().for_each(|name| drop(self.openssl(&format!("ca -config settings -revoke {name}.pem"))));
        self.write("revoked.pem", self.openssl("ca -config settings -gencrl"))
    }

    /// Runs `openssl` in the folder, with `arguments` split at spaces, and gives what it prints.
    pub fn openssl(&self, arguments: &str) -> Vec<u8> {
        let done = Command::new("openssl").args(arguments.split(' ')).current_dir(&self.0).output().unwrap();
        assert!(done.status.success(), "openssl {arguments}: {}", String::from_utf8_lossy(&done.stderr));
        done.stdout
    }

    /// The path of a file in the folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Writes a file in the folder, and gives its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    /// A file that has the others, end to end.
    pub fn join(&self, name: &str, parts: &[&Path]) -> PathBuf {
        self.write(name, Vec::from_iter(parts.iter().flat_map(|part| fs::read(part).unwrap())))
    }
}

impl Drop for Authority {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
