//! Receives and messages that match, or nearly. An endpoint lists at most 256 of each, so every pair can be tried.

use nearwire::PeerId;
use nearwire::inspect::{OperationKind, UnexpectedMessage, WaitingOperation};

use super::scene::{Party, Scene};
use crate::top::words;

/// What a receive may disagree on with a message, the likeliest mistake first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Space,
    Tag,
    Source,
}

fn is_receive(operation: &WaitingOperation) -> bool {
    matches!(operation.kind, OperationKind::Receive | OperationKind::Probe)
}

fn disagreements(receive: &WaitingOperation, source: PeerId, tag: u64, space: u32) -> impl Iterator<Item = Part> {
    let parts = [
        ((receive.space ^ space) & receive.space_mask != 0).then_some(Part::Space),
        ((receive.tag ^ tag) & receive.mask != 0).then_some(Part::Tag),
        receive.peer.is_some_and(|peer| peer != source).then_some(Part::Source),
    ];
    parts.into_iter().flatten()
}

/// Whether the operation is a receive or a probe that would take such a message.
pub fn accepts(operation: &WaitingOperation, source: PeerId, tag: u64, space: u32) -> bool {
    is_receive(operation) && disagreements(operation, source, tag, space).next().is_none()
}

/// The program's messages that are held up, and that no listed receive accepts. The oldest comes first.
pub fn unwanted<'a>(party: &Party<'a>) -> Vec<&'a UnexpectedMessage> {
    let is_unwanted = |message: &&UnexpectedMessage| {
        let is_wanted = |operation| accepts(operation, message.peer, message.tag, message.space);
        !message.is_internal
            && party.is_held_up(Some(message.peer), message.age)
            && !party.snapshot.waiting.iter().any(is_wanted)
    };
    party.snapshot.unexpected.iter().filter(is_unwanted).collect()
}

/// A sentence for each receive that is held up, and that differs from one of the `unwanted` messages in one part alone.
pub fn near_matches(scene: &Scene, party: &Party, unwanted: &[&UnexpectedMessage]) -> Vec<String> {
    let receives = party.snapshot.waiting.iter().filter(|it| is_receive(it) && party.is_held_up(it.peer, it.age));
    let explained = receives.filter_map(|receive| {
        let near = unwanted.iter().filter_map(|message| {
            let mut parts = disagreements(receive, message.peer, message.tag, message.space);
            parts.next().filter(|_| parts.next().is_none()).map(|part| (part, message))
        });
        let (part, message) = near.min_by_key(|(part, message)| (*part, (message.tag ^ receive.tag).count_ones()))?;
        describe(scene, party, receive, part, message)
    });
    let mut sentences: Vec<_> = explained.collect();
    sentences.dedup();
    sentences
}

fn describe(
    scene: &Scene,
    party: &Party,
    receive: &WaitingOperation,
    part: Part,
    message: &UnexpectedMessage,
) -> Option<String> {
    let name_of = |peer| party.link(peer).map(|link| scene.name_of(link.peer));
    let (sender, source) = (name_of(message.peer)?, receive.peer.map_or(Some("any peer".to_owned()), name_of)?);
    let (what, wanted, found) = match part {
        Part::Space => ("space", words::wanted_space(receive), format!("space {:#x}", message.space)),
        Part::Tag => ("tag", words::wanted_bits(receive), format!("tag {:#x}", message.tag)),
        Part::Source => ("source", source, sender.clone()),
    };
    let rest = match part {
        Part::Space => format!("from {sender} with tag {:#x}", message.tag),
        Part::Tag => format!("from {sender} in space {:#x}", message.space),
        Part::Source => format!("with {}", words::tag(message.tag, message.space)),
    };
    let (name, kind, has) =
        (&party.name, words::kind(receive.kind), if part == Part::Source { "is from" } else { "has" });
    Some(format!(
        "Wrong {what}? {name} holds a message {rest} that only its {what} keeps from a waiting {kind}. \
         The {kind} asks for {wanted}, and the message {has} {found}."
    ))
}
