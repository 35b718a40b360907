//! Noticing that a peer has gone, and saying how.

use std::{cell::Cell, io, rc::Rc, sync::Arc, time::Duration};

use super::{
    context::Context,
    keepalive::{self, KernelLimit, probe_interval},
    messages::{LinkId, Place, Report},
    probe,
    sessions::Session,
    stall::{Delay, StallDetector},
};
use crate::{
    Error, ErrorKind,
    address::Identity,
    log::{first_time, log},
    sys::{Interest, Moment, Socket, TcpHealth, limits, socket::is_from_the_network},
};

/// While its node answers, a link may stall for this many times the time-out. Congestion starves a few links for long.
const STALL_FACTOR: u32 = 4;
/// The kernel offers a packet to a full queue twice a second, and ends the connection after 15 tries in a row, whatever
/// `TCP_USER_TIMEOUT` says. Tries that a push makes are not counted.
const PUSH_INTERVAL: Duration = Duration::from_millis(20);

/// Tells the endpoint when the link's socket is closed from the other side, or its node falls silent. The endpoint
/// thus needs no system call to notice either while it polls shared memory.
pub(super) async fn watch(context: Rc<Context>, identity: Identity, place: Place, socket: Arc<Socket>, is_tcp: bool) {
    let link = LinkId { identity, watcher: context.reactor.running() };
    let ending = await_end(&context, (identity, place), (&socket, is_tcp), None).await;
    // The two may connect again before the program has made a call.
    context.claims.unlink(link);
    context.common.reports.post(ending.map_or(Report::HungUp(link), |ending| Report::Unreachable(link, ending)));
}

/// As [`watch`], for a link that may be followed by another.
pub(super) fn watch_session(context: &Rc<Context>, session: &Rc<Session>, socket: Arc<Socket>, is_tcp: bool) {
    let watcher = context.reactor.spawn({
        let (context, session, socket) = (context.clone(), session.clone(), socket.clone());
        async move {
            let peer = (session.identity, session.place.get());
            session.lose_link(await_end(&context, peer, (&socket, is_tcp), Some(&session)).await);
        }
    });
    session.watcher.set(Some((watcher, socket)));
}

/// `None` if the link has ended by itself.
async fn await_end(
    context: &Rc<Context>,
    peer: (Identity, Place),
    (socket, is_tcp): (&Arc<Socket>, bool),
    session: Option<&Session>,
) -> Option<Error> {
    let (reactor, timeout) = (&context.reactor, context.common.config.timeout);
    let _audited = context.audit.include(reactor.running(), socket);
    let ending = match reactor.watch_within(socket, Interest::Hangup, timeout).await {
        Err(error) => Some(limits::system_error("was dropped, as its socket cannot be watched", &error)),
        Ok(()) if is_tcp => watch_tcp(context, peer, socket, session).await,
        Ok(()) => {
            let next_look = || session.map(|_| Moment::now() + probe_interval(timeout));
            while !reactor.pause(next_look()).await && !session.is_some_and(|it| it.link.has_nic_failed()) {}
            None
        }
    };
    reactor.forget(socket);
    ending
}

async fn watch_tcp(
    context: &Rc<Context>,
    (identity, place): (Identity, Place),
    socket: &Socket,
    session: Option<&Session>,
) -> Option<Error> {
    let timeout = context.common.config.timeout;
    // A change of address shows only as silence, which must be found in time to resume.
    let soonest = session.map_or(timeout, |session| session.agreement.patience.min(timeout));
    if soonest < timeout {
        keepalive::enable(socket, soonest);
    }
    let interval = probe_interval(soonest);
    let mut health = socket.health();
    let (mut detector, mut kernel) = (StallDetector::new(health, Moment::now()), KernelLimit::new(socket));
    let has_answered = Rc::new(Cell::new(false));
    let what = loop {
        let next_reading = Moment::now() + interval / 2;
        while health.is_dropped_here && !next_reading.has_passed() && socket.is_intact() {
            socket.push();
            if context.reactor.pause(Some(Moment::now() + PUSH_INTERVAL)).await {
                return None;
            }
            health = socket.health();
        }
        if context.reactor.pause(Some(next_reading)).await || session.is_some_and(|it| it.link.has_nic_failed()) {
            return None;
        }
        health = socket.health();
        let Delay { silence, stall, recovery } = detector.take(health, has_answered.take(), Moment::now());
        session.inspect(|session| session.note_silence(silence >= 2 * interval));
        // An idle connection may have heard nothing for one interval before the cut began.
        if silence >= timeout + interval {
            break format!("its node has not answered for {} s. Check the network and that node", silence.as_secs());
        }
        let stalled = || format!("its node answers, but has acknowledged nothing for {} s", stall.as_secs());
        if stall >= timeout * STALL_FACTOR + interval {
            break stalled();
        }
        if stall >= timeout + interval && silence < timeout && first_time("stall") {
            let peer = socket.remote().map_or("a peer".into(), |remote| format!("the peer at {remote}"));
            log!(WARN, "still waiting for {peer}: {}{}", stalled(), advice_on_stall(&health));
        }
        // Both kernels may have backed off so far that neither sends anything in time. One question is out at a time.
        if silence >= timeout / 2 && Rc::strong_count(&has_answered) == 1 {
            let (shared, has_answered) = (context.clone(), has_answered.clone());
            context.reactor.spawn(async move {
                has_answered.set(probe::is_alive(&shared, identity, place, interval).await);
            });
        }
        match (recovery >= interval, silence > interval) {
            (false, _) => kernel.restore(),
            (true, false) => kernel.raise(Duration::MAX),
            (true, true) => kernel.raise(timeout * (STALL_FACTOR + 1)),
        }
    };
    // A goodbye would wait behind what is stalled, and a reset may get through. Without it the peer only learns later.
    let _ = socket.set_linger(Some(Duration::ZERO));
    let message =
        format!("is unreachable: {what}{}; NEARWIRE_TIMEOUT is {timeout:?}", advice_on_stall(&socket.health()));
    Some(Error::new(ErrorKind::Unreachable, message))
}

/// A sentence to append, if the connection's data does not get through.
pub(crate) fn advice_on_stall(health: &TcpHealth) -> String {
    if !health.is_resending {
        return String::new();
    }
    format!(
        ". If small packets pass and large ones do not, check the MTU, which is {} here: try `ping -M do -s {}`, and \
         the sysctl net.ipv4.tcp_mtu_probing=1. Heavy congestion looks the same",
        health.mtu,
        health.mtu.saturating_sub(48)
    )
}

/// The ending of a peer whose connection was lost, worded to follow its name. `None` if it was closed or reset.
pub(crate) fn explain_loss(cause: Option<&io::Error>) -> Option<Error> {
    let cause = cause?;
    match cause.raw_os_error() {
        Some(libc::ECONNRESET | libc::EPIPE) => None,
        _ if is_from_the_network(cause) => {
            let message = format!("is unreachable: {cause}. Check the network, its MTU and that node");
            Some(Error::new(ErrorKind::Unreachable, message).caused_by(cause))
        }
        _ => Some(limits::system_error("was given up, as a call on its socket failed in this process", cause)),
    }
}

/// The ending of a peer that has outlived its connection, worded to follow its name.
pub(crate) fn explain_reset() -> Error {
    let message = "lives, but its connection has broken: something on the way reset it, such as a firewall or NAT, or \
                   the peer gave the link up. Connect to it again";
    Error::new(ErrorKind::Reset, message)
}
