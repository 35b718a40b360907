//! Whether a peer lives, when its connection cannot tell: a death looks like a reset, and a dead node like congestion. So
//! its listener is asked.
//!
//! The answer proves nothing, and only chooses how and when the peer's ending is reported.

use std::{io, rc::Rc, time::Duration};

use super::{
    context::Context,
    control::{ControlConnection, ControlError},
    encryption,
    listeners::LocalName,
    messages::{Place, Report},
    network::Network,
    search::connect_tcp,
};
use crate::{
    PeerId,
    address::Identity,
    proto::handshake::Rejection,
    sys::{Moment, host},
    wire::setup::{NEWEST_VERSION, OLDEST_VERSION, Setup, Ticket, Verdict},
};

/// The news of a death waits this long if nothing answers at the peer's port.
const CONNECT_WITHIN: Duration = Duration::from_millis(500);
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

pub(super) async fn run(context: Rc<Context>, peer: PeerId, identity: Identity, place: Place) {
    let is_alive = is_alive(&context, identity, place, CONNECT_WITHIN).await;
    context.common.reports.post(Report::Probed { peer, is_alive });
}

pub(super) async fn is_alive(context: &Context, identity: Identity, place: Place, connect_within: Duration) -> bool {
    matches!(ask(context, identity, place, connect_within).await, Ok(Some(true)))
}

/// Whether a dial of the place is refused, or answered by something other than the peer.
pub(super) async fn is_taken_for_dead(context: &Context, identity: Identity, place: Place) -> bool {
    let answer = ask(context, identity, place, CONNECT_WITHIN).await;
    answer.map_or_else(|error| error.kind() == io::ErrorKind::ConnectionRefused, |answer| answer == Some(false))
}

/// Whether it is the peer that answers. `None` if nothing does.
async fn ask(
    context: &Context,
    identity: Identity,
    place: Place,
    connect_within: Duration,
) -> io::Result<Option<bool>> {
    let (reactor, is_unix) = (&*context.reactor, place == Place::Local);
    let socket = match place {
        Place::Local => LocalName::Endpoint(identity).connect()?,
        Place::Dialled(at) | Place::Stated(at) => {
            let Some(path) = Network::now(&context.common.config).paths_to(at).into_iter().next() else {
                return Ok(None);
            };
            connect_tcp(reactor, &path, Moment::now() + connect_within).await?
        }
        Place::Unknown => return Ok(None),
    };
    // A process that is dying may close its listener after its links, so that a connection alone shows nothing.
    let mut control = ControlConnection::new(reactor, socket, is_unix, String::new(), Moment::now() + ANSWER_WITHIN)?;
    let (own, nonce, ticket) = (context.common.identity, host::random()?, Ticket::Secret(identity));
    let hello = Setup::Hello { oldest: OLDEST_VERSION, newest: NEWEST_VERSION, identity: own, nonce, ticket };
    let answer = match encryption::as_dialler(context, &mut control, None).await {
        Ok(()) => {
            let _ = control.send(&hello).await;
            control.receive().await
        }
        Err(error) => Err(error),
    };
    Ok(match answer {
        Ok(Setup::Challenge { identity: found, .. }) => Some(found == identity),
        // The name of a Unix socket is the peer's own, so it is stopped. A port may be anyone's by now.
        Err(ControlError::TimedOut) => is_unix.then_some(true),
        // It speaks nearwire's TLS, though a certificate may serve only for the other role, or have expired since.
        Err(ControlError::Tls(_)) => Some(true),
        // It has no descriptor left with which to say more.
        Ok(Setup::Reject { verdict: Verdict::Exhausted, .. })
        | Err(ControlError::Rejected(Rejection(Verdict::Exhausted, _))) => Some(true),
        Err(ControlError::HungUp(_)) => None,
        _ => Some(false),
    })
}
