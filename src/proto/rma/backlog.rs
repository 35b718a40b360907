//! One peer's requests that wait for their turn, and the payloads that are fetched for them meanwhile.

use std::{collections::VecDeque, mem::replace};

use super::{Context, Host, Role, WINDOW, distance::Distance, regions::Regions};
use crate::{
    Message, Status,
    memory::Need,
    proto::{Destination, Outcome},
    wire::rma::{Request, Verb},
};

pub(super) enum Waiting {
    Unreceived(Message),
    Fetching(Request),
    Fetched(Request, Box<Outcome>),
}

#[derive(Default)]
pub(super) struct Backlog {
    requests: VecDeque<Waiting>,
    /// The number of the first request.
    first: u32,
    /// How many requests are being fetched, have been, or need not be.
    examined: usize,
}

impl Backlog {
    pub fn push(&mut self, request: Message) {
        self.requests.push_back(Waiting::Unreceived(request));
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// Whether the first request can be served without waiting for a fetch.
    pub fn has_next(&self) -> bool {
        self.requests.front().is_some_and(|first| !matches!(first, Waiting::Fetching(_)))
    }

    pub fn pop(&mut self) -> Option<Waiting> {
        let first = self.requests.pop_front()?;
        (self.first, self.examined) = (self.first.wrapping_add(1), self.examined.saturating_sub(1));
        Some(first)
    }

    pub fn clear(&mut self) {
        while self.pop().is_some() {}
    }

    /// Asks for the payloads that have not come, as far as there is room for copies. False if the quota cut that short.
    pub fn fetch_ahead(
        &mut self,
        cx: &mut Context<'_, impl Host>,
        regions: &Regions,
        distance: &mut Distance,
        index: u32,
    ) -> bool {
        while distance.is_far()
            && self.examined < WINDOW
            && let Some(Waiting::Unreceived(message)) = self.requests.get(self.examined)
        {
            let Status { tag, len, .. } = message.status();
            let is_worth_fetching =
                |request: &Request| !cx.tagged.has_settled(message) && may_write(regions, request, len);
            if let Some(request) = Request::from_tag(tag).filter(is_worth_fetching) {
                if !cx.has_quota() {
                    return false;
                }
                let Some(room) = cx.room_for_copy(index, len) else { break };
                distance.note_copy(len);
                let owner = Role::FetchingAhead(self.first.wrapping_add(self.examined as u32)).owner(index);
                if let Waiting::Unreceived(it) = replace(&mut self.requests[self.examined], Waiting::Fetching(request))
                {
                    cx.receive(it, Destination::Buffer(room), owner);
                }
            }
            self.examined += 1;
        }
        true
    }

    /// The fetch for the request with this number has ended.
    pub fn fetched(&mut self, number: u32, outcome: Outcome) {
        if let Some(waiting) = self.requests.get_mut(number.wrapping_sub(self.first) as usize)
            && let Waiting::Fetching(request) = *waiting
        {
            *waiting = Waiting::Fetched(request, Box::new(outcome));
        }
    }
}

/// Whether it is a put or an atomic that would be admitted now. It is judged again when its turn comes.
fn may_write(regions: &Regions, &Request { verb, key, offset }: &Request, len: usize) -> bool {
    match verb {
        Verb::Put => regions.admit(key, Need::bytes(offset, len, true)).is_ok(),
        Verb::Atomic { update, .. } => update.is_whole(len) && regions.admit(key, update.need(offset, len)).is_ok(),
        _ => false,
    }
}
