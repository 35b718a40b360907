//! A rank that sends, closes and exits at once loses nothing, and is not taken for dead.

use nearwire::{ErrorKind::Closed, RouteKind};
use nearwire_testbed::Bed;

use crate::actor::{Actor, LOCAL_ROUTES};

/// `pieces` make 1 MiB. Small ones complete while they are still in the sender's socket, and a reset would drop them.
fn send_close_and_exit([mut leaver, mut stayer]: [Actor; 2], pieces: usize) {
    let len = (1 << 20) / pieces;
    stayer.does("send a 5 100");
    for _ in 0..pieces {
        leaver.say(format_args!("send b 9 {len}"));
    }
    leaver.say("close");
    for _ in 0..pieces {
        // More that the leaver will never read. It may have closed by now.
        let sent = stayer.tries("send a 5 8");
        assert!(sent.as_ref().err().is_none_or(|error| error.starts_with("Closed")), "{sent:?}");
        stayer.does(format_args!("recv a 9 {len}"));
    }
    stayer.fails("recv a 9 8", Closed);
    for _ in 0..=pieces {
        leaver.done();
    }
    assert_eq!([leaver.process.finish(), stayer.output()], ["", ""]);
}

#[test]
fn nothing_is_lost_on_one_node() {
    for route in LOCAL_ROUTES {
        for pieces in [1, 4, 64] {
            send_close_and_exit(Actor::pair(route), pieces);
        }
    }
}

#[test]
fn nothing_is_lost_across_a_lossy_link() {
    let Some(bed) = Bed::new() else { return };
    let [near, far] = ["near", "far"].map(|name| bed.node(name).start());
    for pieces in [1, 4, 64] {
        let [mut a, mut b] = [near.spawn("a"), far.spawn("b")].map(Actor::start);
        a.connect(&mut b, RouteKind::Tcp);
        far.lose(3);
        send_close_and_exit([a, b], pieces);
        far.heal();
    }
}
