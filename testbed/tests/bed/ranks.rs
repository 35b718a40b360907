//! Ranks beside the test, with no privilege.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use nearwire_testbed::seccomp::Verdict;
use nearwire_testbed::{Resource, Spawn, Test, Trap, eventually};
use nix::sys::resource::getrlimit;
use nix::unistd::{ForkResult, Pid, fork};

use crate::has_ended;

fn echo(test: &mut Test) {
    loop {
        let line = test.hear();
        test.say(line);
    }
}

#[test]
fn a_rank_is_another_process_with_its_own_output_and_environment() {
    let mut rank = Spawn::new("rank").env("COLOUR", "red").run(|test| {
        test.say(std::process::id());
        eprintln!("{} {}", std::env::var("COLOUR").unwrap(), std::env::var("NEARWIRE_INTERFACES").unwrap());
    });
    assert_eq!(rank.read::<u32>(), rank.pid());
    assert_ne!(rank.pid(), std::process::id());
    assert_eq!(rank.finish(), "red lo\n");
}

#[test]
fn any_text_crosses_the_channel_as_one_line() {
    let mut rank = Spawn::new("echo").run(echo);
    for text in ["", "two\nlines\n", &"long".repeat(100_000)] {
        assert_eq!(rank.ask(text), text);
    }
}

#[test]
#[should_panic(expected = "doomed ended with exit status: 101")]
fn a_panic_in_a_rank_fails_the_test() {
    Spawn::new("doomed").run(|_| panic!("on purpose")).finish();
}

#[test]
#[should_panic(expected = "mute said nothing for 50ms")]
fn a_wait_has_a_deadline() {
    Spawn::new("mute").deadline(Duration::from_millis(50)).run(|test| test.idle()).hear();
}

#[test]
fn sigpipe_kills_a_rank() {
    let mut rank = Spawn::new("writer").run(|_| {
        let (_, writer) = nix::unistd::pipe().unwrap();
        let _ = nix::unistd::write(writer, b"x");
    });
    assert_eq!(rank.wait().signal(), Some(libc::SIGPIPE));
}

#[test]
fn a_rank_can_be_stopped_continued_and_killed() {
    let mut rank = Spawn::new("echo").run(echo);
    rank.stop();
    rank.say("hello");
    assert_eq!(rank.hear_within(Duration::from_millis(100)), None);
    rank.resume();
    rank.expect("hello");
    rank.kill();
    assert_eq!(rank.status().unwrap().signal(), Some(libc::SIGKILL));
}

#[test]
fn limits_cores_and_filters_apply() {
    let spawn = Spawn::new("confined").limit(Resource::RLIMIT_NOFILE, 40).cores(1);
    let spawn = spawn.seccomp(libc::SYS_getsid, Verdict::Fail(libc::EPERM)).seccomp(libc::SYS_getpgid, Verdict::Kill);
    let mut rank = spawn.run(|test| {
        assert_eq!(getrlimit(Resource::RLIMIT_NOFILE), Ok((40, 40)));
        assert_eq!(std::thread::available_parallelism().unwrap().get(), 1);
        assert_eq!(nix::unistd::getsid(None), Err(nix::Error::EPERM));
        test.say("confined");
        let _ = nix::unistd::getpgid(Some(Pid::this()));
    });
    rank.expect("confined");
    assert_eq!(rank.wait().signal(), Some(libc::SIGSYS));
}

#[test]
fn a_program_can_be_a_rank() {
    assert_eq!(Spawn::new("shell").exec("/bin/sh", &["-c", "echo $NEARWIRE_INTERFACES"]).finish(), "lo\n");
}

#[test]
fn a_trap_holds_any_thread_before_its_chosen_call() {
    let mut rank = Spawn::new("counter").run(|test| {
        Trap::allow();
        test.say("ready");
        test.expect("go");
        let count = || {
            for number in 0..5 {
                nix::unistd::getsid(None).unwrap();
                println!("{number}");
            }
        };
        std::thread::spawn(count).join().unwrap();
    });
    rank.expect("ready");
    let Some(mut trap) = Trap::set(&rank, &[libc::SYS_getsid], 2) else { return };
    rank.say("go");
    eventually("the trap springs", || trap.has_sprung());
    assert_eq!(rank.output(), "0\n1\n");
    drop(trap);
    assert_eq!(rank.finish(), "0\n1\n2\n3\n4\n");
}

fn fork_and_sleep(test: &mut Test) {
    // SAFETY: a rank has one thread.
    if let ForkResult::Parent { child } = unsafe { fork() }.unwrap() {
        test.say(child);
    }
    std::thread::sleep(Duration::from_secs(600));
}

#[test]
fn a_forked_child_outlives_its_rank_but_not_the_handle() {
    let mut rank = Spawn::new("forker").run(fork_and_sleep);
    let child = rank.read();
    rank.kill();
    assert!(!has_ended(child));
    drop(rank);
    eventually("the forked child ends", || has_ended(child));
}

#[test]
fn ranks_end_when_their_test_is_killed() {
    let mut inner_test = Spawn::new("inner test").run(|test| {
        let mut rank = Spawn::new("forker").run(fork_and_sleep);
        test.say(rank.hear());
        rank.stop();
        test.say(rank.pid());
        test.idle()
    });
    let pids: [u32; 2] = [inner_test.read(), inner_test.read()];
    assert!(!pids.into_iter().any(has_ended));
    inner_test.kill();
    eventually("the rank and its child end", || pids.into_iter().all(has_ended));
}
