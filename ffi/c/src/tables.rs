//! What an endpoint keeps for C, which names it by number. Requests are in the core's table of operations.

use nearwire::{Access, Message, Region, RegionMemory, RemoteRegion};

use crate::handles::Handles;

#[derive(Default)]
pub(crate) struct Tables {
    pub messages: Handles<Message>,
    pub regions: Handles<RegionEntry>,
}

pub(crate) enum RegionEntry {
    Reserved(RegionMemory),
    Own(Region, Access),
    /// A peer's, with its key.
    Opened(RemoteRegion, u64),
}
