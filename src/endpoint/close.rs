//! Orderly close.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::Endpoint;
use crate::{Error, ErrorKind, Result, config::LONGEST_TIMEOUT};

/// The kernel does not say when a socket's bytes are acknowledged, so closing asks this often.
const SETTLE_POLL: Duration = Duration::from_millis(1);
/// A close that has run out of time still gives its goodbyes this long, for the sake of the peers that are well.
const GOODBYE_GRACE: Duration = Duration::from_millis(200);
/// A goodbye waits up to this long for what went before it to be acknowledged, which a kernel may put off for 40 ms.
/// A peer that exits with the goodbye unread resets the connection, and acknowledges nothing more.
const AWAIT_ACKNOWLEDGEMENT: Duration = Duration::from_millis(100);
const CLOSE_WHILE_PANICKING: Duration = Duration::from_secs(1);

impl Endpoint {
    /// Closes in order: cancels receives, finishes sends, and waits until each peer's side has everything.
    ///
    /// It waits up to the [time-out](crate::Config::timeout), and fails if anything may not have been delivered.
    /// Dropping the endpoint does the same, and can only log such a failure.
    pub fn close(mut self) -> Result<()> {
        self.close_by(None)
    }

    /// As [`close`](Self::close), and waits up to `timeout`.
    pub fn close_within(mut self, timeout: Duration) -> Result<()> {
        self.close_by(Some(Instant::now() + timeout.min(LONGEST_TIMEOUT)))
    }

    /// Whether any send has not ended.
    pub(super) fn is_sending(&self) -> bool {
        (0..self.links.count()).any(|index| self.proto.is_sending(index))
    }

    pub(super) fn close_by(&mut self, deadline: Option<Instant>) -> Result<()> {
        if self.closed || self.birth.is_inherited() {
            return Ok(());
        }
        let deadline = deadline.unwrap_or_else(|| Instant::now() + self.common.config.timeout);
        self.wait_until(Some(deadline), |endpoint| endpoint.accesses_have_set_out());
        let failed_access = self.stop_receiving();
        self.finish_closing(deadline, failed_access)
    }

    /// Gives the failure of an access that nobody has heard of, or that should have set out by now.
    pub(super) fn stop_receiving(&mut self) -> Option<Error> {
        let unsent =
            || Error::new(ErrorKind::TimedOut, "a put or an atomic had not set out when this endpoint had to close");
        let failed_access = self.take_unreported_failure().or_else(|| (!self.accesses_have_set_out()).then(unsent));
        self.proto.begin_close();
        self.forget_requests();
        failed_access
    }

    pub(super) fn finish_closing(&mut self, deadline: Instant, failed_access: Option<Error>) -> Result<()> {
        let mut next = 0;
        self.wait_until(Some(deadline), |endpoint| {
            next = (next..endpoint.links.count()).find(|&index| endpoint.proto.is_sending(index)).unwrap_or(u32::MAX);
            next == u32::MAX
        });
        self.service.stop();
        self.closed = true;
        self.read_reports();
        let unsettled = self.say_goodbye(deadline);
        let late =
            Error::new(ErrorKind::TimedOut, "had not taken all that was sent to it when this endpoint had to close");
        unsettled.iter().for_each(|&index| self.end(index, late.clone()));
        let late = unsettled.first().and_then(|&index| self.proto.peer(index).ending().cloned());
        let failure = self.proto.take_undelivered().or(late).or(failed_access);
        for index in 0..self.links.count() {
            self.end(index, out_of_reach());
        }
        failure.map_or(Ok(()), Err)
    }

    /// Returns the peers whose side may lack something.
    fn say_goodbye(&mut self, deadline: Instant) -> BTreeSet<u32> {
        let start = Instant::now();
        let deadline = deadline.max(start + GOODBYE_GRACE);
        self.progress();
        let is_open = |&index: &u32| self.links.is_linked(index) || self.proto.is_sending(index);
        let mut open: Vec<_> = (0..self.links.count()).filter(is_open).collect();
        let mut lacking = BTreeSet::from_iter(open.iter().copied());
        loop {
            let now = Instant::now();
            open.retain(|&index| {
                let has_everything = self.has_everything(index);
                let ending = self.proto.peer(index).ending();
                if has_everything && ending.is_none_or(|ending| ending.kind() == ErrorKind::Closed) {
                    lacking.remove(&index);
                }
                if !self.links.is_linked(index) || self.proto.has_said_bye(index) {
                    return !has_everything;
                }
                // The peer reads nothing past a goodbye, so that must not overtake a send.
                if has_everything || (now >= start + AWAIT_ACKNOWLEDGEMENT && !self.proto.is_sending(index)) {
                    self.proto.say_bye(index);
                }
                true
            });
            let moved = self.progress();
            if open.is_empty() || now >= deadline {
                return lacking;
            }
            if !moved {
                self.wait_until(Some(Instant::now() + SETTLE_POLL), |_| false);
            }
        }
    }

    /// Whether this side has closed and the peer's has everything. Its hanging up is then no death.
    pub(super) fn has_parted_from(&self, index: u32) -> bool {
        self.closed && self.has_everything(index)
    }

    fn has_everything(&self, index: u32) -> bool {
        !self.proto.is_sending(index) && self.links[index].link.is_settled()
    }
}

pub(super) fn out_of_reach() -> Error {
    Error::new(ErrorKind::Closed, "is out of reach, because this endpoint has closed")
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if self.birth.is_inherited() {
            // Taking a link down could act on what the parent still uses.
            (0..self.links.count()).for_each(|index| std::mem::forget(std::mem::take(&mut self.links[index])));
            return;
        }
        let _ = self.close_by(std::thread::panicking().then(|| Instant::now() + CLOSE_WHILE_PANICKING));
        // A panic may have cut an earlier close short, and no peer may read a buffer once it is freed.
        for index in 0..self.links.count() {
            std::mem::take(&mut self.links[index].link).shut();
        }
    }
}
