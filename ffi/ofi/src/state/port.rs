//! A libfabric endpoint: what it is bound to, and its life from opening to closing.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use nearwire::{
    Config, Endpoint, Message, Region,
    internals::libfabric,
    internals::libfabric::Residence,
    raw::{OpId, Severity},
};
use slab::Slab;

use super::{
    Shared,
    label::{Compound, Detail, Label, Packed},
    multi::Backlog,
    peers::Peers,
    report::{COUNTED, Reporter, Ticket, counter_place},
    summary::Summary,
};
use crate::{
    abi::*,
    errno::{Result, check_flags, refuse},
    host,
};

/// Closing discards sends that have not ended, and waits only this long for their receivers to let go of them.
pub(super) const DISCARD_WITHIN: Duration = Duration::from_secs(2);

pub struct Port {
    pub endpoint: Endpoint,
    pub reporter: Reporter,
    pub backlog: Backlog,
    pub(super) caps: u64,
    pub(super) is_enabled: bool,
    pub(super) vector: Option<usize>,
    pub(super) peers: Peers,
    pub(super) compounds: Slab<Compound>,
    pub(super) packed: Slab<Packed>,
    /// That of the operation which is being started. It passes to `residences` with the operation's label.
    pub residence: Option<Residence>,
    pub(super) residences: Slab<(Residence, Detail)>,
    /// By the context of the peek that claimed each.
    pub(super) claimed: HashMap<usize, Message>,
    /// By key.
    pub(super) regions: HashMap<u64, Region>,
    /// How many one-sided operations it has started.
    pub(super) accesses: u64,
    /// How many of its sends have asked for their receiver's answer.
    pub(super) tracked_sends: u64,
}

impl Port {
    pub fn open(config: Config, caps: u64) -> Result<Self> {
        Ok(Self {
            endpoint: Endpoint::with_config(config)?,
            reporter: Reporter::default(),
            backlog: Backlog::default(),
            caps,
            is_enabled: false,
            vector: None,
            peers: Peers::new(caps),
            compounds: Slab::new(),
            packed: Slab::new(),
            residence: None,
            residences: Slab::new(),
            claimed: HashMap::new(),
            regions: HashMap::new(),
            accesses: 0,
            tracked_sends: 0,
        })
    }

    pub fn bind_vector(&mut self, index: usize) -> Result {
        self.check_bindable(self.vector, "an address vector")?;
        self.vector = Some(index);
        Ok(())
    }

    pub fn bind_queue(&mut self, index: usize, flags: u64) -> Result {
        check_flags(flags, FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION, "binding a completion queue")?;
        if flags & (FI_SEND | FI_RECV) == 0 {
            return Err(refuse(FI_EBADFLAGS, "bind a completion queue with FI_TRANSMIT, FI_RECV or both"));
        }
        for (flag, side) in [(FI_SEND, &self.reporter.transmit), (FI_RECV, &self.reporter.receive)] {
            self.check_bindable(side.queue.filter(|_| flags & flag != 0), "a completion queue")?;
        }
        let implied = if flags & FI_SELECTIVE_COMPLETION == 0 { FI_COMPLETION } else { 0 };
        for (flag, side) in [(FI_SEND, &mut self.reporter.transmit), (FI_RECV, &mut self.reporter.receive)] {
            if flags & flag != 0 {
                (side.queue, side.implied) = (Some(index), implied);
            }
        }
        Ok(())
    }

    pub fn bind_counter(&mut self, index: usize, flags: u64) -> Result {
        check_flags(flags, COUNTED, "binding a counter")?;
        let places =
            [FI_READ, FI_WRITE, FI_RECV, FI_SEND].into_iter().filter(|flag| flags & flag != 0).map(counter_place);
        places.clone().try_for_each(|place| self.check_bindable(self.reporter.counters[place], "a counter"))?;
        places.for_each(|place| self.reporter.counters[place] = Some(index));
        Ok(())
    }

    fn check_bindable(&self, bound: Option<usize>, what: &str) -> Result {
        match bound {
            _ if self.is_enabled => Err(refuse(FI_EOPBADSTATE, format_args!("bind {what} before fi_enable"))),
            Some(_) => Err(refuse(FI_EINVAL, format_args!("the endpoint already has {what} for that"))),
            None => Ok(()),
        }
    }

    /// Whether the endpoint is bound to the object of this class and index.
    pub fn uses(&self, class: usize, index: usize) -> bool {
        match class {
            FI_CLASS_AV => self.vector == Some(index),
            FI_CLASS_CQ => [self.reporter.transmit.queue, self.reporter.receive.queue].contains(&Some(index)),
            _ => self.reporter.counters.contains(&Some(index)),
        }
    }

    pub fn enable(&mut self, shared: &Shared) -> Result {
        let vector = self.vector.ok_or_else(|| refuse(FI_ENOAV, "bind an address vector before fi_enable"))?;
        let Reporter { transmit, receive, .. } = &self.reporter;
        for (caps, side, flag) in
            [(FI_SEND | FI_READ | FI_WRITE, transmit, "FI_TRANSMIT"), (FI_RECV, receive, "FI_RECV")]
        {
            if self.caps & caps != 0 && side.queue.is_none() {
                return Err(refuse(FI_ENOCQ, format_args!("bind a completion queue for {flag} before fi_enable")));
            }
        }
        if std::mem::replace(&mut self.is_enabled, true) {
            return Ok(());
        }
        shared.vectors[vector].iter().for_each(|(at, address)| self.notice_address(at, address));
        self.expose_all(&shared.registry)
    }

    #[inline(always)]
    pub(super) fn check_enabled(&self) -> Result {
        if self.is_enabled { Ok(()) } else { Err(refuse(FI_EOPBADSTATE, "call fi_enable before using the endpoint")) }
    }

    /// Says how to report an operation that has just been started with its ticket's [word](Ticket::word).
    #[inline(always)]
    pub(super) fn label(&mut self, id: OpId, ticket: Ticket, detail: Detail) {
        if self.residence.is_some() {
            return self.label_resident(id, ticket, detail);
        }
        libfabric::set_label(&mut self.endpoint, id, Label::new(ticket, detail).0);
    }

    #[cold]
    fn label_resident(&mut self, id: OpId, ticket: Ticket, detail: Detail) {
        let key = self.residence.take().map(|residence| self.residences.insert((residence, detail)));
        libfabric::set_label(&mut self.endpoint, id, Label::new(ticket, key.map_or(detail, Detail::Resident)).0);
    }

    /// Waits until peers have what was reported as sent, and drops the rest with no completion.
    pub fn close(mut self) {
        self.reporter = Reporter::default();
        self.send_last_notices();
        let pending: Vec<_> = libfabric::operations(&self.endpoint).map(|(id, _, label)| (id, Label(label))).collect();
        let discards_sends = pending.iter().any(|(_, label)| label.is_outbound());
        for &(id, _) in pending.iter().filter(|(_, label)| label.can_be_cancelled()) {
            self.endpoint.raw().cancel(id);
        }
        let (peers, registrations) = (self.endpoint.peers(), self.endpoint.snapshot().registrations);
        let closed = if discards_sends { self.endpoint.close_within(DISCARD_WITHIN) } else { self.endpoint.close() };
        if let Err(error) = closed {
            host::log(Severity::Warn, format_args!("closing an endpoint: {error}"));
        }
        host::log(
            Severity::Info,
            format_args!("{}", Summary { peers: &peers, accesses: self.accesses, registrations }),
        );
        if let count @ 1.. = self.tracked_sends {
            let flags = "FI_DELIVERY_COMPLETE or FI_TRANSMIT_COMPLETE";
            host::log(Severity::Info, format_args!("{count} sends waited for their receivers, as {flags} asked"));
        }
    }

    /// An injected write has no completion to wait for, and its data must still reach the target's queue.
    fn send_last_notices(&mut self) {
        let (deadline, mut nothing) = (Instant::now() + DISCARD_WITHIN, Shared::default());
        while self.compounds.iter().any(|(_, compound)| compound.notice.is_some()) && Instant::now() < deadline {
            if !self.progress(&mut nothing) {
                std::thread::yield_now();
            }
        }
    }
}
