//! Others clean up /dev/shm, or share it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use nearwire::RouteKind;
use nearwire_testbed::{Bed, DEADLINE};

use crate::actor::Actor;

#[test]
fn links_live_and_form_while_shm_is_wiped_in_a_loop() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("node").start();
    let neighbour = bed.node("neighbour").shm_of(&node).start();
    let [mut server, mut early] = [node.spawn("server"), neighbour.spawn("early")].map(Actor::start);
    early.connect(&mut server, RouteKind::ShmFile);
    let (finished, start) = (AtomicBool::new(false), Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !finished.load(Relaxed) && start.elapsed() < DEADLINE {
                node.wipe_shm();
            }
        });
        for _ in 0..10 {
            Actor::start(node.spawn("local")).connect(&mut server, RouteKind::ShmFile);
            // This link needs a name for a moment, so the wiper may send it to the network.
            let mut late = Actor::start(neighbour.spawn("late"));
            late.learn(&server);
            late.does("send server 1 8");
            server.does("recv any 1 8");
            late.exchange(&mut server);
            early.exchange(&mut server);
        }
        finished.store(true, Relaxed);
    });
}

#[test]
fn two_jobs_with_one_key_keep_apart_and_outlive_each_other() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("node").start();
    let start =
        |name, port: &str| Actor::start(node.spawn(name).env("NEARWIRE_KEY", "one key").env("NEARWIRE_PORT", port));
    let join = |server: &mut Actor, port| {
        let mut client = start("client", "");
        client.does(format_args!("dial server localhost:{port}"));
        client.greet(server, RouteKind::ShmFile);
        client
    };
    let [mut first, mut second] = ["7000", "7001"].map(|port| start("server", port));
    let (mut first_client, mut second_client) = (join(&mut first, 7000), join(&mut second, 7001));
    first.does("close");
    first_client.kill();
    second_client.exchange(&mut second);
    join(&mut second, 7001);

    let clash = Actor::try_start(node.spawn("server").env("NEARWIRE_KEY", "one key").env("NEARWIRE_PORT", "7001"));
    crate::actor::assert_mentions(&clash.err().unwrap(), &["7001", "in use"]);
}
