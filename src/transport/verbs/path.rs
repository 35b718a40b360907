//! The choice of port, GID, partition and MTU from what both sides have.

use std::net::{IpAddr, Ipv6Addr};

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

    pub fn decode(bytes: &[u8; PortAddress::LEN]) -> PortAddress {
        let word = |at: usize| u16::from_le_bytes([bytes[at], bytes[at + 1]]);
        let gid = Ipv6Addr::from(std::array::from_fn::<u8, 16, _>(|at| bytes[at]));
        PortAddress {
            gid,
            lid: word(16),
            mtu: word(18),
            gigabits: word(20),
            needs_route_header: bytes[22] != 0,
            partition: word(23),
        }
    }

    /// Two limited members of a partition cannot reach each other.
    fn shares_a_partition_with(&self, other: &PortAddress) -> bool {
        (self.partition ^ other.partition) & !FULL_MEMBER == 0 && (self.partition | other.partition) & FULL_MEMBER != 0
    }

    fn ip(&self) -> IpAddr {
        self.gid.to_canonical()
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

/// The pairs worth trying, as indices into `ours` and `theirs`, best first.
pub fn rank(
    ours: &[PortAddress],
    theirs: &[PortAddress],
    source_towards: impl Fn(IpAddr) -> Option<IpAddr>,
) -> Vec<(usize, usize)> {
    let mut pairs = Vec::new();
    for (their_index, far) in theirs.iter().enumerate() {
        let link_local = far.gid.is_unicast_link_local();
        let source = (far.lid == 0 && !link_local).then(|| source_towards(far.ip())).flatten();
        for (our_index, near) in ours.iter().enumerate() {
            let promise = match (near.lid, far.lid) {
                _ if !near.shares_a_partition_with(far) => continue,
                (1.., 1..) if near.gid.segments()[..4] == far.gid.segments()[..4] => 2,
                (0, 0) if link_local != near.gid.is_unicast_link_local() => continue,
                (0, 0) if near.ip().is_ipv4() != far.ip().is_ipv4() => continue,
                (0, 0) if link_local => 0,
                (0, 0) if near.gid == far.gid || source == Some(near.ip()) => 2,
                // The NIC's routes need not be this network namespace's.
                (0, 0) => 1,
                _ => continue,
            };
            let common_prefix = (near.gid.to_bits() ^ far.gid.to_bits()).leading_zeros();
            pairs.push(((promise, near.gigabits.min(far.gigabits), common_prefix), (our_index, their_index)));
        }
    }
    pairs.sort_by_key(|&(merit, _)| std::cmp::Reverse(merit));
    // Tries are few, so two InfiniBand ports get one, however many partitions they share.
    let mut ports = std::collections::HashSet::new();
    let is_new = |&(near, far): &(usize, usize)| ours[near].lid == 0 || ports.insert((ours[near].gid, theirs[far].gid));
    pairs.into_iter().map(|(_, pair)| pair).filter(is_new).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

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

    #[test]
    fn roce_prefers_the_address_that_has_a_route_and_keeps_link_local_for_last() {
        let ours = [address("fe80::1", 0, 100), address("::ffff:10.0.0.1", 0, 100), address("::ffff:10.9.0.1", 0, 25)];
        let theirs = [address("fe80::2", 0, 100), address("2001:db8::2", 0, 100), address("::ffff:10.1.0.2", 0, 100)];
        assert_eq!(rank(&ours, &theirs, |_| Some([10, 9, 0, 1].into())), [(2, 2), (1, 2), (0, 0)]);
    }

    #[test]
    fn infiniband_pairs_within_a_subnet_fastest_first_and_never_with_ethernet() {
        let ours = [
            address("fe80::1", 4, 100),
            address("fe80::2", 5, 400),
            address("fec0::3", 6, 400),
            address("fe80::4", 0, 400),
        ];
        assert_eq!(rank(&ours, &[address("fe80::9", 7, 400)], |_| None), [(1, 0), (0, 0)]);
    }

    #[test]
    fn infiniband_pairs_once_within_a_partition_that_has_a_full_member() {
        let pairs = |ours: &[u16], theirs: &[u16]| {
            let port = |gid, keys: &[u16]| {
                keys.iter().map(|&partition| PortAddress { partition, ..address(gid, 4, 100) }).collect()
            };
            let (ours, theirs): (Vec<_>, Vec<_>) = (port("fe80::1", ours), port("fe80::2", theirs));
            rank(&ours, &theirs, |_| None)
        };
        assert_eq!(pairs(&[0x800c, 0x7fff], &[0x800d, 0x7fff]), []);
        assert_eq!(pairs(&[0x800c, 0x7fff], &[0xffff]), [(1, 0)]);
        assert_eq!(pairs(&[0x800b, 0x800c, 0xffff], &[0x800c, 0xffff]), [(1, 0)]);
    }

    #[test]
    fn a_port_address_survives_the_wire() {
        let address = PortAddress { partition: 0x800c, ..address("fe80::9", 7, 400) };
        assert_eq!(PortAddress::decode(&address.encode().try_into().unwrap()), address);
    }
}
