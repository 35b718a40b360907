//! Requests, scopes, raw calls and `try_send`.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr,
    time::Duration,
};

use nearwire::{
    Endpoint, ErrorKind, Filter, Source, Target,
    raw::{Part, Posted},
};

use crate::{
    pair::{Side, fails, mentions},
    pattern,
    sizes::{KINDS, LARGE},
    ways::scaled,
};

#[test]
fn each_request_ends_once_and_gives_its_buffer_back() {
    fn exchange(side: &mut Side<'_>) {
        let mut open = HashMap::new();
        for (tag, len) in (0..).zip(KINDS) {
            let bytes = pattern::make(tag, len);
            let place = bytes.as_ptr();
            open.insert(side.end.start_send(side.peer, tag, bytes), (tag, len, place));
            let room = vec![0; len];
            let place = room.as_ptr();
            open.insert(side.end.start_recv(side.peer, tag, room), (tag, len, place));
        }
        while let Some(&some) = open.keys().next() {
            let batch = match open.len() % 3 {
                0 => side.end.finished().collect(),
                1 => Vec::from_iter(side.end.test(some).unwrap()),
                _ => vec![side.end.wait_any().unwrap()],
            };
            for finished in batch {
                let (tag, len, place) = open.remove(&finished.request).expect("one ending");
                assert_eq!((finished.result.unwrap().len(), finished.buffer.as_ptr()), (len, place));
                pattern::check(tag, len, &finished.buffer);
                fails(side.end.wait(finished.request), ErrorKind::InvalidInput);
            }
        }
        fails(side.end.wait_any(), ErrorKind::InvalidInput);
    }
    pair!(exchange, exchange);
}

#[test]
fn a_scope_waits_for_all_that_it_started() {
    fn exchange(side: &mut Side<'_>) {
        let outgoing = KINDS.map(|len| pattern::make(len as u64, len));
        let mut incoming = KINDS.map(|len| vec![0; len]);
        let result = side.end.scope(|scope| {
            let first = scope.send_sync(side.peer, 1, &outgoing[0])?;
            outgoing[1..].iter().try_for_each(|bytes| scope.send(side.peer, 1, bytes).map(drop))?;
            incoming.iter_mut().try_for_each(|room| scope.recv(side.peer, 1, room).map(drop))?;
            let needless = scope.recv(side.peer, 2, &mut [])?;
            assert_eq!(scope.test(needless)?, None);
            scope.cancel(needless);
            scope.wait(first)
        });
        assert!(result.unwrap().is_empty());
        assert!(incoming == outgoing);
    }
    pair!(exchange, exchange);
}

#[test]
fn a_scope_that_panics_or_fails_withdraws_its_operations_and_keeps_the_link() {
    pair!(
        |side| {
            for panics in [true, false] {
                let (outgoing, mut incoming) = (pattern::make(1, LARGE), vec![0; 100]);
                let outcome = catch_unwind(AssertUnwindSafe(|| {
                    side.end.scope(|scope| {
                        scope.send(side.peer, 1, &outgoing)?;
                        scope.recv(side.peer, 2, &mut incoming)?;
                        let seen = scope.recv(side.peer, 3, &mut [])?;
                        scope.wait(seen)?;
                        assert!(!panics, "on purpose");
                        scope.wait(seen)
                    })
                }));
                assert_eq!(
                    outcome.ok().map(|result| result.unwrap_err().kind()),
                    (!panics).then_some(ErrorKind::InvalidInput)
                );
                side.give(4, 0);
                side.take(2, 100);
                assert_eq!(incoming, [0; 100], "a withdrawn receive was written");
            }
        },
        |side| {
            for _ in 0..2 {
                side.end.probe(side.peer, 1).unwrap();
                side.give(3, 0);
                side.take(4, 0);
                assert_eq!(side.end.try_probe(side.peer, 1).unwrap(), None);
                side.give(2, 100);
            }
        },
    );
}

fn halves(bytes: &mut [u8]) -> [Part; 2] {
    let (front, back) = bytes.split_at_mut(bytes.len() / 2);
    [front, back].map(|half| Part { start: half.as_mut_ptr(), len: half.len() })
}

/// Takes one completion for each context, and checks that there are no more.
fn complete(end: &mut Endpoint, mut contexts: Vec<u64>, len: usize) {
    while !contexts.is_empty() {
        let completion = end.raw().wait_completion(None).unwrap();
        contexts.remove(contexts.iter().position(|&context| context == completion.context).expect("one ending"));
        assert_eq!(completion.result.unwrap().len(), len);
    }
    assert!(end.raw().next_completion().is_none());
}

#[test]
fn raw_calls_complete_once_with_their_context() {
    pair!(
        |side| {
            for len in KINDS {
                let (mut bytes, mut raw) = (pattern::make(1, len), side.end.raw());
                let parts = halves(&mut bytes);
                let start = if len == 0 { ptr::null() } else { bytes.as_ptr() };
                // SAFETY: `bytes` is left alone until `complete` returns.
                let posted = unsafe {
                    raw.send_vectored(side.peer, 1, &parts, 10).unwrap();
                    raw.send_sync(side.peer, 1, &parts, u64::MAX).unwrap();
                    raw.send(side.peer, 1, start, len, 0).unwrap()
                };
                complete(
                    &mut side.end,
                    if posted == Posted::Done { vec![10, u64::MAX] } else { vec![10, u64::MAX, 0] },
                    len,
                );
            }
        },
        |side| {
            for len in KINDS {
                let mut rooms = [(); 3].map(|()| vec![0; len]);
                let message = side.end.claim(side.peer, 1).unwrap();
                let mut raw = side.end.raw();
                // SAFETY: `rooms` is left alone until `complete` returns.
                let last = unsafe {
                    raw.recv_claimed(message, &halves(&mut rooms[0]), 1).unwrap();
                    raw.recv_vectored(Source::Any, 1, &halves(&mut rooms[1]), 2).unwrap();
                    raw.recv(side.peer, Filter::ANY, rooms[2].as_mut_ptr(), len, 3).unwrap()
                };
                complete(&mut side.end, vec![1, 2, 3], len);
                rooms.iter().for_each(|room| pattern::check(1, len, room));
                // SAFETY: a receive of no bytes lends nothing.
                let needless = unsafe { side.end.raw().recv(side.peer, 2, ptr::null_mut(), 0, 4) }.unwrap();
                side.end.raw().cancel(last);
                assert!(side.end.raw().take_completion().is_none(), "a stale id cancelled another operation");
                side.end.raw().cancel(needless);
                let completion = side.end.raw().take_completion().unwrap();
                assert_eq!((completion.context, completion.result.unwrap_err().kind()), (4, ErrorKind::Cancelled));
            }
        },
    );
}

#[test]
fn try_send_says_when_the_link_is_full_and_loses_nothing_that_it_took() {
    fn length_of(number: u64) -> usize {
        [0, 8, 33, Endpoint::TRY_SEND_LIMIT][number as usize % 4]
    }
    pair!(
        |side| {
            let error =
                fails(side.end.try_send(side.peer, 0, &[0; Endpoint::TRY_SEND_LIMIT + 1]), ErrorKind::InvalidInput);
            mentions(error, &[&Endpoint::TRY_SEND_LIMIT.to_string()]);
            let offer = |side: &mut Side<'_>, number| {
                side.end.try_send(side.peer, number, &pattern::make(number, length_of(number))).unwrap().is_sent()
            };
            side.meet_idle();
            let taken =
                (0..1_000_000).find(|&number| !offer(side, number)).expect("a receiver that computes pushes back");
            assert!(taken > 0);
            side.trade(taken);
            for number in taken..taken + scaled(3000) as u64 {
                while !offer(side, number) {
                    side.end.progress();
                }
            }
        },
        |side| {
            side.meet_idle();
            let taken: u64 = side.trade_idle("").parse().unwrap();
            for number in 0..taken + scaled(3000) as u64 {
                let (bytes, status) = side.end.recv_vec(side.peer, Filter::ANY).unwrap();
                assert_eq!(status.tag().bits(), number);
                pattern::check(number, length_of(number), &bytes);
            }
        },
    );
}

#[test]
fn a_scope_puts_and_gets_borrowed_rows_and_gives_them_back_at_its_deadline() {
    const ROW: usize = 5000;
    const ROWS: usize = 16;
    pair!(
        |side| {
            let region = side.end.create_region(ROWS * ROW).unwrap();
            side.trade(region.key());
            side.meet();
            side.meet_idle();
            side.meet_idle();
            side.meet();
        },
        |side| {
            let key = side.trade("").parse().unwrap();
            let (peer, table, mut rows) = (side.peer, pattern::make(1, ROWS * ROW), vec![0; ROWS * ROW]);
            let at = |row: usize| Target::new(peer, key, (row * ROW) as u64);
            let moved = side.end.scope(|scope| {
                table.chunks(ROW).enumerate().try_for_each(|(row, from)| scope.put(at(row), from).map(drop))?;
                rows.chunks_mut(ROW).rev().enumerate().try_for_each(|(row, into)| scope.get(at(row), into).map(drop))
            });
            moved.unwrap();
            assert!(rows.chunks(ROW).rev().eq(table.chunks(ROW)));
            fails(side.end.scope(|scope| scope.get(at(ROWS), &mut rows[..1])), ErrorKind::Denied);
            side.meet();

            side.meet_idle();
            rows.fill(0);
            let late = side.end.within(Duration::from_millis(50)).scope(|scope| {
                rows.chunks_mut(ROW).enumerate().try_for_each(|(row, into)| scope.get(at(row), into).map(drop))
            });
            fails(late, ErrorKind::TimedOut);
            side.meet_idle();
            side.serve_for(Duration::from_millis(50));
            side.meet();
            assert!(rows.iter().all(|&byte| byte == 0));
        },
    );
}
