//! Why a collective does not end. No rank leaves one before all have entered, so each waits for every rank that has not.

use std::collections::{BTreeSet, HashMap};

use nearwire::inspect::{WaitingCollective, WaitingOperation};

use super::scene::{Link, Party, Scene};
use super::waits::{Wait, check_progress, unread};
use crate::top::{collectives, words};

/// By group and number, the parties that some rank waits for and that have not entered. A rank waits directly for only a
/// few others, so it takes all of them to tell.
pub struct Absentees(HashMap<(u64, u32), BTreeSet<usize>>);

impl Absentees {
    pub fn of(scene: &Scene) -> Self {
        let mut absentees = HashMap::<_, BTreeSet<_>>::new();
        for party in &scene.parties {
            for (_, collective) in held_up(party) {
                let awaited = awaited(party, collective).filter_map(|link| Some((link, scene.find(link.peer)?)));
                let absent = awaited.filter(|&(link, other)| is_absent(party, link, &scene.parties[other], collective));
                absentees.entry((collective.group, collective.number)).or_default().extend(absent.map(|it| it.1));
            }
        }
        Self(absentees)
    }

    /// The party's waits in collectives.
    pub fn waits(&self, scene: &Scene, party: &Party) -> Vec<Wait> {
        let mut waits = Vec::new();
        for (operation, collective) in held_up(party) {
            let (age, absent) = (operation.age.as_secs(), &self.0[&(collective.group, collective.number)]);
            let start = format!("{} has waited {age} s in {}", party.name, words::collective(collective));
            let wait = |whom: &str, cause: &str, on| Wait { sentences: format!("{start}, for {whom}. {cause}"), on };
            let before = waits.len();
            for &other in absent {
                waits.push(wait(&scene.parties[other].name, "That peer has not entered it.", Some(other)));
            }
            for link in awaited(party, collective) {
                let cause = match scene.find(link.peer) {
                    None => scene.why_unseen(link.peer),
                    Some(other) if absent.is_empty() => obstacle(party, link, &scene.parties[other], collective),
                    Some(_) => continue,
                };
                waits.push(wait(&scene.name_of(link.peer), &cause, None));
            }
            if waits.len() == before {
                waits.push(Wait { sentences: format!("{start}."), on: None });
            }
        }
        waits
    }
}

/// Leaves out those that only wait for an earlier one of their group.
fn held_up<'a>(party: &Party<'a>) -> impl Iterator<Item = (&'a WaitingOperation, WaitingCollective)> {
    let all = party.snapshot.waiting.iter().filter_map(|operation| Some((operation, operation.collective()?)));
    all.filter(|&(operation, it)| party.is_held_up(None, operation.age) && !collectives::is_queued(party.snapshot, it))
}

fn awaited<'a>(party: &Party<'a>, collective: WaitingCollective) -> impl Iterator<Item = Link<'a>> {
    collectives::awaited(party.snapshot, collective.group).into_iter().filter_map(|peer| party.link(peer))
}

/// A rank that lists nothing of the group may also have left the collective, if the party has yet to read its messages.
fn is_absent(party: &Party, link: Link, other: &Party, collective: WaitingCollective) -> bool {
    other.snapshot.operations <= other.snapshot.waiting.len() as u64
        && collectives::of_group(other.snapshot, collective.group).next().is_none()
        && unread(other.link_to(party), Some(link)).is_none()
}

fn obstacle(party: &Party, link: Link, other: &Party, collective: WaitingCollective) -> String {
    check_progress(party, link, other).err().unwrap_or_else(|| {
        let mut theirs = collectives::of_group(other.snapshot, collective.group);
        match theirs.find(|&it| !collectives::is_queued(other.snapshot, it)) {
            Some(it) if it.number == collective.number => "That peer is in it too.".to_owned(),
            Some(it) => format!("That peer is in collective {} of that group.", it.number),
            None => "That peer has more operations than it lists.".to_owned(),
        }
    })
}
