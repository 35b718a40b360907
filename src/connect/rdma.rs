//! Negotiating RDMA. The listener offers its addresses, and the dialler tries the most promising pairs in turn. A pair is
//! taken only when each side has read from the other through it. One more try follows, for a second path on other devices.

use std::{collections::HashMap, sync::Arc};

use super::{
    control::ControlError,
    negotiation::{Negotiation, NewLink, TransportError},
    queue_pair::{FIRST_PATH, Patience, SECOND_PATH, connect, prove},
};
use crate::{
    RouteKind,
    log::{first_time, log, printable},
    sys::interfaces::source_towards,
    transport::{
        AnyLink, Carrier,
        verbs::{
            path::{Candidate, Pair, PortAddress, Ranking},
            rails::Rail,
            setup::{PendingConnection, QueuePairInfo},
            survey::LocalPort,
        },
    },
    wire::setup::Setup,
};

const RDMA: RouteKind = RouteKind::Rdma;
const MOST_TRIES: usize = 3;
const ADVICE: &str = "Check the routes and the MTU, and for RoCE that UDP port 4791 is open; or name another device in \
                      NEARWIRE_RDMA_DEVICE";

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
                Self::Try(*index, PortAddress::decode(address)?, QueuePairInfo::decode(info)?)
            }
            [1, info @ ..] => Self::Ready(QueuePairInfo::decode(info)?),
            [2, ..] => Self::Proved,
            [3, why @ ..] => Self::Failed(printable(&String::from_utf8_lossy(why))),
            _ => return None,
        })
    }
}

/// A connection through which each side has read from the other, and the peer's address.
struct Proved(PendingConnection, PortAddress);

pub(super) async fn as_listener(negotiation: &mut Negotiation<'_, '_>) -> Result<NewLink, TransportError> {
    let locals = negotiation.context.nics.survey().map_err(|error| {
        let what = format!("cannot use RDMA: {}", error.why);
        if error.has_devices { negotiation.surprising(RDMA, &what) } else { negotiation.expected(RDMA, &what) }
    })?;
    let offer = locals.iter().flat_map(|local| local.candidate().encode(negotiation.theirs.stripes)).collect();
    let mut received = exchange(negotiation, offer).await;
    let (mut first, mut second, mut tries) = (None, None, 0..MOST_TRIES);
    while let Ok(Some(Message::Try(index, far, theirs))) = received {
        let local = locals.get(usize::from(index)).ok_or(ControlError::Malformed)?;
        if first.is_some() && negotiation.theirs.stripes {
            let pending = start(negotiation, local, Rail::Second);
            (second, received) = answer_try(negotiation, pending, (far, theirs), SECOND_PATH).await;
            break;
        } else if first.is_some() || tries.next().is_none() {
            break;
        }
        let pending = start(negotiation, local, Rail::First).map_err(|why| cannot_use(negotiation, &why))?;
        (first, received) = answer_try(negotiation, Ok(pending), (far, theirs), FIRST_PATH).await;
    }
    match (first, received) {
        (Some(first), Ok(None)) => Ok(new_link(negotiation, first, second)),
        (Some(first), Err(error)) => Err(error.at_acceptance(|| new_link(negotiation, first, second))),
        (None, Err(error)) => Err(error),
        _ => Err(ControlError::Malformed.into()),
    }
}

/// Gives the pair if it works, and what the dialler has said next.
async fn answer_try(
    negotiation: &mut Negotiation<'_, '_>,
    mut pending: Result<PendingConnection, String>,
    (far, theirs): (PortAddress, QueuePairInfo),
    patience: Patience,
) -> (Option<Proved>, Reply) {
    if let Ok(connection) = &mut pending {
        let mut outcome = connect(negotiation, connection, (&far, &theirs), patience).await;
        if outcome.is_ok() {
            match exchange(negotiation, Message::Ready(connection.info).encode()).await {
                Ok(Some(Message::Proved)) => outcome = prove(negotiation, connection, &theirs, patience).await,
                other => return (None, other),
            }
        }
        pending = outcome.and(pending);
    }
    let answer = pending.as_ref().map_or_else(|why| Message::Failed(why.clone()), |_| Message::Proved);
    (pending.ok().map(|pending| Proved(pending, far)), exchange(negotiation, answer.encode()).await)
}

pub(super) async fn as_dialler(negotiation: &mut Negotiation<'_, '_>, offer: &[u8]) -> Result<NewLink, TransportError> {
    let locals = negotiation.context.nics.survey().map_err(|error| cannot_use(negotiation, &error.why))?;
    let ours = Vec::from_iter(locals.iter().map(LocalPort::candidate));
    let theirs = Candidate::decode_list(offer, negotiation.theirs.stripes).ok_or(ControlError::Malformed)?;
    let (apart, mut sources) = (&negotiation.context.nics.are_rails_apart, HashMap::new());
    let mut ranking = Ranking::new(&ours, &theirs, apart.get(), |index, ip| {
        let local = &locals[index];
        local.is_in_subnet_of(ip)
            || *sources.entry(ip).or_insert_with(|| source_towards(ip)) == Some(local.address.ip())
    });
    let mut failures = Vec::new();
    while failures.len() < MOST_TRIES
        && let Some(pair) = ranking.next()
    {
        let pending =
            start(negotiation, &locals[pair.ours], Rail::First).map_err(|why| cannot_use(negotiation, &why))?;
        match try_pair(negotiation, pending, (pair, &theirs), FIRST_PATH).await? {
            Ok(first) => {
                apart.set(apart.get() || ranking.shows_rails_apart());
                let second = try_second_path(negotiation, ranking.second_path(pair), &locals, &theirs).await?;
                return Ok(new_link(negotiation, first, second));
            }
            Err(why) => failures.push(why),
        }
    }
    if failures.is_empty() {
        let [ours, theirs] =
            [ours, theirs].map(|list| Vec::from_iter(list.iter().map(|it| it.address.to_string())).join(", "));
        let what = format!("shares no RDMA network with its peer: it has {ours}, and the peer {theirs}");
        return Err(negotiation.surprising(RDMA, &what));
    }
    Err(negotiation.for_now(RDMA, &format!("found no RDMA path that works: {}. {ADVICE}", failures.join("; "))))
}

async fn try_second_path(
    negotiation: &mut Negotiation<'_, '_>,
    pair: Option<Pair>,
    locals: &[LocalPort],
    theirs: &[Candidate],
) -> Result<Option<Proved>, TransportError> {
    let Some(pair) = pair else { return Ok(None) };
    let outcome = match start(negotiation, &locals[pair.ours], Rail::Second) {
        Ok(pending) => try_pair(negotiation, pending, (pair, theirs), SECOND_PATH).await?,
        Err(why) => Err(why),
    };
    if let Err(why) = &outcome
        && first_time("second RDMA path")
    {
        log!(WARN, "long messages to {} use one RDMA device and not two: {why}", negotiation.control.peer_name);
    }
    Ok(outcome.ok())
}

/// The inner error ends this pair, and the outer one rules out RDMA.
async fn try_pair(
    negotiation: &mut Negotiation<'_, '_>,
    mut pending: PendingConnection,
    (pair, candidates): (Pair, &[Candidate]),
    patience: Patience,
) -> Result<Result<Proved, String>, TransportError> {
    let (far, local) = (candidates[pair.theirs].address, pending.local.clone());
    let failed = |why| Ok(Err(format!("from {local} to {far}, {why}")));
    let mut received =
        exchange(negotiation, Message::Try(pair.theirs as u8, local.address, pending.info).encode()).await?;
    if let Some(Message::Ready(theirs)) = received {
        let connected = connect(negotiation, &mut pending, (&far, &theirs), patience).await;
        let proved =
            if connected.is_ok() { prove(negotiation, &mut pending, &theirs, patience).await } else { connected };
        if let Err(why) = proved {
            return failed(why);
        }
        received = exchange(negotiation, Message::Proved.encode()).await?;
        if let Some(Message::Proved) = received {
            return Ok(Ok(Proved(pending, far)));
        }
    }
    match received {
        Some(Message::Failed(why)) => failed(format!("the peer found that {why}")),
        _ => Err(ControlError::Malformed.into()),
    }
}

/// `None` is the dialler's acceptance.
type Reply = Result<Option<Message>, TransportError>;

/// Sends one message and receives the reply.
async fn exchange(negotiation: &mut Negotiation<'_, '_>, details: Vec<u8>) -> Reply {
    negotiation.control.send(&Setup::Offer { kind: RDMA, details }).await?;
    match negotiation.control.receive().await? {
        Setup::Offer { kind: RDMA, details } => Ok(Some(Message::decode(&details).ok_or(ControlError::Malformed)?)),
        Setup::Accept => Ok(None),
        Setup::Refuse(refusal) if refusal.kind == RDMA => Err(TransportError::RefusedByPeer(refusal)),
        _ => Err(ControlError::Malformed.into()),
    }
}

fn cannot_use(negotiation: &Negotiation<'_, '_>, why: &str) -> TransportError {
    negotiation.surprising(RDMA, &format!("cannot use RDMA: {why}"))
}

fn start(negotiation: &Negotiation<'_, '_>, local: &LocalPort, rail: Rail) -> Result<PendingConnection, String> {
    PendingConnection::new(&negotiation.context.nics.open(&local.device)?, local, rail)
}

fn new_link(negotiation: &Negotiation<'_, '_>, first: Proved, second: Option<Proved>) -> NewLink {
    let describe = |Proved(PendingConnection { local, .. }, far): &Proved| {
        let config = &negotiation.context.common.config;
        let marks = [("traffic class", local.traffic_class(config)), ("service level", config.service_level)];
        let marks = marks.into_iter().filter(|&(_, value)| value != 0).map(|(what, value)| format!(", {what} {value}"));
        format!("from {local} to {far}, MTU {}{}", local.address.mtu.min(far.mtu), String::from_iter(marks))
    };
    let mut detail = describe(&first);
    detail.extend(second.iter().map(|second| format!(", striped with the path {}", describe(second))));
    let link = first.0.into_link(second.map(|second| second.0), Arc::clone(&negotiation.control.socket));
    (AnyLink::Network(Carrier::Rdma(Box::new(link))), detail)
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
