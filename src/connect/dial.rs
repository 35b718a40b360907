//! The dialler's side of a connection.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use super::{
    Callee,
    claims::Standing,
    ladder::{self, Climb, Outcome},
    reach::{Answer, Lesson, Miss, Search},
    reactor::Backoff,
    station::Station,
};
use crate::{
    Address, Error, ErrorKind, Refusal, Result, address::Identity, proto::handshake::Role, sys::segment,
    wire::setup::Setup,
};

enum Setback {
    Missed(Vec<Miss>),
    Final(Error),
}

enum Step {
    Linked(Identity),
    Redirected(Address, Vec<Refusal>),
}

/// Tries until there is a link to the callee, whoever made it, or until that is hopeless.
pub(super) async fn dial(station: &Rc<Station>, callee: &Callee) -> Result<Identity> {
    let (deadline, mut backoff) = (Instant::now() + station.common.config.timeout, Backoff::new());
    // A peer that dies during set-up is refused at the next attempt, and this tells the two apart.
    let mut interrupted = None;
    loop {
        if let Some(identity) = await_other_connection(station, callee).await {
            return Ok(identity);
        }
        let mut misses = match attempt(station, callee, deadline).await {
            Ok(identity) => return Ok(identity),
            Err(Setback::Final(error)) => return Err(error),
            Err(Setback::Missed(misses)) => misses,
        };
        let lesson = misses.iter().map(|miss| miss.lesson).max().unwrap_or(Lesson::NoPath);
        // An address exists only once its endpoint listens, but a server at a known port may start late.
        let may_come = matches!(callee, Callee::HostAndPort(..)) && lesson <= Lesson::NobodyThere;
        let give_up = match lesson {
            Lesson::Busy => Some(deadline + station.patience()),
            Lesson::Retry => Some(deadline + station.common.config.timeout),
            _ => may_come.then_some(deadline),
        };
        if give_up.is_none_or(|give_up| Instant::now() >= give_up) {
            misses.extend(interrupted.filter(|_| lesson != Lesson::Retry));
            let linked = await_other_connection(station, callee).await;
            return linked.ok_or_else(|| failure(station, callee, lesson, &misses));
        }
        if let Some(miss) = misses.into_iter().find(|miss| miss.lesson == Lesson::Retry) {
            interrupted = Some(Miss { place: format!("earlier, {}", miss.place), ..miss });
        }
        backoff.wait(&station.reactor).await;
    }
}

/// Waits out any other connection with the callee that is being set up. The identity, if that made a link.
async fn await_other_connection(station: &Station, callee: &Callee) -> Option<Identity> {
    let Callee::Address(address) = callee else { return None };
    let (identity, mut backoff) = (address.identity(), Backoff::new());
    while !matches!(station.standing(identity)?, Standing::Linked(_)) {
        backoff.wait(&station.reactor).await;
    }
    Some(identity)
}

async fn attempt(station: &Rc<Station>, callee: &Callee, deadline: Instant) -> Result<Identity, Setback> {
    let answer = Search::for_callee(station, callee, deadline).await.map_err(Setback::Missed)?;
    let (address, refusals) = match introduce(station, answer, Vec::new()).await? {
        Step::Linked(identity) => return Ok(identity),
        Step::Redirected(address, refusals) => (address, refusals),
    };
    let deadline = Instant::now() + station.common.config.timeout;
    let answer = Search::for_redirect(station, &address, deadline).await.map_err(|mut misses| {
        if misses.is_empty() {
            misses.push(Miss::new("TCP", Lesson::Denied, "the peer has no IP address. Try `ip link set lo up`"));
        }
        let refused =
            refusals.iter().map(|refusal| Miss::new(&refusal.kind.to_string(), Lesson::NoPath, &refusal.reason));
        Setback::Missed(refused.chain(misses).collect())
    })?;
    match introduce(station, answer, refusals).await? {
        Step::Linked(identity) => Ok(identity),
        Step::Redirected(..) => Err(Setback::Final(Error::protocol("it redirected twice").said_of(describe(callee)))),
    }
}

async fn introduce(station: &Rc<Station>, answer: Answer<'_>, refusals: Vec<Refusal>) -> Result<Step, Setback> {
    let Answer { mut talk, identity, transcript } = answer;
    let place = talk.whom.clone();
    let missed = |miss| Setback::Missed(vec![miss]);
    let broke = |breakdown| missed(Miss::of_breakdown(&place, &breakdown));
    let busy = || missed(Miss::new(&place, Lesson::Busy, "another connection to it is being set up"));
    let claim = match station.standing(identity) {
        None if identity != station.common.identity => Some(station.claim(identity, Standing::Dialling)),
        // So far the identity is only the listener's word, so it must prove itself even if no link is needed.
        None | Some(Standing::Linked(_)) => None,
        Some(_) => return Err(busy()),
    };
    let ours = claim.as_ref().map(|claim| station.intro(claim, refusals.clone())).unwrap_or_default();
    talk.send(&transcript.prove(Role::Dialler, &ours)).await.map_err(broke)?;
    let theirs = match talk.receive().await.map_err(broke)? {
        Setup::Reject { verdict, reason } => return Err(missed(Miss::of_rejection(&place, verdict, &reason))),
        proof => transcript.verify(Role::Listener, &proof),
    };
    let theirs =
        theirs.ok_or_else(|| missed(Miss::new(&place, Lesson::Denied, "it could not prove that it has the secret")))?;
    let Some(claim) = claim else { return Ok(Step::Linked(identity)) };
    if !claim.confirm() {
        return Err(busy());
    }
    talk.whom = format!("peer {}", theirs.profile);
    match ladder::follow(Climb { station, talk: &mut talk, claim: &claim, theirs: &theirs, refusals }).await {
        Ok(Outcome::Linked(link)) => {
            station.hand_over(claim, *link);
            Ok(Step::Linked(identity))
        }
        Ok(Outcome::Redirected(address, refusals)) => Ok(Step::Redirected(address, refusals)),
        Ok(Outcome::NoRoute(error)) => Err(Setback::Final(error)),
        Err(breakdown) => {
            station.reactor.spawn(sweep_after_listener(station.clone()));
            Err(missed(Miss::of_breakdown(&talk.whom, &breakdown)))
        }
    }
}

/// A listener that died may have named a segment. Its lock on that can outlast its socket by a moment.
async fn sweep_after_listener(station: Rc<Station>) {
    let Some(directory) = &station.common.config.shm_dir else { return };
    for wait in [0, 100, 2000] {
        station.reactor.sleep(Duration::from_millis(wait)).await;
        segment::sweep(directory);
    }
}

fn describe(callee: &Callee) -> String {
    match callee {
        Callee::Address(address) => format!("peer {}", address.identity()),
        Callee::HostAndPort(text, _) => text.clone(),
    }
}

fn failure(station: &Station, callee: &Callee, lesson: Lesson, misses: &[Miss]) -> Error {
    let timeout = station.common.config.timeout;
    let (kind, advice) = match (lesson, callee) {
        (Lesson::Denied, _) => (ErrorKind::Refused, String::new()),
        (Lesson::Busy, _) => (ErrorKind::TimedOut, ". It must make a nearwire call to let go of its old link".into()),
        (Lesson::Exhausted, _) => (ErrorKind::System, String::new()),
        (Lesson::NobodyThere, Callee::Address(_)) => (
            ErrorKind::Refused,
            ". Its endpoint has closed or died, or it is on another node and its NEARWIRE_INTERFACES leaves no way in"
                .into(),
        ),
        (Lesson::NobodyThere, Callee::HostAndPort(..)) => (
            ErrorKind::Refused,
            format!(". No nearwire endpoint came to listen there within {timeout:?} (NEARWIRE_TIMEOUT)"),
        ),
        _ => (
            ErrorKind::Unreachable,
            format!(
                ". Check routes and firewalls, NEARWIRE_INTERFACES and NEARWIRE_PORT. NEARWIRE_TIMEOUT is {timeout:?}"
            ),
        ),
    };
    let attempts: Vec<_> = misses.iter().map(Miss::to_string).collect();
    let error =
        Error::new(kind, format!("cannot connect to {}. Tried {}{advice}", describe(callee), attempts.join("; ")));
    let cause = misses.iter().filter(|miss| miss.lesson == lesson).find_map(|miss| miss.cause.as_ref());
    cause.into_iter().fold(error, Error::caused_by)
}
