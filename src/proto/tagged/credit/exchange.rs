//! The frames that ask for credit, grant it, recall it and return it.

use super::{
    CreditRequest, Grant,
    account::{Need, Waiting},
    cost, in_range,
};
use crate::{
    Error, Result, Tag,
    log::{first_time, log},
    proto::tagged::{Tagged, ops::Manner},
    wire::{Control, Credit, Header, Kind},
};

/// A request covers up to this many queued sends.
const SENDS_PER_REQUEST: usize = 256;

/// Both sides.
impl Tagged {
    pub(in crate::proto::tagged) fn credit_arrived(&mut self, index: u32, credit: Credit) -> Result<()> {
        let channel = &mut self.channels[index as usize];
        let checked = |bytes, envelopes| -> Result<_> {
            Ok(Grant { bytes: in_range(bytes, "bytes")?, envelopes: in_range(envelopes, "envelopes")? })
        };
        match credit {
            Credit::Request { len, behind } => {
                let behind = if channel.terms.extended { in_range(behind, "bytes")? } else { 0 };
                let need = Need { next: in_range(len, "bytes")?, behind };
                channel.account.hear_request(need.next)?;
                self.refill(index, Some(need));
            }
            Credit::Grant { bytes, envelopes, answer } => {
                channel.allowance.add(bytes, envelopes, answer)?;
                if channel.has_queued() {
                    self.mark_pending(index);
                }
            }
            Credit::Reserved { .. } if !channel.terms.reserved_credit => {
                return Err(Error::protocol("it gave credit for reserved tags, a feature that it has not shown"));
            }
            Credit::Reserved { envelopes } => {
                channel.reserved.add(envelopes)?;
                self.mark_pending(index);
            }
            _ if !channel.terms.extended => {
                return Err(Error::protocol(
                    "it sent a frame about credit that needs a feature which it has not shown",
                ));
            }
            Credit::Cancel => {
                channel.account.cancel_request()?;
                self.refill(index, None);
            }
            Credit::Blocked => {
                channel.account.widen_envelopes();
                self.refill(index, None);
            }
            Credit::Recall { bytes, envelopes } => {
                let Grant { bytes, envelopes } = channel.allowance.surrender(checked(bytes, envelopes)?)?;
                self.tell_credit(index, Credit::Return { bytes: bytes as u64, envelopes: envelopes as u64 });
            }
            Credit::Return { bytes, envelopes } => {
                channel.account.take_back(checked(bytes, envelopes)?)?;
                self.refill(index, None);
            }
        }
        Ok(())
    }

    /// Follows each control frame that the link has taken.
    pub(in crate::proto::tagged) fn note_credit_left(&mut self, index: u32, header: Header) {
        let (channel, (first, second)) = (&mut self.channels[index as usize], header.arguments());
        match header.kind() {
            Some(Kind::Credit) => channel.account.grant_left(second as usize, header.option()),
            Some(Kind::ReservedCredit) => channel.reserved.grant_left(first as usize),
            Some(Kind::CreditReturn) => channel.allowance.return_left(),
            _ => {}
        }
    }

    fn tell_credit(&mut self, index: u32, credit: Credit) {
        self.tell(index, Control::Credit(credit));
    }
}

/// The sender's side.
impl Tagged {
    /// The send in `slot` is next, and lacks byte credit. Those behind it are asked for too, because a receiver that
    /// cannot widen the window grants only what is asked.
    pub(in crate::proto::tagged) fn request_bytes(&mut self, index: u32, slot: u32) {
        let channel = &mut self.channels[index as usize];
        let queue = if channel.passed_over.first() == Some(slot) { &channel.passed_over } else { &channel.queued };
        let (len, mut behind, terms) = (self.ops[slot].status.len, 0, &channel.terms);
        let others = queue.iter(&self.links).skip(1).take(if terms.extended { SENDS_PER_REQUEST } else { 0 });
        for op in others.map(|slot| &self.ops[slot]).filter(|op| op.manner != Manner::Synchronous) {
            if op.status.len > terms.eager_limit - len - behind {
                break;
            }
            behind += cost(op.status.len);
        }
        channel.allowance.request = CreditRequest::Unanswered { lacking: len - channel.allowance.left.bytes };
        self.tell_credit(index, Credit::Request { len: len as u64, behind: behind as u64 });
    }

    /// The send that was next has been cancelled. If credit was asked for it, that would lie idle here, and this side
    /// may make no further call in which to return it.
    pub(in crate::proto::tagged) fn cancel_request(&mut self, index: u32) {
        let channel = &mut self.channels[index as usize];
        if channel.terms.extended && matches!(channel.allowance.request, CreditRequest::Unanswered { .. }) {
            channel.allowance.request = CreditRequest::Cancelled;
            self.tell_credit(index, Credit::Cancel);
        }
    }

    /// Tells the receiver if a user's send waits for an envelope. True if that has made a frame.
    pub(in crate::proto::tagged) fn report_if_blocked(&mut self, index: u32) -> bool {
        let channel = &mut self.channels[index as usize];
        let is_blocked = channel.allowance.left.envelopes == 0 && !channel.passed_over.is_empty();
        let is_news = is_blocked && channel.terms.extended && channel.allowance.note_blocked();
        if is_news {
            self.tell_credit(index, Credit::Blocked);
        }
        is_news
    }
}

/// The receiver's side.
impl Tagged {
    /// Follows the arrival of an envelope with this tag.
    #[inline(always)]
    pub(in crate::proto::tagged) fn refill_after(&mut self, index: u32, tag: Tag) {
        if tag.is_reserved() {
            self.refill_reserved(index);
        }
        self.refill_if_low(index);
    }

    #[inline(never)]
    pub(in crate::proto::tagged) fn refill_reserved(&mut self, index: u32) {
        let channel = &mut self.channels[index as usize];
        if channel.terms.reserved_credit
            && let Some(envelopes) = channel.reserved.refill()
        {
            self.tell_credit(index, Credit::Reserved { envelopes: envelopes as u64 });
        }
    }

    #[inline(always)]
    pub(in crate::proto::tagged) fn refill_if_low(&mut self, index: u32) {
        if self.channels[index as usize].account.is_low() {
            self.refill(index, None);
        }
    }

    #[inline(never)]
    fn refill(&mut self, index: u32, asked: Option<Need>) {
        let channel = &mut self.channels[index as usize];
        let waiting = Waiting {
            in_all: self.ops.stats.messages_held.get() as usize,
            from_peer: channel.peer.0.traffic.messages_held.get() as usize,
        };
        let Grant { bytes, envelopes } = channel.account.refill(&self.budget, &mut self.pools, waiting, asked);
        if channel.account.has_excess() || channel.account.is_short() {
            self.upkeep.watch(index);
        }
        if channel.account.is_low_on_envelopes() && self.pushed_back.insert(index) && first_time("envelope cap") {
            log!(
                WARN,
                "{} messages wait for a receive, which is the cap, so {} must wait before it sends more. \
                 Receive them, or raise NEARWIRE_ENVELOPES",
                self.budget.envelope_cap,
                channel.peer
            );
        }
        if asked.is_some() || bytes > 0 || envelopes > 0 {
            let (bytes, envelopes) = (bytes as u64, envelopes as u64);
            self.tell_credit(index, Credit::Grant { bytes, envelopes, answer: asked.is_some() });
        }
    }

    /// An unexpected message of this peer's has gone. While the cap holds, that changes nothing for the others.
    #[cold]
    pub(in crate::proto::tagged) fn relieve_pushed_back(&mut self, index: u32) {
        if self.ops.stats.messages_held.get() < self.budget.envelope_cap as u64 {
            std::mem::take(&mut self.pushed_back).into_iter().for_each(|index| self.refill(index, None));
        } else if self.pushed_back.remove(&index) {
            self.refill(index, None);
        }
    }

    /// Moves the peer's windows towards their bases, from either side. True if they are not there yet.
    pub(in crate::proto::tagged) fn review_credit(&mut self, index: u32) -> bool {
        let channel = &mut self.channels[index as usize];
        if let Some(Grant { bytes, envelopes }) =
            channel.account.narrow_if_idle(&self.budget, &mut self.pools, channel.terms.extended)
        {
            self.tell_credit(index, Credit::Recall { bytes: bytes as u64, envelopes: envelopes as u64 });
        }
        if self.channels[index as usize].account.is_short() {
            self.refill(index, None);
        }
        let account = &self.channels[index as usize].account;
        account.is_wide() || account.is_short()
    }
}
