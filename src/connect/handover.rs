//! Giving a new link to the engine, and going on watching it.

use std::{rc::Rc, time::Duration};

use super::{
    claims::{Claim, Proofs},
    context::Context,
    control::ControlConnection,
    liveness,
    messages::{Established, LinkId, Place},
    resume::SessionTask,
    sessions::{Agreement, Session},
};
use crate::{
    RouteKind, Transport,
    proto::handshake::Transcript,
    transport::{AnyLink, ResumableLink},
    wire::setup::Intro,
};

/// The longest that a peer's setting alone has this side keep a broken link.
const LONGEST_ASKED: Duration = Duration::from_secs(3600);

type Handshake<'a, 'r> = (&'a mut ControlConnection<'r>, &'a Transcript);

pub(super) fn hand_over(
    context: &Rc<Context>,
    handshake: Handshake<'_, '_>,
    claim: Claim<'_>,
    theirs: &Intro,
    mut link: Box<Established>,
) {
    let identity = claim.identity;
    let id =
        start_session(context, handshake, &claim, theirs, &mut link).map(|session| session.id()).unwrap_or_else(|| {
            let earlier = context.sessions.borrow().get(&identity).cloned();
            earlier.inspect(|earlier| earlier.end(liveness::explain_reset().into()));
            let watcher =
                liveness::watch(context.clone(), identity, link.place, link.socket.clone(), link.remote.is_some());
            LinkId { identity, watcher: context.reactor.spawn(watcher) }
        });
    claim.link(id, proofs(theirs, &link));
    context.announce(id, link);
}

/// Keeps a link that has broken before the dialler's acceptance came, if the dialler could resume it.
pub(super) fn hold_back(
    context: &Rc<Context>,
    handshake: Handshake<'_, '_>,
    claim: Claim<'_>,
    theirs: &Intro,
    mut link: Box<Established>,
) {
    let Some(session) = start_session(context, handshake, &claim, theirs, &mut link) else { return };
    claim.link(session.id(), proofs(theirs, &link));
    context.claims.set_confirmed(session.id(), false);
    session.unconfirmed.replace(Some(link));
    session.lose_link(None);
}

fn proofs(theirs: &Intro, link: &Established) -> Proofs {
    Proofs { token: theirs.rejoin.map(|it| it.token), certified_name: link.certified_name.clone() }
}

/// Set-up is over. If the link can be resumed, this wraps it in a session.
fn start_session(
    context: &Rc<Context>,
    (control, transcript): Handshake<'_, '_>,
    claim: &Claim<'_>,
    theirs: &Intro,
    link: &mut Established,
) -> Option<Rc<Session>> {
    control.pass_encryption_to(&mut link.link);
    context.reactor.forget(&link.socket);
    let agreement = agree(context, transcript, claim, theirs, link)?;
    let (resumable, handle) = ResumableLink::new(link.link.take_carrier()?, link.socket.clone());
    link.link = AnyLink::Resumable(resumable);
    let only_dials = claim.is_accepting && theirs.rejoin.is_none_or(|it| it.port == 0);
    let place = if only_dials { Place::Unknown } else { link.place };
    let shared = (context.common.clone(), context.reactor.clone());
    let session = Rc::new(Session::new(shared, claim.identity, agreement, handle, (place, link.route.kind)));
    SessionTask::spawn(context, &session);
    liveness::watch_session(context, &session, link.socket.clone(), link.remote.is_some());
    Some(session)
}

/// `None` if the link cannot be resumed. Both sides come to the same. If a setting asks for it, the route says so.
fn agree(
    context: &Context,
    transcript: &Transcript,
    claim: &Claim<'_>,
    theirs: &Intro,
    Established { route, profile, .. }: &mut Established,
) -> Option<Agreement> {
    let config = &context.common.config;
    let theirs_asked = theirs.resume.filter(|patience| !patience.is_zero()).map(|patience| patience.min(LONGEST_ASKED));
    let asked = Some(config.resume).filter(|patience| !patience.is_zero()).or(theirs_asked);
    let mut refusals = route.refusals.clone();
    let awaits_rdma = refusals.pop_if(|last| last.kind == RouteKind::Rdma && last.may_pass).is_some();
    let patience = match route.kind {
        RouteKind::Tcp if !awaits_rdma => asked?,
        RouteKind::Rdma | RouteKind::Tcp => asked.unwrap_or_default().max(config.timeout),
        _ => return None,
    };
    if asked.is_some() {
        route.detail += &match theirs.resume {
            Some(_) => format!(", resumable within {patience:?}"),
            None => ", not resumable, as the peer's nearwire is release 1".into(),
        };
    }
    theirs.resume.map(|_| Agreement {
        key: transcript.session_key(),
        peer_name: format!("peer {profile}"),
        patience,
        is_asked_for: asked.is_some(),
        refusals,
        allows_tcp: config.transports & theirs.transports & Transport::Tcp.bit() != 0,
        has_dialled: !claim.is_accepting,
    })
}
