//! Two containers that share any mix of hostname, /dev/shm, network, pids and users.

use nearwire::RouteKind;
use nearwire_testbed::Bed;
use nix::sys::personality::{self, Persona};

use crate::actor::{Actor, LARGE};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Users {
    Same,
    /// One user, who has another uid in each container.
    OwnNamespaces,
    Different,
}

fn every_mix(users: Users) {
    let Some(bed) = Bed::new() else { return };
    // With one layout, whatever one rank has at an address, the other has something like it there.
    personality::set(Persona::ADDR_NO_RANDOMIZE).unwrap();
    for mix in 0..16 {
        let [hostname, shm, network, pids] = [1, 2, 4, 8].map(|bit| mix & bit != 0);
        println!("shared: hostname {hostname}, shm {shm}, network {network}, pids {pids}");
        let first = bed.node("first").own_pids();
        let first = if users == Users::OwnNamespaces { first.own_users() } else { first }.start();
        let mut second = bed.node(if hostname { "first" } else { "second" });
        second = if shm { second.shm_of(&first) } else { second };
        second = if network { second.network_of(&first) } else { second };
        second = if pids { second.pids_of(&first) } else { second.own_pids() };
        let second = match users {
            Users::Same => second.start(),
            Users::OwnNamespaces => second.own_users().start(),
            Users::Different => second.other_user().start(),
        };
        let best = match (network, users) {
            (true, Users::Different) => RouteKind::Memfd,
            (true, _) => RouteKind::ShmFile,
            (false, Users::Same | Users::OwnNamespaces) if shm => RouteKind::ShmFile,
            (false, _) => RouteKind::Tcp,
        };
        let [mut a, mut b] = [Actor::start(first.spawn("a")), Actor::start(second.spawn("b"))];
        assert_eq!(a.does("pid") == b.does("pid"), !pids);
        a.connect(&mut b, best);
        // Each has its own message at the address from which the other's could be read.
        a.say(format_args!("swap b 4 5 {LARGE}"));
        b.does(format_args!("swap a 5 4 {LARGE}"));
        a.done();
        assert_eq!([first.shm_names(), second.shm_names()].concat(), [""; 0]);
    }
}

#[test]
fn one_user_gets_the_best_route_and_the_right_bytes() {
    every_mix(Users::Same);
}

#[test]
fn user_namespaces_get_the_best_route_and_the_right_bytes() {
    every_mix(Users::OwnNamespaces);
}

#[test]
fn two_users_get_the_best_route_and_the_right_bytes() {
    every_mix(Users::Different);
}
