//! Giving a new link to the engine, and going on watching it.

use std::{rc::Rc, time::Duration};

use super::{
    claims::{Claim, Marks},
    common::{Established, LinkId, Place, Report},
    context::Context,
    control::ControlConnection,
    liveness,
    resume::Keeper,
    sessions::{Agreement, Session},
};
use crate::{
    RouteKind, Transport,
    log::{first_time, log},
    proto::handshake::Transcript,
    transport::{AnyLink, ResumableLink},
    wire::setup::Intro,
};

/// The longest that a peer's setting alone has this side keep a broken link.
const LONGEST_ASKED: Duration = Duration::from_secs(3600);

pub(super) fn hand_over(
    context: &Rc<Context>,
    (control, transcript): (&mut ControlConnection<'_>, &Transcript),
    claim: Claim<'_>,
    theirs: &Intro,
    mut link: Established,
) {
    control.pass_encryption_to(&mut link.link);
    context.reactor.forget(&link.socket);
    let (identity, is_tcp) = (claim.identity, link.remote.is_some());
    let agreement = agree(context, transcript, &claim, theirs, &mut link);
    let id = match agreement.and_then(|agreement| Some((agreement, link.link.take_carrier()?))) {
        Some((agreement, carrier)) => {
            let (resumable, mender) = ResumableLink::new(carrier, link.socket.clone());
            link.link = AnyLink::Resumable(resumable);
            let shared = (context.common.clone(), context.reactor.clone());
            let only_dials = claim.is_accepting && theirs.rejoin.is_none_or(|it| it.port == 0);
            let place = if only_dials { Place::Unknown } else { link.place };
            let session = Rc::new(Session::new(shared, identity, agreement, mender, (place, link.route.kind)));
            Keeper::spawn(context, &session);
            liveness::watch_session(context, &session, link.socket.clone(), is_tcp);
            session.id()
        }
        None => {
            let watcher = liveness::watch(context.clone(), identity, link.place, link.socket.clone(), is_tcp);
            let earlier = context.sessions.borrow_mut().remove(&identity);
            earlier.inspect(|earlier| context.reactor.cancel(earlier.keeper.get()));
            LinkId { identity, watcher: context.reactor.spawn(watcher) }
        }
    };
    let (profile, route) = (&link.profile, &link.route);
    log!(INFO, "connected to peer {profile} over {route}");
    for refusal in route.refusals.iter().filter(|refusal| refusal.surprising && first_time(&refusal.reason)) {
        log!(WARN, "using {} with peer {profile}, {refusal}", route.kind);
    }
    context.cancel_dial(identity);
    claim.link(id, Marks { token: theirs.rejoin.map(|it| it.token), certified_name: link.certified_name.clone() });
    context.common.reports.post(Report::Linked(id, Box::new(link)));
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
    let patience = match route.kind {
        RouteKind::Rdma => asked.unwrap_or_default().max(config.timeout),
        RouteKind::Tcp => asked?,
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
        refusals: route.refusals.clone(),
        allows_tcp: config.transports & theirs.transports & Transport::Tcp.bit() != 0,
        has_dialled: !claim.is_accepting,
    })
}
