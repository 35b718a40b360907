//! Every packet of a job on two nodes.

use std::io::Read;

use nearwire::{Address, Job, Reduction, RouteKind, Source};
use nearwire_testbed::{Bed, Node, Spawn, Test, authority::Authority};
use socket2::{Domain, Socket, Type};

use crate::{actor::PAYLOAD, contains};

const REGION: &str = "what a region holds";
const NUMBERS: &[u8; 16] = b"numbers to unite";

fn rank(test: &mut Test) {
    let mut job = Job::from_env().unwrap();
    let (other, group) = (job.peer(1 - job.rank()).unwrap(), job.group());
    let endpoint = job.endpoint();
    let region = endpoint.create_region(100).unwrap();
    endpoint.send(other, 1, &[&region.key().to_le_bytes(), PAYLOAD.as_bytes()].concat()).unwrap();
    let key = u64::from_le_bytes(*endpoint.recv_vec(Source::Any, 1).unwrap().0.first_chunk().unwrap());
    let remote = endpoint.open_region(other, key).unwrap();
    endpoint.put(remote.at(0), REGION.as_bytes()).unwrap();
    endpoint.collective(group.allreduce(NUMBERS.repeat(10_000), Reduction::Max)).unwrap();
    assert_eq!(endpoint.establish(other).unwrap().kind(), RouteKind::Tcp);
    test.say(endpoint.address());
    job.barrier().unwrap();
}

/// Runs `work`, and gives the packets that the node has sent and received meanwhile.
fn capture<T>(node: &Node, work: impl FnOnce() -> T) -> (Vec<u8>, T) {
    let every_protocol = i32::from((libc::ETH_P_ALL as u16).to_be()).into();
    let socket = node.inside(|| Socket::new(Domain::PACKET, Type::RAW, Some(every_protocol)).unwrap());
    nix::sys::socket::setsockopt(&socket, nix::sys::socket::sockopt::RcvBufForce, &(64 << 20)).unwrap();
    socket.set_nonblocking(true).unwrap();
    let (outcome, mut packets, mut packet) = (work(), Vec::new(), vec![0; 1 << 17]);
    while let Ok(len) = (&socket).read(&mut packet) {
        packets.extend(&packet[..len]);
    }
    (packets, outcome)
}

/// What a capture shows of a job whose ranks have these settings.
fn secrets_seen(bed: &Bed, names: [&str; 2], adjust: impl Fn(Spawn, &Node) -> Spawn) -> Vec<&'static str> {
    let nodes = names.map(|name| bed.node(name).start());
    let (packets, addresses) = capture(&nodes[0], || {
        let mut ranks = [0, 1].map(|number| {
            let spawn = nodes[number].spawn("rank").env("NEARWIRE_NAME", "secret-project").env("NEARWIRE_SIZE", "2");
            let spawn = spawn.env("NEARWIRE_ROOT", format!("{}:7000", nodes[0].address()));
            adjust(spawn.env("NEARWIRE_RANK", number.to_string()), &nodes[number]).run(rank)
        });
        let addresses = ranks.each_mut().map(|rank| rank.read::<Address>().to_bytes());
        ranks.into_iter().for_each(|rank| drop(rank.finish()));
        addresses
    });
    assert!(packets.len() > 320_000, "the capture has only {} bytes", packets.len());
    let secrets: [(_, &[&[u8]]); 6] = [
        ("message", &[PAYLOAD.as_bytes()]),
        ("region", &[REGION.as_bytes()]),
        ("collective", &[NUMBERS]),
        ("name", &[b"secret-project"]),
        ("host", &names.map(str::as_bytes)),
        ("address", &[&addresses[0][8..24], &addresses[1][8..24]]),
    ];
    let seen = secrets.into_iter().filter(|(_, forms)| forms.iter().any(|form| contains(&packets, form)));
    seen.map(|(what, _)| what).collect()
}

#[test]
fn a_capture_of_an_encrypted_job_shows_nothing_of_it() {
    let Some((bed, authority)) = Bed::new().zip(Authority::new("root")) else { return };
    let keyed =
        |setting| move |spawn: Spawn, _: &Node| spawn.env("NEARWIRE_KEY", "a key").env("NEARWIRE_ENCRYPT", setting);
    let everything = ["message", "region", "collective", "name", "host", "address"];
    assert_eq!(secrets_seen(&bed, ["plain-one", "plain-two"], keyed("off")), everything);
    assert_eq!(secrets_seen(&bed, ["keyed-one", "keyed-two"], keyed("on")), [""; 0]);
    let certified = |spawn, node: &Node| {
        let name = format!("secret-project-{}", node.address());
        authority.issue(&name, &format!("subjectAltName=IP:{}", node.address())).give_to(spawn)
    };
    assert_eq!(secrets_seen(&bed, ["certified-one", "certified-two"], certified), [""; 0]);
}
