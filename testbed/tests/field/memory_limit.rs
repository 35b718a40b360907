//! A message that does not fit the receiver's cgroup: an error on both sides, and nobody is killed.

use nearwire::{Endpoint, ErrorKind, Source};
use nearwire_testbed::{Cgroup, Spawn, Test};

use crate::actor::{LOCAL_ROUTES, assert_mentions};

const MIB: usize = 1 << 20;
const LIMIT: usize = 128 * MIB;
/// Each fits alone, and four do not fit together.
const SHARE: usize = 40 * MIB;

fn receiver(test: &mut Test) {
    let mut endpoint = Endpoint::open().unwrap();
    test.say(endpoint.address());
    let error = endpoint.recv_vec(Source::Any, 1).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::System);
    assert_mentions(&error.to_string(), &["cannot allocate", "cgroup"]);
    test.say(format_args!("{:?}", endpoint.peer(error.peer().unwrap()).unwrap().route().unwrap().kind()));

    let requests = [(); 4].map(|()| endpoint.start_recv_vec(Source::Any, 2));
    let done = requests.map(|request| endpoint.wait(request).unwrap());
    test.say(done.iter().filter(|done| done.result.is_ok()).count());
    drop(done);

    let call = endpoint.next_call().unwrap();
    assert_eq!(call.payload.len(), SHARE);
    endpoint.reply(call.responder, "").unwrap();
}

fn sender(test: &mut Test) {
    let mut endpoint = Endpoint::open().unwrap();
    let peer = endpoint.connect(&test.read()).unwrap();
    let error = endpoint.send(&peer, 1, &vec![0; 8 * LIMIT]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Declined);
    assert_mentions(&error.to_string(), &["no memory"]);

    let requests = [(); 4].map(|()| endpoint.start_send(&peer, 2, vec![0; SHARE]));
    test.say(requests.into_iter().filter(|&request| endpoint.wait(request).unwrap().result.is_ok()).count());

    test.expect("call");
    assert_eq!(endpoint.call(&peer, 1, vec![0; 8 * LIMIT]).unwrap_err().kind(), ErrorKind::Declined);
    endpoint.call(&peer, 1, vec![0; SHARE]).unwrap();
}

#[test]
fn messages_and_calls_beyond_the_cgroups_limit_fail_on_both_sides() {
    for (routes, kind) in LOCAL_ROUTES {
        let Some(cgroup) = Cgroup::memory(LIMIT as u64) else { return };
        let spawn = |name| Spawn::new(name).env("NEARWIRE_ROUTES", routes);
        let (mut receiver, mut sender) = (spawn("receiver").cgroup(&cgroup).run(receiver), spawn("sender").run(sender));
        sender.say(receiver.hear());
        receiver.expect(&format!("{kind:?}"));
        let (received, sent): (usize, usize) = (receiver.read(), sender.read());
        assert!(received == sent && (1..4).contains(&sent), "{sent} were sent and {received} received");
        sender.say("call");
        sender.finish();
        receiver.finish();
    }
}
