//! A forked child never waits for a lock that a thread of its parent held.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    sync::{
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    task::{Context, Poll, Waker},
    thread,
    time::{Duration, Instant},
};

use nearwire::{AsyncEndpoint, ErrorKind, Filter, PeerId, Result, SharedEndpoint, Target};
use nix::{
    sys::{
        signal::{Signal, kill},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{ForkResult, fork},
};

use super::{connected, runtime};
use crate::{
    pair::{Side, fails, mentions},
    threads::share,
    ways::{patience, scaled},
};

/// Runs `check` in a forked child, and says what went wrong.
pub fn in_a_child(check: impl FnOnce()) -> std::result::Result<(), String> {
    // SAFETY: the child allocates, which the C library allows, and otherwise makes only the calls under test.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        let has_failed = catch_unwind(AssertUnwindSafe(check)).is_err();
        // SAFETY: it ends the child, and runs nothing of the parent's.
        unsafe { libc::_exit(has_failed.into()) }
    };
    let start = Instant::now();
    while start.elapsed() < patience() / 2 {
        match waitpid(child, Some(WaitPidFlag::WNOHANG)).unwrap() {
            WaitStatus::StillAlive => thread::sleep(Duration::from_millis(1)),
            WaitStatus::Exited(_, 0) => return Ok(()),
            status => return Err(format!("the child failed: {status:?}")),
        }
    }
    kill(child, Signal::SIGKILL).unwrap();
    waitpid(child, None).unwrap();
    Err("the child hung".into())
}

/// Drops the child's copy of a handle that the parent goes on using.
///
/// # Safety
/// This is a forked child, which does not use or drop `handle` again.
pub unsafe fn drop_in_child<T>(handle: &T) {
    // SAFETY: by this function's contract, the copy is the only owner.
    drop(unsafe { std::ptr::read(handle) });
}

fn echo(side: &mut Side<'_>) {
    let (mut end, peer) = connected(side, |config| config);
    let (bytes, _) = end.recv_vec(peer, 1).unwrap();
    end.send(peer, 2, &bytes).unwrap();
}

fn assert_parent_goes_on(shared: &SharedEndpoint, peer: PeerId) {
    shared.send(peer, 1, b"parent").unwrap();
    assert_eq!(shared.recv_vec(peer, 2).unwrap().0, b"parent");
}

#[test]
fn a_shared_endpoint_that_was_locked_at_the_fork_hangs_no_call() {
    pair!(on ["shm", "tcp"]; echo, |side| {
        let (shared, peer) = share(side);
        let ((locked, is_locked), (release, is_released)) = (mpsc::channel(), mpsc::channel::<()>());
        let outcome = thread::scope(|scope| {
            let shared = &shared;
            scope.spawn(move || shared.with(|_| (locked.send(()), is_released.recv_timeout(patience()))));
            is_locked.recv_timeout(patience()).unwrap();
            let outcome = in_a_child(|| {
                drop((shared.peer(peer), shared.peers(), shared.snapshot(), format!("{shared:?}")));
                mentions(fails(shared.try_with(|_| ()), ErrorKind::InvalidInput), &["fork"]);
                let panic = catch_unwind(AssertUnwindSafe(|| shared.with(|_| ()))).unwrap_err();
                let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                mentions(text.unwrap(), &["fork"]);
                fails(shared.send(peer, 1, b"child"), ErrorKind::InvalidInput);
                fails(shared.recv_vec(peer, 2), ErrorKind::InvalidInput);
                fails(shared.flush(peer), ErrorKind::InvalidInput);
                fails(shared.create_region(8), ErrorKind::InvalidInput);
                fails(shared.start_background_progress(), ErrorKind::InvalidInput);
                assert!(shared.wait_for(None, |_| Some(())).is_none());
                shared.interrupter().interrupt();
                drop(shared.close());
                // SAFETY: the child ends next.
                unsafe { drop_in_child(shared) };
            });
            drop(release);
            outcome
        });
        outcome.unwrap();
        assert_parent_goes_on(&shared, peer);
    });
}

#[test]
fn a_shared_endpoint_that_was_not_locked_at_the_fork_can_be_looked_at() {
    pair!(on ["shm", "tcp"]; echo, |side| {
        let (shared, peer) = share(side);
        assert_eq!(shared.try_with(|end| end.peers().len()).unwrap(), 1);
        let outcome = in_a_child(|| {
            assert_eq!(shared.with(|end| end.peers().len()), 1);
            assert_eq!(shared.peer(peer).unwrap().id(), peer);
            fails(shared.with(|end| end.send(peer, 1, b"child")), ErrorKind::InvalidInput);
        });
        outcome.unwrap();
        assert_parent_goes_on(&shared, peer);
    });
}

#[test]
fn a_child_does_not_wait_for_its_parents_progress_thread() {
    pair!(on ["shm", "tcp"]; echo, |side| {
        let (shared, peer) = share(side);
        shared.start_background_progress().unwrap();
        // SAFETY: the child ends next.
        in_a_child(|| unsafe { drop_in_child(&shared) }).unwrap();
        in_a_child(|| drop(shared.close())).unwrap();
        assert_parent_goes_on(&shared, peer);
    });
}

/// A child has no runtime that works, so a call must fail in its first poll.
#[track_caller]
fn fails_at_once<T>(call: impl Future<Output = Result<T>>) {
    let Poll::Ready(result) = pin!(call).poll(&mut Context::from_waker(Waker::noop())) else { panic!("it waits") };
    fails(result, ErrorKind::InvalidInput);
}

#[test]
fn an_async_endpoint_hangs_no_call_and_no_drop() {
    pair!(on ["shm", "tcp"]; echo, |side| {
        let ((end, peer), runtime) = (connected(side, |config| config), runtime());
        let (end, is_done) = (runtime.block_on(async { AsyncEndpoint::new(end) }).unwrap(), AtomicBool::new(false));
        let outcome = thread::scope(|scope| {
            // No call keeps the lock for long, so this one is made again and again, and most forks find it held.
            scope.spawn(|| while !is_done.load(Relaxed) {
                end.snapshot().unwrap();
            });
            let outcome = (0..scaled(20)).try_for_each(|_| in_a_child(|| {
                drop((end.peer(peer), end.peers(), end.snapshot(), format!("{end:?}")));
                fails(end.connect(end.address()), ErrorKind::InvalidInput);
                fails_at_once(end.send(peer, 1, b"child"));
                fails_at_once(end.recv_vec(peer, 2));
                fails_at_once(end.probe(peer, 2));
                fails_at_once(end.watch(Filter::ANY));
                fails_at_once(end.put(Target::new(peer, 1, 0), b"child"));
                fails_at_once(end.flush(peer));
                assert!(pin!(end.close()).poll(&mut Context::from_waker(Waker::noop())).is_ready());
                // SAFETY: the child ends next.
                unsafe { drop_in_child(&end) };
            }));
            is_done.store(true, Relaxed);
            outcome
        });
        outcome.unwrap();
        runtime.block_on(end.send(peer, 1, b"parent")).unwrap();
        assert_eq!(runtime.block_on(end.recv_vec(peer, 2)).unwrap().0, b"parent");
    });
}
