//! The bridge and its faults.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, SocketAddrV6, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use nearwire_testbed::{Bed, DEADLINE, Ip, Node};

fn listen(node: &Node, port: u16) -> TcpListener {
    node.inside(|| TcpListener::bind(("::", port))).unwrap()
}

fn dial(from: &Node, address: IpAddr, port: u16, limit: Duration) -> io::Result<TcpStream> {
    from.inside(|| {
        let target = match address {
            IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, nix::net::if_::if_nametoindex("eth0").unwrap()).into(),
            IpAddr::V4(_) => SocketAddr::new(address, port),
        };
        TcpStream::connect_timeout(&target, limit)
    })
}

const BRIEFLY: Duration = Duration::from_millis(200);

#[test]
fn nodes_reach_each_other_with_every_kind_of_address() {
    let Some(bed) = Bed::new() else { return };
    for ip in [Ip::V4, Ip::V6Only, Ip::V4LinkLocal, Ip::V6LinkLocal] {
        let [a, b] = ["a", "b"].map(|name| bed.node(name).ip(ip).start());
        let _listener = listen(&b, 7000);
        assert_eq!(dial(&a, b.address(), 7000, DEADLINE).unwrap().local_addr().unwrap().ip(), a.address());
        assert_eq!(a.ip("address show eth0").matches(" scope ").count(), 1, "{ip:?}");
    }
}

#[test]
fn a_node_can_have_only_loopback_or_nothing_or_a_docker_bridge() {
    let Some(bed) = Bed::new() else { return };
    let addresses = |node: &Node| node.ip("address show").matches("inet ").count();
    assert_eq!(addresses(&bed.node("down").ip(Ip::LoopbackDown).start()), 0);
    let alone = bed.node("alone").ip(Ip::LoopbackOnly).start();
    assert_eq!(addresses(&alone), 1);
    alone.add_interface("docker0", "172.17.0.1/16");
    assert!(alone.ip("address show docker0").contains("inet 172.17.0.1/16"));
}

#[test]
fn a_cut_is_silent_and_heals() {
    let Some(bed) = Bed::new() else { return };
    let [a, b] = ["a", "b"].map(|name| bed.node(name).start());
    let _listener = listen(&b, 7000);
    b.cut();
    assert_eq!(dial(&a, b.address(), 7000, BRIEFLY).unwrap_err().kind(), ErrorKind::TimedOut);
    b.heal();
    dial(&a, b.address(), 7000, DEADLINE).unwrap();
}

#[test]
fn a_firewall_allows_only_its_ports() {
    let Some(bed) = Bed::new() else { return };
    let [a, b] = ["a", "b"].map(|name| bed.node(name).start());
    let _listeners = [listen(&b, 7000), listen(&b, 8000)];
    b.allow_only_ports(7000..=7010);
    dial(&a, b.address(), 7000, DEADLINE).unwrap();
    assert_eq!(dial(&a, b.address(), 8000, BRIEFLY).unwrap_err().kind(), ErrorKind::TimedOut);
}

#[test]
fn loss_drops_some_packets_and_not_all() {
    let Some(bed) = Bed::new() else { return };
    let [a, b] = ["a", "b"].map(|name| bed.node(name).start());
    let [sender, receiver] = [&a, &b].map(|node| node.inside(|| UdpSocket::bind((node.address(), 7000))).unwrap());
    let send = |byte: u8| sender.send_to(&[byte], (b.address(), 7000)).unwrap();
    receiver.set_read_timeout(Some(DEADLINE)).unwrap();
    let receive = || {
        let mut byte = [0];
        receiver.recv(&mut byte).unwrap();
        byte[0]
    };
    send(0);
    receive(); // the neighbour is now known
    b.lose(50);
    for _ in 0..100 {
        send(1);
    }
    b.heal();
    send(0);
    let arrived = std::iter::repeat_with(receive).take_while(|&byte| byte == 1).count();
    assert!((10..90).contains(&arrived), "{arrived} of 100");
}
