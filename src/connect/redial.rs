//! Dialling a session's peer again, when the link has broken or RDMA may work once more. Both sides dial if they can,
//! which is also how each learns of a death at once.

use super::{
    claims::ConnectionState,
    context::Context,
    failure::{self, Failure, FailureKind},
    liveness::explain_reset,
    messages::Place,
    negotiation::{Negotiation, Outcome},
    probe,
    reactor::{Backoff, either},
    relink::{longest_pause, relink},
    search::{Answer, Search},
    selection,
    sessions::{Outage, Session},
};
use crate::{
    Address, Error, ErrorKind, Refusal, RouteKind, Transport, log::log, proto::handshake::Role, sys::Moment,
    transport::Fault,
};
use std::{rc::Rc, time::Duration};

/// RDMA is tried again after the first of these. Each try doubles the wait, so that a flapping port costs little.
const RETRY_RDMA: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(32));
/// A pair that has never had RDMA gives up after so many tries, or a large job on a faulty network would never stop.
const TRIES_FOR_A_FIRST_PATH: u32 = 6;
/// The peer has chosen the port at which a listener dials it, so that is done no more often than this.
const DIAL_BACK_EVERY: Duration = Duration::from_millis(250);
/// A process that dies closes its sockets within this time of each other.
const DYING: Duration = Duration::from_millis(5);

pub(super) struct Redial<'a> {
    pub context: &'a Rc<Context>,
    pub session: &'a Rc<Session>,
}

impl Redial<'_> {
    /// Ends only with proof that the peer is gone, or will not resume.
    pub async fn run(&self) -> Fault {
        let (session, reactor) = (&**self.session, &self.context.reactor);
        let (mut backoff, mut tries, mut rdma) = (Backoff::new(), 0, RdmaRetry::new());
        let (mut place, mut is_open) = (Place::Unknown, false);
        loop {
            if std::mem::replace(&mut place, session.place.get()) != place {
                is_open = self.is_open(place).await;
            }
            let is_needed = session.is_broken() || session.is_silent.get();
            let rdma_at = rdma.due(session);
            if place == Place::Unknown || !(is_needed || rdma_at.is_some_and(Moment::has_passed)) {
                (backoff, tries) = (Backoff::new(), 0);
                reactor.pause(rdma_at.filter(|_| place != Place::Unknown)).await;
                continue;
            }
            let dialled = if self.context.claims.is_connecting(self.session.identity) {
                Ok(())
            } else {
                self.dial(is_needed, tries == 0).await
            };
            tries += 1;
            if !is_needed {
                rdma.note_try();
            }
            if let Err(failures) = dialled {
                log!(DEBUG, "no new link to {}. Tried {}", session.agreement.peer_name, failure::list(&failures));
                if let Some(fault) = self.judge(&failures, is_open).filter(|_| is_needed) {
                    return fault;
                }
            }
            if !session.agreement.has_dialled {
                reactor.sleep(DIAL_BACK_EVERY).await;
            } else if session.is_broken() || session.is_silent.get() {
                backoff.wait(reactor).await;
            }
        }
    }

    /// Whether a refusal there is the peer's own node's, and not that of NAT or a firewall. Finding that out for every link
    /// of a large job would cost too much, and RDMA does not cross NAT.
    async fn is_open(&self, place: Place) -> bool {
        let Session { identity, agreement, .. } = &**self.session;
        let must_ask = matches!(place, Place::Stated(_)) && agreement.is_asked_for;
        if !must_ask || !probe::is_taken_for_dead(self.context, *identity, place).await {
            return true;
        }
        self.context.reactor.sleep(DYING).await;
        self.session.is_broken()
    }

    fn judge(&self, failures: &[Failure], is_open: bool) -> Option<Fault> {
        let (worst, mut outage) = (failures.iter().max_by_key(|it| it.kind)?, self.session.outage.borrow_mut());
        match worst.kind {
            FailureKind::Forgotten => {
                let error = match outage.as_ref().and_then(|outage| outage.fault.as_ref()) {
                    Some(Fault::Ended(cause)) => {
                        Error::new(cause.kind(), format!("{cause}. It has given up resuming the link"))
                    }
                    _ => explain_reset(),
                };
                return Some(error.into());
            }
            FailureKind::NoListener if is_open => {
                let fault = outage.as_mut().and_then(|outage| outage.fault.take_if(|it| matches!(it, Fault::Lost(_))));
                return Some(fault.unwrap_or(Fault::Lost(None)));
            }
            // The other side's certificate may serve only for dialling.
            FailureKind::Denied if self.session.agreement.has_dialled => {
                return Some(Error::new(ErrorKind::Refused, format!("cannot resume its link. Tried {worst}")).into());
            }
            _ => {}
        }
        outage.iter_mut().filter(|_| is_open).for_each(|outage| outage.tried = failure::list(failures));
        None
    }

    /// Unless a link `is_needed`, only RDMA will do. It succeeds too if the peer's own dial has made one.
    async fn dial(&self, is_needed: bool, is_first_try: bool) -> Result<(), Vec<Failure>> {
        let (agreement, mut refusals) = (&self.session.agreement, self.session.agreement.refusals.clone());
        let has_rdma_failed = self.session.latest.get().1 == RouteKind::Rdma
            && self.session.outage.borrow().as_ref().is_some_and(|it| matches!(it.fault, Some(Fault::Ended(_))));
        // TCP first, since to find that no path answers takes seconds, and one that does may fail again at once.
        if has_rdma_failed && is_first_try && agreement.allows_tcp {
            let cause = self.session.outage.borrow().as_ref().and_then(Outage::cause).unwrap_or_default();
            let reason = format!("{} found that its peer {cause}", self.context.common.profile);
            refusals.push(Refusal::new(RouteKind::Rdma, reason, true));
        }
        let mut redirect = None;
        for _ in 0..2 {
            let Some(answer) = self.search(redirect.as_ref()).await? else { return Ok(()) };
            let Some(redirected) = self.handshake(answer, refusals, is_needed).await.map_err(|it| vec![it])? else {
                return Ok(());
            };
            (redirect, refusals) = (Some(redirected.0), redirected.1);
        }
        Err(vec![Failure::new("the peer", FailureKind::Retry, "it redirected twice")])
    }

    /// `None` if the peer's own dial has made a link meanwhile.
    async fn search(&self, redirect: Option<&Address>) -> Result<Option<Answer<'_>>, Vec<Failure>> {
        let (session, context) = (&**self.session, &**self.context);
        let (latest, deadline) = (session.latest.get(), Moment::now() + longest_pause(session));
        let overtaken = async {
            while session.latest.get() == latest && !deadline.has_passed() {
                context.reactor.pause(Some(deadline)).await;
            }
            let late = || vec![Failure::new("its listener", FailureKind::NoAnswer, "it did not answer in time")];
            if session.latest.get() == latest { Err(late()) } else { Ok(None) }
        };
        let search = async { Search::for_session(context, session, redirect).await.map(Some) };
        either(Box::pin(overtaken), Box::pin(search)).await
    }

    /// Gives the place to which it was redirected, if it was.
    async fn handshake(
        &self,
        mut answer: Answer<'_>,
        refusals: Vec<Refusal>,
        is_needed: bool,
    ) -> Result<Option<(Address, Vec<Refusal>)>, Failure> {
        let (context, place) = (self.context, answer.control.peer_name.clone());
        let busy = || Failure::new(&place, FailureKind::Busy, "another connection to it is being set up");
        if self.context.claims.is_connecting(self.session.identity) {
            return Err(busy());
        }
        let claim = context.claim(answer.identity, ConnectionState::Dialling);
        let mut ours = context.intro(&claim, refusals.clone());
        ours.transports &= if is_needed { u8::MAX } else { Transport::Rdma.bit() };
        answer.control.limit_pauses(longest_pause(self.session));
        let theirs = answer.prove(context, &ours).await?;
        if !claim.confirm() {
            return Err(busy());
        }
        answer.control.peer_name.clone_from(&self.session.agreement.peer_name);
        let (control, broke) = (&mut answer.control, |error| Failure::of_control_error(&place, &error));
        let negotiation =
            Negotiation { context, control, claim: &claim, theirs: &theirs, is_redirected: false, refusals };
        match selection::as_dialler(negotiation).await.map_err(broke)? {
            Outcome::Linked(link) => {
                let relinked = relink(context, self.session, &mut answer.control, (Role::Dialler, *link)).await;
                relinked.map(|()| None).map_err(broke)
            }
            Outcome::Unconfirmed(_, error) => Err(broke(error)),
            Outcome::Redirected(address, refusals) => Ok(Some((address, refusals))),
            Outcome::NoRoute(error) => Err(Failure::new(&place, FailureKind::Retry, error.to_string())),
        }
    }
}

/// When a session that has fallen back to TCP next tries RDMA.
struct RdmaRetry {
    wait: Duration,
    at: Option<Moment>,
    last_try: Moment,
    /// `None` once the session has had RDMA.
    tries_left: Option<u32>,
}

impl RdmaRetry {
    fn new() -> Self {
        Self { wait: RETRY_RDMA.0, at: None, last_try: Moment::now(), tries_left: Some(TRIES_FOR_A_FIRST_PATH) }
    }

    /// Only the side that made the first dial tries.
    fn due(&mut self, session: &Session) -> Option<Moment> {
        let (agreement, has_rdma) = (&session.agreement, session.latest.get().1 == RouteKind::Rdma);
        self.tries_left.take_if(|_| has_rdma);
        if !agreement.is_for_rdma() || !agreement.has_dialled || has_rdma || self.tries_left == Some(0) {
            self.at = None;
            return None;
        }
        if self.at.is_none() && self.last_try.elapsed() > 2 * RETRY_RDMA.1 {
            self.wait = RETRY_RDMA.0;
        }
        Some(*self.at.get_or_insert(Moment::now() + self.wait))
    }

    fn note_try(&mut self) {
        let tries_left = self.tries_left.map(|left| left.saturating_sub(1));
        *self = Self { wait: (2 * self.wait).min(RETRY_RDMA.1), at: None, last_try: Moment::now(), tries_left };
    }
}
