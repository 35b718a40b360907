//! The choice of transport. The listener offers or refuses each kind of route in turn, best first, and the dialler
//! accepts or refuses each offer. Both end up with the same route and the same refusals.

use super::{
    control::ControlError,
    negotiation::{Negotiation, Outcome, TransportError},
    rdma, shm,
};
use crate::{RouteKind, wire::setup::Setup};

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
            (_, RouteKind::Tcp) => match negotiation.offer(kind, Vec::new(), None).await {
                Ok(()) => Ok(negotiation.tcp_link()),
                Err(error) => Err(error.at_acceptance(|| negotiation.tcp_link())),
            },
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
    // A peer on another node must not be able to send this side's dials elsewhere.
    let is_unix = negotiation.control.credentials.is_some();
    while let Some(kind) = negotiation.next_kind() {
        let taken = match negotiation.control.receive().await? {
            Setup::Refuse(refusal) if refusal.kind == kind => Err(TransportError::RefusedByPeer(refusal)),
            Setup::Redirect(address)
                if kind == RouteKind::Tcp && is_unix && address.identity() == negotiation.claim.identity =>
            {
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
