//! Ending blocked calls from another thread or a signal handler.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
};

use crate::{
    Error, ErrorKind,
    sys::{Doorbell, fork::Birth},
};

/// Interrupts an endpoint's blocked calls. [`Endpoint::interrupter`](crate::Endpoint::interrupter) makes one.
///
/// ```
/// use nearwire::{Config, Endpoint, ErrorKind, Source};
///
/// let mut endpoint = Endpoint::with_config(Config::new().interfaces(["lo"]))?;
/// let interrupter = endpoint.interrupter();
/// std::thread::spawn(move || interrupter.interrupt());
/// assert_eq!(endpoint.recv_vec(Source::Any, 7).unwrap_err().kind(), ErrorKind::Interrupted);
/// # Ok::<(), nearwire::Error>(())
/// ```
#[derive(Clone)]
pub struct Interrupter(Arc<Line>);

struct Line {
    raised: AtomicU32,
    /// Wakes whoever sleeps on the endpoint's descriptor.
    doorbell: Arc<Doorbell>,
    birth: Birth,
}

impl Interrupter {
    /// Ends every call that is blocked on the endpoint with [`ErrorKind::Interrupted`]. If none is, it ends the next
    /// that blocks. It takes no lock and allocates nothing, so a signal handler may call it.
    ///
    /// Nothing is lost, and no link is given up. A call's own operation is [withdrawn](crate::Endpoint::cancel), which
    /// for a long send takes its receiver's agreement. One that is too far along for that finishes and gives its own
    /// result, and the interrupt is left for the next call. Closing an endpoint or a region is not interrupted, nor is
    /// the end of a [scope](crate::Endpoint::scope).
    pub fn interrupt(&self) {
        if !self.0.birth.is_inherited() {
            // Before the doorbell. So a sleeper that has cleared the doorbell and then sees no interrupt will be woken.
            self.0.raised.fetch_add(1, SeqCst);
            self.0.doorbell.ring();
        }
    }
}

impl fmt::Debug for Interrupter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interrupter").finish_non_exhaustive()
    }
}

/// How many interrupts had been delivered when a call began.
#[derive(Clone, Copy)]
pub(crate) struct Delivered(u32);

/// The engine's side.
pub(crate) struct Interrupts {
    interrupter: Interrupter,
    delivered: Delivered,
}

impl Interrupts {
    pub(super) fn new(doorbell: Arc<Doorbell>, birth: Birth) -> Self {
        let line = Line { raised: AtomicU32::new(0), doorbell, birth };
        Self { interrupter: Interrupter(Arc::new(line)), delivered: Delivered(0) }
    }

    pub fn interrupter(&self) -> &Interrupter {
        &self.interrupter
    }

    #[inline(always)]
    pub fn delivered(&self) -> Delivered {
        self.delivered
    }

    #[inline]
    pub fn has_come_since(&self, Delivered(seen): Delivered) -> bool {
        self.interrupter.0.raised.load(SeqCst) != seen
    }

    /// The error for a call that gives way to an interrupt. Calls that begin after this are not interrupted.
    #[cold]
    pub fn deliver(&mut self) -> Error {
        self.delivered = Delivered(self.interrupter.0.raised.load(SeqCst));
        Error::because(ErrorKind::Interrupted, "the call was interrupted")
    }
}
