//! Orderly close, for any [`Driver`]. Each step waits through the driver, so others may use the engine meanwhile.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Engine, Life,
    datapath::out_of_reach,
    driver::{Driver, Goal},
    lateness::stopped,
    parting::{Parting, end_late},
};
use crate::{Error, ErrorKind, Result, config::LONGEST_TIMEOUT, sys::Moment};

/// The kernel does not say when a socket's bytes are acknowledged, so closing asks this often.
const SETTLE_POLL: Duration = Duration::from_millis(1);
/// A close that has run out of time still gives its goodbyes this long, for the sake of the peers that are well.
const GOODBYE_GRACE: Duration = Duration::from_millis(200);
/// A goodbye waits up to this long for what went before it to be acknowledged, which a kernel may put off for 40 ms.
/// A peer that exits with the goodbye unread resets the connection, and acknowledges nothing more.
const AWAIT_ACKNOWLEDGEMENT: Duration = Duration::from_millis(100);

/// When a close that begins now gives up: after `timeout`, or else after the setting's.
pub(crate) fn deadline(engine: &Engine, timeout: Option<Duration>) -> Moment {
    Moment::now() + timeout.map_or(engine.common().config.timeout, |timeout| timeout.min(LONGEST_TIMEOUT))
}

/// From now on [`Engine::check_open`] fails. False if somebody has begun already.
pub(crate) fn begin(engine: &mut Engine) -> bool {
    let is_first = matches!(engine.life, Life::Open | Life::Failed);
    if is_first {
        engine.life = Life::Closing;
    }
    is_first
}

/// Closes the engine, or waits for the thread that is closing it.
pub(crate) fn close(driver: &mut impl Driver, timeout: Option<Duration>) -> Result<()> {
    let engine = driver.engine();
    if engine.birth.is_inherited() {
        return Ok(());
    }
    let deadline = deadline(engine, timeout);
    if begin(engine) {
        return finish(driver, deadline);
    }
    let closed = driver.wait(Goal::default(), Some(deadline), |engine| engine.is_closed().then_some(()));
    closed.map_err(|stop| stopped(driver.engine(), stop, "another thread to close the endpoint"))
}

/// Cancels receives, finishes sends, and waits until each peer's side has everything. It follows [`begin`].
pub(crate) fn finish(driver: &mut impl Driver, deadline: Moment) -> Result<()> {
    wait_until(driver, Some(deadline), |engine| {
        engine.path.rma().have_writes_set_out() && engine.path.rpc().have_notifications_set_out()
    });
    let failed_access = stop_receiving(driver.engine());
    let mut next = 0;
    wait_until(driver, Some(deadline), |engine| {
        let tagged = engine.tagged();
        next = (next..tagged.peer_count()).find(|&index| tagged.is_sending(index)).unwrap_or(u32::MAX);
        next == u32::MAX
    });
    let unresumed = part_sessions(driver, deadline);
    driver.engine().peers.begin_stopping(deadline);
    wait_until(driver, None, |engine| engine.peers.has_stopped());
    let lacking = &say_goodbye(driver, deadline) | &unresumed;
    let undelivered = end_every_peer(driver.engine(), &lacking).or(failed_access);
    driver.engine().common().failure().cloned().or(undelivered).map_or(Ok(()), Err)
}

fn wait_until(driver: &mut impl Driver, deadline: Option<Moment>, mut is_done: impl FnMut(&mut Engine) -> bool) {
    let _ = driver.wait(Goal::default(), deadline, |engine| is_done(engine).then_some(()));
}

/// Gives the failure of an access that nobody has heard of, or of what should have set out by now.
fn stop_receiving(engine: &mut Engine) -> Option<Error> {
    let unsent =
        |what| Error::new(ErrorKind::TimedOut, format!("{what} had not set out when this endpoint had to close"));
    let notification = (!engine.path.rpc().have_notifications_set_out()).then(|| unsent("a notification"));
    let rma = engine.path.rma();
    let write = (!rma.have_writes_set_out()).then(|| unsent("a put or an atomic"));
    let failed_access = rma.take_unreported_failure().or(write).or(notification);
    engine.path.with_rpc(|rpc, cx| rpc.begin_close(cx));
    engine.path.with_rma(|rma, cx| rma.begin_close(cx));
    engine.tagged().begin_close();
    engine.path.with_collectives(|all, cx| all.begin_close(cx));
    failed_access
}

/// Once the connection manager has stopped, no link is resumed. So those that can be are parted from first. Returns the
/// peers that have ended with less than everything.
fn part_sessions(driver: &mut impl Driver, deadline: Moment) -> BTreeSet<u32> {
    driver.engine().peers.drain();
    let (mut open, mut lacking) = (Vec::new(), BTreeSet::new());
    loop {
        // Handshakes that were under way may have made more.
        if open.is_empty() {
            open.extend(driver.engine().path.platform().resumable().map(Parting::new));
        }
        if open.is_empty() && driver.engine().peers.has_drained() {
            return lacking;
        } else if open.is_empty() && !deadline.has_passed() {
            let has_news =
                |engine: &mut Engine| engine.peers.has_drained() || engine.path.platform().resumable().next().is_some();
            wait_until(driver, Some(deadline), has_news);
            continue;
        }
        let (path, is_late) = (&mut driver.engine().path, deadline.has_passed());
        path.is_parting = true;
        open.retain_mut(|parting| {
            let outcome = parting.step(path, is_late);
            lacking.extend((outcome == Some(false)).then_some(parting.index));
            outcome.is_none()
        });
        if is_late {
            return lacking;
        }
        if !driver.engine().progress() && !open.is_empty() {
            wait_until(driver, Some(Moment::now() + SETTLE_POLL), |_| false);
        }
    }
}

/// Returns the peers whose side may lack something.
fn say_goodbye(driver: &mut impl Driver, deadline: Moment) -> BTreeSet<u32> {
    let (start, engine) = (Moment::now(), driver.engine());
    let deadline = deadline.max(start + GOODBYE_GRACE);
    engine.path.is_parting = true;
    engine.progress();
    let path = &engine.path;
    let is_open = |&index: &u32| path.capabilities(index).is_connected || path.tagged.is_sending(index);
    let mut open: Vec<_> = (0..path.tagged.peer_count()).filter(is_open).collect();
    let mut lacking = BTreeSet::from_iter(open.iter().copied());
    loop {
        let (now, engine) = (Moment::now(), driver.engine());
        let path = &mut engine.path;
        open.retain(|&index| {
            let has_everything = path.has_everything(index);
            if has_everything && path.tagged.peer(index).ending().is_none_or(|it| it.kind() == ErrorKind::Closed) {
                lacking.remove(&index);
            }
            if !path.capabilities(index).is_connected || path.tagged.has_said_bye(index) {
                return !has_everything;
            }
            // The peer reads nothing past a goodbye, so that must not overtake a send.
            if has_everything || (now >= start + AWAIT_ACKNOWLEDGEMENT && !path.tagged.is_sending(index)) {
                path.tagged.say_bye(index);
            }
            true
        });
        let moved = engine.progress();
        if open.is_empty() || now >= deadline {
            return lacking;
        }
        if !moved {
            wait_until(driver, Some(Moment::now() + SETTLE_POLL), |_| false);
        }
    }
}

/// Gives the first sign that something was not delivered.
fn end_every_peer(engine: &mut Engine, lacking: &BTreeSet<u32>) -> Option<Error> {
    let path = &mut engine.path;
    lacking.iter().for_each(|&index| end_late(path, index));
    let late = lacking.first().and_then(|&index| path.tagged.peer(index).ending().cloned());
    let failure = path.tagged.take_undelivered().or(late);
    (0..path.tagged.peer_count()).for_each(|index| path.abandon(index, out_of_reach()));
    // Another thread may have posted a receive meanwhile, which would never end.
    path.tagged.cancel_receives();
    engine.common().buffers.close();
    engine.attend();
    engine.life = Life::Closed;
    failure
}
