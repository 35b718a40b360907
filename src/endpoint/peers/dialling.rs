//! Asking for a link: of the background thread, or of the endpoint itself.

use std::time::Instant;

use crate::{
    Endpoint, Error, ErrorKind, Peer, Result, Route, RouteKind,
    connect::{Callee, Caller, Command},
    endpoint::resolve::resolve,
    log::printable,
    proto::Terms,
    sys::limits::system_error,
    transport::{AnyLink, Loopback},
};

/// A `host:port` that has been looked up, which may block.
pub(in crate::endpoint) struct Dial(Callee);

impl Dial {
    pub fn resolve(host_and_port: &str) -> Result<Self> {
        let text = printable(host_and_port.trim());
        Ok(Self(Callee::HostAndPort(text.clone(), resolve(&text)?)))
    }
}

pub(in crate::endpoint) fn late_dial(host_and_port: &str) -> Error {
    Error::new(ErrorKind::TimedOut, format!("the deadline passed while connecting to {}", printable(host_and_port)))
}

impl Endpoint {
    /// The first use of a peer.
    #[cold]
    pub(in crate::endpoint) fn dial(&mut self, index: u32) {
        self.links[index].undialled = false;
        let Some(address) = self.directory.addresses.remove(&index) else { return };
        if address.identity() == self.common.identity {
            return self.link_to_self(index);
        }
        let caller = Caller::Peer(self.proto.peer(index).id());
        self.common.commands.post(Command::Dial(caller, Callee::Address(address)));
    }

    fn link_to_self(&mut self, index: u32) {
        match Loopback::new().map(AnyLink::Loopback) {
            Ok(link) => {
                let (sizes, grant) = (link.sizes(), self.common.budget.first_grant());
                let (eager_limit, data_limit, checksum) = (sizes.eager, sizes.data_frame, self.common.config.checksum);
                let terms = Terms {
                    eager_limit,
                    data_limit,
                    checksum,
                    may_send: grant,
                    may_receive: grant,
                    ..Terms::default()
                };
                let route = Route {
                    kind: RouteKind::Loopback,
                    detail: "the peer is this endpoint".into(),
                    refusals: Vec::new(),
                };
                let record = &self.proto.peer(index).0;
                let _ = (record.profile.set(self.common.profile.clone()), record.route.set(route));
                self.proto.connected(index, terms);
                let _ = self.links.attach(index, link, None);
            }
            Err(error) => self.end(index, system_error("cannot have a link to itself", &error)),
        }
    }

    pub(in crate::endpoint) fn dial_and_wait(
        &mut self,
        host_and_port: &str,
        deadline: Option<Instant>,
    ) -> Result<Peer> {
        let ticket = self.start_dial(Dial::resolve(host_and_port)?)?;
        self.wait_until(deadline, |endpoint| endpoint.has_dialled(ticket));
        self.finish_dial(ticket).unwrap_or_else(|| Err(late_dial(host_and_port)))
    }

    pub(in crate::endpoint) fn start_dial(&mut self, Dial(callee): Dial) -> Result<u64> {
        self.check_not_inherited()?;
        self.directory.last_ticket += 1;
        let ticket = self.directory.last_ticket;
        self.directory.tickets.insert(ticket, None);
        self.common.commands.post(Command::Dial(Caller::Ticket(ticket), callee));
        Ok(ticket)
    }

    pub(in crate::endpoint) fn has_dialled(&self, ticket: u64) -> bool {
        matches!(self.directory.tickets.get(&ticket), Some(Some(_)))
    }

    /// Forgets the ticket, and gives its outcome if it has one.
    pub(in crate::endpoint) fn finish_dial(&mut self, ticket: u64) -> Option<Result<Peer>> {
        self.directory.tickets.remove(&ticket).flatten()
    }
}
