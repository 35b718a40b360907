//! Keeps the secrets of a job that encrypts out of its launcher's store, which crosses the network in clear text.
//!
//! Each rank publishes its address with a random seed in place of the secret. Only the job key leads from one to the other.

use crate::{
    Address, Config, Error, Result,
    address::Secret,
    config::Key,
    log::log,
    proto::handshake::secret_from,
    sys::{host, limits::system_error},
};

const PREFIX: &str = "keyed-";

/// The job key and this rank's seed, if addresses are masked.
pub(in crate::job) struct AddressMask(Option<(Vec<u8>, Secret)>);

impl AddressMask {
    /// Gives the endpoint's settings the secret to match.
    pub fn new(config: &mut Config) -> Result<Self> {
        let Some(Key(key)) = config.key.clone().filter(|_| config.encrypts()) else {
            if config.encrypts() && !config.tls.is_any_set() {
                log!(
                    WARN,
                    "the launcher passes the ranks' addresses on in clear text, and whoever reads one can connect. Set \
                     NEARWIRE_KEY, which then hides their secrets"
                );
            }
            return Ok(Self(None));
        };
        let seed = host::random().map_err(|error| system_error("cannot join the job", &error))?;
        config.secret = Some(Key(secret_from(&key, &seed)));
        Ok(Self(Some((key, seed))))
    }

    pub fn write(&self, own: &Address) -> String {
        self.0.as_ref().map_or_else(|| own.to_string(), |(_, seed)| format!("{PREFIX}{}", own.with_secret(*seed)))
    }

    pub fn read(&self, text: &str) -> Result<Address> {
        match (&self.0, text.strip_prefix(PREFIX)) {
            (Some((key, _)), Some(text)) => {
                text.parse().map(|it: Address| it.with_secret(secret_from(key, it.secret())))
            }
            (None, None) => text.parse(),
            _ => Err(Error::invalid("only some of the job's ranks have both NEARWIRE_ENCRYPT and NEARWIRE_KEY")),
        }
    }
}
