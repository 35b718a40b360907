//! `NEARWIRE_ENCRYPT` with no certificate.

use nearwire_testbed::Relay;

use crate::{
    actor::{self, Actor},
    contains,
    impostor::Impostor,
    mentions,
};

const ALTERED: &str = "got bytes that something on the way had altered";

fn start(name: &str, settings: &[(&str, &str)]) -> Actor {
    let spawn = actor::spawn(name).env("NEARWIRE_ENCRYPT", "on").env("NEARWIRE_KEY", "a key");
    Actor::start(settings.iter().fold(spawn, |spawn, (name, value)| spawn.env(name, value)))
}

#[test]
fn tcp_is_encrypted_and_shared_memory_stays_as_it_is() {
    let server = start("server", &[("NEARWIRE_ROUTES", "")]);
    for callee in [server.address.to_string(), server.place("127.0.0.1")] {
        let mut client = start("client", &[("NEARWIRE_ROUTES", "rdma,tcp")]);
        mentions(&client.dial(&callee), &["by tcp", "encrypted with TLS 1.3", "not rdma", "NEARWIRE_ENCRYPT"]);
        assert_eq!([0, 16_300, 16_385, 5 << 20].map(|len| client.echo(len)), ["echoed"; 4]);
        for setting in ["on", "off"] {
            let mut local = start("local", &[("NEARWIRE_ROUTES", ""), ("NEARWIRE_ENCRYPT", setting)]);
            mentions(&local.dial(&callee), &["by shm"]);
            assert_eq!(local.echo(100), "echoed");
        }
    }
}

#[test]
fn both_sides_hear_why_if_only_one_encrypts() {
    for (listener, dialler, why) in
        [("on", "off", "takes only encrypted connections"), ("off", "on", "does not encrypt")]
    {
        let server = start("server", &[("NEARWIRE_ENCRYPT", listener)]);
        let error = start("client", &[("NEARWIRE_ENCRYPT", dialler)]).dial(&server.address);
        mentions(&error, &["Refused", why, "NEARWIRE_ENCRYPT=on"]);
        server.process.await_output(why);
    }
}

#[test]
fn another_key_is_refused() {
    let server = start("server", &[]);
    let error = start("client", &[("NEARWIRE_KEY", "another")]).dial(Relay::to(server.address.port()).place);
    mentions(&error, &["Refused", "another key", "NEARWIRE_KEY"]);
    server.process.await_output("has another key");
}

/// Only the link through the relay fails, and the server says why.
fn assert_fails_one_link(to_client: &str, harm: impl Fn(&Relay, &mut Actor)) {
    let (server, mut bystander, mut client) = (start("server", &[]), start("bystander", &[]), start("client", &[]));
    let relay = Relay::to(server.address.port());
    mentions(&(bystander.dial(&server.address) + &client.dial(relay.place)), &["encrypted"]);
    assert_eq!(client.echo(100), "echoed");
    harm(&relay, &mut client);
    mentions(&client.echo(100_000), &["peer \"server\"", to_client]);
    mentions(&server.process.await_output("TLS"), &["peer \"client\"", "altered, repeated or dropped"]);
    assert_eq!(bystander.echo(100_000), "echoed");
    mentions(&client.dial(&server.address), &["encrypted"]);
}

#[test]
fn a_relay_that_alters_a_byte_fails_that_link_alone() {
    // A record's kind, its first byte of payload, and a later record.
    for (distance, to_client) in [(0, "gave up on the link"), (5, ALTERED), (90_000, ALTERED)] {
        assert_fails_one_link(to_client, |relay, _| relay.flip(distance));
    }
}

#[test]
fn a_relay_that_repeats_records_fails_that_link_alone() {
    assert_fails_one_link(ALTERED, |relay, client| {
        let before = relay.recording().len();
        assert_eq!(client.echo(100), "echoed");
        relay.replace(relay.recording().split_off(before));
    });
}

#[test]
fn a_recorded_connection_is_of_no_use_again() {
    let (server, mut client) = (start("server", &[]), start("client", &[]));
    let [first, second] = [(); 2].map(|()| Relay::to(server.address.port()));
    client.dial(first.place);
    assert_eq!(client.echo(100), "echoed");
    second.replace(first.recording());
    mentions(&start("replayer", &[]).dial(second.place), &["Refused"]);
    mentions(&server.process.await_output("dropped a connection"), &["fail TLS's check"]);
    assert_eq!(client.echo(100), "echoed");
}

#[test]
fn one_who_stands_between_two_sessions_gets_no_link_and_no_introduction() {
    let (server, mut client) = (start("the-server", &[]), start("the-client", &[]));
    let impostor = Impostor::before(server.address.port());
    mentions(&client.dial(impostor.place), &["Refused", "stands between the two sides"]);
    let overheard = impostor.finish();
    assert!(contains(&overheard, "has another key"), "it has not opened the two sessions");
    assert!(!contains(&overheard, "the-client") && !contains(&overheard, "the-server"));
    mentions(&client.dial(&server.address), &["encrypted"]);
}
