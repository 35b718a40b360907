//! One wait for requests, calls, messages and peers.

use nearwire::{ErrorKind, Event, Filter, Next, Operation, Target};

use crate::{pair::fails, sizes::LARGE};

#[test]
fn a_peers_calls_and_messages_come_between_its_arrival_and_its_ending() {
    pair!(
        |side| {
            let (mut end, server) = side.fresh(|config| config);
            (0..3).for_each(|method| end.notify(&server, method, "").unwrap());
            end.send(&server, 9, b"").unwrap();
            end.close().unwrap();
        },
        |side| {
            let (mut end, client) = side.fresh(|config| config);
            end.until(None).wait_for(|_| client.ending().map(drop)).unwrap();
            side.assert_route(&client);
            let mut seen = Vec::new();
            while let Some(next) = end.try_wait_next(Filter::ANY) {
                seen.push(match next {
                    Next::Event(Event::Arrived(_)) => "arrived".to_owned(),
                    Next::Call(call) => format!("call {}", call.method),
                    Next::Event(Event::Message(status)) => {
                        format!("{} message", end.discard(status.source(), status.tag()).unwrap())
                    }
                    Next::Event(Event::Ended(_)) => "ended".to_owned(),
                    other => panic!("{other:?}"),
                });
            }
            assert_eq!(seen, ["arrived", "call 0", "call 1", "call 2", "1 message", "ended"]);
        },
    );
}

#[test]
fn requests_calls_and_messages_take_turns() {
    pair!(
        |side| {
            side.give(1, 8);
            (0..10).for_each(|method| side.end.notify(side.peer, method, "").unwrap());
            side.meet();
        },
        |side| {
            assert!(matches!(side.end.wait_next(None).unwrap(), Next::Event(Event::Arrived(_))));
            side.await_state(|it| it.calls_waiting == 10);
            for _ in 0..10 {
                let request = side.end.start_recv_vec(side.peer, 2);
                side.end.cancel(request);
            }
            let mut counts = [0; 3];
            for _ in 0..9 {
                match side.end.wait_next(Filter::ANY).unwrap() {
                    Next::Finished(_) => counts[0] += 1,
                    Next::Call(_) => counts[1] += 1,
                    _ => counts[2] += 1,
                }
            }
            assert_eq!(counts, [3; 3]);
            side.meet();
        },
    );
}

#[test]
fn a_completion_says_what_it_was_and_carries_its_word() {
    pair!(
        |side| {
            let (end, peer) = (&mut side.end, side.peer);
            let started = [
                (Operation::Send, end.start_send(peer, 1, vec![0; 8])),
                (Operation::Send, end.start_send(peer, 1, vec![0; LARGE])),
                (Operation::Receive, end.start_recv_vec(peer, 2)),
                (Operation::Call, end.start_call(peer, 3, "")),
                (Operation::Access, end.start_get(Target::new(peer, 4, 0), vec![0; 8])),
            ];
            (0..).zip(started).for_each(|(word, (_, request))| end.set_context(request, u64::MAX - word));
            let mut left = started.len();
            while left > 0 {
                if let Next::Finished(done) = end.wait_next(None).unwrap() {
                    assert_eq!((done.operation, done.request), started[(u64::MAX - done.context) as usize]);
                    assert_eq!(done.result.is_ok(), done.operation != Operation::Access);
                    left -= 1;
                }
            }
            fails(end.within(std::time::Duration::from_millis(5)).wait_next(None), ErrorKind::TimedOut);
        },
        |side| {
            [8, LARGE].into_iter().for_each(|len| assert_eq!(side.end.recv_vec(side.peer, 1).unwrap().0.len(), len));
            side.give(2, 8);
            let call = side.end.next_call().unwrap();
            side.end.reply(call.responder, "").unwrap();
        },
    );
}
