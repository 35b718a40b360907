//! The view that says why a job hangs. Its work for one endpoint is bounded, but for a look at each peer.

mod collectives;
mod cycles;
mod matching;
mod scene;
mod waits;

use nearwire::inspect::UnexpectedMessage;

use self::collectives::Absentees;
use self::scene::{Party, Scene};
use self::waits::Wait;
use super::rates::Sample;
use super::words::{self, count, first};
use crate::units;

/// How many lines a section or a cycle has, unless all are asked for.
const FEW: usize = 10;

pub fn view(sample: &Sample, all: bool) -> String {
    if sample.endpoints.is_empty() {
        return "No endpoint of this user is open.".to_owned();
    }
    let (scene, most) = (Scene::new(sample), if all { usize::MAX } else { FEW });
    let (mut near, mut unclaimed) = (Vec::new(), Vec::new());
    for party in &scene.parties {
        let unwanted = matching::unwanted(party);
        near.extend(matching::near_matches(&scene, party, &unwanted));
        unclaimed.extend(not_taken(&scene, party, &unwanted));
    }
    let absentees = Absentees::of(&scene);
    let waits_of = |party| absentees.waits(&scene, party).into_iter().chain(waits::of(&scene, party)).collect();
    let mut waits: Vec<Vec<_>> = scene.parties.iter().map(waits_of).collect();
    let idle = awaited_and_idle(&scene, &waits);
    let deadlocks = take_deadlocks(&mut waits, most);
    let waits: Vec<_> = waits.into_iter().flatten().map(|wait| wait.sentences).collect();

    let endpoints = count(scene.parties.len() as u64, "endpoint");
    let verdict = match () {
        () if !near.is_empty() || !deadlocks.is_empty() || scene.parties.is_empty() => None,
        () if waits.is_empty() && unclaimed.is_empty() => {
            Some(format!("Nothing looks wrong in the {endpoints} that answered: no operation or message is held up."))
        }
        () => Some(format!("No deadlock and no near match shows in the {endpoints} that answered.")),
    };
    let sections = [
        Vec::from_iter(verdict),
        first(most, "near matches", near),
        first(most, "deadlocks", deadlocks),
        first(most, "awaited", idle),
        first(most, "waits", waits),
        first(most, "not taken", unclaimed),
        first(most, "unseen", blind_spots(sample)),
    ];
    let sections = sections.iter().filter(|lines| !lines.is_empty()).map(|lines| lines.join("\n"));
    sections.collect::<Vec<_>>().join("\n\n")
}

/// A paragraph for each cycle. Its waits are taken out of `waits`.
fn take_deadlocks(waits: &mut [Vec<Wait>], most: usize) -> Vec<String> {
    waits.iter_mut().for_each(|waits| waits.sort_by_key(|wait| wait.on.is_none()));
    let edges: Vec<_> = waits.iter().map(|waits| waits.iter().map_while(|wait| wait.on).collect()).collect();
    let paragraph = |cycle: Vec<(usize, usize)>| {
        let head = match cycle.len() {
            1 => "Deadlock: an endpoint waits for itself. Only other work of its own can end that.".to_owned(),
            size => format!(
                "Deadlock: {size} endpoints wait for each other in a cycle. Only other work in one of them can end it."
            ),
        };
        let steps = cycle.iter().map(|&(party, wait)| waits[party].remove(wait).sentences).collect();
        first(most, "waits", steps).iter().fold(head, |text, step| text + "\n  " + step)
    };
    cycles::find(&edges).into_iter().map(paragraph).collect()
}

/// The ends of the chains of waits, which is where to attach a debugger.
fn awaited_and_idle(scene: &Scene, waits: &[Vec<Wait>]) -> Vec<String> {
    let mut is_awaited = vec![false; waits.len()];
    waits.iter().flatten().filter_map(|wait| wait.on).for_each(|party| is_awaited[party] = true);
    let idle =
        scene.parties.iter().zip(is_awaited).filter(|(it, is_awaited)| *is_awaited && it.snapshot.operations == 0);
    idle.map(|(it, _)| format!("{} is waited for, and has no operation under way. Look at its own code.", it.name))
        .collect()
}

fn not_taken(scene: &Scene, party: &Party, unwanted: &[&UnexpectedMessage]) -> Vec<String> {
    let messages = unwanted.first().and_then(|oldest| {
        let (sender, tag) = (scene.name_of(party.link(oldest.peer)?.peer), words::tag(oldest.tag, oldest.space));
        let is_whole_list = party.snapshot.messages_held <= party.snapshot.unexpected.len() as u64;
        Some(format!(
            "{} holds {}{} that no receive asks for. The oldest came {} s ago from {sender}, with {tag} and {}.",
            party.name,
            if is_whole_list { "" } else { "at least " },
            count(unwanted.len() as u64, "message"),
            oldest.age.as_secs(),
            units::bytes(oldest.len),
        ))
    });
    let quiet = party.snapshot.peers.iter().filter(|peer| party.link(peer.id).is_some_and(|link| link.is_quiet));
    let calls: u64 = quiet.map(|peer| peer.counters.calls_waiting).sum();
    let calls = (calls > 0).then(|| format!("{} has not taken {}.", party.name, count(calls, "call")));
    messages.into_iter().chain(calls).collect()
}

/// What this view could not take into account.
fn blind_spots(sample: &Sample) -> Vec<String> {
    let spots = sample.endpoints.iter().filter_map(|seen| {
        let why = match &seen.snapshot {
            Err(error) => error.to_string(),
            Ok(snapshot) if !words::tells_all(snapshot) => {
                "runs release 1, which tells no spaces, probes, async receives or unexpected tags".to_owned()
            }
            Ok(it) if it.operations > it.waiting.len() as u64 || it.messages_held > it.unexpected.len() as u64 => {
                let (operations, messages) =
                    (count(it.operations, "operation"), count(it.messages_held, "unexpected message"));
                format!("lists {} of {operations} and {} of {messages}", it.waiting.len(), it.unexpected.len())
            }
            Ok(_) => return None,
        };
        Some(format!("The endpoint in process {} {why}.", seen.pid))
    });
    spots.collect()
}
