//! Which of a node's devices an endpoint should prefer: those nearest to its CPUs, and of those the least used.

use std::io;

use nix::{sched::CpuSet, unistd::Pid};
use socket2::{Domain, SockAddr};

use crate::sys::{Socket, host};

/// The distance of a NUMA node from itself.
const LOCAL: u8 = 10;
/// Past this many endpoints on each device, further ones are not spread.
const MOST_SEATS: usize = 1024;

/// The NUMA distance from the device to the nearest CPU that this thread may use.
pub fn distance(device: &str) -> u8 {
    let allowed = nix::sched::sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
    distance_in(host::kernel_file, &allowed, device).unwrap_or(LOCAL)
}

/// `None` if the device belongs to no node, as in most virtual machines.
fn distance_in(read: impl Fn(String) -> Option<String>, allowed: &CpuSet, device: &str) -> Option<u8> {
    let of_nodes = |file: String| read(format!("/sys/devices/system/node/{file}"));
    let home: usize = read(format!("/sys/class/infiniband/{device}/device/numa_node"))?.trim().parse().ok()?;
    let (nodes, distances) = (of_nodes("online".into())?, of_nodes(format!("node{home}/distance"))?);
    let is_used = |node| {
        let cpus = of_nodes(format!("node{node}/cpulist")).unwrap_or_default();
        numbers(&cpus).any(|cpu| allowed.is_set(cpu) == Ok(true))
    };
    let used = numbers(&nodes).zip(distances.split_whitespace()).filter(|&(node, _)| is_used(node));
    used.filter_map(|(_, distance)| distance.parse().ok()).min()
}

/// The numbers in a list such as `0-3,8`.
fn numbers(list: &str) -> impl Iterator<Item = usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten()
}

/// An endpoint's claim to a device, which the other endpoints of the network namespace see. It is the name of an abstract
/// socket, so it ends with its process. A launcher's local rank would not do: ranks that are dealt to the sockets in
/// turn have the same remainder on each.
pub struct Seat {
    pub device: String,
    _name: Socket,
}

impl Seat {
    /// Takes a seat on whichever of the devices has the lowest free one.
    pub fn take(devices: &[&str]) -> Option<Seat> {
        let socket = Socket::new(Domain::UNIX).ok()?;
        let claim = |device: &str, number| socket.bind(&SockAddr::unix(format!("\0nearwire/seat/{device}/{number}"))?);
        Some(Seat { device: lowest_free(devices, claim)?.into(), _name: socket })
    }
}

fn lowest_free<'a>(devices: &[&'a str], mut claim: impl FnMut(&str, usize) -> io::Result<()>) -> Option<&'a str> {
    for (number, &device) in (0..MOST_SEATS).flat_map(|number| devices.iter().map(move |device| (number, device))) {
        match claim(device, number) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            claimed => return claimed.ok().map(|()| device),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// Each NUMA node's number, CPUs and row of distances, and then the node of each device.
    type Topology = (&'static [(usize, &'static str, &'static str)], &'static [i32]);

    /// Two sockets whose CPUs are numbered in turn, with two devices on the second.
    const TWO_SOCKETS: Topology = (&[(0, "0,2,4,6", "10 21"), (1, "1,3,5,7", "21 10")], &[0, 1, 1]);
    /// Two sockets of two nodes each, with second threads, and a device on every other node.
    const SPLIT_SOCKETS: Topology = (
        &[
            (0, "0-15,64-79", "10 12 32 32"),
            (1, "16-31,80-95", "12 10 32 32"),
            (2, "32-47,96-111", "32 32 10 12"),
            (3, "48-63,112-127", "32 32 12 10"),
        ],
        &[1, 3],
    );
    /// Nodes with gaps in their numbers, one of which has only memory, and a device that belongs to none.
    const SPARSE: Topology = (&[(0, "0-3", "10 40 80"), (8, "4-7", "40 10 80"), (252, "", "80 80 10")], &[8, -1]);

    fn distances((nodes, homes): Topology, cpus: &str) -> Vec<Option<u8>> {
        let (mut files, mut allowed) = (HashMap::new(), CpuSet::new());
        let online = Vec::from_iter(nodes.iter().map(|node| node.0.to_string())).join(",");
        files.insert("/sys/devices/system/node/online".into(), online);
        for &(node, cpus, distances) in nodes {
            files.insert(format!("/sys/devices/system/node/node{node}/cpulist"), cpus.into());
            files.insert(format!("/sys/devices/system/node/node{node}/distance"), distances.into());
        }
        for (device, home) in homes.iter().enumerate() {
            files.insert(format!("/sys/class/infiniband/{device}/device/numa_node"), home.to_string());
        }
        numbers(cpus).for_each(|cpu| allowed.set(cpu).unwrap());
        let read = |path| files.get(&path).map(|text| format!("{text}\n"));
        (0..homes.len()).map(|device| distance_in(read, &allowed, &device.to_string())).collect()
    }

    #[test]
    fn a_device_is_as_far_as_the_nearest_allowed_cpu() {
        assert_eq!(distances(TWO_SOCKETS, "2"), [10, 21, 21].map(Some));
        assert_eq!(distances(TWO_SOCKETS, "1,3"), [21, 10, 10].map(Some));
        assert_eq!(distances(TWO_SOCKETS, "0-7"), [10, 10, 10].map(Some));
        assert_eq!(distances(SPLIT_SOCKETS, "64"), [12, 32].map(Some));
        assert_eq!(distances(SPLIT_SOCKETS, "40-50"), [32, 10].map(Some));
        assert_eq!(distances(SPARSE, "0"), [Some(40), None]);
        assert_eq!(distances(SPARSE, "5"), [Some(10), None]);
    }

    #[test]
    fn seats_spread_over_equals_and_a_free_one_is_taken_again() {
        let names = ["a", "b", "c"].map(|name| format!("{name}{}", getrandom::u64().unwrap()));
        let [a, b, c] = names.each_ref().map(String::as_str);
        let mut seats = Vec::from_iter([&[a, b][..], &[a, b], &[a, b], &[a, b, c], &[a, b, c]].map(Seat::take));
        assert_eq!(Vec::from_iter(seats.iter().flatten().map(|seat| &seat.device)), [a, b, a, c, b]);
        seats.remove(1);
        assert_eq!(Seat::take(&[a, b, c]).unwrap().device, b);
    }

    #[test]
    fn the_search_for_a_seat_ends_at_a_refusal_or_at_its_bound() {
        for (error, expected) in [(io::ErrorKind::PermissionDenied, 1), (io::ErrorKind::AddrInUse, 2 * MOST_SEATS)] {
            let mut tries = 0;
            let claim = |_: &str, _| {
                tries += 1;
                Err(error.into())
            };
            assert_eq!((lowest_free(&["a", "b"], claim), tries), (None, expected));
        }
    }
}
