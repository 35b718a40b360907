//! The choice of transport. The listener offers or refuses each kind of route in turn, best first, and the dialler
//! accepts or refuses each offer. Both end up with the same route and the same refusals.

use std::rc::Rc;

use super::{
    claims::{Claim, Marks},
    common::{Established, LinkId, Report},
    context::Context,
    control::ControlError,
    liveness,
    negotiation::{Negotiation, Outcome, TransportError},
    rdma, shm,
};
use crate::{
    RouteKind,
    log::{first_time, log},
    wire::setup::{Intro, Setup},
};

pub(super) async fn as_listener(mut negotiation: Negotiation<'_, '_>) -> Result<Outcome, ControlError> {
    while let Some(kind) = negotiation.next_kind() {
        let taken = match (negotiation.check_allowed(kind), kind) {
            (Err(error), _) => Err(error),
            (_, RouteKind::ShmFile | RouteKind::Memfd) => shm::create(&mut negotiation, kind).await,
            (_, RouteKind::Tcp) if negotiation.control.credentials.is_some() => {
                let address = negotiation.context.local_address.clone();
                negotiation.control.send(&Setup::Redirect(address.clone())).await?;
                return Ok(Outcome::Redirected(address, negotiation.refusals));
            }
            (_, RouteKind::Tcp) => negotiation.offer(kind, Vec::new(), None).await.map(|()| negotiation.tcp_link()),
            (_, RouteKind::Rdma) => rdma::as_listener(&mut negotiation).await,
            (_, RouteKind::Loopback) => Err(ControlError::Malformed.into()),
        };
        if let Some(outcome) = negotiation.conclude(kind, taken).await? {
            return Ok(outcome);
        }
    }
    Ok(negotiation.no_route())
}

pub(super) async fn as_dialler(mut negotiation: Negotiation<'_, '_>) -> Result<Outcome, ControlError> {
    while let Some(kind) = negotiation.next_kind() {
        let taken = match negotiation.control.receive().await? {
            Setup::Refuse(refusal) if refusal.kind == kind => Err(TransportError::RefusedByPeer(refusal)),
            Setup::Redirect(address) if kind == RouteKind::Tcp && address.identity() == negotiation.claim.identity => {
                return Ok(Outcome::Redirected(address, negotiation.refusals));
            }
            Setup::Offer { kind: offered, details } if offered == kind => match (negotiation.check_allowed(kind), kind)
            {
                (Err(error), _) => Err(error),
                (_, RouteKind::ShmFile | RouteKind::Memfd) => shm::open(&mut negotiation, kind, &details),
                (_, RouteKind::Tcp) => Ok(negotiation.tcp_link()),
                (_, RouteKind::Rdma) => rdma::as_dialler(&mut negotiation, &details).await,
                (_, RouteKind::Loopback) => Err(ControlError::Malformed.into()),
            },
            _ => return Err(ControlError::Malformed),
        };
        if taken.is_ok() {
            negotiation.control.send(&Setup::Accept).await?;
        }
        if let Some(outcome) = negotiation.conclude(kind, taken).await? {
            return Ok(outcome);
        }
    }
    Ok(negotiation.no_route())
}

/// Gives a finished link to the endpoint, and goes on watching it.
pub(super) fn hand_over(context: &Rc<Context>, claim: Claim<'_>, theirs: &Intro, link: Established) {
    let (profile, route) = (&link.profile, &link.route);
    log!(INFO, "connected to peer {profile} over {route}");
    for refusal in route.refusals.iter().filter(|refusal| refusal.surprising && first_time(&refusal.reason)) {
        log!(WARN, "using {} with peer {profile}, {refusal}", route.kind);
    }
    context.reactor.forget(&link.socket);
    let watcher =
        liveness::watch(context.clone(), claim.identity, link.place, link.socket.clone(), link.remote.is_some());
    let watcher = context.reactor.spawn(watcher);
    context.cancel_dial(claim.identity);
    let id = LinkId { identity: claim.identity, watcher };
    claim.link(id, Marks { token: theirs.rejoin.map(|it| it.token), certified_name: link.certified_name.clone() });
    context.common.reports.post(Report::Linked(id, Box::new(link)));
}
