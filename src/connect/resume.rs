//! The task that keeps a session. It has links [dialled again](super::redial), and ends the session when that is hopeless.

use std::{rc::Rc, time::Duration};

use super::{
    context::Context,
    liveness::explain_reset,
    messages::Report,
    reactor::either,
    redial::Redial,
    sessions::{Outage, Session},
};
use crate::{Error, ErrorKind, transport::Fault};

/// Lists the session for as long as its task lasts, however that ends.
pub(super) struct SessionTask {
    context: Rc<Context>,
    session: Rc<Session>,
}

impl Drop for SessionTask {
    fn drop(&mut self) {
        let (mut sessions, identity) = (self.context.sessions.borrow_mut(), self.session.identity);
        if sessions.get(&identity).is_some_and(|listed| Rc::ptr_eq(listed, &self.session)) {
            sessions.remove(&identity);
        }
        drop(sessions);
        self.session.has_ended.set(true);
        self.session.stop_watching();
    }
}

impl SessionTask {
    pub fn spawn(context: &Rc<Context>, session: &Rc<Session>) {
        let earlier = context.sessions.borrow_mut().insert(session.identity, session.clone());
        earlier.inspect(|earlier| earlier.end(explain_reset().into()));
        session.task.set(context.reactor.spawn(Self { context: context.clone(), session: session.clone() }.run()));
    }

    async fn run(self) {
        let redial = Redial { context: &self.context, session: &self.session };
        let fault = either(Box::pin(self.await_ending()), Box::pin(redial.run())).await;
        self.session.stop_watching();
        self.session.link.retire();
        self.context.claims.unlink(self.session.id());
        match self.session.unconfirmed.take() {
            Some(link) => self.context.common.budget.give_back(link.terms.may_receive.bytes),
            None => self.context.common.reports.post(Report::Lost(self.session.id(), fault)),
        }
    }

    async fn await_ending(&self) -> Fault {
        loop {
            if let Some(fault) = self.session.ending.take() {
                return fault;
            }
            let deadline = self.session.outage.borrow().as_ref().map(|outage| outage.deadline);
            match deadline {
                // A connection that has come this far has deadlines of its own.
                Some(deadline) if deadline.has_passed() && self.context.claims.is_connecting(self.session.identity) => {
                    self.context.reactor.sleep(Duration::from_millis(20)).await;
                }
                Some(deadline) if deadline.has_passed() => {
                    return self.session.outage.take().map_or(Fault::Lost(None), |outage| self.explain(outage));
                }
                deadline => drop(self.context.reactor.pause(deadline).await),
            }
        }
    }

    fn explain(&self, outage: Outage) -> Fault {
        let (agreement, cause) = (&self.session.agreement, outage.cause().unwrap_or("lost its connection".into()));
        if outage.is_brief {
            return outage.fault.unwrap_or(Fault::Lost(None));
        }
        let is_timeout = !agreement.is_asked_for || agreement.patience == self.context.common.config.timeout;
        let setting = if is_timeout && agreement.is_for_rdma() { "NEARWIRE_TIMEOUT" } else { "NEARWIRE_RESUME" };
        let late = format!("{cause}. Its link was not resumed within {:?} ({setting})", agreement.patience);
        let (kind, more) = match (&outage.fault, &*outage.tried) {
            (Some(Fault::Lost(_)), "") => {
                (ErrorKind::Died, ". It cannot be dialled from here, and may have died".into())
            }
            (_, "") => (ErrorKind::Unreachable, String::new()),
            (_, tried) => (ErrorKind::Unreachable, format!(". Tried {tried}")),
        };
        Error::new(kind, late + &more).into()
    }
}
