//! Kernels that lack a call, a flag or a file. Seccomp filters and mounts stand in for them.

use std::fs;
use std::os::unix::fs::symlink;

use nearwire::{Endpoint, ErrorKind, RegionMemory, RouteKind};
use nearwire_testbed::seccomp::Verdict::{self, Fail};
use nearwire_testbed::{Bed, Cgroup, Ip, Shm, Spawn, move_mount};

use crate::actor::{Actor, LARGE, LOCAL_ROUTES, assert_mentions};
use crate::small_shm::link_and_then_fill_shm;

type Kernel = fn(Spawn) -> Spawn;

fn without_option(spawn: Spawn, call: libc::c_long, level: i32, option: i32) -> Spawn {
    spawn.seccomp_if(call, &[(1, level as u32), (2, option as u32)], Fail(libc::ENOPROTOOPT))
}

fn with_populate(spawn: Spawn, verdict: Verdict) -> Spawn {
    spawn.seccomp_if(libc::SYS_madvise, &[(2, libc::MADV_POPULATE_WRITE as u32)], verdict)
}

/// RHEL 8's.
fn linux_4_18(spawn: Spawn) -> Spawn {
    const TCP_RTO_MAX_MS: i32 = 44;
    const SO_PEERPIDFD: i32 = 77;
    let sealed_against_exec = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING | libc::MFD_NOEXEC_SEAL;
    let spawn = without_option(spawn, libc::SYS_setsockopt, libc::IPPROTO_TCP, TCP_RTO_MAX_MS);
    let spawn = without_option(spawn, libc::SYS_getsockopt, libc::SOL_SOCKET, SO_PEERPIDFD);
    with_populate(spawn, Fail(libc::EINVAL))
        .seccomp_if(libc::SYS_memfd_create, &[(1, sealed_against_exec)], Fail(libc::EINVAL))
        .seccomp(libc::SYS_clone3, Fail(libc::ENOSYS))
}

/// The oldest that nearwire runs on.
fn linux_3_10(spawn: Spawn) -> Spawn {
    let missing = [libc::SYS_memfd_create, libc::SYS_membarrier, libc::SYS_getrandom, libc::SYS_statx];
    let spawn = without_option(linux_4_18(spawn), libc::SYS_setsockopt, libc::IPPROTO_IPV6, libc::IPV6_FREEBIND);
    let unnamed = (libc::O_TMPFILE | libc::O_RDWR | libc::O_CLOEXEC) as u32;
    let spawn = spawn.seccomp_if(libc::SYS_openat, &[(2, unnamed)], Fail(libc::EISDIR));
    missing.into_iter().fold(spawn, |spawn, call| spawn.seccomp(call, Fail(libc::ENOSYS)))
}

#[test]
fn old_and_new_talk_on_each_route_and_notice_a_death() {
    let pairs: [[Kernel; 2]; 3] = [[linux_3_10; 2], [linux_4_18; 2], [linux_3_10, |new| new]];
    for kernels in pairs {
        for (routes, kind) in LOCAL_ROUTES {
            let start =
                |index: usize, name| Actor::start(kernels[index](Spawn::new(name).env("NEARWIRE_ROUTES", routes)));
            let (mut a, mut b) = (start(0, "a"), start(1, "b"));
            a.connect(&mut b, kind);
            b.say("recv a 9 8");
            b.await_blocked();
            a.does("send b 9 8");
            b.done();
            assert_eq!(a.output() + &b.output(), "");
            b.kill();
            a.fails("recv b 9 8", ErrorKind::Died);
        }
    }
}

#[test]
fn a_memfd_is_used_where_there_is_one() {
    let pair = |kernel: Kernel| {
        ["a", "b"].map(|name| {
            Actor::start(kernel(Spawn::new(name).env("NEARWIRE_SHM_DIR", "none").env("NEARWIRE_ROUTES", "shm,tcp")))
        })
    };
    let [mut a, mut b] = pair(linux_4_18);
    a.connect(&mut b, RouteKind::Memfd);
    let [mut a, mut b] = pair(linux_3_10);
    assert_mentions(&a.connect(&mut b, RouteKind::Tcp), &["Linux 3.17"]);
    // As with `vm.memfd_noexec=2` on Linux 6.3 to 6.5.
    const PLAIN: u32 = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    let [mut a, mut b] = pair(|spawn| spawn.seccomp_if(libc::SYS_memfd_create, &[(1, PLAIN)], Fail(libc::EACCES)));
    if fs::exists("/proc/sys/vm/memfd_noexec").unwrap() {
        a.connect(&mut b, RouteKind::Memfd);
    }
}

#[test]
fn the_oldest_kernel_listens_on_ipv6_and_notices_a_cut() {
    let Some(bed) = Bed::new() else { return };
    let [near, far] = ["near", "far"].map(|name| bed.node(name).ip(Ip::V6Only).start());
    let [mut a, mut b] =
        [near.spawn("a"), far.spawn("b")].map(|spawn| Actor::start(linux_3_10(spawn).env("NEARWIRE_TIMEOUT", "2s")));
    a.connect(&mut b, RouteKind::Tcp);
    far.cut();
    b.say("recv a 9 8");
    a.fails(format_args!("send-sync b 9 {LARGE}"), ErrorKind::Unreachable);
    b.failed(ErrorKind::Unreachable);
}

#[test]
fn a_full_shm_raises_no_signal_whatever_madvise_answers() {
    let Some(bed) = Bed::new() else { return };
    // 0 is what a kernel says that knows the number as another advice.
    for errno in [libc::EINVAL, libc::EPERM, 0] {
        let node = bed.node("node").shm(Shm::Size(8 << 20)).start();
        link_and_then_fill_shm(&node, |spawn| with_populate(spawn, Fail(errno)));
    }
}

#[test]
fn an_old_proc_shows_endpoints_and_free_memory() {
    let Some(_root) = Bed::new() else { return };
    let rank = Spawn::new("old").run(|_| {
        move_mount("/proc", "/proc", "/proc/real");
        for name in ["self".into(), std::process::id().to_string()] {
            symlink("real/self", format!("/proc/{name}")).unwrap();
        }
        fs::write("/proc/meminfo", "MemFree: 1024 kB\nActive(file): 2048 kB\nInactive(file): 4096 kB\n").unwrap();
        assert_mentions(&RegionMemory::new(8 << 20).unwrap_err().to_string(), &["the machine has 7 MiB free"]);
        let _endpoint = Endpoint::open().unwrap();
        assert_eq!(nearwire::inspect::processes(&[std::process::id()]).unwrap().len(), 1);
    });
    rank.finish();
}

#[test]
fn a_cgroup_is_found_wherever_it_is_mounted() {
    let Some(cgroup) = Cgroup::memory(64 << 20) else { return };
    let mut rank = Spawn::new("owner").cgroup(&cgroup).run(|test| {
        move_mount("/sys/fs/cgroup", &test.hear(), "/sys/fs/cgroup/an odd place");
        assert_mentions(&RegionMemory::new(128 << 20).unwrap_err().to_string(), &["a limit of 64 MiB"]);
    });
    rank.say(cgroup.path().display());
    rank.finish();
}
