//! What the connection manager knows of each link that can be resumed.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use super::{
    common::Common,
    messages::{Established, LinkId, Place, Report},
    reactor::{Reactor, TaskId},
};
use crate::{
    Error, ErrorKind, Refusal, RouteKind,
    address::Identity,
    log::log,
    proto::handshake::SessionKey,
    sys::{Moment, Socket},
    transport::{Fault, SessionHandle},
};

/// Without `NEARWIRE_RESUME`, the news of a death waits only this long for a peer that cannot be dialled.
const GRACE: Duration = Duration::from_millis(500);

pub(super) type Sessions = RefCell<HashMap<Identity, Rc<Session>>>;

/// What stays the same from link to link.
pub(super) struct Agreement {
    pub key: SessionKey,
    pub peer_name: String,
    /// How long a link may take to be made again.
    pub patience: Duration,
    /// Whether `NEARWIRE_RESUME` asks for that. An RDMA link is resumed in any case.
    pub is_asked_for: bool,
    /// Why no link of the session takes a better route.
    pub refusals: Vec<Refusal>,
    pub allows_tcp: bool,
    /// Whether this side made the first dial.
    pub has_dialled: bool,
}

impl Agreement {
    pub fn is_for_rdma(&self) -> bool {
        RouteKind::BY_PREFERENCE.get(self.refusals.len()) == Some(&RouteKind::Rdma)
    }
}

pub(super) struct Session {
    common: Arc<Common>,
    reactor: Rc<Reactor>,
    pub identity: Identity,
    pub agreement: Agreement,
    pub link: SessionHandle,
    pub place: Cell<Place>,
    /// The task that makes new links.
    pub task: Cell<TaskId>,
    /// The task that watches the current link, and its socket.
    pub watcher: Cell<Option<(TaskId, Arc<Socket>)>>,
    /// How many links there have been since the first, and the kind of the latest.
    pub latest: Cell<(u64, RouteKind)>,
    /// Whether the link has been silent for so long that another is worth a try.
    pub is_silent: Cell<bool>,
    pub outage: RefCell<Option<Outage>>,
    /// Set when there will be no other link.
    pub has_ended: Cell<bool>,
    /// Why, until the engine is told.
    pub ending: Cell<Option<Fault>>,
    /// A first link that broke before the dialler's acceptance came. The engine hears of it only if the dialler resumes it.
    pub unconfirmed: RefCell<Option<Box<Established>>>,
}

/// The time between two links.
pub(super) struct Outage {
    pub since: Moment,
    pub deadline: Moment,
    /// Whether the deadline is only the [`GRACE`].
    pub is_brief: bool,
    /// `None` if the link was given up for a better one.
    pub fault: Option<Fault>,
    /// How the latest dial has failed.
    pub tried: String,
}

impl Outage {
    /// Worded to follow the peer's name.
    pub fn cause(&self) -> Option<String> {
        self.fault.as_ref().map(|fault| match fault {
            Fault::Lost(None) => "lost its connection".into(),
            Fault::Lost(Some(error)) => format!("lost its connection: {error}"),
            Fault::Ended(error) => error.to_string(),
        })
    }
}

impl Session {
    pub fn new(
        (common, reactor): (Arc<Common>, Rc<Reactor>),
        identity: Identity,
        agreement: Agreement,
        link: SessionHandle,
        (place, kind): (Place, RouteKind),
    ) -> Self {
        let (task, watcher, is_silent, outage, has_ended, ending, unconfirmed) = Default::default();
        let (place, latest) = (Cell::new(place), Cell::new((0, kind)));
        Self {
            common,
            reactor,
            identity,
            agreement,
            link,
            place,
            task,
            watcher,
            latest,
            is_silent,
            outage,
            has_ended,
            ending,
            unconfirmed,
        }
    }

    /// To the engine and to the claims, all of a session's links are one.
    pub fn id(&self) -> LinkId {
        LinkId { identity: self.identity, watcher: self.task.get() }
    }

    pub fn is_over(&self) -> bool {
        self.has_ended.get() || self.link.is_shut()
    }

    pub fn is_broken(&self) -> bool {
        self.outage.borrow().is_some()
    }

    pub fn note_silence(&self, is_silent: bool) {
        if self.is_silent.replace(is_silent) != is_silent {
            self.reactor.wake(self.task.get());
        }
    }

    /// The link has been hung up, or its NIC has failed, or the watcher has given it up with this error.
    pub fn lose_link(&self, given_up: Option<Error>) {
        let (Agreement { patience, is_asked_for, .. }, fault) = (&self.agreement, self.retire());
        let (fault, patience) = match (fault, given_up) {
            (Some(fault), _) if !fault.is_link_failure() => (fault, Duration::ZERO),
            // It has been out of reach for the time-out already.
            (_, Some(error)) => (error.into(), patience.saturating_sub(self.common.config.timeout)),
            (fault, None) => (fault.unwrap_or(Fault::Lost(None)), *patience),
        };
        if patience.is_zero() || !fault.is_link_failure() || self.link.has_goodbye() {
            return self.end(fault);
        }
        let is_brief = !is_asked_for && matches!(fault, Fault::Lost(_));
        self.begin_outage(Some(fault), if is_brief { GRACE } else { patience }, is_brief);
    }

    /// Both sides have agreed on another link.
    pub fn leave_link(&self) {
        let fault = self.retire();
        if fault.as_ref().is_some_and(|fault| !fault.is_link_failure()) || self.link.has_goodbye() {
            return self.end(fault.unwrap_or(Fault::Lost(None)));
        }
        if let Some(outage) = &mut *self.outage.borrow_mut() {
            outage.deadline = outage.deadline.max(outage.since + self.agreement.patience);
            return outage.is_brief = false;
        }
        let silence = self.is_silent.get().then(|| Error::new(ErrorKind::Unreachable, "fell silent").into());
        self.begin_outage(fault.or(silence), self.agreement.patience, false);
    }

    fn begin_outage(&self, fault: Option<Fault>, patience: Duration, is_brief: bool) {
        let since = Moment::now();
        let outage = Outage { since, deadline: since + patience, is_brief, fault, tried: String::new() };
        outage.cause().inspect(|cause| log!(DEBUG, "{} {cause}. Its link may be made again", self.agreement.peer_name));
        self.outage.replace(Some(outage));
        self.reactor.wake(self.task.get());
    }

    fn retire(&self) -> Option<Fault> {
        self.stop_watching();
        let fault = self.link.retire();
        self.report_change();
        fault
    }

    pub fn stop_watching(&self) {
        if let Some((watcher, socket)) = self.watcher.take() {
            self.reactor.forget(&socket);
            self.reactor.cancel(watcher);
        }
    }

    pub fn report_change(&self) {
        if self.unconfirmed.borrow().is_none() && self.link.must_report() {
            self.common.reports.post(Report::Changed(self.id()));
        }
    }

    /// The first ending stands.
    pub fn end(&self, fault: Fault) {
        self.has_ended.set(true);
        self.ending.set(self.ending.take().or(Some(fault)));
        self.reactor.wake(self.task.get());
    }
}
