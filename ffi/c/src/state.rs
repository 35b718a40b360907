//! What is behind an endpoint's handle, and the ways in: directly, or through the lock of thread-safe mode.

use std::{
    cell::UnsafeCell,
    ffi::c_void,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use nearwire::{Endpoint, ErrorKind, Interrupter, SharedEndpoint, internals::binding::RunRaw};

use crate::{
    args::{Timeout, input},
    error::{Failure, NW_ERR_INTERNAL, Result, guard_or, nw_result_t},
    fork,
    ids::nw_request_t,
    request::{Start, start_request},
    status::{Envelope, Report},
    tables::Tables,
};

const BROKEN: u32 = u32::MAX;

/// One participant: it has an address, and sends to and receives from any number of peers.
pub struct nw_endpoint_t {
    /// The count of forks at which it was opened, or `BROKEN`. So one comparison lets a call in.
    usable_at: AtomicU32,
    /// The same if it is plain and awaits no delivery, and otherwise `BROKEN`.
    plain_at: AtomicU32,
    mode: Mode,
    interrupter: Interrupter,
    pub(crate) has_background_progress: bool,
    pub(crate) belongs_to_a_job: bool,
    /// Whoever has the endpoint has these.
    tables: UnsafeCell<Tables>,
}

// Boxing the larger would put a pointer on the hot path.
#[expect(clippy::large_enum_variant)]
enum Mode {
    Plain(UnsafeCell<Endpoint>),
    Shared(SharedEndpoint),
}

/// Which threads will use an endpoint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Threads {
    One,
    Many,
    /// Those, and one of its own that makes progress.
    ManyAndBackground,
}

/// Makes one of the Rust API's blocking calls, which have the same names in both modes.
macro_rules! timed {
    ($endpoint:expr, $timeout:expr, $call:ident($($argument:expr),*)) => {
        match $endpoint.shared() {
            None => $endpoint.alone(|endpoint| endpoint.until($timeout.deadline()).$call($($argument),*)),
            Some(shared) => $crate::state::out_of_line(|| shared.until($timeout.deadline()).$call($($argument),*)),
        }
    };
}
pub(crate) use timed;

/// Runs the body of a call on an endpoint.
///
/// # Safety
/// `endpoint` is null or open, and the caller keeps to its rule for threads.
#[inline(always)]
pub(crate) unsafe fn on(endpoint: *mut nw_endpoint_t, body: impl FnOnce(&nw_endpoint_t) -> Result) -> nw_result_t {
    // SAFETY: the caller's promise.
    let find = || unsafe { input(endpoint, "endpoint") };
    guard_or(
        || _ = find().map(nw_endpoint_t::mark_broken),
        || {
            let endpoint = find()?;
            if endpoint.usable_at.load(Relaxed) != fork::count() {
                return Err(endpoint.unusable());
            }
            body(endpoint)
        },
    )
}

/// As [`on`] and then [`with`](nw_endpoint_t::with), for an endpoint that is plain and usable, and awaits no delivery. `None`
/// for any other.
///
/// # Safety
/// As for [`on`].
#[inline(always)]
pub(crate) unsafe fn directly(
    endpoint: *mut nw_endpoint_t,
    body: impl FnOnce(&mut Endpoint) -> Result,
) -> Option<nw_result_t> {
    // SAFETY: the caller's promise.
    let endpoint = unsafe { endpoint.as_ref() }.filter(|it| it.plain_at.load(Relaxed) == fork::count())?;
    // SAFETY: `plain_at` says so, and the mode never changes.
    let Mode::Plain(plain) = &endpoint.mode else { unsafe { std::hint::unreachable_unchecked() } };
    // SAFETY: the caller keeps other threads out.
    let plain = unsafe { &mut *plain.get() };
    Some(guard_or(|| endpoint.mark_broken(), move || body(plain)))
}

impl nw_endpoint_t {
    pub(crate) fn new(endpoint: Endpoint, threads: Threads) -> Result<Self> {
        fork::watch();
        let (interrupter, has_background_progress) = (endpoint.interrupter(), threads == Threads::ManyAndBackground);
        let (mode, plain_at) = match threads {
            Threads::One => (Mode::Plain(endpoint.into()), fork::count()),
            Threads::Many | Threads::ManyAndBackground => {
                let shared = SharedEndpoint::new(endpoint);
                if has_background_progress {
                    shared.start_background_progress()?;
                }
                (Mode::Shared(shared), BROKEN)
            }
        };
        Ok(Self {
            usable_at: fork::count().into(),
            plain_at: plain_at.into(),
            mode,
            interrupter,
            has_background_progress,
            belongs_to_a_job: false,
            tables: Default::default(),
        })
    }

    /// It is async-signal-safe.
    pub(crate) fn interrupt(&self) {
        if !self.is_inherited() {
            self.interrupter.interrupt();
        }
    }

    fn mark_broken(&self) {
        self.usable_at.store(BROKEN, Relaxed);
        self.plain_at.store(BROKEN, Relaxed);
    }

    /// Follows a change to the table of deliveries. The direct calls decline while it has any, so they need not look there.
    pub(crate) fn note_deliveries(&self, tables: &Tables) {
        let is_direct = self.shared().is_none() && tables.deliveries.is_empty();
        self.plain_at.store(if is_direct { self.usable_at.load(Relaxed) } else { BROKEN }, Relaxed);
    }

    #[cold]
    fn unusable(&self) -> Failure {
        match self.usable_at.load(Relaxed) {
            BROKEN => {
                Failure::new(NW_ERR_INTERNAL, "an earlier call on this endpoint met a fault in nearwire. Close it")
            }
            _ => Failure::invalid("this endpoint belongs to the process that forked this one. Open a new one"),
        }
    }

    pub(crate) fn is_inherited(&self) -> bool {
        ![fork::count(), BROKEN].contains(&self.usable_at.load(Relaxed))
    }

    #[inline(always)]
    pub(crate) fn shared(&self) -> Option<&SharedEndpoint> {
        match &self.mode {
            Mode::Plain(_) => None,
            Mode::Shared(shared) => Some(shared),
        }
    }

    /// Runs `work` with the endpoint to itself. It must not come back in, and may block only in plain mode.
    #[inline(always)]
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut Endpoint, &mut Tables) -> R) -> R {
        // SAFETY: whoever has the endpoint has the tables.
        self.alone(|endpoint| work(endpoint, unsafe { &mut *self.tables.get() }))
    }

    /// As [`with`](Self::with), without the tables.
    #[inline(always)]
    pub(crate) fn alone<R>(&self, work: impl FnOnce(&mut Endpoint) -> R) -> R {
        // SAFETY: the lock keeps other threads out, or else the caller of `on` does.
        unsafe {
            match &self.mode {
                Mode::Plain(endpoint) => work(&mut *endpoint.get()),
                Mode::Shared(shared) => out_of_line(|| shared.with(work)),
            }
        }
    }

    /// Starts a request for the caller to collect.
    ///
    /// # Safety
    /// `request` is null or can be written.
    #[inline(always)]
    pub(crate) unsafe fn start(&self, context: *mut c_void, request: *mut nw_request_t, start: impl Start) -> Result {
        // SAFETY: the caller's promise.
        self.with(|endpoint, _| unsafe { start_request(endpoint, context, request, start) })
    }

    /// Starts an operation, and returns when it has ended: by itself, or because of the time-out or an interrupt.
    #[inline(never)]
    pub(crate) fn run(&self, timeout: Timeout, report: Report, start: impl Start) -> Result {
        report.outcome(timed!(self, timeout, run(|raw| start(raw, 0))).map(Envelope::from))
    }

    /// Makes progress until `look` finds something. `None` if the time-out passes.
    pub(crate) fn wait_for<T>(
        &self,
        timeout: Timeout,
        mut look: impl FnMut(&mut Endpoint, &mut Tables) -> Option<T>,
    ) -> nearwire::Result<Option<T>> {
        if timeout.is_over() {
            // One round at most, which bounds the call's work.
            return Ok(self.with(|endpoint, tables| {
                look(endpoint, tables).or_else(|| {
                    endpoint.progress();
                    look(endpoint, tables)
                })
            }));
        }
        let tables = self.tables.get();
        // SAFETY: whoever has the endpoint has the tables, and `timed` leaves them alone.
        let mut look = |endpoint: &mut Endpoint| look(endpoint, unsafe { &mut *tables });
        unless_timed_out(timed!(self, timeout, wait_for(&mut look)))
    }

    /// For what the Rust API has both a call to `block` on and a `look`. `None` if the time-out passes.
    pub(crate) fn find<T>(
        &self,
        timeout: Timeout,
        block: impl FnOnce() -> nearwire::Result<T>,
        look: impl FnOnce(&mut Endpoint) -> nearwire::Result<Option<T>>,
    ) -> nearwire::Result<Option<T>> {
        if timeout.is_over() {
            return self.with(|endpoint, _| look(endpoint));
        }
        unless_timed_out(block())
    }

    /// Closes within `timeout`, or else within the setting's.
    pub(crate) fn close(self, timeout: Option<Duration>) -> Result<()> {
        let is_inherited = self.is_inherited();
        let Self { mode, tables, .. } = self;
        match mode {
            Mode::Plain(endpoint) => match timeout {
                Some(timeout) => endpoint.into_inner().close_within(timeout)?,
                None => endpoint.into_inner().close()?,
            },
            // At the fork, another thread may have been halfway through changing any of it.
            Mode::Shared(shared) if is_inherited => std::mem::forget((shared, tables)),
            Mode::Shared(shared) => match timeout {
                Some(timeout) => shared.close_within(timeout)?,
                None => shared.close()?,
            },
        }
        Ok(())
    }
}

/// A time-out that concerns a peer is that peer's failure, and not the wait's own.
fn unless_timed_out<T>(found: nearwire::Result<T>) -> nearwire::Result<Option<T>> {
    match found {
        Err(error) if error.kind() == ErrorKind::TimedOut && error.peer().is_none() => Ok(None),
        found => found.map(Some),
    }
}

/// Keeps a rarer case's code, and its use of the stack, out of the usual one's way.
#[inline(never)]
pub(crate) fn out_of_line<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[test]
fn a_panic_becomes_an_error_and_leaves_the_endpoint_only_to_be_closed() {
    for threads in [Threads::One, Threads::Many] {
        let endpoint = Endpoint::with_config(nearwire::Config::new().interfaces(["lo"])).unwrap();
        let mut endpoint = nw_endpoint_t::new(endpoint, threads).ok().unwrap();
        // SAFETY: the endpoint is open, and the explanation is a C string.
        unsafe {
            assert_eq!(on(&raw mut endpoint, |it| it.with(|_, _| panic!("fault {}", 7))), NW_ERR_INTERNAL);
            assert!(std::ffi::CStr::from_ptr(crate::error::nw_last_error()).to_str().unwrap().ends_with("fault 7"));
            assert_eq!(on(&raw mut endpoint, |_| Ok(0)), NW_ERR_INTERNAL);
            assert_eq!(directly(&raw mut endpoint, |_| Ok(0)), None);
        }
        assert!(endpoint.close(None).is_ok());
    }
}
