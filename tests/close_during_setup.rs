//! An endpoint that closes while a peer is connecting has closed or refuses. It has not died.

use nearwire::{Endpoint, ErrorKind, Filter};
use nearwire_testbed::{DEADLINE, Spawn};

#[test]
fn a_close_at_any_step_of_crossed_dials_is_no_death() {
    // On one core, each yield lets the handshake go a step further, and each write may hand the core to its reader.
    let rank = Spawn::new("both sides").cores(1).run(|_| {
        for round in 0..600 {
            let [mut stayer, mut leaver] = [(); 2].map(|()| Endpoint::open().unwrap());
            let (to_leaver, to_stayer) = (stayer.connect(leaver.address()), leaver.connect(stayer.address()));
            let receive = stayer.start_recv_vec(&to_leaver.unwrap(), Filter::ANY);
            leaver.start_recv_vec(&to_stayer.unwrap(), Filter::ANY);
            (0..round % 6).for_each(|_| std::thread::yield_now());
            leaver.close().unwrap();
            let ending = stayer.within(DEADLINE).wait(receive).unwrap().result.unwrap_err();
            assert!(matches!(ending.kind(), ErrorKind::Closed | ErrorKind::Refused), "round {round}: {ending:?}");
        }
    });
    rank.finish();
}
