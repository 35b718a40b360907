//! What the endpoints' programs do, and the ledger of that.

use std::time::Duration;

use super::{
    call::{Buffers, Call},
    world::{Event, World},
};
use crate::{
    Error, Result,
    buffer::Buffer,
    proto::{
        OpId, Owner,
        collective::{HeadStart, Members},
    },
    tests::simulation::memory::Memory,
    wire::collective::Kind,
};

pub(super) struct Group {
    /// By rank.
    pub parts: Vec<Part>,
}

/// One endpoint's part in a group.
pub(super) struct Part {
    pub endpoint: usize,
    pub calls: Vec<Call>,
    /// The place in the ledger of each call that it has made.
    pub entries: Vec<usize>,
    /// What befalls it soon after it has entered the collective with this number.
    pub mishap: Option<(usize, Mishap)>,
    /// It makes no call from this number on, and keeps the group.
    pub stops_at: usize,
    /// Whether it waits for each collective before it starts the next.
    is_blocking: bool,
    members: Option<Members>,
    is_dropped: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Mishap {
    Death,
    Cancellation,
}

/// One rank's call of one collective.
pub(super) struct Entry {
    pub group: usize,
    pub rank: usize,
    pub number: usize,
    id: OpId,
    pub buffers: Buffers,
    /// When it ended, and the output or the error.
    pub ending: Option<(Duration, Result<Vec<u8>>)>,
}

impl Group {
    pub fn rank_of(&self, endpoint: usize) -> Option<usize> {
        self.parts.iter().position(|part| part.endpoint == endpoint)
    }

    pub fn endpoints(&self) -> Vec<usize> {
        self.parts.iter().map(|part| part.endpoint).collect()
    }
}

impl World {
    /// Gives the group's number. Its ranks do nothing until they are [started](Self::start).
    pub fn add_group(&mut self, endpoints: &[usize], calls: &[Call]) -> usize {
        self.log.trace(format_args!("group {} has {endpoints:?}, which call {calls:?}", self.groups.len()));
        let parts = endpoints.iter().map(|&endpoint| Part {
            endpoint,
            calls: calls.to_vec(),
            entries: Vec::new(),
            mishap: None,
            stops_at: usize::MAX,
            is_blocking: self.rng.u8(..3) > 0 || calls.first().is_some_and(|call| call.kind == Kind::Shrink),
            members: None,
            is_dropped: false,
        });
        self.groups.push(Group { parts: parts.collect() });
        self.groups.len() - 1
    }

    pub fn start(&mut self, group: usize) {
        self.groups[group].endpoints().into_iter().for_each(|at| self.within(15, at, Event::Enter { group }));
    }

    /// A rank that has not made its group by its first collective makes it then, so messages may come before it.
    pub fn make_group(&mut self, group: usize, rank: usize) -> Members {
        let parts = &mut self.groups[group].parts;
        if parts[rank].members.is_none() {
            let endpoint = &mut self.endpoints[parts[rank].endpoint];
            let (peers, node) =
                (parts.iter().map(|part| endpoint.peer(part.endpoint).clone()).collect(), endpoint.node);
            let made = endpoint.with_collectives(|all, cx| all.make_group(cx, (peers, rank), Some(group as u64), node));
            parts[rank].members = Some(made.unwrap());
        }
        parts[rank].members.clone().expect("it has been made")
    }

    pub fn drop_group(&mut self, group: usize, rank: usize) {
        let part = &mut self.groups[group].parts[rank];
        if let Some(members) = part.members.as_ref().filter(|_| !std::mem::replace(&mut part.is_dropped, true)) {
            self.endpoints[part.endpoint].with_collectives(|all, cx| all.drop_group(cx, members.slot));
        }
    }

    pub fn enter(&mut self, at: usize, group: usize) {
        let rank = self.groups[group].rank_of(at).expect("only its ranks enter a group");
        let members = self.make_group(group, rank);
        let (part, endpoint) = (&mut self.groups[group].parts[rank], &mut self.endpoints[at]);
        let (number, entry) = (part.entries.len(), self.entries.len());
        let Some(call) = part.calls.get(number).filter(|_| number < part.stops_at && !endpoint.has_deserted) else {
            return;
        };
        let mut buffers = call.buffers(rank, &mut self.rng);
        let (shape, operands) = call.prepare(rank, &mut buffers);
        let task = (shape, operands, HeadStart::NONE);
        let id = endpoint.with_collectives(|all, cx| all.begin(cx, &members, task, (Buffer::default(), Owner::KEEP)));
        if endpoint.pending.iter().any(|&(_, other)| self.entries[other].group != group) {
            self.log.note("several groups were under way on one endpoint");
        }
        endpoint.pending.push((id, entry));
        part.entries.push(entry);
        self.entries.push(Entry { group, rank, number, id, buffers, ending: None });
        let (is_blocking, is_last) = (part.is_blocking, part.entries.len() == part.calls.len());
        match part.mishap.filter(|&(when, _)| when == number) {
            Some((_, Mishap::Death)) => self.soon(at, Event::Die),
            Some((_, Mishap::Cancellation)) => self.soon(at, Event::Cancel { entry }),
            None => {}
        }
        if is_last && self.one_in(3) {
            self.drop_group(group, rank);
        } else if !is_last && !is_blocking {
            self.within(12, at, Event::Enter { group });
        }
    }

    /// Most of a collective's time goes in waiting for the last rank, so a count of arrivals hits its middle more often.
    fn soon(&mut self, at: usize, event: Event) {
        if self.one_in(3) {
            return self.within(17, at, event);
        }
        let most = 1 << self.rng.u32(1..6);
        self.endpoints[at].after_arrivals = Some((self.rng.usize(..most), event));
        self.after(Duration::from_secs(1), at, event);
    }

    pub fn cancel(&mut self, at: usize, entry: usize) {
        let id = self.entries[entry].id;
        self.endpoints[at].with_collectives(|all, cx| all.cancel(cx, id));
    }

    pub fn pass_deadline(&mut self, at: usize, entry: usize) {
        let id = self.entries[entry].id;
        if let Some(pause) = self.endpoints[at].with_collectives(|all, cx| all.deadline_passed(cx, id)) {
            self.log.note("a deadline had to wait for a roll call");
            self.after(pause, at, Event::Deadline { entry });
        }
    }

    /// Collects the collectives that have ended.
    pub fn reap(&mut self, at: usize) {
        for (id, entry) in std::mem::take(&mut self.endpoints[at].pending) {
            match self.endpoints[at].tagged.ops.collect_result(id) {
                Some(result) => self.end(at, entry, result.err()),
                None => self.endpoints[at].pending.push((id, entry)),
            }
        }
    }

    fn end(&mut self, at: usize, entry: usize, error: Option<Error>) {
        let Entry { group, rank, number, ref mut buffers, .. } = self.entries[entry];
        self.log.trace(format_args!("  {at} ends collective {number} of group {group}: {error:?}"));
        let part = &self.groups[group].parts[rank];
        let (kind, data) = (part.calls[number].kind, buffers.data.take_back());
        // Only a reduce-scatter may work in the rest of its buffer.
        let is_kept = |bytes: &[u8]| bytes == buffers.given;
        assert!(buffers.input.as_mut().map(Memory::take_back).is_none_or(|it| is_kept(&it)), "an input was written");
        if data.len() > buffers.output.len() && kind != Kind::ReduceScatter {
            assert!(is_kept(&data), "a buffer that was only to be read was written");
        }
        let result = error.clone().map_or_else(|| Ok(data[buffers.output.clone()].to_vec()), Err);
        self.entries[entry].ending = Some((self.now, result));
        match error {
            Some(error) if kind == Kind::Shrink => {
                self.log.note("a survivor had to shrink again");
                let lost = error.peer().expect("a meeting fails only by a loss").index as usize;
                let others = self.groups[group].endpoints().into_iter().filter(|&other| other != lost);
                self.drop_group(group, rank);
                self.shrink(at, others.collect());
            }
            Some(_) if self.deserts => {
                self.log.note("a rank gave up all its groups at its first error");
                self.endpoints[at].has_deserted = true;
            }
            _ if part.is_blocking && number + 1 < part.calls.len() => self.within(12, at, Event::Enter { group }),
            _ if self.exits && self.is_done(at) => {
                self.log.note("a rank left as soon as it was done");
                self.within(4, at, Event::Die);
            }
            _ => {}
        }
    }

    fn is_done(&self, at: usize) -> bool {
        let has_ended = |&entry: &usize| self.entries[entry].ending.is_some();
        let mut parts = self.groups.iter().flat_map(|group| &group.parts).filter(|part| part.endpoint == at);
        parts.all(|part| part.entries.len() == part.calls.len() && part.entries.iter().all(has_ended))
    }

    /// As `Endpoint::shrink_group`, it tries to meet those of the list that it does not know to be lost.
    /// An allreduce follows.
    pub fn shrink(&mut self, at: usize, mut list: Vec<usize>) {
        list.retain(|&other| self.endpoints[at].peer(other).ending().is_none());
        let is_it = |group: &Group| {
            group.parts[0].calls.first().is_some_and(|call| call.kind == Kind::Shrink) && group.endpoints() == list
        };
        let group = self.groups.iter().position(is_it).unwrap_or_else(|| {
            let calls = [Kind::Shrink, Kind::Allreduce].map(|kind| Call::any(kind, list.len(), 100, &mut self.rng));
            self.add_group(&list, &calls)
        });
        self.within(12, at, Event::Enter { group });
    }
}
