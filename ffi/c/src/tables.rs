//! What an endpoint keeps for C, which names it by number. Requests are in the core's table of operations.

use std::ffi::c_void;

use foldhash::HashMap;
use nearwire::{Access, IncomingCall, Message, Region, RegionMemory, RemoteRegion};

use crate::{handles::Handles, ids::nw_request_t};

#[derive(Default)]
pub(crate) struct Tables {
    pub messages: Handles<Message>,
    pub regions: Handles<RegionEntry>,
    /// The calls that the program has taken, whose payloads it reads in place.
    pub calls: Handles<IncomingCall>,
    /// Where the reply goes, for each request that is a call and wants it.
    pub replies: HashMap<nw_request_t, *mut *mut c_void>,
}

pub(crate) enum RegionEntry {
    Reserved(RegionMemory),
    Own(Region, Access),
    /// A peer's, with its key.
    Opened(RemoteRegion, u64),
}
