//! The listener's side of a connection.

use std::{rc::Rc, time::Duration};

use super::{
    claims::{ConnectionState, Proofs},
    context::Context,
    control::{ControlConnection, ControlError},
    encryption, fetch,
    handover::{hand_over, hold_back},
    negotiation::{Negotiation, Outcome},
    reactor::Backoff,
    relink::{longest_pause, relink},
    selection,
    sessions::Session,
};
use crate::{
    address::Identity,
    log::{first_time, log},
    proto::handshake::{Admission, FORGOTTEN, Rejection, Role, Transcript},
    sys::{Moment, Socket, host, limits},
    wire::setup::{Intro, Setup, Ticket, Verdict},
};

/// A real peer that is dropped for being slow dials again.
const STRANGER_DEADLINE: Duration = Duration::from_secs(10);
const BUSY: &str = "has another connection with this endpoint";

pub(super) async fn serve_connection(context: Rc<Context>, socket: Socket, is_unix: bool) {
    let from = socket.peer_addr().ok().and_then(|address| address.as_socket());
    let peer_name = from.map_or("a local process".into(), |address| address.to_string());
    let deadline = Moment::now() + STRANGER_DEADLINE.min(context.common.config.timeout);
    let mut control = ControlConnection::new(&context.reactor, socket, is_unix, peer_name.clone(), deadline);
    let proven = match &mut control {
        Ok(control) => authenticate(&context, control).await,
        Err(error) => Err(format!("could not be served: {}", limits::explain(error))),
    };
    context.strangers.remove(context.reactor.running());
    match (control, proven) {
        (Ok(mut control), Ok(Some(dialler))) => {
            // In a box, so that a stranger's task does not hold the room for it.
            if let Err(error) = Box::pin(admit(&context, &mut control, dialler)).await {
                log!(INFO, "{} {error}", control.peer_name);
            }
        }
        (_, Err(why)) => {
            context.common.stats.strangers.add(1);
            if first_time(&why) {
                log!(WARN, "dropped a connection from {peer_name}, which {why}. Further ones like it are only counted");
            }
        }
        _ => {}
    }
}

struct Dialler {
    identity: Identity,
    intro: Intro,
    transcript: Transcript,
    /// The session that it resumes.
    session: Option<Rc<Session>>,
}

/// `None` for one that wants no link: it fetches a region, or it left after the challenge, as a dialler does that has
/// reached this endpoint by another address.
async fn authenticate(context: &Context, control: &mut ControlConnection<'_>) -> Result<Option<Dialler>, String> {
    let common = &context.common;
    let (hello, hello_bytes) = match encryption::as_listener(context, control).await {
        Ok(first) => first,
        Err(ControlError::Rejected(rejection)) => return Err(reject(control, rejection).await),
        // As after a challenge, it may have reached this endpoint by another address.
        Err(ControlError::HungUp(_)) if control.session.is_some() => return Ok(None),
        Err(error) => return Err(error.to_string()),
    };
    if let Setup::Fetch { identity, token, key } = hello {
        return fetch::serve(context, control, (identity, token), key).await.map(|()| None);
    }
    let Setup::Hello { oldest, newest, identity, nonce, ticket } = hello else {
        return Err(ControlError::Malformed.to_string());
    };
    let session = context.sessions.borrow().get(&identity).cloned();
    let session = session.filter(|session| matches!(ticket, Ticket::Session(_)) && !session.is_over());
    let admission = Admission {
        session_key: session.as_ref().map(|session| &session.agreement.key),
        secret: &common.secret,
        key: common.config.key.as_ref().map(|key| &key.0[..]),
        has_known_port: common.config.ports.is_some(),
        is_certified: control.session.is_some() && common.config.tls.is_any_set(),
    };
    let is_own_user = control.credentials.is_some_and(|credentials| host::is_own_user(credentials.uid));
    let (version, key) = match admission.admit((oldest, newest), ticket, is_own_user) {
        Ok(admitted) => admitted,
        // It is no stranger. This side has ended the peer, or has yet to hear that it has accepted its first link.
        Err(Rejection(Verdict::Forgotten, reason)) => {
            let is_early = context.claims.state(identity) == Some(ConnectionState::Accepting);
            let (verdict, reason) =
                if is_early { (Verdict::TryAgain, BUSY.into()) } else { (Verdict::Forgotten, reason) };
            reject(control, Rejection(verdict, reason)).await;
            return Ok(None);
        }
        Err(rejection) => return Err(reject(control, rejection).await),
    };
    let binding = control.binding();
    // A stranger could test guesses at the key against a nonce that depends on it.
    let nonce = match binding.filter(|binding| binding.is_shown_by(&nonce, key, Role::Dialler)) {
        Some(binding) => binding.nonce(key, Role::Listener),
        None => host::random().map_err(|error| error.to_string())?,
    };
    let challenge = Setup::Challenge { version, identity: common.identity, nonce };
    let transcript = Transcript::new(key, &hello_bytes, &challenge.encode()).within(binding);
    let proof = match control.send(&challenge).await.and(control.receive().await) {
        Err(ControlError::HungUp(_)) => return Ok(None),
        proof => proof.map_err(|error| error.to_string())?,
    };
    match transcript.verify(Role::Dialler, &proof) {
        // A dialler that allows no route has a link already, and wants only to be sure who listens here.
        Some(intro) if intro.transports == 0 => {
            // Routes in the answer tell it that this side has no such link.
            let is_linked = identity == common.identity || context.claims.state(identity).is_some();
            let ours = Intro { transports: if is_linked { 0 } else { common.config.transports }, ..Intro::default() };
            let _ = control.send(&transcript.prove(Role::Listener, &ours)).await;
            Ok(None)
        }
        Some(intro) if identity != common.identity => Ok(Some(Dialler { identity, intro, transcript, session })),
        _ => {
            let reason = "has another key or secret than the dialler. Set the same NEARWIRE_KEY on both sides";
            Err(reject(control, Rejection(Verdict::Refused, reason.into())).await)
        }
    }
}

async fn reject(control: &mut ControlConnection<'_>, Rejection(verdict, reason): Rejection) -> String {
    let summary = format!("was told that this endpoint {reason}");
    let _ = control.send(&Setup::Reject { verdict, reason }).await;
    summary
}

async fn admit(
    context: &Rc<Context>,
    control: &mut ControlConnection<'_>,
    dialler: Dialler,
) -> Result<(), ControlError> {
    let Dialler { identity, intro, transcript, session } = dialler;
    control.peer_name = format!("peer {}", intro.profile);
    control.extend_deadline(context);
    if let Some(session) = &session {
        // A session's later links take no better route than its first.
        if intro.refusals.len() < session.agreement.refusals.len() {
            return Err(ControlError::Malformed);
        }
        control.limit_pauses(longest_pause(session));
    }
    // When dials cross, the lower identity's wins. The lower side rejects ours at once, so this wait is short.
    let mut backoff = Backoff::new();
    while identity < context.common.identity && context.claims.state(identity) == Some(ConnectionState::Dialling) {
        backoff.wait(&context.reactor).await;
    }
    // The thread may end before it reads the answer to an offer. The dialler would have a link, and see a death.
    if context.stopping.get() || (session.is_none() && context.drain_deadline.get().is_some()) {
        return Ok(());
    }
    if session.as_ref().is_some_and(|session| session.is_over()) {
        return control.send(&Setup::Reject { verdict: Verdict::Forgotten, reason: FORGOTTEN.into() }).await;
    }
    let proofs = Proofs { token: intro.rejoin.map(|it| it.token), certified_name: control.certified_name() };
    if !context.claims.admits(identity, &proofs) {
        return control.send(&Setup::Reject { verdict: Verdict::TryAgain, reason: BUSY.into() }).await;
    }
    let claim = context.claim(identity, ConnectionState::Accepting);
    control.send(&transcript.prove(Role::Listener, &context.intro(&claim, Vec::new()))).await?;
    let (refusals, is_redirected) = (intro.refusals.clone(), !intro.refusals.is_empty());
    let negotiation = Negotiation { context, control, claim: &claim, theirs: &intro, is_redirected, refusals };
    match (selection::as_listener(negotiation).await?, session) {
        (Outcome::Linked(link), Some(session)) => relink(context, &session, control, (Role::Listener, *link)).await?,
        (Outcome::Linked(link), None) => hand_over(context, (control, &transcript), claim, &intro, link),
        (Outcome::Unconfirmed(link, error), session) => {
            if session.is_none() {
                hold_back(context, (control, &transcript), claim, &intro, link);
            }
            return Err(error);
        }
        (Outcome::NoRoute(error), None) => log!(WARN, "{error}"),
        _ => {}
    }
    Ok(())
}
