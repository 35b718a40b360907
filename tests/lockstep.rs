//! Two endpoints in one process, stepped by hand through orders of events that two processes meet only by chance.

use std::{collections::HashSet, thread, time::Duration};

use nearwire::{Config, Endpoint, ErrorKind, Filter, Peer, Source, Transport};

const DEADLINE: Duration = Duration::from_secs(60);

fn pair(transport: Transport) -> [(Endpoint, Peer); 2] {
    let open = || Endpoint::with_config(Config::new().interfaces(["lo"]).routes([transport])).unwrap();
    let (a, b) = (open(), open());
    let (of_a, of_b) = (a.address().clone(), b.address().clone());
    [(a, of_b), (b, of_a)].map(|(mut endpoint, address)| {
        let peer = endpoint.connect(&address).unwrap();
        assert_eq!(endpoint.within(DEADLINE).establish(&peer).unwrap().kind().transport(), Some(transport));
        (endpoint, peer)
    })
}

#[test]
fn a_close_that_runs_late_succeeds_only_if_everything_arrives() {
    const COUNT: usize = 300;
    let [(mut sender, to_receiver), (mut receiver, to_sender)] = pair(Transport::Shm);
    for _ in 0..COUNT {
        sender.start_send(&to_receiver, 1, vec![0; 8]);
    }
    let closing = thread::spawn(move || sender.close_within(Duration::from_millis(10)));
    thread::sleep(Duration::from_millis(60));
    let received = (0..COUNT).take_while(|_| receiver.within(DEADLINE).recv_vec(&to_sender, 1).is_ok()).count();
    let closed = closing.join().unwrap();
    assert!(closed.is_err() || received == COUNT, "close succeeded, and {received} of {COUNT} arrived");
}

#[test]
fn blocking_sends_within_the_budget_never_wait_for_their_receive() {
    for (transport, len) in [(Transport::Shm, 16 << 10), (Transport::Tcp, 1 << 10), (Transport::Tcp, 64 << 10)] {
        let [(mut sender, to_receiver), (mut receiver, to_sender)] = pair(transport);
        let receiving = thread::spawn(move || receiver.within(DEADLINE).recv_vec(&to_sender, 2).map(|_| receiver));
        for _ in 0..(16 << 20) / len {
            sender.within(DEADLINE).send(&to_receiver, 1, &vec![0; len]).unwrap();
        }
        sender.within(DEADLINE).send(&to_receiver, 2, &[]).unwrap();
        assert_eq!(receiving.join().unwrap().unwrap().snapshot().bytes_held, 16 << 20);
    }
}

#[test]
fn a_send_that_is_pulled_in_mid_frame_succeeds_though_its_receiver_closes() {
    let [(mut sender, to_receiver), (mut receiver, to_sender)] = pair(Transport::Shm);
    let payload = vec![7; 8 << 20];
    let send = sender.start_send(&to_receiver, 1, payload.clone());
    let receive = receiver.start_recv_vec(&to_sender, 1);
    receiver.progress();
    sender.progress();
    assert!(receiver.within(DEADLINE).wait(receive).unwrap().buffer == payload);
    assert!(to_sender.counters().bytes_pulled > 0);
    receiver.close().unwrap();
    sender.within(DEADLINE).wait(send).unwrap().result.unwrap();
}

#[test]
fn a_dial_to_a_known_identity_still_checks_the_key() {
    let open = |key: &str| Endpoint::with_config(Config::new().interfaces(["lo"]).port(0).key(key)).unwrap();
    let (server, mut client) = (open("one key"), open("another key"));
    let by_address = client.connect(server.address()).unwrap();
    client.within(DEADLINE).establish(&by_address).unwrap();
    let error = client.within(DEADLINE).connect_to(&format!("127.0.0.1:{}", server.address().port())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused, "{error}");
}

#[test]
fn senders_that_flood_one_receiver_take_turns() {
    const EACH: usize = 20;
    let open = || Endpoint::with_config(Config::new().interfaces(["lo"])).unwrap();
    let (mut receiver, mut senders) = (open(), [(); 3].map(|()| open()));
    let mut to_receiver = Vec::new();
    for sender in &mut senders {
        to_receiver.push(sender.connect(receiver.address()).unwrap());
        sender.within(DEADLINE).send(to_receiver.last().unwrap(), 0, &[]).unwrap();
        receiver.within(DEADLINE).recv(Source::Any, 0, &mut []).unwrap();
    }
    for (sender, peer) in senders.iter_mut().zip(&to_receiver) {
        (0..EACH).for_each(|_| sender.within(DEADLINE).send(peer, 1, &[]).unwrap());
    }
    let mut next = || receiver.within(DEADLINE).recv(Source::Any, 1, &mut []).unwrap().source();
    for _ in 0..EACH {
        assert_eq!(HashSet::from([next(), next(), next()]).len(), 3);
    }
}

#[test]
fn a_slow_receiver_with_a_busy_peer_soon_hears_a_quiet_one() {
    const BACKLOG: usize = 200;
    let open = |route| Endpoint::with_config(Config::new().interfaces(["lo"]).routes([route])).unwrap();
    let mut receiver = Endpoint::with_config(Config::new().interfaces(["lo"])).unwrap();
    let [(mut busy, from_busy), (mut quiet, from_quiet)] = [Transport::Shm, Transport::Tcp].map(|route| {
        let mut sender = open(route);
        let peer = sender.connect(receiver.address()).unwrap();
        sender.within(DEADLINE).send(&peer, 0, &[]).unwrap();
        receiver.within(DEADLINE).recv(Source::Any, 0, &mut []).unwrap();
        (sender, peer)
    });
    // Long enough for the receiver to stop polling the socket.
    receiver.within(Duration::from_millis(50)).probe(Source::Any, 0).unwrap_err();
    busy.within(DEADLINE).send(&from_busy, 0, &[]).unwrap();
    receiver.within(DEADLINE).recv(Source::Any, 0, &mut []).unwrap();
    quiet.within(DEADLINE).send(&from_quiet, 2, &[]).unwrap();
    let is_heard = (0..BACKLOG).any(|_| {
        busy.within(DEADLINE).send(&from_busy, 1, &[]).unwrap();
        thread::sleep(Duration::from_millis(1));
        receiver.within(DEADLINE).recv(Source::Any, Filter::ANY, &mut []).unwrap().tag().bits() == 2
    });
    assert!(is_heard);
}
