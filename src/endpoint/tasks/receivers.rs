//! The receive futures that wait, and which of them to wake.
//!
//! Receives with the same source and filter would all find the same thing, so they form a group, and one of them at a
//! time is woken. It wakes the next as it leaves, whether it has taken a message or been dropped.

use std::{collections::BTreeMap, task::Waker};

use crate::{
    Filter, PeerId, Result, Status,
    proto::{
        Partial, Tagged,
        matching::{Key, Posted, Want},
    },
};

pub(super) type Wish = (Option<PeerId>, Filter);

/// A receive's membership of its group.
#[derive(Clone, Copy)]
pub(super) struct Seat {
    group: u32,
    ticket: u64,
}

struct Group {
    wish: Wish,
    members: usize,
    /// The members that have not been woken, oldest first.
    sleepers: BTreeMap<u64, Waker>,
    awaited: Vec<Partial>,
}

impl Group {
    fn want(&self) -> Want {
        Want::new(self.wish.0.map(|peer| peer.index), self.wish.1)
    }

    fn wake_one(&mut self, due: &mut Vec<Waker>) {
        due.extend(self.sleepers.pop_first().map(|(_, waker)| waker));
    }
}

#[derive(Default)]
pub(super) struct Receivers {
    groups: Vec<Group>,
    vacant: Vec<u32>,
    by_wish: foldhash::HashMap<Wish, u32>,
    /// Every group, by the messages that it accepts.
    index: Posted,
    /// The groups that await a partial message.
    stalled: Vec<u32>,
    last_ticket: u64,
    /// A list of groups, kept for its capacity.
    found: Vec<u32>,
}

impl Receivers {
    /// Takes a message, or else has the receive woken when it should try again.
    pub fn poll(
        &mut self,
        proto: &mut Tagged,
        wish: Wish,
        seat: &mut Option<Seat>,
        waker: &Waker,
    ) -> Option<Result<(Vec<u8>, Status)>> {
        let known = seat.map(|seat| seat.group).or_else(|| self.by_wish.get(&wish).copied());
        let receives = known.map_or(0, |group| self.groups[group as usize].members) + usize::from(seat.is_none());
        let mut awaited = Vec::new();
        let taken = proto.take_whole(wish.0, wish.1, receives, &mut awaited);
        if taken.is_none() {
            let Seat { group: number, ticket } = *seat.get_or_insert_with(|| self.join(known, wish));
            let group = &mut self.groups[number as usize];
            group.sleepers.insert(ticket, waker.clone());
            if !awaited.is_empty() && !self.stalled.contains(&number) {
                self.stalled.push(number);
            }
            group.awaited = awaited;
        }
        taken
    }

    fn join(&mut self, known: Option<u32>, wish: Wish) -> Seat {
        let group = known.unwrap_or_else(|| self.create_group(wish));
        self.groups[group as usize].members += 1;
        self.last_ticket += 1;
        Seat { group, ticket: self.last_ticket }
    }

    fn create_group(&mut self, wish: Wish) -> u32 {
        let number = self.vacant.pop().unwrap_or_else(|| {
            self.groups.push(Group { wish, members: 0, sleepers: BTreeMap::new(), awaited: Vec::new() });
            self.groups.len() as u32 - 1
        });
        self.groups[number as usize].wish = wish;
        self.by_wish.insert(wish, number);
        self.index.push(self.groups[number as usize].want(), number);
        number
    }

    pub fn leave(&mut self, proto: &mut Tagged, seat: Seat, due: &mut Vec<Waker>) {
        let group = &mut self.groups[seat.group as usize];
        group.sleepers.remove(&seat.ticket);
        group.members -= 1;
        if group.members == 0 {
            group.awaited.clear();
            self.by_wish.remove(&group.wish);
            self.index.remove(seat.group);
            self.vacant.push(seat.group);
        } else if !matches!(proto.probe(group.wish.0, group.wish.1), Ok(None)) {
            group.wake_one(due);
        }
    }

    pub fn message_came(&mut self, key: Key, due: &mut Vec<Waker>) {
        self.found.extend(std::iter::from_fn(|| self.index.take(key)));
        for number in self.found.drain(..) {
            let group = &mut self.groups[number as usize];
            group.wake_one(due);
            self.index.push(group.want(), number);
        }
    }

    /// Must follow whatever can complete a message, before any is taken.
    pub fn check_awaited(&mut self, proto: &Tagged, due: &mut Vec<Waker>) {
        self.stalled.retain(|&number| {
            let group = &mut self.groups[number as usize];
            if group.awaited.iter().any(|&partial| proto.has_settled(partial)) {
                group.awaited.clear();
                group.wake_one(due);
            }
            !group.awaited.is_empty()
        });
    }

    /// Wakes a member of each group whose source passes `test`.
    pub fn wake_where(&mut self, test: impl Fn(Option<PeerId>) -> bool, due: &mut Vec<Waker>) {
        self.groups.iter_mut().filter(|group| test(group.wish.0)).for_each(|group| group.wake_one(due));
    }

    pub fn into_wakers(self) -> impl Iterator<Item = Waker> {
        self.groups.into_iter().flat_map(|group| group.sleepers.into_values())
    }
}
