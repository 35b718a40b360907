//! `NEARWIRE_CHECKSUM=1` turns changed bytes into an error. Without it, the same damage must give wrong bytes, which
//! shows that it hit the payload.

use crate::{
    ranks::Scene,
    segment::{CELL, DATA, NEXT_SLOT, send_and_damage},
};

const ON: &[(&str, &str)] = &[("NEARWIRE_CHECKSUM", "1")];

#[track_caller]
fn assert_caught_only_by_checksums(damaged: impl Fn(&[(&str, &str)]) -> Scene) {
    assert_eq!(damaged(&[]).receive(), "wrong");
    let mut scene = damaged(ON);
    let outcome = scene.receive();
    scene.assert_only_the_client_failed(&outcome, "Corrupt", "changed on the way");
}

#[test]
fn a_bit_flipped_on_a_tcp_connection_is_an_error() {
    // One whole frame; one in pieces; one that is read straight into its buffer; and the second frame of a rendezvous.
    for (len, distance) in [(8, 39), (10_000, 9_000), (200_000, 190_000), (5 << 20, 9 << 19)] {
        assert_caught_only_by_checksums(|settings| {
            let (mut scene, relay) = Scene::over_tcp(settings);
            relay.flip(distance);
            scene.client.say(format_args!("send {len}"));
            scene
        });
    }
}

#[test]
fn a_bit_flipped_in_a_ring_is_an_error() {
    // In the slot; in the data area; in the first and the last of several pieces; and in a cell.
    let places = [(8, NEXT_SLOT + 32), (500, DATA + 400), (4000, DATA), (4000, DATA + 3992), (60_000, CELL + 50_000)];
    for (len, at) in places {
        assert_caught_only_by_checksums(|settings| {
            let mut scene = Scene::over_shm(settings);
            send_and_damage(&mut scene.client, len, &format!("flip {at}"));
            scene
        });
    }
}

#[test]
fn a_bit_flipped_in_a_tag_is_an_error() {
    let mut scene = Scene::over_shm(ON);
    send_and_damage(&mut scene.client, 8, &format!("flip {}", NEXT_SLOT + 16));
    let outcome = scene.receive();
    scene.assert_only_the_client_failed(&outcome, "Corrupt", "changed on the way");
}

#[test]
fn a_message_that_changed_while_no_receive_was_posted_is_an_error() {
    let (mut scene, relay) = Scene::over_tcp(ON);
    relay.flip(190_000);
    scene.client.say("send 200000");
    assert_eq!(scene.server.ask("probe 0"), "200000");
    let outcome = scene.receive();
    scene.assert_only_the_client_failed(&outcome, "Corrupt", "changed on the way");
}

#[test]
fn a_buffer_that_changes_under_a_cross_memory_read_is_an_error() {
    const LEN: usize = 1 << 20;
    let lent = |settings: &[(&str, &str)], changes: usize| {
        let mut scene = Scene::over_shm(settings);
        assert_eq!(scene.client.ask(format_args!("lend {LEN} {changes}")), "lent");
        scene
    };
    let mut intact = lent(ON, 0);
    assert_eq!(intact.receive(), "right");
    assert_eq!(intact.server.ask("pulled 0"), LEN.to_string());
    assert_caught_only_by_checksums(|settings| lent(settings, 1));
}

#[test]
fn undamaged_messages_pass() {
    let (over_tcp, _relay) = Scene::over_tcp(ON);
    for mut scene in [over_tcp, Scene::over_shm(ON)] {
        for len in [0, 1, 32, 33, 1024, 1025, 4095, 4096, 4097, 65_536, 65_537, 5 << 20] {
            scene.client.say(format_args!("send {len}"));
            assert_eq!(scene.receive(), "right", "{len} bytes");
        }
    }
}
