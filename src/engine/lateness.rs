//! The error of a wait that was cut short, which says what it waited for.

use std::{
    borrow::Cow,
    fmt::{self, Write},
};

use super::{Engine, wait::Stop};
use crate::{
    Error, ErrorKind, Peer, Status,
    log::Size,
    proto::{self, OpId, rma},
};

/// An error names up to this many of the peers that hold buffers.
const NAMED_HOLDERS: usize = 8;

/// The error for a wait for `what` that was cut short.
#[cold]
pub(crate) fn stopped(engine: &mut Engine, stop: Stop, what: impl Into<Cow<'static, str>>) -> Error {
    match stop {
        Stop::Deadline => Error::because(ErrorKind::TimedOut, Late::Wait(what.into())),
        Stop::Interrupt => engine.interrupts.deliver(),
    }
}

/// As [`stopped`], for a wait that needed this operation's ending. A collective says whom it waits for.
#[cold]
pub(crate) fn stopped_for(
    engine: &mut Engine,
    stop: Stop,
    what: impl Into<Cow<'static, str>>,
    ending: Option<OpId>,
) -> Error {
    let late = ending
        .filter(|_| stop == Stop::Deadline)
        .and_then(|id| engine.path.collectives().lateness(&engine.path.tagged, id));
    late.unwrap_or_else(|| stopped(engine, stop, what))
}

/// What a deadline has passed for.
enum Late {
    Message(proto::Summary),
    Access(rma::Summary),
    Call { server: Peer, method: u64 },
    Wait(Cow<'static, str>),
}

impl fmt::Display for Late {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Message(message) => write!(f, "the deadline passed for {message}"),
            Self::Access(access) => {
                write!(f, "the deadline passed for {access}, which serves it only while it is in a call")
            }
            Self::Call { server, method } => {
                let state = if server.route().is_none() { ", which has not connected yet" } else { "" };
                write!(f, "the deadline passed for a call of method {method} to {server}{state}")
            }
            Self::Wait(what) => write!(f, "the deadline passed while waiting for {what}"),
        }
    }
}

/// The error for a pending operation whose deadline has passed.
pub(super) fn lateness_of(engine: &Engine, id: OpId) -> Error {
    let (tagged, access) = (&engine.path.tagged, engine.path.access_summary(id).map(Late::Access));
    let call = tagged.ops.pending_call(id);
    let call =
        call.map(|Status { peer, tag, .. }| Late::Call { server: tagged.peer(peer.index).clone(), method: tag.bits });
    let late =
        call.or(access).or_else(|| tagged.summary(id).map(Late::Message)).unwrap_or(Late::Wait("an operation".into()));
    tagged.waits_for(id).into_iter().fold(Error::because(ErrorKind::TimedOut, late), Error::concerning)
}

/// The error of a wait for a buffer whose deadline has passed.
#[cold]
pub(crate) fn of_pool(engine: &Engine, len: usize) -> Error {
    let (size, lack) = (Size(len as u64), engine.common().buffers.shared.explain_lack());
    let mut message = format!("the deadline passed while waiting for a shared buffer of {size}: {lack}");
    let holders = engine.path.tagged.holders();
    for (peer, bytes) in holders.iter().take(NAMED_HOLDERS) {
        let _ = write!(message, "; {peer} holds {}", Size(*bytes));
    }
    if holders.is_empty() {
        message += "; no peer holds any, so drop this program's own buffers and collect its sends";
    } else if holders.len() > NAMED_HOLDERS {
        let _ = write!(message, "; {} more peers hold some", holders.len() - NAMED_HOLDERS);
    }
    holders.first().into_iter().fold(Error::new(ErrorKind::TimedOut, message), |it, (peer, _)| it.concerning(peer.id()))
}
