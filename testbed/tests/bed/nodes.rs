//! What a rank sees on a node.

use std::fs;
use std::io::ErrorKind;

use nearwire_testbed::{Bed, Node, Shm, Spawn, eventually};
use nix::unistd::{gethostname, getuid};

use crate::has_ended;

/// Each of a rank's namespaces, in the order net, pid, user.
fn namespaces(node: &Node) -> Vec<String> {
    let rank = node.spawn("look").run(|_| {
        for kind in ["net", "pid", "user"] {
            println!("{}", fs::read_link(format!("/proc/self/ns/{kind}")).unwrap().display());
        }
    });
    rank.finish().lines().map(String::from).collect()
}

#[test]
fn a_rank_has_its_nodes_name_and_interfaces_and_no_privilege() {
    let Some(bed) = Bed::new() else { return };
    for node in [bed.node("alpha").start(), bed.node("alpha").own_pids().own_users().start()] {
        let rank = node.spawn("look").run(|_| {
            assert_eq!(gethostname().unwrap(), "alpha");
            assert!(!getuid().is_root());
            assert!(fs::read_to_string("/proc/self/status").unwrap().contains("CapPrm:\t0000000000000000"));
            assert_eq!(nix::sys::prctl::get_dumpable(), Ok(true));
            assert!(fs::exists("/sys/class/net/eth0").unwrap() && fs::exists("/sys/class/net/lo").unwrap());
            assert!(fs::read_to_string("/sys/class/net/eth0/ifindex").unwrap().starts_with("100"));
            assert_eq!(std::env::var_os("NEARWIRE_INTERFACES"), None);
        });
        rank.finish();
    }
}

#[test]
fn namespaces_are_shared_or_private_as_asked() {
    let Some(bed) = Bed::new() else { return };
    let first = bed.node("first").own_pids().start();
    let sharing = bed.node("sharing").network_of(&first).pids_of(&first).start();
    let private = bed.node("private").own_pids().own_users().start();
    assert_eq!(namespaces(&first), namespaces(&sharing));
    assert!(namespaces(&first).iter().zip(namespaces(&private)).all(|(ours, theirs)| *ours != theirs));
}

#[test]
fn ranks_of_two_pid_namespaces_have_one_pid() {
    let Some(bed) = Bed::new() else { return };
    for name in ["a", "b"] {
        let rank = bed.node(name).own_pids().start().spawn("pid").run(|_| {
            print!("{} {}", std::process::id(), fs::read_link("/proc/self").unwrap().display());
        });
        assert_eq!(rank.finish(), "2 2");
    }
}

#[test]
fn shm_is_shared_or_private_and_users_are_kept_apart() {
    let Some(bed) = Bed::new() else { return };
    let owner = bed.node("owner").start();
    let create = owner.spawn("create").run(|_| {
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o077));
        fs::write("/dev/shm/testbed-note", "hello").unwrap();
    });
    create.finish();
    let read = |node: Node| {
        node.spawn("read").run(|_| print!("{:?}", fs::read_to_string("/dev/shm/testbed-note").map_err(|e| e.kind())))
    };
    assert_eq!(read(bed.node("same").shm_of(&owner).own_users().start()).finish(), "Ok(\"hello\")");
    assert_eq!(read(bed.node("other").shm_of(&owner).other_user().start()).finish(), "Err(PermissionDenied)");
    assert_eq!(read(bed.node("private").start()).finish(), "Err(NotFound)");
    assert!(!fs::exists("/dev/shm/testbed-note").unwrap());
    assert_eq!(owner.shm_names(), ["testbed-note"]);
    assert!(owner.shm_used() > 0);
    assert_eq!((owner.wipe_shm(), owner.shm_used()), (1, 0));
}

#[test]
fn shm_can_be_small_full_read_only_or_missing() {
    let Some(bed) = Bed::new() else { return };
    let write = |node: &Node| {
        node.spawn("write")
            .run(|_| print!("{:?}", fs::write("/dev/shm/file", [0; 1 << 17]).map_err(|e| e.kind())))
            .finish()
    };
    for (shm, outcome) in [
        (Shm::Size(1 << 20), Ok(())),
        (Shm::Size(1 << 16), Err(ErrorKind::StorageFull)),
        (Shm::Full, Err(ErrorKind::StorageFull)),
        (Shm::ReadOnly, Err(ErrorKind::ReadOnlyFilesystem)),
        (Shm::Missing, Err(ErrorKind::NotFound)),
    ] {
        assert_eq!(write(&bed.node("node").shm(shm).start()), format!("{outcome:?}"), "{shm:?}");
    }
    let filled = bed.node("filled").start();
    filled.fill_shm();
    assert_eq!(write(&filled), "Err(StorageFull)");
}

#[test]
fn files_and_sysctls_change_on_the_node_alone() {
    let Some(bed) = Bed::new() else { return };
    let read = || ["/etc/hosts", "/proc/sys/net/core/somaxconn"].map(|path| fs::read_to_string(path).unwrap());
    let before = read();
    let node = bed.node("node").start();
    node.replace_file("/etc/hosts", "127.0.1.1 node\n");
    node.sysctl("net.core.somaxconn", 16);
    assert_eq!(node.inside(read), ["127.0.1.1 node\n", "16\n"]);
    assert_eq!(read(), before);
}

#[test]
fn a_revealed_directory_is_all_that_ranks_see_of_a_closed_one() {
    let Some(bed) = Bed::new() else { return };
    let node = bed.node("node").start();
    node.inside(|| {
        fs::create_dir_all("/run/home/cache/tools").unwrap();
        fs::write("/run/home/cache/tools/file", "text").unwrap();
        fs::write("/run/home/private", "text").unwrap();
        fs::set_permissions("/run/home", std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
    });
    let readable = || {
        let read = |test: &mut nearwire_testbed::Test| {
            let paths = ["/run/home/cache/tools/file", "/run/home/private"];
            test.say(format!("{:?}", paths.map(|path| fs::read(path).is_ok())));
        };
        node.spawn("reader").run(read).hear()
    };
    assert_eq!(readable(), "[false, false]");
    node.reveal("/run/home/cache/tools".as_ref());
    assert_eq!(readable(), "[true, false]");
}

#[test]
fn a_nodes_processes_end_when_their_test_is_killed() {
    let Some(_possible) = Bed::new() else { return };
    let mut inner_test = Spawn::new("inner test").run(|test| {
        let node = Bed::new().unwrap().node("node").own_pids().start();
        let rank = node.spawn("sleeper").run(|_| std::thread::sleep(std::time::Duration::from_secs(600)));
        test.say(rank.pid());
        test.idle()
    });
    let pid = inner_test.read();
    assert!(!has_ended(pid));
    inner_test.kill();
    eventually("the rank ends", || has_ended(pid));
}
