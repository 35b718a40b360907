//! Finding a listener: from a callee to a connection on which the right endpoint has answered.

use std::{
    fmt, io,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use socket2::Domain;

use super::{
    common::Callee,
    context::Context,
    control::{ControlConnection, ControlError},
    listeners::LocalName,
    reactor::{Backoff, Boxed, Reactor, race},
};
use crate::{
    Address,
    address::Identity,
    proto::handshake::Transcript,
    sys::{
        Interest, Socket, host,
        interfaces::{self, Interface, is_link_local},
        limits,
    },
    wire::setup::{NEWEST_VERSION, OLDEST_VERSION, Setup, Ticket, Verdict},
};

/// Each candidate starts this long after the one before it.
const ATTEMPT_DELAY: Duration = Duration::from_millis(25);
/// A fresh connect after this long beats the kernel's ever longer waits between SYNs.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(2500);

/// A listener that has sent its challenge.
pub(super) struct Answer<'a> {
    pub control: ControlConnection<'a>,
    pub identity: Identity,
    pub transcript: Transcript,
}

/// What a failed attempt means, in rising order of what it says about the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FailureKind {
    /// The attempt was pointless, or has no path.
    NoPath,
    /// Something else is there, or nothing is.
    NoListener,
    /// Nothing came back before the deadline.
    NoAnswer,
    /// The connection broke, and another may work.
    Retry,
    /// The listener is there, and has put this connection off.
    Busy,
    /// A limit of this system's or the listener's.
    Exhausted,
    /// The listener said no.
    Denied,
}

pub(super) struct Failure {
    pub place: String,
    pub kind: FailureKind,
    pub what: String,
    pub cause: Option<io::Error>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.what)
    }
}

impl Failure {
    pub fn new(place: &str, kind: FailureKind, what: impl Into<String>) -> Self {
        Self { place: place.into(), kind, what: what.into(), cause: None }
    }

    fn of_connect(place: &str, error: io::Error) -> Self {
        let kind = match error.raw_os_error() {
            Some(libc::ECONNREFUSED) => FailureKind::NoListener,
            Some(libc::ETIMEDOUT | libc::EHOSTUNREACH | libc::EAGAIN) => FailureKind::NoAnswer,
            Some(libc::ECONNRESET | libc::EPIPE) => FailureKind::Retry,
            Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS) => FailureKind::Exhausted,
            _ => FailureKind::NoPath,
        };
        let mut what = limits::explain(&error);
        if error.raw_os_error() == Some(libc::EADDRNOTAVAIL) {
            what += ". This node has no address of that kind, or no free port in net.ipv4.ip_local_port_range";
        }
        Self { place: place.into(), kind, what, cause: Some(error) }
    }

    pub fn of_control_error(place: &str, error: &ControlError) -> Self {
        let kind = match error {
            ControlError::HungUp(_) => FailureKind::Retry,
            ControlError::TimedOut => FailureKind::NoAnswer,
            ControlError::Malformed => FailureKind::NoListener,
        };
        Self::new(place, kind, format!("it {error}"))
    }

    pub fn of_rejection(place: &str, verdict: Verdict, reason: &str) -> Self {
        let kind = match verdict {
            Verdict::Refused => FailureKind::Denied,
            Verdict::TryAgain => FailureKind::Busy,
            Verdict::NotHere => FailureKind::NoListener,
            Verdict::Exhausted => FailureKind::Exhausted,
        };
        Self::new(place, kind, format!("it {reason}"))
    }
}

/// One round of attempts at every place where a callee may be.
pub(super) struct Search<'a> {
    context: &'a Context,
    ticket: Ticket,
    key: Vec<u8>,
    deadline: Instant,
}

impl<'a> Search<'a> {
    pub async fn for_callee(
        context: &'a Context,
        callee: &Callee,
        deadline: Instant,
    ) -> Result<Answer<'a>, Vec<Failure>> {
        match callee {
            Callee::Address(address) => Self::with_secret(context, address, deadline).by_address(address).await,
            Callee::HostAndPort(_, places) => {
                let key = context.common.config.key.as_ref().map(|key| key.0.clone());
                let ticket = if key.is_some() { Ticket::Key } else { Ticket::SameUser };
                Self { context, ticket, key: key.unwrap_or_default(), deadline }.by_host_and_port(places).await
            }
        }
    }

    /// For an address that a listener in this network namespace has just given out.
    pub async fn for_redirect(
        context: &'a Context,
        address: &Address,
        deadline: Instant,
    ) -> Result<Answer<'a>, Vec<Failure>> {
        let places = places_of(address.candidates(), address.port(), &interfaces::list().unwrap_or_default());
        Self::with_secret(context, address, deadline).over_tcp(places, Vec::new()).await
    }

    fn with_secret(context: &'a Context, address: &Address, deadline: Instant) -> Self {
        Self { context, ticket: Ticket::Secret(address.identity()), key: address.secret().to_vec(), deadline }
    }

    async fn by_address(&self, address: &Address) -> Result<Answer<'a>, Vec<Failure>> {
        let mut local = match self.over_unix(LocalName::Endpoint(address.identity())).await {
            Err(failure) if failure.kind <= FailureKind::NoListener => failure,
            found => return found.map_err(|failure| vec![failure]),
        };
        // A peer at one of this namespace's own addresses would have answered on the Unix socket.
        let is_elsewhere = local.kind == FailureKind::NoListener;
        let own = interfaces::list().unwrap_or_default();
        let (futile, candidates): (Vec<_>, Vec<_>) =
            address.candidates().iter().partition(|&&ip| is_elsewhere && is_own(ip, &own));
        if !candidates.is_empty() {
            local.kind = FailureKind::NoPath;
        }
        let skip = |ip: IpAddr| {
            Failure::new(&ip.to_string(), FailureKind::NoPath, "not tried, as it is this node's own address")
        };
        let failures = [local].into_iter().chain(futile.into_iter().map(skip)).collect();
        self.over_tcp(places_of(&candidates, address.port(), &own), failures).await
    }

    async fn by_host_and_port(&self, places: &[SocketAddr]) -> Result<Answer<'a>, Vec<Failure>> {
        let own = interfaces::list().unwrap_or_default();
        let mut failures = Vec::new();
        if let Some(place) = places.iter().find(|place| is_own(place.ip(), &own)) {
            match self.over_unix(LocalName::Port(place.port())).await {
                Err(failure) if failure.kind <= FailureKind::NoListener => failures.push(failure),
                found => return found.map_err(|failure| vec![failure]),
            }
        }
        if self.ticket == Ticket::SameUser {
            let kind = if failures.is_empty() { FailureKind::Denied } else { FailureKind::NoPath };
            failures.push(Failure::new(
                "TCP",
                kind,
                "not tried without a job key. Set the same NEARWIRE_KEY on both sides",
            ));
            return Err(failures);
        }
        self.over_tcp(places.to_vec(), failures).await
    }

    async fn over_unix(&self, name: LocalName) -> Result<Answer<'a>, Failure> {
        let place = "the Unix socket in this network namespace";
        let failed = |error| Failure::of_connect(place, error);
        let (socket, address) = (Socket::new(Domain::UNIX).map_err(failed)?, name.address().map_err(failed)?);
        let (mut backoff, give_up) = (Backoff::new(), Instant::now() + self.context.setup_timeout());
        while let Err(error) = socket.connect(&address) {
            // A full backlog: the listener exists, and is only slow.
            if error.kind() != io::ErrorKind::WouldBlock || Instant::now() > give_up {
                return Err(failed(error));
            }
            backoff.wait(&self.context.reactor).await;
        }
        self.say_hello(socket, true, place).await
    }

    async fn over_tcp(&self, places: Vec<SocketAddr>, mut failures: Vec<Failure>) -> Result<Answer<'a>, Vec<Failure>> {
        let runners = places.into_iter().zip(0..).map(|(place, rank)| -> Boxed<'_, _> {
            Box::pin(async move {
                self.context.reactor.sleep(ATTEMPT_DELAY * rank).await;
                self.keep_trying(place).await
            })
        });
        race(runners.collect()).await.map_err(|more| {
            failures.extend(more);
            failures
        })
    }

    async fn keep_trying(&self, address: SocketAddr) -> Result<Answer<'a>, Failure> {
        let (place, mut backoff) = (address.to_string(), Backoff::new());
        loop {
            let give_up = (Instant::now() + CONNECT_TIMEOUT).min(self.deadline.max(Instant::now() + ATTEMPT_DELAY));
            let connected = connect_tcp(&self.context.reactor, address, give_up).await;
            match connected.map_err(|error| Failure::of_connect(&place, error)) {
                Ok(socket) => return self.say_hello(socket, false, &place).await,
                Err(failure) if failure.kind == FailureKind::NoAnswer && Instant::now() < self.deadline => {
                    backoff.wait(&self.context.reactor).await;
                }
                Err(failure) => return Err(failure),
            }
        }
    }

    async fn say_hello(&self, socket: Socket, is_unix: bool, place: &str) -> Result<Answer<'a>, Failure> {
        let failed = |error| Failure::of_connect(place, error);
        let mut control = ControlConnection::new(&self.context.reactor, socket, is_unix, place.into(), self.deadline)
            .map_err(failed)?;
        control.extend_deadline(self.context);
        if self.ticket == Ticket::SameUser && !control.credentials.is_some_and(|other| host::is_own_user(other.uid)) {
            let what = "it belongs to another user, which needs a job key. Set the same NEARWIRE_KEY on both sides";
            return Err(Failure::new(place, FailureKind::Denied, what));
        }
        let (identity, nonce) = (self.context.common.identity, host::random().map_err(failed)?);
        let hello =
            Setup::Hello { oldest: OLDEST_VERSION, newest: NEWEST_VERSION, identity, nonce, ticket: self.ticket };
        // A listener that turns us away may close before this is sent, and its reason is still there to be read.
        let _ = control.send(&hello).await;
        match control.receive_with_bytes().await {
            Ok((Setup::Challenge { version: OLDEST_VERSION..=NEWEST_VERSION, identity, .. }, challenge)) if !matches!(self.ticket, Ticket::Secret(wanted) if wanted != identity) => {
                Ok(Answer { control, identity, transcript: Transcript::new(&self.key, &hello.encode(), &challenge) })
            }
            Ok((Setup::Reject { verdict, reason }, _)) => Err(Failure::of_rejection(place, verdict, &reason)),
            Ok(_) => Err(Failure::of_control_error(place, &ControlError::Malformed)),
            Err(error) => Err(Failure::of_control_error(place, &error)),
        }
    }
}

pub(super) async fn connect_tcp(reactor: &Reactor, address: SocketAddr, give_up: Instant) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address))?;
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
        _ => reactor.watch(&socket, Interest::AnyChange)?,
    }
    while socket.peer_addr().is_err() {
        if let Some(error) = socket.take_error()? {
            return Err(error);
        }
        if Instant::now() >= give_up {
            return Err(io::Error::from_raw_os_error(libc::ETIMEDOUT));
        }
        reactor.pause(Some(give_up)).await;
    }
    reactor.forget(&socket);
    // Dialling a free local port can pick that same port as the source, and so connect the socket to itself.
    if socket.local_addr()?.as_socket() == Some(address) {
        return Err(io::Error::from_raw_os_error(libc::ECONNREFUSED));
    }
    Ok(socket)
}

fn is_own(ip: IpAddr, own: &[Interface]) -> bool {
    ip.is_loopback() || ip.is_unspecified() || own.iter().any(|interface| interface.ip == ip)
}

/// A link-local IPv6 address may be on any of this node's links, so it is tried on each.
fn places_of(candidates: &[IpAddr], port: u16, own: &[Interface]) -> Vec<SocketAddr> {
    let needs_scope = |ip: IpAddr| ip.is_ipv6() && is_link_local(ip);
    let places = candidates.iter().flat_map(|&ip| {
        let links =
            own.iter().filter(|link| needs_scope(link.ip)).map(|link| Interface { ip, ..link.clone() }.with_port(port));
        if needs_scope(ip) { links.collect() } else { vec![SocketAddr::new(ip, port)] }
    });
    places.collect()
}
