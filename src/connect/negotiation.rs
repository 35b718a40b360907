//! What the negotiation of every transport has in common: offers, refusals, and the link that results.

use std::os::fd::BorrowedFd;

use super::{
    claims::Claim,
    context::Context,
    control::{ControlConnection, ControlError},
    messages::{Established, Place},
};
use crate::{
    Address, Error, ErrorKind, Refusal, Route, RouteKind,
    log::{log, printable},
    proto::{Grant, Terms},
    sys::host,
    transport::{AnyLink, Carrier, tcp::TcpLink},
    wire::setup::{Intro, Setup},
};

/// One side's state while the two choose a transport.
pub(super) struct Negotiation<'a, 'r> {
    pub context: &'a Context,
    pub control: &'a mut ControlConnection<'r>,
    pub claim: &'a Claim<'a>,
    pub theirs: &'a Intro,
    /// Whether this connection follows one on the Unix socket.
    pub is_redirected: bool,
    pub refusals: Vec<Refusal>,
}

pub(super) enum Outcome {
    Linked(Box<Established>),
    /// The connection broke in place of the dialler's acceptance, so the dialler may have the link.
    Unconfirmed(Box<Established>, ControlError),
    Redirected(Address, Vec<Refusal>),
    NoRoute(Error),
}

/// A link, and its particulars for people.
pub(super) type NewLink = (AnyLink, String);

/// Why a transport was not chosen.
pub(super) enum TransportError {
    /// The other side has yet to hear of it.
    RefusedHere(Refusal),
    RefusedByPeer(Refusal),
    Control(ControlError),
    /// See [`Outcome::Unconfirmed`].
    Unconfirmed(Box<NewLink>, ControlError),
}

impl TransportError {
    /// For the failure of the step in which the dialler would have accepted this link.
    pub fn at_acceptance(self, link: impl FnOnce() -> NewLink) -> Self {
        match self {
            Self::Control(error @ ControlError::HungUp(_)) => Self::Unconfirmed(Box::new(link()), error),
            other => other,
        }
    }
}

impl From<ControlError> for TransportError {
    fn from(error: ControlError) -> Self {
        Self::Control(error)
    }
}

impl Negotiation<'_, '_> {
    pub fn next_kind(&self) -> Option<RouteKind> {
        RouteKind::BY_PREFERENCE.get(self.refusals.len()).copied()
    }

    /// A refusal by this side that a user would not expect. `what` is worded to follow this side's name.
    pub fn surprising(&self, kind: RouteKind, what: &str) -> TransportError {
        TransportError::RefusedHere(Refusal::new(kind, format!("{} {what}", self.context.common.profile), true))
    }

    /// As [`surprising`](Self::surprising), for a fault that may pass.
    pub fn for_now(&self, kind: RouteKind, what: &str) -> TransportError {
        let refusal = Refusal::new(kind, format!("{} {what}", self.context.common.profile), true);
        TransportError::RefusedHere(Refusal { may_pass: true, ..refusal })
    }

    /// A refusal by this side that follows from a setting, or from where the peers are.
    pub fn expected(&self, kind: RouteKind, what: &str) -> TransportError {
        TransportError::RefusedHere(Refusal::new(kind, format!("{} {what}", self.context.common.profile), false))
    }

    pub fn check_allowed(&self, kind: RouteKind) -> Result<(), TransportError> {
        let Some(transport) = kind.transport() else { return Ok(()) };
        let common = &self.context.common;
        let sides = [(common.config.transports, &common.profile), (self.theirs.transports, &self.theirs.profile)];
        match sides.into_iter().find(|(allowed, _)| allowed & transport.bit() == 0) {
            Some((_, who)) => {
                let reason = format!("{who} leaves {transport} out of NEARWIRE_ROUTES");
                Err(TransportError::RefusedHere(Refusal::new(kind, reason, false)))
            }
            None if kind == RouteKind::Rdma && common.config.encrypts() => {
                Err(self.expected(kind, "encrypts its links (NEARWIRE_ENCRYPT), and RDMA would send in clear text"))
            }
            None => Ok(()),
        }
    }

    /// Offers a transport, and succeeds if the dialler accepts it.
    pub async fn offer(
        &mut self,
        kind: RouteKind,
        details: Vec<u8>,
        fd: Option<BorrowedFd<'_>>,
    ) -> Result<(), TransportError> {
        self.control.send_with(&Setup::Offer { kind, details }, fd).await?;
        match self.control.receive().await? {
            Setup::Accept => Ok(()),
            Setup::Refuse(refusal) if refusal.kind == kind => Err(TransportError::RefusedByPeer(refusal)),
            _ => Err(ControlError::Malformed.into()),
        }
    }

    pub fn tcp_link(&self) -> NewLink {
        let socket = &self.control.socket;
        let [from, to] = [socket.local_addr().ok().and_then(|it| it.as_socket()), self.control.remote].map(|address| {
            address.map_or("?".into(), |address| {
                std::net::SocketAddr::new(address.ip().to_canonical(), address.port()).to_string()
            })
        });
        let link = TcpLink::new(socket.clone(), self.context.flusher.clone());
        (AnyLink::Network(Carrier::Tcp(link)), format!("from {from} to {to}"))
    }

    /// `None` if the negotiation goes on.
    pub async fn conclude(
        &mut self,
        kind: RouteKind,
        taken: Result<NewLink, TransportError>,
    ) -> Result<Option<Outcome>, ControlError> {
        let refusal = match taken {
            Ok(link) => return Ok(Some(Outcome::Linked(self.linked(kind, link)))),
            Err(TransportError::Unconfirmed(link, error)) => {
                return Ok(Some(Outcome::Unconfirmed(self.linked(kind, *link), error)));
            }
            Err(TransportError::Control(error)) => return Err(error),
            Err(TransportError::RefusedByPeer(refusal)) => refusal,
            Err(TransportError::RefusedHere(refusal)) => {
                self.control.send(&Setup::Refuse(refusal.clone())).await?;
                refusal
            }
        };
        log!(DEBUG, "with {}, {refusal}", self.control.peer_name);
        self.refusals.push(refusal);
        Ok(None)
    }

    fn linked(&mut self, kind: RouteKind, (link, mut detail): NewLink) -> Box<Established> {
        let certified_name = self.control.certified_name();
        let is_encrypted = kind == RouteKind::Tcp && self.control.session.is_some();
        if is_encrypted {
            detail += ", encrypted with TLS 1.3";
        }
        detail.extend(certified_name.iter().map(|name| format!(", certified as \"{}\"", printable(name))));
        let (config, theirs, sizes) = (&self.context.common.config, self.theirs, link.sizes());
        let crosses_memory = matches!(link, AnyLink::Shm(_)) && config.cross_memory && theirs.cookie.0 != 0;
        let passes_files =
            matches!(link, AnyLink::Shm(_)) && self.control.credentials.is_some() && theirs.shares_memory;
        Box::new(Established {
            place: self.place(),
            profile: theirs.profile.clone(),
            route: Route { kind, detail, is_encrypted, refusals: std::mem::take(&mut self.refusals) },
            certified_name,
            terms: Terms {
                eager_limit: sizes.eager,
                data_limit: sizes.data_frame,
                long_data_limit: sizes.long_data_frame,
                checksum: config.checksum || theirs.wants_checksum,
                may_send: Grant { bytes: theirs.credit_bytes as usize, envelopes: theirs.credit_envelopes as usize },
                may_receive: self.claim.grant,
                reserved_credit: theirs.has_reserved_credit,
                extended: theirs.is_extended && theirs.has_reserved_credit,
                lends: crosses_memory,
                allows_pull_only_of_users: false,
                pulls: crosses_memory,
                passes_files,
                is_own_user: self.control.credentials.is_some_and(|other| host::is_own_user(other.uid)),
                hands_out_regions: passes_files && theirs.rejoin.is_some_and(|rejoin| rejoin.port != 0),
                memory: theirs.memory,
            },
            link,
            process: self
                .control
                .credentials
                .and_then(|credentials| self.context.peer_processes.of(credentials.pid, self.control.began)),
            socket: self.control.socket.clone(),
            remote: self.control.remote,
        })
    }

    fn place(&self) -> Place {
        match (self.control.remote, self.theirs.rejoin) {
            _ if self.control.credentials.is_some() || self.is_redirected => Place::Local,
            (Some(remote), _) if !self.claim.is_accepting => Place::Dialled(remote),
            (Some(mut remote), Some(rejoin)) if rejoin.port != 0 => {
                remote.set_port(rejoin.port);
                Place::Stated(remote)
            }
            _ => Place::Unknown,
        }
    }

    pub fn no_route(&self) -> Outcome {
        let refusals: Vec<_> = self.refusals.iter().map(Refusal::to_string).collect();
        let message = format!("there is no route to {}: {}", self.control.peer_name, refusals.join("; "));
        Outcome::NoRoute(Error::new(ErrorKind::Refused, message))
    }
}
