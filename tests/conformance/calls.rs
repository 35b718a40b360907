//! Calls: each has one ending, and one that is given up costs neither side anything for long.

use std::time::Duration;

use nearwire::{Config, Endpoint, ErrorKind, Filter, Handlers, Operation, Reply, Source};

use crate::{
    pair::{Side, fails, mentions},
    pattern,
    sizes::{LARGE, MIB},
    ways::scaled,
};

const SOON: Duration = Duration::from_millis(10);
/// Around each threshold: a slot, a whole frame, and the eager limits.
const SIZES: [usize; 9] = [0, 8, 33, 1024, 1025, 64 << 10, (64 << 10) + 1, MIB + 1, 5 * MIB];
const WINDOW: u64 = 1024;

/// Answers this many calls. Each gets the pattern of its method, of the length that its bytes give.
fn serve(end: &mut Endpoint, count: usize) {
    for _ in 0..count {
        let call = end.next_call().unwrap();
        let len = usize::from_le_bytes(call.payload[..].try_into().unwrap());
        end.reply(call.responder, pattern::make(call.method.into(), len)).unwrap();
    }
}

/// Makes progress until the endpoint keeps nothing, while the other side does the same.
#[track_caller]
fn await_rest(side: &mut Side<'_>) {
    side.await_state(|it| it.operations + it.messages_held + it.bytes_kept + it.calls_waiting == 0);
    side.meet();
}

#[test]
fn calls_and_replies_of_every_size_arrive_whole_and_pass_receives_by() {
    pair!(
        |side| {
            let everything = side.end.start_recv_vec(Source::Any, Filter::ANY);
            for (method, (len, back)) in (0..).zip(SIZES.into_iter().zip(SIZES.into_iter().rev())) {
                let reply = side.end.call(side.peer, method, &pattern::make(1, len)[..]).unwrap();
                pattern::check(method.into(), back, &reply);
            }
            side.end.cancel(everything);
            fails(side.end.wait(everything).unwrap().result, ErrorKind::Cancelled);
            await_rest(side);
        },
        |side| {
            for (method, (len, back)) in (0..).zip(SIZES.into_iter().zip(SIZES.into_iter().rev())) {
                let call = side.end.next_call().unwrap();
                assert_eq!((call.source, call.method, call.responder.expects_reply()), (side.peer, method, true));
                pattern::check(1, len, &call.payload);
                assert_eq!(side.end.try_probe(Source::Any, Filter::ANY).unwrap(), None);
                side.end.reply(call.responder, &pattern::make(method.into(), back)[..]).unwrap();
            }
            await_rest(side);
        },
    );
}

#[test]
fn ten_windows_of_calls_are_taken_in_order_and_answered_in_any() {
    pair!(
        |side| {
            let count = scaled(10 * WINDOW as usize) as u32;
            for method in 0..count {
                let len = if method % 500 == 0 { LARGE } else { 8 };
                let request = side.end.start_call(side.peer, method, pattern::make(method.into(), len));
                side.end.set_context(request, u64::from(method) + 7);
            }
            for _ in 0..count {
                let done = side.end.wait_any().unwrap();
                let method = done.result.unwrap().tag().bits();
                assert_eq!((done.operation, done.context), (Operation::Call, method + 7));
                assert_eq!(done.buffer, method.to_le_bytes());
            }
            await_rest(side);
        },
        |side| {
            let mut responders = Vec::new();
            for method in 0..scaled(10 * WINDOW as usize) as u64 {
                let call = side.end.next_call().unwrap();
                pattern::check(method, if method % 500 == 0 { LARGE } else { 8 }, &call.payload);
                responders.push((method, call.responder));
            }
            for (method, responder) in responders.into_iter().rev() {
                side.end.reply(responder, &method.to_le_bytes()).unwrap();
            }
            await_rest(side);
        },
    );
}

#[test]
fn a_long_run_of_blocking_calls_and_notifications_keeps_its_order() {
    pair!(
        |side| {
            for number in 0..scaled(5000) as u32 {
                match number % 3 {
                    0 => side.end.notify(side.peer, number, &number.to_le_bytes()).unwrap(),
                    _ => assert_eq!(
                        side.end.call(side.peer, number, &number.to_le_bytes()).unwrap(),
                        number.to_le_bytes()
                    ),
                }
            }
        },
        |side| {
            for number in 0..scaled(5000) as u32 {
                let call = side.end.next_call().unwrap();
                assert_eq!((call.method, call.responder.expects_reply()), (number, number % 3 != 0));
                side.end.reply(call.responder, &call.payload).unwrap();
            }
        },
    );
}

#[test]
fn an_error_a_missing_handler_and_a_dropped_call_each_reach_the_client() {
    pair!(
        |side| {
            let error = fails(side.end.call(side.peer, 1, ""), ErrorKind::Remote);
            assert_eq!((error.code(), error.peer()), (Some(404), Some(side.peer)));
            assert!(error.reason().is_some_and(|text| text.starts_with("no such key") && !text.contains('\x1b')));
            assert!(error.to_string().len() < 2000, "the server's text is cut");
            let error = fails(side.end.call(side.peer, 2, ""), ErrorKind::Remote);
            mentions(&error, &["method 2", "no handler"]);
            assert_eq!(error.code(), None);
            mentions(fails(side.end.call(side.peer, 3, ""), ErrorKind::Remote), &["method 3", "dropped"]);
            assert_eq!(side.end.call(side.peer, 4, "b").unwrap(), b"ab");
        },
        |side| {
            let handlers = Handlers::new()
                .on(1, |_: &mut Vec<u8>, _| Reply::error(404, format!("no such key\x1b[2J{}", "é".repeat(MIB))))
                .on(4, |text, call| {
                    text.extend(&call.payload);
                    (&*text).into()
                });
            let mut text = b"a".to_vec();
            for _ in 0..4 {
                let mut call = side.end.next_call().unwrap();
                if call.method == 3 {
                    std::thread::spawn(move || drop(call)).join().unwrap();
                } else {
                    let reply = handlers.run(&mut text, &mut call);
                    side.end.reply(call.responder, reply).unwrap();
                }
            }
        },
    );
}

#[test]
fn late_replies_of_every_size_are_dropped_and_free_both_sides() {
    pair!(
        |side| {
            for len in SIZES {
                let error = fails(side.end.within(SOON).call(side.peer, 1, &len.to_le_bytes()), ErrorKind::TimedOut);
                mentions(error, &["call of method 1", "second"]);
            }
            side.meet();
            pattern::check(2, 8, &side.end.call(side.peer, 2, &8_usize.to_le_bytes()).unwrap());
            await_rest(side);
        },
        |side| {
            side.meet_idle();
            serve(&mut side.end, SIZES.len() + 1);
            await_rest(side);
        },
    );
}

#[test]
fn a_reply_that_is_given_up_halfway_frees_both_sides_and_keeps_the_link() {
    pair!(
        |side| {
            let request = side.end.start_call(side.peer, 1, &(32 * MIB).to_le_bytes());
            side.await_state(|it| it.operations == 2);
            side.end.cancel(request);
            fails(side.end.test(request).unwrap().expect("a call ends at once").result, ErrorKind::Cancelled);
            side.meet();
            pattern::check(2, LARGE, &side.end.call(side.peer, 2, &LARGE.to_le_bytes()).unwrap());
            await_rest(side);
        },
        |side| {
            serve(&mut side.end, 1);
            side.meet();
            serve(&mut side.end, 1);
            await_rest(side);
        },
    );
}

#[test]
fn each_started_call_fails_at_its_own_deadline_with_no_wait_for_it() {
    pair!(
        |side| {
            let hour = Duration::from_secs(3600);
            // The shorter limit starts first, so that no delay between the two can swap their deadlines.
            let requests = [hour, SOON, 3 * SOON].map(|limit| side.end.within(limit).start_call(side.peer, 1, &[0; 8]));
            for request in [requests[1], requests[2]] {
                let done = side.end.wait_any().unwrap();
                assert_eq!(done.request, request);
                mentions(fails(done.result, ErrorKind::TimedOut), &["call of method 1"]);
            }
            side.meet();
            side.end.wait(requests[0]).unwrap().result.unwrap();
            await_rest(side);
        },
        |side| {
            side.meet();
            serve(&mut side.end, 3);
            await_rest(side);
        },
    );
}

#[test]
fn calls_that_nobody_takes_stay_within_their_bounds_and_hold_up_no_reply() {
    pair!(
        |side| {
            let small = (0..scaled(5 * WINDOW as usize).max(2 * WINDOW as usize)).map(|_| 8);
            for len in small.chain([MIB; 100]) {
                let request = side.end.start_call(side.peer, 1, vec![0; len]);
                side.end.progress();
                side.end.cancel(request);
                fails(side.end.wait(request).unwrap().result, ErrorKind::Cancelled);
                assert!(side.counters().bytes_kept <= 6 * MIB as u64);
            }
            serve(&mut side.end, 1);
            side.meet();
        },
        |side| {
            pattern::check(3, LARGE, &side.end.call(side.peer, 3, &LARGE.to_le_bytes()).unwrap());
            assert!((1..=WINDOW).contains(&side.counters().calls_waiting), "{:?}", side.counters());
            side.meet();
        },
    );
}

#[test]
fn long_calls_that_nobody_takes_stay_within_the_bound_on_both_sides() {
    pair!(
        |side| {
            (0..40).for_each(|seed| _ = side.end.start_call(side.peer, seed, pattern::make(seed.into(), MIB + 1)));
            side.serve_for(10 * SOON);
            assert!(side.counters().bytes_kept <= 6 * MIB as u64, "{:?}", side.counters());
            side.meet();
            crate::pair::all_succeed(&mut side.end, 40);
            await_rest(side);
        },
        |side| {
            side.meet();
            assert!(side.counters().bytes_kept <= 6 * MIB as u64, "{:?}", side.counters());
            for seed in 0..40 {
                let call = side.end.next_call().unwrap();
                pattern::check(seed, MIB + 1, &call.payload);
                side.end.reply(call.responder, "").unwrap();
            }
            await_rest(side);
        },
    );
}

#[test]
fn a_client_that_takes_no_replies_holds_up_nobody_else() {
    const CALLS: usize = 50;
    pair!(
        |side| {
            let mut healthy = Endpoint::open().unwrap();
            (0..CALLS).for_each(|_| _ = side.end.start_call(side.peer, 1, &(2 * MIB).to_le_bytes()));
            side.meet();
            // From here on, this side's first endpoint makes no call.
            let server = healthy.connect(&side.trade_idle("").parse().unwrap()).unwrap();
            (0..CALLS)
                .for_each(|_| pattern::check(2, 2 * MIB, &healthy.call(&server, 2, &(2 * MIB).to_le_bytes()).unwrap()));
            side.assert_route(&server);
            side.meet_idle();
            crate::pair::all_succeed(&mut side.end, CALLS);
            await_rest(side);
        },
        |side| {
            side.await_state(|it| it.calls_waiting == CALLS as u64);
            side.meet();
            side.trade_idle(side.end.address().clone());
            let (mut stalled, mut healthy) = (0, 0);
            while healthy < CALLS {
                let call = side.end.next_call().unwrap();
                *(if call.source == side.peer { &mut stalled } else { &mut healthy }) += 1;
                side.end.reply(call.responder, pattern::make(call.method.into(), 2 * MIB)).unwrap();
            }
            assert!(stalled <= 3 && side.counters().bytes_kept <= 7 * MIB as u64, "{stalled}: {:?}", side.counters());
            side.meet();
            serve(&mut side.end, CALLS - stalled);
            await_rest(side);
        },
    );
}

#[test]
fn a_call_or_a_reply_over_the_limit_fails_alone() {
    pair!(
        |side| {
            let (mut end, server) = side.fresh(|config| config.recv_limit(1000));
            for len in [2001, LARGE] {
                mentions(fails(end.call(&server, 1, vec![0; len]), ErrorKind::Declined), &["NEARWIRE_RECV_LIMIT"]);
            }
            for len in [1001, LARGE] {
                let error = fails(end.call(&server, 1, &len.to_le_bytes()), ErrorKind::TooLarge);
                assert_eq!(error.status().map(|status| status.len()), Some(len));
            }
            pattern::check(1, 1000, &end.call(&server, 1, &1000_usize.to_le_bytes()).unwrap());
            side.assert_route(&server);
        },
        |side| {
            let (mut end, _) = side.fresh(|config| config.recv_limit(2000));
            serve(&mut end, 3);
        },
    );
}

#[test]
fn notifications_outlive_their_sender_and_a_close_sees_them_all_out() {
    pair!(
        |side| {
            let (mut end, server) = side.fresh(|config| config);
            for method in 0..3 * WINDOW as u32 {
                end.start_notify(&server, method, pattern::make(1, if method % 1000 == 0 { LARGE } else { 8 }));
            }
            end.close().unwrap();
            side.meet();
        },
        |side| {
            let (mut end, client) = side.fresh(|config| config);
            for method in 0..3 * WINDOW as u32 {
                if method == 3 * WINDOW as u32 - 10 {
                    end.until(None).wait_for(|_| client.ending().map(drop)).unwrap();
                }
                let call = end.next_call().unwrap();
                assert_eq!(call.method, method);
                pattern::check(1, if method % 1000 == 0 { LARGE } else { 8 }, &call.payload);
            }
            side.meet();
        },
    );
}

#[test]
fn a_peers_end_fails_its_calls_and_makes_replies_to_it_harmless() {
    pair!(
        |side| {
            let (mut end, server) = side.fresh(|config| config);
            let requests = [8, LARGE].map(|len| end.start_call(&server, 1, vec![0; len]));
            for request in requests {
                assert_eq!(fails(end.wait(request).unwrap().result, ErrorKind::Disconnected).reason(), Some("enough"));
            }
            fails(end.call(&server, 1, ""), ErrorKind::Disconnected);
            assert_eq!(end.snapshot().bytes_kept + end.snapshot().operations, 0);
            side.meet();
        },
        |side| {
            let (mut end, client) = side.fresh(|config| config);
            let call = end.next_call().unwrap();
            end.until(None).wait_for(|_| (client.counters().calls_waiting == 1).then_some(())).unwrap();
            end.disconnect(&client, "enough").unwrap();
            end.reply(call.responder, vec![0; LARGE]).unwrap();
            assert!(end.try_next_call().is_none());
            let state = end.snapshot();
            assert_eq!(state.bytes_kept + state.operations + state.calls_waiting + state.messages_held, 0);
            side.meet();
        },
    );
}

#[test]
fn calls_that_wait_when_their_server_closes_fail_as_closed() {
    // The server has no room to fetch all of the long ones.
    const LENGTHS: [usize; 4] = [8, MIB, MIB, MIB];
    pair!(
        |side| {
            let (mut end, server) = side.fresh(|config| config);
            for request in LENGTHS.map(|len| end.start_call(&server, 1, vec![0; len])) {
                fails(end.wait(request).unwrap().result, ErrorKind::Closed);
            }
            side.meet();
        },
        |side| {
            let (mut end, client) = side.fresh(|config| config.budget(MIB));
            end.until(None).wait_for(|_| (client.counters().calls_waiting == 4).then_some(())).unwrap();
            end.close().unwrap();
            side.meet();
        },
    );
}

#[test]
fn a_responder_serves_only_its_own_endpoint() {
    let open = || Endpoint::with_config(Config::new().interfaces(["lo"])).unwrap();
    let (mut end, mut other) = (open(), open());
    let me = end.connect(&end.address().clone()).unwrap();
    let request = end.start_call(&me, 1, "");
    let call = end.within(crate::ways::patience()).next_call().unwrap();
    fails(other.reply(call.responder, ""), ErrorKind::InvalidInput);
    fails(end.within(crate::ways::patience()).wait(request).unwrap().result, ErrorKind::Remote);
    let stranger = other.start_call(&me, 1, "");
    let done = other.wait(stranger).unwrap();
    assert_eq!((done.operation, done.result.unwrap_err().kind()), (Operation::Call, ErrorKind::InvalidInput));
}

#[test]
fn threads_call_and_serve_through_shared_endpoints() {
    const THREADS: u32 = 4;
    pair!(
        |side| {
            let (end, server) = side.fresh(|config| config);
            let (end, server) = (nearwire::SharedEndpoint::new(end), &server);
            std::thread::scope(|threads| {
                for (method, end) in (0..THREADS).map(|method| (method, &end)) {
                    threads.spawn(move || {
                        for len in (0..scaled(200)).map(|round| SIZES[round % 7]) {
                            pattern::check(method.into(), len, &end.call(server, method, &len.to_le_bytes()).unwrap());
                        }
                    });
                }
            });
            side.assert_route(server);
        },
        |side| {
            let end = nearwire::SharedEndpoint::new(side.fresh(|config| config).0);
            std::thread::scope(|threads| {
                for _ in 0..THREADS {
                    threads.spawn(|| {
                        for _ in 0..scaled(200) {
                            let call = end.next_call().unwrap();
                            let len = usize::from_le_bytes(call.payload[..].try_into().unwrap());
                            end.reply(call.responder, pattern::make(call.method.into(), len)).unwrap();
                        }
                    });
                }
            });
        },
    );
}
