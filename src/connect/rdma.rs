//! Negotiating RDMA. The listener offers its addresses, and the dialler tries the most promising pairs in turn. A pair is
//! taken only when each side has read from the other through it.

use std::{sync::Arc, time::Duration};

use super::{
    control::ControlError,
    negotiation::{Negotiation, NewLink, TransportError},
};
use crate::{
    RouteKind,
    log::printable,
    sys::{Moment, interfaces::source_towards},
    transport::{
        AnyLink,
        verbs::{
            path::{self, PortAddress},
            setup::{LocalPort, PendingConnection, QueuePairInfo},
        },
    },
    wire::setup::Setup,
};

const RDMA: RouteKind = RouteKind::Rdma;
const MOST_TRIES: usize = 3;
/// Time for the NIC to send a lost packet three times more.
const PROBE_TIMEOUT: Duration = Duration::from_secs(4);
/// A link that can be resumed need not outlast an outage. This has its NIC send a lost packet again after a second.
const RESUMABLE_NIC_TIMEOUT: Duration = Duration::from_secs(7);

/// The details of the offers that follow the first.
enum Message {
    /// The dialler picks one of the listener's addresses, and gives its own.
    Try(u8, PortAddress, QueuePairInfo),
    /// The listener is connected.
    Ready(QueuePairInfo),
    /// The sender has read from the other side.
    Proved,
    /// The listener cannot use this pair.
    Failed(String),
}

impl Message {
    fn encode(&self) -> Vec<u8> {
        match self {
            Self::Try(index, address, info) => [&[0, *index][..], &address.encode(), &info.encode()].concat(),
            Self::Ready(info) => [&[1][..], &info.encode()].concat(),
            Self::Proved => vec![2],
            Self::Failed(why) => [&[3], why.as_bytes()].concat(),
        }
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        Some(match bytes {
            [0, index, rest @ ..] => {
                let (address, info) = rest.split_first_chunk()?;
                Self::Try(*index, PortAddress::decode(address), QueuePairInfo::decode(info)?)
            }
            [1, info @ ..] => Self::Ready(QueuePairInfo::decode(info)?),
            [2, ..] => Self::Proved,
            [3, why @ ..] => Self::Failed(printable(&String::from_utf8_lossy(why))),
            _ => return None,
        })
    }
}

pub(super) async fn as_listener(negotiation: &mut Negotiation<'_, '_>) -> Result<NewLink, TransportError> {
    let locals =
        negotiation.context.nics.survey(negotiation.context.common.config.device.as_deref()).map_err(|error| {
            let what = format!("cannot use RDMA: {}", error.why);
            if error.has_devices { negotiation.surprising(RDMA, &what) } else { negotiation.expected(RDMA, &what) }
        })?;
    let mut received = exchange(negotiation, locals.iter().flat_map(|local| local.address.encode()).collect()).await?;
    for _ in 0..MOST_TRIES {
        let Some(Message::Try(index, far, theirs)) = received else { break };
        let local = locals.get(usize::from(index)).ok_or(ControlError::Malformed)?;
        let mut pending = start(negotiation, local)?;
        let mut outcome = pending.connect(&far, &theirs, &negotiation.context.common.config, nic_timeout(negotiation));
        if outcome.is_ok() {
            received = exchange(negotiation, Message::Ready(pending.info).encode()).await?;
            if !matches!(received, Some(Message::Proved)) {
                continue;
            }
            outcome = prove(negotiation, &mut pending, &theirs).await;
        }
        let answer = outcome.clone().map_or_else(Message::Failed, |()| Message::Proved);
        received = match exchange(negotiation, answer.encode()).await {
            Err(error) if outcome.is_ok() => {
                return Err(error.at_acceptance(|| new_link(negotiation, pending, local, &far)));
            }
            received => received?,
        };
        if outcome.is_ok() && received.is_none() {
            return Ok(new_link(negotiation, pending, local, &far));
        }
    }
    Err(ControlError::Malformed.into())
}

pub(super) async fn as_dialler(negotiation: &mut Negotiation<'_, '_>, offer: &[u8]) -> Result<NewLink, TransportError> {
    let locals = negotiation.context.nics.survey(negotiation.context.common.config.device.as_deref());
    let locals = locals.map_err(|error| negotiation.surprising(RDMA, &format!("cannot use RDMA: {}", error.why)))?;
    let ours: Vec<_> = locals.iter().map(|local| local.address).collect();
    let theirs: Vec<_> = offer.as_chunks().0.iter().take(u8::MAX.into()).map(PortAddress::decode).collect();
    let mut failures = Vec::new();
    for (near, far) in path::rank(&ours, &theirs, source_towards).into_iter().take(MOST_TRIES) {
        let (local, index, far) = (&locals[near], far as u8, &theirs[far]);
        let mut pending = start(negotiation, local)?;
        match try_pair(negotiation, &mut pending, local, index, far).await? {
            Ok(()) => return Ok(new_link(negotiation, pending, local, far)),
            Err(why) => failures.push(format!("from {local} to {far}, {why}")),
        }
    }
    let list = |addresses: &[PortAddress]| addresses.iter().map(PortAddress::to_string).collect::<Vec<_>>().join(", ");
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
    pending: &mut PendingConnection,
    local: &LocalPort,
    index: u8,
    far: &PortAddress,
) -> Result<Result<(), String>, TransportError> {
    let mut received = exchange(negotiation, Message::Try(index, local.address, pending.info).encode()).await?;
    if let Some(Message::Ready(theirs)) = received {
        let connected = pending.connect(far, &theirs, &negotiation.context.common.config, nic_timeout(negotiation));
        let proved = if connected.is_ok() { prove(negotiation, pending, &theirs).await } else { connected };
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

fn nic_timeout(negotiation: &Negotiation<'_, '_>) -> Duration {
    let timeout = negotiation.context.common.config.timeout;
    negotiation.theirs.resume.map_or(timeout, |_| timeout.min(RESUMABLE_NIC_TIMEOUT))
}

fn start(negotiation: &Negotiation<'_, '_>, local: &LocalPort) -> Result<PendingConnection, TransportError> {
    let pending = negotiation.context.nics.open(&local.device).and_then(|nic| PendingConnection::new(&nic, local));
    pending.map_err(|why| negotiation.surprising(RDMA, &format!("cannot use RDMA: {why}")))
}

async fn prove(
    negotiation: &Negotiation<'_, '_>,
    pending: &mut PendingConnection,
    theirs: &QueuePairInfo,
) -> Result<(), String> {
    pending.probe(theirs);
    let started = Moment::now();
    loop {
        let waited = started.elapsed();
        if pending.is_proved().map_err(|status| format!("the path does not answer: {status}"))? {
            return Ok(());
        } else if waited >= PROBE_TIMEOUT {
            return Err(format!("the path does not answer within {PROBE_TIMEOUT:?}"));
        } else if waited > Duration::from_micros(50) {
            negotiation.context.reactor.sleep(waited.min(PROBE_TIMEOUT / 40)).await;
        }
    }
}

fn new_link(
    negotiation: &Negotiation<'_, '_>,
    pending: PendingConnection,
    local: &LocalPort,
    far: &PortAddress,
) -> NewLink {
    let (config, mut detail) =
        (&negotiation.context.common.config, format!("from {local} to {far}, MTU {}", local.address.mtu.min(far.mtu)));
    let marks = [("traffic class", local.traffic_class(config)), ("service level", config.service_level)];
    detail.extend(marks.into_iter().filter(|&(_, value)| value != 0).map(|(what, value)| format!(", {what} {value}")));
    (AnyLink::Rdma(Box::new(pending.into_link(Arc::clone(&negotiation.control.socket)))), detail)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::recordings::{assert_recorded, recorded};

    #[test]
    fn the_recorded_messages_hold() {
        let info = QueuePairInfo::decode(&recorded("rdma.terms")).unwrap();
        let address = PortAddress {
            gid: "fe80::9".parse().unwrap(),
            lid: 7,
            mtu: 4096,
            gigabits: 400,
            needs_route_header: true,
            partition: 0x800c,
        };
        for (name, message) in [
            ("rdma.try", Message::Try(2, address, info)),
            ("rdma.ready", Message::Ready(info)),
            ("rdma.proved", Message::Proved),
            ("rdma.failed", Message::Failed("down".into())),
        ] {
            assert_recorded(name, &message.encode());
            assert_recorded(name, &Message::decode(&recorded(name)).unwrap().encode());
        }
    }
}
