//! The kernel's timers on a TCP connection, set so that `NEARWIRE_TIMEOUT` decides when it has failed.

use std::time::Duration;

use socket2::TcpKeepalive;

use crate::{
    log::{first_time, log},
    sys::Socket,
};

/// The most that Linux allows, so that the time-out here decides and not the kernel's count.
const KEEPALIVE_PROBES: u32 = 127;
/// However long the time-out is, as a NAT or a firewall forgets a connection that is idle.
const LONGEST_PROBE_INTERVAL: u64 = 7;
const USUAL_LIMIT: Duration = Duration::from_secs(15 * 60);
const LONGEST_LIMIT: Duration = Duration::from_millis(i32::MAX as u64);

/// The kernel counts this in whole seconds.
pub(super) fn probe_interval(timeout: Duration) -> Duration {
    Duration::from_secs((timeout / 8).as_secs().clamp(1, LONGEST_PROBE_INTERVAL))
}

/// Has the kernel probe an idle TCP connection, which also finds a peer whose reset was lost.
pub(super) fn enable(socket: &Socket, timeout: Duration) {
    let interval = probe_interval(timeout);
    let keepalive = TcpKeepalive::new().with_time(interval).with_interval(interval).with_retries(KEEPALIVE_PROBES);
    socket.limit_backoff(timeout / 8);
    if let Err(error) = socket.set_tcp_keepalive(&keepalive)
        && first_time("keepalive")
    {
        log!(WARN, "an idle peer's node may fall silent unnoticed, as keepalive cannot be set: {error}");
    }
}

/// The kernel gives a connection up once it has been recovering from loss for a dozen of its longest waits, even if data
/// still moves. This overrules that. It is not set for good, because it would also end a link whose busy peer keeps its
/// window closed, and keep the socket of a killed process sending.
pub(super) struct KernelLimit<'a> {
    socket: &'a Socket,
    limit: Option<Duration>,
}

impl<'a> KernelLimit<'a> {
    pub fn new(socket: &'a Socket) -> Self {
        Self { socket, limit: None }
    }

    /// Has the kernel wait for `needed`, and for no less than it does by default.
    pub fn raise(&mut self, needed: Duration) {
        self.set(Some(needed.clamp(USUAL_LIMIT, LONGEST_LIMIT)));
    }

    pub fn restore(&mut self) {
        self.set(None);
    }

    fn set(&mut self, limit: Option<Duration>) {
        if std::mem::replace(&mut self.limit, limit) != limit
            && self.socket.is_intact()
            && let Err(error) = self.socket.set_tcp_user_timeout(limit)
            && first_time("TCP_USER_TIMEOUT")
        {
            log!(WARN, "the kernel may give up a congested link before NEARWIRE_TIMEOUT: {error}");
        }
    }
}

impl Drop for KernelLimit<'_> {
    fn drop(&mut self) {
        self.restore();
    }
}
