//! Negotiating RDMA. The listener offers its addresses, and the dialler tries the most promising pairs in turn. A pair is
//! taken only when each side has read from the other through it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    control::ControlError,
    negotiation::{Negotiation, NewLink, TransportError},
};
use crate::{
    RouteKind,
    log::printable,
    transport::{
        AnyLink,
        verbs::{
            path::{self, Door},
            setup::{Local, QueueTerms, Trial},
        },
    },
    wire::setup::Setup,
};

const RDMA: RouteKind = RouteKind::Rdma;
const MOST_TRIES: usize = 3;
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// The details of the offers that follow the first.
enum Message {
    /// The dialler picks one of the listener's addresses, and gives its own.
    Try(u8, Door, QueueTerms),
    /// The listener is connected.
    Ready(QueueTerms),
    /// The sender has read from the other side.
    Proved,
    /// The listener cannot use this pair.
    Failed(String),
}

impl Message {
    fn encode(&self) -> Vec<u8> {
        match self {
            Self::Try(index, door, terms) => [&[0, *index][..], &door.encode(), &terms.encode()].concat(),
            Self::Ready(terms) => [&[1][..], &terms.encode()].concat(),
            Self::Proved => vec![2],
            Self::Failed(why) => [&[3], why.as_bytes()].concat(),
        }
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        Some(match bytes {
            [0, index, rest @ ..] => {
                let (door, terms) = rest.split_first_chunk()?;
                Self::Try(*index, Door::decode(door), QueueTerms::decode(terms)?)
            }
            [1, terms @ ..] => Self::Ready(QueueTerms::decode(terms)?),
            [2, ..] => Self::Proved,
            [3, why @ ..] => Self::Failed(printable(&String::from_utf8_lossy(why))),
            _ => return None,
        })
    }
}

pub(super) async fn as_listener(negotiation: &mut Negotiation<'_, '_>) -> Result<NewLink, TransportError> {
    let locals =
        negotiation.context.cards.survey(negotiation.context.common.config.device.as_deref()).map_err(|lack| {
            let what = format!("cannot use RDMA: {}", lack.why);
            if lack.has_devices { negotiation.surprising(RDMA, &what) } else { negotiation.expected(RDMA, &what) }
        })?;
    let mut received = exchange(negotiation, locals.iter().flat_map(|local| local.door.encode()).collect()).await?;
    for _ in 0..MOST_TRIES {
        let Some(Message::Try(index, far, theirs)) = received else { break };
        let local = locals.get(usize::from(index)).ok_or(ControlError::Malformed)?;
        let mut trial = start(negotiation, local)?;
        let mut outcome = trial.connect(&far, &theirs, negotiation.context.common.config.timeout);
        if outcome.is_ok() {
            received = exchange(negotiation, Message::Ready(trial.terms).encode()).await?;
            if !matches!(received, Some(Message::Proved)) {
                continue;
            }
            outcome = prove(negotiation, &mut trial, &theirs).await;
        }
        let answer = outcome.clone().map_or_else(Message::Failed, |()| Message::Proved);
        received = exchange(negotiation, answer.encode()).await?;
        if outcome.is_ok() && received.is_none() {
            return Ok(new_link(negotiation, trial, local, &far));
        }
    }
    Err(ControlError::Malformed.into())
}

pub(super) async fn as_dialler(negotiation: &mut Negotiation<'_, '_>, offer: &[u8]) -> Result<NewLink, TransportError> {
    let locals = negotiation.context.cards.survey(negotiation.context.common.config.device.as_deref());
    let locals = locals.map_err(|lack| negotiation.surprising(RDMA, &format!("cannot use RDMA: {}", lack.why)))?;
    let ours: Vec<_> = locals.iter().map(|local| local.door).collect();
    let theirs: Vec<_> = offer.as_chunks().0.iter().take(u8::MAX.into()).map(Door::decode).collect();
    let mut failures = Vec::new();
    for (near, far) in path::rank(&ours, &theirs, path::source_towards).into_iter().take(MOST_TRIES) {
        let (local, index, far) = (&locals[near], far as u8, &theirs[far]);
        let mut trial = start(negotiation, local)?;
        match try_pair(negotiation, &mut trial, local, index, far).await? {
            Ok(()) => return Ok(new_link(negotiation, trial, local, far)),
            Err(why) => failures.push(format!("from {local} to {far}, {why}")),
        }
    }
    let list = |acceptors: &[Door]| acceptors.iter().map(Door::to_string).collect::<Vec<_>>().join(", ");
    let what = match failures.as_slice() {
        [] => format!("shares no RDMA network with its peer: it has {}, and the peer {}", list(&ours), list(&theirs)),
        _ => format!(
            "found no RDMA path that works: {}. Check the routes and the MTU, and for RoCE that UDP port 4791 is open; \
             or name another device in NEARWIRE_RDMA_DEVICE",
            failures.join("; ")
        ),
    };
    Err(negotiation.surprising(RDMA, &what))
}

/// The inner error ends this pair, and the outer one rules out RDMA.
async fn try_pair(
    negotiation: &mut Negotiation<'_, '_>,
    trial: &mut Trial,
    local: &Local,
    index: u8,
    far: &Door,
) -> Result<Result<(), String>, TransportError> {
    let mut received = exchange(negotiation, Message::Try(index, local.door, trial.terms).encode()).await?;
    if let Some(Message::Ready(theirs)) = received {
        let connected = trial.connect(far, &theirs, negotiation.context.common.config.timeout);
        let proved = if connected.is_ok() { prove(negotiation, trial, &theirs).await } else { connected };
        if proved.is_err() {
            return Ok(proved);
        }
        received = exchange(negotiation, Message::Proved.encode()).await?;
        if let Some(Message::Proved) = received {
            return Ok(Ok(()));
        }
    }
    match received {
        Some(Message::Failed(why)) => Ok(Err(format!("the peer found that {why}"))),
        _ => Err(ControlError::Malformed.into()),
    }
}

/// Sends one message and receives the reply. `None` is the dialler's acceptance.
async fn exchange(negotiation: &mut Negotiation<'_, '_>, details: Vec<u8>) -> Result<Option<Message>, TransportError> {
    negotiation.control.send(&Setup::Offer { kind: RDMA, details }).await?;
    match negotiation.control.receive().await? {
        Setup::Offer { kind: RDMA, details } => Ok(Some(Message::decode(&details).ok_or(ControlError::Malformed)?)),
        Setup::Accept => Ok(None),
        Setup::Refuse(refusal) if refusal.kind == RDMA => Err(TransportError::RefusedByPeer(refusal)),
        _ => Err(ControlError::Malformed.into()),
    }
}

fn start(negotiation: &Negotiation<'_, '_>, local: &Local) -> Result<Trial, TransportError> {
    let trial = negotiation.context.cards.open(&local.device).and_then(|card| Trial::new(&card, local));
    trial.map_err(|why| negotiation.surprising(RDMA, &format!("cannot use RDMA: {why}")))
}

async fn prove(negotiation: &Negotiation<'_, '_>, trial: &mut Trial, theirs: &QueueTerms) -> Result<(), String> {
    trial.probe(theirs);
    let started = Instant::now();
    loop {
        let waited = started.elapsed();
        if trial.is_proved().map_err(|status| format!("the path does not answer: {status}"))? {
            return Ok(());
        } else if waited >= PROBE_TIMEOUT {
            return Err(format!("the path does not answer within {PROBE_TIMEOUT:?}"));
        } else if waited > Duration::from_micros(50) {
            negotiation.context.reactor.sleep(waited.min(PROBE_TIMEOUT / 40)).await;
        }
    }
}

fn new_link(negotiation: &Negotiation<'_, '_>, trial: Trial, local: &Local, far: &Door) -> NewLink {
    let detail = format!("from {local} to {far}, MTU {}", local.door.mtu.min(far.mtu));
    (AnyLink::Rdma(Box::new(trial.into_link(Arc::clone(&negotiation.control.socket)))), detail)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::recordings::{assert_recorded, recorded};

    #[test]
    fn the_recorded_messages_hold() {
        let terms = QueueTerms::decode(&recorded("rdma.terms")).unwrap();
        let door = Door {
            gid: "fe80::9".parse().unwrap(),
            lid: 7,
            mtu: 4096,
            gigabits: 400,
            needs_route_header: true,
            partition: 0x800c,
        };
        for (name, message) in [
            ("rdma.try", Message::Try(2, door, terms)),
            ("rdma.ready", Message::Ready(terms)),
            ("rdma.proved", Message::Proved),
            ("rdma.failed", Message::Failed("down".into())),
        ] {
            assert_recorded(name, &message.encode());
            assert_recorded(name, &Message::decode(&recorded(name)).unwrap().encode());
        }
    }
}
