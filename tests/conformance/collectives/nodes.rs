//! Groups that span test nodes, with shared memory within each and TCP between them.

use nearwire::Reduction;
use nearwire_testbed::{Bed, Node, Test};

use super::{
    crew::{Crew, Rank},
    results::{check_long, check_short},
};
use crate::ways::Way;

/// Runs ranks on two nodes. `places` has each one's.
fn on_two_nodes(places: &[usize], body: fn(&mut Test), conduct: impl FnOnce(Crew, &[Node; 2])) {
    let is_chosen = Way::chosen().iter().any(|way| way.name == "tcp");
    let Some(bed) = is_chosen.then(Bed::new).flatten() else { return };
    let nodes = ["left", "right"].map(|name| bed.node(name).start());
    let spawns = places.iter().enumerate().map(|(rank, &place)| nodes[place].spawn(format!("rank{rank}")));
    conduct(Crew::start(spawns, body), &nodes);
}

#[test]
fn collectives_match_the_reference_however_ranks_lie_on_two_nodes() {
    fn check(rank: &mut Rank<'_>) {
        check_short(rank, 11);
        check_long(rank, &[2, 3, 4, 5, 6, 7, 8, 9], &[64 << 10]);
        check_long(rank, &[5], &[1 << 20]);
        check_long(rank, &[3], &[4 << 20]);
    }
    on_two_nodes(&[0, 1, 1, 0, 1, 0, 0, 0, 1], |test| Rank::play(test, check), |crew, _| crew.finish());
}

#[test]
fn a_nodes_data_crosses_the_network_about_once() {
    const LEN: usize = 3 << 20;
    fn play(rank: &mut Rank<'_>) {
        let mut numbers = vec![1_u64; LEN / 8];
        rank.end.collective(rank.all.barrier()).unwrap();
        rank.meet();
        rank.end.collective(rank.all.allreduce(&mut numbers, Reduction::Sum)).unwrap();
        rank.meet();
        rank.end.collective(rank.all.allgather(&mut numbers)).unwrap();
        rank.meet();
        rank.end.collective(rank.all.reduce_scatter(&mut numbers, Reduction::Max)).unwrap();
        rank.meet();
        rank.end.collective(rank.all.broadcast(&mut numbers, 4)).unwrap();
        rank.meet();
        rank.end.collective(rank.all.reduce(&mut numbers, Reduction::Max, 3)).unwrap();
        rank.meet();
    }
    let conduct = |mut crew: Crew, nodes: &[Node; 2]| {
        let mut before = 0;
        for least in [0, LEN, LEN / 2, LEN / 2, LEN, LEN] {
            crew.hear_all();
            let sent = nodes[0].bytes_sent("eth0") as usize;
            let crossed = sent - std::mem::replace(&mut before, sent);
            assert!((least..least + LEN / 8).contains(&crossed), "{crossed} bytes crossed, where {least} must");
            crew.say_to_all("go on");
        }
        crew.finish();
    };
    on_two_nodes(&[0, 1, 0, 1, 0, 1], |test| Rank::play(test, play), conduct);
}
