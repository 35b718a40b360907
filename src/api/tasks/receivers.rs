//! The receive futures that wait.
//!
//! Receives with the same source and filter would all find the same thing, so they form a group. It has one probe
//! posted in the engine's matcher, and when that ends, one member is woken. That one wakes the next as it leaves,
//! whether it has taken a message or been dropped.

use std::{collections::BTreeMap, task::Waker};

use foldhash::HashMap;
use slab::Slab;

use crate::{
    Filter, Result, Source, Status,
    buffer::Buffer,
    engine::Engine,
    proto::{Form, OpId, Owner, Prefetch},
    stats::Activity,
};

pub(super) type Wanted = (Source, Filter);

/// A receive's place in its group.
#[derive(Clone, Copy)]
pub(super) struct Membership {
    group: usize,
    ticket: u64,
}

struct Group {
    wanted: Wanted,
    members: usize,
    /// The members that have not been woken, oldest first.
    sleepers: BTreeMap<u64, Waker>,
    probe: Option<OpId>,
    prefetches: Vec<Prefetch>,
}

impl Group {
    fn wake_one(&mut self, due: &mut Vec<Waker>) {
        due.extend(self.sleepers.pop_first().map(|(_, waker)| waker));
    }

    /// Posts the probe if a member needs one and a message can still come. Its context is the group's number.
    fn keep_probe_posted(&mut self, engine: &mut Engine, number: usize) {
        let source = match self.wanted.0 {
            _ if self.probe.is_some() || self.sleepers.is_empty() => return,
            Source::Any => None,
            Source::Peer(id) if engine.peer(id).is_some_and(|peer| peer.ending().is_none()) => Some(id),
            Source::Peer(_) => return,
        };
        let owner = Owner { context: number as u64, ..Owner::LISTED };
        self.probe = Some(engine.tagged().post_probe_as(Activity::Receive, source, self.wanted.1, owner));
    }
}

#[derive(Default)]
pub(super) struct Receivers {
    groups: Slab<Group>,
    by_wanted: HashMap<Wanted, usize>,
    last_ticket: u64,
}

impl Receivers {
    /// Takes a message, or else has the receive woken when it should try again.
    pub fn poll(
        &mut self,
        engine: &mut Engine,
        (wanted, form): (Wanted, Form),
        membership: &mut Option<Membership>,
        waker: &Waker,
    ) -> Result<Option<(Buffer, Status)>> {
        engine.check_open()?;
        engine.count_call();
        let source = engine.use_source(wanted.0)?;
        let known = membership.map(|member| member.group).or_else(|| self.by_wanted.get(&wanted).copied());
        let receives = known.map_or(0, |group| self.groups[group].members) + usize::from(membership.is_none());
        let mut prefetches = known.map_or_else(Vec::new, |group| std::mem::take(&mut self.groups[group].prefetches));
        let taken = engine.tagged().take_complete(source, wanted.1, (receives, form), &mut prefetches);
        if taken.is_none() {
            membership.get_or_insert_with(|| self.join(known, wanted));
        }
        match membership.map(|member| member.group).or(known) {
            Some(group) => self.groups[group].prefetches = prefetches,
            None => prefetches.into_iter().for_each(|prefetch| engine.tagged().leave_prefetch(prefetch)),
        }
        if let (None, Some(Membership { group, ticket })) = (&taken, *membership) {
            self.groups[group].sleepers.insert(ticket, waker.clone());
            self.groups[group].keep_probe_posted(engine, group);
        }
        taken.transpose()
    }

    fn join(&mut self, known: Option<usize>, wanted: Wanted) -> Membership {
        let group = known.unwrap_or_else(|| {
            let group = self.groups.insert(Group {
                wanted,
                members: 0,
                sleepers: BTreeMap::new(),
                probe: None,
                prefetches: Vec::new(),
            });
            self.by_wanted.insert(wanted, group);
            group
        });
        self.groups[group].members += 1;
        self.last_ticket += 1;
        Membership { group, ticket: self.last_ticket }
    }

    pub fn leave(&mut self, engine: &mut Engine, member: Membership, due: &mut Vec<Waker>) {
        let group = &mut self.groups[member.group];
        group.sleepers.remove(&member.ticket);
        group.members -= 1;
        if group.members == 0 {
            let Group { wanted, probe, prefetches, .. } = self.groups.remove(member.group);
            self.by_wanted.remove(&wanted);
            if let Some(probe) = probe {
                engine.tagged().cancel(probe);
                engine.ops().collect(probe);
            }
            prefetches.into_iter().for_each(|prefetch| engine.tagged().leave_prefetch(prefetch));
            return;
        }
        let (source, filter) = group.wanted;
        if !matches!(engine.use_source(source).and_then(|source| engine.tagged().probe(source, filter)), Ok(None)) {
            group.wake_one(due);
        }
    }

    /// False if the operation is no group's probe.
    pub fn probe_ended(&mut self, engine: &mut Engine, id: OpId, context: u64, due: &mut Vec<Waker>) -> bool {
        let Some(group) = self.groups.get_mut(context as usize).filter(|group| group.probe == Some(id)) else {
            return false;
        };
        engine.ops().collect(id);
        group.probe = None;
        group.wake_one(due);
        group.keep_probe_posted(engine, context as usize);
        true
    }

    pub fn wake_all(&mut self, due: &mut Vec<Waker>) {
        due.extend(self.groups.iter_mut().flat_map(|(_, group)| std::mem::take(&mut group.sleepers).into_values()));
    }
}
