//! How rendezvous payloads share a link.
//!
//! Payloads are classed by their length, to a power of two. The classes take turns, a piece at a time, and within a class
//! the oldest goes first. So a payload never waits for all of one that is twice as long, none starves, and a stream of
//! like messages ends one by one, as it would not if each message had its own turn.

use std::collections::VecDeque;

use super::{
    list::{Links, List},
    ops::Op,
};

/// The classes that have a payload, of which there are at most 65. The first has the turn.
#[derive(Default)]
pub(super) struct Turns(VecDeque<(u32, List)>);

/// It must not change while the operation takes turns.
fn class_of(op: &Op) -> u32 {
    // Accesses to regions take effect in order, so none would gain by passing another.
    let tag = op.status.tag;
    let is_for_region = tag.is_reserved() && !tag.is_for_calls() && !tag.is_for_collectives();
    if is_for_region { u32::MAX } else { op.goal.leading_zeros() }
}

impl Turns {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The operation whose turn it is.
    pub fn current(&self) -> Option<u32> {
        self.0.front()?.1.first()
    }

    /// The operations that get a turn before any other does.
    pub fn oldest_of_each_class(&self) -> impl Iterator<Item = u32> {
        self.0.iter().filter_map(|(_, list)| list.first())
    }

    pub fn iter(&self, links: &Links) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|(_, list)| list.iter(links))
    }

    /// Ends the turn, if it is this operation's. One that is to be removed has its turn ended first.
    pub fn end_turn(&mut self, slot: u32) {
        if self.0.len() > 1 && self.current() == Some(slot) {
            self.0.rotate_left(1);
        }
    }

    pub fn push(&mut self, links: &mut Links, slot: u32, op: &Op) {
        let place = self.place_of(op).unwrap_or_else(|| {
            self.0.push_back((class_of(op), List::default()));
            self.0.len() - 1
        });
        self.0[place].1.push(links, slot);
    }

    pub fn remove(&mut self, links: &mut Links, slot: u32, op: &Op) {
        let place = self.place_of(op).expect("the operation takes turns");
        self.0[place].1.remove(links, slot);
        if self.0[place].1.is_empty() {
            self.0.remove(place);
        }
    }

    fn place_of(&self, op: &Op) -> Option<usize> {
        let class = class_of(op);
        self.0.iter().position(|&(other, _)| other == class)
    }
}
