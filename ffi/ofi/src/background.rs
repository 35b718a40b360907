//! `FI_PROGRESS_AUTO`: a thread that makes progress on a domain while the program does not.
//!
//! The thread is in one of two states. While the program polls, it stands by: it leaves the domain alone, and checks now
//! and then whether the polls have stopped. Otherwise it runs the wait loop, and so sleeps when there is nothing to do.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use nearwire::{
    internals::{
        spawn_without_signals,
        wait::{Waiter, wait},
    },
    raw::Severity,
};

use crate::{
    abi::*,
    domain::Domain,
    errno::{Errno, Result},
    fork, host,
    sleep::{Doorbell, Moment, lock, sleep_on},
    waiting::Poller,
};

/// The thread takes over once the program has not polled for this long, or at most twice that.
const STAND_BY_FOR: Duration = Duration::from_millis(1);
/// How long the thread polls in vain before it sleeps. It is short, as the program needs the cores.
const POLL_FOR: Duration = Duration::from_micros(50);

/// A domain's thread, once it has been started. Dropping this joins it.
#[derive(Default)]
pub struct Background(Mutex<Option<Running>>);

struct Running {
    thread: JoinHandle<()>,
    orders: Arc<Orders>,
    /// A forked child has this record, but not the thread.
    process: u32,
}

struct Orders {
    must_stop: AtomicBool,
    doorbell: Arc<Doorbell>,
}

impl Background {
    /// Starts the thread, unless this process has it. An endpoint must have been opened, as [`fork::watch`] needs.
    ///
    /// # Safety
    /// `domain` is the same each time, and outlasts `self`. A counted reference would not do: in a forked child the
    /// thread could never give it back.
    pub unsafe fn start(&self, domain: &Domain) -> Result {
        let (mut running, process) = (lock(&self.0), std::process::id());
        if running.as_ref().is_some_and(|running| running.process == process) {
            return Ok(());
        }
        fork::watch();
        let orders = Arc::new(Orders { must_stop: false.into(), doorbell: Doorbell::new()?.into() });
        // SAFETY: the thread is joined when `self` is dropped, and the caller keeps the domain until then.
        let (domain, its_orders) = (unsafe { &*std::ptr::from_ref(domain) }, orders.clone());
        let thread = spawn_without_signals("nearwire-auto", move || run(domain, &its_orders)).map_err(|error| {
            host::log(Severity::Error, format_args!("cannot start the thread that FI_PROGRESS_AUTO needs: {error}"));
            Errno(FI_ENOMEM)
        })?;
        std::mem::forget(running.replace(Running { thread, orders, process }));
        host::log(Severity::Info, format_args!("a thread makes progress, as FI_PROGRESS_AUTO asked"));
        Ok(())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let Some(running) = lock(&self.0).take() else { return };
        if running.process != std::process::id() {
            return std::mem::forget(running);
        }
        running.orders.must_stop.store(true, SeqCst);
        running.orders.doorbell.ring();
        running.thread.thread().unpark();
        // A panic has printed its own message.
        let _ = running.thread.join();
    }
}

fn run(domain: &Domain, orders: &Orders) {
    while !orders.must_stop.load(SeqCst) {
        if domain.take_polled() {
            thread::park_timeout(STAND_BY_FOR);
            continue;
        }
        let mut server = Server { domain, poller: Poller::new(domain, Some(orders.doorbell.clone())) };
        let _ = wait(&mut server, None, |_| (orders.must_stop.load(SeqCst) || domain.was_polled()).then_some(()));
        fork::held_off(|| server.poller.leave());
    }
}

/// The thread, while it serves the domain. It holds forks off whenever it holds a lock.
struct Server<'a> {
    domain: &'a Domain,
    poller: Poller<'a>,
}

impl Waiter for Server<'_> {
    fn round(&mut self) -> bool {
        fork::held_off(|| self.poller.round())
    }

    fn rounds_per_pause(&mut self) -> u32 {
        1
    }

    fn pause(&mut self, moved: bool, _: Option<Moment>) -> bool {
        // The lock is not fair, and a long transfer would otherwise keep the program out until its end. The bound is
        // for the program's threads that contend with each other.
        let since = Instant::now();
        while self.domain.is_contended() && since.elapsed() < STAND_BY_FOR {
            thread::yield_now();
        }
        !moved && fork::held_off(|| self.poller.joins_sleepers(POLL_FOR))
    }

    fn sleep(&mut self, deadline: Option<Moment>) {
        if let Some((descriptors, until)) = fork::held_off(|| self.poller.arm(deadline)) {
            sleep_on(&descriptors, until);
            // One call of the program's is often the first of many, and each would wake a sleeper with a system call.
            self.poller.renew_patience();
        }
    }

    fn is_interrupted(&mut self) -> bool {
        false
    }
}
