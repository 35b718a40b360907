//! What the tests of regions share.

mod accesses;
mod bursts;
mod closing;
mod pipelining;

use nearwire::{Access, Region, RegionMemory, RegionRoute, RemoteRegion, RouteKind, Target};

use crate::{pair::Side, pattern};

const LEN: usize = 1 << 20;

impl Side<'_> {
    fn offer(&mut self, region: &Region) {
        self.trade(region.key());
        self.meet();
    }

    fn hear_key(&mut self) -> u64 {
        self.trade("").parse().unwrap()
    }

    fn open_offer(&mut self) -> RemoteRegion {
        let key = self.hear_key();
        let remote = self.end.open_region(self.peer, key).unwrap();
        self.meet();
        remote
    }

    /// Opens what the other side offers, by the best route that the link has.
    fn open_by_best_route(&mut self) -> RemoteRegion {
        let remote = self.open_offer();
        let best = match self.way.kind {
            RouteKind::ShmFile | RouteKind::Memfd => RegionRoute::Mapped,
            RouteKind::Rdma if self.way.name == "rdma" => RegionRoute::Card,
            _ => RegionRoute::Messages,
        };
        assert_eq!(remote.route(), best, "{:?}", remote.refusal());
        assert_eq!(remote.refusal().is_some(), best == RegionRoute::Messages);
        remote
    }

    fn share_pattern(&mut self, seed: u64, len: usize, access: Access) -> Region {
        let mut memory = RegionMemory::new(len).unwrap();
        pattern::fill(seed, &mut memory);
        self.end.share_region(memory, access).unwrap()
    }

    fn get_vec(&mut self, target: Target, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.end.get(target, &mut bytes).unwrap();
        bytes
    }
}

fn content(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.view().len()];
    region.view().read(0, &mut bytes).unwrap();
    bytes
}
