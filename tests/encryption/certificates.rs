//! Whom certificates let in, and under which name.

use std::{fs, process::Command};

use nearwire_testbed::Relay;
use nearwire_testbed::authority::{A_DAY, Authority, Files, LOCALHOST, P_256};

use crate::{
    actor::{self, Actor},
    mentions,
};

fn start(files: &Files) -> Actor {
    Actor::start(files.give_to(actor::spawn("actor")))
}

#[test]
fn both_sides_prove_a_name_on_each_route_with_no_key() {
    let Some(authority) = Authority::new("root") else { return };
    let [server, client] = ["coordinator", "hospital"].map(|name| authority.issue(name, LOCALHOST));
    let mut server = Actor::start(server.give_to(actor::spawn("server")).env("NEARWIRE_ROUTES", ""));
    for (route, words) in [("shm", "by shm"), ("tcp", "encrypted with TLS 1.3")] {
        for callee in [server.address.to_string(), server.place("localhost")] {
            let mut client = Actor::start(client.give_to(actor::spawn("client")).env("NEARWIRE_ROUTES", route));
            mentions(&client.dial(callee), &["linked to coordinator", words, "certified as \"coordinator\""]);
            assert_eq!([client.name_at_peer(), client.echo(1 << 20)], ["hospital", "echoed"]);
        }
    }
    mentions(&server.dial(server.address.clone()), &["linked to coordinator by loopback"]);
}

#[test]
fn a_name_is_the_common_name_or_else_the_first_other() {
    let Some(authority) = Authority::new("root") else { return };
    let server = start(&authority.issue("server", LOCALHOST));
    for (subject, others, name) in [
        ("/CN=Zürich-1/O=tests -utf8", "DNS:other", "Zürich-1"),
        ("/CN=ที่นี่ -utf8", "DNS:other", "ที่นี่"),
        ("/O=tests", "URI:spiffe://tests/a,DNS:first,DNS:second", "first"),
        ("/O=tests", "URI:spiffe://tests/a", "spiffe://tests/a"),
        ("/CN=admin\x1b[2J", "DNS:plain", "plain"),
        ("/O=tests", "IP:127.0.0.1", "nobody"),
    ] {
        let mut client =
            start(&authority.issue_with("client", subject, [P_256, A_DAY], &format!("subjectAltName={others}")));
        client.dial(&server.address);
        assert_eq!(client.name_at_peer(), name);
    }
}

#[test]
fn the_address_and_the_key_are_not_enough_nor_is_a_certificate_where_there_is_a_key() {
    let Some(authority) = Authority::new("root") else { return };
    let files = authority.issue("server", LOCALHOST);
    let keyed = |route| actor::spawn("keyed").env("NEARWIRE_KEY", "a key").env("NEARWIRE_ROUTES", route);
    let (server, uncertified) = (Actor::start(files.give_to(keyed(""))), Actor::start(keyed("")));
    for (route, setting) in [("shm", "off"), ("shm", "on"), ("tcp", "on")] {
        let mut client = Actor::start(keyed(route).env("NEARWIRE_ENCRYPT", setting));
        for callee in [server.address.to_string(), server.place("localhost")] {
            mentions(&client.dial(callee), &["Refused", "takes only peers that prove a name", "NEARWIRE_TLS_CERT"]);
        }
    }
    mentions(&start(&files).dial(server.place("localhost")), &["Refused", "needs its job key"]);
    mentions(&start(&files).dial(&uncertified.address), &["Refused", "has no certificate"]);
}

#[test]
fn each_bad_certificate_has_its_own_error_on_both_sides() {
    let Some((authority, stranger)) = Authority::new("root").zip(Authority::new("stranger")) else { return };
    let dated = |name, dates| authority.issue_with(name, "/CN=dated", [P_256, dates], LOCALHOST);
    let trusting = |files| Files { ca: authority.path("ca.pem"), ..files };
    let (namesake, intermediate) = (Authority::new("root").unwrap(), authority.intermediate("middle"));
    let cases = [
        (dated("old", "-startdate 20200101000000Z -enddate 20210101000000Z"), "that expired", "it has expired"),
        (dated("new", "-startdate 21000101000000Z -enddate 21010101000000Z"), "not valid for another", "not yet valid"),
        (authority.issue("thief", LOCALHOST), "has revoked", "has been revoked"),
        (trusting(stranger.issue("foreign", LOCALHOST)), "no authority in NEARWIRE_TLS_CA", "no authority"),
        (trusting(namesake.issue("forged", LOCALHOST)), "no authority in NEARWIRE_TLS_CA", "no authority"),
        (trusting(intermediate.issue("unchained", LOCALHOST)), "intermediate", "intermediate"),
        (authority.issue("mailer", "extendedKeyUsage=emailProtection"), "for another purpose", "for another purpose"),
        (
            trusting(Files { cert: authority.path("ca.pem"), key: authority.path("ca.key"), ca: "".into() }),
            "an authority's",
            "an authority's",
        ),
    ];
    let good = authority.issue("good", LOCALHOST).give_to(actor::spawn("good"));
    let good = good.env("NEARWIRE_TLS_CRL", authority.revoke(&["thief"]));
    for (files, to_checker, to_holder) in cases {
        let (mut good, mut bad) = (Actor::start(good.clone()), start(&files));
        // With no host name to check, all else still is.
        for callee in [bad.address.to_string(), bad.place("localhost")] {
            mentions(&good.dial(callee), &["Refused", "has a certificate", to_checker]);
        }
        bad.process.await_output(to_holder);
        mentions(&bad.dial(&good.address), &["Refused", "refused this endpoint's certificate", to_holder]);
        good.process.await_output("dropped a connection");
    }
}

#[test]
fn a_listener_must_have_the_name_that_was_dialled() {
    let Some(authority) = Authority::new("root") else { return };
    let mut client = start(&authority.issue("client", LOCALHOST));
    let named = start(&authority.issue("named", LOCALHOST));
    let unnamed = start(&authority.issue("localhost", "keyUsage=digitalSignature"));
    mentions(&client.dial(named.place("127.0.0.1")), &["Refused", "not valid for the name 127.0.0.1", "localhost"]);
    mentions(&client.dial(unnamed.place("localhost")), &["Refused", "its subjectAltName has none"]);
    mentions(&client.dial(named.place("LocalHost")), &["linked to named"]);
}

#[test]
fn a_running_endpoint_takes_up_a_new_list_and_a_new_certificate() {
    let Some(authority) = Authority::new("root") else { return };
    let [server, honest, thief] = ["server", "honest", "thief"].map(|name| authority.issue(name, LOCALHOST));
    let server = Actor::start(server.give_to(actor::spawn("server")).env("NEARWIRE_TLS_CRL", authority.revoke(&[])));
    mentions(&start(&thief).dial(&server.address), &["linked to server"]);
    authority.revoke(&["thief"]);
    authority.issue_with("server", "/CN=renewed", [P_256, A_DAY], LOCALHOST);
    for _ in 0..2 {
        mentions(&start(&thief).dial(&server.address), &["has been revoked"]);
        mentions(&start(&honest).dial(&server.address), &["linked to renewed"]);
        authority.write("revoked.pem", "half a file");
    }
    mentions(&server.process.await_output("stay as they were"), &["NEARWIRE_TLS_CRL"]);
}

#[test]
fn an_intermediate_authority_can_revoke_and_be_revoked() {
    let Some(root) = Authority::new("root") else { return };
    let middle = root.intermediate("middle");
    let [server, honest, thief] = ["server", "honest", "thief"].map(|name| {
        let files = middle.issue(name, LOCALHOST);
        Files { cert: root.join(name, &[&files.cert, &files.ca]), ca: root.path("ca.pem"), ..files }
    });
    let server =
        Actor::start(server.give_to(actor::spawn("server")).env("NEARWIRE_TLS_CRL", middle.revoke(&["thief"])));
    mentions(&start(&honest).dial(&server.address), &["linked to server"]);
    mentions(&start(&thief).dial(&server.address), &["has been revoked"]);
    middle.join("revoked.pem", &[&root.revoke(&["middle"])]);
    mentions(&start(&honest).dial(&server.address), &["has been revoked"]);
    let trusting = Files {
        ca: root.join("both", &[&root.path("ca.pem"), &middle.path("ca.pem")]),
        ..root.issue("trusting", LOCALHOST)
    };
    let trusting = Actor::start(trusting.give_to(actor::spawn("server")).env("NEARWIRE_TLS_CRL", root.revoke(&[])));
    mentions(&start(&honest).dial(&trusting.address), &["has been revoked"]);
}

#[test]
fn every_list_of_an_authority_counts() {
    let Some(authority) = Authority::new("root") else { return };
    let [good, thief] = ["good", "thief"].map(|name| authority.issue(name, LOCALHOST));
    let older = authority.join("older", &[&authority.revoke(&[])]);
    let both = authority.join("both", &[&older, &authority.revoke(&["thief"])]);
    let (mut good, mut thief) =
        (Actor::start(good.give_to(actor::spawn("good")).env("NEARWIRE_TLS_CRL", both)), start(&thief));
    mentions(&thief.dial(&good.address), &["has been revoked"]);
    for callee in [thief.address.to_string(), thief.place("localhost")] {
        mentions(&good.dial(callee), &["has revoked"]);
    }
}

#[test]
fn a_new_list_that_could_not_be_read_at_first_is_tried_again() {
    let Some(authority) = Authority::new("root") else { return };
    let [server, thief] = ["server", "thief"].map(|name| authority.issue(name, LOCALHOST));
    let server = Actor::start(server.give_to(actor::spawn("server")).env("NEARWIRE_TLS_CRL", authority.revoke(&[])));
    authority.revoke(&["thief"]);
    // The connection takes the last descriptor, and none is left for the files.
    let is_free = |number: &usize| fs::read_link(format!("/proc/{}/fd/{number}", server.process.pid())).is_err();
    let limit_to = |most: usize| {
        let arguments = [format!("--pid={}", server.process.pid()), format!("--nofile={most}:")];
        assert!(Command::new("prlimit").args(arguments).status().unwrap().success());
    };
    limit_to((0..).find(is_free).unwrap() + 1);
    let mut first = start(&thief);
    first.process.say(format_args!("dial {}", server.address));
    server.process.await_output("stay as they were");
    limit_to(1000);
    mentions(&start(&thief).dial(&server.address), &["has been revoked"]);
}

#[test]
fn a_listener_is_not_taken_for_a_linked_peer_of_another_name() {
    let Some(authority) = Authority::new("root") else { return };
    let [server, mut client] = ["server", "client"].map(|name| start(&authority.issue(name, LOCALHOST)));
    for _ in 0..2 {
        mentions(&client.dial(server.place("localhost")), &["linked to server"]);
    }
    // The same identity under another name is what a false one would show.
    authority.issue_with("server", "/CN=another", [P_256, A_DAY], LOCALHOST);
    mentions(&client.dial(server.place("localhost")), &["Refused", "whose certificate has another name"]);
    assert_eq!(client.echo(1), "echoed");
}

#[test]
fn a_peer_that_cannot_be_dialled_back_for_its_certificate_is_not_taken_for_dead() {
    let Some(authority) = Authority::new("root") else { return };
    let server = start(&authority.issue("server", LOCALHOST));
    let mut client = start(&authority.issue("client", "extendedKeyUsage=clientAuth"));
    let relay = Relay::to(server.address.port());
    mentions(&client.dial(format!("localhost:{}", relay.place.port())), &["linked to server"]);
    // Until the server has answered, the end of the set-up may still be in the relay.
    assert_eq!(client.echo(1), "echoed");
    relay.reset();
    assert_ne!(client.echo(1), "echoed");
    mentions(&server.process.await_output("peer \"actor\""), &["lives, but its connection has broken"]);
}
