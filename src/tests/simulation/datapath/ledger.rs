//! What the simulation knows of each operation and each region, apart from what the engine thinks.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{Arc, Weak},
};

use crate::{
    Access, AtomicOp, Result, View,
    memory::{Denial, Shared},
    proto::{
        OpId,
        rma::{Opening, Until},
    },
    tests::simulation::memory::Memory,
};

/// Orders the starts of operations and the sharing and closing of regions.
pub(super) type Time = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Send,
    Receive,
    Put(Until),
    Get,
    /// On 64-bit numbers. One that completes remotely fetches.
    Atomic(AtomicOp, Until),
    Flush,
    Open,
}

impl Verb {
    pub fn is_access(self) -> bool {
        !matches!(self, Self::Send | Self::Receive)
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::Put(_) | Self::Atomic(..))
    }

    pub fn is_deferred(self) -> bool {
        matches!(self, Self::Put(Until::Local) | Self::Atomic(_, Until::Local))
    }
}

/// What a program asks for. A message's range starts at 0, and it has no key.
#[derive(Clone, Debug)]
pub(super) struct Call {
    pub node: usize,
    pub peer: usize,
    pub verb: Verb,
    pub key: u64,
    pub range: Range<usize>,
}

pub(super) struct Operation {
    pub call: Call,
    pub id: OpId,
    pub memory: Memory,
    pub started: Time,
    /// When it started, its node had to know of every region that the peer had closed by this time.
    pub heard_until: Time,
    pub opening: Weak<Opening>,
    pub is_cancel_asked: bool,
    pub result: Option<Result<()>>,
}

/// What one node has asked of one peer.
#[derive(Default)]
pub(super) struct Pair {
    /// The accesses that the model has not applied, oldest first.
    pub accesses: VecDeque<usize>,
    /// Writes that the node has given up, and that the peer may yet serve.
    pub abandoned: Vec<usize>,
    /// The sends that have been neither received nor cancelled.
    pub unreceived: Vec<usize>,
    /// Each send that has been received, with its receive.
    pub matches: Vec<(usize, usize)>,
    /// The node must know of every region that the peer had closed by then.
    pub heard_until: Time,
    /// The keys that the node has ever tried to open.
    pub opened: Vec<u64>,
    /// Whether a deferred access may have been denied since the last flush, and whether one must have been.
    pub flush_may_fail: bool,
    pub flush_must_fail: bool,
}

pub(super) struct Region {
    pub owner: usize,
    pub key: u64,
    pub serial: u64,
    pub access: Access,
    /// Ends at `Time::MAX` while the region is open.
    pub life: Range<Time>,
    /// It lasts for the whole run, so a late access is a wrong byte and not a crash.
    pub actual: Vec<u8>,
    /// What the model says that it holds, but for the ranges in `unknown`.
    pub expected: Vec<u8>,
    pub unknown: Vec<Range<usize>>,
    /// The simulation keeps no strong reference, so this shows when the engine lets go.
    pub export: Weak<View>,
}

impl Region {
    pub fn new(owner: usize, key: u64, bytes: &[u8], access: Access, now: Time) -> (Self, Shared) {
        let (mut actual, expected) = (bytes.to_vec(), bytes.to_vec());
        // SAFETY: the vector outlives every step and never moves, and is looked at only between steps.
        let view = Arc::new(unsafe { View::of_exposed(actual.as_mut_ptr(), actual.len(), true) });
        let (life, export) = (now..Time::MAX, Arc::downgrade(&view));
        let region = Self { owner, key, serial: 0, access, life, actual, expected, unknown: Vec::new(), export };
        (region, Shared { view, file: Err("has no file".into()) })
    }

    pub fn is_open(&self) -> bool {
        self.life.end == Time::MAX
    }

    pub fn denial_of(&self, call: &Call) -> Option<Denial> {
        if call.range.end > self.expected.len() {
            Some(Denial::OutOfRange(self.expected.len() as u64))
        } else {
            (call.verb.writes() && self.access != Access::ReadWrite).then_some(Denial::ReadOnly)
        }
    }

    pub fn is_known(&self, range: &Range<usize>) -> bool {
        self.unknown.iter().all(|unknown| unknown.end <= range.start || range.end <= unknown.start)
    }
}
