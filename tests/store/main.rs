//! The embedding store of `examples/`, while its servers are paused and restarted and its clients misbehave.
//!
//! Each step waits for a state, and none for a time. A call is only expected to time out while its server is stopped.

mod client;
mod cluster;
#[allow(dead_code)]
#[path = "../../examples/embedding_store.rs"]
mod store;

use nearwire::{ErrorKind, Transport};
use nearwire_testbed::{Process, Signal, eventually};

use crate::{
    client::{LONGEST, SIZES},
    cluster::{Cluster, snapshot},
};

/// What a client's replies may take at its server before its calls are withheld, with the default budget.
const REPLIES_A_CLIENT: u64 = 4 << 20;

#[test]
fn the_store_outlives_trouble_on_shared_memory() {
    outlive_trouble(Transport::Shm);
}

#[test]
fn the_store_outlives_trouble_on_tcp() {
    outlive_trouble(Transport::Tcp);
}

fn outlive_trouble(route: Transport) {
    let mut cluster = Cluster::start(route);
    // It lives through everything, so its memory must come back too.
    let mut fickle = cluster.client("fickle");
    fickle.ask("check");
    let levels = cluster.levels(&fickle);

    for shard in 0..2 {
        let stalled = stall_two_clients(&mut cluster, shard);
        fickle.ask(format!("abandon {shard}"));
        crash_at_every_size(&cluster, shard);
        cluster.check_healthy_clients();

        cluster.servers[shard].stop();
        fickle.ask(format!("time-out {shard}"));
        cluster.check_other_shard(shard);
        cluster.servers[shard].resume();
        fickle.ask("check");

        let [mut killed, mut woken] = stalled;
        killed.kill();
        woken.ask("wake");
        woken.ask("close");
        woken.finish();
        cluster.check_healthy_clients();
        cluster.await_levels(&fickle, &levels);

        fickle.ask(format!("stall {shard}"));
        cluster.servers[shard].kill();
        fickle.ask("mourn");
        fickle.ask(format!("dial-in-vain {shard}"));
        cluster.check_other_shard(shard);
        cluster.restart(shard);
        fickle.ask("check");
        cluster.check_healthy_clients();
        cluster.await_levels(&fickle, &levels);
    }
}

/// Each stops reading in the middle of its longest reply, with more calls behind that.
fn stall_two_clients(cluster: &mut Cluster, shard: usize) -> [Process; 2] {
    let stalled = [(); 2].map(|()| {
        let mut client = cluster.client("stalled");
        client.ask(format!("stall {shard}"));
        client
    });
    cluster.check_healthy_clients();
    for client in &stalled {
        let counters = || {
            let mut peers = snapshot(&cluster.servers[shard]).peers.into_iter();
            peers.find(|peer| peer.pid == Some(client.pid())).expect("the server knows the client").counters
        };
        eventually("the server withholds the stalled client's calls", || counters().calls_waiting > 0);
        let kept = counters().bytes_kept;
        assert!((LONGEST as u64..LONGEST as u64 + REPLIES_A_CLIENT).contains(&kept), "{kept} bytes are kept for it");
    }
    stalled
}

fn crash_at_every_size(cluster: &Cluster, shard: usize) {
    for len in SIZES {
        let mut client = cluster.client("doomed");
        client.say(format!("crash {shard} {len}"));
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&client.wait()), Some(Signal::SIGKILL as i32));
    }
}

#[test]
fn bad_calls_get_errors_and_a_bad_client_is_removed() {
    let mut cluster = Cluster::start(Transport::Shm);
    cluster.client("mistaken").ask("make-mistakes");
    cluster.check_healthy_clients();
    let server = snapshot(&cluster.servers[0]);
    let endings: Vec<_> = server.peers.iter().filter_map(|peer| Some(peer.ending.as_ref()?.kind())).collect();
    assert_eq!((endings[0], server.messages_held), (ErrorKind::Disconnected, 0));
}
