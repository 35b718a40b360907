//! What an endpoint keeps for C, which names it by number. Requests are in the core's table of operations.

use foldhash::HashMap;
use nearwire::{Access, Group, IncomingCall, Message, Region, RegionMemory, RemoteRegion};

use crate::{
    handles::Handles,
    ids::{nw_peer_t, nw_request_t},
    request::Delivery,
};

#[derive(Default)]
pub(crate) struct Tables {
    pub messages: Handles<Message>,
    pub regions: Handles<RegionEntry>,
    pub groups: Handles<GroupEntry>,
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

pub(crate) struct GroupEntry {
    pub group: Group,
    /// The array that the program reads in place.
    pub peers: Vec<nw_peer_t>,
}
