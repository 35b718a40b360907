//! What the text, the JSON and the metrics hold, and that the manual says the same.

use std::collections::{BTreeMap, BTreeSet};

use nearwire::{Filter, Source, Tag};
use nearwire_testbed::{Process, Spawn};
use nix::sys::socket::{Shutdown, SockaddrIn, getpeername, shutdown};
use serde_json::{Value, json};

use crate::ranks::{Kind, LONG, Ranks};
use crate::{endpoint_of, open, top};

/// The rows of the tables under a heading of the manual, without their backticks.
fn documented(heading: &str) -> Vec<Vec<String>> {
    let section = include_str!("../../../docs/monitoring.md").split_once(&format!("\n## {heading}\n")).unwrap().1;
    let rows = section.lines().take_while(|line| !line.starts_with("##")).filter(|line| line.starts_with("| `"));
    rows.map(|row| row.trim_matches('|').split('|').map(|cell| cell.trim().replace('`', "")).collect()).collect()
}

/// A server with a masked receive, two unexpected messages and a peer that died; and its client.
fn eventful_server() -> (Process, Process) {
    let mut server = Spawn::new("server").env("NEARWIRE_ROUTES", "tcp").run(|test| {
        let mut endpoint = open("a \"server\" \\ \n");
        test.say(endpoint.address());
        let doomed = endpoint.recv(Source::Any, 1, &mut [0; 64]).unwrap().source();
        endpoint.recv(doomed, 9, &mut [0; 64]).unwrap();
        test.say("met");
        endpoint.recv(doomed, 2, &mut []).unwrap_err();
        endpoint.probe(Source::Any, Tag::new(u64::MAX).in_space(4)).unwrap();
        endpoint.start_recv(
            Source::Any,
            Filter::masked(Tag::new(0x50).in_space(6), 0xf0).with_space_mask(0xff),
            vec![],
        );
        test.say("hung");
        test.idle()
    });
    let (address, mut doomed) = (server.hear(), Spawn::new("doomed").run(crate::client));
    doomed.say(&address);
    server.expect("met");
    doomed.kill();
    let mut client = Spawn::new("client").run(|test| {
        let mut endpoint = open("client");
        let server = endpoint.connect(&test.read()).unwrap();
        endpoint.send(&server, Tag::new(2).in_space(3), b"eager").unwrap();
        let _ = endpoint.send(&server, Tag::new(u64::MAX).in_space(4), &vec![0; LONG]);
    });
    client.say(address);
    server.expect("hung");
    (server, client)
}

#[track_caller]
fn assert_has(object: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&object[key], value, "{key} of {object:#}");
    }
}

#[test]
fn filters_and_unexpected_messages_are_shown() {
    let (server, client) = eventful_server();
    let (seen, seen_client) = (endpoint_of(&server), endpoint_of(&client));
    let peer = &seen["peers"][1];
    assert_has(peer, json!({ "identity": seen_client["identity"].as_str().unwrap(), "rank": null }));
    assert_eq!(peer["route"]["transport"], "tcp");
    let receive =
        json!({ "kind": "receive", "peer": null, "tag": "0x50", "mask": "0xf0", "space": "0x6", "space_mask": "0xff" });
    assert_has(&seen["waiting"][0], receive);
    assert_has(&seen_client["waiting"][0], json!({ "kind": "send", "tag": "0xffffffffffffffff", "space": "0x4" }));

    let mut messages = seen["unexpected"].as_array().unwrap().clone();
    messages.sort_by_key(|message| message["bytes"].as_u64());
    assert_eq!(messages.len(), 2);
    assert_has(
        &messages[0],
        json!({ "peer": peer["id"], "tag": "0x2", "space": "0x3", "bytes": 5, "rendezvous": false }),
    );
    assert_has(&messages[1], json!({ "space": "0x4", "bytes": LONG, "rendezvous": true, "internal": false }));

    let text = top(&server, "").stdout;
    assert!(text.contains("receive from any peer, tag 0x50 (mask 0xf0) in space 0x6 (mask 0xff)\n"), "{text}");
    assert!(text.contains(" s: 5 B from \"client\" (") && text.contains("), tag 0x2 in space 0x3\n"), "{text}");
}

#[test]
fn ranks_are_shown_even_of_peers_that_have_not_connected() {
    let job = Ranks::start(Kind::Async, "shm", &["compute", "recv 2 7 0 8", "compute"]);
    job.await_view("--once", &["rank 1\"  rank 1  up ", "receive from rank 2 ("]);
    let seen = job.json(1);
    let ranks = Value::from_iter(seen["peers"].as_array().unwrap().iter().map(|peer| peer["rank"].clone()));
    assert_eq!((&seen["rank"], &ranks), (&json!(1), &json!([0, 1, 2])));
    assert!(seen["peers"][1]["route"].is_null(), "{seen:#}");
}

/// Notes each key of an object and its type, and does the same for the objects that the manual says it holds.
fn check_shape(
    value: &Value,
    name: &str,
    shapes: &BTreeMap<(String, String), String>,
    seen: &mut BTreeSet<(String, String)>,
) {
    let (name, value) = match (name.strip_suffix(" or null"), value) {
        (Some(_), Value::Null) => return,
        (stripped, _) => (stripped.unwrap_or(name), value),
    };
    match (name, value) {
        ("integer", _) => assert!(value.is_u64(), "{value} is no integer"),
        ("hex", Value::String(text)) => assert!(u64::from_str_radix(text.strip_prefix("0x").unwrap(), 16).is_ok()),
        ("number", Value::Number(_)) | ("string", Value::String(_)) | ("boolean", Value::Bool(_)) => {}
        (_, Value::Array(items)) => {
            items.iter().for_each(|item| check_shape(item, name.strip_prefix("list of ").expect(name), shapes, seen));
        }
        (_, Value::Object(fields)) => {
            for (key, field) in fields {
                let place = (name.to_owned(), key.clone());
                check_shape(
                    field,
                    shapes.get(&place).unwrap_or_else(|| panic!("the manual lacks {place:?}")),
                    shapes,
                    seen,
                );
                seen.insert(place);
            }
        }
        _ => panic!("{value} is no {name}"),
    }
}

#[test]
fn the_json_has_the_documented_shape() {
    let mut shapes = BTreeMap::new();
    for row in documented("JSON") {
        shapes.extend(row[1].split(", ").map(|key| ((row[0].clone(), key.to_owned()), row[2].clone())));
    }
    let ((server, client), mut seen) = (eventful_server(), BTreeSet::new());
    client.stop();
    check_shape(&top(&server, &format!("--json --pid {}", client.pid())).json(), "view", &shapes, &mut seen);
    let job = Ranks::start(Kind::Plain, "shm", &["allreduce", "compute"]);
    let view = job.await_view("--once --json", &["allreduce"]);
    check_shape(&serde_json::from_str(&view).unwrap(), "view", &shapes, &mut seen);
    assert_eq!(seen, shapes.into_keys().collect());
}

#[test]
fn the_metrics_are_the_documented_ones_and_have_the_counters() {
    let (server, client) = eventful_server();
    client.stop();
    let seen = endpoint_of(&server);
    let metrics = top(&server, &format!("--prometheus --pid {}", client.pid())).stdout;

    let (mut types, mut series, mut lines) = (Vec::new(), BTreeMap::new(), metrics.lines().peekable());
    while let Some(help) = lines.next() {
        let name = help.strip_prefix("# HELP ").unwrap().split(' ').next().unwrap();
        types.push([name, lines.next().unwrap().strip_prefix(&format!("# TYPE {name} ")).unwrap()]);
        while let Some(sample) = lines.next_if(|line| line.starts_with(&format!("{name}{{"))) {
            let (labelled, value) = sample.rsplit_once(' ').unwrap();
            assert_eq!(series.insert(labelled, value.parse::<u64>().unwrap()), None, "{sample}");
        }
    }
    let rows = documented("Prometheus");
    let rows = rows.iter().flat_map(|row| row[0].split(", ").map(|name| [name, &row[1]]));
    assert_eq!(types, Vec::from_iter(rows));

    // The name's newline has been made printable, so its backslash is escaped too.
    let own = format!(r#"pid="{}",endpoint={},name="a \"server\" \\ \\n""#, server.pid(), seen["id"]);
    let peer = format!(r#"{own},peer="{}",peer_name="client""#, seen["peers"][1]["id"]);
    let value = |name: &str, labels: &str| series[&*format!("nearwire_{name}{{{labels}}}")];
    assert_eq!(
        ["peers", "operations", "unexpected_messages", "unexpected_bytes"].map(|name| value(name, &own)),
        [1, 1, 2, 5]
    );
    let of_peer = ["peer_up", "peer_sent_messages_total", "peer_received_messages_total", "peer_received_bytes_total"];
    assert_eq!(of_peer.map(|name| value(name, &peer)), [1, 0, 2, LONG as u64 + 5]);
    let is_up = |process: &Process| {
        series.iter().find(|(name, _)| name.starts_with(&format!("nearwire_up{{pid=\"{}\"", process.pid()))).unwrap().1
    };
    assert_eq!([is_up(&server), is_up(&client)], [&1, &0]);
}

#[test]
fn kept_bytes_are_shown_in_every_view() {
    let mut process = Spawn::new("prefetcher").run(|test| {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let mut endpoint = open("prefetcher");
            let itself = endpoint.connect(&endpoint.address().clone()).unwrap();
            endpoint.start_send(&itself, 1, vec![0; LONG]);
            endpoint.probe(&itself, 1).unwrap();
            let endpoint = nearwire::AsyncEndpoint::new(endpoint).unwrap();
            // One poll starts to fetch the payload, and nobody takes it.
            let mut receive = Box::pin(endpoint.recv_vec(&itself, 1));
            assert!(receive.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop())).is_pending());
            test.say("fetching");
            test.idle()
        })
    });
    process.expect("fetching");
    let seen = endpoint_of(&process);
    // Each copy also counts for its operation.
    let kept = LONG + 256;
    assert!(seen["bytes_kept"] == kept && seen["kept"]["prefetches"] == kept && seen["kept"]["sends"] == 0, "{seen:#}");
    assert_eq!(seen["peers"][0]["bytes_kept"], kept);
    assert!(top(&process, "").stdout.contains("  kept: 3.0 MiB of prefetches\n"));
    assert!(top(&process, "--prometheus").stdout.contains(&format!(",purpose=\"prefetches\"}} {kept}\n")));
}

#[test]
fn shared_buffers_are_shown_in_every_view() {
    let mut process = Spawn::new("loader").run(|test| {
        let (mut loader, mut reader) = (open("loader"), open("reader"));
        let peer = loader.connect(reader.address()).unwrap();
        let batch = loader.take_buffer(LONG).unwrap().freeze();
        loader.send_buffer(&peer, 1, &batch).unwrap();
        let (held, _) = reader.recv_buffer(nearwire::Source::Any, 1).unwrap();
        test.say(held.is_in_place());
        test.idle()
    });
    process.expect("true");
    let text = top(&process, "").stdout;
    assert!(text.contains("  shared buffers: 3 MiB of 1 GiB\n  lent: 3 MiB to \"reader\""), "{text}");
    let json = top(&process, "--json").json().to_string();
    assert!(["pool_bytes", "bytes_lent"].iter().all(|key| json.contains(&format!("\"{key}\":{LONG}"))), "{json}");
    let metrics = top(&process, "--prometheus").stdout;
    for name in ["nearwire_pool_bytes{", "nearwire_peer_lent_bytes{"] {
        assert!(metrics.lines().any(|line| line.starts_with(name) && line.ends_with(&format!(" {LONG}"))), "{metrics}");
    }
}

#[test]
fn a_resumed_link_is_shown_in_every_view() {
    let settings = [("NEARWIRE_ROUTES", "tcp"), ("NEARWIRE_INTERFACES", "127.0.0.1"), ("NEARWIRE_RESUME", "5min")];
    let spawn = settings.into_iter().fold(Spawn::new("both"), |spawn, (name, value)| spawn.env(name, value));
    let mut process = spawn.run(|test| {
        let (mut server, mut client) = (open("server"), open("client"));
        let peer = client.connect(server.address()).unwrap();
        client.send(&peer, 1, &[]).unwrap();
        server.recv(Source::Any, 1, &mut []).unwrap();
        let dialled = |fd| getpeername::<SockaddrIn>(fd).is_ok_and(|far| far.port() == server.address().port());
        shutdown((3..100).find(|&fd| dialled(fd)).unwrap(), Shutdown::Both).unwrap();
        client.send(&peer, 2, &[]).unwrap();
        server.recv(Source::Any, 2, &mut []).unwrap();
        // The message may have come in the replay, and an endpoint takes its new link up only in a call.
        nearwire_testbed::eventually("the server has its new link", || {
            server.progress();
            server.peers()[0].counters().resumptions == 1
        });
        test.say("resumed");
        test.idle()
    });
    process.expect("resumed");
    let text = top(&process, "").stdout;
    let line = text.lines().find(|line| line.starts_with("  new links: 1 to \"client\"")).expect(&text);
    assert!(line.contains("now tcp") && line.contains("resumed after the peer lost its connection"), "{line}");
    assert!(top(&process, "--json").json().to_string().contains("\"resumptions\":1"));
    let metrics = top(&process, "--prometheus").stdout;
    assert!(
        metrics.lines().any(|it| it.starts_with("nearwire_peer_resumptions_total{") && it.ends_with(" 1")),
        "{metrics}"
    );
}
