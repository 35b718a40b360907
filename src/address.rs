//! How to find an endpoint, and the secret that lets the finder in.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use data_encoding::BASE32_NOPAD;
use sha2::{Digest, Sha256};

use crate::{Error, Result};

const VERSION: u8 = 1;
const PREFIX: &str = "nw-";
const CHECK: std::ops::Range<usize> = 6..8;
const SECRET: std::ops::Range<usize> = 8..24;
const CANDIDATES_AT: usize = 24;

pub(crate) type Secret = [u8; 16];

/// The hash of an endpoint's secret: safe to show, and the key by which peers are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Identity(pub [u8; 16]);

impl Identity {
    pub fn of(secret: &Secret) -> Self {
        let digest = Sha256::new().chain_update(b"nearwire identity").chain_update(secret).finalize();
        Self(std::array::from_fn(|at| digest[at]))
    }
}

/// The first few digits, which is enough for a person to tell peers apart.
impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&data_encoding::HEXLOWER.encode(&self.0[..4]))
    }
}

/// Everything that another process needs to reach an endpoint.
///
/// It holds a secret: whoever has the address can connect. `Display` gives the text form, which `FromStr` reads
/// back, secret included. `Debug` leaves the secret out, so use that in logs.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Address {
    secret: Secret,
    port: u16,
    candidates: Vec<IpAddr>,
}

impl Address {
    /// The length of the binary form.
    pub const LEN: usize = 64;

    /// Keeps, in order, the candidates that fit.
    pub(crate) fn new(secret: Secret, port: u16, candidates: impl IntoIterator<Item = IpAddr>) -> Self {
        let mut room = Self::LEN - CANDIDATES_AT;
        let fits = |ip: &IpAddr| room.checked_sub(octets(ip).len()).map(|left| room = left).is_some();
        Self { secret, port, candidates: candidates.into_iter().filter(fits).collect() }
    }

    pub(crate) fn secret(&self) -> &Secret {
        &self.secret
    }

    pub(crate) fn with_secret(&self, secret: Secret) -> Self {
        Self { secret, ..self.clone() }
    }

    pub(crate) fn identity(&self) -> Identity {
        Identity::of(&self.secret)
    }

    /// The TCP port at which peers find the endpoint, or 0 if it [has none](crate::Config::listen).
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The IP addresses at which other nodes may find the endpoint, best first.
    pub fn candidates(&self) -> &[IpAddr] {
        &self.candidates
    }

    /// The binary form.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        let (mut at, mut ipv6_places) = (CANDIDATES_AT, 0u16);
        for (place, ip) in self.candidates.iter().enumerate() {
            let octets = octets(ip);
            bytes[at..at + octets.len()].copy_from_slice(&octets);
            at += octets.len();
            ipv6_places |= u16::from(ip.is_ipv6()) << place;
        }
        bytes[0] = VERSION;
        bytes[1] = self.candidates.len() as u8;
        bytes[2..4].copy_from_slice(&self.port.to_le_bytes());
        bytes[4..6].copy_from_slice(&ipv6_places.to_le_bytes());
        bytes[SECRET].copy_from_slice(&self.secret);
        let check = crc32fast::hash(&bytes) as u16;
        bytes[CHECK].copy_from_slice(&check.to_le_bytes());
        bytes
    }

    /// Reads the binary form.
    ///
    /// # Errors
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the bytes are cut short, altered or of an unknown version.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let Ok(bytes) = <&[u8; Self::LEN]>::try_from(bytes) else {
            return Err(malformed(format_args!("it has {} bytes, not {}", bytes.len(), Self::LEN)));
        };
        if bytes[0] != VERSION {
            return Err(malformed(format_args!("it has version {}, and this build reads version {VERSION}", bytes[0])));
        }
        let ipv6_places = u16::from_le_bytes([bytes[4], bytes[5]]);
        let mut rest = &bytes[CANDIDATES_AT..];
        let candidates = (0..bytes[1].min(16)).map_while(|place| {
            let ip;
            (ip, rest) = if ipv6_places >> place & 1 == 1 {
                rest.split_first_chunk::<16>().map(|(ip, rest)| (Ipv6Addr::from(*ip).into(), rest))?
            } else {
                rest.split_first_chunk::<4>().map(|(ip, rest)| (Ipv4Addr::from(*ip).into(), rest))?
            };
            Some(ip)
        });
        let secret = std::array::from_fn(|at| bytes[SECRET.start + at]);
        let address = Self::new(secret, u16::from_le_bytes([bytes[2], bytes[3]]), candidates);
        if address.to_bytes() != *bytes {
            return Err(malformed("its check digits are wrong, so it was cut short or altered"));
        }
        Ok(address)
    }
}

fn octets(ip: &IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    }
}

/// Does not quote the input, which may be most of a secret.
fn malformed(why: impl fmt::Display) -> Error {
    Error::invalid(format!(
        "this is not a nearwire address: {why}. An address is what `Endpoint::address` gives: \
         \"{PREFIX}\" and then letters and digits, or {} bytes",
        Address::LEN
    ))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let used = CANDIDATES_AT + self.candidates.iter().map(|ip| octets(ip).len()).sum::<usize>();
        write!(f, "{PREFIX}{}", BASE32_NOPAD.encode(&self.to_bytes()[..used]).to_ascii_lowercase())
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\"'".contains(c)).to_ascii_lowercase();
        let Some(digits) = text.strip_prefix(PREFIX) else {
            return Err(malformed(match text.as_str() {
                "" => "it is empty",
                _ if text.contains(':') => "it looks like host:port, which `connect_to` or C's `nw_connect_to` takes",
                _ => "it does not start as one",
            }));
        };
        let mut bytes = BASE32_NOPAD.decode(digits.to_ascii_uppercase().as_bytes()).map_err(|error| {
            malformed(format_args!("it is cut short or altered near character {}", PREFIX.len() + error.position + 1))
        })?;
        if bytes.len() < CANDIDATES_AT {
            return Err(malformed("it is cut short"));
        }
        bytes.resize(bytes.len().max(Self::LEN), 0);
        Self::from_bytes(&bytes)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Address({} at {:?}, port {})", self.identity(), self.candidates, self.port)
    }
}
