//! Finding a listener: from a callee to a connection on which the right endpoint has answered.
//!
//! Each place where it may be is tried again and again by itself, so none that is silent holds another up.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    io,
    net::{IpAddr, SocketAddr},
    rc::Rc,
    task::Poll,
    time::Duration,
};

use nix::sys::socket::{setsockopt, sockopt::IpBindAddressNoPort};
use socket2::Domain;

use super::{
    context::Context,
    control::{ControlConnection, ControlError},
    encryption,
    failure::{self, Failure, FailureKind},
    listeners::LocalName,
    messages::{Callee, Place},
    name::Name,
    network::{Network, Path, keep_to_device},
    reactor::{Backoff, Boxed, Reactor, race, step},
    sessions::Session,
};
use crate::{
    Address,
    address::Identity,
    proto::handshake::{Role, Transcript},
    sys::{Interest, Moment, Socket, host, interfaces::is_link_local},
    wire::setup::{Intro, NEWEST_VERSION, OLDEST_VERSION, Setup, Ticket},
};

/// Each candidate starts this long after the one before it.
const ATTEMPT_DELAY: Duration = Duration::from_millis(25);
/// A fresh connect after this long beats the kernel's ever longer waits between SYNs.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(2500);
/// How long what was read of a name, or of the interfaces, is taken to hold.
const NEWS_LASTS: Duration = Duration::from_millis(250);
const UNBOUND: &str = "it has another key or secret, or something that stands between the two sides has opened the encryption. \
                       Set the same NEARWIRE_KEY on both sides, and let no proxy end TLS";

/// A listener that has sent its challenge.
pub(super) struct Answer<'a> {
    pub control: ControlConnection<'a>,
    pub identity: Identity,
    pub transcript: Transcript,
}

impl Answer<'_> {
    /// Swaps proofs, and gives the listener's introduction.
    pub async fn prove(&mut self, context: &Context, ours: &Intro) -> Result<Intro, Failure> {
        let Self { control, identity, transcript } = self;
        let place = control.peer_name.clone();
        let broke = |error| Failure::of_control_error(&place, &error);
        control.send(&transcript.prove(Role::Dialler, ours)).await.map_err(broke)?;
        let theirs = match control.receive().await.map_err(broke)? {
            Setup::Reject { verdict, reason } => return Err(Failure::of_rejection(&place, verdict, &reason)),
            proof => transcript.verify(Role::Listener, &proof),
        };
        let theirs = theirs
            .ok_or_else(|| Failure::new(&place, FailureKind::Denied, "it could not prove that it has the secret"))?;
        // The listener must neither be taken for the peer of that link, nor end it.
        if context.claims.has_other_name(*identity, control.certified_name().as_deref()) {
            let what = "it states the identity of a linked peer whose certificate has another name. Disconnect that one if it is false";
            return Err(Failure::new(&place, FailureKind::Denied, what));
        }
        Ok(theirs)
    }
}

type Found<'a> = Result<Answer<'a>, Vec<Failure>>;

pub(super) struct Search<'a> {
    context: &'a Context,
    /// What gives the places, unless they are an address's.
    name: Option<&'a Name>,
    ticket: Ticket,
    key: Vec<u8>,
    deadline: Moment,
    network: RefCell<Option<(Moment, Rc<Network>)>>,
    /// How the latest attempt at each place has failed.
    failures: RefCell<BTreeMap<SocketAddr, Vec<Failure>>>,
    /// The most telling way in which a place has failed for good.
    verdict: Cell<FailureKind>,
}

impl<'a> Search<'a> {
    pub async fn for_callee(context: &'a Context, callee: &'a Callee, deadline: Moment) -> Found<'a> {
        match callee {
            Callee::Address(address) => Self::with_secret(context, address, deadline).by_address(address).await,
            Callee::HostAndPort(name) => {
                let config = &context.common.config;
                let key = config.key.as_ref().map(|key| key.0.clone());
                let ticket = match key {
                    Some(_) => Ticket::Key,
                    None if config.tls.is_any_set() => Ticket::Certificate,
                    None => Ticket::SameUser,
                };
                let search = Self { name: Some(name), ..Self::new(context, ticket, key.unwrap_or_default(), deadline) };
                search.among(|| name.places()).await.map_err(|mut failures| {
                    failures.extend(name.lookup_error().map(|why| Failure::new("the name", FailureKind::NoPath, why)));
                    failures
                })
            }
        }
    }

    /// For an address that a listener in this network namespace has just given out.
    pub async fn for_redirect(context: &'a Context, address: &Address, deadline: Moment) -> Found<'a> {
        Self::with_secret(context, address, deadline).among(|| places_of(address.candidates(), address.port())).await
    }

    /// One try at the peer's place, or at the address that it has just given out there.
    pub async fn for_session(context: &'a Context, session: &Session, redirect: Option<&Address>) -> Found<'a> {
        let (ticket, key) = (Ticket::Session(session.identity), session.agreement.key.to_vec());
        let search = Self::new(context, ticket, key, Moment::now() + CONNECT_TIMEOUT);
        match (redirect, session.place.get()) {
            (Some(address), _) => search.among(|| places_of(address.candidates(), address.port())).await,
            (_, Place::Dialled(at) | Place::Stated(at)) => search.try_once(at).await,
            _ => search.over_unix(LocalName::Endpoint(session.identity)).await.map_err(|failure| vec![failure]),
        }
    }

    fn new(context: &'a Context, ticket: Ticket, key: Vec<u8>, deadline: Moment) -> Self {
        let (name, network, failures) = Default::default();
        Self { context, name, ticket, key, deadline, network, failures, verdict: Cell::new(FailureKind::NoPath) }
    }

    fn with_secret(context: &'a Context, address: &Address, deadline: Moment) -> Self {
        Self::new(context, Ticket::Secret(address.identity()), address.secret().to_vec(), deadline)
    }

    fn network(&self) -> Rc<Network> {
        let mut known = self.network.borrow_mut();
        known.take_if(|(read, _)| read.elapsed() >= NEWS_LASTS);
        known.get_or_insert_with(|| (Moment::now(), Rc::new(Network::now(&self.context.common.config)))).1.clone()
    }

    async fn by_address(&self, address: &Address) -> Found<'a> {
        let mut local = match self.over_unix(LocalName::Endpoint(address.identity())).await {
            Err(failure) if failure.kind <= FailureKind::NoListener => failure,
            found => return found.map_err(|failure| vec![failure]),
        };
        // A peer at one of this namespace's own addresses would have answered on the Unix socket.
        let (is_elsewhere, network) = (local.kind == FailureKind::NoListener, self.network());
        let (mut futile, mut candidates): (Vec<IpAddr>, Vec<_>) =
            address.candidates().iter().partition(|&&ip| is_elsewhere && network.is_own(ip));
        if !candidates.is_empty() {
            local.kind = FailureKind::NoPath;
        } else if network.has_loopback() {
            // Unless it is in a container, which advertises a port that is published on this node.
            (futile, candidates) = futile.into_iter().partition(|&ip| ip.is_loopback() || is_link_local(ip));
            self.verdict.set(FailureKind::NoListener);
        }
        let skip = |ip: IpAddr| {
            Failure::new(&ip.to_string(), FailureKind::NoPath, "not tried, as it is this node's own address")
        };
        let found = self.among(|| places_of(&candidates, address.port())).await;
        found.map_err(|failures| [local].into_iter().chain(futile.into_iter().map(skip)).chain(failures).collect())
    }

    /// Tries all the places at once, and takes up each new one that `places` gives.
    async fn among(&self, places: impl Fn() -> Vec<SocketAddr>) -> Found<'a> {
        let (mut known, mut runners) = (Vec::new(), Vec::<(SocketAddr, Boxed<'_, _>)>::new());
        loop {
            let current = places();
            let is_new = |place: &SocketAddr| !known.contains(place) && runners.iter().all(|(other, _)| other != place);
            for (rank, place) in (0..).zip(current.iter().copied().filter(is_new).collect::<Vec<_>>()) {
                runners.push((place, Box::pin(self.keep_trying(place, ATTEMPT_DELAY * rank))));
            }
            known = current;
            let mut next = 0;
            while let Some((_, runner)) = runners.get_mut(next) {
                match step(runner) {
                    Poll::Pending => next += 1,
                    Poll::Ready(Some(answer)) => return Ok(answer),
                    Poll::Ready(None) => drop(runners.remove(next)),
                }
            }
            let awaits_name = self.name.is_some() && known.is_empty() && !self.deadline.has_passed();
            if runners.is_empty() && !awaits_name {
                return Err(known
                    .iter()
                    .filter_map(|place| self.failures.borrow_mut().remove(place))
                    .flatten()
                    .collect());
            }
            self.context.reactor.pause(self.name.map(|_| Moment::now() + NEWS_LASTS)).await;
        }
    }

    /// `None` once it is no use, or the name no longer leads there.
    async fn keep_trying(&self, place: SocketAddr, delay: Duration) -> Option<Answer<'a>> {
        let (reactor, mut backoff) = (&self.context.reactor, Backoff::new());
        reactor.sleep(delay).await;
        while self.name.is_none_or(|name| name.places().contains(&place)) {
            let failures = match self.try_once(place).await {
                Ok(answer) => return Some(answer),
                Err(failures) => failures,
            };
            let worst = failures.iter().max_by_key(|failure| failure.kind)?;
            let may_pass = self.may_pass(worst);
            if !may_pass && worst.kind != FailureKind::NoAnswer {
                self.verdict.set(self.verdict.get().max(worst.kind));
            }
            self.failures.borrow_mut().insert(place, failures);
            self.name.inspect(|name| name.note_attempts(failure::list(self.failures.borrow().values().flatten())));
            if !may_pass || self.deadline.has_passed() {
                return None;
            }
            backoff.wait(reactor).await;
        }
        self.failures.borrow_mut().remove(&place);
        None
    }

    /// Whether the place may yet answer, and no other has said more.
    fn may_pass(&self, failure: &Failure) -> bool {
        let (errno, verdict) = (failure.cause.as_ref().and_then(io::Error::raw_os_error), self.verdict.get());
        match failure.kind {
            FailureKind::NoAnswer => verdict <= FailureKind::NoListener,
            // An address exists only once its endpoint listens, but a server at a known port may start late.
            FailureKind::NoListener => self.name.is_some() && verdict == FailureKind::NoPath,
            // An interface or a route may be about to come up.
            FailureKind::NoPath => {
                let is_down = matches!(errno, Some(libc::ENETUNREACH | libc::ENETDOWN | libc::ENODEV));
                (is_down || (self.name.is_some() && errno.is_some())) && verdict == FailureKind::NoPath
            }
            _ => false,
        }
    }

    async fn try_once(&self, place: SocketAddr) -> Found<'a> {
        let (network, mut failures) = (self.network(), Vec::new());
        if self.name.is_some() && network.is_own(place.ip()) {
            match self.over_unix(LocalName::Port(place.port())).await {
                Err(failure) if failure.kind <= FailureKind::NoListener => failures.push(failure),
                found => return found.map_err(|failure| vec![failure]),
            }
        }
        if self.ticket == Ticket::SameUser {
            // A name's other addresses may be this node's.
            let is_local = self.name.is_some_and(|name| name.places().iter().any(|place| network.is_own(place.ip())));
            let kind = if is_local { FailureKind::NoPath } else { FailureKind::Denied };
            failures.push(Failure::new(
                "TCP",
                kind,
                "not tried without a job key. Set the same NEARWIRE_KEY on both sides",
            ));
            return Err(failures);
        }
        let paths = network.paths_to(place);
        if paths.is_empty() {
            failures.push(Failure::new(
                &place.to_string(),
                FailureKind::NoPath,
                "not tried, as no interface leads there",
            ));
        }
        let runners = paths.into_iter().map(|path| -> Boxed<'_, _> { Box::pin(self.over_tcp(path)) });
        race(runners.collect()).await.map_err(|more| failures.into_iter().chain(more).collect())
    }

    async fn over_unix(&self, name: LocalName) -> Result<Answer<'a>, Failure> {
        let place = "the Unix socket in this network namespace";
        let failed = |error| Failure::of_connect(place, error);
        let (socket, address) = (Socket::new(Domain::UNIX).map_err(failed)?, name.address().map_err(failed)?);
        let (mut backoff, give_up) = (Backoff::new(), Moment::now() + self.context.setup_timeout());
        while let Err(error) = socket.connect(&address) {
            // A full backlog: the listener exists, and is only slow.
            if error.kind() != io::ErrorKind::WouldBlock || Moment::now() > give_up {
                return Err(failed(error));
            }
            backoff.wait(&self.context.reactor).await;
        }
        self.say_hello(socket, true, place).await
    }

    async fn over_tcp(&self, path: Path) -> Result<Answer<'a>, Failure> {
        let give_up = Moment::now() + self.deadline.left().clamp(ATTEMPT_DELAY, CONNECT_TIMEOUT);
        let (place, connected) = (path.to_string(), connect_tcp(&self.context.reactor, &path, give_up).await);
        self.say_hello(connected.map_err(|error| Failure::of_connect(&place, error))?, false, &place).await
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
        let broke = |error| Failure::of_control_error(place, &error);
        encryption::as_dialler(self.context, &mut control, self.host_to_check()).await.map_err(broke)?;
        let (identity, binding) = (self.context.common.identity, control.binding());
        let nonce = binding.map_or_else(host::random, |it| Ok(it.nonce(&self.key, Role::Dialler))).map_err(failed)?;
        let hello =
            Setup::Hello { oldest: OLDEST_VERSION, newest: NEWEST_VERSION, identity, nonce, ticket: self.ticket };
        // A listener that turns us away may close before this is sent, and its reason is still there to be read.
        let _ = control.send(&hello).await;
        let is_wanted =
            |identity| !matches!(self.ticket, Ticket::Secret(wanted) | Ticket::Session(wanted) if wanted != identity);
        match control.receive_with_bytes().await.map_err(broke)? {
            (Setup::Challenge { version: OLDEST_VERSION..=NEWEST_VERSION, identity, nonce }, challenge)
                if is_wanted(identity) =>
            {
                if binding.is_some_and(|binding| !binding.is_shown_by(&nonce, &self.key, Role::Listener)) {
                    // An empty proof has the listener count this and log it.
                    let _ = control.send(&Setup::Proof { mac: [0; 32], intro: Vec::new() }).await;
                    return Err(Failure::new(place, FailureKind::Denied, UNBOUND));
                }
                let transcript = Transcript::new(&self.key, &hello.encode(), &challenge).within(binding);
                Ok(Answer { control, identity, transcript })
            }
            (Setup::Reject { verdict, reason }, _) => Err(Failure::of_rejection(place, verdict, &reason)),
            _ => Err(broke(ControlError::Malformed)),
        }
    }

    /// The name that the listener's certificate must have. A job's key vouches for its root, which may be dialled at loopback.
    fn host_to_check(&self) -> Option<&str> {
        let config = &self.context.common.config;
        self.name.filter(|_| config.root.is_none() || config.key.is_none()).map(|name| &*name.host)
    }
}

pub(super) async fn connect_tcp(reactor: &Reactor, path: &Path, give_up: Moment) -> io::Result<Socket> {
    let (socket, address) = (Socket::new(Domain::for_address(path.to))?, path.to);
    // The port that the kernel picks for this end may be one at which a job's root is about to listen.
    socket.set_reuse_address(true)?;
    if let Some(from) = &path.from {
        keep_to_device(&socket, from);
        // Before Linux 4.2 each such connection takes a port of its own.
        let _ = setsockopt(&socket, IpBindAddressNoPort, &true);
        socket.bind(&from.with_port(0).into())?;
    }
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
        _ => reactor.watch(&socket, Interest::AnyChange)?,
    }
    while socket.peer_addr().is_err() {
        if let Some(error) = socket.take_error()? {
            return Err(error);
        }
        if give_up.has_passed() {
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

fn places_of(candidates: &[IpAddr], port: u16) -> Vec<SocketAddr> {
    candidates.iter().map(|&ip| SocketAddr::new(ip, port)).collect()
}
