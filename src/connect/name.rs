//! From `host:port`, as a person typed it, to the places that it names.

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use crate::{Address, Error, ErrorKind, Result, lock::lock, log::printable, sys::Moment};

/// A run of letters and digits as long as this may be most of an address's secret, and is not repeated in an error.
const LIKE_A_SECRET: usize = 16;
/// The pause between lookups grows from the first to the second, as all the ranks of a job may ask one server.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A name may appear late, or change. Looking it up may block, so the caller of a dial does that, again and again,
/// while the connection manager dials the latest answer.
pub(crate) struct Name {
    /// What the user wrote.
    pub text: String,
    pub host: String,
    port: u16,
    began: Moment,
    news: Mutex<News>,
}

#[derive(Default)]
struct News {
    places: Vec<SocketAddr>,
    /// Why the latest lookup failed. The places are then those of an earlier one.
    lookup_error: Option<String>,
    /// How the latest attempts at the places ended.
    attempts: String,
}

impl Name {
    pub fn parse(host_and_port: &str) -> Result<Self> {
        let text = printable(host_and_port.trim());
        let (host, port) = split(&text).ok_or_else(|| malformed(&text))?;
        Ok(Self { host: host.into(), port, text, began: Moment::now(), news: Mutex::default() })
    }

    fn news(&self) -> MutexGuard<'_, News> {
        lock(&self.news)
    }

    /// Says when to do it again.
    pub fn look_up(&self) -> Duration {
        let (found, mut news) = ((self.host.as_str(), self.port).to_socket_addrs(), self.news());
        news.lookup_error = found.map(|places| news.places = places.collect()).err().map(|error| error.to_string());
        match self.host.parse::<IpAddr>() {
            Ok(_) => Duration::MAX,
            Err(_) => (self.began.elapsed() / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
        }
    }

    pub fn places(&self) -> Vec<SocketAddr> {
        self.news().places.clone()
    }

    pub fn lookup_error(&self) -> Option<String> {
        self.news().lookup_error.as_ref().map(|error| format!("cannot look up {}: {error}", self.text))
    }

    pub(super) fn note_attempts(&self, attempts: String) {
        self.news().attempts = attempts;
    }

    /// The error for a caller whose own deadline has passed.
    pub fn lateness(&self) -> Error {
        let attempts = Some(self.news().attempts.clone()).filter(|attempts| !attempts.is_empty());
        let so_far = attempts.map(|attempts| format!(". Tried {attempts}"));
        let so_far = so_far.or_else(|| Some(format!(": {}", self.lookup_error()?))).unwrap_or_default();
        Error::new(ErrorKind::TimedOut, format!("the deadline passed while connecting to {}{so_far}", self.text))
    }
}

/// Checks the form of `host:port`, and looks nothing up.
pub(crate) fn port_of(text: &str) -> Result<u16> {
    split(text).map(|(_, port)| port).ok_or_else(|| malformed(text))
}

/// `None` for what no name server could know, so that a slip of the hand is not reported as a network's fault.
pub(super) fn split(text: &str) -> Option<(&str, u16)> {
    let (host, port) = text.rsplit_once(':')?;
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let is_name = !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "-._".contains(c));
    let without_zone = host.split_once('%').map_or(host, |(ip, _)| ip);
    let port = port.parse().ok().filter(|&port| port > 0)?;
    (is_name || without_zone.parse::<Ipv6Addr>().is_ok()).then_some((host, port))
}

fn malformed(text: &str) -> Error {
    if text.parse::<Address>().is_ok() {
        let advice = "Parse it, and give it to `connect` or C's `nw_connect`";
        return Error::invalid(format!("this is an endpoint's address and not host:port. {advice}"));
    }
    let may_be_secret = text.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| run.len() >= LIKE_A_SECRET);
    let shown = if may_be_secret { "this".into() } else { format!("\"{text}\"") };
    Error::invalid(format!("{shown} is not host:port, such as node1:7000, 10.0.0.1:7000 or [::1]:7000"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_host_is_taken() {
        for host in ["node-1.cluster.", "db_2", "10.0.0.1", "::1", "fe80::1%eth0"] {
            assert_eq!(split(&format!("{host}:7000")), Some((host, 7000)));
            assert_eq!(split(&format!("[{host}]:7000")), Some((host, 7000)));
        }
    }
}
