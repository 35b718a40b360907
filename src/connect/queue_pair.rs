//! The steps of connecting a queue pair that wait for the network. Other peers' handshakes go on meanwhile.

use std::{io, time::Duration};

use super::{
    negotiation::Negotiation,
    reactor::{Backoff, Reactor},
};
use crate::{
    sys::{Moment, neighbour::Resolution},
    transport::verbs::{
        path::PortAddress,
        setup::{PendingConnection, QueuePairInfo},
    },
};

#[derive(Clone, Copy)]
pub(super) struct Patience {
    next_hop: Duration,
    probe: Duration,
}

/// Time for five requests for the next hop's address, and for the NIC to send a lost packet three times more.
pub(super) const FIRST_PATH: Patience = Patience { next_hop: Duration::from_secs(5), probe: Duration::from_secs(4) };
/// A link that works waits for its second path, so that outlasts only one loss of each kind.
pub(super) const SECOND_PATH: Patience =
    Patience { next_hop: Duration::from_millis(1500), probe: Duration::from_secs(2) };
/// A link that can be resumed need not outlast an outage. This has its NIC send a lost packet again after a second.
const RESUMABLE_NIC_TIMEOUT: Duration = Duration::from_secs(7);

pub(super) async fn connect(
    negotiation: &Negotiation<'_, '_>,
    pending: &mut PendingConnection,
    (far, theirs): (&PortAddress, &QueuePairInfo),
    Patience { next_hop: patience, .. }: Patience,
) -> Result<(), String> {
    let (reactor, config) = (&negotiation.context.reactor, &negotiation.context.common.config);
    let timeout = negotiation.theirs.resume.map_or(config.timeout, |_| config.timeout.min(RESUMABLE_NIC_TIMEOUT));
    let (deadline, mut backoff) = (Moment::now() + patience, Backoff::new());
    while !deadline.has_passed() {
        let is_known = match pending.local.interface.as_ref().and_then(|from| Resolution::start(from, far.ip())) {
            Some(resolution) => poll_until(reactor, deadline, || resolution.outcome()).await == Some(true),
            None => true,
        };
        match is_known.then(|| pending.connect(far, theirs, config, timeout)) {
            Some(Ok(())) => return Ok(()),
            Some(Err(error)) if error.kind() != io::ErrorKind::TimedOut => {
                return Err(format!("the queue pair cannot connect: {error}"));
            }
            _ => backoff.wait(reactor).await,
        }
    }
    Err(format!("the next hop does not answer ARP or neighbour discovery within {patience:?}"))
}

/// Reads from the other side, which must be connected.
pub(super) async fn prove(
    negotiation: &Negotiation<'_, '_>,
    pending: &mut PendingConnection,
    theirs: &QueuePairInfo,
    Patience { probe: patience, .. }: Patience,
) -> Result<(), String> {
    pending.probe(theirs);
    match poll_until(&negotiation.context.reactor, Moment::now() + patience, || pending.outcome_of_probe()).await {
        Some(outcome) => outcome.map_err(|status| format!("the path does not answer: {status}")),
        None => Err(format!("the path does not answer within {patience:?}")),
    }
}

/// For an answer that usually comes within microseconds, and that no descriptor announces.
async fn poll_until<T>(reactor: &Reactor, deadline: Moment, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Moment::now();
    loop {
        let (found, waited) = (look(), started.elapsed());
        if found.is_some() || deadline.has_passed() {
            return found;
        } else if waited > Duration::from_micros(50) {
            reactor.sleep(waited.min(Duration::from_millis(100))).await;
        }
    }
}
