//! The choice of route. The listener offers or refuses each rung in turn, and the dialler accepts or refuses each offer.
//! Both end up with the same route and the same refusals.

use std::os::fd::BorrowedFd;

use super::{
    Established,
    claims::Claim,
    conversation::{Breakdown, Conversation},
    rdma_rung, shm_rung,
    station::Station,
};
use crate::{
    Address, Error, ErrorKind, Refusal, Route, RouteKind,
    log::log,
    proto::{Grant, Terms},
    transport::{AnyLink, tcp::TcpLink},
    wire::setup::{Intro, Setup},
};

/// One side's walk down the ladder.
pub(super) struct Climb<'a, 'r> {
    pub station: &'a Station,
    pub talk: &'a mut Conversation<'r>,
    pub claim: &'a Claim<'a>,
    pub theirs: &'a Intro,
    pub refusals: Vec<Refusal>,
}

pub(super) enum Outcome {
    Linked(Box<Established>),
    Redirected(Address, Vec<Refusal>),
    NoRoute(Error),
}

/// A link, and its particulars for people.
pub(super) type Rung = (AnyLink, String);

/// Why a rung was not taken.
pub(super) enum Slip {
    /// The other side has yet to hear of it.
    Ours(Refusal),
    Theirs(Refusal),
    Broke(Breakdown),
}

impl From<Breakdown> for Slip {
    fn from(breakdown: Breakdown) -> Self {
        Self::Broke(breakdown)
    }
}

pub(super) async fn lead(mut climb: Climb<'_, '_>) -> Result<Outcome, Breakdown> {
    while let Some(kind) = climb.next_rung() {
        let taken = match (climb.check_allowed(kind), kind) {
            (Err(slip), _) => Err(slip),
            (_, RouteKind::ShmFile | RouteKind::Memfd) => shm_rung::create(&mut climb, kind).await,
            (_, RouteKind::Tcp) if climb.talk.credentials.is_some() => {
                let address = climb.station.local_address.clone();
                climb.talk.send(&Setup::Redirect(address.clone())).await?;
                return Ok(Outcome::Redirected(address, climb.refusals));
            }
            (_, RouteKind::Tcp) => climb.offer(kind, Vec::new(), None).await.map(|()| climb.tcp_rung()),
            (_, RouteKind::Rdma) => rdma_rung::lead(&mut climb).await,
            (_, RouteKind::Loopback) => Err(Breakdown::Nonsense.into()),
        };
        if let Some(outcome) = climb.conclude(kind, taken).await? {
            return Ok(outcome);
        }
    }
    Ok(climb.no_route())
}

pub(super) async fn follow(mut climb: Climb<'_, '_>) -> Result<Outcome, Breakdown> {
    while let Some(kind) = climb.next_rung() {
        let taken = match climb.talk.receive().await? {
            Setup::Refuse(refusal) if refusal.kind == kind => Err(Slip::Theirs(refusal)),
            Setup::Redirect(address) if kind == RouteKind::Tcp && address.identity() == climb.claim.identity => {
                return Ok(Outcome::Redirected(address, climb.refusals));
            }
            Setup::Offer { rung, details } if rung == kind => match (climb.check_allowed(kind), kind) {
                (Err(slip), _) => Err(slip),
                (_, RouteKind::ShmFile | RouteKind::Memfd) => shm_rung::open(&mut climb, kind, &details),
                (_, RouteKind::Tcp) => Ok(climb.tcp_rung()),
                (_, RouteKind::Rdma) => rdma_rung::follow(&mut climb, &details).await,
                (_, RouteKind::Loopback) => Err(Breakdown::Nonsense.into()),
            },
            _ => return Err(Breakdown::Nonsense),
        };
        if taken.is_ok() {
            climb.talk.send(&Setup::Accept).await?;
        }
        if let Some(outcome) = climb.conclude(kind, taken).await? {
            return Ok(outcome);
        }
    }
    Ok(climb.no_route())
}

impl Climb<'_, '_> {
    fn next_rung(&self) -> Option<RouteKind> {
        RouteKind::LADDER.get(self.refusals.len()).copied()
    }

    /// A refusal by this side that a user would not expect. `what` is worded to follow this side's name.
    pub fn surprising(&self, kind: RouteKind, what: &str) -> Slip {
        Slip::Ours(Refusal { kind, reason: format!("{} {what}", self.station.common.profile), surprising: true })
    }

    /// A refusal by this side that follows from a setting, or from where the peers are.
    pub fn expected(&self, kind: RouteKind, what: &str) -> Slip {
        Slip::Ours(Refusal { kind, reason: format!("{} {what}", self.station.common.profile), surprising: false })
    }

    fn check_allowed(&self, kind: RouteKind) -> Result<(), Slip> {
        let Some(transport) = kind.transport() else { return Ok(()) };
        let common = &self.station.common;
        let sides = [(common.config.transports, &common.profile), (self.theirs.transports, &self.theirs.profile)];
        match sides.into_iter().find(|(allowed, _)| allowed & transport.bit() == 0) {
            Some((_, who)) => {
                let reason = format!("{who} leaves {transport} out of NEARWIRE_ROUTES");
                Err(Slip::Ours(Refusal { kind, reason, surprising: false }))
            }
            None => Ok(()),
        }
    }

    /// Offers a rung, and succeeds if the dialler accepts it.
    pub async fn offer(&mut self, rung: RouteKind, details: Vec<u8>, fd: Option<BorrowedFd<'_>>) -> Result<(), Slip> {
        self.talk.send_with(&Setup::Offer { rung, details }, fd).await?;
        match self.talk.receive().await? {
            Setup::Accept => Ok(()),
            Setup::Refuse(refusal) if refusal.kind == rung => Err(Slip::Theirs(refusal)),
            _ => Err(Breakdown::Nonsense.into()),
        }
    }

    fn tcp_rung(&self) -> Rung {
        let socket = &self.talk.socket;
        let [from, to] = [socket.local_addr(), socket.peer_addr()].map(|address| {
            let address = address.ok().and_then(|address| address.as_socket());
            address.map_or("?".into(), |address| {
                std::net::SocketAddr::new(address.ip().to_canonical(), address.port()).to_string()
            })
        });
        (AnyLink::Tcp(TcpLink::new(socket.clone(), self.station.flusher.clone())), format!("from {from} to {to}"))
    }

    /// `None` if the climb goes on.
    async fn conclude(&mut self, kind: RouteKind, taken: Result<Rung, Slip>) -> Result<Option<Outcome>, Breakdown> {
        let refusal = match taken {
            Ok((link, detail)) => return Ok(Some(self.linked(kind, link, detail))),
            Err(Slip::Broke(breakdown)) => return Err(breakdown),
            Err(Slip::Theirs(refusal)) => refusal,
            Err(Slip::Ours(refusal)) => {
                self.talk.send(&Setup::Refuse(refusal.clone())).await?;
                refusal
            }
        };
        log!(DEBUG, "with {}, {refusal}", self.talk.whom);
        self.refusals.push(refusal);
        Ok(None)
    }

    fn linked(&mut self, kind: RouteKind, link: AnyLink, detail: String) -> Outcome {
        let (config, theirs, sizes) = (&self.station.common.config, self.theirs, link.sizes());
        let crosses_memory = matches!(link, AnyLink::Shm(_)) && config.cross_memory && theirs.beacon.0 != 0;
        Outcome::Linked(Box::new(Established {
            identity: self.claim.identity,
            profile: theirs.profile.clone(),
            route: Route { kind, detail, refusals: std::mem::take(&mut self.refusals) },
            terms: Terms {
                eager_limit: sizes.eager,
                data_limit: sizes.data_frame,
                checksum: config.checksum || theirs.wants_checksum,
                may_send: Grant { bytes: theirs.credit_bytes as usize, envelopes: theirs.credit_envelopes as usize },
                may_receive: self.claim.grant,
                reserved_credit: theirs.has_reserved_credit,
                lends: crosses_memory,
                pulls: crosses_memory,
                memory: theirs.memory,
            },
            link,
            witness: self
                .talk
                .credentials
                .and_then(|credentials| self.station.witnesses.of(credentials.pid, self.talk.began)),
            socket: self.talk.socket.clone(),
        }))
    }

    fn no_route(&self) -> Outcome {
        let refusals: Vec<_> = self.refusals.iter().map(Refusal::to_string).collect();
        let message = format!("there is no route to {}: {}", self.talk.whom, refusals.join("; "));
        Outcome::NoRoute(Error::new(ErrorKind::Refused, message))
    }
}
