//! Large objects, each in new pages at the address of the last. A transport that remembers a buffer by its address
//! delivers the old content.

use std::time::Duration;

use nearwire::{Address, Endpoint, Peer, Transport};
use nearwire_testbed::{Bed, Test};

use crate::payload::{self, Fixed};

const ROUNDS: usize = 10;
const TAG: u64 = 1;

fn exchange_objects(test: &mut Test) {
    let mut endpoint = Endpoint::open().unwrap();
    test.say(endpoint.address());
    let (rank, len): (usize, usize) = (test.read(), test.read());
    let addresses: Vec<Address> = test.hear().split(' ').map(|address| address.parse().unwrap()).collect();
    let peers: Vec<Peer> = addresses.iter().map(|address| endpoint.connect(address).unwrap()).collect();
    let size = peers.len();
    for round in 0..ROUNDS {
        // Ranks alternate between the nodes, so an odd distance crosses the network and an even one does not.
        let distance = 1 + round % (size - 1);
        let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
        let seed = |sender: usize| (round * size + sender) as u64;
        let outgoing = Fixed::filled(0, len, seed(rank));
        // SAFETY: `outgoing` is neither written nor dropped until the send has completed.
        unsafe { endpoint.raw().send(&peers[to], TAG, outgoing.as_ptr(), len, 0) }.unwrap();
        let message = endpoint.claim(&peers[from], TAG).unwrap();
        let mut incoming = Fixed::zeroed(1, message.status().len());
        assert_eq!(endpoint.recv_claimed(message, &mut incoming).unwrap().len(), len);
        endpoint.raw().wait_completion(None).unwrap().result.unwrap();
        payload::check(&incoming, seed(from));
        let best = if distance.is_multiple_of(2) { Transport::Shm } else { Transport::Tcp };
        assert_eq!(peers[to].route().unwrap().kind().transport(), Some(best));
    }
    endpoint.close().unwrap();
}

fn run(ranks: usize, len: usize) {
    let Some(bed) = Bed::new() else { return };
    let nodes = ["even", "odd"].map(|name| bed.node(name).start());
    let start = |rank: usize| nodes[rank % 2].spawn(format!("rank{rank}")).deadline(Duration::from_secs(600));
    let mut ranks: Vec<_> = (0..ranks).map(|rank| start(rank).run(exchange_objects)).collect();
    let addresses: Vec<_> = ranks.iter_mut().map(|rank| rank.hear()).collect();
    for (number, rank) in ranks.iter_mut().enumerate() {
        rank.say(number);
        rank.say(len);
        rank.say(addresses.join(" "));
    }
    for rank in ranks {
        rank.finish();
    }
}

#[test]
fn four_ranks_exchange_320_mb_ten_times() {
    run(4, 320_000_000);
}

#[test]
fn thirty_two_ranks_exchange_32_mb_ten_times() {
    run(32, 32_000_000);
}
