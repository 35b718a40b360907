//! A connection storm: 640 clients on 4 nodes each ask 32 servers at once, and half start before any server has.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use nearwire::{Endpoint, Peer, Source, Transport};
use nearwire_testbed::{Bed, Node, Process, Resource, Spawn, Test};

use crate::payload;

const NODES: usize = 4;
const SERVERS_A_NODE: usize = 8;
const CLIENTS_A_NODE: usize = 160;
const CLIENTS: usize = NODES * CLIENTS_A_NODE;
const FIRST_PORT: usize = 7000;
const QUESTION: u64 = 1;
const ANSWER: u64 = 2;
const ANSWER_LEN: usize = 256;

fn open() -> Endpoint {
    Endpoint::open().unwrap()
}

fn assert_best_route(peer: &Peer) {
    let is_local = peer.host() == nix::unistd::gethostname().unwrap().to_str();
    let route = peer.route().unwrap();
    assert_eq!(route.kind().transport(), Some(if is_local { Transport::Shm } else { Transport::Tcp }), "{route}");
}

fn seed(client: u64, server: u64) -> u64 {
    client << 16 | server
}

fn serve(test: &mut Test) {
    let server = test.read();
    let mut endpoint = open();
    let mut served = HashSet::new();
    while served.len() < CLIENTS {
        let (mut question, mut answer) = ([0; 8], [0; ANSWER_LEN]);
        let asker = endpoint.recv(Source::Any, QUESTION, &mut question).unwrap().source();
        let client = u64::from_le_bytes(question);
        assert!(served.insert(client), "client {client} was heard twice");
        payload::fill(&mut answer, seed(client, server));
        endpoint.send(asker, ANSWER, &answer).unwrap();
        assert_best_route(&endpoint.peer(asker).unwrap());
    }
    test.say("served");
    test.expect("close");
    endpoint.close().unwrap();
}

fn ask_everyone(test: &mut Test) {
    let client: u64 = test.read();
    let servers = test.hear();
    let mut endpoint = open();
    test.say("asking");
    let servers: Vec<Peer> = servers.split(' ').map(|server| endpoint.connect_to(server).unwrap()).collect();
    for server in &servers {
        endpoint.send(server, QUESTION, &client.to_le_bytes()).unwrap();
    }
    for (number, server) in (0..).zip(&servers) {
        let mut answer = [0; ANSWER_LEN];
        assert_eq!(endpoint.recv(server, ANSWER, &mut answer).unwrap().len(), ANSWER_LEN);
        payload::check(&answer, seed(client, number));
        assert_best_route(server);
    }
    test.say("answered");
    test.expect("close");
    endpoint.close().unwrap();
}

fn rank(node: &Node, name: String) -> Spawn {
    let spawn = node.spawn(name).limit(Resource::RLIMIT_NOFILE, 1024).deadline(Duration::from_secs(300));
    spawn.env("NEARWIRE_KEY", "the job's key").env("NEARWIRE_LOG", "warn")
}

#[test]
fn every_client_gets_the_right_answer_from_every_server() {
    let Some(bed) = Bed::new() else { return };
    let nodes: Vec<_> = (0..NODES).map(|number| bed.node(&format!("node{number}")).start()).collect();
    nodes.iter().for_each(|node| node.sysctl("net.core.somaxconn", 16));
    let places = (0..NODES * SERVERS_A_NODE).map(|number| (&nodes[number % NODES], FIRST_PORT + number / NODES));
    let list: Vec<_> = places.clone().map(|(node, port)| format!("{}:{port}", node.address())).collect();
    let start_client = |number: usize| {
        let mut client = rank(&nodes[number % NODES], format!("client{number}")).run(ask_everyone);
        client.say(number);
        client.say(list.join(" "));
        client
    };

    let start = Instant::now();
    let mut clients: Vec<Process> = (0..CLIENTS / 2).map(start_client).collect();
    clients.iter_mut().for_each(|client| client.expect("asking"));
    let start_server = |(number, (node, port)): (usize, (&Node, usize))| {
        let mut server = rank(node, format!("server{number}")).env("NEARWIRE_PORT", port.to_string()).run(serve);
        server.say(number);
        server
    };
    let mut servers: Vec<Process> = places.enumerate().map(start_server).collect();
    clients.extend((CLIENTS / 2..CLIENTS).map(start_client));
    clients[CLIENTS / 2..].iter_mut().for_each(|client| client.expect("asking"));
    clients.iter_mut().for_each(|client| client.expect("answered"));
    servers.iter_mut().for_each(|server| server.expect("served"));

    let server = &servers[0];
    println!(
        "{} links in {:.1?}. One server: {} descriptors, {} threads, {} KiB of private and {} KiB of shared memory. \
         One node's /dev/shm: {} KiB.",
        clients.len() * servers.len(),
        start.elapsed(),
        server.descriptors(),
        server.figure("Threads"),
        server.figure("RssAnon"),
        server.figure("RssShmem"),
        nodes[0].shm_used() >> 10
    );
    assert!((CLIENTS..CLIENTS + 20).contains(&server.descriptors()));
    assert!(server.figure("Threads") <= 2);

    let mut ranks: Vec<_> = clients.into_iter().chain(servers).collect();
    ranks.iter_mut().for_each(|rank| rank.say("close"));
    for output in ranks.into_iter().map(Process::finish) {
        assert!(!output.contains("ERROR") && !output.contains("died"), "{output}");
    }
    assert!(nodes.iter().all(|node| node.shm_names().is_empty()));
}
