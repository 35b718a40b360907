//! What an endpoint keeps for C, which names it by number. Requests are in the core's table of operations.

use foldhash::HashMap;
use nearwire::{Access, IncomingCall, Message, Region, RegionMemory, RemoteRegion};

use crate::{handles::Handles, ids::nw_request_t, request::Delivery};

#[derive(Default)]
pub(crate) struct Tables {
    pub messages: Handles<Message>,
    pub regions: Handles<RegionEntry>,
    /// The calls that the program has taken, whose payloads it reads in place.
    pub calls: Handles<IncomingCall>,
    /// For each request whose caller wants its reply or its shared buffer.
    pub deliveries: HashMap<nw_request_t, Delivery>,
}

pub(crate) enum RegionEntry {
    Reserved(RegionMemory),
    Own(Region, Access),
    /// A peer's, with its key.
    Opened(RemoteRegion, u64),
}
