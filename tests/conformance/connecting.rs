//! Finding a peer by `host:port`, over IPv4 and IPv6, with and without the key. Endpoints that only dial.

use std::{
    net::{IpAddr, TcpListener},
    time::Duration,
};

use nearwire::{Config, Endpoint, ErrorKind, Peer, RouteKind, Source};
use nearwire_testbed::skip;

use crate::pair::{Side, fails, mentions};

fn open(adjust: impl FnOnce(Config) -> Config) -> Endpoint {
    Endpoint::with_config(adjust(Config::from_env().unwrap())).unwrap()
}

/// Listens, tells the other side the port, and echoes one message.
fn serve(side: &mut Side<'_>, adjust: impl FnOnce(Config) -> Config) {
    let mut server = open(|config| adjust(config.port(0).name("the server")));
    side.trade_idle(server.address().port());
    let (bytes, status) = server.recv_vec(Source::Any, 1).unwrap();
    server.send(status.source(), 2, &bytes).unwrap();
    let client = server.peer(status.source()).unwrap();
    side.assert_route(&client);
    assert_eq!(client.ip().map(|ip| ip.is_loopback()), (side.way.kind == RouteKind::Tcp).then_some(true));
    assert_eq!(server.peers().len(), 1);
}

fn call(side: &Side<'_>, mut client: Endpoint, place: &str) -> Peer {
    let server = client.connect_to(place).unwrap();
    assert_eq!(client.connect_to(&format!(" {place}\n")).unwrap(), server, "one endpoint is one peer");
    assert_eq!(server.name(), Some("the server"));
    client.send(&server, 1, b"echo").unwrap();
    assert_eq!(client.recv_vec(&server, 2).unwrap().0, b"echo");
    side.assert_route(&server);
    server
}

#[test]
fn the_same_user_on_the_same_node_needs_no_key() {
    pair!(|side| serve(side, |config| config), |side| {
        let port = side.trade_idle("");
        call(side, open(|config| config), &format!("127.0.0.1:{port}"));
    });
}

fn call_with_key(side: &mut Side<'_>, ip: &str, host: &str) {
    let place = format!("{host}:{}", side.trade_idle(""));
    let server = call(side, open(|config| config.key("sesame").interfaces([ip])), &place);
    if side.way.kind == RouteKind::Tcp {
        mentions(server.route().unwrap().detail(), &[&format!("to {place}")]);
        assert_eq!(server.ip(), Some(ip.parse::<IpAddr>().unwrap()));
    } else {
        assert_eq!(server.ip(), None);
    }
}

#[test]
fn the_key_admits_a_peer_over_ipv4() {
    pair!(|side| serve(side, |config| config.key("sesame").interfaces(["127.0.0.1"])), |side| {
        call_with_key(side, "127.0.0.1", "127.0.0.1");
    });
}

#[test]
fn the_key_admits_a_peer_over_ipv6() {
    if let Err(error) = TcpListener::bind("[::1]:0") {
        return skip(format_args!("there is no IPv6 loopback: {error}"));
    }
    pair!(|side| serve(side, |config| config.key("sesame").interfaces(["::1"])), |side| {
        call_with_key(side, "::1", "[::1]");
    });
}

#[test]
fn a_wrong_or_missing_key_is_refused_and_the_right_one_still_gets_in() {
    pair!(|side| serve(side, |config| config.key("sesame")), |side| {
        let place = format!("127.0.0.1:{}", side.trade_idle(""));
        for mut intruder in [open(|config| config.key("barley")), open(|config| config)] {
            let error = fails(intruder.connect_to(&place), ErrorKind::Refused);
            mentions(&error, &[&place, "NEARWIRE_KEY"]);
            assert!(!error.to_string().contains("barley"), "{error}");
            assert_eq!(intruder.peers(), []);
        }
        call(side, open(|config| config.key("sesame")), &place);
    });
}

#[test]
fn a_key_that_the_server_lacks_is_refused() {
    pair!(|side| serve(side, |config| config), |side| {
        let place = format!("127.0.0.1:{}", side.trade_idle(""));
        let mut client = open(|config| config.key("sesame").timeout(Duration::from_secs(20)));
        mentions(fails(client.connect_to(&place), ErrorKind::Refused), &["NEARWIRE_KEY"]);
        call(side, open(|config| config), &place);
    });
}

#[test]
fn a_peer_that_has_closed_is_refused_by_its_address() {
    pair!(
        |side| {
            let address = open(|config| config).address().clone();
            side.trade_idle(address);
        },
        |side| {
            let address = side.trade_idle("").parse().unwrap();
            let gone = side.end.connect(&address).unwrap();
            let error = fails(side.end.recv_vec(&gone, 1), ErrorKind::Refused);
            assert_eq!(error.peer(), Some(gone.id()));
            mentions(error, &["closed or died"]);
            fails(side.end.send(&gone, 1, b"anyone?"), ErrorKind::Refused);
        },
    );
}

/// How many of this process's sockets accept connections.
fn listening_sockets() -> usize {
    let is_listening = |fd: libc::c_int| {
        let (mut accepts, mut len): (libc::c_int, libc::socklen_t) = (0, 4);
        // SAFETY: the kernel writes at most one int.
        unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_ACCEPTCONN, (&raw mut accepts).cast(), &mut len) };
        accepts != 0
    };
    let names = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| is_listening(name.to_str().unwrap().parse().unwrap())).count()
}

#[test]
fn an_endpoint_that_only_dials_listens_nowhere_and_talks_both_ways() {
    const LONG: usize = 3 << 20;
    pair!(
        |side| {
            let (mut server, client) = side.fresh(|config| config);
            mentions(fails(server.establish(&client), ErrorKind::Refused), &["NEARWIRE_LISTEN=off"]);
            let address = side.trade_idle("").parse().unwrap();
            let (bytes, status) = server.recv_vec(Source::Any, 1).unwrap();
            let client = server.connect(&address).unwrap();
            assert_eq!(client.id(), status.source(), "the address names the peer that has dialled");
            server.send(&client, 2, &bytes).unwrap();
            side.assert_route(&client);
        },
        |side| {
            let before = listening_sockets();
            let (mut client, server) = side.fresh(|config| config.set("listen", "off").unwrap());
            assert!(before > 0 && listening_sockets() == before);
            assert_eq!((client.address().port(), client.address().candidates()), (0, &[][..]));
            side.trade_idle(client.address());
            client.send(&server, 1, &vec![7; LONG]).unwrap();
            assert!(client.recv_vec(&server, 2).unwrap().0 == vec![7; LONG]);
            side.assert_route(&server);
            let itself = client.connect(&client.address().clone()).unwrap();
            assert_eq!((client.establish(&itself).unwrap().kind(), itself.ip()), (RouteKind::Loopback, None));
        },
    );
}

#[test]
fn an_endpoint_that_only_dials_takes_a_range_of_ports_and_not_one_port() {
    Endpoint::with_config(Config::new().listen(false).ports(7000..=7100)).unwrap();
    let error = fails(Endpoint::with_config(Config::new().listen(false).port(7000)), ErrorKind::InvalidInput);
    mentions(error, &["NEARWIRE_PORT", "NEARWIRE_LISTEN"]);
}
