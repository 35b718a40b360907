//! Two sessions that send each other a frame of every kind, over links that are cut at every byte.

mod link;
mod world;

use fastrand::Rng;

use self::world::{Cuts, World};
use super::runner::{Log, simulate};

const SITUATIONS: &[&str] = &[
    "a full window blocked a frame",
    "a long frame was copied in pieces",
    "a payload was lent",
    "a payload went on as a rest",
    "a replay was cut",
    "a rest was cut",
    "only one side took up a link",
    "the peer had all of a frame that was still blocked",
];

/// Whether the first link is lossy, and the later ones.
const KINDS: [[bool; 2]; 4] = [[true, true], [false, true], [true, false], [false, false]];

#[test]
fn a_link_is_cut_at_every_byte_of_every_kind_of_frame() {
    for (seed, (kinds, cut)) in
        (0..).zip(KINDS.into_iter().flat_map(|it| (0..world::stream_len()).map(move |cut| (it, cut))))
    {
        let cuts = Cuts { links: vec![cut], replays: Vec::new() };
        assert_eq!(World::new(seed, kinds, cuts, Log::default()).play(), (1, 0), "{kinds:?}, byte {cut}");
    }
}

#[test]
fn a_replay_is_cut_at_every_byte() {
    for (seed, kinds) in (0..).zip([[false, true], [true, false]]) {
        // Nothing arrives on the first link, so the replay is all that the window has let through.
        let is_cut =
            |cut| World::new(seed, kinds, Cuts { links: vec![0], replays: vec![cut] }, Log::default()).play() == (1, 1);
        let len = (0..).take_while(|&cut| is_cut(cut)).count();
        assert!(len > 2000, "{kinds:?}: the replay has only {len} bytes");
    }
}

#[test]
fn frames_arrive_once_and_in_order_whatever_is_cut() {
    simulate("sessions", 0..3000, SITUATIONS, |seed, log| {
        let mut rng = Rng::with_seed(seed);
        let [links, replays] = [2500, 1500].map(|most| Vec::from_iter((0..rng.usize(..12)).map(|_| rng.usize(..most))));
        World::new(seed, [rng.bool(), rng.bool()], Cuts { links, replays }, log).play();
    });
}
