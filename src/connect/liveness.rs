//! Noticing that a peer has gone, and saying how.

use std::{
    io,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use socket2::TcpKeepalive;

use super::{
    common::{LinkId, Report},
    context::Context,
    reactor::Backoff,
};
use crate::{
    Error, ErrorKind,
    address::Identity,
    sys::{Interest, Socket},
};

/// The most that Linux allows, so that the time-out here decides and not the kernel's count.
const KEEPALIVE_PROBES: u32 = 127;

/// The kernel counts this in whole seconds, of which it takes at most 32,767.
fn probe_interval(timeout: Duration) -> Duration {
    Duration::from_secs((timeout / 8).as_secs().clamp(1, 3600))
}

/// Has the kernel probe an idle connection, which finds a peer whose reset was lost. False if the socket is not TCP.
pub(super) fn enable_keepalive(socket: &Socket, timeout: Duration) -> bool {
    let interval = probe_interval(timeout);
    let keepalive = TcpKeepalive::new().with_time(interval).with_interval(interval).with_retries(KEEPALIVE_PROBES);
    socket.limit_backoff(interval);
    socket.set_tcp_keepalive(&keepalive).is_ok()
}

/// Tells the endpoint when the link's socket is closed from the other side, or its node falls silent. The endpoint
/// thus needs no system call to notice either while it polls shared memory.
pub(super) async fn watch(context: Rc<Context>, identity: Identity, socket: Arc<Socket>) {
    let (reactor, timeout) = (&context.reactor, context.common.config.timeout);
    let (interval, is_tcp) = (probe_interval(timeout), enable_keepalive(&socket, timeout));
    // The kernel may be short of memory or of watches for a while, and an unwatched peer could die unnoticed.
    let mut backoff = Backoff::new();
    while reactor.watch(&*socket, Interest::Hangup).is_err() {
        backoff.wait(reactor).await;
    }
    let link = LinkId { identity, watcher: reactor.running() };
    let report = loop {
        if reactor.pause(is_tcp.then(|| Instant::now() + interval / 2)).await {
            break Report::HungUp(link);
        }
        // An idle connection may have heard nothing for one interval before the cut began.
        if let Some(silence) = socket.silence().filter(|&silence| silence >= timeout + interval) {
            let message = format!(
                "is unreachable: its node has not answered for {} s. Check the network and that node; \
                 NEARWIRE_TIMEOUT is {timeout:?}",
                silence.as_secs()
            );
            break Report::Unreachable(link, Error::new(ErrorKind::Unreachable, message));
        }
    };
    reactor.forget(&*socket);
    // The two may connect again before the program has made a call.
    context.claims.unlink(link);
    context.common.reports.post(report);
}

/// The ending of a peer whose connection was lost, worded to follow its name. `None` if it was closed or reset.
pub(crate) fn explain_loss(cause: Option<&io::Error>) -> Option<Error> {
    let cause =
        cause.filter(|cause| !matches!(cause.kind(), io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe))?;
    let message = format!("is unreachable: {cause}. Check the network and that node");
    Some(Error::new(ErrorKind::Unreachable, message).caused_by(cause))
}

/// The ending of a peer that has outlived its connection, worded to follow its name.
pub(crate) fn explain_reset() -> Error {
    let message = "lives, but its connection has broken: something on the way reset it, such as a firewall or NAT, or \
                   the peer gave the link up. Connect to it again";
    Error::new(ErrorKind::Reset, message)
}
