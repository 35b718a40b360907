//! The runs: what goes wrong in each, and how the collectives must then end.

use std::ops::Range;

use fastrand::Rng;

use super::{
    call::{Call, KINDS},
    program::{Entry, Mishap},
    world::{Event, World},
};
use crate::{
    ElementKind, Error, ErrorKind, Reduction,
    log::Ranks,
    tests::simulation::runner::Log,
    wire::collective::{FEW_LISTED, Kind},
};

/// Past this, a run avoids what would link every rank to every other.
const MOST_MESHED: usize = 32;

/// The costly sizes go by the seed's number, so that the first forty seeds have each.
fn new_world(seed: u64, fewest: usize, log: Log) -> World {
    let mut rng = Rng::with_seed(seed);
    let size = match seed {
        _ if seed % 100 == 39 => 200,
        _ if seed % 40 == 19 => rng.usize(MOST_MESHED..200),
        _ if seed % 4 == 2 => rng.usize(10..=MOST_MESHED),
        _ => rng.usize(fewest..10),
    };
    World::new(size, false, rng, log)
}

impl World {
    fn any_call(&mut self, size: usize) -> Call {
        let kinds = KINDS.into_iter().filter(|&kind| size <= MOST_MESHED || kind != Kind::Alltoall);
        let kind = self.rng.choice(Vec::from_iter(kinds)).unwrap();
        let most = [0, 1, 100, 2000, 20_000, 20_000, 20_000.max(400_000 / size)][self.rng.usize(..7)];
        let bytes = self.rng.usize(most / 4..=most);
        Call::any(kind, size, bytes, &mut self.rng)
    }

    /// Group 0 has every endpoint. Any others have some of them in any order, `always` among those.
    fn add_groups(&mut self, always: Option<usize>) {
        let size = self.endpoints.len();
        for group in 0..self.rng.usize(1..=3) {
            let mut endpoints = Vec::from_iter(0..size);
            if group > 0 {
                self.rng.shuffle(&mut endpoints);
                endpoints.truncate(self.rng.usize(1..=size.min(MOST_MESHED)));
                endpoints.extend(always.filter(|it| !endpoints.contains(it)));
            }
            let count = self.rng.usize(1..=if endpoints.len() > MOST_MESHED { 2 } else { 4 });
            let calls = Vec::from_iter((0..count).map(|_| self.any_call(endpoints.len())));
            self.add_group(&endpoints, &calls);
        }
    }

    fn play(&mut self) {
        (0..self.groups.len()).for_each(|group| self.start(group));
        self.come_to_rest();
    }

    /// Some ranks, in order, but neither none nor all.
    fn some_ranks(&mut self) -> Vec<usize> {
        let size = self.endpoints.len();
        let mut ranks = Vec::from_iter(0..size);
        self.rng.shuffle(&mut ranks);
        ranks.truncate(if self.rng.bool() { 1 } else { self.rng.usize(1..size) });
        ranks.sort_unstable();
        ranks
    }

    fn last_number(&self) -> usize {
        self.groups[0].parts[0].calls.len() - 1
    }

    fn have_all_failed(&self, group: usize, number: usize) -> bool {
        self.entries_of(group, number).iter().flatten().all(|entry| matches!(entry.ending, Some((_, Err(_)))))
    }
}

pub(super) fn health(seed: u64, log: Log) {
    let mut world = new_world(seed, 1, log);
    world.add_groups(None);
    // Long enough for several chunks of any sensible length, on one node and across nodes.
    if seed % 12 == 1 {
        let endpoints = Vec::from_iter(0..world.endpoints.len().min(4));
        let is_one_node = endpoints.iter().all(|&at| world.endpoints[at].node == world.endpoints[0].node);
        let kinds = [Kind::Allreduce, Kind::Broadcast, Kind::ReduceScatter, Kind::Allgather, Kind::Reduce];
        let (kind, bytes) = (kinds[seed as usize / 12 % kinds.len()], if is_one_node { 2_500_000 } else { 4_500_000 });
        let call = Call::any(kind, endpoints.len(), bytes, &mut world.rng);
        world.add_group(&endpoints, &[call]);
        world.log.note("a vector had megabytes");
    }
    world.exits = world.one_in(3);
    world.play();
    world.check_endings(|_, _| false);
    let mut parts = world.groups.iter().flat_map(|group| &group.parts);
    assert!(parts.all(|part| part.entries.len() == part.calls.len()));
    world.check_that_nothing_is_left();
}

pub(super) fn deaths(seed: u64, log: Log) {
    let mut world = new_world(seed, 2, log);
    let mut victims = world.some_ranks();
    // A deserter would leave the others waiting, and rightly so, in a group that had lost nobody.
    world.deserts = victims.len() == 1 && world.rng.bool();
    victims.truncate(if world.one_in(4) { usize::MAX } else { 3 });
    world.add_groups(Some(victims[0]));
    for &victim in &victims {
        let number = world.rng.usize(..=world.last_number());
        world.groups[0].parts[victim].mishap = Some((number, Mishap::Death));
        if world.one_in(6) {
            world.within(17, victim, Event::Die);
        }
    }
    for group in 0..if world.deserts { world.groups.len() } else { 0 } {
        (0..world.groups[group].parts.len()).for_each(|rank| drop(world.make_group(group, rank)));
    }
    match world.survivors().into_iter().find(|rank| !victims.contains(rank)) {
        Some(straggler) if victims.len() == 1 && !world.deserts => play_with_straggler(&mut world, straggler),
        _ => world.play(),
    }
    world.check_endings(|entry, error| names_the_dead(&world, entry, error));

    let (survivors, everyone) = (world.survivors(), world.groups[0].endpoints());
    world.deserts = false;
    world.endpoints.iter_mut().for_each(|endpoint| endpoint.has_deserted = false);
    if everyone.len() <= MOST_MESHED {
        survivors.iter().for_each(|&at| world.shrink(at, everyone.clone()));
    } else {
        let call = world.any_call(survivors.len());
        let group = world.add_group(&survivors, &[call]);
        world.start(group);
    }
    world.come_to_rest();
    world.check_endings(|entry, error| names_the_dead(&world, entry, error));
    let last = world.groups.iter().rfind(|group| group.endpoints() == survivors).expect("the survivors meet");
    assert!(last.parts.iter().all(|part| part.entries.len() == part.calls.len()), "a survivor has not gone on");
    world.check_that_nothing_is_left();
}

/// It enters the last collective of group 0 only when all else is at rest. The news of a death must not wait for it.
fn play_with_straggler(world: &mut World, straggler: usize) {
    let number = world.last_number();
    world.groups[0].parts[straggler].stops_at = number;
    world.play();
    let entries = world.entries_of(0, number).into_iter().flatten();
    let living = Vec::from_iter(entries.filter(|entry| !world.endpoints[entry.rank].is_dead));
    if living.iter().any(|entry| entry.ending.is_some()) {
        world.log.note("a death was reported before every rank had entered");
        assert!(living.iter().all(|entry| entry.ending.is_some()), "a rank waits for one that has not entered");
    }
    world.groups[0].parts[straggler].stops_at = usize::MAX;
    world.within(12, straggler, Event::Enter { group: 0 });
    world.come_to_rest();
}

fn names_the_dead(world: &World, entry: &Entry, error: &Error) -> bool {
    let (group, Some(dead)) = (&world.groups[entry.group], error.peer().map(|peer| peer.index as usize)) else {
        return false;
    };
    if !world.endpoints[group.parts[entry.rank].endpoint].dialled.contains_key(&dead) {
        world.log.note("a rank learnt of the death of one that it had no link to");
    }
    world.endpoints[dead].is_dead
        && matches!(error.kind(), ErrorKind::Died | ErrorKind::Refused)
        && group.rank_of(dead).is_some_and(|rank| ranks_named_in(error) == [rank])
}

fn ranks_named_in(error: &Error) -> Vec<usize> {
    let text = error.to_string();
    // A root is part of a call's description.
    let text = text.replace("from rank", "").replace("to rank", "");
    let numbers = text.split("rank ").skip(1).map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
    numbers.flat_map(|number| number?.parse().ok()).collect()
}

pub(super) fn mismatch(seed: u64, log: Log) {
    let mut world = new_world(seed, 2, log);
    world.add_groups(None);
    let (number, size) = (world.rng.usize(..=world.last_number()), world.endpoints.len());
    let mut deviants = world.some_ranks();
    let (usual, other, situation) = loop {
        let usual = world.any_call(size);
        if let Some((other, situation)) = deviate(&usual, seed % 7, &mut deviants, &mut world.rng) {
            break (usual, other, situation);
        }
    };
    world.log.note(situation);
    world.log.trace(format_args!("as collective {number}, {deviants:?} call {other:?}, and the others {usual:?}"));
    for (rank, part) in world.groups[0].parts.iter_mut().enumerate() {
        part.calls[number] = if deviants.contains(&rank) { other.clone() } else { usual.clone() };
    }
    world.play();
    world.check_endings(|entry, error| {
        let is_apt =
            matches!(ranks_named_in(error)[..], [one, other] if deviants.contains(&one) != deviants.contains(&other));
        entry.group == 0 && entry.number >= number && error.kind() == ErrorKind::Mismatch && is_apt
    });
    assert!(world.have_all_failed(0, number), "a rank has missed the mismatch");
    world.check_that_nothing_is_left();
}

/// A call that differs in one way, if this one can.
fn deviate(usual: &Call, way: u64, deviants: &mut Vec<usize>, rng: &mut Rng) -> Option<(Call, &'static str)> {
    let (mut call, size) = (usual.clone(), usual.counts.len());
    let situation = match way {
        0 => {
            let kind = rng.choice(KINDS).filter(|&kind| kind != usual.kind)?;
            call = Call::any(kind, size, [8, usual.len(), 20_000][rng.usize(..3)], rng);
            "the kinds differed"
        }
        1 if usual.kind != Kind::Barrier => {
            call.element = rng.choice(ElementKind::ALL).filter(|&it| call.reduction.takes(it))?;
            "the types differed"
        }
        2 if usual.kind.reduces() => {
            call.reduction = rng.choice(Reduction::ALL).filter(|it| it.takes(call.element))?;
            "the reductions differed"
        }
        3 if usual.kind.has_root() => {
            call.root = rng.usize(..size);
            "the roots differed"
        }
        4 if usual.kind != Kind::Barrier && !usual.is_pairwise() => {
            let more = [1, 10_000 / size][rng.usize(..2)];
            call.counts.iter_mut().for_each(|count| *count += more);
            "the lengths differed"
        }
        5 if usual.is_uneven && !usual.is_pairwise() => {
            call.counts.swap(rng.usize(..size), rng.usize(..size));
            "the counts differed"
        }
        6 if usual.is_pairwise() && (usual.kind == Kind::Alltoall || deviants[0] != usual.root) => {
            // It must differ from what some other rank has for it, or expects of it.
            let own = &mut call.counts[deviants[0]];
            *own = if usual.kind != Kind::Alltoall && rng.bool() { *own / 2 } else { usual.counts.iter().max()? + 1 };
            deviants.truncate(1);
            "two ranks disagreed about a block"
        }
        _ => return None,
    };
    (call != *usual).then_some((call, situation))
}

pub(super) fn cancellation(seed: u64, log: Log) {
    let mut world = new_world(seed, 2, log);
    world.add_groups(None);
    let number = world.rng.usize(..=world.last_number());
    let absent = if world.rng.bool() { world.some_ranks() } else { Vec::new() };
    let present = Vec::from_iter((0..world.endpoints.len()).filter(|rank| !absent.contains(rank)));
    let quitters = [(); 2].map(|()| present[world.rng.usize(..present.len())]);
    let (mut quitters, is_late) = (quitters[..world.rng.usize(1..=2)].to_vec(), !absent.is_empty() && world.one_in(3));
    for &rank in quitters.iter().filter(|_| !is_late) {
        world.groups[0].parts[rank].mishap = Some((number, Mishap::Cancellation));
    }
    absent.iter().for_each(|&rank| world.groups[0].parts[rank].stops_at = number);
    world.play();
    if is_late && world.endpoints[absent[0]].stats.messages_held.get() > 0 {
        world.log.note("a rank dropped a group in which others waited for it");
        quitters = vec![absent[0]];
        world.drop_group(0, absent[0]);
        world.follow_up(absent[0], true);
    } else if is_late {
        let entry = world.groups[0].parts[quitters[0]].entries[number];
        world.within(0, quitters[0], Event::Cancel { entry });
    }
    world.come_to_rest();
    world.check_endings(|entry, error| {
        let is_apt = match error.kind() {
            ErrorKind::Cancelled => {
                let situations =
                    ["a collective was cancelled while some ranks stayed out", "a collective was cancelled"];
                world.log.note(situations[usize::from(absent.is_empty())]);
                quitters.contains(&entry.rank) && entry.number == number
            }
            ErrorKind::Aborted => matches!(ranks_named_in(error)[..], [rank] if quitters.contains(&rank)),
            _ => false,
        };
        entry.group == 0 && is_apt
    });
    world.check_that_nothing_is_left();
}

pub(super) fn deadline(seed: u64, log: Log) {
    let mut world = new_world(seed, 2, log);
    world.add_groups(None);
    let (number, absent) = (world.rng.usize(..=world.last_number()), world.some_ranks());
    absent.iter().for_each(|&rank| world.groups[0].parts[rank].stops_at = number);
    world.play();
    let mut late =
        Vec::from_iter(world.groups[0].parts.iter().flat_map(|it| Some((it.endpoint, *it.entries.get(number)?))));
    world.rng.shuffle(&mut late);
    late.truncate([1, 2, usize::MAX][world.rng.usize(..3)]);
    late.into_iter().for_each(|(at, entry)| world.within(20, at, Event::Deadline { entry }));
    world.come_to_rest();
    let lists = |error: &Error, most: usize| {
        let ranks = Ranks { first: &absent[..most.min(absent.len())], count: absent.len() };
        error.to_string().contains(&format!("passed, and {ranks} had not entered"))
    };
    world.check_endings(|entry, error| {
        // A notice that has no credit lists the first few, and counts the rest.
        let is_told = error.to_string().contains("the deadline of rank");
        if is_told {
            world.log.note("a rank was told of another's deadline");
        }
        let is_apt = lists(error, usize::MAX) || is_told && lists(error, FEW_LISTED);
        entry.group == 0 && entry.number >= number && error.kind() == ErrorKind::TimedOut && is_apt
    });
    world.check_that_nothing_is_left();
}

/// A world whose groups each have every endpoint, and are through the first of their two collectives.
fn warmed_up(seed: u64, sizes: Range<usize>, groups: usize, log: Log) -> World {
    let mut rng = Rng::with_seed(seed);
    let size = rng.usize(sizes);
    let mut world = World::new(size, false, rng, log);
    for _ in 0..groups {
        let calls = [(); 2].map(|()| Call::any(Kind::Allreduce, size, 8, &mut world.rng));
        world.add_group(&Vec::from_iter(0..size), &calls);
    }
    world.groups.iter_mut().flat_map(|group| &mut group.parts).for_each(|part| part.stops_at = 1);
    world.play();
    world.groups.iter_mut().flat_map(|group| &mut group.parts).for_each(|part| part.stops_at = 2);
    world
}

/// All that have a link to the dead rank meet its death in one group, and never enter the other, where the rest wait.
pub(super) fn desertion(seed: u64, log: Log) {
    let mut world = warmed_up(seed, 20..MOST_MESHED, 2, log);
    let victim = world.rng.usize(..world.endpoints.len());
    world.within(15, victim, Event::Die);
    for at in (0..world.endpoints.len()).filter(|&at| at != victim) {
        let group = usize::from(!world.endpoints[victim].dialled.contains_key(&at));
        world.within(15, at, Event::Enter { group });
    }
    world.come_to_rest();
    world.check_endings(|entry, error| names_the_dead(&world, entry, error));
    world.check_that_nothing_is_left();
}

/// A rank cancels while the last messages are on their way to it, from ranks that go on to drop the group.
pub(super) fn crossing(seed: u64, log: Log) {
    let mut world = warmed_up(seed, 2..4, 1, log);
    for at in 0..world.endpoints.len() {
        world.enter(at, 0);
        world.drop_group(0, at);
        world.follow_up(at, true);
    }
    world.within(10, 0, Event::Cancel { entry: world.groups[0].parts[0].entries[1] });
    world.come_to_rest();
    world.check_endings(|entry, error| {
        error.kind() == if entry.rank == 0 { ErrorKind::Cancelled } else { ErrorKind::Aborted }
    });
    world.check_that_nothing_is_left();
}
