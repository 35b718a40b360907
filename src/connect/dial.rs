//! The dialler's side of a connection.

use std::{rc::Rc, time::Duration};

use super::{
    claims::ConnectionState,
    context::Context,
    failure::{self, Failure, FailureKind},
    handover::hand_over,
    messages::Callee,
    negotiation::{Negotiation, Outcome},
    network::Network,
    reactor::Backoff,
    search::{Answer, Search},
    selection,
};
use crate::{
    Address, Error, ErrorKind, Refusal, Result,
    address::Identity,
    sys::{Moment, segment},
};

enum DialError {
    Attempts(Vec<Failure>),
    Fatal(Error),
}

enum HandshakeOutcome {
    Linked(Identity),
    Redirected(Address, Vec<Refusal>),
}

/// Tries until there is a link to the callee, whoever made it, or until that is hopeless.
pub(super) async fn dial(context: &Rc<Context>, callee: &Callee) -> Result<Identity> {
    let (deadline, mut backoff) = (Moment::now() + context.common.config.timeout, Backoff::new());
    // A peer that dies during set-up is refused at the next attempt, and this tells the two apart.
    let mut interrupted = None;
    loop {
        if let Some(identity) = await_other_connection(context, callee).await {
            return Ok(identity);
        }
        let mut failures = match attempt(context, callee, deadline).await {
            Ok(identity) => return Ok(identity),
            Err(DialError::Fatal(error)) => return Err(error),
            Err(DialError::Attempts(failures)) => failures,
        };
        let kind = failures.iter().map(|failure| failure.kind).max().unwrap_or(FailureKind::NoPath);
        let give_up = match kind {
            FailureKind::Busy => Some(deadline + context.setup_timeout()),
            FailureKind::Retry => Some(deadline + context.common.config.timeout),
            // Another server may take the place of one that is not nearwire's.
            FailureKind::NoListener if matches!(callee, Callee::HostAndPort(..)) => Some(deadline),
            _ => None,
        };
        if give_up.is_none_or(Moment::has_passed) {
            failures.extend(interrupted.filter(|_| kind != FailureKind::Retry));
            let linked = await_other_connection(context, callee).await;
            return linked.ok_or_else(|| dial_error(context, callee, kind, &failures));
        }
        if let Some(failure) = failures.into_iter().find(|failure| failure.kind == FailureKind::Retry) {
            interrupted = Some(Failure { place: format!("earlier, {}", failure.place), ..failure });
        }
        backoff.wait(&context.reactor).await;
    }
}

/// Waits out any other connection with the callee that is being set up. The identity, if that made a link.
async fn await_other_connection(context: &Context, callee: &Callee) -> Option<Identity> {
    let Callee::Address(address) = callee else { return None };
    let (identity, mut backoff) = (address.identity(), Backoff::new());
    while !matches!(context.claims.state(identity)?, ConnectionState::Linked(_)) {
        backoff.wait(&context.reactor).await;
    }
    Some(identity)
}

async fn attempt(context: &Rc<Context>, callee: &Callee, deadline: Moment) -> Result<Identity, DialError> {
    let answer = Search::for_callee(context, callee, deadline).await.map_err(DialError::Attempts)?;
    let (address, refusals) = match handshake(context, answer, Vec::new()).await? {
        HandshakeOutcome::Linked(identity) => return Ok(identity),
        HandshakeOutcome::Redirected(address, refusals) => (address, refusals),
    };
    let deadline = Moment::now() + context.common.config.timeout;
    let answer = Search::for_redirect(context, &address, deadline).await.map_err(|mut failures| {
        if failures.is_empty() {
            failures.push(Failure::new(
                "TCP",
                FailureKind::Denied,
                "the peer has no IP address. Try `ip link set lo up`",
            ));
        }
        let refused = refusals
            .iter()
            .map(|refusal| Failure::new(&refusal.kind.to_string(), FailureKind::NoPath, &refusal.reason));
        DialError::Attempts(refused.chain(failures).collect())
    })?;
    match handshake(context, answer, refusals).await? {
        HandshakeOutcome::Linked(identity) => Ok(identity),
        HandshakeOutcome::Redirected(..) => {
            Err(DialError::Fatal(Error::protocol("it redirected twice").said_of(describe(callee))))
        }
    }
}

async fn handshake(
    context: &Rc<Context>,
    mut answer: Answer<'_>,
    refusals: Vec<Refusal>,
) -> Result<HandshakeOutcome, DialError> {
    let (identity, place) = (answer.identity, answer.control.peer_name.clone());
    let failed = |failure| DialError::Attempts(vec![failure]);
    let busy = || failed(Failure::new(&place, FailureKind::Busy, "another connection to it is being set up"));
    let state = context.claims.state(identity);
    let claim = match state {
        None if identity != context.common.identity => Some(context.claim(identity, ConnectionState::Dialling)),
        // The listener has only stated its identity so far, so it must prove it even if no link is needed.
        None | Some(ConnectionState::Linked(_)) => None,
        Some(_) => return Err(busy()),
    };
    let ours = claim.as_ref().map(|claim| context.intro(claim, refusals.clone())).unwrap_or_default();
    let theirs = answer.prove(context, &ours).await.map_err(failed)?;
    let Answer { mut control, transcript, .. } = answer;
    if let Some(ConnectionState::Linked(link)) = state.filter(|_| theirs.transports != 0) {
        context.claims.unlink(link);
        return Err(failed(Failure::new(&place, FailureKind::Retry, "it has given up the link that this side had")));
    }
    let Some(claim) = claim else { return Ok(HandshakeOutcome::Linked(identity)) };
    if !claim.confirm() {
        return Err(busy());
    }
    control.peer_name = format!("peer {}", theirs.profile);
    match selection::as_dialler(Negotiation {
        context,
        control: &mut control,
        claim: &claim,
        theirs: &theirs,
        is_redirected: !refusals.is_empty(),
        refusals,
    })
    .await
    {
        Ok(Outcome::Linked(link)) => {
            hand_over(context, (&mut control, &transcript), claim, &theirs, link);
            Ok(HandshakeOutcome::Linked(identity))
        }
        Ok(Outcome::Redirected(address, refusals)) => Ok(HandshakeOutcome::Redirected(address, refusals)),
        Ok(Outcome::NoRoute(error)) => Err(DialError::Fatal(error)),
        Ok(Outcome::Unconfirmed(_, error)) | Err(error) => {
            context.reactor.spawn(sweep_after_listener(context.clone()));
            Err(failed(Failure::of_control_error(&control.peer_name, &error)))
        }
    }
}

/// A listener that died may have named a segment. Its lock on that can outlast its socket by a moment.
async fn sweep_after_listener(context: Rc<Context>) {
    let Some(directory) = &context.common.config.shm_dir else { return };
    for wait in [0, 100, 2000] {
        context.reactor.sleep(Duration::from_millis(wait)).await;
        segment::sweep(directory);
    }
}

fn describe(callee: &Callee) -> String {
    match callee {
        Callee::Address(address) => format!("peer {}", address.identity()),
        Callee::HostAndPort(name) => name.text.clone(),
    }
}

fn dial_error(context: &Context, callee: &Callee, kind: FailureKind, failures: &[Failure]) -> Error {
    let timeout = context.common.config.timeout;
    let (error_kind, advice) = match (kind, callee) {
        (FailureKind::Denied | FailureKind::Forgotten, _) => (ErrorKind::Refused, String::new()),
        (FailureKind::Busy, _) => {
            (ErrorKind::TimedOut, ". It must make a nearwire call to let go of its old link".into())
        }
        (FailureKind::Exhausted, _) => (ErrorKind::System, String::new()),
        (FailureKind::NoListener, Callee::Address(address)) if address.port() == 0 => (
            ErrorKind::Refused,
            ". Its address has no port. With NEARWIRE_LISTEN=off an endpoint only dials, so it must connect to this one"
                .into(),
        ),
        (FailureKind::NoListener, Callee::Address(_)) => (
            ErrorKind::Refused,
            ". Its endpoint has closed or died, or it is on another node and its NEARWIRE_INTERFACES leaves no way in. \
             Behind NAT or a published port it needs NEARWIRE_ADVERTISE"
                .into(),
        ),
        (FailureKind::NoListener, Callee::HostAndPort(..)) => (
            ErrorKind::Refused,
            format!(". No nearwire endpoint came to listen there within {timeout:?} (NEARWIRE_TIMEOUT)"),
        ),
        _ => (
            ErrorKind::Unreachable,
            format!(
                ". Check routes and firewalls, NEARWIRE_INTERFACES and NEARWIRE_PORT, and behind NAT NEARWIRE_ADVERTISE. \
                 NEARWIRE_TIMEOUT is {timeout:?}"
            ),
        ),
    };
    let config = &context.common.config;
    let is_on_the_way = kind <= FailureKind::NoAnswer && failures.iter().any(|failure| failure.place.contains(':'));
    let interfaces = if is_on_the_way { Network::now(config).advice(config) } else { String::new() };
    let error = Error::new(
        error_kind,
        format!("cannot connect to {}. Tried {}{advice}{interfaces}", describe(callee), failure::list(failures)),
    );
    let cause = failures.iter().filter(|failure| failure.kind == kind).find_map(|failure| failure.cause.as_ref());
    cause.into_iter().fold(error, Error::caused_by)
}
