//! The RDMA rung. The listener offers its addresses, and the dialler tries the most promising pairs in turn. A pair is
//! taken only when each side has read from the other through it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    conversation::Breakdown,
    ladder::{Climb, Rung, Slip},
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
const PROBE_PATIENCE: Duration = Duration::from_secs(2);

/// The details of the offers that follow the first.
enum Step {
    /// The dialler picks one of the listener's addresses, and gives its own.
    Try(u8, Door, QueueTerms),
    /// The listener is connected.
    Ready(QueueTerms),
    /// The speaker has read from the other side.
    Proved,
    /// The listener cannot use this pair.
    Failed(String),
}

impl Step {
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

pub(super) async fn lead(climb: &mut Climb<'_, '_>) -> Result<Rung, Slip> {
    let locals = climb.station.cards.survey(climb.station.common.config.device.as_deref()).map_err(|lack| {
        let what = format!("cannot use RDMA: {}", lack.why);
        if lack.has_devices { climb.surprising(RDMA, &what) } else { climb.expected(RDMA, &what) }
    })?;
    let mut heard = exchange(climb, locals.iter().flat_map(|local| local.door.encode()).collect()).await?;
    for _ in 0..MOST_TRIES {
        let Some(Step::Try(index, far, theirs)) = heard else { break };
        let local = locals.get(usize::from(index)).ok_or(Breakdown::Nonsense)?;
        let mut trial = start(climb, local)?;
        let mut outcome = trial.connect(&far, &theirs, climb.station.common.config.timeout);
        if outcome.is_ok() {
            heard = exchange(climb, Step::Ready(trial.terms).encode()).await?;
            if !matches!(heard, Some(Step::Proved)) {
                continue;
            }
            outcome = prove(climb, &mut trial, &theirs).await;
        }
        let answer = outcome.clone().map_or_else(Step::Failed, |()| Step::Proved);
        heard = exchange(climb, answer.encode()).await?;
        if outcome.is_ok() && heard.is_none() {
            return Ok(rung(climb, trial, local, &far));
        }
    }
    Err(Breakdown::Nonsense.into())
}

pub(super) async fn follow(climb: &mut Climb<'_, '_>, offer: &[u8]) -> Result<Rung, Slip> {
    let locals = climb.station.cards.survey(climb.station.common.config.device.as_deref());
    let locals = locals.map_err(|lack| climb.surprising(RDMA, &format!("cannot use RDMA: {}", lack.why)))?;
    let ours: Vec<_> = locals.iter().map(|local| local.door).collect();
    let theirs: Vec<_> = offer.as_chunks().0.iter().take(u8::MAX.into()).map(Door::decode).collect();
    let mut failures = Vec::new();
    for (near, far) in path::rank(&ours, &theirs, path::source_towards).into_iter().take(MOST_TRIES) {
        let (local, index, far) = (&locals[near], far as u8, &theirs[far]);
        let mut trial = start(climb, local)?;
        match try_pair(climb, &mut trial, local, index, far).await? {
            Ok(()) => return Ok(rung(climb, trial, local, far)),
            Err(why) => failures.push(format!("from {local} to {far}, {why}")),
        }
    }
    let list = |doors: &[Door]| doors.iter().map(Door::to_string).collect::<Vec<_>>().join(", ");
    let what = match failures.as_slice() {
        [] => format!("shares no RDMA network with its peer: it has {}, and the peer {}", list(&ours), list(&theirs)),
        _ => format!(
            "found no RDMA path that works: {}. Check the routes and the MTU, and for RoCE that UDP port 4791 is open; \
             or name another device in NEARWIRE_RDMA_DEVICE",
            failures.join("; ")
        ),
    };
    Err(climb.surprising(RDMA, &what))
}

/// The inner error ends this pair, and the outer one the rung.
async fn try_pair(
    climb: &mut Climb<'_, '_>,
    trial: &mut Trial,
    local: &Local,
    index: u8,
    far: &Door,
) -> Result<Result<(), String>, Slip> {
    let mut heard = exchange(climb, Step::Try(index, local.door, trial.terms).encode()).await?;
    if let Some(Step::Ready(theirs)) = heard {
        let connected = trial.connect(far, &theirs, climb.station.common.config.timeout);
        let proved = if connected.is_ok() { prove(climb, trial, &theirs).await } else { connected };
        if proved.is_err() {
            return Ok(proved);
        }
        heard = exchange(climb, Step::Proved.encode()).await?;
        if let Some(Step::Proved) = heard {
            return Ok(Ok(()));
        }
    }
    match heard {
        Some(Step::Failed(why)) => Ok(Err(format!("the peer found that {why}"))),
        _ => Err(Breakdown::Nonsense.into()),
    }
}

/// Says one thing and hears the next. `None` is the dialler's acceptance.
async fn exchange(climb: &mut Climb<'_, '_>, details: Vec<u8>) -> Result<Option<Step>, Slip> {
    climb.talk.send(&Setup::Offer { rung: RDMA, details }).await?;
    match climb.talk.receive().await? {
        Setup::Offer { rung: RDMA, details } => Ok(Some(Step::decode(&details).ok_or(Breakdown::Nonsense)?)),
        Setup::Accept => Ok(None),
        Setup::Refuse(refusal) if refusal.kind == RDMA => Err(Slip::Theirs(refusal)),
        _ => Err(Breakdown::Nonsense.into()),
    }
}

fn start(climb: &Climb<'_, '_>, local: &Local) -> Result<Trial, Slip> {
    let trial = climb.station.cards.open(&local.device).and_then(|card| Trial::new(&card, local));
    trial.map_err(|why| climb.surprising(RDMA, &format!("cannot use RDMA: {why}")))
}

async fn prove(climb: &Climb<'_, '_>, trial: &mut Trial, theirs: &QueueTerms) -> Result<(), String> {
    trial.probe(theirs);
    let started = Instant::now();
    loop {
        let waited = started.elapsed();
        if trial.is_proved().map_err(|status| format!("the path does not answer: {status}"))? {
            return Ok(());
        } else if waited >= PROBE_PATIENCE {
            return Err(format!("the path does not answer within {PROBE_PATIENCE:?}"));
        } else if waited > Duration::from_micros(50) {
            climb.station.reactor.sleep(waited.min(PROBE_PATIENCE / 40)).await;
        }
    }
}

fn rung(climb: &Climb<'_, '_>, trial: Trial, local: &Local, far: &Door) -> Rung {
    let detail = format!("from {local} to {far}, MTU {}", local.door.mtu.min(far.mtu));
    (AnyLink::Rdma(Box::new(trial.into_link(Arc::clone(&climb.talk.socket)))), detail)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::recordings::{assert_recorded, recorded};

    #[test]
    fn the_recorded_steps_hold() {
        let terms = QueueTerms::decode(&recorded("rdma.terms")).unwrap();
        let door = Door {
            gid: "fe80::9".parse().unwrap(),
            lid: 7,
            mtu: 4096,
            gigabits: 400,
            needs_route_header: true,
            partition: 0x800c,
        };
        for (name, step) in [
            ("rdma.try", Step::Try(2, door, terms)),
            ("rdma.ready", Step::Ready(terms)),
            ("rdma.proved", Step::Proved),
            ("rdma.failed", Step::Failed("down".into())),
        ] {
            assert_recorded(name, &step.encode());
            assert_recorded(name, &Step::decode(&recorded(name)).unwrap().encode());
        }
    }
}
