//! How the views name operations, tags and kept bytes.

use nearwire::inspect::{KeptBytes, OperationKind, Snapshot, WaitingCollective, WaitingOperation};

/// An endpoint of release 1 tells no identity, kinds, spaces, masks, ranks, kept bytes or unexpected tags.
pub fn tells_all(snapshot: &Snapshot) -> bool {
    snapshot.identity.is_some()
}

/// An endpoint goes by its rank, if it has one.
pub fn title(rank: Option<usize>, name: &str) -> String {
    rank.map_or_else(|| format!("\"{name}\""), |rank| format!("rank {rank}"))
}

/// The name that scripts read.
pub fn kind(kind: OperationKind) -> &'static str {
    match kind {
        OperationKind::Send => "send",
        OperationKind::Receive => "receive",
        OperationKind::Probe => "probe",
        OperationKind::Call => "call",
        OperationKind::Access => "access",
        OperationKind::Barrier => "barrier",
        OperationKind::Collective => "collective",
        _ => "internal",
    }
}

/// Each part of the kept bytes, after the name that scripts read.
pub fn kept(kept: KeptBytes) -> [(&'static str, u64); 6] {
    [
        ("sends", kept.sends),
        ("prefetches", kept.prefetches),
        ("outgoing_calls", kept.outgoing_calls),
        ("incoming_calls", kept.incoming_calls),
        ("replies", kept.replies),
        ("accesses", kept.accesses),
    ]
}

/// Such as "receive from WHOM, tag 0x7 in space 0x1". It is not for a [`collective`].
pub fn operation(operation: &WaitingOperation, whom: &str) -> String {
    match operation.kind {
        OperationKind::Send => format!("send to {whom}, {}", filter(operation)),
        OperationKind::Receive => format!("receive from {whom}, {}", filter(operation)),
        OperationKind::Probe => format!("probe for a message from {whom}, {}", filter(operation)),
        OperationKind::Call => format!("call to {whom}, method {}", operation.tag),
        OperationKind::Access => format!("access to a region of {whom}, offset {}", operation.tag),
        OperationKind::Barrier if operation.is_send => format!("barrier's signal to {whom}"),
        OperationKind::Barrier => format!("barrier's signal from {whom}"),
        _ if operation.is_send => format!("nearwire's own send to {whom}"),
        _ => format!("nearwire's own receive from {whom}"),
    }
}

/// Such as "barrier, collective 3 of group 0x2a".
pub fn collective(collective: WaitingCollective) -> String {
    format!("{collective}, collective {} of group {:#x}", collective.number, collective.group)
}

/// Space 0 goes without saying.
pub fn tag(bits: u64, space: u32) -> String {
    if space == 0 { format!("tag {bits:#x}") } else { format!("tag {bits:#x} in space {space:#x}") }
}

/// The tags that an operation sends or accepts.
pub fn filter(operation: &WaitingOperation) -> String {
    match (operation.space, operation.space_mask) {
        (0, u32::MAX) => wanted_bits(operation),
        _ => format!("{} in {}", wanted_bits(operation), wanted_space(operation)),
    }
}

pub fn wanted_bits(operation: &WaitingOperation) -> String {
    masked("tag", operation.tag, operation.mask, u64::MAX)
}

pub fn wanted_space(operation: &WaitingOperation) -> String {
    masked("space", operation.space.into(), operation.space_mask.into(), u32::MAX.into())
}

fn masked(what: &str, value: u64, mask: u64, all: u64) -> String {
    match mask {
        0 => format!("any {what}"),
        _ if mask == all => format!("{what} {value:#x}"),
        _ => format!("{what} {value:#x} (mask {mask:#x})"),
    }
}

/// Such as "1 message" and "2 messages".
pub fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first `most` lines, and one that counts the rest.
pub fn first(most: usize, what: &str, mut lines: Vec<String>) -> Vec<String> {
    let left_out = lines.len().saturating_sub(most);
    lines.truncate(most);
    lines.extend((left_out > 0).then(|| format!("{what}: {left_out} more with --all")));
    lines
}
