//! Whom an endpoint waits for, and what the other side is doing about it.

use std::collections::HashSet;

use nearwire::PeerId;
use nearwire::inspect::{OperationKind, WaitingOperation};

use super::matching::accepts;
use super::scene::{Link, Party, Scene};
use crate::top::words::{self, count};

pub struct Wait {
    pub sentences: String,
    /// The party whose program must act before the operation can end, if that is known.
    pub on: Option<usize>,
}

/// The operations that are held up, oldest first and without collectives. Those that differ only in age are given once.
pub fn of(scene: &Scene, party: &Party) -> Vec<Wait> {
    let is_held_up = |it: &&WaitingOperation| {
        !matches!(it.kind, OperationKind::Internal | OperationKind::Collective) && party.is_held_up(it.peer, it.age)
    };
    let mut seen = HashSet::new();
    let is_new =
        |it: &&WaitingOperation| seen.insert((it.kind, it.is_send, it.peer, it.tag, it.space, it.mask, it.space_mask));
    let operations = party.snapshot.waiting.iter().filter(is_held_up).filter(is_new);
    operations.filter_map(|operation| wait(scene, party, operation)).collect()
}

fn wait(scene: &Scene, party: &Party, operation: &WaitingOperation) -> Option<Wait> {
    let start =
        |whom: &str| format!("{} has waited {} s {}.", party.name, operation.age.as_secs(), aim(operation, whom));
    let Some(peer) = operation.peer else { return Some(Wait { sentences: start("any peer"), on: None }) };
    let link = party.link(peer)?;
    let start = start(&scene.name_of(link.peer));
    let (cause, on) = match scene.find(link.peer) {
        _ if !words::tells_all(party.snapshot) => return Some(Wait { sentences: start, on: None }),
        None => (scene.why_unseen(link.peer), None),
        Some(number) => match obstacle(party, link, &scene.parties[number], operation) {
            Obstacle::Program(cause) => (cause, Some(number)),
            Obstacle::Other(cause) => (cause, None),
        },
    };
    Some(Wait { sentences: format!("{start} {cause}"), on })
}

fn aim(operation: &WaitingOperation, whom: &str) -> String {
    match operation.kind {
        OperationKind::Send => format!("to send {} to {whom}", words::filter(operation)),
        OperationKind::Probe => format!("in a probe for {} from {whom}", words::filter(operation)),
        OperationKind::Call => format!("for {whom} to answer a call of method {}", operation.tag),
        OperationKind::Access => format!("to access a region of {whom}"),
        OperationKind::Barrier => format!("in a barrier for {whom}"),
        _ => format!("to receive {} from {whom}", words::filter(operation)),
    }
}

enum Obstacle {
    /// The other program has not made the call that would end the wait.
    Program(String),
    Other(String),
}

/// `link` is the party's view of `other`.
fn obstacle(party: &Party, link: Link, other: &Party, operation: &WaitingOperation) -> Obstacle {
    check_progress(party, link, other)
        .map_or_else(Obstacle::Other, |back| obstacle_at(other, back, link.peer.id, operation))
}

/// The messages that one side of a quiet link has sent and the other has not read, if there are any.
pub fn unread(from: Option<Link>, to: Option<Link>) -> Option<u64> {
    let sent = from.filter(|from| from.is_quiet && to.is_none_or(|to| to.is_quiet))?.peer.counters.messages_sent;
    sent.checked_sub(to.map_or(0, |to| to.peer.counters.messages_received)).filter(|&unread| unread > 0)
}

/// The other's view of the party, or else a sentence about the side that makes no progress.
pub fn check_progress<'a>(party: &Party, link: Link, other: &Party<'a>) -> Result<Link<'a>, String> {
    let back = other.link_to(party);
    // An endpoint that waits in any call reads all its links, so one that leaves messages unread is in no call.
    let messages = |from, to| unread(from, to).map(|unread| count(unread, "message"));
    match (messages(back, Some(link)), messages(Some(link), back)) {
        (Some(ours), _) => Err(format!("It makes no progress itself: it has not read {ours} from that peer.")),
        (_, Some(theirs)) => Err(format!("That peer makes no progress: it has not read {theirs} from it.")),
        _ => back.ok_or_else(|| "That peer has made no progress since they began to connect.".to_owned()),
    }
}

/// `back` is the other's view of the party that waits, and `others_id` what that party calls the other.
fn obstacle_at(other: &Party, back: Link, others_id: PeerId, operation: &WaitingOperation) -> Obstacle {
    let (theirs, counters) = (&other.snapshot.waiting, &back.peer.counters);
    let takes_ours = |it| accepts(it, back.peer.id, operation.tag, operation.space);
    let is_for_ours = |it: &WaitingOperation| {
        it.kind == OperationKind::Send
            && it.peer == Some(back.peer.id)
            && accepts(operation, others_id, it.tag, it.space)
    };
    let program = |what: &str| Obstacle::Program(format!("That peer {what}."));
    let something_else = |what: &str| Obstacle::Other(format!("That peer {what}."));
    match operation.kind {
        OperationKind::Send if theirs.iter().any(takes_ours) => something_else(&format!(
            "has a receive for it, and holds {} from it",
            count(counters.messages_held, "unexpected message")
        )),
        OperationKind::Receive | OperationKind::Probe if theirs.iter().any(is_for_ours) => {
            something_else("is sending such a message")
        }
        OperationKind::Send | OperationKind::Receive | OperationKind::Probe
            if other.snapshot.operations > theirs.len() as u64 =>
        {
            something_else("lists nothing that matches, and has more operations than it lists")
        }
        OperationKind::Send => program("has no receive for it"),
        OperationKind::Receive | OperationKind::Probe => program("is not sending such a message"),
        OperationKind::Call if counters.calls_waiting > 0 => {
            program(&format!("has not taken {} from it", count(counters.calls_waiting, "call")))
        }
        OperationKind::Call => program("has not replied"),
        OperationKind::Barrier if theirs.iter().any(|it| it.kind == OperationKind::Barrier) => {
            program("waits in a barrier too")
        }
        OperationKind::Barrier if !operation.is_send => program("has not entered the barrier"),
        _ => something_else("has not answered"),
    }
}
