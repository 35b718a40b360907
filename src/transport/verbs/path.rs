//! The choice of port, GID, partition and MTU from what both sides have.

use std::{
    cmp::Reverse,
    collections::HashSet,
    net::{IpAddr, Ipv6Addr},
};

use crate::sys::verbs::{DEFAULT_PARTITION, FULL_MEMBER};

/// One address of an active port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortAddress {
    pub gid: Ipv6Addr,
    /// Zero on Ethernet.
    pub lid: u16,
    pub mtu: u16,
    pub gigabits: u16,
    pub needs_route_header: bool,
    /// The partition key.
    pub partition: u16,
}

impl PortAddress {
    pub const LEN: usize = 25;

    pub fn encode(&self) -> Vec<u8> {
        let words = [self.lid, self.mtu, self.gigabits].map(u16::to_le_bytes);
        [&self.gid.octets(), words.as_flattened(), &[self.needs_route_header.into()], &self.partition.to_le_bytes()]
            .concat()
    }

    pub fn decode(bytes: &[u8; PortAddress::LEN]) -> Option<PortAddress> {
        let word = |at: usize| u16::from_le_bytes([bytes[at], bytes[at + 1]]);
        let gid = Ipv6Addr::from(std::array::from_fn::<u8, 16, _>(|at| bytes[at]));
        Some(PortAddress {
            gid,
            lid: word(16),
            mtu: Some(word(18)).filter(|mtu| [256, 512, 1024, 2048, 4096].contains(mtu))?,
            gigabits: word(20),
            needs_route_header: bytes[22] != 0,
            partition: word(23),
        })
    }

    /// Two limited members of a partition cannot reach each other.
    fn shares_a_partition_with(&self, other: &PortAddress) -> bool {
        (self.partition ^ other.partition) & !FULL_MEMBER == 0 && (self.partition | other.partition) & FULL_MEMBER != 0
    }

    pub fn ip(&self) -> IpAddr {
        self.gid.to_canonical()
    }

    /// How likely it is that this address reaches `far`, from 0 to 2. `None` if it cannot.
    fn promise(&self, far: &PortAddress, is_routed: impl FnOnce(IpAddr) -> bool) -> Option<u8> {
        let link_local = far.gid.is_unicast_link_local();
        match (self.lid, far.lid) {
            _ if !self.shares_a_partition_with(far) => None,
            (1.., 1..) if self.gid.segments()[..4] == far.gid.segments()[..4] => Some(2),
            (0, 0) if link_local != self.gid.is_unicast_link_local() => None,
            (0, 0) if self.ip().is_ipv4() != far.ip().is_ipv4() => None,
            (0, 0) if link_local => Some(0),
            // The NIC's routes need not be this network namespace's.
            (0, 0) => Some(if self.gid == far.gid || is_routed(far.ip()) { 2 } else { 1 }),
            _ => None,
        }
    }
}

impl std::fmt::Display for PortAddress {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.lid {
            0 => write!(out, "RoCE v2 {}", self.ip()),
            lid if self.partition == DEFAULT_PARTITION => write!(out, "InfiniBand LID {lid}"),
            lid => write!(out, "InfiniBand LID {lid} with partition key {:#06x}", self.partition),
        }
    }
}

/// A port address, with what the choice needs to know of its device. Each side lists these in the order that it prefers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub address: PortAddress,
    /// The device's place among those of its node, by name. Sites cable those of one number to one rail.
    pub device: u8,
    /// The NUMA distance between the device and its endpoint.
    pub distance: u8,
}

impl Candidate {
    /// A peer that does not stripe sends and expects the address alone.
    pub fn encode(&self, stripes: bool) -> Vec<u8> {
        let place = [self.device, self.distance];
        [&self.address.encode()[..], if stripes { &place } else { &[] }].concat()
    }

    pub fn decode_list(bytes: &[u8], stripes: bool) -> Option<Vec<Candidate>> {
        let decode = |bytes: &[u8]| {
            let (address, rest) = bytes.split_first_chunk()?;
            let [device, distance] = rest.try_into().unwrap_or_default();
            Some(Candidate { address: PortAddress::decode(address)?, device, distance })
        };
        bytes.chunks_exact(PortAddress::LEN + 2 * usize::from(stripes)).take(u8::MAX.into()).map(decode).collect()
    }
}

/// One of our candidates and one of the peer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair {
    pub ours: usize,
    pub theirs: usize,
    devices: [u8; 2],
    /// How sure it is that the two reach each other, and then the slower one's speed.
    grade: (u8, u16),
}

impl Pair {
    fn shared_devices(&self, other: &Pair) -> usize {
        self.devices.iter().zip(other.devices).filter(|&(&own, other)| own == other).count()
    }

    fn crosses_rails(&self) -> bool {
        self.devices[0] != self.devices[1]
    }
}

/// The pairs that are worth a try.
pub struct Ranking {
    /// Best first.
    untried: Vec<Pair>,
    tried: Vec<Pair>,
}

impl Ranking {
    /// `is_routed` says whether this node's routes lead from our candidate of that index to an address. If the rails
    /// have been found to be `apart`, nearness counts only among pairs that keep to one.
    pub fn new(
        ours: &[Candidate],
        theirs: &[Candidate],
        apart: bool,
        mut is_routed: impl FnMut(usize, IpAddr) -> bool,
    ) -> Self {
        let turn = |list: &[Candidate], device| list.iter().position(|candidate| candidate.device == device);
        let mut pairs = Vec::new();
        for (their_index, far) in theirs.iter().enumerate() {
            for (our_index, near) in ours.iter().enumerate() {
                let Some(promise) = near.address.promise(&far.address, |ip| is_routed(our_index, ip)) else { continue };
                let grade = (promise, near.address.gigabits.min(far.address.gigabits));
                let pair = Pair { ours: our_index, theirs: their_index, devices: [near.device, far.device], grade };
                let distance = u16::from(near.distance) + u16::from(far.distance);
                let turns = (turn(ours, near.device), pair.crosses_rails(), turn(theirs, far.device));
                let common_prefix = (near.address.gid.to_bits() ^ far.address.gid.to_bits()).leading_zeros();
                pairs.push((
                    (Reverse(grade), apart && pair.crosses_rails(), distance, turns, Reverse(common_prefix)),
                    pair,
                ));
            }
        }
        pairs.sort_by_key(|&(cost, _)| cost);
        // Tries are few, so two InfiniBand ports get one, however many partitions they share.
        let mut ports = HashSet::new();
        let is_new = |pair: &Pair| {
            let (near, far) = (ours[pair.ours].address, theirs[pair.theirs].address);
            near.lid == 0 || ports.insert((near.gid, far.gid))
        };
        Self { untried: pairs.into_iter().map(|(_, pair)| pair).filter(is_new).collect(), tried: Vec::new() }
    }

    /// The best pair that could carry as much again as `first`, on other devices.
    pub fn second_path(&self, first: Pair) -> Option<Pair> {
        let has_failed = |pair: &Pair| self.tried.iter().any(|tried| tried.devices == pair.devices);
        let fits = |pair: &&Pair| pair.grade >= first.grade && pair.shared_devices(&first) == 0 && !has_failed(pair);
        let apart = self.shows_rails_apart();
        self.untried.iter().filter(fits).min_by_key(|pair| apart && pair.crosses_rails()).copied()
    }

    /// Given that the latest pair works: whether it keeps to a rail, and one that does not has failed.
    pub fn shows_rails_apart(&self) -> bool {
        self.tried
            .split_last()
            .is_some_and(|(last, failed)| !last.crosses_rails() && failed.iter().any(Pair::crosses_rails))
    }
}

impl Iterator for Ranking {
    type Item = Pair;

    /// After a failure, a device may be faulty or the rails may not be joined. So the next pair is unlike those tried.
    fn next(&mut self) -> Option<Pair> {
        let likeness = |pair: &Pair| {
            let shared = || self.tried.iter().map(|tried| tried.shared_devices(pair));
            (shared().any(|count| count == 2), pair.crosses_rails() && !self.tried.is_empty(), shared().sum::<usize>())
        };
        let place = (0..self.untried.len()).min_by_key(|&place| likeness(&self.untried[place]))?;
        self.tried.push(self.untried.remove(place));
        self.tried.last().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::recordings::{assert_recorded, recorded};

    fn address(gid: &str, lid: u16, gigabits: u16) -> PortAddress {
        PortAddress {
            gid: gid.parse().unwrap(),
            lid,
            mtu: 1024,
            gigabits,
            needs_route_header: lid == 0,
            partition: DEFAULT_PARTITION,
        }
    }

    /// The order of the tries between two nodes that have one device each.
    fn rank(ours: &[PortAddress], theirs: &[PortAddress], routed: Option<usize>) -> Vec<(usize, usize)> {
        let [ours, theirs] = [ours, theirs]
            .map(|list| Vec::from_iter(list.iter().map(|&address| Candidate { address, device: 0, distance: 10 })));
        Ranking::new(&ours, &theirs, false, |index, _| Some(index) == routed)
            .map(|pair| (pair.ours, pair.theirs))
            .collect()
    }

    /// A node's devices as an endpoint lists them: each with its number, its speed and its distance. Device `n` is in the
    /// subnet 10.n.0.0/16.
    fn node(host: u8, devices: &[(u8, u16, u8)]) -> Vec<Candidate> {
        let candidate = |&(device, gigabits, distance)| {
            let address = address(&format!("::ffff:10.{device}.0.{host}"), 0, gigabits);
            Candidate { address, device, distance }
        };
        devices.iter().map(candidate).collect()
    }

    /// The devices of the first path and of the second.
    fn paths(ours: &[(u8, u16, u8)], theirs: &[(u8, u16, u8)], are_rails_joined: bool) -> [Option<[u8; 2]>; 2] {
        let is_routed = |index: usize, ip: IpAddr| {
            are_rails_joined || ip.to_string().starts_with(&format!("10.{}.", ours[index].0))
        };
        let mut ranking = Ranking::new(&node(1, ours), &node(2, theirs), false, is_routed);
        let first = ranking.next();
        [first, first.and_then(|first| ranking.second_path(first))].map(|pair| pair.map(|pair| pair.devices))
    }

    const ON_SOCKET_0: [(u8, u16, u8); 4] = [(1, 400, 10), (0, 400, 10), (2, 400, 32), (3, 400, 32)];
    const ON_SOCKET_1: [(u8, u16, u8); 4] = [(3, 400, 10), (2, 400, 10), (0, 400, 32), (1, 400, 32)];

    #[test]
    fn both_sides_use_their_nearest_devices_as_far_as_the_rails_allow() {
        assert_eq!(paths(&ON_SOCKET_0, &ON_SOCKET_1, true), [Some([1, 3]), Some([0, 2])]);
        assert_eq!(paths(&ON_SOCKET_0, &ON_SOCKET_1, false), [Some([1, 1]), Some([0, 0])]);
        let other_seat = [(0, 400, 10), (1, 400, 10), (2, 400, 32), (3, 400, 32)];
        assert_eq!(paths(&ON_SOCKET_0, &other_seat, true), [Some([1, 1]), Some([0, 0])]);
        assert_eq!(paths(&other_seat, &ON_SOCKET_0, true), [Some([0, 0]), Some([1, 1])]);
    }

    #[test]
    fn a_second_path_needs_a_second_device_on_each_side_that_is_as_fast() {
        let with_a_slow_one = [(0, 400, 32), (1, 25, 10)];
        assert_eq!(paths(&with_a_slow_one, &with_a_slow_one, true), [Some([0, 0]), None]);
        assert_eq!(paths(&ON_SOCKET_0, &[(0, 400, 10)], true), [Some([1, 0]), None]);
        assert_eq!(paths(&ON_SOCKET_0[..2], &[(1, 400, 10), (2, 400, 10)], false), [Some([1, 1]), None]);
    }

    #[test]
    fn after_a_failure_the_next_try_keeps_to_one_rail_and_avoids_the_devices() {
        let ranking = |apart| Ranking::new(&node(1, &ON_SOCKET_0), &node(2, &ON_SOCKET_1), apart, |_, _| true);
        assert_eq!(Vec::from_iter(ranking(false).take(3).map(|pair| pair.devices)), [[1, 3], [0, 0], [2, 2]]);
        let mut first_link = ranking(false);
        let works = first_link.nth(1).unwrap();
        assert!(first_link.shows_rails_apart() && first_link.second_path(works).unwrap().devices == [1, 1]);
        let mut later_link = ranking(true);
        let works = later_link.next().unwrap();
        assert_eq!([works, later_link.second_path(works).unwrap()].map(|pair| pair.devices), [[1, 1], [0, 0]]);
    }

    #[test]
    fn the_recorded_candidate_holds_and_an_older_peer_gets_only_addresses() {
        let candidate = Candidate { address: address("fe80::9", 7, 400), device: 3, distance: 21 };
        assert_recorded("rdma.candidate", &candidate.encode(true));
        assert_eq!(Candidate::decode_list(&recorded("rdma.candidate").repeat(2), true).unwrap(), [candidate; 2]);
        assert_eq!(candidate.encode(false), candidate.address.encode());
        let plain = Candidate { device: 0, distance: 0, ..candidate };
        assert_eq!(Candidate::decode_list(&candidate.encode(false).repeat(2), false).unwrap(), [plain; 2]);
    }

    #[test]
    fn roce_prefers_the_address_that_has_a_route_and_keeps_link_local_for_last() {
        let ours = [address("fe80::1", 0, 100), address("::ffff:10.0.0.1", 0, 100), address("::ffff:10.9.0.1", 0, 25)];
        let theirs = [address("fe80::2", 0, 100), address("2001:db8::2", 0, 100), address("::ffff:10.1.0.2", 0, 100)];
        assert_eq!(rank(&ours, &theirs, Some(2)), [(2, 2), (1, 2), (0, 0)]);
    }

    #[test]
    fn infiniband_pairs_within_a_subnet_fastest_first_and_never_with_ethernet() {
        let ours = [
            address("fe80::1", 4, 100),
            address("fe80::2", 5, 400),
            address("fec0::3", 6, 400),
            address("fe80::4", 0, 400),
        ];
        assert_eq!(rank(&ours, &[address("fe80::9", 7, 400)], None), [(1, 0), (0, 0)]);
    }

    #[test]
    fn infiniband_pairs_once_within_a_partition_that_has_a_full_member() {
        let pairs = |ours: &[u16], theirs: &[u16]| {
            let port = |gid, keys: &[u16]| {
                keys.iter().map(|&partition| PortAddress { partition, ..address(gid, 4, 100) }).collect()
            };
            let (ours, theirs): (Vec<_>, Vec<_>) = (port("fe80::1", ours), port("fe80::2", theirs));
            rank(&ours, &theirs, None)
        };
        assert_eq!(pairs(&[0x800c, 0x7fff], &[0x800d, 0x7fff]), []);
        assert_eq!(pairs(&[0x800c, 0x7fff], &[0xffff]), [(1, 0)]);
        assert_eq!(pairs(&[0x800b, 0x800c, 0xffff], &[0x800c, 0xffff]), [(1, 0)]);
    }

    #[test]
    fn a_port_address_survives_the_wire_unless_no_port_has_its_mtu() {
        let address = PortAddress { partition: 0x800c, ..address("fe80::9", 7, 400) };
        assert_eq!(PortAddress::decode(&address.encode().try_into().unwrap()), Some(address));
        for mtu in [0, 128, 1500, 8192] {
            assert_eq!(PortAddress::decode(&PortAddress { mtu, ..address }.encode().try_into().unwrap()), None);
        }
    }
}
