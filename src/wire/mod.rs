//! What crosses between processes, and its checked decoding. All numbers are little-endian.

pub(crate) mod codec;
pub(crate) mod collective;
mod control;
mod flow;
mod header;
#[cfg(test)]
pub(crate) mod recordings;
pub(crate) mod rma;
pub(crate) mod rpc;
pub(crate) mod setup;

pub(crate) use control::{Control, Credit, Decline, FileOffer, Loan, Rts};
pub(crate) use flow::{Inbox, Interruption, LONGEST_REASON, LastFrame, Sent, Sink, WHOLE_FRAME, WholeFrames};
pub(crate) use header::{Header, Kind};

#[cfg(target_endian = "big")]
compile_error!("nearwire supports little-endian machines only");
