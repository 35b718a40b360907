//! Setting a session's next link up, on a connection whose two sides have proved the session's key.
//!
//! They choose the transport first, so a link that works is left only for one that does. Each then states its position.
//! The dialler replays, the listener replays, and the dialler accepts. No step needs either program to make a call.

use std::{rc::Rc, time::Duration};

use super::{
    context::Context,
    control::{ControlConnection, ControlError},
    liveness,
    messages::{Established, Place},
    sessions::Session,
};
use crate::{
    Route, RouteKind,
    log::log,
    proto::handshake::Role,
    wire::setup::{LONGEST_REPLAY, Position, Setup},
};

/// A connection that brings nothing for this long makes way for another. Trying one RDMA path takes less.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub(super) fn longest_pause(session: &Session) -> Duration {
    LONGEST_PAUSE.min(session.agreement.patience)
}

pub(super) async fn relink(
    context: &Rc<Context>,
    session: &Rc<Session>,
    control: &mut ControlConnection<'_>,
    (role, mut new): (Role, Established),
) -> Result<(), ControlError> {
    session.leave_link();
    check_lasts(session)?;
    session.unconfirmed.take().into_iter().for_each(|first| context.announce(session.id(), first));
    session.report_change();
    control.send(&Setup::Position(session.link.position())).await?;
    let Setup::Position(theirs) = control.receive().await? else { return Err(ControlError::Malformed) };
    session.link.hear_position(theirs);
    let (position, accepted) = match role {
        Role::Dialler => {
            let position = replay(session, control, theirs).await?;
            take_replay(session, control).await?;
            (position, control.send(&Setup::Accept).await)
        }
        Role::Listener => {
            take_replay(session, control).await?;
            let position = replay(session, control, theirs).await?;
            let answer = control.receive().await;
            (position, answer.and_then(|it| if it == Setup::Accept { Ok(()) } else { Err(ControlError::Malformed) }))
        }
    };
    control.pass_encryption_to(&mut new.link);
    let carrier = new.link.take_carrier().ok_or(ControlError::Malformed)?;
    if let Err(error) = accepted.and_then(|()| check_lasts(session)) {
        // The dialler may have its link, and this side's NIC may have acknowledged what came on it.
        session.link.discard(carrier);
        return Err(error);
    }
    if let (Place::Stated(old), Some(mut remote)) = (session.place.get(), new.remote) {
        remote.set_port(old.port());
        session.place.set(Place::Stated(remote));
    }
    session.link.install(carrier, new.socket.clone(), position, conclude_outage(session, new.route));
    session.report_change();
    context.reactor.forget(&new.socket);
    liveness::watch_session(context, session, new.socket, new.remote.is_some());
    context.reactor.wake(session.task.get());
    Ok(())
}

fn check_lasts(session: &Session) -> Result<(), ControlError> {
    if session.is_over() { Err(ControlError::HungUp(None)) } else { Ok(()) }
}

/// Gives the position at which the replay has ended.
async fn replay(session: &Session, control: &mut ControlConnection<'_>, theirs: Position) -> Result<u64, ControlError> {
    let mut position = theirs.stream;
    loop {
        let bytes = or_end(session, session.link.replay(position, LONGEST_REPLAY))?;
        let len = bytes.len() as u64;
        control.send(&Setup::Replay(bytes)).await?;
        if len == 0 {
            return Ok(position);
        }
        position += len;
    }
}

async fn take_replay(session: &Session, control: &mut ControlConnection<'_>) -> Result<(), ControlError> {
    loop {
        match control.receive().await? {
            Setup::Replay(bytes) if bytes.is_empty() => return Ok(()),
            Setup::Replay(bytes) => or_end(session, session.link.replayed(&bytes))?,
            _ => return Err(ControlError::Malformed),
        }
    }
}

/// No other connection would fare better.
fn or_end<T>(session: &Session, result: crate::Result<T>) -> Result<T, ControlError> {
    result.map_err(|error| {
        session.end(error.into());
        ControlError::Malformed
    })
}

/// Logs the change, and has the route tell of it.
fn conclude_outage(session: &Session, mut route: Route) -> Route {
    let ((count, old_kind), outage) = (session.latest.get(), session.outage.take());
    session.latest.set((count + 1, route.kind));
    session.is_silent.set(false);
    let cause = match outage.as_ref().and_then(|outage| outage.cause()) {
        _ if (old_kind, route.kind) == (RouteKind::Tcp, RouteKind::Rdma) => "can now be reached over RDMA".into(),
        cause => cause.unwrap_or("asked for another connection".into()),
    };
    let (peer, took) = (&session.agreement.peer_name, outage.map_or(Duration::ZERO, |outage| outage.since.elapsed()));
    log!(WARN, "{peer} {cause}. Its link was resumed after {took:.1?}, with nothing lost, over {route}");
    route.detail += &format!(", resumed after the peer {cause}");
    route
}
