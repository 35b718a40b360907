//! Cgroup limits.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use nearwire_testbed::{Cgroup, Spawn, eventually};

#[test]
fn a_rank_past_its_memory_limit_is_killed() {
    let Some(cgroup) = Cgroup::memory(32 << 20) else { return };
    let mut rank = Spawn::new("hog").cgroup(&cgroup).run(|test| {
        loop {
            let bytes = std::hint::black_box(vec![1u8; test.read()]);
            test.say(bytes.len());
        }
    });
    assert_eq!(rank.ask(1 << 20), "1048576");
    rank.say(64 << 20);
    assert_eq!(rank.wait().signal(), Some(libc::SIGKILL));
    let path = cgroup.path().to_owned();
    drop((cgroup, rank));
    assert!(!path.exists());
}

#[test]
fn a_rank_at_its_pids_limit_gets_no_thread() {
    let Some(cgroup) = Cgroup::pids(2) else { return };
    let rank = Spawn::new("threads").cgroup(&cgroup).run(|_| {
        let start = || std::thread::Builder::new().spawn(|| std::thread::sleep(std::time::Duration::MAX));
        start().unwrap();
        assert_eq!(start().unwrap_err().raw_os_error(), Some(libc::EAGAIN));
    });
    rank.finish();
}

#[test]
fn a_cgroup_is_removed_when_its_test_is_killed() {
    let Some(_possible) = Cgroup::pids(8) else { return };
    let mut inner_test = Spawn::new("inner test").run(|test| {
        let cgroup = Cgroup::pids(8).unwrap();
        let rank = Spawn::new("member").cgroup(&cgroup).run(|test| test.idle());
        rank.stop();
        test.say(cgroup.path().display());
        test.idle()
    });
    let path: PathBuf = inner_test.read();
    assert!(path.exists());
    inner_test.kill();
    eventually("the cgroup is removed", || !path.exists());
}
