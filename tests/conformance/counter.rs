//! Many processes that add to one counter, each by its own route.

use nearwire::{Address, AtomicOp, Endpoint, RegionRoute, Source, Target};
use nearwire_testbed::Spawn;

use crate::ways::{Way, patience, scaled};

const ADDERS: usize = 8;

#[test]
fn eight_processes_on_mixed_routes_lose_no_increment() {
    let owner = Spawn::new("owner").deadline(patience()).env("NEARWIRE_ROUTES", "shm,rdma,tcp");
    let mut owner = owner.run(|test| {
        let (mut end, each): (_, usize) = (Endpoint::open().unwrap(), test.read());
        let region = end.create_region(16).unwrap();
        test.say(end.address());
        test.say(region.key());
        let (mut tickets, mut own) = (Vec::new(), 0);
        while tickets.len() < ADDERS * each {
            region.view().fetch_atomic(8, AtomicOp::Add, 1.0_f64).unwrap();
            own += 1;
            if let Some(message) = end.try_claim(Source::Any, 0).unwrap() {
                let (bytes, _) = end.recv_claimed_vec(message).unwrap();
                tickets.extend(bytes.as_chunks().0.iter().map(|&ticket| u64::from_le_bytes(ticket)));
            }
            std::thread::yield_now();
        }
        tickets.sort_unstable();
        assert!(tickets.into_iter().eq(0..(ADDERS * each) as u64));
        assert_eq!(region.view().load::<f64>(8).unwrap(), (ADDERS * each + own) as f64);
    });
    owner.say(scaled(1000));
    let (address, key) = (owner.hear(), owner.hear());
    // Mappings and TCP take part whatever was chosen. A checksum on one side would be on for that link alone, but
    // encryption would have to be on for all.
    let chosen = Way::chosen().into_iter().filter(|way| way.name != "tcp-encrypted");
    let ways = [Way::named("shm"), Way::named("tcp")].into_iter().chain(chosen).cycle();
    let mut adders: Vec<_> = ways.take(ADDERS).map(|way| way.spawn("adder").run(add)).collect();
    for adder in &mut adders {
        adder.say(&address);
        adder.say(&key);
        adder.expect("ready");
    }
    adders.iter_mut().for_each(|adder| adder.say("go"));
    adders.into_iter().chain([owner]).for_each(|rank| drop(rank.finish()));
}

fn add(test: &mut nearwire_testbed::Test) {
    let (mut end, way) = (Endpoint::open().unwrap(), Way::of_this_rank());
    let (owner, key) = (end.connect(&test.read::<Address>()).unwrap(), test.read());
    let remote = end.open_region(&owner, key).unwrap();
    assert_eq!(owner.route().unwrap().kind().transport(), way.kind.transport());
    assert_eq!(remote.route() == RegionRoute::Mapped, way.kind.transport() == Some(nearwire::Transport::Shm));
    test.say("ready");
    test.hear();
    let mut tickets = Vec::new();
    for round in 0..scaled(1000) {
        tickets.extend(end.fetch_atomic(remote.at(0), AtomicOp::Add, 1_u64).unwrap().to_le_bytes());
        end.atomic_deferred(Target::new(&owner, key, 8), AtomicOp::Add, &[1.0_f64]).unwrap();
        // So that those with a mapping are still at work when the others are.
        if round % 8 == 0 {
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
    }
    end.flush(&owner).unwrap();
    end.send(&owner, 0, &tickets).unwrap();
}
