//! The calls on which a language's binding is built.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
};

use nearwire::{ErrorKind, Payload, PeerId, SharedEndpoint, Source, internals::binding};

use super::connected;
use crate::{
    pair::{fails, mentions},
    pattern,
    sizes::{KINDS, LARGE},
    tasks::{in_tokio, plain},
    threads::share,
    ways::patience,
};

thread_local! {
    static CHECKS: Cell<u32> = const { Cell::new(0) };
    static ITSELF: RefCell<Option<(SharedEndpoint, PeerId)>> = const { RefCell::new(None) };
}

/// Uses the endpoint, as a signal's handler may, and at the third time sends what the call waits for.
fn go_on() -> bool {
    ITSELF.with_borrow(|itself| {
        let (shared, own) = itself.as_ref().unwrap();
        shared.send(*own, if CHECKS.replace(CHECKS.get() + 1) == 2 { 1 } else { 2 }, b"from the check").unwrap();
        fails(shared.within(std::time::Duration::from_millis(1)).probe(Source::Any, 3), ErrorKind::TimedOut);
    });
    false
}

#[test]
fn a_check_may_use_the_endpoint_and_ends_only_its_own_call() {
    pair!(
        |side| {
            let (shared, peer) = share(side);
            ITSELF.set(Some((shared.clone(), shared.connect(shared.address()).unwrap().id())));
            let (bytes, _) = binding::interruptible(shared.within(patience()), go_on).recv_vec(Source::Any, 1).unwrap();
            assert_eq!((&bytes[..], CHECKS.get()), (&b"from the check"[..], 3));
            ITSELF.take();

            std::thread::scope(|scope| {
                let other = scope.spawn(|| shared.recv_vec(peer, 4).unwrap().0);
                fails(binding::interruptible(shared.until(None), || true).recv_vec(peer, 4), ErrorKind::Interrupted);
                side.meet_idle();
                assert_eq!(other.join().unwrap(), b"for the other");
            });
        },
        |side| {
            let (shared, peer) = share(side);
            side.meet_idle();
            shared.send(peer, 4, b"for the other").unwrap();
        },
    );
}

#[test]
fn a_check_ends_a_send_that_its_receiver_never_answers() {
    pair!(
        |side| {
            let (end, peer) = connected(side, |config| config);
            let shared = SharedEndpoint::new(end);
            let sent = binding::interruptible(shared.until(None), || true).send(peer, 1, &vec![0; LARGE]);
            mentions(fails(sent, ErrorKind::Abandoned), &["was given up"]);
            side.meet_idle();
        },
        |side| {
            let _makes_no_call = connected(side, |config| config);
            side.meet_idle();
        },
    );
}

/// The pattern of `len` bytes, in parts that each hold `owner`.
fn parts(len: usize, owner: &Arc<()>) -> Vec<Payload<'static>> {
    struct Part(Vec<u8>, #[expect(dead_code, reason = "it is only dropped")] Arc<()>);
    impl AsRef<[u8]> for Part {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    let (whole, cuts) = (pattern::make(1, len), [0, 0, len / 9, len / 2, len]);
    cuts.windows(2).map(|cut| Payload::from_owner(Part(whole[cut[0]..cut[1]].to_vec(), owner.clone()))).collect()
}

#[test]
fn a_forgotten_send_of_parts_arrives_and_frees_them() {
    pair!(
        |side| {
            let owner = Arc::new(());
            for len in KINDS {
                let request = side.end.start_send_parts(side.peer, 1, parts(len, &owner));
                assert!(side.end.forget(request) && !side.end.forget(request));
            }
            side.await_state(|snapshot| snapshot.operations == 0);
            assert_eq!(Arc::strong_count(&owner), 1);
            fails(side.end.wait_any(), ErrorKind::InvalidInput);
        },
        |side| KINDS.into_iter().for_each(|len| side.take(1, len)),
    );
}

#[test]
fn a_peek_leaves_the_message_and_the_last_handle_makes_it_writable() {
    pair!(
        |side| in_tokio(side, async |side, end, peer| {
            for len in KINDS {
                let (peeked, status) = binding::peek_buffer(&end, peer.into(), 1.into()).await.unwrap();
                pattern::check(1, len, &peeked);
                let (mut taken, again) = end.recv_buffer(peer, 1).await.unwrap();
                assert_eq!(status, again);
                if len >= LARGE {
                    assert_eq!(taken.as_ptr(), peeked.as_ptr());
                    taken = taken.try_into_mut().unwrap_err();
                }
                drop(peeked);
                pattern::check(1, len, &taken.try_into_mut().unwrap());
                end.send_parts(peer, 1, parts(len, &Arc::default())).await.unwrap();
            }
            let (last, _) = end.recv_buffer(peer, 2).await.unwrap();
            assert_eq!(last.try_into_mut().is_err(), side.way.lends_buffers());
            side.meet_idle();
        }),
        |side| {
            let (mut end, peer) = plain(side);
            for len in KINDS {
                end.send(peer, 1, &pattern::make(1, len)).unwrap();
                pattern::check(1, len, &end.recv_vec(peer, 1).unwrap().0);
            }
            // Its pool's readers could see a write.
            let own = end.take_buffer(8).unwrap().freeze().try_into_mut().unwrap_err();
            end.send_buffer(peer, 2, &own).unwrap();
            side.meet_idle();
        },
    );
}
