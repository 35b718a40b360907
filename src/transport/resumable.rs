//! A link that outlives its connection: a [`Session`], and the TCP or RDMA link that carries it for now.
//!
//! The engine and the connection manager share it under a lock, so that it is mended while the program computes. The
//! manager takes a carrier out and puts the next one in. The engine uses that only once it has *adopted* it, because its
//! descriptors must be watched and its capabilities may differ.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use super::{
    Capabilities, Fault,
    carrier::Carrier,
    verbs::{InDoubt, NicPair, VerbsLink},
};
use crate::{
    Result, Route,
    buffer::{Buffer, Span},
    lock::lock,
    session::{Bounds, Session},
    sys::Socket,
    wire::{Header, Inbox, Interruption, Kind, LastFrame, Sent, setup::Position},
};

struct State {
    session: Session,
    slot: Slot,
    /// Until the connection manager stops, it deals with a carrier that breaks.
    is_attended: bool,
    is_shut: bool,
    /// Whether a carrier has been given a goodbye.
    has_said_bye: bool,
    /// Whether the last poll did nothing, to let a flush go first.
    has_deferred: bool,
    /// Whether the engine has been told of a change that it has not yet looked at.
    is_reported: bool,
    /// The routes that the engine has not heard of: how many, and the latest.
    news: Option<(usize, Route)>,
    /// The keys of open regions are good for the first carrier's NICs only.
    first_nics: Option<NicPair>,
    past: Past,
}

#[derive(Default)]
struct Slot {
    carrier: Option<(Carrier, Arc<Socket>)>,
    is_adopted: bool,
    /// How the engine has found the carrier broken.
    fault: Option<Fault>,
}

impl Slot {
    #[inline]
    fn usable(&mut self) -> Option<&mut Carrier> {
        self.carrier.as_mut().filter(|_| self.is_adopted && self.fault.is_none()).map(|(carrier, _)| carrier)
    }

    fn adopted(&self) -> Option<&Carrier> {
        self.carrier.as_ref().filter(|_| self.is_adopted).map(|(carrier, _)| carrier)
    }
}

/// What earlier carriers have left.
#[derive(Default)]
struct Past {
    /// Read before hanging up, after which the kernel counts its own FIN as unacknowledged.
    was_settled: bool,
    progress_count: u64,
    /// How far this side's NIC had come with the peer's packets.
    nic_position: Option<u32>,
    /// This side's transfers, until the peer has said the same of its own NIC.
    in_doubt: Option<InDoubt>,
    interruption: Interruption,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

/// The engine's handle.
pub(crate) struct ResumableLink {
    shared: Shared,
    capabilities: Capabilities,
}

/// The connection manager's handle.
pub(crate) struct SessionHandle(Shared);

/// What has changed since the engine last looked.
pub(crate) struct Change {
    /// The new carrier's socket, and what became of the last one's transfers. `None` while there is no carrier.
    pub link: Option<(Arc<Socket>, Interruption)>,
    pub news: Option<(usize, Route)>,
}

impl State {
    fn capabilities(&self) -> Capabilities {
        let Some(carrier) = self.slot.adopted() else {
            return Capabilities { is_connected: true, ..Capabilities::default() };
        };
        let is_one_sided = carrier.on_nic().is_some_and(|link| self.first_nics == Some(link.nics()));
        Capabilities { is_one_sided, ..carrier.capabilities() }
    }

    /// Hanging up wakes both connection managers.
    #[cold]
    fn note(&mut self, fault: Fault) -> Result<bool, Fault> {
        if !self.is_attended || !fault.is_link_failure() {
            return Err(fault);
        }
        if let Some((carrier, socket)) = &self.slot.carrier {
            self.past.was_settled = carrier.is_settled();
            socket.hang_up();
        }
        self.slot.fault = Some(fault);
        Ok(true)
    }

    #[cold]
    fn without_carrier(&mut self) -> Result<bool, Fault> {
        let is_coming = self.slot.carrier.is_some() && self.slot.fault.is_none();
        if self.is_attended || is_coming { Ok(false) } else { Err(self.slot.fault.take().unwrap_or(Fault::Lost(None))) }
    }
}

impl ResumableLink {
    pub fn new(carrier: Carrier, socket: Arc<Socket>) -> (Self, SessionHandle) {
        let state = State {
            session: Session::new(Bounds::USUAL, carrier.on_nic().is_none()),
            first_nics: carrier.on_nic().map(VerbsLink::nics),
            slot: Slot { carrier: Some((carrier, socket)), is_adopted: true, fault: None },
            is_attended: true,
            is_shut: false,
            has_said_bye: false,
            has_deferred: false,
            is_reported: false,
            news: None,
            past: Past::default(),
        };
        let (capabilities, shared) = (state.capabilities(), Shared(Arc::new(Mutex::new(state))));
        (Self { shared: shared.clone(), capabilities }, SessionHandle(shared))
    }

    #[inline]
    pub fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    /// `None` if the engine is up to date. Otherwise the link must be polled next.
    pub fn adopt(&mut self) -> Option<Change> {
        let state = &mut *self.shared.lock();
        state.is_reported = false;
        if state.slot.adopted().is_some() {
            return None;
        }
        state.slot.is_adopted = true;
        self.capabilities = state.capabilities();
        let socket = state.slot.carrier.as_ref().map(|(_, socket)| socket.clone());
        let link = socket.map(|socket| (socket, std::mem::take(&mut state.past.interruption)));
        Some(Change { link, news: state.news.take() })
    }

    pub fn on_nic<R>(&self, work: impl FnOnce(&mut VerbsLink) -> R) -> Option<R> {
        if let Carrier::Rdma(link) = self.shared.lock().slot.usable()? { Some(work(link)) } else { None }
    }

    pub fn send(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        let State { session, slot, has_said_bye, .. } = &mut *self.shared.lock();
        let sent = session.send(slot.usable(), header, payload, progress);
        *has_said_bye |= header.is(Kind::Bye) && sent != Sent::Blocked;
        sent
    }

    #[inline(never)]
    pub fn lend(&mut self, header: Header, payload: Span<'_>, progress: &mut usize) -> Sent {
        // SAFETY: by the contract of `Sink::lend`. The session reads it only until the ticket is delivered, which is asked
        // under the same lock, and gives it up when this link is dropped.
        let payload = unsafe { Buffer::lent(payload.as_ptr(), payload.len()) };
        let State { session, slot, .. } = &mut *self.shared.lock();
        session.lend(slot.usable(), header, payload, progress)
    }

    pub fn delivered(&self) -> u64 {
        let state = self.shared.lock();
        state.session.delivered(state.slot.adopted())
    }

    /// If its descriptor `is_ready`, that is read too.
    #[inline(never)]
    pub fn poll(&mut self, inbox: &mut impl Inbox, scratch: &mut Vec<u8>, is_ready: bool) -> Result<bool, Fault> {
        let state = &mut *self.shared.lock();
        // The manager may have changed the carrier since the last flush, and a stored goodbye would fail that frame's send.
        state.has_deferred = !state.has_deferred && state.session.has_unreported_frame();
        if state.has_deferred {
            return Ok(true);
        }
        let had_stored = state.session.deliver_stored(inbox)?;
        let Some(carrier) = state.slot.usable() else { return state.without_carrier().map(|_| had_stored) };
        match state.session.receive(inbox, |inbox| carrier.poll(inbox, scratch, is_ready)) {
            Ok(moved) => {
                state.session.acknowledge(carrier);
                Ok(moved | had_stored)
            }
            Err(fault) => state.note(fault),
        }
    }

    pub fn flush(&mut self) -> Result<bool, Fault> {
        let state = &mut *self.shared.lock();
        state.session.copy_lent();
        let Some(carrier) = state.slot.usable() else { return state.without_carrier() };
        match carrier.flush() {
            Ok(is_waiting) => Ok(is_waiting | state.session.acknowledge(carrier)),
            Err(fault) => state.note(fault),
        }
    }

    pub fn is_window_full(&self) -> bool {
        self.shared.lock().session.is_window_full()
    }

    pub fn trim(&mut self, now: Duration) -> bool {
        let State { session, slot, .. } = &mut *self.shared.lock();
        let Some(carrier) = slot.usable() else { return false };
        session.tidy(now) | session.acknowledge(carrier) | carrier.trim()
    }

    pub fn is_settled(&self) -> bool {
        let state = self.shared.lock();
        // A new carrier comes only once the peer has had the replay.
        state.past.was_settled || state.slot.carrier.as_ref().is_some_and(|(carrier, _)| carrier.is_settled())
    }

    /// How many bytes would be lost if the link broke for good, or at least 1 if that is not known.
    pub fn at_risk(&self) -> usize {
        let kept = self.shared.lock().session.kept();
        kept.max((!self.is_settled()).into())
    }

    pub fn ask_for_ack(&mut self) {
        let State { session, slot, .. } = &mut *self.shared.lock();
        session.ask_for_ack();
        slot.usable().map(|carrier| session.acknowledge(carrier));
    }

    pub fn progress_count(&self) -> u64 {
        let state = self.shared.lock();
        state.past.progress_count.wrapping_add(state.slot.adopted().map_or(0, Carrier::progress_count))
    }

    pub fn transferred(&self) -> u64 {
        let state = self.shared.lock();
        state.slot.adopted().and_then(Carrier::on_nic).map_or(state.past.interruption.done, VerbsLink::transferred)
    }

    /// See [`Session::give_up`].
    pub fn give_up(&mut self) {
        self.shared.lock().session.give_up();
    }

    /// See [`AnyLink::send_last`](super::AnyLink::send_last).
    pub fn send_last(&mut self, frames: &[LastFrame]) -> Option<Vec<u8>> {
        let State { session, slot, .. } = &mut *self.shared.lock();
        slot.usable()?.send_last(&session.last_frames(frames))
    }
}

/// The NIC and the session must have let go of the program's buffers when this returns, whoever drops the rest.
impl Drop for ResumableLink {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        let Slot { carrier, is_adopted, .. } = std::mem::take(&mut state.slot);
        carrier.filter(|_| !is_adopted).inspect(|(_, socket)| socket.hang_up());
        state.session.give_up();
        state.is_shut = true;
    }
}

impl SessionHandle {
    /// Whether the engine has ended the peer.
    pub fn is_shut(&self) -> bool {
        self.0.lock().is_shut
    }

    /// Whether the carrier's NIC has given up, which the engine would see only in its next call.
    pub fn has_nic_failed(&self) -> bool {
        if let Some((Carrier::Rdma(link), _)) = &mut self.0.lock().slot.carrier { link.has_failed() } else { false }
    }

    /// Whether the last carrier has taken either side's goodbye across.
    pub fn has_goodbye(&self) -> bool {
        let state = self.0.lock();
        state.session.has_goodbye() || (state.has_said_bye && state.past.was_settled)
    }

    /// Takes the carrier out, if there is one, and stores what it has brought. Says what was wrong with it.
    pub fn retire(&self) -> Option<Fault> {
        let state = &mut *self.0.lock();
        let (mut carrier, socket) = state.slot.carrier.take()?;
        let remains = carrier.stop(&mut state.session.store());
        state.session.link_broke(&carrier, remains.unacknowledged);
        let past = &mut state.past;
        (past.was_settled, past.nic_position) = (past.was_settled || carrier.is_settled(), remains.nic_position);
        socket.hang_up();
        past.progress_count = past.progress_count.wrapping_add(carrier.progress_count());
        if std::mem::take(&mut state.slot.is_adopted) {
            past.interruption = remains.in_doubt.as_ref().map(|it| it.resolve(None)).unwrap_or_default();
            past.in_doubt = remains.in_doubt;
        }
        let (final_fault, fault) = match remains.fault {
            Some(fault) if !fault.is_link_failure() => (Some(fault), None),
            fault => (None, fault),
        };
        final_fault.or(state.slot.fault.take()).or(fault)
    }

    /// For a carrier that was never put in, and that the peer may have begun to use.
    pub fn discard(&self, mut carrier: Carrier) {
        let state = &mut *self.0.lock();
        state.past.nic_position = carrier.stop(&mut state.session.store()).nic_position;
    }

    pub fn position(&self) -> Position {
        let state = self.0.lock();
        Position { stream: state.session.position(), nic: state.past.nic_position }
    }

    pub fn hear_position(&self, position: Position) {
        let past = &mut self.0.lock().past;
        if let Some(in_doubt) = past.in_doubt.take() {
            past.interruption = in_doubt.resolve(position.nic);
        }
    }

    /// See [`Session::replay`].
    pub fn replay(&self, position: u64, most: usize) -> Result<Vec<u8>> {
        self.0.lock().session.replay(position, most)
    }

    pub fn replayed(&self, bytes: &[u8]) -> Result<()> {
        self.0.lock().session.replayed(bytes)
    }

    /// Puts a carrier in. The peer has had the replay, which ended at `position`.
    pub fn install(&self, carrier: Carrier, socket: Arc<Socket>, position: u64, route: Route) {
        let state = &mut *self.0.lock();
        if state.is_shut {
            return socket.hang_up();
        }
        state.session.link_made(position, carrier.on_nic().is_none());
        state.slot = Slot { carrier: Some((carrier, socket)), is_adopted: false, fault: None };
        state.past.was_settled = false;
        state.news = Some((state.news.as_ref().map_or(0, |(count, _)| *count) + 1, route));
    }

    /// True unless a report of a change is on its way already.
    pub fn must_report(&self) -> bool {
        !std::mem::replace(&mut self.0.lock().is_reported, true)
    }

    /// From now on the engine meets a carrier's faults itself.
    pub fn leave(&self) {
        self.0.lock().is_attended = false;
    }
}
